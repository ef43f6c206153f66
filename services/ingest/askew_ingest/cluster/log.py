"""One partition of the log, in a JetStream stream."""

import struct
import time
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from askew.cluster.jetstream import LARGEST_PAYLOAD
from askew.cluster.partitions import offset_at
from askew.cluster.streams import Stream
from askew.errors import AskewError, Unavailable
from askew_ingest.log import Entry, Log

_HEAD, _ENTRY = struct.Struct("<qqii16s"), struct.Struct("<qI")
_MOST_AT_ONCE = 32
_PLACES_KEPT = 256
_FOREIGN = "The log in NATS holds a message that Askew did not write. Give no other program its subjects."


class _Piece(NamedTuple):
    """A message. Entries that are appended together are cut into pieces, and count once the last piece is stored."""

    # The last offset before these entries, and among them.
    after: int
    through: int
    number: int
    count: int  # type: ignore[assignment]
    data: bytes

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        after, through, number, count, _ = _head(_HEAD, payload, 0)
        if not 0 <= number < count:
            raise AskewError(_FOREIGN)
        return cls(after, through, number, count, payload[_HEAD.size :])

    def encode(self) -> bytes:
        return _HEAD.pack(*self[:4], uuid.uuid4().bytes) + self.data

    @property
    def is_last(self) -> bool:
        return self.number == self.count - 1


class JetStreamLog(Log):
    """Each message names the one that it must follow, so opening the log shuts out whoever wrote to it before."""

    def __init__(self, stream: Stream, partition: int, now: int, on_doubt: Callable[[], object]) -> None:
        """`now` is the cluster's time in microseconds. After `on_doubt` the log must be opened again."""
        self._stream, self._partition, self._on_doubt = stream, partition, on_doubt
        self._is_open = True
        self.set_time(now)
        # By an offset where a read ended: the message to go on from.
        self._places: dict[int, int] = {}
        self._sequence, last_offset = stream.span().stop - 1, 0
        if self._sequence:
            last = self._piece(self._sequence)
            last_offset = last.through if last.is_last else last.after
        super().__init__(last_offset)
        self._store([])

    def set_time(self, now: int) -> None:
        self._clock_lead = now - time.monotonic_ns() // 1000

    def size(self) -> int:
        return self._stream.size()

    def offset_after(self, offset: int) -> int:
        return offset_at(self._clock_lead + time.monotonic_ns() // 1000, self._partition, offset)

    def wait(self, after: int, seconds: float) -> bool:
        self._require_open()
        return super().wait(after, seconds)

    def close(self) -> None:
        self._is_open = False

    def _require_open(self) -> None:
        if not self._is_open:
            raise Unavailable(f"Partition {self._partition} is changing hands. The call can be repeated.")

    def _store(self, entries: Sequence[Entry]) -> None:
        data = b"".join(part for offset, one in entries for part in (_ENTRY.pack(offset, len(one)), one))
        through, starts = entries[-1][0] if entries else self.last_offset, range(0, len(data) or 1, LARGEST_PAYLOAD)
        try:
            for number, start in enumerate(starts):
                piece = _Piece(self.last_offset, through, number, len(starts), data[start : start + LARGEST_PAYLOAD])
                self._require_open()
                if not self._stream.append(piece.encode(), self._sequence):
                    self.close()
                self._require_open()
                self._sequence += 1
        except BaseException:
            # The message may still arrive.
            self.close()
            self._on_doubt()
            raise

    def _load(self, after: int, through: int, most_bytes: int) -> tuple[int, list[Entry]]:
        kept = self._stream.span()
        first = self._places.get(after, 0)
        previous, entries, parts = None, [], list[bytes]()
        for sequence, piece in self._pieces(range(first if first in kept else self._find(after, kept), kept.stop)):
            parts = [*parts, piece.data] if piece.number else [piece.data]
            if not piece.is_last or piece.through <= after or piece.through == piece.after:
                continue
            previous = piece.after if previous is None else previous
            entries += [entry for entry in _unpacked(b"".join(parts)) if entry[0] > after]
            if (most_bytes := most_bytes - sum(map(len, parts))) <= 0 or piece.through >= through:
                self._places = dict([*self._places.items(), (piece.through, sequence + 1)][-_PLACES_KEPT:])
                return previous, entries
        raise Unavailable("NATS has not caught up with the log yet. The call can be repeated.")

    def _trim(self, through: int) -> None:
        self._stream.drop_before(self._find(through, self._stream.span()))

    def _find(self, after: int, kept: range) -> int:
        """Find the first message of the entries that follow an offset, or else the oldest."""
        found = kept[max(bisect_right(kept, after, key=lambda sequence: self._piece(sequence).after) - 1, 0)]
        return found - self._piece(found).number

    def _piece(self, sequence: int) -> _Piece:
        return next(self._pieces(range(sequence, sequence + 1)))[1]

    def _pieces(self, sequences: range) -> Iterator[tuple[int, _Piece]]:
        at_once = 1
        while sequences:
            some, sequences, size = sequences[:at_once], sequences[at_once:], 1
            for sequence, payload in zip(some, self._stream.get(some), strict=True):
                if payload is None:
                    raise Unavailable("The log was trimmed while it was read. The call can be repeated.")
                size += len(payload)
                yield sequence, _Piece.decode(payload)
            # Ticks are fetched many at a time, and large writes one by one.
            at_once = max(min(2 * at_once, _MOST_AT_ONCE, at_once * LARGEST_PAYLOAD // size), 1)


def _head(form: struct.Struct, data: bytes, position: int) -> tuple[Any, ...]:
    if position + form.size > len(data):
        raise AskewError(_FOREIGN)
    return form.unpack_from(data, position)


def _unpacked(data: bytes) -> Iterator[Entry]:
    position = 0
    while position < len(data):
        offset, size = _head(_ENTRY, data, position)
        if (position := position + _ENTRY.size + size) > len(data):
            raise AskewError(_FOREIGN)
        yield offset, data[position - size : position]
