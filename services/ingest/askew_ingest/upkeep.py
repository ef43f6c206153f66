"""Compaction, retention and trimming of the log."""

from askew.data.time import HOUR, MINUTE
from askew_ingest.event_history import EventHistory
from askew_ingest.history import History
from askew_ingest.log import Log
from askew_ingest.writer import Writer

COMPACT_ROWS = 4_000_000
_COMPACT_ENTRIES = 20_000
_COMPACT_EVERY = 10 * MINUTE


class Upkeep:
    def __init__(
        self, log: Log, history: History, events: EventHistory, writer: Writer, retention: int, now: int
    ) -> None:
        self._events = events
        self._log, self._history, self._writer, self._retention = log, history, writer, retention
        self._compacted_at, self._expired_at, self._trimmed = now, 0, 0
        # Not stored: until the detector speaks again after a restart, the log is simply kept.
        self.released = 0

    def run(self, now: int) -> None:
        history = self._history
        overdue = now - self._compacted_at >= min(_COMPACT_EVERY, self._retention // 4)
        full = history.recent_rows >= COMPACT_ROWS or history.recent_entries >= _COMPACT_ENTRIES
        # Always both, as the log is kept back to the one that is behind.
        if overdue or full or self._events.wants_compacting:
            history.compact(now)
            history.merge(now, self._retention)
            self._events.compact(now, self._retention)
            self._compacted_at = now
        if now - self._expired_at >= min(HOUR, self._retention // 4):
            if history.expire(now - self._retention):
                self._writer.recount()
            self._events.expire(now - self._retention)
            self._expired_at = now
        if (needless := min(self.released, history.compacted_offset, self._events.compacted_offset)) > self._trimmed:
            self._log.trim(needless)
            self._trimmed = needless
