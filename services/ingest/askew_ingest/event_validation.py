"""Checks a write of events. A fault in the request refuses all of it; a fault in a row refuses that row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

import numpy as np

from askew.data.arrays import Flags, Ints
from askew.data.fields import check_field_name
from askew.data.wire import ended_sizes, fill
from askew.errors import InvalidInput
from askew.runtime import telemetry
from askew.v1 import ingest_pb2 as pb
from askew.v1.events_pb2 import Events, Field, Origins
from askew_ingest.series_rules import LONGEST_NAME, is_name
from askew_ingest.validation import MOST_ROWS, Screen, check_completion

MOST_STREAMS = 10_000
MOST_FIELDS = 500
LONGEST_TEXT = 16_384
# A short request can repeat a long text in every row. This is the size with texts and names spelt out in each.
LARGEST_WRITE = 48 << 20
_LONGEST_SOURCE = 1024
_MOST_SOURCES = 10_000
_NO_ROWS = np.zeros(0, np.bool_)


class Known(Protocol):
    """What one stream has stored."""

    def among(self, field: str, keys: Collection[bytes]) -> Collection[bytes]:
        """Return those of the keys that are stored. Request ids are under the empty name."""

    def highest(self, source: str) -> int:
        """Return the highest offset stored from a source, or -1."""


@dataclass(frozen=True)
class Places:
    """Origins as arrays."""

    sources: Sequence[str]
    codes: Ints
    offsets: Ints

    def __getitem__(self, rows: Ints) -> "Places":
        return Places(self.sources, self.codes[rows], self.offsets[rows])

    def size(self) -> int:
        """Give the bytes that its highest offsets may take in an entry."""
        return sum(len(source.encode()) + 20 for source in self.sources)

    def beyond(self, known: Known) -> Ints:
        return np.flatnonzero(self.offsets > np.array(list(map(known.highest, self.sources)), np.int64)[self.codes])

    def highest(self) -> dict[str, int]:
        highest = np.full(len(self.sources), -1)
        np.maximum.at(highest, self.codes, self.offsets)
        return {source: offset for source, offset in zip(self.sources, highest.tolist(), strict=True) if offset >= 0}


@dataclass
class EventWrite:
    """The rows that passed, in order of time. They stay outside the entry, as copying them in is slow."""

    events: Events
    entry: pb.LogEntry
    reply: pb.WriteEventsResponse
    keys: Sequence[bytes]
    places: Places | None
    _message: bytes = b""

    def __len__(self) -> int:
        return len(self.events.times_unix_nano)

    def message(self) -> bytes:
        """It is kept, since even to learn its size protobuf would encode it."""
        self._message = self._message or self.events.SerializeToString()
        return self._message

    def size(self) -> int:
        return len(self.message()) + (self.places.size() if self.places else 0)

    def keep(self, rows: Ints) -> None:
        self.events, self._message = _take(self.events, rows), b""
        self.keys = [self.keys[row] for row in rows.tolist()] if self.keys else []
        self.places = self.places and self.places[rows]

    def drop_repeats(self, known_of: Callable[[str], Known]) -> None:
        entry, count, known = self.entry, len(self), known_of(self.entry.stream)
        if entry.request_id and known.among("", [entry.request_id.encode()]):
            self.keep(np.empty(0, np.int64))
        if self.places:
            if len(new := self.places.beyond(known)) < len(self):
                self.keep(new)
            entry.source_offsets.update(self.places.highest())
        if self.keys:
            firsts: dict[bytes, int] = {}
            for row, key in enumerate(self.keys):
                firsts.setdefault(key, row)
            for key in known.among(entry.key_field, firsts):
                del firsts[key]
            if len(firsts) < len(self):
                self.keep(np.array(list(firsts.values()), np.int64))
        self.reply.stored, self.reply.repeated = len(self), count - len(self)


def keys_of(events: Events, name: str) -> list[bytes]:
    """Give each row's key, which is empty where the row lacks one."""
    if not (fields := [field for field in events.fields if field.name == name]):
        return [b""] * len(events.times_unix_nano)
    # Polars is loaded only once there are events.
    from askew.data.cells import to_labels
    from askew.data.events import decode_field

    return [text.encode() for text in to_labels(decode_field(fields[0]))]


def validate_events(
    request: pb.WriteEventsRequest, stored_fields: Collection[str], now: int, streams: Collection[str] = ()
) -> EventWrite:
    _check_request(request, stored_fields, now, streams)
    events, reply = request.events, pb.WriteEventsResponse()
    times = np.asarray(events.times_unix_nano, np.int64)
    screen = Screen(reply, len(times))
    screen.times(times, now)
    places = _places(request.origins, len(times)) if request.HasField("origins") else None
    size = len(times) * sum(8 + len(field.name) for field in events.fields) + (places.size() if places else 0)
    for field in events.fields:
        too_long, text_size = _check_field(field, len(times))
        message = f"The field {field.name!r} is over {LONGEST_TEXT:,} bytes long. Shorten it."
        screen(pb.REFUSAL_REASON_INVALID_FIELD, message, too_long)
        if (size := size + text_size) > LARGEST_WRITE:
            raise InvalidInput(
                f"A write may hold at most {LARGEST_WRITE >> 20} MiB, counting names and texts in every row. Split it."
            )
    keys = keys_of(events, request.key_field) if request.key_field else []
    if keys:
        lacking = np.array([not key for key in keys])
        screen(pb.REFUSAL_REASON_INVALID_FIELD, f"The key, {request.key_field!r}, is empty.", lacking)
    entry = pb.LogEntry(
        stream=request.stream,
        request_id=request.request_id,
        key_field=request.key_field,
        backfill=request.backfill,
        complete_until=request.complete_until if request.HasField("complete_until") else None,
        traceparent=telemetry.traceparent(),
    )
    write = EventWrite(events, entry, reply, keys, places)
    if reply.refusals or (times[1:] < times[:-1]).any():
        rows = np.flatnonzero(screen.passed)
        write.keep(rows[np.argsort(times[rows], kind="stable")])
    return write


def _places(origins: Origins, row_count: int) -> Places:
    sources = origins.sources[: _MOST_SOURCES + 1]
    are_names = all(0 < len(source) <= _LONGEST_SOURCE and "\0" not in source for source in sources)
    if not (are_names and len(set(sources)) == len(sources) <= _MOST_SOURCES):
        raise InvalidInput(
            f"`origins` takes up to {_MOST_SOURCES:,} distinct sources, of 1 to {_LONGEST_SOURCE:,} characters."
        )
    codes, offsets = np.asarray(origins.codes, np.int64), np.asarray(origins.offsets, np.int64)
    if not len(codes) == len(offsets) == row_count or ((codes < 0) | (codes >= len(sources)) | (offsets < 0)).any():
        raise InvalidInput("`origins` must give every row a position among its sources, and an offset from 0.")
    return Places(sources, codes, offsets)


def _check_request(
    request: pb.WriteEventsRequest, stored_fields: Collection[str], now: int, streams: Collection[str]
) -> None:
    if len(streams) >= MOST_STREAMS and request.stream not in streams:
        raise InvalidInput(f"Ingest holds {MOST_STREAMS:,} streams, and takes no more. Keep what varies in fields.")
    if not is_name(request.stream):
        raise InvalidInput(f"The stream's name must be 1 to {LONGEST_NAME} characters long, and hold no U+0000.")
    if max(len(request.request_id), len(request.key_field)) > LONGEST_NAME:
        raise InvalidInput(f"`request_id` and `key_field` may be at most {LONGEST_NAME} characters long.")
    if len(request.events.times_unix_nano) > MOST_ROWS:
        raise InvalidInput(f"A write may hold at most {MOST_ROWS:,} rows. Split it.")
    names = [field.name for field in request.events.fields[: MOST_FIELDS + 1]]
    if len({*names, *stored_fields}) > max(MOST_FIELDS, len(stored_fields)):
        raise InvalidInput(f"A stream may have at most {MOST_FIELDS} fields. Keep what varies in values, not in names.")
    if len(set(names)) < len(names):
        raise InvalidInput("Two fields have the same name. Rename one.")
    for name in names:
        check_field_name(name)
    if request.HasField("complete_until"):
        check_completion(request, now)


def _check_field(field: Field, row_count: int) -> tuple[Flags, int]:
    """Flag the rows whose text is too long, and add up the lengths of the others."""
    if len(field.numbers or field.integers) == row_count > 0 and len(field.ListFields()) == 2:
        return _NO_ROWS, 0
    joined = field.joined_texts.encode()
    if len(field.texts) > MOST_ROWS or (len(joined) > MOST_ROWS and joined.count(0) > MOST_ROWS):
        raise InvalidInput(f"The field {field.name!r} may have at most {MOST_ROWS:,} texts. Split the write.")
    if joined:
        if field.texts or joined[-1]:
            raise InvalidInput(f"The field {field.name!r} must end `joined_texts` with U+0000, and have no `texts`.")
        sizes = ended_sizes(np.frombuffer(joined, np.uint8)) - 1
    else:
        sizes = np.array([len(text.encode()) for text in field.texts], np.int64)
    lengths = (len(field.numbers), len(field.integers), len(field.codes) or len(sizes))
    if sorted(lengths) != [0, 0, row_count] or (len(sizes) and any(lengths[:2])):
        raise InvalidInput(
            f"The field {field.name!r} must have one of numbers, integers or texts, with a value for each of the "
            f"{row_count} times."
        )
    if field.codes:
        codes = np.asarray(field.codes)
        if codes.min() < 0 or codes.max() >= len(sizes):
            raise InvalidInput(f"A code of the field {field.name!r} is not a position among its texts.")
        sizes = sizes.take(codes)
    too_long = sizes > LONGEST_TEXT
    return too_long, int((sizes[~too_long] if too_long.any() else sizes).sum())


def _take(events: Events, rows: Ints) -> Events:
    taken = fill(Events(), times_unix_nano=np.asarray(events.times_unix_nano)[rows])
    for field in events.fields if len(rows) else ():
        part = taken.fields.add(name=field.name)
        if not (field.numbers or field.integers):
            _take_texts(field, np.asarray(field.codes)[rows] if field.codes else rows, part)
        else:
            form = "numbers" if field.numbers else "integers"
            fill(part, **{form: np.asarray(getattr(field, form))[rows]})
    return taken


def _take_texts(field: Field, codes: Ints, into: Field) -> None:
    """Keep only the texts in use, so that nothing of a refused row is stored."""
    joined = np.frombuffer(field.joined_texts.encode(), np.uint8)
    sizes = ended_sizes(joined)
    used = np.zeros(len(field.texts) or len(sizes), np.bool_)
    used[codes] = True
    if len(joined):
        into.joined_texts = (joined if used.all() else joined[used.repeat(sizes)]).tobytes().decode()
    else:
        into.texts.extend(compress(field.texts, used.tolist()))
    fill(into, codes=(used.cumsum() - 1)[codes])
