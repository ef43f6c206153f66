"""Frames from callers, and back in the kind that they gave. Neither way needs pyarrow."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from askew.data.arrays import Array
from askew.data.events import Events
from askew.errors import InvalidInput, suggest


def to_polars(frame: object) -> pl.DataFrame:
    """Return a polars frame, a pandas frame or a dict of columns as a polars frame.

    >>> to_polars({"metric": "cpu", "value": [1, 2.5]}).rows()
    [('cpu', 1.0), ('cpu', 2.5)]
    """
    if isinstance(frame, pl.DataFrame):
        return frame
    if isinstance(frame, Mapping):
        return from_columns(list(frame.items()))
    if _is_pandas(frame, "DataFrame"):
        return from_columns(_pandas_columns(frame))
    raise InvalidInput(
        f"Cannot read a {type(frame).__name__}. Pass a pandas or polars DataFrame, or a dict of columns."
    )


def like(original: object, result: pl.DataFrame) -> Any:
    """Return `result` as a pandas frame if `original` is one."""
    if not _is_pandas(original, "DataFrame"):
        return result
    return sys.modules["pandas"].DataFrame({column.name: _to_pandas(column) for column in result})


def column_named(frame: pl.DataFrame, name: str) -> str:
    """Return the frame's spelling of `name`, which may differ in letter case."""
    if (found := find_column(frame, [name])) is None:
        raise InvalidInput(f"There is no column {name!r}. {suggest(name, frame.columns)}")
    return found


def find_column(frame: pl.DataFrame, names: Sequence[str]) -> str | None:
    """Return the frame's spelling of the first of `names` that it has."""
    columns = frame.columns
    for name in names:
        if name in columns:
            return name
        found = [column for column in columns if column.casefold() == name.casefold()]
        if len(found) > 1:
            raise InvalidInput(f"Both {found[0]!r} and {found[1]!r} could be the column {name!r}. Rename one.")
        if found:
            return found[0]
    return None


def unnested(table: pl.DataFrame) -> pl.DataFrame:
    """Give each leaf of a nested column a column, named as the field of an event would be. A list becomes JSON."""
    if not any(dtype.is_nested() for dtype in table.dtypes):
        return table
    times = np.zeros(len(table), np.int64)
    leaves = (Events.of(times, [column]).fields if column.dtype.is_nested() else [column] for column in table)
    return from_columns([(leaf.name, leaf) for own in leaves for leaf in own])


def _is_pandas(value: object, *kinds: str) -> bool:
    # Whoever holds a pandas object has imported pandas.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def _pandas_columns(frame: Any) -> list[tuple[object, object]]:
    columns = list(frame.items())
    levels = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        name = "timestamp" if level.name is None and _is_pandas(level, "DatetimeIndex", "PeriodIndex") else level.name
        if name is not None and name not in frame.columns:
            levels.append((name, level))
    return levels + columns


def from_columns(items: Sequence[tuple[object, object]]) -> pl.DataFrame:
    columns = {str(name): _to_series(str(name), values) for name, values in items}
    if len(columns) < len(items):
        [(twice, _)] = Counter(str(name) for name, _ in items).most_common(1)
        raise InvalidInput(f"There are two columns named {twice!r}. Rename or remove one.")
    lengths = {str(name): len(columns[str(name)]) for name, values in items if not _is_scalar(values)}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise InvalidInput(f"The columns differ in length: {listed}. Give each one value per row.")
    height = max(lengths.values(), default=1)
    return pl.DataFrame(
        {name: column if name in lengths else column.new_from_index(0, height) for name, column in columns.items()}
    )


def _is_scalar(values: object) -> bool:
    return isinstance(values, str | bytes) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0


def _to_series(name: str, values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, Mapping | set) or getattr(values, "ndim", 1) > 1:
        raise InvalidInput(f"Column {name!r} is not a flat sequence. Pass a list, an array or a series.")
    try:
        if _is_pandas(values, "Series", "Index"):
            return _from_pandas(values)
        if isinstance(values, np.ndarray | np.generic):
            return _from_array(np.atleast_1d(values))
        return _from_list([values] if _is_scalar(values) else list(values))
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        raise InvalidInput(f"Column {name!r} holds values that are not numbers, text or times. Convert them.") from None


def _from_pandas(values: Any) -> pl.Series:
    pandas = sys.modules["pandas"]
    array, dtype = values.array, values.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = pl.Series(array.codes)
        return _from_pandas(dtype.categories).gather(codes.set(codes < 0, None))
    if isinstance(dtype, pandas.PeriodDtype):
        return _from_array(array.to_timestamp().to_numpy())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        times = _from_array(array.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):  # Polars has no zone for a fixed offset.
            times = times.dt.convert_time_zone(str(dtype.tz))
        return times
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(values.to_numpy())
    if dtype.kind in "iufb" and hasattr(dtype, "numpy_dtype"):
        filled = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return pl.Series(filled).set(pl.Series(array.isna()), None)
    cells = values.to_numpy(object, na_value=None).tolist()
    return pl.Series(cells, dtype=pl.String) if isinstance(dtype, pandas.StringDtype) else _from_list(cells)


def _from_array(array: Array) -> pl.Series:
    if array.dtype.kind == "O" or np.ma.isMaskedArray(array):
        return _from_list(array.tolist())
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns"):
        array = array.astype(f"{array.dtype.kind}8[ms]")
    return pl.Series(array)


def _from_list(cells: list[Any]) -> pl.Series:
    """Choose the type from every cell: polars goes by the first, and would cut 2.5 to 2 after an integer."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 or not kinds <= {str, int, float, bool, datetime}:
        cells = [_plain(cell) for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
    if kinds and all(issubclass(kind, datetime) for kind in kinds):
        aware = {cell.tzinfo is not None for cell in cells if cell is not None}
        if aware == {True}:
            return pl.Series([cell and cell.astimezone(UTC) for cell in cells])
        if aware == {False}:
            return pl.Series(cells)
    elif kinds == {dict} and (names := dict.fromkeys(name for cell in cells if cell for name in cell)):
        inner = {str(name): _from_list([cell.get(name) if cell else None for cell in cells]) for name in names}
        return pl.DataFrame(inner).to_struct()
    elif len(kinds) <= 1:
        return pl.Series(cells)
    elif kinds <= {int, float, bool, Decimal}:
        return pl.Series([None if cell is None else float(cell) for cell in cells])
    # As text, each cell is later read or refused on its own.
    return pl.Series([None if cell is None else str(cell) for cell in cells])


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        cell = (cell.astype("M8[us]") if isinstance(cell, np.datetime64) else cell).item()
    is_missing = type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)
    return None if is_missing else cell


def _to_pandas(column: pl.Series) -> Any:
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return pandas.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if column.has_nulls() and (dtype == pl.Boolean or dtype.is_integer()):
        filled = pandas.Series(pandas.array(column.fill_null(strategy="zero").to_numpy()))
        return filled.mask(column.is_null().to_numpy())
    return pandas.Series(column.to_numpy(writable=True))
