"""Cells as text, and errors that point at one."""

from contextlib import suppress
from typing import NamedTuple

import polars as pl

from askew.data.arrays import Ints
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


def without_empty(texts: pl.Series) -> pl.Series:
    return texts.set((texts == "").fill_null(False), None) if texts.min() == "" else texts


def no_text(length: int, name: str = "") -> pl.Series:
    """Stand in for a column that is absent."""
    return pl.Series(name, [None], pl.String).new_from_index(0, length)


class Cell(NamedTuple):
    column: str
    row: int  # From 0, below the header.
    text: str

    def refuse(self, problem: str) -> InvalidInput:
        return InvalidInput(f"Column {self.column!r}, row {self.row + 1}: {self.text[:60]!r} {problem}")


class Cells(NamedTuple):
    """Some cells of a column, and the row of the whole table that each is in."""

    column: pl.Series
    rows: Ints | range

    @classmethod
    def of(cls, column: pl.Series, first_row: int = 0) -> "Cells":
        return cls(column, range(first_row, first_row + len(column)))

    def first(self, marked: pl.Series) -> Cell | None:
        if not marked.any():
            return None
        at = int(marked.arg_true()[0])
        return Cell(self.column.name, int(self.rows[at]), str(self.column.slice(at, 1).cast(pl.String).item()))

    def forbid(self, marked: pl.Series, problem: str) -> None:
        if cell := self.first(marked):
            raise cell.refuse(problem)
