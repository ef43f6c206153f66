"""Reading a column of times, however it is written, as nanoseconds since the epoch."""

import re

import polars as pl

from askew.data.clocks import from_clock
from askew.data.text import as_text, first_row, refuse, without_missing
from askew.data.time import DAY, EARLIEST, HOUR, LATEST, MILLISECOND, MINUTE, SECOND, zone_named
from askew.errors import InvalidInput

_EXAMPLE = "Write times like 2026-03-02T09:00:00Z or 2026-03-02."
_OUTSIDE = "is outside the years 1900 to 2149. Correct or remove that row."
_UNITS = {"ms": MILLISECOND, "us": 1000, "ns": 1}
# Below this many seconds, before March 1973, an epoch time cannot be told from a count or from one in a coarser unit.
_SMALLEST_EPOCH = 10**8

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[-+]\d\d(?::?\d\d)?)?)?")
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


def to_times(column: pl.Series, timezone: str = "UTC", date_order: str | None = None) -> pl.Series:
    """Return Int64 nanoseconds since the epoch, null where a cell is empty. A time with no offset is in `timezone`.

    >>> to_times(pl.Series(["1970-01-01T01:00:01+01:00", None, "1/1/1970 00:00:02"])).to_list()
    [1000000000, None, 2000000000]
    """
    zone_named(timezone)
    if date_order not in (None, "dmy", "mdy"):
        raise InvalidInput(f"{date_order!r} is not a date order. Pass --date-order dmy or mdy.")
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime):
        times = _scaled(column.to_physical(), _UNITS[dtype.time_unit], column)
        times = times if dtype.time_zone else from_clock(times, timezone, column)
    elif dtype == pl.Date:
        times = from_clock(_scaled(column.to_physical(), DAY, column), timezone, column)
    elif dtype.is_numeric():
        times = _from_numbers(column if dtype.is_integer() else _precise(column), timezone, column)
    else:
        times = _from_text(as_text(column, "times"), timezone, date_order)
    return _scaled(times, 1, column).alias(column.name)


def _scaled(counts: pl.Series, unit: int, source: pl.Series) -> pl.Series:
    """Check the range first, since multiplying would wrap a far time round to a near one."""
    low, high = EARLIEST // unit, LATEST // unit
    least, most = counts.min(), counts.max()
    if isinstance(least, int | float) and isinstance(most, int | float) and (least < low or most >= high):
        raise refuse(source, counts == (least if least < low else most), _OUTSIDE)
    counts = counts.cast(pl.Int64)
    return counts if unit == 1 else counts * unit


def _precise(column: pl.Series) -> pl.Series:
    if column.dtype.is_float() and column.dtype != pl.Float64:
        raise InvalidInput(f"Column {column.name!r} is {column.dtype}, too coarse for times. Keep them in 64 bits.")
    return column.cast(pl.Float64).fill_nan(None)


def _from_numbers(numbers: pl.Series, timezone: str, source: pl.Series) -> pl.Series:
    sizes = numbers.cast(pl.Float64).abs()
    typical = sizes.quantile(0.5, "lower")
    if not isinstance(typical, float):
        return numbers.cast(pl.Int64)
    if (dates := _from_digits(numbers, typical, source)) is not None:
        return from_clock(dates, timezone, source)
    if typical < _SMALLEST_EPOCH:
        raise refuse(
            source,
            sizes < _SMALLEST_EPOCH,
            f"is too small for an epoch time; it may be a row number or a spreadsheet's day number. {_EXAMPLE}",
        )
    unit = next((unit for unit in (SECOND, MILLISECOND, 1000) if typical * unit < 1000 * _SMALLEST_EPOCH * SECOND), 1)
    if (small := sizes < _SMALLEST_EPOCH * SECOND // unit).any():
        raise refuse(source, small, "is far smaller than the other epoch times. Write them all in one unit.")
    if numbers.dtype.is_integer():
        return _scaled(numbers, unit, source)
    # A float of seconds is good to the microsecond, and the digits beyond that are noise.
    whole = numbers.floor()
    return _scaled(whole, unit, source) + ((numbers - whole) * unit / 1000).round().cast(pl.Int64) * 1000


def _from_digits(numbers: pl.Series, typical: float, source: pl.Series) -> pl.Series | None:
    """Read yyyy, yyyymmdd, yyyymmddHHMM or yyyymmddHHMMSS as clock readings; None if the numbers are not these."""
    length = next((length for length in (4, 8, 10, 12, 14) if 1900 <= typical / 10 ** (length - 4) < 2150), None)
    if length is None or (numbers % 1 != 0).any():
        return None
    digits = numbers.cast(pl.Int64, strict=False).cast(pl.String).str.extract(rf"^\d{{{length}}}$", 0)
    times = (digits + "00000101000000"[length:]).str.to_datetime("%Y%m%d%H%M%S", time_unit="ms", strict=False)
    unread = numbers.is_not_null() & times.is_null()
    if length == 10:  # These are also the epoch seconds of the 2030s.
        if unread.any():
            return None
        raise refuse(source, times.is_not_null(), f"may be a date and an hour, or epoch seconds. {_EXAMPLE}")
    if unread.any():
        raise refuse(source, unread, f"is not a date of the form {'yyyymmddHHMMSS'[:length]}. {_EXAMPLE}")
    return _scaled(times.to_physical(), MILLISECOND, source)


def _from_text(source: pl.Series, timezone: str, date_order: str | None) -> pl.Series:
    if (times := _from_iso(source, timezone)) is not None:
        return times
    text = without_missing(source)
    # A spreadsheet's 1.77244E+12 has lost digits, so a short mantissa is no time.
    is_number = text.str.contains(r"^-?\d+(?:[.,]\d+|\.\d{9,}[eE]\+?\d+)?$")
    if 2 * is_number.sum() <= text.count():
        return _from_written(text, timezone, date_order)
    if not is_number.all():
        raise refuse(source, ~is_number, f"is not a time like the others in its column. {_EXAMPLE}")
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count():
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return _from_numbers(numbers, timezone, source)


def _from_iso(text: pl.Series, timezone: str) -> pl.Series | None:
    """Read at full speed a column that is all ISO 8601 like its first cell; None if it is not."""
    first = text.first(ignore_nulls=True)
    # Polars wraps a far year round silently.
    if not (match := _ISO.fullmatch(str(first))) or not text.str.contains(r"^(?:19|20|21)[0-9]{2}-").all():
        return None
    separator, seconds, _, offset = match.groups()
    clock = "%Y-%m-%d" + (f"{separator}%H:%M" if separator else "") + (":%S" if seconds else "")
    fraction = "%.f" if seconds and text.str.contains(".", literal=True).any() else ""
    zone = "" if not offset else "Z" if text.str.ends_with("Z").all() else "%#z"
    times = text.str.to_datetime(clock + fraction + zone, time_unit="ns", strict=False, cache=False).to_physical()
    if times.null_count() > text.null_count():
        return None
    return times if offset else from_clock(times, timezone, text)


def _from_written(text: pl.Series, timezone: str, date_order: str | None) -> pl.Series:
    """Take each cell apart, so that forms may be mixed."""
    parts = (
        text.str.to_lowercase()
        .str.replace_many(["\u00a0", "\u202f"], [" ", " "])
        .str.replace(r"^(\d{4})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)", "$1-$2-$3 $4:$5:$6")
        .str.extract_groups(_WRITTEN)
        .struct.unnest()
    )
    days = _days(parts, text, date_order)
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
    if (unread := text.is_not_null() & (days.is_null() | clock.is_null())).any():
        raise refuse(text, unread, f"is not a time. {_EXAMPLE}")
    readings = _scaled(days, DAY, text) + clock
    return (readings - offset).fill_null(from_clock(readings.set(offset.is_not_null(), None), timezone, text))


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64, strict=False)


def _days(parts: pl.DataFrame, text: pl.Series, date_order: str | None) -> pl.Series:
    """Return days since the epoch from the date's fields a, b and c; null where they make no date."""
    a, b, c = (_number(part) for part in "abc")
    a_named, b_named = (pl.col(part).replace_strict(_MONTH_NUMBERS, default=None) for part in "ab")
    a_digits, b_digits, c_digits = (pl.col(part).str.len_bytes() for part in "abc")
    year = pl.when(c_digits == 4).then(c).when(c_digits == 2).then(c + pl.when(c < 69).then(2000).otherwise(1900))
    plain, dmy, mdy = parts.select(
        plain=pl.when(a_digits.eq(4) & a.is_not_null())
        .then(_date(a, b.fill_null(b_named), c.fill_null(1)))
        .when(b_digits.eq(4) & c.is_null())
        .then(_date(b, a.fill_null(a_named), pl.lit(1)))
        .otherwise(_date(year, a_named.fill_null(b_named), a.fill_null(b))),
        dmy=_date(year, b, a),
        mdy=_date(year, a, b),
    )
    order = date_order or _settle_order(dmy, mdy, parts, text)
    days, other = (dmy, mdy) if order == "dmy" else (mdy, dmy)
    if (against := days.is_null() & other.is_not_null()).any():
        raise refuse(text, against, f"is no date in the order {order}. Check --date-order, or write dates one way.")
    return plain.fill_null(days)


def _date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    return pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)


def _settle_order(dmy: pl.Series, mdy: pl.Series, parts: pl.DataFrame, text: pl.Series) -> str:
    only_dmy, only_mdy = dmy.is_not_null() & mdy.is_null(), mdy.is_not_null() & dmy.is_null()
    if only_dmy.any() and only_mdy.any():
        other = text[first_row(only_mdy)]
        raise refuse(text, only_dmy, f"has the day first, but {other!r} has the month first. Write dates one way.")
    if only_mdy.any():
        return "mdy"
    if not only_dmy.any() and (differ := dmy != mdy).any():
        raise refuse(text, differ, "may have the day or the month first. Pass --date-order dmy or mdy.")
    # Days change faster than years, so 26/03/01, 26/03/02 is not the 26th of March in two years.
    short = only_dmy & (parts["c"].str.len_bytes() == 2)
    if short.any() and parts["c"].n_unique() >= parts["a"].n_unique():
        raise refuse(text, short, "may have the day or the year first. Write years in full, or pass --date-order dmy.")
    return "dmy"
