"""The real services in this process, on loopback, with real stores. Each can be stopped and started again."""

import time
from contextlib import ExitStack, suppress
from importlib import import_module

import numpy as np
import polars as pl

from askew.client import Client
from askew.data.tables import time_column
from askew.data.time import SECOND, to_datetime
from askew.errors import Unavailable
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.service import Service
from askew.runtime.settings import PORT_COUNT, SERVICES, Settings, address_of
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew.v1.modeler_pb2 import ListMonitorsRequest


def eventually(probe, seconds=90):
    """Return the first true answer."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(Unavailable):
            if answer := probe():
                return answer
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.03)


class Clock:
    """The wall clock, which a test can put forward."""

    def __init__(self):
        self.ahead = 0

    def __call__(self):
        return time.time_ns() + self.ahead


class Stack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.address, self.clock = folder, f"{LOOPBACK}:{free_ports(PORT_COUNT)}", Clock()
        self._services, self.servicers = {}, {}
        self.callback(lambda: self.stop(*self._services))
        self.client = self.enter_context(Client(self.address))
        self.link = self.client.connection

    def start(self, *names, **settings):
        for name in names or SERVICES:
            listen = address_of(name, self.address)
            service = Service(Settings(folder=self.folder / name, listen=listen, peers=self.address, **settings))
            self._services[name] = service
            start = import_module(f"askew_{name}.server").start
            self.servicers[name] = start(service) if name in ("detector", "console") else start(service, self.clock)
        return self

    def stop(self, *names):
        """Nothing is saved on the way out, so this leaves what a crash would."""
        for name in names:
            service = self._services.pop(name)
            service.close()
            assert not service.fault

    def restart(self, *names):
        self.stop(*names)
        self.start(*names)

    def apply(self, text):
        (self.folder / "askew.yml").write_text(text)
        return self.client.apply(self.folder / "askew.yml")

    def call(self, service, method, request):
        return self.link.call(service, getattr(getattr(self.link, service), method), request)

    def open_streams(self, service, method):
        """Count those of callers that are not services."""
        pools = self._services[service].server.reception._pools._others
        return sum(len(pool.calls) for (_, stream), pool in list(pools.items()) if stream == method)

    def ingest_status(self):
        return self.call("ingest", "GetIngestStatus", GetIngestStatusRequest())

    def detector_status(self, brief=False):
        return self.call("detector", "GetDetectorStatus", GetDetectorStatusRequest(brief=brief))

    def monitor(self):
        return self.call("modeler", "ListMonitors", ListMonitorsRequest()).monitors[0]

    def catch_up(self):
        offset = self.ingest_status().last_offset
        eventually(lambda: self.detector_status(brief=True).offset >= offset)

    def samples(self, metric, **options):
        return pl.concat(self.client.read_samples(metric, **options))

    def scores(self, monitor="cpu"):
        return pl.concat(self.client.read_scores(monitor)).sort("host", "timestamp")

    def timeline(self):
        return [(finding.kind, *finding.labels.values(), finding.version) for finding in self.client.findings()]


class Story:
    """Windows of 10 s. Orders drive CPU one window later; they surge at 420, and web-b burns CPU from 460 to 480."""

    MONITOR = "{name: cpu, metric: cpu_usage, by: [host], window: 10s, drivers: [openCount], close: writer}"
    HISTORY, END = 400, 500

    def __init__(self, windows=END):
        random = np.random.default_rng(3)
        self._start = (time.time_ns() // (10 * SECOND) - windows - 1) * 10 * SECOND
        times = time_column(self._start + np.arange(windows) * 10 * SECOND)
        orders = random.uniform(40, 200, windows).round()
        orders[420:440] = 450
        parts = [pl.DataFrame({"timestamp": times, "metric": "openCount", "value": orders})]
        for host in ("web-a", "web-b"):
            cpu = 8 + 0.1 * np.roll(orders, 1) + random.normal(size=windows)
            cpu[460:480] += 25 * (host == "web-b")
            parts.append(pl.DataFrame({"timestamp": times, "metric": "cpu_usage", "value": cpu.round(2), "host": host}))
        self._rows = pl.concat(parts, how="diagonal")

    def time(self, window):
        return to_datetime(self._start + window * 10 * SECOND)

    def rows(self, first, end):
        return self._rows.filter(
            pl.col("timestamp")
            .dt.epoch("s")
            .is_between(*(self.time(one).timestamp() for one in (first, end)), closed="left")
        )

    def train(self, stack, webhook=None):
        routing = f"receivers: [{{name: chat, slack: {{webhook_url: '{webhook}'}}}}]\n"
        routing = routing + "routes: [{to: chat, group_wait: 0s}]" if webhook else ""
        stack.apply(f"monitors: [{self.MONITOR}]\n{routing}")
        stack.client.write_samples(self.rows(0, self.HISTORY), backfill=True)
        return stack.client.train("cpu")

    def play(self, stack, first, end):
        stack.client.write_samples(self.rows(first, end), complete_until=self.time(end))
