"""Models in CPU time, beside peers if PEER_PYTHON names a Python that has them. Both sides get the same numbers.

Each kind is timed from a table to a table of judged windows. The peer fits each series once, scores its windows and
flags the highest. Askew also makes windows, fits on folds, calibrates, follows incidents and explains them. For the
models of several metrics, where the peers compute the same thing, one fit and its scores are timed alone too.
"""

import json
import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import askew
from askew import models
from askew.data.samples import MetricSamples, Samples
from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, MINUTE, parse_time
from askew.engine import Engine, Judge
from askew.models.multivariate.fit import parameters_for
from askew.specs import complete_monitor
from askew.training.versions import fit_groups
from askew.v1.model_pb2 import Fit
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Grid, Windows
from benchmarks.model_peers import cpu_seconds

START = parse_time("2026-01-05")
# Each is a name, a window, a length in windows, the number of series, and the seasons that peers are told.
SHAPES = [
    ("91 days", DAY, 91, 1000, [7]),
    ("4 weeks hourly", HOUR, 672, 300, [24, 168]),
    ("4 weeks at 5m", 5 * MINUTE, 8064, 20, [288, 2016]),
]
COMBINATIONS = ("pca", "knn", "isolation_forest")
KINDS = {
    **{kind: {"value": "cpu"} for kind in ("online", "seasonal")},
    **{kind: {"value": "cpu", "driver": "orders"} for kind in ("external", "regression", "auto")},
    **{kind: {"value": ["cpu", "orders"]} for kind in COMBINATIONS},
}
SERIES_COUNTS, HOURS = (1, 100), 4 * 168
MOST_ROUNDS = 6  # of `cpu_seconds`, with the one that warms up


def seasonal_series(width, length, count):
    random, days = np.random.default_rng(2), np.arange(length) * width / DAY
    shape = (1 + 0.3 * np.sin(2 * np.pi * days)) * np.where(days % 7 >= 5, 0.7, 1)
    return random.uniform(50, 500, (count, 1)) * (shape + 0.03 * random.normal(size=(count, length)))


def train(width, values):
    spec = MonitorSpec(name="plain", metric="plain", by=["id"])
    spec.window.FromNanoseconds(width)
    spec, (count, length) = complete_monitor(spec), values.shape
    first = Grid(spec).window_at(START)
    groups, windows = np.divmod(np.arange(values.size), length)
    rows = Windows(groups, first + windows, values.ravel(), np.zeros(values.size, bool), np.empty((values.size, 0, 1)))
    return fit_groups(
        spec, [(str(number),) for number in range(count)], rows, until=START + length * width, open_incidents={}
    )


def ask_peers(task, values, *arguments):
    if not (python := os.environ.get("PEER_PYTHON")):
        return {}
    with TemporaryDirectory() as folder:
        np.save(Path(folder, "values.npy"), values)
        command = [
            python,
            Path(__file__).with_name("model_peers.py"),
            task,
            Path(folder, "values.npy"),
            *map(str, arguments),
        ]
        # Threads that spin while they wait would count against the peers.
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
        return json.loads(subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout)


def report(name, rate, peers):
    compared = "".join(f"; {peer} {theirs:,.1f}" for peer, theirs in peers.items())
    print(
        f"  {name}: {rate:,.1f}{compared}" + (f"; ratio {rate / max(peers.values()):.1f}" if peers else ""), flush=True
    )


def report_time(name, seconds, peers):
    compared = "".join(f"; {peer} {1000 * theirs:,.1f} ms" for peer, theirs in peers.items())
    ratio = f"; ratio {min(peers.values()) / seconds:.2f}" if peers else ""
    print(f"  {name}: {1000 * seconds:,.1f} ms{compared}{ratio}", flush=True)


def fit_and_score(kind, values):
    count, length, size = values.shape
    parameters = parameters_for(kind, np.ascontiguousarray(values.transpose(0, 2, 1)))
    spec = MonitorSpec(metrics=[{"metric": "cpu"}, {"metric": "orders"}])
    scorer = models.scorer(Fit(groups=range(count), **{kind: parameters}), spec)
    return scorer.distances(np.arange(count).repeat(length), values.reshape(-1, size))


def report_kinds():
    random, shape = np.random.default_rng(7), (max(SERIES_COUNTS), HOURS)
    orders = 100 + 40 * np.sin(np.arange(HOURS) * np.pi / 12) + random.normal(0, 10, shape)
    values = np.stack([orders + random.normal(0, 3, shape), orders], axis=2)
    peers = ask_peers("kinds", values, *SERIES_COUNTS)
    for count in SERIES_COUNTS:
        hosts, hours = np.divmod(np.arange(count * HOURS), HOURS)
        frame = pl.DataFrame(values[:count].reshape(-1, 2), ["cpu", "orders"], orient="row")
        frame = frame.with_columns(timestamp=time_column(START + hours * HOUR), host=hosts.astype(str))
        for kind, columns in KINDS.items():
            seconds = cpu_seconds(partial(askew.detect, frame, id="host", model=kind, **columns))
            report_time(f"detect, {kind}, {count} series", seconds, peers.get(f"detect {kind} {count}", {}))
        for kind in COMBINATIONS:
            seconds = cpu_seconds(partial(fit_and_score, kind, values[:count]))
            report_time(
                f"one fit and its scores, {kind}, {count} series", seconds, peers.get(f"model {kind} {count}", {})
            )


def report_fitting():
    for name, width, length, count, seasons in SHAPES:
        values = seasonal_series(width, length, count)
        rate = count / cpu_seconds(partial(train, width, values))
        report(f"series fitted per CPU-second, {name}", rate, ask_peers("fit", values[: max(count // 10, 5)], *seasons))


def report_forecasting():
    for name, width, length, count, seasons in SHAPES:
        values = seasonal_series(width, length, max(count // 10, 5))
        series, windows = np.divmod(np.arange(values.size), length)
        frame = pl.DataFrame({"timestamp": time_column(START + windows * width), "id": series, "value": values.ravel()})
        rate = len(values) / cpu_seconds(partial(askew.forecast, frame, id="id", horizon=seasons[0]))
        report(f"series forecast per CPU-second, {name}", rate, ask_peers("forecast", values, seasons[0], *seasons))


def report_scoring():
    width, count, past, step = 5 * MINUTE, 10_000, 864, 24
    values = seasonal_series(width, past + step * MOST_ROUNDS, count)
    version, engine = train(width, values[:, :past]), Engine()
    engine.deploy(Judge(Deployment(spec=version.spec, version=1), version))
    labels, series = [{"id": str(number)} for number in range(count)], np.arange(count)
    batches = iter(
        [
            Batch(now, {"plain": MetricSamples(labels, Samples(series, np.full(count, now), values[:, window].copy()))})
            for window in range(past, values.shape[1])
            if (now := START + window * width)
        ]
    )
    rate = count * step / cpu_seconds(lambda: [engine.step(next(batches), lambda _: None) for _ in range(step)])
    report("windows scored per CPU-second", rate, ask_peers("score", values[:300]))


def run():
    report_kinds()
    report_fitting()
    report_forecasting()
    report_scoring()
