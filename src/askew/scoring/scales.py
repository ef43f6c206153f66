"""Widens a window's spread for a noisy hour of the day, and for having fewer rows than usual."""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Array, Ints
from askew.data.time import HOUR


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
