"""Puts each sample and event into the log once. Writes that wait together share one commit."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from askew.data.enums import word
from askew.data.samples import Samples
from askew.data.time import SECOND
from askew.data.wire import as_field
from askew.errors import InvalidInput, Unavailable
from askew.runtime.rpc import LARGEST_MESSAGE
from askew.v1.ingest_pb2 import REFUSAL_REASON_CONFLICT, LogEntry, RefusalReason
from askew_ingest.event_history import EventHistory, RecentEvents
from askew_ingest.event_validation import EventWrite
from askew_ingest.extents import Extents
from askew_ingest.history import History, Recent
from askew_ingest.log import Log
from askew_ingest.series import SeriesRegistry
from askew_ingest.validation import Write, refuse

MOST_WAITING_ROWS = 4_000_000
MOST_RECENT_ROWS = 16_000_000
# The detector must be able to receive any entry, behind the 1 MiB of earlier ones that a reply may hold.
LARGEST_ENTRY = LARGEST_MESSAGE - (4 << 20)
_BYTES_PER_SAMPLE = 24
# Ticks come every second, so a longer gap means that ingest was frozen, or that its clock jumped.
_DOWNTIME = 10 * SECOND


class Writer:
    def __init__(
        self, log: Log, history: History, events: EventHistory, registry: SeriesRegistry, clock: Callable[[], int]
    ) -> None:
        self._log, self._history, self._events, self._registry, self._clock = log, history, events, registry, clock
        self._queue: list[tuple[Write | EventWrite, Future[None]]] = []
        self._queue_lock, self._commit_lock = threading.Lock(), threading.Lock()
        self._last_arrival, self._was_down = 0, True
        self.outcomes: Counter[str] = Counter()
        self._recover()
        self.extents = Extents(registry.roster, history.blocks(), history.recent)

    def write(self, write: Write | EventWrite) -> None:
        """Return once the write is durable and its reply is complete."""
        rows = write.size() if isinstance(write, EventWrite) else _BYTES_PER_SAMPLE * len(write)
        if write.entry.ByteSize() + rows > LARGEST_ENTRY:
            raise InvalidInput(f"A write may take at most {LARGEST_ENTRY >> 20} MiB in the log. Split it.")
        done: Future[None] = Future()
        with self._queue_lock:
            waiting = sum(len(other) for other, _ in self._queue)
            if waiting >= MOST_WAITING_ROWS or self._history.recent_rows >= MOST_RECENT_ROWS or self._events.is_full:
                raise Unavailable("Ingest is taking rows faster than it can store them. Wait a moment and resend.")
            self._queue.append((write, done))
        with self._commit_lock:
            if not done.done():
                self._commit_queue()
        done.result()

    def tick(self) -> None:
        """Tell the log the time, unless a write has done so in this second."""
        with self._commit_lock:
            self.extents = self.extents.by(self._registry.roster)
            if self._was_down or self._clock() // SECOND != self._last_arrival // SECOND:
                self._append([LogEntry(offset=self._log.offset_after(self._log.last_offset))], [], [])

    def settle(self) -> None:
        """Wait for a commit under way, whose entry a follower of the log may see before history does."""
        with self._commit_lock:
            pass

    def paused(self) -> AbstractContextManager[object]:
        """No write is committed meanwhile."""
        return self._commit_lock

    def recount(self) -> None:
        """Take stock again after retention has removed samples. Only the thread that compacts may call this."""
        blocks = self._history.blocks()
        with self._commit_lock:
            self.extents = Extents(self._registry.roster, blocks, self._history.recent)

    def _recover(self) -> None:
        compacted = self._history.compacted_offset, self._events.compacted_offset
        if self._log.last_offset < max(compacted):
            raise InvalidInput("Ingest's log is older than its history. Restore both files from the same backup.")
        after = max(min(*compacted, self._log.last_offset - 1), 0)
        while stored := self._log.read(after, 1 << 24):
            for entry in (LogEntry.FromString(data) for _, data in stored):
                after, self._last_arrival = entry.offset, entry.arrival_time.ToNanoseconds()
                samples = Samples.decode(entry.samples)
                if after > self._history.compacted_offset:
                    self._history.add([Recent.of(after, samples)] if len(samples) else [], after)
                if after > self._events.compacted_offset:
                    self._events.add(
                        [RecentEvents.of(entry, entry.events, after)] if entry.events.times_unix_nano else [], after
                    )

    def _commit_queue(self) -> None:
        with self._queue_lock:
            group, self._queue = self._queue, []
        group = [(write, done) for write, done in group if self._admits(write, done)]
        try:
            self.extents = self.extents.by(self._registry.roster)
            self._commit([write for write, _ in group])
        except Exception as error:
            for _, done in group:
                done.set_exception(error)
        else:
            for _, done in group:
                done.set_result(None)

    def _admits(self, write: Write | EventWrite, done: Future[None]) -> bool:
        try:
            if isinstance(write, Write):
                self._registry.require(write.samples.series)
        except Exception as error:
            done.set_exception(error)
        return not done.done()

    def _commit(self, writes: Sequence[Write | EventWrite]) -> None:
        entries: list[LogEntry] = []
        recent: list[Recent] = []
        events: list[RecentEvents] = []
        for write in writes:
            offset = write.entry.offset = self._log.offset_after(
                entries[-1].offset if entries else self._log.last_offset
            )
            if isinstance(write, EventWrite):
                write.drop_repeats(partial(self._events.known, also=events))
                if len(write) or write.entry.HasField("complete_until"):
                    entries.append(write.entry)
                if len(write):
                    events.append(RecentEvents.of(write.entry, write.events, offset, write.keys, write.message()))
                continue
            write.samples = self._without_repeats(write, recent)
            write.reply.stored = len(write.samples)
            if len(write.samples) or write.entry.HasField("complete_until"):
                write.samples.encode(write.entry.samples)
                entries.append(write.entry)
            if len(write.samples):
                recent.append(Recent.of(offset, write.samples))
        if entries:
            self._append(entries, recent, events)
        for write in writes:
            if isinstance(write, Write):
                self.extents.count(write.samples, self._last_arrival if write.entry.backfill else 0)
            elif write.entry.backfill and len(write):
                self._events.backfill_times[write.entry.stream] = self._last_arrival
            self.outcomes.update(stored=write.reply.stored, repeated=write.reply.repeated)
            for refusal in write.reply.refusals:
                self.outcomes[word(RefusalReason, refusal.reason)] += len(refusal.rows)

    def _append(self, entries: Sequence[LogEntry], recent: Sequence[Recent], events: Sequence[RecentEvents]) -> None:
        now = self._clock()
        jumped = abs(now - self._last_arrival) > _DOWNTIME
        arrival = now if jumped else max(now, self._last_arrival)
        entries[0].after_downtime = self._was_down or jumped
        for entry in entries:
            entry.arrival_time.FromNanoseconds(arrival)
        carried = {one.offset: as_field(LogEntry.EVENTS_FIELD_NUMBER, one.message) for one in events}
        self._log.append([(one.offset, one.SerializeToString() + carried.get(one.offset, b"")) for one in entries])
        self._history.add(recent, self._log.last_offset)
        self._events.add(events, self._log.last_offset)
        self._last_arrival, self._was_down = arrival, False

    def _without_repeats(self, write: Write, uncommitted: Sequence[Recent]) -> Samples:
        samples = write.samples
        new = self.extents.surely_new(samples)
        if new.all():
            return samples
        doubtful = np.flatnonzero(~new)
        suspects = samples[doubtful]
        start, end = int(suspects.times.min()), int(suspects.times.max()) + 1
        stored = self._history.read(np.unique(suspects.series), start, end, uncommitted)
        # In order of precedence: what is stored, this write's sure rows, and last the suspects.
        everything = Samples.join([*stored, samples[new], suspects])
        order = np.lexsort((everything.times, everything.series))
        leads = (np.diff(everything.series[order], prepend=0) != 0) | (np.diff(everything.times[order], prepend=0) != 0)
        winners = np.empty(len(order), np.int64)
        winners[order] = order[leads][np.cumsum(leads) - 1]
        first_suspect = len(everything) - len(suspects)
        winners = winners[first_suspect:]
        new[doubtful] = is_first = winners == np.arange(first_suspect, len(everything))
        agrees = everything.values[winners] == suspects.values
        write.reply.repeated = int(np.count_nonzero(~is_first & agrees))
        message = (
            "The series already has another value at this time, and the first one stays. Add a label, or a finer time."
        )
        refuse(write.reply, REFUSAL_REASON_CONFLICT, message, np.sort(write.rows[doubtful[~agrees]]))
        return samples[new]
