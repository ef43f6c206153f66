"""Dense numbers for the series that one input holds state for."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from askew.data.arrays import Array, Ints
from askew.data.samples import Labels, MetricSamples
from askew.data.state import Growing, Table, record_type

# In place of a series' slot.
UNPLACED, _TURNED_AWAY = -1, -2


class BySeries:
    """Something that follows from a series, worked out once for each list of labels. It is never saved."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._labels: Sequence[Labels] = ()
        self._known = Growing(dtype)

    def of(self, rows: MetricSamples, work_out: Callable[[range], ArrayLike]) -> Array:
        """Give it by position."""
        if rows.labels is not self._labels:
            self._labels, self._known = rows.labels, Growing(self._known.values.dtype)
        if len(self._known) < (count := len(rows.labels if rows.ids is None else rows.ids)):
            self._known.extend(work_out(range(len(self._known), count)))
        return self._known.values


class Slots:
    """They are given as series first send, so they depend on the log alone and not on who listed the labels."""

    def __init__(self) -> None:
        self.table = Table(record_type(id=np.int32))
        self.start_over()

    def __len__(self) -> int:
        return len(self.table)

    def start_over(self) -> None:
        """Call this once the table is loaded. Those that were turned away get another try."""
        self._by_position = BySeries(np.int64)
        self._order: Array = np.zeros(0, np.int32)
        # The series whose slot is their position.
        self._in_place = 0

    def of(self, rows: MetricSamples) -> Ints:
        """Give each sample's slot, or a negative number."""
        slots = self._listed(rows)
        return rows.samples.series if self._in_place == len(slots) else slots.take(rows.samples.series)

    def give(self, rows: MetricSamples, positions: Ints) -> Ints:
        slots = np.arange(len(self), len(self) + len(positions))
        self.table.grow(len(self) + len(positions))
        self.table.rows["id"][slots] = _ids_at(rows, positions)
        self._listed(rows)[positions] = slots
        self._in_place += int(np.count_nonzero(slots == positions))
        return slots

    def turn_away(self, rows: MetricSamples, positions: Ints) -> None:
        self._listed(rows)[positions] = _TURNED_AWAY

    def keep(self, slots: Ints) -> None:
        self.table.keep(slots)
        self.start_over()

    def _listed(self, rows: MetricSamples) -> Ints:
        return self._by_position.of(rows, lambda new: self._find(rows, np.arange(new.start, new.stop)))

    def _find(self, rows: MetricSamples, positions: Ints) -> Array:
        known, ids = self.table.rows["id"], _ids_at(rows, positions)
        # A series that gets its slot after this is in the list by then, and is not looked for again.
        if not positions[0]:
            self._order, self._in_place = np.argsort(known, kind="stable"), 0
        if not len(self._order):
            return np.full(len(ids), UNPLACED)
        slots = self._order.take(np.searchsorted(known[: len(self._order)], ids, sorter=self._order), mode="clip")
        slots[known[slots] != ids] = UNPLACED
        self._in_place += int(np.count_nonzero(slots == positions))
        return slots


def _ids_at(rows: MetricSamples, positions: Ints) -> Array:
    return positions.astype(np.int32) if rows.ids is None else rows.ids[positions]
