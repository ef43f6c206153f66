"""Turning users' columns into times, numbers and labels."""

import polars as pl

from askew.data.numbers import is_numeric, to_numbers
from askew.data.text import as_text
from askew.data.timestamps import to_times

__all__ = ["is_numeric", "to_labels", "to_numbers", "to_text", "to_times"]


def to_text(column: pl.Series, wanted: str = "text") -> pl.Series:
    """Return String, with no fraction on a whole number.

    >>> to_text(pl.Series([7.0, None, 7.5])).to_list()
    ['7', None, '7.5']
    """
    if column.dtype.is_float():
        # pandas turns 7 into 7.0 beside a missing value.
        whole = column.set(column.fill_null(0) % 1 != 0, None).cast(pl.Int64, strict=False)
        column = whole.cast(pl.String).fill_null(column.fill_nan(None).cast(pl.String))
    return as_text(column, wanted)


def to_labels(column: pl.Series) -> pl.Series:
    """Return String, with "" for null."""
    text = to_text(column, "labels")
    return text.fill_null("") if text.has_nulls() else text
