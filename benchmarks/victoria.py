"""The same samples into VictoriaMetrics by remote-write. It scores nothing, and replies before they are durable."""

import shutil
import subprocess
from contextlib import suppress
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil

from askew.data.wire import varint
from askew.runtime.ports import LOOPBACK, free_ports
from benchmarks.fleet import cpu_seconds, wait_for

PROGRAM = shutil.which("victoria-metrics")


def _field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def _bodies(load, seconds):
    """Every series' message has the same length, so a request is one table of bytes with two columns to fill in."""
    time_width = len(varint(load.start * 1000))
    labels = [((b"__name__", b"cpu_usage"), (b"host", host.encode())) for host in load.hosts]
    sample = _field(2, b"\x09" + bytes(8) + b"\x10" + bytes(time_width))
    series = [
        _field(1, b"".join(_field(1, _field(1, name) + _field(2, value)) for name, value in one) + sample)
        for one in labels
    ]
    table = np.frombuffer(b"".join(series), np.uint8).reshape(len(series), -1).copy()
    # Snappy's form for one literal run, which is the cheapest for the server to read.
    header = varint(table.size) + b"\xfc" + (table.size - 1).to_bytes(4, "little")
    for second in seconds:
        table[:, -time_width - 9 : -time_width - 1] = load.cpu(second).view(np.uint8).reshape(-1, 8)
        table[:, -time_width:] = list(varint((load.start + second) * 1000))
        yield header + table.tobytes()


def samples_per_cpu_second(load, seconds):
    port, warm_up = free_ports(1), 100
    with (
        TemporaryDirectory() as folder,
        httpx.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False, timeout=60) as http,
    ):

        def ready():
            with suppress(httpx.TransportError):
                return http.get("/health").is_success

        def write(part):
            for body in _bodies(load, part):
                http.post("/api/v1/write", content=body, headers={"Content-Encoding": "snappy"}).raise_for_status()
            http.get("/internal/force_flush").raise_for_status()

        command = [PROGRAM, f"-storageDataPath={folder}", f"-httpListenAddr={LOOPBACK}:{port}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                wait_for(ready)
                write(seconds[:warm_up])
                before = cpu_seconds(psutil.Process(server.pid))
                write(seconds[warm_up:])
                spent = cpu_seconds(psutil.Process(server.pid)) - before
                if (
                    f"vm_rows_added_to_storage_total {len(seconds) * len(load.hosts)}\n"
                    not in http.get("/metrics").text
                ):
                    raise AssertionError("VictoriaMetrics did not store every row.")
            finally:
                server.terminate()
    return len(seconds[warm_up:]) * len(load.hosts) / spent
