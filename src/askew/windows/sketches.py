"""What an input keeps of its open windows' values, for a percentile or a distinct count."""

from collections.abc import Mapping

import numpy as np

from askew.data.arrays import Array, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.state import Table
from askew.windows import distinct, percentiles
from askew.windows.items import ITEM, SKETCH, detach, fill_slots, release
from askew.windows.lanes import NONE

# Room is made for the worst case, in which each row is a new item.
_ROWS_AT_ONCE = 1 << 14


class Sketches:
    def __init__(self, share: float | None) -> None:
        """With a share of the values, such as 0.95, they give that percentile; without, the distinct count."""
        self._share = share
        self._sketches, self._items, self._buckets = Table(SKETCH, 1), Table(ITEM, 1), Table(percentiles.BUCKET)
        self._slots: Array = np.zeros(0, np.int32)

    def add(self, cells: Ints, values: Floats) -> None:
        """Add each value to the window that has this cell, unless that is NONE."""
        self._sketches.grow(int(cells.max(initial=NONE)) + 1)
        for first in range(0, len(cells), _ROWS_AT_ONCE):
            rows = cells[first : first + _ROWS_AT_ONCE], values[first : first + _ROWS_AT_ONCE]
            self._reserve(len(rows[0]))
            if self._share is None:
                distinct.add_values(self._sketches.rows, self._slots, self._items.rows, *rows)
            else:
                percentiles.add_values(self._sketches.rows, self._slots, self._items.rows, self._buckets.rows, *rows)

    def settle(self, groups: Records, queue: Records, series: Records, cells: Records) -> None:
        """Give the queued groups' closed windows their values, and free their sketches."""
        own = self._sketches.rows, self._slots, self._items.rows, self._buckets.rows
        _settle(*own, np.nan if self._share is None else self._share, groups, queue, series, cells)

    def save(self, prefix: str) -> dict[str, Array]:
        used = int(self._items.rows[NONE]["key"]) + 1
        saved = self._items.save(f"{prefix}.items", used) | self._buckets.save(f"{prefix}.buckets", used)
        return saved | self._sketches.save(f"{prefix}.sketches")

    def load(self, prefix: str, saved: Mapping[str, Array]) -> None:
        for name, table in (("items", self._items), ("buckets", self._buckets), ("sketches", self._sketches)):
            table.load(f"{prefix}.{name}", saved)
        self._slots = self._slots[:0]
        self._reserve(0)

    def _reserve(self, count: int) -> None:
        self._items.grow(int(self._items.rows[NONE]["chain"]) + count + 1)
        if self._share is not None:
            self._buckets.grow(len(self._items))
        if len(self._slots) < len(self._items):
            self._slots = np.zeros(1 << len(self._items).bit_length(), np.int32)
            fill_slots(self._slots, self._items.rows)


@kernel
def _settle(
    sketches: Records,
    slots: Array,
    items: Records,
    buckets: Records,
    share: float,
    groups: Records,
    queue: Records,
    series: Records,
    cells: Records,
) -> None:
    for place in range(len(queue)):
        group = groups[queue[place].group]
        cell = series[group.first_series].head
        while cell != NONE and cells[cell].key < group.closed:
            if cell < len(sketches) and sketches[cell].length:
                sketch = sketches[cell]
                if np.isnan(share):
                    cells[cell].value = distinct.count(sketch)
                else:
                    cells[cell].value = percentiles.percentile(items, buckets, sketch.first, share)
                at, sketch.level = detach(sketches, slots, items, cell), 0
                while at != NONE:
                    at = release(items, at)
            cell = cells[cell].next
