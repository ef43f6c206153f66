"""What every model kind takes and gives.

A model's output is the part of the expected value that time and drivers explain. The level that it sits on, the
spread around it and the probabilities are the same for all kinds, and live in `askew.scoring`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.time import DAY
from askew.v1.finding_pb2 import Part
from askew.v1.model_pb2 import Fit
from askew.v1.spec_pb2 import MonitorSpec


@dataclass(frozen=True)
class Course:
    """By group: a steady, steep rise or fall. A group that has none has zeros."""

    steep: Flags
    curves: Flags  # it changes by a constant share, and not by a constant amount
    # In the last window.
    levels: Floats
    slopes: Floats  # per day

    @classmethod
    def none(cls, count: int) -> Self:
        return cls(np.zeros(count, np.bool_), np.zeros(count, np.bool_), np.zeros(count), np.zeros(count))

    @property
    def bends(self) -> Floats:
        return np.divide(self.slopes, self.levels, out=np.zeros(len(self.steep)), where=self.curves)

    def rises(self, local_starts: Ints) -> Floats:
        """Say by group and window how far it lies above its last level."""
        return rise(self.slopes[:, None], self.bends[:, None], (local_starts - local_starts[-1]) / DAY)


@dataclass(frozen=True)
class History:
    """Past windows of some groups, on one time axis. NaN marks what is not known."""

    spec: MonitorSpec
    windows: Ints  # rising, perhaps with gaps
    local_starts: Ints
    width: int
    values: Floats  # by group and window
    drivers: Floats  # by group, driver and window
    lags: int
    # By group and window, as float32: the rows behind each value. None unless fewer rows make a value noisier.
    counts: Array | None = None
    # By group and window: how much larger seasons and noise are now than they were then. None if they are alike.
    growth: Floats | None = None
    course: Course | None = None

    def ends(self) -> tuple[Ints, Ints]:
        """Give the places on the axis of each group's first and last values."""
        known = ~np.isnan(self.values)
        return known.argmax(axis=1), len(self.windows) - 1 - known[:, ::-1].argmax(axis=1)

    def spacings(self) -> Floats:
        """Give by group the median number of windows from one value to the next, which no outage stretches."""
        known, spacings = ~np.isnan(self.values), np.ones(len(self.values))
        adjacent = np.count_nonzero(known[:, 1:] & known[:, :-1] & (np.diff(self.windows) == 1), axis=1)
        for group in np.flatnonzero(2 * adjacent + 1 < np.count_nonzero(known, axis=1)).tolist():
            spacings[group] = np.median(np.diff(self.windows[known[group]]))
        return spacings


@dataclass(frozen=True)
class Fitted:
    # By group and window: the output of a fit that did not see that window. NaN for a group it cannot model.
    held_out: Floats
    # Gives the parameters of the chosen groups.
    export: Callable[[Flags], Fit]
    # By group: what was found, in a few words that many groups can share, such as "daily and weekly seasons".
    descriptions: Sequence[str]
    # By group, for a model of several metrics: the share of trial faults that it did not find.
    misses: Floats | float = 0.0


@dataclass(frozen=True, slots=True)
class Circumstances:
    """What a model knows of windows. Only one of several metrics looks at their own values."""

    local_starts: Ints
    drivers: Floats  # by row, driver and lag
    values: Floats | None = None
    sizes: Floats | float = 1.0  # of the daily and weekly seasons, which is not 1 only in hindsight

    def __getitem__(self, rows: Array | slice) -> Self:
        fields = (getattr(self, name) for name in self.__slots__)
        return type(self)(*(field[rows] if isinstance(field, np.ndarray) else field for field in fields))


class Scorer(Protocol):
    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        """Give each row's output, or NaN if a driver that it needs is unknown. `members` index the fit's groups."""

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        """Split the output of a single row by cause."""


def rise(slopes: Floats, bends: Floats, days: Floats) -> Floats:
    """Follow a trend for some days. Its slope changes by the share `bends` each day."""
    turns = np.clip(bends * days, -50, 50)
    return np.asarray(slopes * days * np.divide(np.expm1(turns), turns, out=np.ones(turns.shape), where=turns != 0))


def bounds_of(sizes: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)])
