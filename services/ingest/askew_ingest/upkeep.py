"""Compaction, retention and trimming of the log."""

import threading
from collections.abc import Callable, Iterator
from itertools import islice

from askew.data.time import DAY, HOUR, MINUTE, SECOND, format_time
from askew.errors import LostPlace
from askew.runtime.damage import DamageReports
from askew.runtime.retention import RetentionClock
from askew.v1.ingest_pb2 import LogEntry
from askew_ingest.event_history import EventHistory
from askew_ingest.history import History
from askew_ingest.log import Log
from askew_ingest.writer import Writer

COMPACT_ROWS = 4_000_000
_COMPACT_ENTRIES = 20_000
_COMPACT_EVERY = 10 * MINUTE
# The log is usually kept until the next compaction.
_LONG_UNRELEASED = 15 * MINUTE
# Deleting series can take longer than compaction can wait.
_DELETION_STEPS = 16


class Upkeep:
    def __init__(
        self,
        log: Log,
        history: History,
        events: EventHistory,
        writer: Writer,
        *,
        damage: DamageReports,
        clock: RetentionClock,
        delete_series: Callable[[int], Iterator[None]],
        retention: int,
        now: int,
    ) -> None:
        self._events, self._damage, self._clock = events, damage, clock
        self._log, self._history, self._writer, self._retention = log, history, writer, retention
        self._trimming = threading.Lock()
        self._compacted_at, self._expired_at, self._trimmed = now, 0, 0
        self._delete_series, self._deleted_at, self._between_deletions = delete_series, now, HOUR
        self._deletion: Iterator[None] | None = None
        # Not stored: until the detector speaks again after a restart, the log is simply kept.
        self._released, self._released_at = 0, now
        for _, oldest in log.read(0, 1) if log.size() else ():
            self._released_at = LogEntry.FromString(oldest).arrival_time.ToNanoseconds()

    def release(self, through_offset: int, now: int) -> None:
        """An earlier offset takes a release back. Once this returns, nothing after it goes."""
        with self._trimming:
            if through_offset != self._released:
                self._released, self._released_at = through_offset, now

    def warnings(self, now: int) -> list[str]:
        warnings = self._damage.warnings() + self._clock.warnings()
        if now - self._released_at > _LONG_UNRELEASED and (size := self._log.size()):
            warnings.append(
                f"The log has waited for the detector since {format_time(self._released_at // SECOND * SECOND)}. "
                f"Nothing is lost, but it holds {size / 1e6:,.1f} MB, and grows until the detector has caught up."
            )
        return warnings

    def run(self, now: int) -> None:
        for offset in list(self._log.damaged):
            self._damage.tell(f"Entry {offset} of the log was damaged, and is left out with any rows that it held.")
        # What makes room comes first, since on a full disk compaction fails.
        self._trim()
        self._expire(now)
        self._go_on_deleting()
        self._compact(now)
        self._trim()

    def _compact(self, now: int) -> None:
        history = self._history
        if history.chunks.remove_damaged():
            self._writer.recount()
        self._events.chunks.remove_damaged()
        overdue = abs(now - self._compacted_at) >= min(_COMPACT_EVERY, self._retention // 4)
        full = history.recent_rows >= COMPACT_ROWS or history.recent_entries >= _COMPACT_ENTRIES
        # Always both, as the log is kept back to the one that is behind.
        if overdue or full or self._events.wants_compacting:
            written = self._clock.for_writing(now)
            history.compact(written)
            with self._damage.passed_over():
                history.merge(written, self._retention)
            self._events.compact(written, self._retention)
            self._compacted_at = now

    def _expire(self, now: int) -> None:
        if abs(now - self._expired_at) >= min(HOUR, self._retention // 4):
            written_before = self._clock.for_expiring(now) - self._retention
            with self._damage.passed_over():
                if self._history.expire(written_before):
                    self._writer.recount()
            with self._damage.passed_over():
                self._events.expire(written_before)
            self._expired_at = now
            is_due = abs(now - self._deleted_at) >= min(self._between_deletions, self._retention // 4)
            # A detector that is behind still needs the series of the samples that wait for it.
            if is_due and self._deletion is None and self._log_is_newer_than(written_before):
                self._deleted_at, self._between_deletions = now, DAY
                self._deletion = self._delete_series(written_before)

    def _go_on_deleting(self) -> None:
        with self._damage.passed_over():
            if self._deletion and len(list(islice(self._deletion, _DELETION_STEPS))) < _DELETION_STEPS:
                self._deletion = None

    def _log_is_newer_than(self, time: int) -> bool:
        try:
            oldest = self._log.read(self._trimmed, 1)[:1]
        except LostPlace:
            return False
        return all(LogEntry.FromString(data).arrival_time.ToNanoseconds() >= time for _, data in oldest)

    def _trim(self) -> None:
        with self._trimming, self._damage.passed_over():
            needless = min(self._released, self._history.compacted_offset, self._events.compacted_offset)
            if needless > self._trimmed:
                self._log.trim(needless)
                self._trimmed = needless
