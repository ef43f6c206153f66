"""The time axis that the components of a fit share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints
from askew.models.base import History
from askew.models.seasonal.calendar import holiday_names, turn_and_phase
from askew.models.seasonal.folding import cell_means


@dataclass(frozen=True)
class Timeline:
    width: int
    local_starts: Ints
    calendar: Ints  # the local days that hold a window, from 1970-01-01
    days: Ints  # each window's place in the calendar
    phases: Floats  # how much of the day has passed at each window's middle

    @classmethod
    def of(cls, history: History) -> Self:
        numbers, phases = turn_and_phase(history.local_starts, history.width)
        first = numbers.min()
        seen = np.bincount(numbers - first) > 0
        days = (np.cumsum(seen) - 1)[numbers - first]
        return cls(history.width, history.local_starts, first + np.flatnonzero(seen), days, phases)

    def holidays(self, entries: Sequence[str]) -> Ints:
        return holiday_names(entries, self.calendar)

    def by_day(self, values: Floats, slots: int = 1) -> Floats:
        return cell_means(values, self.days, self.phases, slots, len(self.calendar))


def joined(rows: Sequence[Array], chosen: Flags) -> Array:
    """Lay the chosen groups' entries end to end, as a ragged column."""
    return np.concatenate(
        [np.empty(0, np.int64), *(rows[group] for group in np.flatnonzero(chosen).tolist())], axis=None
    )
