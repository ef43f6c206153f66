"""Turning users' columns into times, numbers and labels."""

import polars as pl

from askew.data.text import as_text, first_row, refuse, without_missing
from askew.data.timestamps import to_times

__all__ = ["is_numeric", "to_labels", "to_numbers", "to_text", "to_times"]

# Thousands may be set off by the other mark, a space or an apostrophe. India groups by twos above the first thousand.
_WITH_POINT = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:[, ']\d{3})+)(?:\.\d*)?(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?(?:[eE][-+]?\d+)?"
_TYPOGRAPHY = {"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}


def to_numbers(column: pl.Series) -> pl.Series:
    """Return Float64, null where a cell is empty or marked as missing.

    >>> to_numbers(pl.Series(["1.234,5", "N/A", "7"])).to_list()
    [1234.5, None, 7.0]
    """
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    text = as_text(column, "numbers")
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        text = without_missing(text.str.replace_many(_TYPOGRAPHY))
        numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        return _read_separated(text, numbers)
    _check_points(text, numbers)
    return numbers


def _check_points(text: pl.Series, numbers: pl.Series) -> None:
    """Refuse 987 beside 1.012 where nothing else shows that the point marks decimals."""
    if (numbers.abs() >= 1000).any() or not text.str.contains(r"^-?(?:\d{1,3}|[1-9]\d{0,2}\.\d{3})$").all():
        return
    pointed = text.str.contains(".", literal=True)
    if pointed.any() and (~pointed & (numbers.abs() >= 100)).any():
        raise refuse(text, pointed, _unsettled("point"))


def _read_separated(text: pl.Series, plain: pl.Series) -> pl.Series:
    """Read the column with a decimal point and with a decimal comma, and keep the reading that fits every cell."""
    unmarked = plain.set(text.str.contains(".", literal=True).fill_null(False), None)  # Such as inf.
    by_point = _read_as(text, _WITH_POINT, [",", " ", "'"]).fill_null(unmarked)
    by_comma = _read_as(text, _WITH_COMMA, [".", " ", "'"]).fill_null(unmarked)
    needs_comma, needs_point = text.is_not_null() & by_point.is_null(), text.is_not_null() & by_comma.is_null()
    if (neither := needs_comma & needs_point).any():
        raise refuse(text, neither, "is not a number. Write it with no unit or symbol, or leave the cell empty.")
    if needs_comma.any() and needs_point.any():
        other = text[first_row(needs_point)]
        raise refuse(text, needs_comma, f"and {other!r} use commas and points differently. Write numbers one way.")
    if needs_comma.any():
        return by_comma
    if not needs_point.any() and (differ := by_point != by_comma).any():
        raise refuse(text, differ, _unsettled("comma" if "," in text[first_row(differ)] else "point"))
    return by_point


def _read_as(text: pl.Series, pattern: str, thousands: list[str]) -> pl.Series:
    bare = text.str.extract(f"^{pattern}$", 0).str.replace_many(thousands, [""] * len(thousands))
    return bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _unsettled(mark: str) -> str:
    return (
        f"is ambiguous: the {mark} may mark thousands or decimals. "
        "Save the numbers with no thousands separator, or with two or four decimals."
    )


def is_numeric(column: pl.Series) -> bool:
    """Tell values from labels. Numbers with a stray cell or a currency sign count, so that `to_numbers` objects.

    >>> [is_numeric(pl.Series(cells)) for cells in (["1,5", "2", "oops"], ["007", "012"], ["web-1", "web-2"])]
    [True, False, False]
    """
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    sample = column.drop_nulls()
    sample = without_missing(sample.gather_every(len(sample) // 10_000 + 1).str.replace_many(_TYPOGRAPHY)).drop_nulls()
    if sample.is_empty() or sample.str.contains(r"^0\d+$").any():  # Only codes keep leading zeros.
        return False
    bare = sample.str.replace_all(r"\s*[\p{Sc}%()]\s*", "")
    written = bare.str.contains(f"^(?:{_WITH_POINT}|{_WITH_COMMA})$") & bare.str.contains(r"^[-+.,]*\d")
    return 2 * (written | sample.cast(pl.Float64, strict=False).is_not_null()).sum() >= len(sample)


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
