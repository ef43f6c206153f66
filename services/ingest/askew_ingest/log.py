"""The ordered log of writes and ticks."""

import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sqlite_utils import Database

from askew.runtime.embedded import EmbeddedStore

_ENTRIES_IN_MEMORY = 64
_LARGEST_IN_MEMORY = 1 << 19
_TRIMMED_AT_ONCE = 16


class Log(Protocol):
    """Entries are opaque bytes, with offsets that count up from 1."""

    last_offset: int

    def append(self, entries: Sequence[bytes]) -> None:
        """Make entries durable, all or none, at the next offsets. There is one writer at a time."""

    def read(self, after: int, most_bytes: int) -> list[bytes]:
        """Return the next entries that are kept: at least one if there is any, and then up to about `most_bytes`."""

    def wait(self, after: int, seconds: float) -> bool:
        """Wait for an entry past this offset, and say whether there is one."""

    def trim(self, through: int) -> None:
        """Let go of the entries up to this offset. The last entry always stays."""

    def close(self) -> None: ...


def _create(database: Database) -> None:
    database.table("log").create({"offset": int, "entry": bytes}, pk="offset", not_null={"entry"})


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self._store = EmbeddedStore(path, [_create])
        self._grown = threading.Condition()
        # A reader that keeps up is served from here, and never waits behind a commit.
        self._latest: deque[bytes] = deque(maxlen=_ENTRIES_IN_MEMORY)
        with self._store.transaction() as database:
            self.last_offset: int = database.execute("SELECT coalesce(max(offset), 0) FROM log").fetchone()[0]

    def append(self, entries: Sequence[bytes]) -> None:
        with self._store.transaction() as database:
            database.conn.executemany("INSERT INTO log VALUES (?, ?)", enumerate(entries, self.last_offset + 1))
        with self._grown:
            self._latest.extend(entries)
            if max(map(len, entries)) > _LARGEST_IN_MEMORY:
                self._latest.clear()
            self.last_offset += len(entries)
            self._grown.notify_all()

    def read(self, after: int, most_bytes: int) -> list[bytes]:
        with self._grown:
            last = self.last_offset
            if last - after <= len(self._latest):
                return [self._latest[back] for back in range(after - last, 0)]
        entries: list[bytes] = []
        with self._store.transaction() as database:
            rows = database.execute(
                "SELECT entry FROM log WHERE offset > ? AND offset <= ? ORDER BY offset", [after, last]
            )
            for (entry,) in rows:
                entries.append(entry)
                if (most_bytes := most_bytes - len(entry)) <= 0:
                    break
            rows.close()
        return entries

    def wait(self, after: int, seconds: float) -> bool:
        with self._grown:
            return self._grown.wait_for(lambda: self.last_offset > after, seconds)

    def trim(self, through: int) -> None:
        # A few at a time, so that no write waits long.
        statement = "DELETE FROM log WHERE offset IN (SELECT offset FROM log WHERE offset <= ? ORDER BY offset LIMIT ?)"
        deleted = _TRIMMED_AT_ONCE
        while deleted == _TRIMMED_AT_ONCE:
            with self._store.transaction() as database:
                deleted = database.execute(statement, [min(through, self.last_offset - 1), _TRIMMED_AT_ONCE]).rowcount

    def close(self) -> None:
        self._store.close()
