"""Which of a user's columns holds what."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.cells import is_numeric, to_numbers, to_text, to_times
from askew.data.frames import column_named, find_column
from askew.errors import InvalidInput

_TIME_NAMES = ("timestamp", "time", "datetime", "date", "ds", "ts", "day")
_VALUE_NAMES = ("value", "y")


def time_column_of(table: pl.DataFrame, given: str | None) -> str:
    if name := column_named(table, given) if given else find_column(table, _TIME_NAMES):
        return name
    candidates = [name for name in table.columns if _holds_times(table[name])]
    if len(candidates) != 1:
        raise InvalidInput(f"Cannot tell which column is the time. Name it with --time: {', '.join(table.columns)}.")
    return candidates[0]


def _holds_times(column: pl.Series) -> bool:
    sample = column.drop_nulls().head(100)
    if sample.is_empty() or is_numeric(sample):
        return False
    try:
        to_times(sample)
    except InvalidInput as error:
        return "--date-order" in str(error)
    return True


def value_column_of(table: pl.DataFrame, candidates: Sequence[str]) -> str | None:
    if name := find_column(pl.DataFrame([table[name] for name in candidates]), _VALUE_NAMES):
        return name
    numeric = [name for name in candidates if is_numeric(table[name])]
    if len(numeric) > 1:
        raise InvalidInput(f"Several columns hold numbers. Choose with --value: {', '.join(numeric)}.")
    return numeric[0] if numeric else None


def narrow_samples(
    table: pl.DataFrame,
    *,
    time: str | None,
    metric: str | None,
    values: Sequence[str],
    ignored: Sequence[str],
    timezone: str,
    date_order: str | None,
) -> tuple[pl.DataFrame, Ints]:
    """Return the columns timestamp, metric, value and labels, and the row of `table` that each sample came from."""
    table = table.drop({column_named(table, name) for name in ignored})
    time, metric_column = time_column_of(table, time), find_column(table, ["metric"])
    others = [name for name in table.columns if name not in (time, metric_column)]
    values = [column_named(table, name) for name in values] or list(filter(None, [value_column_of(table, others)]))
    if not values:
        raise InvalidInput("No column holds numbers. Name the column of values with --value.")
    if (metric or metric_column) and len(values) > 1:
        raise InvalidInput("Each of several --value columns is its own metric, so there can be no other metric name.")
    if metric and metric_column:
        raise InvalidInput(
            f"The file has a column {metric_column!r}. Leave out --metric, or add --ignore {metric_column}."
        )
    if not (metric or metric_column) and values[0].lower() in _VALUE_NAMES:
        raise InvalidInput("The file has no column 'metric'. Name the metric with --metric NAME.")
    labels = [table[name] for name in others if name not in values]
    if clashes := [label.name for label in labels if label.name.lower() in ("timestamp", "value")]:
        raise InvalidInput(
            f"A label cannot be called {clashes[0]!r}. Rename that column, or add --ignore {clashes[0]}."
        )

    for label in labels:
        # Each value would become a series of its own, for good.
        if (
            is_numeric(label)
            and label.n_unique() > max(len(label) / 2, 20)
            and table[time].n_unique() > len(label) / 20
        ):
            raise InvalidInput(
                f"{label.name!r} looks like a measurement. Add --value {label.name} or --ignore {label.name}."
            )

    times = to_times(table[time], timezone, date_order).cast(pl.Datetime("ns", "UTC")).alias("timestamp")
    parts, rows = [], []
    for name in values:
        metrics = table[metric_column] if metric_column else pl.repeat(metric or name, len(table), eager=True)
        part = pl.DataFrame([times, metrics.alias("metric"), to_numbers(table[name]).alias("value"), *labels])
        # An empty cell says that there was no measurement, which is no fault.
        measured = part["value"].is_not_null()
        parts.append(part.filter(measured))
        rows.append(np.flatnonzero(measured.to_numpy()))
    return pl.concat(parts), np.concatenate(rows)


def event_table(
    table: pl.DataFrame,
    *,
    time: str | None = None,
    ignored: Sequence[str] = (),
    timezone: str = "UTC",
    date_order: str | None = None,
) -> pl.DataFrame:
    """Return the column timestamp, and a file's other columns as fields."""
    table = table.drop({column_named(table, name) for name in ignored})
    time = time_column_of(table, time)
    if time != "timestamp" and "timestamp" in table.columns:
        raise InvalidInput("A field cannot be called 'timestamp'. Rename that column, or add --ignore timestamp.")
    times = to_times(table[time], timezone, date_order).cast(pl.Datetime("ns", "UTC")).alias("timestamp")
    return pl.DataFrame([times, *(_as_field(column) for column in table if column.name != time)])


def _as_field(column: pl.Series) -> pl.Series:
    """Text stays as it is written, since 007 and 1.10 may be names, unless it is numbers in a local style."""
    if column.dtype != pl.String or not is_numeric(column):
        return column
    plain = column.cast(pl.Float64, strict=False)
    if plain.null_count() == column.null_count():
        return plain if to_text(plain).equals(column) else column
    # Without a comma, what failed is a stray cell, which is counted where it is used.
    with suppress(InvalidInput):
        return to_numbers(column) if column.str.contains(",", literal=True).any() else column
    return column
