"""The real services, watching a fleet of hosts whose CPU follows one driver."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import polars as pl
import psutil

from askew.client import Client
from askew.data.samples import Samples
from askew.data.tables import time_column
from askew.data.time import SECOND
from askew.errors import Unavailable
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import PORT_COUNT, http_address
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest, WriteSamplesRequest

WINDOW_SECONDS = 10
# `min_history` is out of reach, so that only the benchmark starts the first training.
CONFIG = "monitors: [{name: cpu, metric: cpu_usage, by: [host], window: 10s, drivers: [openCount], min_history: 28d}]"


def wait_for(holds, pause=0.05):
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("The services did not get there in ten minutes.")
        time.sleep(pause)


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def wait_until_idle(spent, span):
    """Wait for a span of so many seconds in which `spent` grows by under 7% of one core."""
    before = -span
    while (used := spent()) - before > 0.07 * span:
        before = used
        time.sleep(span)


class Load:
    """A sample a second for each host, with two decimals and a standard deviation of 2 around its expected value."""

    def __init__(self, hosts, seconds):
        self.random = np.random.default_rng(1)
        self.hosts = [f"host-{number:06}" for number in range(hosts)]
        self.start = (int(time.time()) - seconds) // WINDOW_SECONDS * WINDOW_SECONDS
        self.orders = np.repeat(self.random.uniform(50, 150, seconds // WINDOW_SECONDS + 1), WINDOW_SECONDS).round()
        self._levels = self.random.uniform(10, 60, hosts)

    def cpu(self, second, hosts=slice(None)):
        levels = self._levels[hosts]
        return (levels + 0.1 * self.orders[second - WINDOW_SECONDS] + self.random.normal(0, 2, len(levels))).round(2)

    def frame(self, second):
        """Give one second's rows: each host's, then the driver's."""
        return pl.DataFrame(
            {
                "timestamp": time_column(np.full(len(self.hosts) + 1, (self.start + second) * SECOND)),
                "metric": ["cpu_usage"] * len(self.hosts) + ["openCount"],
                "value": np.append(self.cpu(second), self.orders[second]),
                "host": [*self.hosts, None],
            }
        )


class Fleet:
    def __init__(self, client, folder, serve):
        self.client, self.folder, self._link = client, folder, client.connection
        wait_for(lambda: serve.status() == psutil.STATUS_ZOMBIE or self._ready())
        if serve.status() == psutil.STATUS_ZOMBIE:
            raise AssertionError("`askew serve` did not start.")
        self.processes = {child.cmdline()[3].removeprefix("askew_"): child for child in serve.children()} | {
            "serve": serve
        }

    def _ready(self):
        try:
            for peer in self._link.peers.values():
                peer.require_ready()
        except Unavailable:
            return False
        return True

    def ingest_status(self):
        return self._link.call("ingest", self._link.ingest.GetIngestStatus, GetIngestStatusRequest())

    def detector_status(self, *, brief=False):
        return self._link.call("detector", self._link.detector.GetDetectorStatus, GetDetectorStatusRequest(brief=brief))

    def catch_up(self):
        offset = self.ingest_status().last_offset
        wait_for(lambda: self.detector_status(brief=True).offset >= offset)

    def http(self):
        url = f"http://{http_address(self._link.peers['ingest'].address)}"
        return httpx.Client(base_url=url, trust_env=False, timeout=300)

    def cpu_seconds(self):
        return {
            name: sum(map(cpu_seconds, [one] if name == "serve" else [one, *one.children(recursive=True)]))
            for name, one in self.processes.items()
        }

    def train(self, load, seconds, step=1):
        """Register the series, backfill `seconds` of history and train."""
        request = WriteSamplesRequest()
        for host in load.hosts:
            request.new_series.add(metric="cpu_usage", labels={"host": host})
        request.new_series.add(metric="openCount")
        reply = self.send(request)
        self._handles, self._store_id = np.asarray(reply.handles), reply.store_id
        for second in range(step - 1, seconds, step):
            self.send(self.request(load, second, backfill=True))
        return self.client.train("cpu")

    def request(self, load, second, hosts=slice(None), *, backfill=False, spike=None):
        """Make a write of one second for some hosts. The one that holds the first host carries the driver too."""
        handles, values = self._handles[:-1][hosts], load.cpu(second, hosts)
        if spike is not None:
            values[spike] += 40
        if not hosts.start:
            handles, values = np.append(handles, self._handles[-1]), np.append(values, load.orders[second])
        request = WriteSamplesRequest(store_id=self._store_id, backfill=backfill)
        Samples(handles, np.full(len(handles), (load.start + second) * SECOND), values).encode(request.samples)
        return request

    def send(self, request):
        reply = self._link.call("ingest", self._link.ingest.WriteSamples, request)
        if reply.stored != len(request.samples.values):
            raise AssertionError(f"Only {reply.stored} rows of a write were stored.")
        return reply


@contextmanager
def running_fleet():
    with TemporaryDirectory() as name:
        folder, port = Path(name), free_ports(PORT_COUNT)
        (folder / "askew.yml").write_text(CONFIG)
        options = ["--config", folder / "askew.yml", "--data", folder, "--port", str(port)]
        with subprocess.Popen([sys.executable, "-m", "askew", "serve", *options], stderr=subprocess.DEVNULL) as serve:
            try:
                with Client(f"{LOOPBACK}:{port}") as client:
                    yield Fleet(client, folder, psutil.Process(serve.pid))
            finally:
                serve.terminate()
