"""Remote-write by protobuf's own encoder, and Debian's Prometheus."""

import json
import subprocess
from contextlib import contextmanager, suppress

import cramjam
import httpx
from google.protobuf import descriptor_pb2, message_factory

from askew.runtime.ports import LOOPBACK, free_ports
from tests.support.stack import eventually

REMOTE_WRITE = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
_MESSAGES = {
    "Label": {"name": (1, "string"), "value": (2, "string")},
    "Sample": {"value": (1, "double"), "timestamp": (2, "int64")},
    "Series": {"labels": (1, "Label"), "samples": (2, "Sample"), "histograms": (4, "Sample")},
    "WriteRequest": {"timeseries": (1, "Series"), "metadata": (3, "Label")},
}


def _write_request():
    file = descriptor_pb2.FileDescriptorProto(name="remote_write.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            if kind in _MESSAGES:
                described.field.add(name=name, number=number, type_name=kind, label="LABEL_REPEATED")
            else:
                described.field.add(name=name, number=number, type=f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["WriteRequest"]


WriteRequest = _write_request()


def series(metric, samples, **labels):
    """Each sample is a time in milliseconds and a value."""
    return {
        "labels": [{"name": name, "value": value} for name, value in sorted({"__name__": metric, **labels}.items())],
        "samples": [{"timestamp": time, "value": value} for time, value in samples],
    }


def snappy(body):
    return bytes(cramjam.snappy.compress_raw(body))


@contextmanager
def running_prometheus(folder, config, *flags):
    """Give its process and URL."""
    address = f"{LOOPBACK}:{free_ports(1)}"
    (folder / "prometheus.yml").write_text(json.dumps(config))
    options = {"config.file": folder / "prometheus.yml", "storage.tsdb.path": folder / "prometheus"}
    options |= {"web.listen-address": address, "log.level": "error"}

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/-/ready", trust_env=False).is_success

    with subprocess.Popen(["prometheus", *flags, *(f"--{name}={value}" for name, value in options.items())]) as process:
        try:
            eventually(is_ready, 60)
            yield process, f"http://{address}"
        finally:
            process.kill()
