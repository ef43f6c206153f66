"""Dense numbers for stretches of bytes. Keys are compared in full, so two never share a number."""

import secrets

import numpy as np

from askew.data.arrays import Array, Ints, Records
from askew.data.kernel import kernel
from askew.data.state import Table, record_type
from askew_ingest.protocols.spans import Spans

# Its words are the owner, the length, and then the bytes, with zeros to fill the last word.
_KEY = record_type(hash=np.int64, first_word=np.int64)
_WORD = record_type(bits=np.int64)
_ODD = 0x2545F4914F6CDD1D


class Keys:
    """For one thread at a time."""

    def __init__(self) -> None:
        # Numbers start at 1, so that 0 marks a free slot.
        self._keys, self._words = Table(_KEY, 1), Table(_WORD)
        self._slots: Array = np.zeros(0, np.int32)
        self.count = self._words_used = 0
        # Unknown to senders, who could otherwise choose keys that collide.
        self._seed = secrets.randbits(63)

    @property
    def size(self) -> int:
        return self._words_used * _WORD.itemsize + self.count * _KEY.itemsize

    def number(self, spans: Spans, owners: Ints) -> Ints:
        """The same bytes under another owner are another key."""
        self._keys.grow(self.count + 1 + len(spans))
        self._words.grow(self._words_used + 3 * len(spans) + int((spans.ends - spans.starts).sum()) // 8)
        if len(self._slots) < 2 * len(self._keys):
            self._slots = np.zeros(2 << len(self._keys).bit_length(), np.int32)
            _fill_slots(self._slots, self._keys.rows[: self.count + 1])
        numbers = np.empty(len(spans), np.int64)
        own = self._slots, self._keys.rows, self._words.rows.view(np.int64), self._seed, self.count, self._words_used
        self.count, self._words_used = _number(*own, spans.data, spans.starts, spans.ends, owners, numbers)
        return numbers


@kernel
def _number(
    slots: Array,
    keys: Records,
    words: Ints,
    seed: int,
    count: int,
    used: int,
    data: Array,
    starts: Ints,
    ends: Ints,
    owners: Ints,
    out_numbers: Ints,
) -> tuple[int, int]:
    number = 0
    for row in range(len(starts)):
        # Written behind the others, where it stays if it is new.
        length = _spell(words, used, owners[row], data, starts[row], ends[row])
        # Senders keep their order, so the key that was first seen after the last one usually spares the hashing.
        if number < count and _same(words, keys[number + 1].first_word, used, length):
            out_numbers[row] = number = number + 1
            continue
        mixed = seed
        for place in range(length):
            mixed = (mixed ^ words[np.uint64(used + place)]) * _ODD
            mixed ^= (mixed >> 32) & 0xFFFFFFFF
        slot = mixed & (len(slots) - 1)
        while slots[slot]:
            key = keys[slots[slot]]
            if key.hash == mixed and _same(words, key.first_word, used, length):
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            count += 1
            slots[slot], keys[count].hash, keys[count].first_word = count, mixed, used
            used += length
        out_numbers[row] = number = slots[slot]
    return count, used


@kernel
def _spell(words: Ints, first: int, owner: int, data: Array, at: int, end: int) -> int:
    words[first], words[first + 1], length = owner, end - at, 2
    while at < end:
        # With a constant size, the compiler makes one load of it.
        word = _word(data, at, 8) if end - at >= 8 else _word(data, at, end - at)
        words[np.uint64(first + length)] = word
        at, length = at + 8, length + 1
    return length


@kernel
def _word(data: Array, at: int, size: int) -> int:
    word = 0
    for place in range(size):
        word |= int(np.int64(data[np.uint64(at + place)])) << 8 * place
    return word


@kernel
def _same(words: Ints, earlier: int, later: int, length: int) -> bool:
    differ = 0
    for place in range(length):
        differ |= words[np.uint64(earlier + place)] ^ words[np.uint64(later + place)]
    return differ == 0


@kernel
def _fill_slots(slots: Array, keys: Records) -> None:
    for number in range(1, len(keys)):
        slot = keys[number].hash & (len(slots) - 1)
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = number
