"""Reading a column of numbers, whichever marks it uses for decimals and thousands."""

import polars as pl

from askew.data.text import Cell, Cells, as_text, without_missing
from askew.errors import InvalidInput

# Thousands may be set off by the other mark, a space or an apostrophe. India groups by twos above the first thousand.
_WITH_POINT = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:,\d\d)*(?:[, ']\d{3})+)(?:\.\d*)?(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?(?:[eE][-+]?\d+)?"
_TYPOGRAPHY = {"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
_TYPOGRAPHY |= {chr(ord(narrow) + 0xFEE0): narrow for narrow in "0123456789.,+-"}  # The full-width forms.
# Over a thousand to some, and a little over one to others.
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
DECIMAL_FIX = "Pass --decimal point or --decimal comma."


class NumberReader:
    """Reads one column, whole or in pieces. Any cell may settle the decimal mark, which then holds for all."""

    def __init__(self, decimal: str | None = None) -> None:
        if decimal not in (None, "point", "comma"):
            raise InvalidInput(f"{decimal!r} is not a decimal mark. {DECIMAL_FIX}")
        self._given = decimal
        # The first cell that can only be read with each mark, and the first that can be read in two ways.
        self._needs: dict[str, Cell] = {}
        self._ambiguous: Cell | None = None
        self._has_separators = self._has_hundreds = self._has_thousands = False

    def read(self, column: pl.Series, first_row: int = 0, last: bool = True) -> pl.Series | None:
        """Return Float64, or None if it depends on rows to come. `last` says that the reader has met them all."""
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column.cast(pl.Float64)
            if not (last or self._mark):
                self._note("point", Cells.of(column, first_row).first(numbers.fill_nan(None) % 1 > 0))
            return numbers
        if last:
            self._require_settled()
        text = as_text(column, "numbers")
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() > text.null_count():
            text = without_missing(text.str.replace_many(_TYPOGRAPHY))
            plain = text.cast(pl.Float64, strict=False)
        cells = Cells.of(text, first_row)
        if plain.null_count() > text.null_count():
            self._has_separators = True
        elif self._is_plain(cells, plain):
            return plain
        return self._read_both_ways(cells, plain, last)

    @property
    def _mark(self) -> str | None:
        return self._given or next(iter(self._needs), None)

    def _note(self, mark: str, cell: Cell | None) -> None:
        if cell is None:
            return
        if self._given not in (None, mark):
            raise cell.refuse(f"is no number with a decimal {self._given}. Check --decimal.")
        self._needs.setdefault(mark, cell)
        if len(self._needs) > 1:
            other = self._needs["point"].text
            raise self._needs["comma"].refuse(
                f"and {other!r} use commas and points differently. Write numbers one way."
            )

    def _is_plain(self, cells: Cells, plain: pl.Series) -> bool:
        if self._mark == "point":
            return True
        pointed = cells.column.str.contains(".", literal=True)
        if self._mark is None:
            self._has_hundreds |= (~pointed & (plain.abs() >= 100)).any()
            self._has_thousands |= (plain.abs() >= 1000).any()
        if not pointed.any():
            return True
        self._note("point", cells.first(pointed & ~cells.column.str.contains(_EITHER_WAY)))
        return self._mark == "point"

    def _read_both_ways(self, cells: Cells, plain: pl.Series, last: bool) -> pl.Series | None:
        text = cells.column
        if self._mark == "comma" and not text.str.contains(".", literal=True).any():
            swapped = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            if swapped.null_count() == text.null_count():
                return swapped
        unmarked = plain.set(text.str.contains(".", literal=True).fill_null(False), None)  # Such as inf.
        by_point = _read_as(text, _WITH_POINT, [",", " ", "'"]).fill_null(unmarked)
        by_comma = _read_as(text, _WITH_COMMA, [".", " ", "'"]).fill_null(unmarked)
        needs_comma, needs_point = text.is_not_null() & by_point.is_null(), text.is_not_null() & by_comma.is_null()
        cells.forbid(
            needs_comma & needs_point, "is not a number. Write it with no unit or symbol, or leave the cell empty."
        )
        self._note("point", cells.first(needs_point))
        self._note("comma", cells.first(needs_comma))
        if self._mark:
            return by_comma if self._mark == "comma" else by_point
        own = cells.first(by_point != by_comma)
        self._ambiguous = self._ambiguous or own
        if last:
            self._require_settled()
        return None if own and not last else by_point

    def _require_settled(self) -> None:
        # Alone, 1.234 is a decimal. Beside 987 it may well be the next number up.
        is_doubtful = self._has_separators or (self._has_hundreds and not self._has_thousands)
        if self._ambiguous and is_doubtful and not self._mark:
            mark = "comma" if "," in self._ambiguous.text else "point"
            raise self._ambiguous.refuse(f"is ambiguous: the {mark} may mark thousands or decimals. {DECIMAL_FIX}")


def to_numbers(column: pl.Series, decimal: str | None = None) -> pl.Series:
    """Return Float64, null where a cell is empty or marked as missing.

    >>> to_numbers(pl.Series(["1.234,5", "N/A", "7"])).to_list()
    [1234.5, None, 7.0]
    """
    numbers = NumberReader(decimal).read(column)
    assert numbers is not None
    return numbers


def _read_as(text: pl.Series, pattern: str, thousands: list[str]) -> pl.Series:
    bare = text.str.extract(f"^{pattern}$", 0).str.replace_many(thousands, [""] * len(thousands))
    return bare.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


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
