"""Protobuf messages read in place, a column at a time.

Only `field_at` parses the bytes, and never past the end of the message that it was given.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Array, Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.errors import InvalidInput
from askew_ingest.protocols.exchange import require_at_most
from askew_ingest.validation import MOST_ROWS

# Wire types.
VARINT, FIXED64, DELIMITED, _FIXED32 = 0, 1, 2, 5
MALFORMED = "The body is not the protobuf message that belongs here."
BROKEN = -1

# One field of one message: where its first occurrence begins and its last one ends, and the last one's value. The
# value of a delimited field is where its content begins.
_FOUND = record_type(value=np.int64, first=np.int32, end=np.int32, times=np.int32)


def tag(number: int, wire_type: int = DELIMITED) -> int:
    return number << 3 | wire_type


@dataclass(frozen=True, slots=True)
class Spans:
    """Stretches of some bytes. Each is a message, or a text."""

    data: Array
    starts: Ints
    ends: Ints

    @classmethod
    def whole(cls, body: bytes | memoryview) -> Self:
        return cls.evenly(body, 1)

    @classmethod
    def evenly(cls, body: bytes | memoryview, count: int) -> Self:
        edges = np.arange(count + 1) * (len(body) // max(count, 1))
        return cls(np.frombuffer(body, np.uint8), edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.data, self.starts[rows], self.ends[rows])

    def bytes_at(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    def joined(self) -> tuple[Array, Ints]:
        """Give all their bytes, with a zero before each span's, and the places of those zeros and of the end."""
        edges = np.cumulative_sum(self.ends - self.starts + 1, include_initial=True)
        _gather(self.data, self.starts, edges, joined := np.zeros(edges[-1], np.uint8))
        return joined, edges

    def fields(self, *tags: int) -> list["Field"]:
        found = np.zeros((len(tags), len(self)), _FOUND)
        if not _survey(self.data, self.starts, self.ends, np.array(tags), found):
            raise InvalidInput(MALFORMED)
        return [Field(self.data, one, column) for one, column in zip(tags, found, strict=True)]


@dataclass(frozen=True, slots=True)
class Field:
    """One field of many messages. Where it is absent, it is zero or empty."""

    _data: Array
    _tag: int
    _found: Records

    @property
    def present(self) -> Flags:
        return np.asarray(self._found["times"] > 0)

    @property
    def integers(self) -> Ints:
        return np.ascontiguousarray(self._found["value"])

    @property
    def doubles(self) -> Floats:
        return self.integers.view(np.float64)

    @property
    def content(self) -> Spans:
        return Spans(self._data, self.integers, self._found["end"].astype(np.int64))

    @property
    def stretch(self) -> Spans:
        """Give the part of each message that holds all occurrences. It is itself such a message."""
        return Spans(self._data, self._found["first"].astype(np.int64), self._found["end"].astype(np.int64))

    def each(self, what: str) -> tuple[Spans, Ints]:
        """Give every occurrence of a delimited field, and the position of the message that it is in."""
        counts, stretch = self._found["times"], self.stretch
        require_at_most(MOST_ROWS, total := int(counts.sum()), what)
        starts, ends = np.empty((2, total), np.int64)
        _list(self._data, stretch.starts, stretch.ends, self._tag, starts, ends)
        return Spans(self._data, starts, ends), np.arange(len(counts)).repeat(counts)


@kernel
def field_at(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """Return the tag and value of the field here, and where the next begins or else BROKEN."""
    found, at = _varint(data, at, end)
    wire_type, value = found & 7, 0
    if at == BROKEN or found < 8:
        return 0, 0, BROKEN
    if wire_type == DELIMITED:
        length, at = _varint(data, at, end)
        return found, at, at + length if at != BROKEN and 0 <= length <= end - at else BROKEN
    if wire_type == VARINT:
        value, at = _varint(data, at, end)
        return found, value, at
    if wire_type == FIXED64 and end - at >= 8:
        for place in range(8):
            value |= int(np.int64(data[np.uint64(at + place)])) << 8 * place
        return found, value, at + 8
    return found, 0, at + 4 if wire_type == _FIXED32 and end - at >= 4 else BROKEN


@kernel
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 64:
        byte = int(np.int64(data[np.uint64(at)]))
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at
    return 0, BROKEN


@kernel
def _survey(data: Array, starts: Ints, ends: Ints, tags: Ints, found: Records) -> bool:
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        while at < end:
            one, value, after = field_at(data, at, end)
            if after == BROKEN:
                return False
            for column in range(len(tags)):
                if tags[column] == one:
                    cell = found[column, row]
                    cell.first = cell.first if cell.times else at
                    cell.value, cell.end, cell.times = value, after, cell.times + 1
            at = after
    return True


@kernel
def _gather(data: Array, starts: Ints, edges: Ints, out_joined: Array) -> None:
    for row in range(len(starts)):
        for place in range(edges[row + 1] - edges[row] - 1):
            out_joined[edges[row] + 1 + place] = data[starts[row] + place]


@kernel
def _list(data: Array, starts: Ints, ends: Ints, wanted: int, out_starts: Ints, out_ends: Ints) -> None:
    count = 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        while 0 <= at < end and count < len(out_starts):
            one, start, at = field_at(data, at, end)
            if one == wanted:
                out_starts[count], out_ends[count] = start, at
                count += 1
