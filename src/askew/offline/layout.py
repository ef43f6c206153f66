"""Working out what a table's columns are, and how often its series are measured."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from askew.data.arrays import Floats, Ints
from askew.data.cells import is_numeric, to_labels, to_numbers, to_text, to_times
from askew.data.columns import time_cells, time_columns_of, value_columns_of
from askew.data.frames import column_named, unnested
from askew.data.samples import Labels
from askew.data.tables import number_rows
from askew.data.time import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND, WEEK, format_duration, parse_time
from askew.errors import InvalidInput
from askew.offline.options import Options
from askew.offline.paces import paces_of
from askew.windows.hashing import codes_of

_ROUND_INTERVALS = np.array(
    [
        *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 20, 30)),
        *(count * HOUR for count in (1, 2, 3, 4, 6, 12)),
        *(DAY, WEEK, MONTH, 3 * MONTH),
    ]
)
# About one gap in seven between random events is within a fifth of the median gap.
_STEADY_SHARE = 0.25
_GAPS_TO_TELL = 30


@dataclass(frozen=True)
class Layout:
    """A table's rows as arrays, in order of time."""

    ids: pl.DataFrame  # one row for each series, as the user wrote it
    labels: list[Labels]
    series: Ints
    times: Ints
    values: dict[str, Floats]
    drivers: dict[str, Floats]
    rows_without_time: int


def lay_out(table: pl.DataFrame, options: Options) -> Layout:
    if table.is_empty():
        raise InvalidInput("There are no rows to judge.")
    table = unnested(table)
    time = time_columns_of(table, options.time)
    ids, drivers = ([column_named(table, name) for name in names] for names in (options.id, options.driver))
    others = [name for name in table.columns if name not in (*time, *ids, *drivers)]
    values = [column_named(table, name) for name in options.value] or _find_values(table, others, options)
    roles = [*time, *ids, *drivers, *values]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise InvalidInput(f"The column {twice[0]!r} is named twice. Give each column one role.")

    all_times = to_times(
        time_cells(table, time), options.timezone, options.date_order, options.time_unit, options.repeated_hour
    )
    if not ids and not (options.aggregate and options.window):
        ids = _find_ids(table, all_times, [name for name in others if name not in values])
    kept = all_times.is_not_null()
    if options.until is not None:
        kept &= all_times < parse_time(options.until, options.timezone)
    rows = np.flatnonzero(kept.to_numpy())
    if not len(rows):
        raise InvalidInput(f"No row has a time{' before --until' if options.until else ''} in the column {time[0]!r}.")
    named = pl.DataFrame([table[name] for name in ids])
    series, id_rows, labels = _number_series(named[rows] if ids and len(rows) < len(table) else named, len(rows))
    times = all_times[rows].to_numpy()
    order = np.argsort(times, kind="stable")
    rows = rows[order]

    def numbers(names: list[str]) -> dict[str, Floats]:
        return {name: to_numbers(table[name], options.decimal).to_numpy()[rows] for name in names}

    if options.aggregates_by("distinct"):
        # As text, so that 007 is not 7 and no digit of a long id is lost.
        measured = {name: codes_of(to_text(table[name]))[rows] for name in values}
    else:
        measured = numbers(values) or {"count": np.ones(len(rows))}
    return Layout(id_rows, labels, series[order], times[order], measured, numbers(drivers), all_times.null_count())


def windows_by_series(layout: Layout, options: Options) -> Ints:
    """Give each series its window: the one that was asked for, or else its own interval."""
    window = options.given_window()
    if window is not None and options.aggregate:
        return np.full(len(layout.labels), window)
    paces = paces_of(layout.series, layout.times, len(layout.labels))
    telling = paces[paces["count"] >= _GAPS_TO_TELL]
    if len(telling) and (telling["steady"] < _STEADY_SHARE).all():
        raise InvalidInput(
            "The rows come at no steady interval, as raw events do. Say how to sum them up, for example "
            f"--window {options.window or '1h'} --aggregate {options.aggregate or 'count (or sum, or mean)'}."
        )
    if window is not None:
        return np.full(len(layout.labels), window)
    if not len(paced := np.flatnonzero(paces["count"])):
        raise InvalidInput(
            "No series has two different times, so there is nothing to learn from. Check --time and --id."
        )
    intervals = _round_intervals(paces["usual"][paced])
    lengths, counts = np.unique(intervals, return_counts=True)
    windows: Ints = np.full(len(layout.labels), lengths[np.argmax(counts)])
    # A series of a few rows goes with the rest.
    sure = paces["count"][paced] >= 3
    windows[paced[sure]] = intervals[sure]
    if windows.min() < 100 * MILLISECOND or windows.max() > 12 * MONTH - DAY:
        odd = windows.min() if windows.min() < SECOND else windows.max()
        raise InvalidInput(f"Rows are {format_duration(int(odd))} apart. Set --window, from 100ms to 1y.")
    return windows


def _round_intervals(gaps: Floats) -> Ints:
    misfits = np.abs(np.log(gaps[:, None] / _ROUND_INTERVALS))
    units = np.select([gaps >= DAY, gaps >= SECOND], [DAY, SECOND], MILLISECOND)
    rounded = np.round(gaps / units).astype(np.int64) * units
    return np.asarray(np.where(misfits.min(axis=1) < 0.1, _ROUND_INTERVALS[misfits.argmin(axis=1)], rounded))


def _find_values(table: pl.DataFrame, candidates: list[str], options: Options) -> list[str]:
    if options.aggregates_by("count"):
        return []
    if options.aggregates_by("distinct"):
        if len(candidates) != 1:
            raise InvalidInput("Name the column whose distinct values to count, with --value.")
        return candidates
    if names := value_columns_of(table, candidates, wide=options.wide):
        return names
    raise InvalidInput("No column holds numbers. To count the rows as events, add --aggregate count --window 1h.")


def _find_ids(table: pl.DataFrame, times: pl.Series, candidates: list[str]) -> list[str]:
    """Take the columns that tell apart rows of one time. Text that differs on nearly every row is a remark."""
    texts = [name for name in candidates if not is_numeric(table[name])]
    plausible = [name for name in texts if 1 < table[name].n_unique() <= len(table) / 3]
    if times.drop_nulls().n_unique() > 0.9 * times.count():
        return _find_staggered_ids(table, times, plausible)
    ids: list[str] = []
    distinct = times.n_unique()
    for name in [*plausible, *(name for name in candidates if name not in texts)]:
        more = pl.DataFrame([times, *table.select(*ids, name)]).n_unique()
        if more > 1.1 * distinct and name not in texts:
            raise InvalidInput(
                f"Rows share their times, and differ in {name!r}. If it names the series, add --id {name}; "
                "if the rows belong together, add --window and --aggregate."
            )
        if more > distinct and name in texts:
            ids, distinct = [*ids, name], more
    return ids


def _find_staggered_ids(table: pl.DataFrame, times: pl.Series, candidates: list[str]) -> list[str]:
    """Take the columns of series that take turns: split by them, the rows come steadily and further apart."""
    rows = pl.DataFrame([times, *(table[name] for name in candidates)]).sort(times.name)
    ids: list[str] = []
    usual = rows[times.name].diff().mean()
    for name in candidates:
        gaps = rows.select(pl.col(times.name).diff().over(*ids, name)).to_series().drop_nulls().to_numpy()
        # From a day up, taking turns is what the names of weekdays do.
        if isinstance(usual, float) and usual < DAY / 2 and len(gaps) and np.quantile(gaps, 0.1) > 1.5 * usual:
            ids, usual = [*ids, name], float(np.median(gaps))
    return ids


def _number_series(ids: pl.DataFrame, row_count: int) -> tuple[Ints, pl.DataFrame, list[Labels]]:
    if not ids.width:
        return np.zeros(row_count, np.int64), ids, [{}]
    labels = pl.DataFrame([to_labels(column) for column in ids])
    numbers, examples = number_rows(labels)
    return numbers, ids[examples], list(labels[examples].iter_rows(named=True))
