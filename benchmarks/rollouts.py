"""How fast versions change and are backtested, and what that and training cost the detector."""

import threading
import time
from contextlib import contextmanager
from itertools import count

import numpy as np

from askew.data.samples import Samples
from askew.data.time import DAY, MINUTE, to_datetime
from askew.v1.ingest_pb2 import WriteSamplesRequest
from benchmarks.fleet import WINDOW_SECONDS, Load, running_fleet, wait_for

HOSTS, ROWS_PER_WRITE, WRITES_PER_SECOND = 100_000, 1000, 50
HISTORY_SECONDS, CALM_SECONDS = 600, 10
# Each pass over the hosts is a window, so that there is always scoring to hold up.
MOST_WINDOWS = 1000
BACKTEST_SERIES, BACKTEST_DAYS, TRAINED_DAYS = 1000, 30, 3


class Traffic:
    """Writes at a steady pace, and keeps asking the detector for a score, which waits whenever a write would."""

    def __init__(self, fleet, load):
        self._fleet, self._load, self._stop, self._waits = fleet, load, threading.Event(), []

    @contextmanager
    def running(self):
        threads = [threading.Thread(target=work) for work in (self._write, self._ask)]
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def during(self, name, step, settle=2):
        """Time a step. The pauses include those of the first windows after it."""
        first, began = len(self._waits), time.perf_counter()
        step()
        seconds = time.perf_counter() - began
        time.sleep(settle)
        middle, high, worst = 1000 * np.quantile(self._waits[first:], [0.5, 0.99, 1])
        lag = -(self._fleet.detector_status(brief=True).arrival_time.ToNanoseconds() - time.time_ns()) / 1e6
        print(
            f"  {name}: {seconds:.2f} s; a score waited {middle:.1f} ms at the median, {high:.0f} ms at p99 and "
            f"{worst:.0f} ms at worst; the detector ended {lag:.0f} ms behind",
            flush=True,
        )

    def _write(self):
        shards, began = -(-len(self._load.hosts) // ROWS_PER_WRITE), time.perf_counter()
        for write in count():
            if self._stop.wait(began + write / WRITES_PER_SECOND - time.perf_counter()):
                return
            second, first = HISTORY_SECONDS + write // shards * WINDOW_SECONDS, write % shards * ROWS_PER_WRITE
            self._fleet.send(self._fleet.request(self._load, second, slice(first, first + ROWS_PER_WRITE)))

    def _ask(self):
        while not self._stop.wait(0.005):
            began = time.perf_counter()
            self._fleet.client.score("cpu", {"host": self._load.hosts[0]}, drivers={"openCount": 100})
            self._waits.append(time.perf_counter() - began)


def steps(hosts=HOSTS):
    load = Load(hosts, HISTORY_SECONDS + MOST_WINDOWS * WINDOW_SECONDS)
    with running_fleet() as fleet:
        client = fleet.client
        fleet.train(load, HISTORY_SECONDS, step=WINDOW_SECONDS)
        # The hold keeps scheduled training out of the way.
        client.promote("cpu", 1, hold="never")
        with Traffic(fleet, load).running() as traffic:
            wait_for(lambda: fleet.detector_status().monitors[0].windows["scored"] > hosts)
            print(f"  {hosts:,} series, at {ROWS_PER_WRITE * WRITES_PER_SECOND:,} windows a second")
            traffic.during("at rest", lambda: time.sleep(CALM_SECONDS))
            traffic.during("training", lambda: client.train("cpu"), settle=0)
            client.export_version("cpu", 2, path := fleet.folder / "cpu.askew")
            print(f"  the version takes {path.stat().st_size / 1e6:.0f} MB")
            traffic.during("promoting a cold version", lambda: client.promote("cpu", 2, hold="never"))
            traffic.during("rolling back", lambda: client.rollback("cpu", hold="never"))
            traffic.during("starting a canary", lambda: client.canary("cpu", 2))
            traffic.during("promoting the canary", lambda: client.promote("cpu", 2, hold="never"))


def backtest(series=BACKTEST_SERIES, days=BACKTEST_DAYS):
    random, minutes = np.random.default_rng(1), DAY // MINUTE
    first = time.time_ns() // DAY * DAY - (TRAINED_DAYS + days) * DAY
    levels = random.uniform(20, 60, (series, 1)) * (1 + 0.3 * np.sin(2 * np.pi * np.arange(minutes) / minutes))
    with running_fleet() as fleet:
        client, config = fleet.client, fleet.folder / "backtest.yml"
        config.write_text(
            "monitors: [{name: rps, metric: rps, by: [host], window: 1m, history: 40d, min_history: 40d}]"
        )
        client.apply(config)
        request = WriteSamplesRequest()
        for host in range(series):
            request.new_series.add(metric="rps", labels={"host": f"host-{host:04}"})
        registered = fleet.send(request)
        for day in range(TRAINED_DAYS + days):
            if day == TRAINED_DAYS:
                client.promote("rps", client.train("rps").version, hold="never")
            values = (levels + random.normal(0, 2, levels.shape)).round(2)
            for hours in np.split(np.arange(minutes), 4):
                request = WriteSamplesRequest(store_id=registered.store_id, backfill=True)
                handles, times = np.repeat(registered.handles, len(hours)), first + day * DAY + hours * MINUTE
                Samples(handles, np.tile(times, series), values[:, hours].ravel()).encode(request.samples)
                fleet.send(request)
        fleet.catch_up()
        # The first starts a worker on cached kernels for the second.
        for _ in range(2):
            before, began = sum(fleet.cpu_seconds().values()), time.perf_counter()
            found = client.backtest("rps", since=to_datetime(first + TRAINED_DAYS * DAY))
        seconds, cpu = time.perf_counter() - began, sum(fleet.cpu_seconds().values()) - before
    if found.tried != "version 1":
        raise AssertionError(f"The backtest used {found.tried}.")
    print(f"  backtest of {series:,} series over {days} days: {seconds:.1f} s, {cpu:.1f} CPU-seconds", end="")
    print(f", {len(found.gained):,} incidents")


def run():
    steps()
    backtest()
