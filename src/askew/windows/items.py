"""Many small sets of keys in one hash table: a sketch for each open window, and an item for each key in it."""

import numpy as np

from askew.data.arrays import Array, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.windows.lanes import NONE

# A sketch has the number of its window's cell. Each `level` halves its resolution.
SKETCH = record_type(first=np.int32, length=np.int32, level=np.int32)
# `sibling` is the next item of the sketch, and `chain` the next of the slot. Item 0 ends both lists and keeps the
# books: `key` is the highest item ever used, `chain` the number in use, and `sibling` the first free one.
ITEM = record_type(key=np.int64, owner=np.int32, sibling=np.int32, chain=np.int32)
_SPACING = np.uint64(0x9E3779B97F4A7C15)


@kernel
def scramble(number: np.uint64) -> np.uint64:
    """SplitMix64's finaliser. No two numbers give the same result."""
    number = (number ^ (number >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    number = (number ^ (number >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return number ^ (number >> np.uint64(31))


@kernel
def _slot(slots: Array, owner: int, key: int) -> int:
    return int(np.int64(scramble(np.uint64(key) + np.uint64(owner) * _SPACING)) & (len(slots) - 1))


@kernel
def find(slots: Array, items: Records, owner: int, key: int) -> int:
    at: int = slots[_slot(slots, owner, key)]
    while at != NONE and (items[at].key != key or items[at].owner != owner):
        at = items[at].chain
    return at


@kernel
def add(sketches: Records, slots: Array, items: Records, owner: int, key: int) -> int:
    """Add a key that the sketch lacks, and return its item."""
    books, sketch = items[NONE], sketches[owner]
    at: int = books.sibling
    if at == NONE:
        books.key += 1
        at = books.key
    else:
        books.sibling = items[at].sibling
    books.chain += 1
    item, slot = items[at], _slot(slots, owner, key)
    item.key, item.owner, item.sibling, item.chain = key, owner, sketch.first, slots[slot]
    sketch.first = slots[slot] = at
    sketch.length += 1
    return at


@kernel
def detach(sketches: Records, slots: Array, items: Records, owner: int) -> int:
    """Empty a sketch, and return the first of its former items. Each must then go to `release`."""
    first: int = sketches[owner].first
    at = first
    while at != NONE:
        slot = _slot(slots, owner, items[at].key)
        if slots[slot] == at:
            slots[slot] = items[at].chain
        else:
            before = slots[slot]
            while items[before].chain != at:
                before = items[before].chain
            items[before].chain = items[at].chain
        at = items[at].sibling
    sketches[owner].first = sketches[owner].length = 0
    return first


@kernel
def release(items: Records, at: int) -> int:
    """Free a detached item, and return the next."""
    books, item = items[NONE], items[at]
    following: int = item.sibling
    item.owner, item.sibling, books.sibling = NONE, books.sibling, at
    books.chain -= 1
    return following


@kernel
def fill_slots(slots: Array, items: Records) -> None:
    for at in range(1, items[NONE].key + 1):
        item = items[at]
        if item.owner != NONE:
            slot = _slot(slots, item.owner, item.key)
            item.chain, slots[slot] = slots[slot], at
