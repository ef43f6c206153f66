"""Stored events: compressed chunks in order of time, and the merging of chunks that overlap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

import cramjam
import numpy as np
import polars as pl

from askew.data.arrays import Ints
from askew.data.events import Events
from askew.data.time import LATEST
from askew.data.wire import fill, pack_columns, unpack_columns
from askew.v1.events_pb2 import Events as EventsMessage
from askew.v1.ingest_pb2 import ReadEventsResponse
from askew.v1.storage_pb2 import Columns

# Twice the log offset of each row, plus one for a backfill. No field can have an empty name.
_ORIGIN = ""
_FORMS: Final = ("numbers", "integers", "codes")
_CELLS_PER_CHUNK = 1 << 19
# Replies stay under the 4 MiB that gRPC clients accept by default, unless one event alone is larger.
_ROWS_PER_REPLY = 50_000
_BYTES_PER_REPLY = 3 << 20

# The time of its oldest row, and how to load it.
Source = tuple[int, Callable[[], Events]]


def from_log(message: bytes, offset: int, backfill: bool) -> Events:
    events = EventsMessage.FromString(message)
    return _with_origins(events, _origins(events, offset, backfill))


def from_chunk(data: bytes) -> Events:
    columns = unpack_columns(Columns.FromString(data))
    events = EventsMessage.FromString(bytes(cramjam.zstd.decompress(columns["rest"].tobytes())))
    for place, field in enumerate(events.fields):
        fill(field, **{form: columns[key] for form in _FORMS if (key := f"{form} {place}") in columns})
    times = np.concatenate([columns["oldest"], columns["gaps"]]).cumsum()
    return _with_origins(fill(events, times_unix_nano=times), columns["origins"])


def entry_chunk(message: bytes, offset: int, backfill: bool) -> dict[str, Any]:
    """Give a row for the table of chunks. An entry that has one to itself need never become a frame."""
    events = EventsMessage.FromString(message)
    return _chunk(events, _origins(events, offset, backfill))


def make_chunks(parts: Iterable[Events]) -> Iterator[dict[str, Any]]:
    """Give rows for the table of chunks. Only as many parts are held at once as fill one."""
    held: list[Events] = []
    names: set[str] = set()
    count = 0
    for part in parts:
        if held and (count + len(part)) * len(names.union(part.frame.columns)) > _CELLS_PER_CHUNK:
            yield _joint_chunk(held)
            held, names, count = [], set(), 0
        held.append(part)
        names.update(part.frame.columns)
        count += len(part)
    if held:
        yield _joint_chunk(held)


def _origins(events: EventsMessage, offset: int, backfill: bool) -> Ints:
    return np.full(len(events.times_unix_nano), 2 * offset + backfill)


def _with_origins(events: EventsMessage, origins: Ints) -> Events:
    return Events(Events.decode(events).frame.hstack([pl.Series(_ORIGIN, origins)]))


def _joint_chunk(parts: Sequence[Events]) -> dict[str, Any]:
    frame = Events.join(parts).in_order().frame
    Events(frame.drop(_ORIGIN)).encode(events := EventsMessage())
    # Encoding leaves out a field that has no values, and the stream must go on listing it.
    for column in frame:
        if column.null_count() == len(frame):
            fill(events.fields.add(name=column.name), numbers=np.full(len(frame), np.nan))
    return _chunk(events, frame[_ORIGIN].to_numpy())


def _chunk(events: EventsMessage, origins: Ints) -> dict[str, Any]:
    """The message's numbers move into columns. The rest of it is names and texts."""
    times = np.asarray(events.times_unix_nano)
    columns = {"oldest": times[:1], "gaps": np.diff(times), "origins": origins}
    events.ClearField("times_unix_nano")
    for place, field in enumerate(events.fields):
        for form in _FORMS:
            if values := getattr(field, form):
                columns[f"{form} {place}"] = np.asarray(values)
                field.ClearField(form)
    columns["rest"] = np.frombuffer(bytes(cramjam.zstd.compress(events.SerializeToString(), 1)), np.uint8)
    return {
        "oldest": int(times[0]),
        "newest": int(times[-1]),
        "row_count": len(times),
        "fields": [field.name for field in events.fields],
        "data": pack_columns(columns).SerializeToString(),
    }


def merged(sources: Sequence[Source], start: int, end: int, through_offset: int) -> Iterator[ReadEventsResponse]:
    """Give the rows in order of time and then of arrival, holding only the sources that overlap."""
    sources = sorted(sources, key=lambda source: source[0])
    held: list[Events] = []
    fresh_rows = left_over = 0
    for position, (_, load) in enumerate(sources, start=1):
        part = load()
        part = part[slice(*np.searchsorted(part.times, [start, end]).tolist())]
        held.append(part[part.frame[_ORIGIN].to_numpy() // 2 <= through_offset])
        fresh_rows += len(held[-1])
        # Sorting only once the rows have doubled keeps the work near linear, however much the sources overlap.
        if position == len(sources) or fresh_rows >= max(_ROWS_PER_REPLY, left_over):
            events = Events.join(held)
            order = np.lexsort((events.frame[_ORIGIN].to_numpy(), events.times))
            events = events[order] if (order[1:] < order[:-1]).any() else events
            ready = int(np.searchsorted(events.times, sources[position][0] if position < len(sources) else LATEST))
            for first in range(0, ready, _ROWS_PER_REPLY):
                yield from _replies(events[first : min(first + _ROWS_PER_REPLY, ready)])
            held, fresh_rows, left_over = [events[ready:]], 0, len(events) - ready


def _replies(events: Events) -> Iterator[ReadEventsResponse]:
    offsets, backfill = np.divmod(events.frame[_ORIGIN].to_numpy(), 2)
    reply = fill(ReadEventsResponse(), offsets=offsets, backfill=backfill)
    Events(events.frame.drop(_ORIGIN)).encode(reply.events)
    if reply.ByteSize() <= _BYTES_PER_REPLY or len(events) == 1:
        yield reply
    else:
        yield from _replies(events[: len(events) // 2])
        yield from _replies(events[len(events) // 2 :])
