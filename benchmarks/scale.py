"""CPU time and memory of each kind of job, at its usual size and at ten times that. Each runs in a new process."""

import json
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from askew.data.catalog import Catalog
from askew.data.events import Events
from askew.data.samples import Samples
from askew.data.time import MINUTE, SECOND, parse_time
from askew.engine import Engine, Judge
from askew.expr import parse
from askew.expr.rows import Rows
from askew.rules.rule import Rule
from askew.runtime.database import Database
from askew.specs.load import load_config
from askew.v1.ingest_pb2 import WriteSamplesRequest
from askew.v1.modeler_pb2 import Deployment
from askew.v1.rule_pb2 import RuleDeployment
from askew.windows import Batch
from askew_ingest.protocols.json_rows import read_rows
from askew_ingest.protocols.plain_json import encode_samples, take_values
from askew_ingest.schema import MIGRATIONS
from askew_ingest.series import SeriesRegistry
from askew_ingest.validation import validate

START = parse_time("2026-03-02")
# As Prometheus sends them.
ROWS_AT_ONCE = 2000
# Ten times the job may cost this much more before it is flagged, since a larger one misses the caches more.
LINEAR = 15


def _engine(folder, **config):
    (folder / "askew.yml").write_text(json.dumps(config))
    loaded, engine = load_config(folder / "askew.yml"), Engine(START)
    for spec in loaded.monitors:
        engine.deploy(Judge(Deployment(spec=spec)))
    engine.change_rules([Rule(RuleDeployment(spec=spec, version=1)) for spec in loaded.rules])
    return engine


def _send(engine, catalog, handles, now):
    samples = Samples(handles, np.full(len(handles), now), np.ones(len(handles)))
    engine.step(Batch(now, catalog.split(samples, engine.readers)), lambda _: None)


def _register(folder, count, label_count):
    registry = SeriesRegistry(Database(folder / "history.db", MIGRATIONS))
    for numbers in np.array_split(np.arange(count), -(-count // ROWS_AT_ONCE)):
        request = WriteSamplesRequest()
        for number in numbers.tolist():
            labels = {f"label{place}": f"value-{number // 7**place}" for place in range(label_count)}
            request.new_series.add(metric=f"metric{number % 10}", labels=labels)
        places = np.arange(len(numbers))
        Samples(-1 - places, np.full(len(places), START), np.ones(len(places))).encode(request.samples)
        assert len(validate(request, registry, START)) == len(numbers)
    return registry


def series_in_ingest(folder, size):
    return _register(folder, size, 5)


def labels(folder, size):
    return _register(folder, 20_000, size)


def series_in_a_monitor(folder, size):
    engine, catalog = _engine(folder, monitors=[{"name": "m", "metric": "cpu", "by": "pod", "window": "1m"}]), Catalog()
    parts = np.array_split(np.arange(1, size + 1), -(-size // ROWS_AT_ONCE))
    for minute in range(4):
        for handles in parts:
            catalog.extend(("cpu", {"pod": f"web-{handle}"}) for handle in handles.tolist() if not minute)
            _send(engine, catalog, handles, START + minute * MINUTE)
    assert engine.monitor("m").group_count == size


def series_that_come_and_go(folder, size):
    """A thousand at a time, each for ten minutes."""
    monitor = {"name": "m", "metric": "cpu", "by": "pod", "window": "1m", "forget_after": "10m", "idle": "1m"}
    engine, catalog = _engine(folder, monitors=[monitor]), Catalog()
    for minute in range(size // 100):
        catalog.extend(("cpu", {"pod": f"web-{minute}-{number}"}) for number in range(100))
        _send(engine, catalog, np.arange(catalog.last_handle + 1)[1:][-1000:], START + minute * MINUTE)


def monitors(folder, size):
    specs = [{"name": f"m{number}", "metric": f"m{number}", "by": "pod", "window": "1m"} for number in range(size)]
    engine, catalog = _engine(folder, monitors=specs), Catalog()
    catalog.extend((spec["metric"], {"pod": str(pod)}) for spec in specs for pod in range(100))
    for minute in range(20):
        _send(engine, catalog, np.arange(1, catalog.last_handle + 1), START + minute * MINUTE)


def _play(folder, rule, users, kinds):
    engine = _engine(folder, rules=[{"name": "r", "events": "s", "by": "user", "within": "1d", **rule}])
    for rows in np.array_split(np.arange(len(users)), -(-len(users) // 10_000)):
        times = START + rows * (SECOND // 1000)
        events = Events.of(times, [pl.Series("user", users[rows]), pl.Series("kind", kinds[rows])])
        engine.step(Batch(int(times[-1]), streams={"s": events}), lambda _: None, lambda _: None)


def actors(folder, size):
    _play(folder, {"sequence": ["kind = 0", "kind = 1"]}, np.tile(np.arange(size), 2), np.arange(2 * size) // size)


def partial_matches(folder, size):
    """Each of 200 actors holds so many, and each of 1,000 further events is compared with them all."""
    rule = {"sequence": ["kind >= 0", "kind < 0 and kind = previous.kind"], "max_partials": size}
    kinds = np.r_[np.arange(size), np.full(1000, -1)].repeat(200)
    _play(folder, rule, np.arange(len(kinds)) % 200, kinds)


def expression_terms(folder, size):
    frame = pl.DataFrame({"amount": np.arange(100_000.0)})
    for _ in range(10):
        Rows(frame).holds(parse(" or ".join(f"amount = {number}" for number in range(size))))


def rows_in_a_message(folder, size):
    """JSON, which of all forms costs most for a row."""
    body = "".join(f'{{"metric": "cpu", "value": 1.5, "pod": "web-{row}"}}\n' for row in range(size)).encode()
    for _ in range(5):
        rows = read_rows(body)
        values = take_values(rows)
        encode_samples(np.full(size, START), values, rows, {}, WriteSamplesRequest())


USUAL = {
    series_in_ingest: 100_000,
    series_in_a_monitor: 100_000,
    series_that_come_and_go: 20_000,
    labels: 3,
    actors: 100_000,
    partial_matches: 25,
    monitors: 100,
    expression_terms: 50,
    rows_in_a_message: 10_000,
}


def _megabytes(name):
    return int(re.search(rf"{name}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _measure(job, size):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        # Loads the kernels.
        job(Path(first), min(max(size // 100, 2), 300))
        # Starts the peak anew.
        Path("/proc/self/clear_refs").write_text("5")
        before, began = _megabytes("VmRSS"), time.process_time()
        job(Path(second), size)
        return time.process_time() - began, _megabytes("VmHWM") - before


def run(share=1.0):
    for job, usual in USUAL.items():
        size = max(int(usual * share), 2)
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            small, large = (pool.submit(_measure, job, one).result() for one in (size, 10 * size))
        # Under 10 MB, the allocator's own habits decide.
        is_linear = large[0] <= LINEAR * small[0] and large[1] <= LINEAR * max(small[1], 10)
        print(
            f"  {job.__name__.replace('_', ' ')}, {size:,} and {10 * size:,}: "
            f"{small[0]:.2f} and {large[0]:.2f} CPU-s, {small[1]:.0f} and {large[1]:.0f} MB"
            f"{'' if is_linear else '  GROWS FASTER THAN THE JOB'}",
            flush=True,
        )


if __name__ == "__main__":
    run(*map(float, sys.argv[1:]))
