"""Wall time of each task through each interface that has it, on small and large inputs, beside the peers on PATH."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import count
from statistics import median

import numpy as np
import polars as pl

import askew
from askew.data.events import Events
from askew.data.samples import Samples
from askew.data.saving import write_table
from askew.data.tables import time_column
from askew.data.time import DAY, SECOND, stamp, to_datetime
from askew.v1 import detector_pb2, ingest_pb2, modeler_pb2
from benchmarks.fleet import WINDOW_SECONDS, Load, running_fleet
from benchmarks.stores import INSTALLED, RemoteWrites, remote_write, running_store

HOSTS, HISTORY_SECONDS, LIVE_WINDOWS, READ_SECONDS = 1000, 3700, 100, 1000
# Each call is made once unmeasured, and then until there are enough times or enough time has passed.
FEWEST, MOST, ENOUGH_SECONDS = 3, 25, 0.5


def report(task, **doors):
    """A door is a call. Or it is two: one that makes an input, which is not timed, and one that takes it."""
    cells = []
    for door, calls in doors.items():
        make, take = calls if isinstance(calls, tuple) else (lambda: None, lambda _, call=calls: call())
        times = []
        while len(times) <= FEWEST or (len(times) <= MOST and sum(times[1:]) < ENOUGH_SECONDS):
            made, began = make(), time.perf_counter()
            take(made)
            times.append(time.perf_counter() - began)
        cells.append(f"{door} {1000 * median(times[1:]):,.1f}")
    print(f"  {task}: {', '.join(cells)} ms", flush=True)


class Doors:
    def __init__(self, fleet, http, stores):
        self.fleet, self.client, self.link, self.http = fleet, fleet.client, fleet.client.connection, http
        self.stores, self.load = stores, Load(HOSTS, HISTORY_SECONDS + (LIVE_WINDOWS + 1) * WINDOW_SECONDS)
        self._names = (f"m{number:03}" for number in count())
        # As an installed package runs: with its bytecode compiled.
        self._environment = os.environ | {
            "ASKEW_ADDRESS": self.link.peers["ingest"].address,
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(fleet.folder / "bytecode"),
        }

    def run_command(self, words):
        command = [sys.executable, "-m", "askew", *words.split()]
        subprocess.run(command, env=self._environment, cwd=self.fleet.folder, check=True, capture_output=True)

    def command(self, words):
        return partial(self.run_command, words)

    def grpc(self, service, method, request):
        def call():
            reply = getattr(getattr(self.link, service), method)(request)
            return reply if hasattr(reply, "DESCRIPTOR") else list(reply)

        return call

    def post(self, path, body):
        self.http.post(path, content=body, headers={"Content-Type": "application/x-ndjson"}).raise_for_status()

    def saved(self, frame, name):
        write_table([frame], self.fleet.folder / name)
        return name

    def models(self):
        fleet, client, load = self.fleet, self.client, self.load
        fleet.train(load, HISTORY_SECONDS)
        history = f"{HOSTS:,} series of {HISTORY_SECONDS // WINDOW_SECONDS} windows"
        report(f"Train, {history}", Python=lambda: client.train("cpu"), command=self.command("train cpu"))
        report(f"Backtest, {history}", Python=lambda: client.backtest("cpu"), command=self.command("backtest cpu"))
        for window in range(LIVE_WINDOWS + 1):
            second = HISTORY_SECONDS + window * WINDOW_SECONDS
            fleet.send(fleet.request(load, second, spike=slice(window % 100, None, 100)))
        fleet.catch_up()
        labels = {"host": load.hosts[0]}
        asked = detector_pb2.ScoreRequest(monitor="cpu", labels=labels, drivers={"openCount": {"values": [90]}})
        report(
            "Score a value",
            gRPC=self.grpc("detector", "Score", asked),
            Python=lambda: client.score("cpu", labels, drivers={"openCount": 90}),
        )
        for groups, own in (("1 series", labels), (f"{HOSTS:,} series", {})):
            asked = modeler_pb2.ForecastRequest(monitor="cpu", labels=own, horizon=100)
            report(
                f"Forecast 100 windows, {groups}",
                gRPC=self.grpc("modeler", "Forecast", asked),
                Python=partial(client.forecast, "cpu", 100, own),
            )
        report(
            f"Read {sum(map(len, client.read_scores('cpu'))):,} scores",
            gRPC=self.grpc("detector", "ReadScores", detector_pb2.ReadScoresRequest(monitor="cpu")),
            Python=lambda: list(client.read_scores("cpu")),
            command=self.command("export --scores cpu --out out.csv"),
        )
        report(
            f"List {len(list(client.findings())):,} findings",
            gRPC=self.grpc("detector", "ListFindings", detector_pb2.ListFindingsRequest()),
            Python=lambda: list(client.findings()),
            command=self.command("findings"),
        )
        for words in ("--help", "status", "describe", "alerts", "apply askew.yml"):
            report(f"askew {words}", command=self.command(words))

    def samples(self, hosts, seconds):
        """Each door has its own metric, whose series are new only in the call that is not measured."""
        # Prometheus takes nothing that is an hour older than its newest sample.
        start = int(time.time()) - 3000

        def frames():
            metric, firsts = next(self._names), count(start, seconds)
            return lambda: self._frame(metric, hosts, next(firsts), seconds)

        def bodies():
            writes = RemoteWrites([next(self._names)] * hosts, self.load.hosts[:hosts], self.load.start)
            firsts = count(start, seconds)

            def make():
                first = next(firsts)
                return writes.body({second: self.load.cpu(0)[:hosts] for second in range(first, first + seconds)})

            return make

        def with_handles(make):
            metric = next(self._names)
            series = [{"metric": metric, "labels": {"host": host}} for host in self.load.hosts[:hosts]]
            known = self.fleet.send(ingest_pb2.WriteSamplesRequest(new_series=series))

            def request():
                frame, made = make(), ingest_pb2.WriteSamplesRequest(store_id=known.store_id)
                times = frame["timestamp"].dt.epoch("ns").to_numpy()
                Samples(np.tile(known.handles, seconds), times, frame["value"].to_numpy()).encode(made.samples)
                return made

            return request

        as_json, as_file = frames(), frames()
        report(
            f"Write {hosts * seconds:,} samples",
            gRPC=(with_handles(frames()), self.fleet.send),
            Python=(frames(), self.client.write_samples),
            JSON=(lambda: as_json().write_ndjson(), partial(self.post, "/v1/samples")),
            remote_write=(bodies(), partial(remote_write, self.http)),
            command=(lambda: f"import {self.saved(as_file(), 'in.csv')}", self.run_command),
            **{store.name: (bodies(), store.write) for store in self.stores},
        )

    def reading(self, hosts, seconds):
        metric, start = next(self._names), int(time.time()) - seconds
        frame = self._frame(metric, hosts, start, seconds)
        self.client.write_samples(frame, backfill=True)
        writes, values = RemoteWrites([metric] * hosts, self.load.hosts[:hosts], start), frame["value"].to_numpy()
        for store in self.stores:
            for second, own in enumerate(np.split(values, seconds), start):
                store.write(writes.body({second: own}))
            store.settle()
        span = {"start": start * SECOND, "end": (start + seconds) * SECOND}
        asked = ingest_pb2.ReadSamplesRequest(metric=metric, **{name: stamp(one) for name, one in span.items()})
        times = {name: to_datetime(one) for name, one in span.items()}
        report(
            f"Read {len(frame):,} samples",
            gRPC=self.grpc("ingest", "ReadSamples", asked),
            Python=lambda: list(self.client.read_samples(metric, **times)),
            command=self.command(f"export {metric} --out out.csv"),
            **{store.name: partial(store.read, metric, start, start + seconds) for store in self.stores},
        )

    def events(self, rows):
        random, stream = self.load.random, next(self._names)

        def frame():
            columns = {
                "timestamp": time_column(time.time_ns() - np.arange(rows)[::-1] * 1000),
                "user": pl.Series(random.integers(0, 10_000, rows)).cast(str) + "@example.com",
                "action": random.choice(["view", "add", "pay"], rows),
                "amount": random.exponential(30, rows).round(2),
            }
            return pl.DataFrame(columns)

        def request():
            own, made = frame(), ingest_pb2.WriteEventsRequest(stream=stream)
            Events.of(own.drop_in_place("timestamp").dt.epoch("ns").to_numpy(), own.get_columns()).encode(made.events)
            return made

        report(
            f"Write {rows:,} events",
            gRPC=(request, self.link.ingest.WriteEvents),
            Python=(frame, partial(self.client.write_events, stream)),
            JSON=(lambda: frame().write_ndjson(), partial(self.post, f"/v1/events/{stream}")),
            command=(lambda: f"import {self.saved(frame(), 'in.csv')} --events {stream}", self.run_command),
        )
        self.client.write_events(stream := next(self._names), frame())
        report(
            f"Read {rows:,} events",
            gRPC=self.grpc("ingest", "ReadEvents", ingest_pb2.ReadEventsRequest(stream=stream)),
            Python=lambda: list(self.client.read_events(stream)),
            command=self.command(f"export --events {stream} --out out.csv"),
        )

    def files(self):
        days = np.arange(91)
        sales = (500 + 80 * (days % 7 > 4) + self.load.random.normal(0, 20, len(days))).round()
        small = pl.DataFrame({"timestamp": time_column((20_000 + days) * DAY), "value": sales})
        large = self._frame("cpu", HOSTS, self.load.start, 1000).drop("metric")
        for name, frame in (("91 days", small), (f"{len(large):,} rows of {HOSTS:,} series", large)):
            file = self.saved(frame, "in.csv")
            report(
                f"Detect, {name}",
                Python=partial(askew.detect, frame),
                command=self.command(f"detect {file} --out out.parquet"),
            )
            report(
                f"Forecast 7 windows, {name}",
                Python=partial(askew.forecast, frame, horizon=7),
                command=self.command(f"forecast {file} --horizon 7 --out out.parquet"),
            )

    def _frame(self, metric, hosts, first, seconds):
        columns = {
            "timestamp": time_column(np.arange(first, first + seconds).repeat(hosts) * SECOND),
            "metric": metric,
            "value": np.concatenate([self.load.cpu(0)[:hosts] for _ in range(seconds)]),
            "host": pl.Series(self.load.hosts[:hosts]).gather(np.tile(np.arange(hosts), seconds)),
        }
        return pl.DataFrame(columns)


def run():
    with ExitStack() as stack:
        fleet = stack.enter_context(running_fleet())
        stores = [stack.enter_context(running_store(name)) for name in INSTALLED]
        doors = Doors(fleet, stack.enter_context(fleet.http()), stores)
        doors.models()
        doors.samples(1, 1)
        doors.samples(HOSTS, 100)
        doors.reading(1, 100)
        doors.reading(HOSTS, READ_SECONDS)
        doors.events(1)
        doors.events(100_000)
        doors.files()
