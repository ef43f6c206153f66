"""Every stored event: the recent ones, which are in the log and in memory, and the compacted ones."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import sqlalchemy as sa

from askew.data.time import stamp
from askew.data.words import counted
from askew.errors import NotFound, suggest
from askew.runtime.checksums import checksummed
from askew.runtime.damage import CheckedChunks, DamageReports, span_of
from askew.runtime.database import Database
from askew.v1.events_pb2 import Events
from askew.v1.ingest_pb2 import DescribeStreamResponse, LogEntry, ReadEventsResponse
from askew_ingest.event_validation import Known, keys_of
from askew_ingest.history import RETENTION_PERIODS
from askew_ingest.schema import EVENT_CHUNKS, EVENT_KEYS, EVENT_SOURCES, EVENTS_COMPACTED

COMPACT_BYTES = 64 << 20
MOST_RECENT_BYTES = 512 << 20
_COMPACT_ENTRIES = 20_000
# What a key costs in memory, beyond its text.
_KEY_OVERHEAD = 150
# A chunk below this size takes in the stream's next events, so that a quiet stream is not kept in crumbs.
_SMALL_CHUNK = 1 << 12
_KEYS_AT_ONCE = 10_000
_KEYS = sa.select(EVENT_KEYS.c.key).filter_by(stream=sa.bindparam("stream"), field=sa.bindparam("field"))
_KNOWN = _KEYS.where(EVENT_KEYS.c.key.in_(sa.bindparam("keys", expanding=True)))
_LAST_KEY = _KEYS.order_by(EVENT_KEYS.c.key.desc()).limit(1)


@dataclass(frozen=True, slots=True)
class RecentEvents:
    """The events of one log entry."""

    offset: int
    stream: str
    backfill: bool
    message: bytes
    row_count: int
    oldest: int
    newest: int
    fields: Sequence[str]
    # By field. The request's id is under the empty name.
    keys: Mapping[str, Sequence[bytes]]
    source_offsets: Mapping[str, int]

    @classmethod
    def of(
        cls, entry: LogEntry, events: Events, offset: int, keys: Sequence[bytes] = (), message: bytes = b""
    ) -> "RecentEvents":
        times = events.times_unix_nano
        by_field: dict[str, Sequence[bytes]] = {"": [entry.request_id.encode()]} if entry.request_id else {}
        if entry.key_field:
            by_field[entry.key_field] = keys or keys_of(events, entry.key_field)
        fields, message = [field.name for field in events.fields], message or events.SerializeToString()
        extent = len(times), times[0], times[-1]
        return cls(offset, entry.stream, entry.backfill, message, *extent, fields, by_field, dict(entry.source_offsets))

    @property
    def logged(self) -> tuple[bytes, int, bool]:
        return self.message, self.offset, self.backfill

    @property
    def size(self) -> int:
        return len(self.message) + _KEY_OVERHEAD * sum(map(len, self.keys.values()))


class EventHistory:
    """Any thread may read. One at a time adds, and one compacts and expires."""

    def __init__(self, database: Database, damage: DamageReports | None = None) -> None:
        self._database, self._lock = database, threading.Lock()
        self.chunks = CheckedChunks(database, EVENT_CHUNKS, damage or DamageReports(database), _contents)
        self._recent: list[RecentEvents] = []
        self._recent_bytes = 0
        self._recent_keys: defaultdict[tuple[str, str], set[bytes]] = defaultdict(set)
        # By stream and field. No key in the table sorts later, so keys that rise are never searched for there.
        self._last_keys: dict[tuple[str, str], bytes] = {}
        self._fields: dict[str, dict[str, None]] = {}
        self.backfill_times: dict[str, int] = {}
        with database.read() as connection:
            self.compacted_offset: int = connection.execute(EVENTS_COMPACTED.select()).scalar_one()
            self._highest = {
                (row.stream, row.source): row.highest for row in connection.execute(EVENT_SOURCES.select())
            }
        self._added_offset = self.compacted_offset
        self._list_fields()

    @property
    def wants_compacting(self) -> bool:
        return self._recent_bytes >= COMPACT_BYTES or len(self._recent) >= _COMPACT_ENTRIES

    @property
    def is_full(self) -> bool:
        return self._recent_bytes >= MOST_RECENT_BYTES

    @property
    def streams(self) -> Collection[str]:
        return self._fields.keys()

    def fields_of(self, stream: str) -> Collection[str]:
        return self._fields.get(stream, {})

    def add(self, entries: Sequence[RecentEvents], through_offset: int) -> None:
        with self._lock:
            for entry in entries:
                self._recent.append(entry)
                self._recent_bytes += entry.size
                self._note_fields(entry.stream, entry.fields)
                for field, keys in entry.keys.items():
                    self._recent_keys[entry.stream, field].update(keys)
            self._highest.update(_highest_offsets(entries))
            self._added_offset = through_offset

    def known(self, stream: str, also: Sequence[RecentEvents]) -> Known:
        """Say what a stream has stored, counting the entries in `also`, which are about to be."""
        return _Known(self, stream, [entry for entry in also if entry.stream == stream])

    def stored_keys(self, stream: str, field: str, keys: Collection[bytes]) -> set[bytes]:
        # Memory first: whatever leaves it meanwhile is in the table.
        with self._lock:
            found = self._recent_keys.get((stream, field), set()).intersection(keys)
            last_keys = self._last_keys
        own = {"stream": stream, "field": field}
        if (last := last_keys.get((stream, field))) is None:
            with self._database.read() as connection:
                last = last_keys[stream, field] = connection.scalar(_LAST_KEY, own) or b""
        if wanted := [key for key in keys if key <= last]:
            with self._database.read() as connection:
                for first in range(0, len(wanted), _KEYS_AT_ONCE):
                    found.update(connection.scalars(_KNOWN, own | {"keys": wanted[first : first + _KEYS_AT_ONCE]}))
        return found

    def highest_offset(self, stream: str, source: str) -> int:
        return int(self._highest.get((stream, source), -1))

    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for part in self._extents():
            counts[part.stream] += part.row_count
        return counts

    def describe(self, stream: str) -> DescribeStreamResponse:
        if not (parts := [part for part in self._extents() if part.stream == stream]):
            raise NotFound(f"No events of {stream!r} are stored. {suggest(stream, sorted(self._fields))}")
        return DescribeStreamResponse(
            event_count=sum(part.row_count for part in parts),
            oldest=stamp(min(part.oldest for part in parts)),
            newest=stamp(max(part.newest for part in parts)),
            backfill_time=stamp(self.backfill_times[stream]) if stream in self.backfill_times else None,
            fields=self.fields_of(stream),
        )

    def read(self, stream: str, start: int, end: int, through_offset: int) -> Iterator[ReadEventsResponse]:
        """Give the events in [start, end), each once, even while compaction moves them."""
        from askew_ingest import event_chunks

        query = sa.select(EVENT_CHUNKS.c.id, EVENT_CHUNKS.c.oldest).where(
            EVENT_CHUNKS.c.stream == stream, EVENT_CHUNKS.c.newest >= start, EVENT_CHUNKS.c.oldest < end
        )
        with self._lock:
            recent = list(self._recent)
        with self._database.read() as connection:

            def load(id: int) -> Any:
                chunk = self.chunks.load(connection, id)
                return event_chunks.from_log(b"", 0, False) if chunk is None else event_chunks.from_chunk(chunk.data)

            sources: list[event_chunks.Source] = [
                (entry.oldest, partial(event_chunks.from_log, *entry.logged))
                for entry in _uncompacted(connection, recent)
                if entry.stream == stream and entry.newest >= start and entry.oldest < end
            ]
            sources += [(chunk.oldest, partial(load, chunk.id)) for chunk in connection.execute(query).all()]
            yield from event_chunks.merged(sources, start, end, through_offset)

    def compact(self, now: int, retention: int) -> None:
        with self._lock:
            entries, through = list(self._recent), self._added_offset
        by_stream = defaultdict(list)
        for entry in entries:
            by_stream[entry.stream].append(entry)
        period_start = now - now % max(retention // RETENTION_PERIODS, 1)
        made = [self._chunks(stream, own, period_start) for stream, own in by_stream.items()]
        with self._database.write() as connection:
            for absorbed, rows in made:
                connection.execute(EVENT_CHUNKS.delete().where(EVENT_CHUNKS.c.id.in_(absorbed)))
                connection.execute(EVENT_CHUNKS.insert().values(written=now), rows)
            keys = (
                {"stream": entry.stream, "field": field, "key": key, "written": now}
                for entry in entries
                for field, values in entry.keys.items()
                for key in values
            )
            while some := list(islice(keys, _KEYS_AT_ONCE)):
                connection.execute(EVENT_KEYS.insert(), some)
            for (stream, source), highest in _highest_offsets(entries).items():
                connection.execute(EVENT_SOURCES.delete().filter_by(stream=stream, source=source))
                connection.execute(EVENT_SOURCES.insert(), {"stream": stream, "source": source, "highest": highest})
            connection.execute(EVENTS_COMPACTED.update().values(log_offset=through))
        with self._lock:
            del self._recent[: len(entries)]
            for entry in entries:
                self._recent_bytes -= entry.size
                for field, values in entry.keys.items():
                    self._recent_keys[entry.stream, field].difference_update(values)
            # Replaced, not cleared, since a writer may be about to put in what it read before the commit.
            self._last_keys, self.compacted_offset = {}, through

    def expire(self, written_before: int) -> None:
        if self.chunks.delete(EVENT_CHUNKS.c.written < written_before):
            self._list_fields()
        with self._database.write() as connection:
            connection.execute(EVENT_KEYS.delete().where(EVENT_KEYS.c.written < written_before))

    def _chunks(
        self, stream: str, entries: Sequence[RecentEvents], period_start: int
    ) -> tuple[list[int], list[dict[str, Any]]]:
        """Return the small chunks that were taken in, and the new ones."""
        from askew_ingest import event_chunks

        last = sa.select(EVENT_CHUNKS.c.id, EVENT_CHUNKS.c.row_count).where(
            EVENT_CHUNKS.c.stream == stream, EVENT_CHUNKS.c.written >= period_start
        )
        with self._database.read() as connection:
            found = connection.execute(last.order_by(EVENT_CHUNKS.c.id.desc()).limit(1))
            small = [self.chunks.load(connection, chunk.id) for chunk in found.all() if chunk.row_count < _SMALL_CHUNK]
        absorbed = [chunk for chunk in small if chunk is not None]
        old = [event_chunks.from_chunk(chunk.data) for chunk in absorbed]
        rows = [event_chunks.entry_chunk(*entry.logged) for entry in entries if entry.row_count >= _SMALL_CHUNK]
        new = (event_chunks.from_log(*entry.logged) for entry in entries if entry.row_count < _SMALL_CHUNK)
        rows += event_chunks.make_chunks(chain(old, new))
        return [chunk.id for chunk in absorbed], [checksummed(row | {"stream": stream}) for row in rows]

    def _extents(self) -> list[Any]:
        """List parts that have a stream, a row count, an oldest and a newest time."""
        query = sa.select(
            EVENT_CHUNKS.c.stream,
            sa.func.min(EVENT_CHUNKS.c.oldest).label("oldest"),
            sa.func.max(EVENT_CHUNKS.c.newest).label("newest"),
            sa.func.sum(EVENT_CHUNKS.c.row_count).label("row_count"),
        )
        with self._lock:
            recent = list(self._recent)
        with self._database.read() as connection:
            return [*_uncompacted(connection, recent), *connection.execute(query.group_by(EVENT_CHUNKS.c.stream))]

    def _list_fields(self) -> None:
        query = sa.select(EVENT_CHUNKS.c.stream, EVENT_CHUNKS.c.fields).order_by(EVENT_CHUNKS.c.id)
        with self._database.read() as connection:
            chunks: list[Any] = list(connection.execute(query))
        with self._lock:
            self._fields = {}
            for part in (*chunks, *self._recent):
                self._note_fields(part.stream, part.fields)

    def _note_fields(self, stream: str, fields: Sequence[str]) -> None:
        # Replaced in one step, because readers take no lock.
        self._fields[stream] = self._fields.get(stream, {}) | dict.fromkeys(fields)


@dataclass(frozen=True)
class _Known:
    history: EventHistory
    stream: str
    uncommitted: Sequence[RecentEvents]

    def among(self, field: str, keys: Collection[bytes]) -> set[bytes]:
        found = self.history.stored_keys(self.stream, field, keys)
        return found.union(key for entry in self.uncommitted for key in entry.keys.get(field, ()) if key in keys)

    def highest(self, source: str) -> int:
        stored = self.history.highest_offset(self.stream, source)
        return max([stored, *(entry.source_offsets.get(source, -1) for entry in self.uncommitted)])


def _highest_offsets(entries: Sequence[RecentEvents]) -> dict[tuple[str, str], int]:
    """By stream and source. An entry holds only offsets beyond those of the entries before it."""
    return {(entry.stream, source): offset for entry in entries for source, offset in entry.source_offsets.items()}


def _uncompacted(connection: sa.Connection, recent: Sequence[RecentEvents]) -> list[RecentEvents]:
    """`recent` must have been taken before the connection's first query: what has left it since is in chunks."""
    compacted = connection.execute(EVENTS_COMPACTED.select()).scalar_one()
    return [entry for entry in recent if entry.offset > compacted]


def _contents(chunk: Any) -> str:
    return f"{counted(chunk.row_count, 'event')} of {chunk.stream} {span_of(chunk)}"
