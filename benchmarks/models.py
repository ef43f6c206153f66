"""Series fitted and windows scored per CPU-second, beside peers if PEER_PYTHON names a Python that has them."""

import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from askew.data.samples import MetricSamples, Samples
from askew.data.time import DAY, HOUR, MINUTE, parse_time
from askew.engine import Engine, Judge
from askew.specs import complete_monitor
from askew.training.versions import fit_groups
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Grid, Windows

START = parse_time("2026-01-05")
# Each is a name, a window, a length in windows, the number of series, and the seasons that peers are told.
SHAPES = [
    ("91 days", DAY, 91, 1000, [7]),
    ("4 weeks hourly", HOUR, 672, 300, [24, 168]),
    ("4 weeks at 5m", 5 * MINUTE, 8064, 20, [288, 2016]),
]
ROUNDS = 3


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


def per_cpu_second(count, work):
    work()
    rates = []
    for _ in range(ROUNDS):
        began = time.process_time()
        work()
        rates.append(count / (time.process_time() - began))
    return median(rates)


def peer_rates(task, values, *arguments):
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
        return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def report(name, rate, peers):
    compared = "".join(f"; {peer} {theirs:,.1f}" for peer, theirs in peers.items())
    print(
        f"  {name}: {rate:,.1f}{compared}" + (f"; ratio {rate / max(peers.values()):.1f}" if peers else ""), flush=True
    )


def run():
    for name, width, length, count, seasons in SHAPES:
        values = seasonal_series(width, length, count)
        rate = per_cpu_second(count, lambda width=width, values=values: train(width, values))
        report(f"series fitted, {name}", rate, peer_rates("fit", values[: max(count // 10, 5)], *seasons))

    width, count, past, step = 5 * MINUTE, 10_000, 864, 24
    values = seasonal_series(width, past + step * (ROUNDS + 1), count)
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
    rate = per_cpu_second(count * step, lambda: [engine.step(next(batches), lambda _: None) for _ in range(step)])
    report("windows scored", rate, peer_rates("score", values[:300]))
