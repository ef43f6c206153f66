"""What the readers of times and numbers share: cells as text, and errors that point at one."""

from contextlib import suppress

import polars as pl

from askew.errors import InvalidInput

_MISSING = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "null", "none", "nil", "\\n", "-", "--", "\u2013", "\u2014"]


def as_text(column: pl.Series, wanted: str) -> pl.Series:
    """Return the column as String. `wanted` says what it should hold, for the message."""
    if column.dtype == pl.String:
        return column
    if not column.dtype.is_nested():
        with suppress(pl.exceptions.PolarsError):
            return column.cast(pl.String)
    kind = column.dtype.base_type()
    raise InvalidInput(f"Column {column.name!r} holds {kind} values, not {wanted}. Convert it or leave it out.")


def without_missing(text: pl.Series) -> pl.Series:
    """Trim the cells, and turn the usual marks for a missing value into null."""
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(_MISSING).fill_null(False), None)


def first_row(marked: pl.Series) -> int:
    return int(marked.arg_true()[0])


def refuse(column: pl.Series, marked: pl.Series, problem: str) -> InvalidInput:
    """Return the error for the first marked cell. Rows count from 1, below the header."""
    row = first_row(marked)
    value = str(column.slice(row, 1).cast(pl.String).item())
    return InvalidInput(f"Column {column.name!r}, row {row + 1}: {value[:60]!r} {problem}")
