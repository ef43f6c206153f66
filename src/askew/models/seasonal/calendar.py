"""Where a window falls in its day, week, month or cycle, and what a table holds there."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.holidays import holidays_in
from askew.data.kernel import kernel
from askew.data.time import DAY, zone_named

SATURDAY, SUNDAY = 5, 6
# By the number of kinds, and then by weekday.
KIND_OF_DAY = {1: np.zeros(7, np.int64), 2: np.arange(7) // SATURDAY, 7: np.arange(7)}
_THURSDAY = 3  # 1970-01-01


def turn_and_phase(local_starts: Ints, width: int, period: int = DAY) -> tuple[Ints, Floats]:
    """Place the middles of windows: how many periods have passed since 1970, and how much of the next."""
    middles = local_starts + min(width, period) // 2
    turns = middles // period
    return turns, (middles - turns * period) / period


def weekday_of(days: Ints) -> Ints:
    return (days + _THURSDAY) % 7


def at_month_edge(days: Ints, outward: int, weekdays_only: Flags | bool) -> Flags:
    """Mark the last days of months if `outward` is 1, and the first if it is -1."""
    weekdays = weekday_of(days)
    before_weekend = weekdays == (SATURDAY - 1 if outward > 0 else 0)
    beyond = days + outward * (1 + 2 * (before_weekend & weekdays_only))
    months, next_months = (numbers.astype("datetime64[D]").astype("datetime64[M]") for numbers in (days, beyond))
    return np.asarray((months != next_months) & ~((weekdays >= SATURDAY) & weekdays_only))


def holiday_names(entries: Sequence[str], days: Ints) -> Ints:
    """Give the number of each day's holiday, or 0."""
    if not entries or not len(days):
        return np.zeros(len(days), np.int64)
    first, last = int(days.min()), int(days.max())
    years = np.array([first, last], "datetime64[D]").astype("datetime64[Y]").astype(np.int64) + 1970
    names = np.zeros(last - first + 1, np.int64)
    for year in range(years[0], years[1] + 1):
        for day, name in holidays_in(tuple(entries), year).items():
            if first <= day <= last:
                names[day - first] = name
    return names[days - first]


def extra_hours(timezone: str, days: Ints) -> Floats:
    """Say by how much each local day is longer than 24 hours."""
    distinct, places = np.unique(days, return_inverse=True)
    return np.array([_extra_hours(timezone, day) for day in distinct.tolist()])[places]


@lru_cache(maxsize=1 << 13)
def _extra_hours(timezone: str, day: int) -> float:
    midnight = datetime(1970, 1, 1, tzinfo=zone_named(timezone)) + timedelta(days=day)
    return ((midnight + timedelta(days=1)).timestamp() - midnight.timestamp()) / 3600 - 24


@kernel
def slot_at(slots: int, phase: float) -> int:
    return min(int(phase * slots), slots - 1)


@kernel
def read(offsets: Array, first: int, stride: int, slots: int, stepped: bool, phase: float) -> float:
    """Read the circular table of `slots` offsets that lie `stride` apart from `first` on."""
    slot = slot_at(slots, phase)
    here = np.float64(offsets[first + slot * stride])
    if stepped:
        return float(here)
    lean = phase * slots - slot - 0.5
    other = slot + 1 if lean > 0 else slot - 1
    other = 0 if other == slots else slots - 1 if other < 0 else other
    return float(here + abs(lean) * (offsets[first + other * stride] - here))
