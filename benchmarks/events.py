"""Events per CPU-second over ingest and the detector, and the detector's memory for a million partial matches.

Flink's MATCH_RECOGNIZE runs beside it if FLINK_PYTHON names a Python that has
`apache-flink`.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil

from askew.client import Client
from askew.data.tables import time_column
from askew.data.time import MILLISECOND, to_datetime
from askew.errors import Unavailable
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import PORT_COUNT, SERVICES, address_of
from benchmarks.fleet import Fleet
from benchmarks.memory import _megabytes

ACTORS, GAP = 10_000, MILLISECOND
BATCHES = (10_000, 50_000)
# Each round is long enough for ingest to compact what it wrote.
ROUNDS, ROUND_EVENTS = 3, 5_000_000
PARTIAL_MATCHES, FLINK_EVENTS = 1_000_000, 2_000_000
SEQUENCE = """{name: r, events: s, by: actor, within: 10m, sequence: ["kind = 'A'", "kind = 'B'", "kind = 'C'"]}"""
ZSCORE = """{name: r, events: s, by: actor, stat: {of: amount, over: 10m}, when: "zscore > 4"}"""


class Events:
    """Each has an actor, a kind and an amount. `relevant` is the share whose kind is A, B or C."""

    def __init__(self, relevant, total, actors=ACTORS):
        self._random, self._relevant = np.random.default_rng(1), relevant
        self._actors = pl.Series("actor", [f"user-{number:07}" for number in range(actors)])
        self.time = (time.time_ns() // GAP - total) * GAP

    def take(self, count):
        random, times = self._random, self.time + np.arange(count) * GAP
        self.time += count * GAP
        kinds = np.where(random.random(count) < self._relevant, random.integers(3, size=count), 3)
        return pl.DataFrame(
            [
                time_column(times),
                self._actors.gather(random.integers(len(self._actors), size=count)),
                pl.Series("kind", ["A", "B", "C", "other"]).gather(kinds),
                pl.Series("amount", random.normal(100, 15, count).round(2)),
            ]
        )


class _Services(Fleet):
    """There is no alerter. It would read every match, and what is measured ends where they are durable."""

    def _ready(self):
        with suppress(Unavailable):
            return [rule.warming for rule in self.detector_status().rules] == [False]


@contextmanager
def _running(rule):
    with TemporaryDirectory() as name:
        folder, port = Path(name), free_ports(PORT_COUNT)
        (folder / "askew.yml").write_text(f"rules: [{rule}]")
        command = [sys.executable, "-m", "askew", "serve", "--config", folder / "askew.yml", "--data", folder]
        command += ["--port", str(port), *(f"--only={service}" for service in ("ingest", "modeler", "detector"))]
        # Services that are started apart find each other through the environment.
        own = {f"ASKEW_{service.upper()}_ADDRESS": address_of(service, f"{LOOPBACK}:{port}") for service in SERVICES}
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | own) as serve:
            try:
                with Client(f"{LOOPBACK}:{port}") as client:
                    yield _Services(client, folder, psutil.Process(serve.pid))
            finally:
                serve.terminate()


def _write(fleet, events, count, batch=BATCHES[0]):
    for _ in range(count // batch):
        fleet.client.write_events("s", events.take(batch))
    fleet.client.write_events("s", {"timestamp": []}, complete_until=to_datetime(events.time))
    fleet.catch_up()


def _speed(rule, relevant, batch):
    events, rates, spent = Events(relevant, (ROUNDS + 1) * ROUND_EVENTS), [], {"ingest": 0, "detector": 0}
    with _running(rule) as fleet:
        for turn in range(ROUNDS + 1):
            before = fleet.cpu_seconds()
            _write(fleet, events, ROUND_EVENTS, batch)
            used = {service: fleet.cpu_seconds()[service] - before[service] for service in spent}
            if turn:
                rates.append(ROUND_EVENTS / sum(used.values()))
                spent = {service: spent[service] + used[service] for service in spent}
        counts = fleet.detector_status().rules[0].counts
    if counts["events"] != (ROUNDS + 1) * ROUND_EVENTS or counts["late"]:
        raise AssertionError(f"Not every event was judged: {dict(counts)}")
    each = ", ".join(f"{service} {used / ROUNDS / ROUND_EVENTS * 1e9:.0f}" for service, used in spent.items())
    print(
        f"    writes of {batch:,}: {median(rates):,.0f} events per CPU-second ({min(rates):,.0f} to {max(rates):,.0f})"
    )
    print(f"      ns per event: {each}; {counts['matches'] / counts['events']:.3%} complete a match", flush=True)
    return median(rates)


def _flink(relevant, ours):
    with TemporaryDirectory() as folder:
        path = Path(folder, "events.csv")
        rows = Events(relevant, FLINK_EVENTS).take(FLINK_EVENTS)
        rows.with_columns(pl.col("timestamp").dt.epoch("ms")).write_csv(path, include_header=False)
        command = [os.environ["FLINK_PYTHON"], Path(__file__).with_name("flink_peer.py"), path, str(FLINK_EVENTS)]
        rates = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    for name, key in (("from a file, with no durability", "whole"), ("without the cost of reading", "pattern")):
        print(f"    Flink, {name}: {rates[key]:,.0f}; ratio {ours / rates[key]:.1f}", flush=True)


def _memory():
    events, batch = Events(1, PARTIAL_MATCHES), BATCHES[0]
    with _running(SEQUENCE.replace("10m", "1d")) as fleet:
        idle = _megabytes(fleet.processes["detector"], "VmRSS")
        for first in range(0, PARTIAL_MATCHES, batch):
            actors = pl.Series("actor", [f"user-{number:07}" for number in range(first, first + batch)])
            fleet.client.write_events("s", events.take(batch).with_columns(actors, kind=pl.lit("A")))
        _write(fleet, events, 0)
        # Long enough for a checkpoint of all that state.
        time.sleep(35)
        peak, status = _megabytes(fleet.processes["detector"], "VmHWM"), fleet.detector_status().rules[0]
    print(f"  {peak - idle:.0f} MB above an idle {idle:.0f} MB, for {status.partial_matches:,} partial matches")


def run():
    for name, rule, relevant in (
        ("A, B, C within 10m, 6% relevant", SEQUENCE, 0.06),
        ("A, B, C within 10m, all relevant", SEQUENCE, 1),
        ("z-scores over 10m", ZSCORE, 1),
    ):
        print(f"  {name}:")
        rates = [_speed(rule, relevant, batch) for batch in BATCHES]
        if rule == SEQUENCE and os.environ.get("FLINK_PYTHON"):
            _flink(relevant, rates[0])
    _memory()
