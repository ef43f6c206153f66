"""Samples per CPU-second of ingest by remote-write and by OTLP, with Prometheus as the peer for remote-write."""

import shutil
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from askew.data.time import SECOND
from askew.data.wire import varint
from askew.runtime.settings import http_address
from benchmarks.fleet import Load, cpu_seconds, running_fleet
from tests.support.protocols import REMOTE_WRITE, WriteRequest, running_prometheus, series, snappy

SERIES = 10_000
# The manual's `max_samples_per_send`, and Prometheus's default.
REQUEST_SIZES = (10_000, 2000)
# Enough for a compaction, which belongs to the cost.
WARM_UP, SECONDS = 5, 420
_EXPORT = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
# Stands for each value in a template.
_VALUE = np.float64(-1.2345e300)


def _labels(host):
    return {"host": host, "instance": f"{host}:9100", "job": "node", "region": "eu-west-1"}


def _remote_write(hosts, second):
    timeseries = [series("cpu_usage", [(second * 1000, _VALUE)], **_labels(host)) for host in hosts]
    return WriteRequest(timeseries=timeseries), lambda second: varint(second * 1000)


def _otlp(hosts, second):
    """Cumulative sums, which cost more than gauges."""
    times = {"start_time_unix_nano": (second - 86_400) * SECOND, "time_unix_nano": second * SECOND}
    points = [
        {"attributes": [{"key": key, "value": {"string_value": text}} for key, text in _labels(host).items()]}
        | {"as_double": _VALUE, **times}
        for host in hosts
    ]
    metric = {"name": "cpu_usage", "sum": {"aggregation_temporality": 2, "is_monotonic": True, "data_points": points}}
    request = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}])
    return request, lambda second: (second * SECOND).to_bytes(8, "little")


def _places(table, wanted):
    windows = np.lib.stride_tricks.sliding_window_view(table, len(wanted))
    return np.flatnonzero((windows == np.frombuffer(wanted, np.uint8)).all(axis=1))[:, None] + np.arange(len(wanted))


def _rate(process, form, send, size, seconds):
    """Each request is a template with its times and values filled in."""
    load, templates = Load(SERIES, WARM_UP + seconds), []
    for first in range(0, SERIES, size):
        hosts = slice(first, first + size)
        message, written = form(load.hosts[hosts], load.start)
        table = np.frombuffer(message.SerializeToString(), np.uint8).copy()
        templates.append((hosts, table, _places(table, _VALUE.tobytes()), _places(table, written(load.start))))
    for second in range(WARM_UP + seconds):
        if second == WARM_UP:
            before = cpu_seconds(process)
        for hosts, table, values, times in templates:
            table[values] = load.cpu(second, hosts).view(np.uint8).reshape(-1, 8)
            table[times] = list(written(load.start + second))
            send(table.tobytes())
    # Lets a compaction that is under way finish.
    time.sleep(1)
    return SERIES * seconds / (cpu_seconds(process) - before)


@contextmanager
def _posting(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
        yield lambda path, body, headers: http.post(path, content=body, headers=headers).raise_for_status()


def _by_remote_write(body, post, channel=None):
    post("/api/v1/write", snappy(body), REMOTE_WRITE)


def _by_otlp_http(body, post, channel):
    post("/v1/metrics", body, {"Content-Type": "application/x-protobuf"})


def _by_otlp_grpc(body, post, channel):
    channel.unary_unary(_EXPORT)(body, timeout=120)


def _askew(name, form, send, size, seconds):
    with running_fleet() as fleet:
        ingest = fleet.client.connection.peers["ingest"]
        with _posting(f"http://{http_address(ingest.address)}") as post:
            send = partial(send, post=post, channel=ingest.channel)
            rate = _rate(fleet.processes["ingest"], form, send, size, seconds)
        status = fleet.ingest_status()
    if status.rows["stored"] != SERIES * (WARM_UP + seconds):
        raise AssertionError(f"Not every sample was stored: {dict(status.rows)}")
    share = status.compacted_samples / status.rows["stored"]
    print(f"  {name}, {size:,} a request: {rate / 1e6:.2f} million samples per CPU-second, {share:.0%} compacted")
    return rate


def _prometheus(size, seconds):
    with (
        TemporaryDirectory() as folder,
        running_prometheus(Path(folder), {}, "--web.enable-remote-write-receiver") as (process, url),
        _posting(url) as post,
    ):
        return _rate(psutil.Process(process.pid), _remote_write, partial(_by_remote_write, post=post), size, seconds)


def run(seconds=SECONDS):
    for size in REQUEST_SIZES:
        rate = _askew("remote-write", _remote_write, _by_remote_write, size, seconds)
        if shutil.which("prometheus"):
            peer = _prometheus(size, seconds // 5)
            print(f"    Prometheus: {peer / 1e6:.2f} million; ratio {rate / peer:.1f}")
        else:
            print("    prometheus is not on PATH, so there is no peer to compare with")
    _askew("OTLP over gRPC", _otlp, _by_otlp_grpc, REQUEST_SIZES[1], seconds)
    _askew("OTLP over HTTP", _otlp, _by_otlp_http, REQUEST_SIZES[1], seconds)
