"""Reading a column of times, however it is written, as nanoseconds since the epoch."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from askew.data.dates import TIME_EXAMPLE, DateReader
from askew.data.local_times import Clock
from askew.data.text import Cells, as_text, without_missing
from askew.data.time import DAY, EARLIEST, LATEST, MILLISECOND, SECOND
from askew.errors import InvalidInput

_OUTSIDE = "is outside the years 1900 to 2149. Correct or remove that row."
_UNITS = {"ms": MILLISECOND, "us": 1000, "ns": 1}
# Below this many seconds, before March 1973, an epoch time cannot be told from a count or from one in a coarser unit.
_SMALLEST_EPOCH = 10**8
_COUNTED_IN = _UNITS | {"s": SECOND, "excel": DAY}
_UNIT_FIX = "If it counts time, pass --time-unit s, ms, us, ns or excel."
# Excel's number for 1970-01-01, and its first after the 29th of February that 1900 did not have.
_EXCEL_EPOCH, _FIRST_EXCEL_DAY = 25_569, 61
_WORTH_GROUPING = 2000

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[-+]\d\d(?::?\d\d)?)?)?")


class Readings(NamedTuple):
    times: pl.Series
    # Which of them had no offset, and are what a local clock showed.
    local: pl.Series | bool

    def placed(self, clock: Clock, first_row: int = 0, last: bool = True) -> pl.Series | None:
        """Return the instants, or None if they depend on rows to come."""
        if self.local is False or clock.is_utc:
            return self.times
        shown = self.times if self.local is True else self.times.set(~self.local, None)
        instants = clock.read(shown, first_row, last)
        if instants is None:
            return None
        return _scaled(instants.fill_null(self.times), 1, Cells.of(self.times.cast(pl.Datetime("ns")), first_row))


def to_times(
    column: pl.Series,
    timezone: str = "UTC",
    date_order: str | None = None,
    time_unit: str | None = None,
    repeated_hour: str | None = None,
) -> pl.Series:
    """Return Int64 nanoseconds since the epoch, null where a cell is empty. A time with no offset is in `timezone`.

    >>> to_times(pl.Series(["1970-01-01T01:00:01+01:00", None, "1/1/1970 00:00:02"])).to_list()
    [1000000000, None, 2000000000]
    """
    clock, readings = Clock(timezone, repeated_hour), TimeReader(date_order, time_unit).read(column)
    times = None if readings is None else readings.placed(clock)
    assert times is not None
    return times


class TimeReader:
    """Reads one column, whole or in pieces. Its first times set its form, and a later one in another is refused."""

    def __init__(self, date_order: str | None = None, unit: str | None = None) -> None:
        if unit not in (None, *_COUNTED_IN):
            raise InvalidInput(f"{unit!r} is not a time unit. Pass --time-unit s, ms, us, ns or excel.")
        self._given_unit = _COUNTED_IN[unit] if unit else 0
        self._dates = DateReader(date_order)
        # One of these is set: times as text, as so many digits, or as a count of this unit.
        self._is_written, self._digits, self._unit = False, 0, 0

    def read(self, column: pl.Series, first_row: int = 0, last: bool = True) -> Readings | None:
        """Return None if the times depend on rows to come. `last` says that the reader has met them all."""
        cells, dtype = Cells.of(column, first_row), column.dtype
        if isinstance(dtype, pl.Datetime):
            return Readings(_scaled(column.to_physical(), _UNITS[dtype.time_unit], cells), not dtype.time_zone)
        if dtype == pl.Date:
            return Readings(_scaled(column.to_physical(), DAY, cells), True)
        if dtype.is_numeric() and not self._is_written:
            return self._from_numbers(column if dtype.is_integer() else _precise(column), cells, last)
        text = as_text(column, "times")
        if len(text) < _WORTH_GROUPING or 3 * len(firsts := text.arg_unique()) > len(text):
            return self._from_text(Cells.of(text, first_row), last)
        # Many series share each time, so each text is read once.
        firsts = firsts.filter(text.gather(firsts).is_not_null())
        distinct = text.gather(firsts)
        readings = self._from_text(Cells(distinct, first_row + firsts.to_numpy().astype(np.int64)), last)
        if readings is None:
            return None
        each, (times, local) = text.cast(pl.Enum(distinct)).to_physical(), readings
        return Readings(times.gather(each), local if isinstance(local, bool) else local.gather(each).fill_null(True))

    def _from_text(self, cells: Cells, last: bool) -> Readings | None:
        is_numbers = bool(self._digits or self._unit)
        if not is_numbers and (readings := _from_iso(cells)):
            self._is_written = True
            return readings
        text = without_missing(cells.column)
        if not text.count():
            return Readings(text.cast(pl.Int64), False)
        # A spreadsheet's 1.77244E+12 has lost digits, so a short mantissa is no time.
        is_number = text.str.contains(r"^-?\d+(?:[.,]\d+|\.\d{9,}[eE]\+?\d+)?$")
        if self._is_written or (not is_numbers and 2 * is_number.sum() <= text.count()):
            self._is_written = True
            return self._from_written(Cells(text, cells.rows), last)
        cells.forbid(~is_number, f"is not a time like the others in its column. {TIME_EXAMPLE}")
        numbers = text.cast(pl.Int64, strict=False)
        if numbers.null_count() > text.null_count():
            numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return self._from_numbers(numbers, cells, last)

    def _from_written(self, cells: Cells, last: bool) -> Readings | None:
        if (parts := self._dates.read(cells, last)) is None:
            return None
        days, clock, offset = parts
        times = _scaled(days, DAY, cells) + clock - offset.fill_null(0)
        return Readings(_scaled(times, 1, cells), offset.is_null())

    def _from_numbers(self, numbers: pl.Series, cells: Cells, last: bool) -> Readings | None:
        if not numbers.count():
            return Readings(numbers.cast(pl.Int64), False)
        sizes = numbers.cast(pl.Float64).abs()
        self._unit = self._unit or self._given_unit
        if self._unit == DAY:
            cells.forbid(numbers < _FIRST_EXCEL_DAY, "is no date as spreadsheets count them. Check --time-unit.")
            seconds = (numbers.cast(pl.Float64) - _EXCEL_EPOCH) * (DAY // SECOND)
            # Saved as text, a day's fraction is no finer than this.
            return Readings(_scaled(seconds.round(), SECOND, cells), True)
        if not (self._digits or self._unit or self._find_form(numbers, sizes, cells, last)):
            return None
        if self._digits:
            times, form = _as_digits(numbers, self._digits), "yyyymmddHHMMSS"[: self._digits]
            cells.forbid(numbers.is_not_null() & times.is_null(), f"is not a date of the form {form}. {TIME_EXAMPLE}")
            return Readings(_scaled(times, MILLISECOND, cells), True)
        unit = self._unit
        cells.forbid(
            sizes < (0 if self._given_unit else _SMALLEST_EPOCH * SECOND // unit),
            "is far smaller than the other epoch times. Write them all in one unit.",
        )
        if numbers.dtype.is_integer():
            return Readings(_scaled(numbers, unit, cells), False)
        # A float of seconds is good to the microsecond, and the digits beyond that are noise.
        whole = numbers.floor()
        fraction = ((numbers - whole) * unit / 1000).round().cast(pl.Int64, strict=False) * 1000
        return Readings(_scaled(whole, unit, cells) + fraction, False)

    def _find_form(self, numbers: pl.Series, sizes: pl.Series, cells: Cells, last: bool) -> bool:
        typical = sizes.quantile(0.5, "lower")
        assert isinstance(typical, float)
        digits = next((length for length in (4, 8, 10, 12, 14) if 1900 <= typical / 10 ** (length - 4) < 2150), 0)
        if digits == 10:  # These are also the epoch seconds of the 2030s.
            if _as_digits(numbers, digits).count() == numbers.count():
                if last:
                    cells.forbid(numbers.is_not_null(), f"may be a date and an hour, or epoch seconds. {_UNIT_FIX}")
                return False
        elif digits and (numbers % 1 == 0).all():
            self._digits = digits
            return True
        if typical < _SMALLEST_EPOCH:
            cells.forbid(
                sizes < _SMALLEST_EPOCH,
                f"is too small for an epoch time; it may be a row number or a spreadsheet's day number. {_UNIT_FIX}",
            )
        fitting = (unit for unit in (SECOND, MILLISECOND, 1000) if typical * unit < 1000 * _SMALLEST_EPOCH * SECOND)
        self._unit = next(fitting, 1)
        return True


def _scaled(counts: pl.Series, unit: int, cells: Cells) -> pl.Series:
    """Check the range first, since multiplying would wrap a far time round to a near one."""
    low, high = EARLIEST // unit, LATEST // unit
    least, most = counts.min(), counts.max()
    if isinstance(least, int | float) and isinstance(most, int | float) and (least < low or most >= high):
        cells.forbid(counts == (least if least < low else most), _OUTSIDE)
    counts = counts.cast(pl.Int64).alias(cells.column.name)
    return counts if unit == 1 else counts * unit


def _precise(column: pl.Series) -> pl.Series:
    if column.dtype.is_float() and column.dtype != pl.Float64:
        raise InvalidInput(f"Column {column.name!r} is {column.dtype}, too coarse for times. Keep them in 64 bits.")
    return column.cast(pl.Float64).fill_nan(None)


def _as_digits(numbers: pl.Series, length: int) -> pl.Series:
    """Read yyyy, yyyymmdd and so on as milliseconds; null where a number is no such date."""
    whole = numbers.set((numbers % 1 != 0).fill_null(False), None).cast(pl.Int64, strict=False)
    digits = whole.cast(pl.String).str.extract(rf"^\d{{{length}}}$", 0) + "00000101000000"[length:]
    return digits.str.to_datetime("%Y%m%d%H%M%S", time_unit="ms", strict=False).to_physical()


def _from_iso(cells: Cells) -> Readings | None:
    """Read at full speed a column that is all ISO 8601 like its first cell; None if it is not."""
    text = cells.column
    first = text.first(ignore_nulls=True)
    # Polars wraps a far year round silently.
    if not (match := _ISO.fullmatch(str(first))) or not text.str.contains(r"^(?:19|20|21)[0-9]{2}-").all():
        return None
    separator, seconds, digits, offset = match.groups()
    clock = "%Y-%m-%d" + (f"{separator}%H:%M" if separator else "") + (":%S" if seconds else "")
    fraction = "%.f" if seconds and text.str.contains(".", literal=True).any() else ""
    zone = "" if not offset else offset if offset in ("Z", "+00:00") and text.str.ends_with(offset).all() else "%#z"
    # Polars reads a format of fixed width five times as fast.
    if (
        fraction
        and zone != "%#z"
        and len(digits or "") in (4, 7, 10)
        and text.str.len_bytes().drop_nulls().n_unique() == 1
    ):
        fraction = f".%{len(digits) - 1}f"
    times = text.str.to_datetime(clock + fraction + zone, time_unit="ns", strict=False, cache=False).to_physical()
    return None if times.null_count() > text.null_count() else Readings(_scaled(times, 1, cells), not offset)
