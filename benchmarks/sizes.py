"""From few to many series and monitors, beside the peers that are on PATH."""

import json
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from askew.data.tables import time_column
from askew.data.time import SECOND
from benchmarks.fleet import WINDOW_SECONDS, running_fleet, wait_for
from benchmarks.stores import INSTALLED, PROMETHEUS, RemoteWrites, remote_write, running_store

SIZES = ((1, 10), (1, 10_000), (1000, 10_000), (1, 1_000_000))
ROWS_PER_REQUEST = 10_000
# Prometheus's rules look back this far, which is short for a baseline, and so cheap.
RULE_WINDOWS = 60


class Rounds:
    """Each has a sample of every series, in a new window."""

    def __init__(self, monitors, series):
        self.metrics = [f"m{number % monitors:04}" for number in range(series)]
        self.hosts = [f"host-{number:07}" for number in range(series)]
        # CPU time comes in steps of 10 ms, so a small round is timed among many.
        self.later = min(max(1_000_000 // series, 4), RULE_WINDOWS if monitors > 1 else 300)
        start = (int(time.time()) // WINDOW_SECONDS - self.later - 1) * WINDOW_SECONDS
        self.seconds = range(start, start + (self.later + 1) * WINDOW_SECONDS, WINDOW_SECONDS)
        self._writes, self._random = RemoteWrites(self.metrics, self.hosts, start), np.random.default_rng(7)
        self._names = pl.DataFrame({"metric": self.metrics, "host": self.hosts})

    def frame(self, second):
        times = time_column(np.full(len(self.hosts), second * SECOND))
        return self._names.with_columns(timestamp=times, value=self._values())

    def bodies(self, second):
        values = self._values()
        parts = (slice(first, first + ROWS_PER_REQUEST) for first in range(0, len(values), ROWS_PER_REQUEST))
        return [self._writes.body({second: values[rows]}, rows) for rows in parts]

    def _values(self):
        return self._random.normal(50, 2, len(self.hosts)).round(2)

    def report(self, door, make, send, cpu_seconds, settle):
        readings = [cpu_seconds()]
        for seconds in (self.seconds[:1], self.seconds[1:]):
            for second in seconds:
                send(make(second))
            settle()
            readings.append(cpu_seconds())
        first, later = 1000 * np.diff(readings) / (1, self.later)
        print(f"    {door:<20} CPU-ms: {first:7,.0f} in the first round, and then {later:7,.1f}", flush=True)


def _askew(rounds, *, by_client):
    spec = f"by: [host], window: {WINDOW_SECONDS}s, model: online, lateness: 0s, idle: 1h"
    lines = [f"  - {{name: {one}, metric: {one}, {spec}}}\n" for one in dict.fromkeys(rounds.metrics)]
    with running_fleet() as fleet, fleet.http() as http:
        (config := fleet.folder / "askew.yml").write_text("monitors:\n" + "".join(lines))
        fleet.client.apply(config)
        # So that the first round does not pay for loading the protocol.
        remote_write(http, RemoteWrites(["other"], ["a"], rounds.seconds[0]).body({rounds.seconds[0]: [1]}))

        if by_client:
            door = "Askew, Python", rounds.frame, fleet.client.write_samples
        else:
            door = "Askew, remote-write", rounds.bodies, lambda made: [remote_write(http, body) for body in made]
        rounds.report(*door, lambda: sum(fleet.cpu_seconds().values()), fleet.catch_up)
        closed = sum(sum(monitor.windows.values()) for monitor in fleet.detector_status().monitors)
    if closed < rounds.later * len(rounds.hosts):
        raise AssertionError(f"Only {closed:,} windows were judged.")


def _peer(name, rounds):
    with running_store(name) as store:
        rounds.report(name, rounds.bodies, lambda made: [*map(store.write, made)], store.cpu_seconds, store.settle)
        store.require_stored(len(rounds.seconds) * len(rounds.hosts))


def _prometheus_rules(rounds):
    """A z-score alert for each metric is the nearest that it has to a monitor."""
    past = f"[{RULE_WINDOWS * WINDOW_SECONDS}s]"
    rules = [
        {"alert": one, "expr": f"abs({one} - avg_over_time({one}{past})) > 4 * stddev_over_time({one}{past})"}
        for one in dict.fromkeys(rounds.metrics)
    ]
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "rules.yml").write_text(
            json.dumps({"groups": [{"name": "all", "interval": "2s", "rules": rules}]})
        )
        with running_store(PROMETHEUS, {"rule_files": [str(path)]}) as store:
            for second in rounds.seconds:
                for body in rounds.bodies(second):
                    store.write(body)

            def read_after_a_round():
                done = partial(store.own_metric, "prometheus_rule_group_duration_seconds_count")
                before = done()
                wait_for(lambda: done() > before, pause=0.5)
                return store.own_metric("prometheus_rule_group_last_duration_seconds")

            read_after_a_round()
            taken = median(read_after_a_round() for _ in range(3))
    print(f"    Prometheus's rules, not counting the write: {1000 * taken:.1f} ms a round", flush=True)


def run(sizes=SIZES):
    for monitors, series in sizes:
        print(f"  {monitors:,} monitors, {series:,} series")
        rounds = Rounds(monitors, series)
        for by_client in (True, False):
            _askew(rounds, by_client=by_client)
        for name in INSTALLED:
            _peer(name, rounds)
        if PROMETHEUS in INSTALLED and series <= 10_000:
            _prometheus_rules(Rounds(monitors, series))
