"""The peers that store samples, and remote-write requests for them. They score nothing, and reply before a sync."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil

from askew.data.wire import varint
from askew.runtime.ports import LOOPBACK, free_ports
from benchmarks.fleet import cpu_seconds, wait_for
from tests.support.protocols import REMOTE_WRITE, WriteRequest, running_prometheus, series

VICTORIA, PROMETHEUS = "VictoriaMetrics", "Prometheus"
_PROGRAMS = {VICTORIA: "victoria-metrics", PROMETHEUS: "prometheus"}
INSTALLED = [name for name, program in _PROGRAMS.items() if shutil.which(program)]


class RemoteWrites:
    """Every series' message has the same length, so a request is one table of bytes with two columns to fill in."""

    def __init__(self, metrics, hosts, second):
        messages = (
            WriteRequest(timeseries=[series(metric, [(second * 1000, 1.0)], host=host)]).SerializeToString()
            for metric, host in zip(metrics, hosts, strict=True)
        )
        self._table = np.frombuffer(b"".join(messages), np.uint8).reshape(len(hosts), -1)
        self._time_width = len(varint(second * 1000))

    def body(self, values_by_second, rows=slice(None)):
        tables, width = [], self._time_width
        for second, values in values_by_second.items():
            tables.append(table := self._table[rows].copy())
            table[:, -width - 9 : -width - 1] = np.asarray(values, "<f8").view(np.uint8).reshape(-1, 8)
            table[:, -width:] = list(varint(second * 1000))
        data = b"".join(table.tobytes() for table in tables)
        # Snappy's form for one literal run, which is the cheapest for a server to read.
        return varint(len(data)) + b"\xfc" + (len(data) - 1).to_bytes(4, "little") + data


def remote_write(http, body):
    http.post("/api/v1/write", content=body, headers=REMOTE_WRITE).raise_for_status()


class Store:
    def __init__(self, name, process, http):
        self.name, self._process, self.http = name, psutil.Process(process.pid), http

    def write(self, body):
        remote_write(self.http, body)

    def settle(self):
        """Have what was written be readable."""
        if self.name == VICTORIA:
            self.http.get("/internal/force_flush").raise_for_status()

    def cpu_seconds(self):
        return cpu_seconds(self._process)

    def own_metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))

    def require_stored(self, rows):
        counter = {
            VICTORIA: "vm_rows_added_to_storage_total",
            PROMETHEUS: "prometheus_tsdb_head_samples_appended_total",
        }
        if self.own_metric(counter[self.name]) != rows:
            raise AssertionError(f"{self.name} did not store every row.")

    def read(self, selector, start, end):
        """Fetch the samples in [start, end) as JSON, without parsing it."""
        if self.name == VICTORIA:
            path, query = "/api/v1/export", {"match[]": selector, "start": start, "end": end - 1}
        else:
            path, query = "/api/v1/query", {"query": f"{selector}[{end - start - 1}s]", "time": end - 1}
        reply = self.http.get(path, params=query, headers={"Accept-Encoding": "identity"}).raise_for_status()
        if b"host" not in reply.content:
            raise AssertionError(f"{self.name} gave no rows.")


@contextmanager
def _running_victoria(folder):
    address = f"{LOOPBACK}:{free_ports(1)}"

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/health", trust_env=False).is_success

    command = [_PROGRAMS[VICTORIA], f"-storageDataPath={folder}", f"-httpListenAddr={address}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(is_ready)
            yield process, f"http://{address}"
        finally:
            process.kill()


@contextmanager
def running_store(name, config=None):
    with TemporaryDirectory() as folder:
        if name == VICTORIA:
            server = _running_victoria(folder)
        else:
            server = running_prometheus(Path(folder), config or {}, "--web.enable-remote-write-receiver")
        with server as (process, url), httpx.Client(base_url=url, trust_env=False, timeout=300) as http:
            yield Store(name, process, http)
