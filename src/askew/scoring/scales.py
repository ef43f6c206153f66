"""Widens a window's spread for a noisy hour and for having few rows, and sizes it for its place in history."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.time import DAY, HOUR

_MOST_SIZES = 256
_ALL_DAYS = 1e6


@dataclass(frozen=True)
class Scales:
    hours: Array  # by group and hour; empty if no group has noisy hours
    usual_rows: Array  # by group; empty if rows do not matter

    def __bool__(self) -> bool:
        return bool(self.hours.size or self.usual_rows.size)

    def for_hours(self, groups: Ints, local_starts: Ints) -> Array | float:
        return self.hours[groups, local_starts // HOUR % 24] if self.hours.size else 1.0

    def for_rows(self, groups: Ints, rows: Array | None) -> Array | float:
        if rows is None or not self.usual_rows.size:
            return 1.0
        return np.asarray(np.sqrt(np.fmax(self.usual_rows[groups] / np.maximum(rows, 1), 1)))


@dataclass(frozen=True)
class Sizes:
    """How large each group was on some days, as a share of its last size. A group that kept its size has no days."""

    counts: Ints
    days: Floats
    sizes: Array

    @classmethod
    def of(cls, growth: Floats | None, local_starts: Ints, group_count: int) -> Self:
        if growth is None:
            return cls(np.zeros(group_count, np.int64), np.empty(0), np.empty(0))
        grown = (growth != 1).any(axis=1)
        some = np.unique(np.linspace(0, len(local_starts) - 1, _MOST_SIZES).astype(np.int64))
        return cls(
            grown * len(some), np.tile(local_starts[some] / DAY, grown.sum()), 1 / growth[grown][:, some].ravel()
        )

    def at(self, groups: Ints, local_starts: Ints) -> Floats:
        sizes, ends = np.ones(len(groups)), np.cumsum(self.counts)
        rows = np.flatnonzero(self.counts[groups])
        groups, days = groups[rows], local_starts[rows] / DAY
        days = np.clip(days, self.days[(ends - self.counts)[groups]], self.days[ends[groups] - 1])
        # With the groups laid end to end, one interpolation serves them all.
        offsets = _ALL_DAYS * np.repeat(np.arange(len(ends)), self.counts)
        sizes[rows] = np.interp(days + _ALL_DAYS * groups, self.days + offsets, self.sizes)
        return sizes
