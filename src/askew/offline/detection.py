"""`askew detect` and `askew.detect`: a table in, a table of judged windows out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.frames import like, to_polars
from askew.data.samples import MetricSamples, Samples
from askew.data.tables import beside, score_table
from askew.data.time import EARLIEST, parse_time
from askew.engine import Scores
from askew.engine.scores import INPUT
from askew.errors import InvalidInput
from askew.offline.layout import Layout, lay_out, windows_by_series
from askew.offline.monitor_run import MonitorRun, add_leads
from askew.offline.options import Options
from askew.specs.monitors import is_trained
from askew.v1.detector_pb2 import WINDOW_STATUS_DRIVER_MISSING, WINDOW_STATUS_SCORED
from askew.v1.finding_pb2 import FINDING_KIND_OPENED, Finding
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Grid
from askew.windows.groups import key_of


@dataclass
class Detection:
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    findings: list[Finding] = field(default_factory=list)
    window_lengths: set[int] = field(default_factory=set)
    series_count: int = 0
    rows_left_out: int = 0
    # How many series were never judged; and, in the last window, how many were anomalous or not judged.
    never_judged: int = 0
    latest_anomalous: int = 0
    latest_unjudged: int = 0


def detect(frame: Any, **options: Any) -> Any:
    """Judge a pandas or polars frame, and return one of the same kind with a row for each series and window.

    The options are those of `askew detect`, with underscores. A repeatable one takes a value or a list.
    """
    return like(frame, run_detection(to_polars(frame), Options.of("detect", options)).table)


def run_detection(table: pl.DataFrame, options: Options, progress: Callable[[float], None] | None = None) -> Detection:
    layout = lay_out(table, options)
    windows = windows_by_series(layout, options)
    detection = Detection(window_lengths=set(windows.tolist()), rows_left_out=layout.rows_without_time)
    tables: list[pl.DataFrame] = []
    done = 0.0
    monitors = options.judged_together(list(layout.values))
    found: list[tuple[Finding, MonitorSpec]] = []
    for names in monitors:
        values = {name: layout.values[name] for name in names}
        detection.rows_left_out += int(np.count_nonzero(~np.isfinite(list(values.values())).all(axis=0)))
        for window in sorted(detection.window_lengths):
            spec = options.monitor(names, layout.ids.columns, list(layout.drivers), window)
            rows = (windows == window)[layout.series]
            share = rows.mean() / len(monitors)
            metrics = {name: samples_of(layout, rows, column) for name, column in (values | layout.drivers).items()}
            end = end_of_data(spec, layout, options)
            run = MonitorRun(spec, metrics, end)
            for played in _play(run, spec, end, options):
                if progress:
                    progress(done + share * played)
            done += share
            found += [(finding, spec) for finding in run.findings]
            count = int(np.count_nonzero(windows == window))
            tables += _tabulate(detection, run, spec, layout, count, end)
    if not tables:
        raise InvalidInput(f"No window of {', '.join(layout.values)} holds a number, so there is nothing to judge.")
    detection.table = pl.concat(tables)
    detection.findings = add_leads(found)
    return detection


def samples_of(layout: Layout, rows: Flags, values: Floats) -> MetricSamples:
    samples, wanted = Samples(layout.series, layout.times, values), rows & np.isfinite(values)
    return MetricSamples(layout.labels, samples if wanted.all() else samples[wanted])


def end_of_data(spec: MonitorSpec, layout: Layout, options: Options) -> int:
    grid = Grid(spec)
    if options.until is None:
        return grid.start(grid.window_at(int(layout.times[-1])) + 1)
    return grid.start(grid.window_at(parse_time(options.until, options.timezone)))


def _play(run: MonitorRun, spec: MonitorSpec, end: int, options: Options) -> Iterator[float]:
    grid = Grid(spec)
    if options.train_until is not None:
        until = grid.start(grid.window_at(parse_time(options.train_until, options.timezone)))
        if until >= end:
            raise InvalidInput("--train-until is at or after the end of the data, which leaves nothing to judge.")
        run.observe(until)
        if is_trained(spec):
            run.train(EARLIEST, until)
    elif not is_trained(spec):
        pass
    elif options.online:
        yield from run.play_online()
    elif options.fail_on_latest:
        latest = grid.start(grid.window_at(end) - 1)
        run.train(EARLIEST, latest, hindsight=True)
        run.play(latest)
        run.train(EARLIEST, latest)
    else:
        run.train(EARLIEST, end, hindsight=True)
    run.play(end)
    yield 1.0


def _by_series(pieces: Sequence[Scores], numbers: Ints) -> tuple[Ints, dict[str, Array]]:
    """Join the pieces in order of series. `numbers` gives each group's series."""
    series = numbers[np.concatenate([piece.groups for piece in pieces])]
    order = np.argsort(series, kind="stable")
    # One column at a time, so that each is still in the processor's cache when it is ordered.
    parts = [piece.columns() for piece in pieces]
    names = (name for name in parts[0] if not name.startswith(INPUT))
    return series[order], {name: np.concatenate([part[name] for part in parts]).take(order) for name in names}


def _tabulate(
    detection: Detection, run: MonitorRun, spec: MonitorSpec, layout: Layout, series_count: int, end: int
) -> Iterator[pl.DataFrame]:
    """Count one monitor's series into the totals, and give its table if it has any rows."""
    detection.series_count += series_count
    detection.never_judged += series_count
    detection.latest_unjudged += series_count
    if not run.scores:
        return
    numbers = {key_of(spec.by, labels): number for number, labels in enumerate(layout.labels)}
    # The last part knows the most groups.
    series, columns = _by_series(run.scores, np.array([numbers[key] for key in run.scores[-1].keys]))

    grid = Grid(spec)
    judged = (columns["status"] == WINDOW_STATUS_SCORED) | (columns["status"] == WINDOW_STATUS_DRIVER_MISSING)
    latest = columns["start_unix_nano"] == grid.start(grid.window_at(end) - 1)
    detection.never_judged -= int(np.count_nonzero(np.bincount(series[judged])))
    detection.latest_unjudged -= int(np.count_nonzero(judged & latest))
    detection.latest_anomalous += int(np.count_nonzero(columns["is_anomaly"] & latest))

    table = score_table(columns, spec.timezone)
    if spec.metrics:
        named = [(numbers[key_of(spec.by, one.labels)], one) for one in run.findings if one.kind == FINDING_KIND_OPENED]
        contributors = {
            (number, one.start.ToNanoseconds()): ", ".join(part.metric for part in one.judgement.contributors)
            for number, one in named
        }
        alerts = np.flatnonzero(columns["alert"])
        words = [contributors[series[row], columns["start_unix_nano"][row]] for row in alerts]
        places = np.cumsum(columns["alert"]) * columns["alert"]
        table = table.with_columns(pl.Series("contributors", [None, *words], pl.String)[places])
    elif len(layout.values) > 1:
        table = table.select(pl.lit(spec.metric).alias("metric"), pl.all())
    yield beside(layout.ids[series], table) if spec.by else table
