"""Every stored sample: the recent ones, which are in the log and in memory, and the compacted ones."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from askew.data.arrays import Flags, Ints
from askew.data.samples import Samples
from askew.data.time import EARLIEST, LATEST, MINUTE
from askew.data.words import counted
from askew.runtime.checksums import checksummed
from askew.runtime.damage import CheckedChunks, DamageReports, span_of
from askew.runtime.database import Database
from askew_ingest import chunks
from askew_ingest.roster import SERIES_PER_BLOCK, Roster
from askew_ingest.schema import CHUNKS, COMPACTED
from askew_ingest.series import SeriesRegistry

# Chunks below this size are merged, eight of a size at a time, so that a sample is rewritten only a few times.
_SMALL_CHUNK = 1 << 14
_MERGED_AT_ONCE = 8
# A merged chunk is kept as long as its newest part, so only chunks of one such share of the retention are merged.
RETENTION_PERIODS = 16
# Series start within moments of each other, and finding the very first would take a chunk of every block.
_OLDEST_SLACK = MINUTE


@dataclass(frozen=True, slots=True)
class Recent:
    """The samples of one log entry."""

    offset: int
    samples: Samples
    oldest: int
    newest: int

    @classmethod
    def of(cls, offset: int, samples: Samples) -> "Recent":
        return cls(offset, samples, int(samples.times.min()), int(samples.times.max()))


class _Block(NamedTuple):
    metric: str
    block: int


class History:
    """Any thread may read. One at a time adds, and one compacts, merges and expires."""

    def __init__(self, database: Database, registry: SeriesRegistry, damage: DamageReports | None = None) -> None:
        self._database, self._registry = database, registry
        self.chunks = CheckedChunks(database, CHUNKS, damage or DamageReports(database), _contents)
        self._lock = threading.Lock()
        self._recent: list[Recent] = []
        self._watched = deque[Recent](maxlen=0)
        self.recent_rows = 0
        with database.read() as connection:
            self.compacted_offset: int = connection.execute(COMPACTED.select()).scalar_one()
        self._added_offset = self.compacted_offset

    @property
    def recent(self) -> list[Recent]:
        with self._lock:
            return list(self._recent)

    @property
    def recent_entries(self) -> int:
        return len(self._recent)

    def add(self, entries: Sequence[Recent], through_offset: int) -> None:
        with self._lock:
            self._recent += entries
            self._watched += entries
            self.recent_rows += sum(len(entry.samples) for entry in entries)
            self._added_offset = through_offset

    @contextmanager
    def watching(self) -> Iterator[deque[Recent]]:
        """Give one watcher a queue of the recent entries. Later ones join it, and compaction takes none out."""
        with self._lock:
            self._watched = deque(self._recent)
        try:
            yield self._watched
        finally:
            with self._lock:
                self._watched = deque(maxlen=0)

    def read(self, handles: Ints, start: int, end: int, also: Sequence[Recent] = ()) -> Iterator[Samples]:
        """Give these series' samples in [start, end), each once, even while compaction moves them."""
        roster = self._registry.roster
        rows, wanted = roster.rows_of(handles), np.zeros(len(roster.handles) + 1, np.bool_)
        wanted[rows] = rows > 0

        def matching(samples: Samples) -> Samples:
            are_wanted = wanted.take(roster.rows_of(samples.series), mode="clip")
            return samples[are_wanted & (samples.times >= start) & (samples.times < end)]

        # Taken first: whatever leaves this list meanwhile is in the chunks below.
        recent = [entry for entry in (*self.recent, *also) if entry.newest >= start and entry.oldest < end]
        with self._database.read() as connection:
            compacted = connection.execute(COMPACTED.select()).scalar_one()
            for query in _chunks_of(roster, rows):
                query = query.where(CHUNKS.c.newest >= start, CHUNKS.c.oldest < end)
                for chunk in connection.scalars(query.order_by(CHUNKS.c.block, CHUNKS.c.oldest)).all():
                    yield matching(self._load(connection, chunk))
        yield from (matching(entry.samples) for entry in recent if entry.offset > compacted)

    def extent(self, handles: Ints) -> tuple[int, int] | None:
        """Find these series' oldest and newest time, reading inwards from both ends only as far as it must."""
        recent, roster = self.recent, self._registry.roster
        with self._database.read() as connection:
            parts: list[Any] = list(recent)
            for query in _chunks_of(roster, roster.rows_of(handles)):
                parts += connection.execute(query)

            def times_in(part: Any) -> Ints:
                samples = part.samples if isinstance(part, Recent) else self._load(connection, part.id)
                return samples.times[np.isin(samples.series, handles)]

            oldest, newest = LATEST, EARLIEST
            for part in sorted(parts, key=lambda part: part.oldest):
                if part.oldest + _OLDEST_SLACK >= oldest:
                    break
                oldest = int(times_in(part).min(initial=oldest))
            if oldest == LATEST:
                return None
            for part in sorted(parts, key=lambda part: -part.newest):
                if part.newest <= newest:
                    break
                newest = int(times_in(part).max(initial=newest))
        return oldest, newest

    def has_chunks(self, roster: Roster) -> Flags:
        """Flag the rows whose series have compacted samples."""
        with self._database.read() as connection:
            found = connection.execute(sa.select(CHUNKS.c.metric, CHUNKS.c.block, CHUNKS.c.seats).distinct())
            by_block: defaultdict[_Block, int] = defaultdict(int)
            for metric, block, seats in found:
                by_block[_Block(metric, block)] |= int.from_bytes(seats)
        # The last is for the rows whose block has no chunk.
        packed = b"".join(seats.to_bytes(SERIES_PER_BLOCK // 8) for seats in (*by_block.values(), 0))
        taken = np.unpackbits(np.frombuffer(packed, np.uint8)).reshape(-1, SERIES_PER_BLOCK)
        places = roster.places_among(list(by_block))
        return np.asarray(taken[places, roster.seats.values[: len(places)] % SERIES_PER_BLOCK] > 0)

    def compact(self, now: int) -> None:
        with self._lock:
            entries, through = list(self._recent), self._added_offset
        parts = [entry.samples for entry in entries]
        rows = [_row_of(chunk, now) for chunk in chunks.make_chunks(parts, self._registry.roster)]
        with self._database.write() as connection:
            if rows:
                connection.execute(CHUNKS.insert(), rows)
            connection.execute(COMPACTED.update().values(log_offset=through))
        with self._lock:
            del self._recent[: len(entries)]
            self.recent_rows -= sum(map(len, parts))
            self.compacted_offset = through

    def merge(self, now: int, retention: int) -> None:
        while self._merge_once(now, max(retention // RETENTION_PERIODS, 1)):
            pass

    def _merge_once(self, now: int, period: int) -> bool:
        query = sa.select(CHUNKS.c.id, CHUNKS.c.metric, CHUNKS.c.block, CHUNKS.c.row_count).where(
            CHUNKS.c.written >= now - now % period, CHUNKS.c.row_count < _SMALL_CHUNK
        )
        alike = defaultdict(list)
        with self._database.read() as connection:
            for chunk in connection.execute(query.order_by(CHUNKS.c.oldest)):
                alike[chunk.metric, chunk.block, int(math.log(chunk.row_count, _MERGED_AT_ONCE))].append(chunk.id)
        for (metric, block, _), ids in alike.items():
            if len(ids) >= _MERGED_AT_ONCE:
                with self._database.write() as connection:
                    samples = Samples.join([self._load(connection, chunk) for chunk in ids])
                    if self.chunks.damaged.intersection(ids):
                        return False
                    roster = self._registry.roster
                    samples = replace(samples, series=roster.rows_of(samples.series))
                    rows = [_row_of(chunk, now) for chunk in chunks.block_chunks(metric, block, samples, roster)]
                    connection.execute(CHUNKS.delete().where(CHUNKS.c.id.in_(ids)))
                    connection.execute(CHUNKS.insert(), rows)
        return any(len(ids) >= _MERGED_AT_ONCE for ids in alike.values())

    def expire(self, written_before: int) -> bool:
        """Retention counts from the write, so that importing old data does not lose it. Say whether any went."""
        return self.chunks.delete(CHUNKS.c.written < written_before)

    def blocks(self) -> Sequence[Any]:
        """Sum up the compacted samples of each metric and block."""
        query = sa.select(
            CHUNKS.c.metric,
            CHUNKS.c.block,
            sa.func.min(CHUNKS.c.oldest).label("oldest"),
            sa.func.max(CHUNKS.c.newest).label("newest"),
            sa.func.sum(CHUNKS.c.row_count).label("row_count"),
            sa.func.sum(sa.func.length(CHUNKS.c.data)).label("size"),
        )
        with self._database.read() as connection:
            return connection.execute(query.group_by(CHUNKS.c.metric, CHUNKS.c.block)).all()

    def _load(self, connection: sa.Connection, id: int) -> Samples:
        chunk = self.chunks.load(connection, id)
        return Samples.join([]) if chunk is None else chunks.decode(chunk.data)


def _chunks_of(roster: Roster, rows: Ints) -> Iterator[sa.Select[Any]]:
    numbers, blocks = roster.catalog.metric_by_handle[rows], roster.seats.values[rows] // SERIES_PER_BLOCK
    for number in np.unique(numbers[rows > 0]).tolist():
        yield sa.select(CHUNKS.c.id, CHUNKS.c.oldest, CHUNKS.c.newest).where(
            CHUNKS.c.metric == roster.catalog.metrics[number],
            CHUNKS.c.block.in_(np.unique(blocks[numbers == number]).tolist()),
        )


def _row_of(chunk: chunks.Chunk, now: int) -> dict[str, Any]:
    return checksummed(vars(chunk) | {"written": now})


def _contents(chunk: Any) -> str:
    return f"{counted(chunk.row_count, 'sample')} of {chunk.metric} {span_of(chunk)}"
