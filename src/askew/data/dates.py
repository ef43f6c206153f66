"""Dates and times as people write them, in any mix of forms."""

import polars as pl

from askew.data.text import Cell, Cells
from askew.data.time import HOUR, MINUTE, SECOND
from askew.errors import InvalidInput

TIME_EXAMPLE = "Write times like 2026-03-02T09:00:00Z or 2026-03-02."
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), start=1) for end in (3, 4, 9)}
_WRITTEN = r"""(?x-u)^
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\s+)?
    (?P<a>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.\s]+
    (?P<b>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? (?:[-/.,\s]+ (?P<c>\d{1,4}) \.?)?
    (?:
        (?:t|,?\s+(?:at\s|-\s)?)
        (?P<hour>\d\d?) [:.] (?P<minute>[0-5]\d) (?:[:.] (?P<second>[0-5]\d|60) (?:[.,] (?P<fraction>\d+))?)?
        \s* (?:(?P<half>[ap])\.?m\.?)?
        \s* (?P<zone> (?:z|utc|gmt)? (?:(?P<sign>[-+]) (?P<zone_hours>[01]?\d) (?::?(?P<zone_minutes>[0-5]\d))?
        (?:\s[a-z]{3,5})?)?)
    )?$"""


class AmbiguousDates(InvalidInput):
    """The cells are dates, but none shows the order of day, month and year."""


class DateReader:
    """Reads one column, whole or in pieces. Any cell may show whether the day or the month comes first."""

    def __init__(self, order: str | None) -> None:
        if order not in (None, "dmy", "mdy"):
            raise InvalidInput(f"{order!r} is not a date order. Pass --date-order dmy or mdy.")
        self._given = order
        self._day_first: Cell | None = None
        self._month_first: Cell | None = None
        self._short_year: Cell | None = None
        # The first and the last fields of dates such as 26/03/01.
        self._firsts: set[str] = set()
        self._lasts: set[str] = set()

    def read(self, cells: Cells, last: bool) -> tuple[pl.Series, pl.Series, pl.Series] | None:
        """Return days since the epoch, and the time of day and its offset in ns; None if rows to come decide."""
        text = cells.column
        parts = (
            text.str.to_lowercase()
            .str.replace_many(["\u00a0", "\u202f"], [" ", " "])
            .str.replace(r"^(\d{4})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)", "$1-$2-$3 $4:$5:$6")
            .str.extract_groups(_WRITTEN)
            .struct.unnest()
        )
        days = self._days(parts, cells, last)
        if days is None:
            return None
        hour, half = _number("hour").fill_null(0), pl.col("half")
        clock, offset = parts.select(
            clock=pl.when(half.is_null() & (hour < 24))
            .then(hour)
            .when(half.is_not_null() & (hour <= 12))
            .then(hour % 12 + 12 * (half == "p").cast(pl.Int64))
            * HOUR
            + _number("minute").fill_null(0) * MINUTE
            + _number("second").fill_null(0) * SECOND
            + pl.col("fraction").str.head(9).str.pad_end(9, "0").cast(pl.Int64).fill_null(0),
            offset=pl.when(pl.col("zone") != "").then(
                (_number("zone_hours").fill_null(0) * HOUR + _number("zone_minutes").fill_null(0) * MINUTE)
                * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
            ),
        )
        cells.forbid(text.is_not_null() & (days.is_null() | clock.is_null()), f"is not a time. {TIME_EXAMPLE}")
        return days, clock, offset

    def _days(self, parts: pl.DataFrame, cells: Cells, last: bool) -> pl.Series | None:
        plain, dmy, mdy = _dates(parts)
        order = self._given or self._order(dmy, mdy, parts, cells, last)
        if order is None:
            return None
        days, other = (dmy, mdy) if order == "dmy" else (mdy, dmy)
        cells.forbid(
            days.is_null() & other.is_not_null(),
            f"is no date in the order {order}. Check --date-order, or write dates one way.",
        )
        return plain.fill_null(days)

    def _order(self, dmy: pl.Series, mdy: pl.Series, parts: pl.DataFrame, cells: Cells, last: bool) -> str | None:
        only_dmy = dmy.is_not_null() & mdy.is_null()
        self._day_first = self._day_first or cells.first(only_dmy)
        self._month_first = self._month_first or cells.first(mdy.is_not_null() & dmy.is_null())
        if self._day_first and self._month_first:
            raise self._day_first.refuse(
                f"has the day first, but {self._month_first.text!r} has the month first. Write dates one way."
            )
        if self._month_first:
            return "mdy"
        short = dmy.is_not_null() & (parts["c"].str.len_bytes() == 2)
        self._short_year = self._short_year or cells.first(only_dmy & short)
        self._firsts.update(parts["a"].filter(short).unique())
        self._lasts.update(parts["c"].filter(short).unique())
        if not self._day_first:
            doubt, problem = (
                cells.first(dmy != mdy),
                "may have the day or the month first. Pass --date-order dmy or mdy.",
            )
        else:
            # Days change faster than years, so 26/03/01, 26/03/02 is not the 26th of March in two years.
            doubt = self._short_year if len(self._lasts) >= len(self._firsts) else None
            problem = "may have the day or the year first. Write years in full, or pass --date-order dmy."
        if doubt and last:
            raise AmbiguousDates(*doubt.refuse(problem).args)
        return None if doubt else "dmy"


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64, strict=False)


def _dates(parts: pl.DataFrame) -> pl.DataFrame:
    """Make days since the epoch of the fields a, b and c: where their order is plain, and in either order."""
    a, b, c = (_number(part) for part in "abc")
    a_named, b_named = (pl.col(part).replace_strict(_MONTH_NUMBERS, default=None) for part in "ab")
    a_digits, b_digits, c_digits = (pl.col(part).str.len_bytes() for part in "abc")
    year = pl.when(c_digits == 4).then(c).when(c_digits == 2).then(c + pl.when(c < 69).then(2000).otherwise(1900))
    return parts.select(
        plain=pl.when(a_digits.eq(4) & a.is_not_null())
        .then(_date(a, b.fill_null(b_named), c.fill_null(1)))
        .when(b_digits.eq(4) & c.is_null())
        .then(_date(b, a.fill_null(a_named), pl.lit(1)))
        .otherwise(_date(year, a_named.fill_null(b_named), a.fill_null(b))),
        dmy=_date(year, b, a),
        mdy=_date(year, a, b),
    )


def _date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    return pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)
