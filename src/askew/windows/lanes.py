"""Many short lists, each sorted by key, in one pool of cells.

A series may have one window open or thousands, so a ring of fixed size would either waste memory or lose samples.
A lane is any record with the fields of `LANE_FIELDS`. Its cursor makes a step to a nearby key cost O(1).
"""

import numpy as np

from askew.data.arrays import Array, Record, Records
from askew.data.kernel import kernel
from askew.data.state import Table, record_type

LANE_FIELDS = {"head": np.int32, "cursor": np.int32}
CELL = record_type(key=np.int64, value=np.float64, extra=np.int64, next=np.int32, previous=np.int32)
# Cell 0 ends every list. It also keeps the books: `key` is the highest cell ever used, `extra` the number in use,
# and `next` the first free one.
NONE = 0


class Pool(Table):
    def __init__(self) -> None:
        super().__init__(CELL, 1)

    def reserve(self, count: int) -> Records:
        """Return the cells, with room to insert this many more."""
        self.grow(self.rows["extra"].item(NONE) + count + 1)
        return self.rows

    def save(self, name: str, length: int | None = None) -> dict[str, Array]:
        return super().save(name, int(self.rows[NONE]["key"]) + 1)


@kernel
def seek(cells: Records, lane: Record, key: int) -> int:
    """Return the last cell whose key is not above `key`, or NONE."""
    at: int = lane.cursor if lane.cursor != NONE else lane.head
    while at != NONE and cells[at].key > key:
        at = cells[at].previous
    if at != NONE:
        while cells[at].next != NONE and cells[cells[at].next].key <= key:
            at = cells[at].next
    lane.cursor = at
    return at


@kernel
def insert(cells: Records, lane: Record, after: int, key: int, value: float, extra: int) -> None:
    """Add a cell behind the one that `seek` found."""
    books = cells[NONE]
    at = books.next
    if at == NONE:
        books.key += 1
        at = books.key
    else:
        books.next = cells[at].next
    books.extra += 1
    cell = cells[at]
    cell.key, cell.value, cell.extra, cell.previous = key, value, extra, after
    if after == NONE:
        cell.next, lane.head = lane.head, at
    else:
        cell.next, cells[after].next = cells[after].next, at
    if cell.next != NONE:
        cells[cell.next].previous = at
    lane.cursor = at


@kernel
def drop_first(cells: Records, lane: Record) -> None:
    at, books = lane.head, cells[NONE]
    lane.head = cells[at].next
    if lane.head != NONE:
        cells[lane.head].previous = NONE
    if lane.cursor == at:
        lane.cursor = NONE
    cells[at].next, books.next = books.next, at
    books.extra -= 1
