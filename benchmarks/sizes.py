"""Wall time from few to many: series, monitors, and each kind of model."""

import time
from itertools import count
from statistics import median

import numpy as np
import polars as pl

import askew
from askew.data.tables import time_column
from askew.data.time import HOUR, SECOND
from benchmarks.fleet import running_fleet

KINDS = {
    **{kind: {"value": "cpu"} for kind in ("online", "seasonal")},
    **{kind: {"value": "cpu", "driver": "orders"} for kind in ("regression", "auto", "external")},
    **{kind: {"value": ["cpu", "orders"]} for kind in ("pca", "knn", "isolation_forest")},
}


def _seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return median(times)


def _live(monitors, series):
    """Each write has a sample of every series, and closes a window."""
    numbers, windows = pl.int_range(series, eager=True), count(time.time_ns() // (10 * SECOND) - 1000)
    names = pl.DataFrame({"metric": "m" + (numbers % monitors).cast(str), "host": "host-" + numbers.cast(str)})
    random, spec = np.random.default_rng(7), "by: [host], window: 10s, model: online, close: writer"
    with running_fleet() as fleet:

        def write():
            start = next(windows) * 10 * SECOND
            rows = names.with_columns(timestamp=time_column(np.full(series, start)), value=random.normal(50, 2, series))
            fleet.client.write_samples(rows, complete_until=time_column(np.array([start + 10 * SECOND]))[0])
            offset = fleet.ingest_status().last_offset
            while fleet.detector_status().offset < offset:
                pass

        lines = [f"  - {{name: m{one}, metric: m{one}, {spec}}}\n" for one in range(monitors)]
        (config := fleet.folder / "askew.yml").write_text("monitors:\n" + "".join(lines))
        applying, first, later = _seconds(lambda: fleet.client.apply(config)), _seconds(write), _seconds(write, 5)
    print(
        f"  {monitors:,} monitors, {series:,} series: apply {applying:.2f} s; written and judged in {first:.3f} s "
        f"the first time, and then in {later:.3f} s",
        flush=True,
    )


def _kinds(series, windows=4 * 168):
    random, hours = np.random.default_rng(7), np.tile(np.arange(windows), series)
    orders = 100 + 40 * np.sin(hours * np.pi / 12) + random.normal(0, 10, len(hours))
    frame = pl.DataFrame(
        {
            "timestamp": time_column((490_000 + hours) * HOUR),
            "host": np.repeat(np.arange(series), windows).astype(str),
            "orders": orders,
            "cpu": orders + random.normal(0, 3, len(hours)),
        }
    )
    for kind, columns in KINDS.items():
        taken = _seconds(lambda kind=kind, columns=columns: askew.detect(frame, id="host", model=kind, **columns), 3)
        print(f"  detect, {kind}, {series:,} series of four hourly weeks: {taken:.3f} s", flush=True)


def run():
    for monitors, series in ((1, 10), (1, 10_000), (1000, 10_000), (1, 1_000_000)):
        _live(monitors, series)
    for series in (1, 100):
        _kinds(series)
