"""The console's pages with 100,000 series, and a month of 10-second windows in chromium."""

import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import polars as pl
import psutil

from askew.client import Client
from askew.data.tables import time_column
from askew.data.time import SECOND, to_datetime
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import CONSOLE, PORT_COUNT, address_of
from askew.runtime.web import WebPeer
from askew.v1.detector_pb2 import GetDetectorStatusRequest
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from benchmarks.fleet import cpu_seconds, wait_until_idle
from tests.support.browser import running_browser
from tests.support.stack import eventually

CONFIG = """
monitors:
  - {name: cpu, metric: cpu_usage, by: [host], window: 10s, drivers: [orders], close: writer}
"""
WINDOW, HISTORY, ROWS_PER_WRITE, REPEATS = 10 * SECOND, 400, 500_000, 9
CHART = "/monitors/cpu/chart?l.host=host-1&last=1h"
VALUES = "document.querySelector('.plot').data.find((trace) => trace.name === 'Value').y"
SKETCHED = "() => document.querySelector('.plot > *') && performance.now()"
DRAWN = "() => document.querySelector('.figures:not([aria-busy]) .plot') && performance.now()"


class Site:
    """Orders drive each host's CPU. The first host has spikes of one window."""

    def __init__(self, client, url, serve, hosts, windows):
        self.client, self.url, self._serve = client, url, serve
        self._hosts, self._random = pl.Series([f"host-{number}" for number in range(hosts)]), np.random.default_rng(1)
        self._start = (time.time_ns() // WINDOW - windows) * WINDOW
        self.spikes = {}

    def write(self, first, end, **options):
        step = max(ROWS_PER_WRITE // len(self._hosts), 1)
        for windows in np.split(np.arange(first, end), range(step, end - first, step)):
            orders, times = self._random.uniform(40, 200, len(windows)).round(), self._start + windows * WINDOW
            cpu = (8 + 0.1 * orders[:, None] + self._random.normal(size=(len(windows), len(self._hosts)))).round(2)
            cpu[:, 0] = [self.spikes.get(window, value) for window, value in zip(windows, cpu[:, 0], strict=True)]
            hosts = self._hosts.gather(np.tile(np.arange(len(self._hosts)), len(windows)))
            own = {"timestamp": time_column(times.repeat(cpu.shape[1])), "metric": "cpu_usage", "value": cpu.ravel()}
            parts = [{"timestamp": time_column(times), "metric": "orders", "value": orders}, own | {"host": hosts}]
            until = {} if options else {"complete_until": to_datetime(times[-1] + WINDOW)}
            self.client.write_samples(pl.concat(map(pl.DataFrame, parts), how="diagonal"), **options, **until)
            if until:
                self._catch_up()

    def _catch_up(self):
        link = self.client.connection
        offset = link.call("ingest", link.ingest.GetIngestStatus, GetIngestStatusRequest()).last_offset
        status = partial(link.call, "detector", link.detector.GetDetectorStatus, GetDetectorStatusRequest())
        eventually(lambda: status().offset >= offset, 600)

    def settle(self):
        """Wait for any training, and for the detector to sort its backlog of scores, and say how long that took."""
        began = time.monotonic()
        wait_until_idle(lambda: sum(map(cpu_seconds, self._serve.children(recursive=True))), 5)
        return time.monotonic() - began - 5


@contextmanager
def running_site(hosts, windows):
    with TemporaryDirectory() as name:
        folder, address = Path(name), f"{LOOPBACK}:{free_ports(PORT_COUNT)}"
        (folder / "askew.yml").write_text(CONFIG)
        options = ["--config", folder / "askew.yml", "--data", folder, "--port", address.rpartition(":")[2]]
        with subprocess.Popen([sys.executable, "-m", "askew", "serve", *options], stderr=subprocess.DEVNULL) as serve:
            try:
                with Client(address, retry_seconds=300) as client:
                    eventually(lambda: WebPeer(CONSOLE, address).require_ready() is None)
                    eventually(lambda: client.connection.peers["detector"].require_ready() is None, 300)
                    yield Site(
                        client, f"http://{address_of(CONSOLE, address)}", psutil.Process(serve.pid), hosts, windows
                    )
            finally:
                serve.terminate()


def report(what, milliseconds, note=""):
    print(f"  {what:<58}median {median(milliseconds):6,.0f} ms, worst {max(milliseconds):6,.0f} ms{note}", flush=True)


def pages(hosts, windows):
    """A new window comes before each round, so that no ranking is answered from the one before."""
    with running_site(hosts, windows + REPEATS) as site, httpx.Client(base_url=site.url, trust_env=False) as web:

        def milliseconds(path):
            return 1000 * web.get(path, timeout=60).raise_for_status().elapsed.total_seconds()

        site.spikes = {windows - 1: 500}
        site.write(0, windows)
        report(f"{hosts:,} series: a chart's data, straight after a backlog", [milliseconds(CHART)])
        print(f"  {hosts * windows:,} scores were sorted {site.settle():.0f} s later", flush=True)
        incident = eventually(lambda: next(site.client.alerts("all", labels={"host": "host-0"}), None)).incident
        paths = {
            "/monitors/cpu": "a monitor",
            "/monitors/cpu?q=host-77": "a monitor, filtered",
            f"/monitors/cpu?page={hosts // 24}": "a monitor, halfway down",
            "/monitors/cpu?live=1": "its update, with each series' band",
            CHART: "a chart's data",
            "/": "the incidents",
            f"/incidents/{incident}": "an incident",
            "/monitors": "the monitors",
            "/data": "the data",
            "/health": "health",
            "/metrics": "a scrape",
        }
        taken = {path: [] for path in paths}
        for window in range(windows, windows + REPEATS):
            site.write(window, window + 1)
            for path, times in taken.items():
                times.append(milliseconds(path))
        for path, what in paths.items():
            report(f"{hosts:,} series: {what}", taken[path])


def month(hosts, windows):
    with running_site(hosts, HISTORY + windows) as site, running_browser() as browser:
        spikes = np.linspace(HISTORY + 100, HISTORY + windows - 100, 50).astype(int)
        site.spikes = {window: 100.0 + number for number, window in enumerate(spikes)}
        site.write(0, HISTORY, backfill=True)
        site.client.train("cpu")
        site.write(HISTORY, HISTORY + windows)
        site.settle()
        page, sketches, loads, clicks = browser.new_page(base_url=site.url), [], [], []
        for _ in range(REPEATS + 1):
            page.goto("/monitors/cpu?l.host=host-0&last=30d", wait_until="commit")
            sketches.append(page.wait_for_function(SKETCHED).json_value())
            loads.append(page.wait_for_function(DRAWN).json_value())
            for span in ("15m", "30d"):
                began = page.evaluate(f"document.querySelector('[data-last=\"{span}\"]').click(), performance.now()")
                ended = page.wait_for_function(DRAWN).json_value()
            clicks.append(ended - began)
        kept = len(set(site.spikes.values()) & set(page.evaluate(VALUES)))
        what = f"{windows:,} windows, one of {hosts} series"
        report(f"{what}: from a click", clicks, f"; {kept} of {len(site.spikes)} spikes drawn")
        for stage, taken in (("first seen", sketches), ("zoomable", loads)):
            report(f"{what}: {stage}", taken[1:], f"; {taken[0]:,.0f} ms with an empty cache")


def run(hosts=100_000, month_hosts=32, month_windows=259_200):
    pages(hosts, 100)
    month(month_hosts, month_windows)
