"""What a driver gets no credit for: the level of each stretch of time, a steady trend, and the time of day and week.

Weights are learned from what remains of both the metric and its drivers. A deploy then biases nothing, and two
series are not linked merely because both grow, or both are busy at noon.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Floats, Ints
from askew.data.kernel import kernel
from askew.data.time import DAY
from askew.models.regression.selection import chance_gain

_MOST_STRETCHES = 16
_ROWS_PER_STRETCH = 12
_MOST_SLOTS = 288
_ROWS_PER_SLOT = 4
_MOST_PASSES, _SETTLED = 30, 2e-3
_STEP_SHARE = 0.4  # of the variance within its stretch


@dataclass(frozen=True, slots=True)
class Controls:
    stretches: Ints  # by row
    stretch_count: int
    slots: Ints  # by row: its place in the day or week
    slot_count: int  # zero without slots

    @classmethod
    def of(cls, local_starts: Ints, width: int) -> Self:
        stretches = even_stretches(len(local_starts))
        used, slots = np.unique(_slots(local_starts, width), return_inverse=True)
        return cls(stretches, int(stretches[-1]) + 1, slots, len(used) if len(used) > 1 else 0)

    def without_slots(self) -> Self:
        return type(self)(self.stretches, self.stretch_count, self.slots, 0)

    def cut_at_steps(self, series: Floats) -> Self:
        """Divide each stretch in which a step is most of what happens. Without one, return these very controls."""
        stretches = np.empty_like(self.stretches)
        count = _cut(series, self.stretches, stretches)
        return self if count == self.stretch_count else type(self)(stretches, count, self.slots, self.slot_count)

    def remove(self, table: Floats, trust: Floats) -> None:
        """Take the means of slots and stretches out of each column."""
        sums = np.empty((max(self.slot_count, self.stretch_count), table.shape[1] + 1))
        for _ in range(_MOST_PASSES):
            remove_means(table, trust, self.slots, self.slot_count, sums)
            # Taking out either kind of mean disturbs the other.
            if remove_means(table, trust, self.stretches, self.stretch_count, sums) < _SETTLED or not self.slot_count:
                break


def even_stretches(count: int) -> Ints:
    return np.arange(count) * min(max(count // _ROWS_PER_STRETCH, 1), _MOST_STRETCHES) // count


def shows_seasons(local_starts: Ints, width: int) -> bool:
    return bool(local_starts[-1] - local_starts[0] + width >= 2 * DAY)


def _slots(local_starts: Ints, width: int) -> Ints:
    most = len(local_starts) // _ROWS_PER_SLOT
    if width > DAY or most < 7 or not shows_seasons(local_starts, width):
        return np.zeros(len(local_starts), np.int64)
    days, elapsed = np.divmod(local_starts, DAY)
    weekdays = local_starts.astype("datetime64[ns]").astype("datetime64[D]")
    per_day = min(DAY // width, _MOST_SLOTS)
    if most >= 7 * per_day:
        kinds, kind_count = days % 7, 7
    elif days[-1] - days[0] >= 6:
        kinds, kind_count = np.is_busday(weekdays).astype(np.int64), 2
    else:
        kinds, kind_count = 0 * days, 1
    per_day = min(per_day, max(most // kind_count, 24))
    return np.asarray(kinds * per_day + elapsed * per_day // DAY)


@kernel
def _cut(series: Floats, stretches: Ints, divided: Ints) -> int:
    first = count = 0
    for end in range(1, len(series) + 1):
        if end == len(series) or stretches[end] != stretches[first]:
            step = _find_step(series, first, end)
            for row in range(first, end):
                divided[row] = count + (row >= step)
            first, count = end, count + 1 + (step < end)
    return count


@kernel
def _find_step(series: Floats, first: int, end: int) -> int:
    """Give the first row after a step, or `end`."""
    count, total, squares = 0, 0.0, 0.0
    for row in range(first, end):
        if not np.isnan(series[row]):
            count, total, squares = count + 1, total + series[row], squares + series[row] ** 2
    mean = total / count
    most = max(squares - total * mean, 1e-12) * max(_STEP_SHARE, chance_gain(count - 2.0, len(series)))
    step, seen, running = end, 0, 0.0
    for row in range(first, end):
        if not np.isnan(series[row]):
            if seen and running**2 * count > most * seen * (count - seen):
                step, most = row, running**2 * count / (seen * (count - seen))
            seen, running = seen + 1, running + series[row] - mean
    return step


@kernel
def remove_means(table: Floats, trust: Floats, labels: Ints, label_count: int, sums: Floats) -> float:
    """Return the mean size of what the last column lost. `sums` is by label, and a column wider than `table`."""
    if label_count == 0:
        return 0.0
    width, lost = table.shape[1], 0.0
    for label in range(label_count):
        for column in range(width + 1):
            sums[label, column] = 0.0
    for row in range(len(table)):
        label, weight = labels[row], trust[row]
        sums[label, width] += weight
        for column in range(width):
            sums[label, column] += weight * table[row, column]
    for row in range(len(table)):
        label = labels[row]
        if sums[label, width] > 1e-100:
            share = 1 / sums[label, width]
            for column in range(width):
                table[row, column] -= share * sums[label, column]
            lost += abs(share * sums[label, width - 1])
    return lost / len(table)
