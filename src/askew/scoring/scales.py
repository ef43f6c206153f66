"""Widens a window's spread for a noisy hour and for having few rows, and sizes it for its place in history."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.soundness import sound_column
from askew.data.time import DAY, HOUR
from askew.data.wire import fill
from askew.v1.model_pb2 import Calibration

_MOST_SIZES = 256
_ALL_DAYS = 1e6
_column = partial(sound_column, what="calibrations")


@dataclass(frozen=True)
class Scales:
    hours: Array  # by group and hour; empty if no group has noisy hours
    usual_rows: Array  # by group; empty if rows do not matter

    @classmethod
    def decode(cls, given: Calibration, group_count: int) -> Self:
        noisy = _column(given.noisy_hours, np.bool_, group_count)
        hours = np.ones((group_count * noisy.any(), 24), np.float32)
        hours[np.flatnonzero(noisy)] = _column(given.hour_factors, np.float32, 24 * noisy.sum(), least=1).reshape(
            -1, 24
        )
        return cls(hours, _column(given.usual_rows, np.float32, group_count * bool(given.usual_rows)))

    def export(self, chosen: Flags, into: Calibration) -> None:
        noisy = self.hours.max(axis=1) > 1
        fill(into, noisy_hours=noisy[chosen], hour_factors=self.hours[chosen & noisy])
        fill(into, usual_rows=self.usual_rows[chosen] if self.usual_rows.size else [])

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

    @classmethod
    def decode(cls, given: Calibration, group_count: int) -> Self:
        counts = _column(given.size_counts, np.int64, group_count, least=0)
        return cls(counts, *(_column(one, np.float64, counts.sum()) for one in (given.size_days, given.sizes)))

    def export(self, chosen: Flags, into: Calibration) -> None:
        kept = np.repeat(chosen, self.counts)
        fill(into, size_counts=self.counts[chosen], size_days=self.days[kept], sizes=self.sizes[kept])

    def at(self, groups: Ints, local_starts: Ints) -> Floats:
        sizes, rows = np.ones(len(groups)), np.flatnonzero(self.counts[groups])
        groups, days = groups[rows], local_starts[rows] / DAY
        ends = self._ends[groups]
        days = np.clip(days, self.days[ends - self.counts[groups]], self.days[ends - 1])
        sizes[rows] = np.interp(days + _ALL_DAYS * groups, self._days_end_to_end, self.sizes)
        return sizes

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.counts)

    @cached_property
    def _days_end_to_end(self) -> Floats:
        """With the groups laid end to end, one interpolation serves them all."""
        return np.asarray(self.days + _ALL_DAYS * np.repeat(np.arange(len(self.counts)), self.counts))
