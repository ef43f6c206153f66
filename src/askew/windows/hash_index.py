"""Finds groups by the hashes of their keys, and series by their handles."""

import numpy as np

from askew.data.arrays import Array, Ints
from askew.data.kernel import kernel
from askew.data.state import Growing
from askew.windows.items import scramble


class HashIndex:
    """Numbers distinct hashes in the order in which they are added."""

    def __init__(self, hashes: Array | tuple[()] = ()) -> None:
        self._hashes, self._slots = Growing(np.uint64), np.full(1, -1, np.int32)
        # Senders choose the keys, and must not be able to choose their slots.
        self._salt = np.random.default_rng().integers(1 << 63, dtype=np.uint64)
        self.add(np.asarray(hashes, np.uint64))

    @property
    def hashes(self) -> Array:
        return self._hashes.values

    def add(self, hashes: Array) -> None:
        first = len(self._hashes)
        self._hashes.extend(hashes)
        if 2 * len(self._hashes) > len(self._slots):
            first, self._slots = 0, np.full(2 << len(self._hashes).bit_length(), -1, np.int32)
        _place(self._slots, self._salt, self.hashes, first)

    def find(self, hashes: Array) -> Ints:
        """Give each one's number, or -1."""
        numbers = np.empty(len(hashes), np.int64)
        _find(self._slots, self._salt, self.hashes, hashes, numbers)
        return numbers


@kernel
def _slot_for(slots: Array, salt: np.uint64, known: Array, wanted: np.uint64) -> int:
    """Give the slot that holds this hash, or else the free one that would."""
    slot = int(np.int64(scramble(wanted ^ salt)) & (len(slots) - 1))
    while slots[slot] >= 0 and known[slots[slot]] != wanted:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _place(slots: Array, salt: np.uint64, known: Array, first: int) -> None:
    for number in range(first, len(known)):
        slots[_slot_for(slots, salt, known, known[number])] = number


@kernel
def _find(slots: Array, salt: np.uint64, known: Array, wanted: Array, numbers: Ints) -> None:
    number = before = np.int64(0)
    for row in range(len(wanted)):
        # Handles serve as hashes too. They mostly come in the order in which they were added, or were added in runs.
        is_next = number + 1 < len(known) and known[number + 1] == wanted[row]
        number += 1 if is_next else np.int64(wanted[row]) - before
        if not (0 <= number < len(known) and known[number] == wanted[row]):
            number = slots[_slot_for(slots, salt, known, wanted[row])]
        numbers[row], before = number, np.int64(wanted[row])
