"""The ordered log of writes and ticks, and its embedded form."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from sqlite_utils import Database

from askew.errors import LostPlace
from askew.runtime.checksums import CHECKSUM, checksum_of
from askew.runtime.embedded import EmbeddedStore

_ENTRIES_IN_MEMORY = 256
_BYTES_IN_MEMORY = 16 << 20
_TRIMMED_AT_ONCE = 16
# Enough for what comes between two trims. A file that has grown while the detector was away shrinks to this.
_SPARE_BYTES = 256 << 20

# An offset, and opaque bytes.
Entry = tuple[int, bytes]


class Log(ABC):
    """Offsets rise, and are above 0."""

    def __init__(self, last_offset: int) -> None:
        self.last_offset, self._grown = last_offset, threading.Condition()
        # A reader that keeps up is served from here, and never waits behind a commit.
        self._latest: deque[Entry] = deque()
        self._before_latest, self._latest_bytes = last_offset, 0
        # Entries that failed their checksum, and that readers do not get.
        self.damaged: set[int] = set()

    @abstractmethod
    def offset_after(self, offset: int) -> int:
        """Choose the offset for the entry that is to follow this one."""

    def append(self, entries: Sequence[Entry]) -> None:
        """Make entries durable, all or none. There is one writer at a time."""
        self._store(entries)
        with self._grown:
            self._latest.extend(entries)
            self._latest_bytes += sum(len(data) for _, data in entries)
            while len(self._latest) > _ENTRIES_IN_MEMORY or self._latest_bytes > _BYTES_IN_MEMORY:
                self._before_latest, data = self._latest.popleft()
                self._latest_bytes -= len(data)
            self.last_offset = entries[-1][0]
            self._grown.notify_all()

    def read(self, after: int, most_bytes: int) -> list[Entry]:
        """Return the next entries: at least one if there is any, and then up to about `most_bytes`.

        After 0 come the oldest that are kept. After any other offset, it is LostPlace if the next one is gone.
        """
        with self._grown:
            last = self.last_offset
            if after >= self._before_latest:
                return _first([*takewhile(lambda entry: entry[0] > after, reversed(self._latest))][::-1], most_bytes)
        previous, entries = self._load(after, last, most_bytes)
        if 0 < after < previous:
            raise LostPlace(f"The log no longer holds the entry after {after}: the detector has released it.")
        return _first(entries, most_bytes)

    def wait(self, after: int, seconds: float) -> bool:
        """Wait for an entry past this offset, and say whether there is one."""
        with self._grown:
            return self._grown.wait_for(lambda: self.last_offset > after, seconds)

    def trim(self, through: int) -> None:
        """Allow the entries up to this offset to go. The last entry always stays."""
        self._trim(min(through, self.last_offset - 1))

    @abstractmethod
    def size(self) -> int:
        """Give the bytes that it takes on disk."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _store(self, entries: Sequence[Entry]) -> None: ...

    @abstractmethod
    def _load(self, after: int, through: int, most_bytes: int) -> tuple[int, list[Entry]]:
        """Give the next entries that are kept, and the offset of the one before them."""

    @abstractmethod
    def _trim(self, through: int) -> None: ...


def _first(entries: Iterable[Entry], most_bytes: int) -> list[Entry]:
    taken = []
    for entry in entries:
        taken.append(entry)
        if (most_bytes := most_bytes - len(entry[1])) <= 0:
            break
    return taken


def _create(database: Database) -> None:
    database.table("log").create({"offset": int, CHECKSUM: int, "entry": bytes}, pk="offset", not_null={"entry"})


class SqliteLog(Log):
    """Offsets count up from 1."""

    def __init__(self, path: Path) -> None:
        self._file = EmbeddedStore(path, [_create])
        with self._file.transaction() as database:
            super().__init__(database.execute("SELECT coalesce(max(offset), 0) FROM log").fetchone()[0])

    def offset_after(self, offset: int) -> int:
        return offset + 1

    def size(self) -> int:
        return self._file.used_bytes()

    def close(self) -> None:
        self._file.close()

    def _store(self, entries: Sequence[Entry]) -> None:
        rows = [(offset, checksum_of({"entry": data}), data) for offset, data in entries]
        with self._file.transaction() as database:
            database.conn.executemany("INSERT INTO log VALUES (?, ?, ?)", rows)

    def _load(self, after: int, through: int, most_bytes: int) -> tuple[int, list[Entry]]:
        with self._file.transaction() as database:
            (first,) = database.execute("SELECT min(offset) FROM log WHERE offset > ?", [after]).fetchone()
            rows = database.execute(
                "SELECT * FROM log WHERE offset > ? AND offset <= ? ORDER BY offset", [after, through]
            )
            entries = _first(self._intact(rows), most_bytes)
            rows.close()
        return first - 1 if first else after, entries

    def _intact(self, rows: Iterable[tuple[int, int, bytes]]) -> Iterator[Entry]:
        for offset, checksum, data in rows:
            if checksum == checksum_of({"entry": data}):
                yield offset, data
            else:
                self.damaged.add(offset)

    def _trim(self, through: int) -> None:
        # A few at a time, so that no write waits long.
        statement = "DELETE FROM log WHERE offset IN (SELECT offset FROM log WHERE offset <= ? ORDER BY offset LIMIT ?)"
        deleted = _TRIMMED_AT_ONCE
        while deleted == _TRIMMED_AT_ONCE:
            with self._file.transaction() as database:
                deleted = database.execute(statement, [through, _TRIMMED_AT_ONCE]).rowcount
        self._file.shrink(_SPARE_BYTES)
