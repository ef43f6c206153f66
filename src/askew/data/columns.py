"""Which of a user's columns holds what."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from askew.data.cells import is_numeric, to_text, to_times
from askew.data.dates import AmbiguousDates
from askew.data.frames import column_named, find_column
from askew.data.samples import RESERVED_LABELS
from askew.data.text import without_missing
from askew.errors import InvalidInput

_TIME_NAMES = ("timestamp", "time", "datetime", "date", "ds", "ts", "day")
_VALUE_NAMES = ("value", "y")
_CLOCK = r"(?i)^\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]\.?m\.?)?$"
_MIDNIGHT = r"[T ]00:00(?::00(?:\.0+)?)?$"
_FEW_VALUES = 20


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user has said about the columns. Each field is a command's option."""

    time: str | None = None
    metric: str | None = None
    value: Sequence[str] = ()
    wide: bool = False
    id: Sequence[str] = ()
    ignore: Sequence[str] = ()
    timezone: str = "UTC"
    date_order: str | None = None
    time_unit: str | None = None
    repeated_hour: str | None = None


@dataclass(frozen=True)
class Roles:
    time: list[str]
    metric: str | None
    values: list[str]
    # Labels, or the fields of events.
    others: list[str]


def time_columns_of(table: pl.DataFrame, given: str | None) -> list[str]:
    """Name the column of times, or that of the dates and that of the times of day."""
    if given and "+" in given and not find_column(table, [given]):
        return [column_named(table, name.strip()) for name in given.split("+", 1)]
    name = column_named(table, given) if given else find_column(table, _TIME_NAMES)
    if name is None or _is_clock(table[name]):
        candidates = [one for one in table.columns if _holds_times(table[one])]
        if name:
            return [*candidates, name] if len(candidates) == 1 else [name]
        if len(candidates) != 1:
            listed = ", ".join(table.columns)
            raise InvalidInput(f"Cannot tell which column is the time. Name it with --time: {listed}.")
        name = candidates[0]
    if not given and _is_dates(table[name]) and (clocks := [one.name for one in table if _is_clock(one)]):
        raise InvalidInput(
            f"{clocks[0]!r} may be the time of day on each {name!r}. "
            f"If so, pass --time '{name}+{clocks[0]}'; if not, --time '{name}'."
        )
    return [name]


def time_cells(table: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    if len(names) == 1:
        return table[names[0]]
    dates, clocks = (without_missing(to_text(table[name], "times")) for name in names)
    return dates.str.replace(_MIDNIGHT, "").str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3") + " " + clocks


def _examples(column: pl.Series) -> pl.Series:
    return column.drop_nulls().head(100)


def _is_clock(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype == pl.Time
    sample = _examples(column)
    return not sample.is_empty() and sample.str.contains(_CLOCK).all()


def _is_dates(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype == pl.Date
    return not _examples(column).str.replace(_MIDNIGHT, "").str.contains(r":|^[\d.]{12,}$|^\d{10}").any()


def _holds_times(column: pl.Series) -> bool:
    sample = _examples(column)
    if sample.is_empty() or is_numeric(sample):
        return False
    try:
        to_times(sample)
    except InvalidInput as error:
        return isinstance(error, AmbiguousDates)
    return True


def value_columns_of(table: pl.DataFrame, candidates: Sequence[str], *, wide: bool) -> list[str]:
    if not wide and (name := find_column(pl.DataFrame([table[name] for name in candidates]), _VALUE_NAMES)):
        return [name]
    numeric = [name for name in candidates if is_numeric(table[name])]
    if len(numeric) > 1 and not wide:
        raise InvalidInput(
            f"Several columns hold numbers. Choose with --value: {', '.join(numeric)}. Or take them all with --wide."
        )
    return numeric


def event_roles(table: pl.DataFrame, choices: Choices) -> Roles:
    table = table.drop({column_named(table, name) for name in choices.ignore})
    time = time_columns_of(table, choices.time)
    others = [name for name in table.columns if name not in time]
    if "timestamp" in others:
        raise InvalidInput("A field cannot be called 'timestamp'. Rename that column, or add --ignore timestamp.")
    return Roles(time, None, [], others)


def sample_roles(table: pl.DataFrame, choices: Choices) -> Roles:
    if choices.wide and choices.value:
        raise InvalidInput("--wide takes every column of numbers, and --value names some. Choose one.")
    table = table.drop({column_named(table, name) for name in choices.ignore})
    time, metric = time_columns_of(table, choices.time), find_column(table, ["metric"])
    ids = [column_named(table, name) for name in choices.id]
    others = [name for name in table.columns if name not in (*time, metric)]
    values = list(dict.fromkeys(column_named(table, name) for name in choices.value))
    values = values or value_columns_of(table, [name for name in others if name not in ids], wide=choices.wide)
    if not values:
        raise InvalidInput("No column holds numbers. Name the column of values with --value.")
    if twice := [name for name in values if name in (*time, metric, *ids)]:
        raise InvalidInput(f"The column {twice[0]!r} is named twice. Give each column one role.")
    if (choices.metric or metric) and len(values) > 1:
        raise InvalidInput("Each of several --value columns is its own metric, so there can be no other metric name.")
    if choices.metric and metric:
        raise InvalidInput(f"The file has a column {metric!r}. Leave out --metric, or add --ignore {metric}.")
    if not (choices.metric or metric) and len(values) == 1 and values[0].lower() in _VALUE_NAMES:
        raise InvalidInput("The file has no column 'metric'. Name the metric with --metric NAME.")
    labels = [name for name in others if name not in values]
    if clashes := [name for name in labels if name in RESERVED_LABELS]:
        raise InvalidInput(
            f"A label cannot be called {clashes[0]!r}. Rename that column, or add --ignore {clashes[0]}."
        )
    return Roles(time, metric, values, labels)


def check_labels(table: pl.DataFrame, roles: Roles, choices: Choices) -> None:
    """Refuse a label that looks like a measurement: each of its values would become a series, for good."""
    if tuple(table.columns[:3]) == RESERVED_LABELS:  # As an export has them.
        return
    named = {find_column(table, [name]) for name in choices.id}
    numeric = [name for name in roles.others if name not in named and is_numeric(table[name])]
    known = [name for name in (roles.metric, *roles.others) if name and name not in numeric]
    measurements = []
    for name in numeric:
        values = table[name].n_unique()
        if values <= _FEW_VALUES:
            continue
        series, rows = table.n_unique(known) if known else 1, table.n_unique([*roles.time, *known])
        is_needless = rows > 0.9 * len(table) and table.n_unique([*known, name]) > 2 * series
        if is_needless or (values > len(table) / 2 and table.n_unique(roles.time) > len(table) / 20):
            measurements.append(name)
    if len(measurements) > 1:
        ignoring = " ".join(f"--ignore {shlex.quote(name)}" for name in measurements)
        raise InvalidInput(
            f"{len(measurements)} columns look like measurements. To leave them out, add {ignoring}. "
            "Or give each with --value, or with --id if it names the series."
        )
    if measurements:
        name = shlex.quote(measurements[0])
        raise InvalidInput(
            f"The column {name} looks like a measurement. Add --value {name} or --ignore {name}; "
            f"or --id {name}, if it names the series."
        )
