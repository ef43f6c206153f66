"""Reads a group's table of offsets at a window's local time."""

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.time import DAY
from askew.models.base import Circumstances, require_sound
from askew.v1.finding_pb2 import Part
from askew.v1.seasonal_pb2 import SeasonalParameters
from askew.v1.spec_pb2 import MonitorSpec

_THURSDAY = 3  # 1970-01-01


def day_and_share(local_starts: Ints, width: int) -> tuple[Ints, Floats]:
    """Place the middles of windows: the local day, and how much of it has passed."""
    days, elapsed = np.divmod(local_starts + min(width, DAY) // 2, DAY)
    return days, elapsed / DAY


def kind_of_day(days: Ints, day_kinds: Array | int) -> Ints:
    weekdays = (days + _THURSDAY) % 7
    return np.where(day_kinds == 7, weekdays, (weekdays >= 5) & (day_kinds == 2))


def neighbours(shares: Floats, slots: Array | int) -> tuple[Ints, Ints, Floats]:
    """Return the slots whose middles lie on either side, and the weight of the later one."""
    position = shares * slots - 0.5
    before = np.floor(position).astype(np.int64)
    return before % slots, (before + 1) % slots, position - before


class Scorer:
    def __init__(self, parameters: SeasonalParameters, group_count: int, spec: MonitorSpec) -> None:
        self._width = spec.window.ToNanoseconds()
        self._day_kinds = np.asarray(parameters.day_kinds, np.int64)
        self._slots = np.asarray(parameters.slots, np.int64)
        self._offsets = np.asarray(parameters.offsets, np.float32)
        require_sound(len(self._day_kinds) == len(self._slots) == group_count, "seasonal parameters")
        sizes = self._day_kinds * self._slots
        shaped = np.isin(self._day_kinds, (1, 2, 7)).all() and (self._slots > 0).all()
        require_sound(shaped and sizes.sum() == len(self._offsets), "seasonal parameters")
        self._firsts = np.cumsum(sizes) - sizes

    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        days, shares = day_and_share(circumstances.local_starts, self._width)
        slots = self._slots[members]
        first = self._firsts[members] + kind_of_day(days, self._day_kinds[members]) * slots
        before, after, weight = neighbours(shares, slots)
        return np.asarray(self._offsets[first + before] * (1 - weight) + self._offsets[first + after] * weight)

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        if self._day_kinds[member] * self._slots[member] == 1:
            return []
        return [Part(name="season", contribution=self.output(np.array([member]), circumstances)[0])]
