"""The embedded form of the seam for the log and checkpoints: a SQLite file, through sqlite-utils."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlite_utils import Database

from askew.runtime.migrations import DamagedStore, connect_sqlite, pending, storage_errors

_FREED_AT_ONCE = 64


class EmbeddedStore:
    def __init__(self, path: Path, migrations: Sequence[Callable[[Database], None]], *, verify: bool = False) -> None:
        """To `verify` is to read the whole file, and to raise DamagedStore unless its structures are sound."""
        self._path, self._lock = path, threading.Lock()
        with storage_errors(path):
            self._database = Database(connect_sqlite(path, bulky=True, shrinks=True), execute_plugins=False)
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            if verify and (verdict := self._database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                self._database.close()
                raise DamagedStore(path, verdict)
        for number, migrate in pending(path, found, migrations):
            with self.transaction() as database:
                migrate(database)
                database.execute(f"PRAGMA user_version = {number}")

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._lock, storage_errors(self._path), self._database.atomic():
            yield self._database

    def used_bytes(self) -> int:
        return self._bytes_in("page_count") - self._bytes_in("freelist_count")

    def shrink(self, most_spare_bytes: int) -> None:
        """Give free pages back to the disk, a few at a time, so that no write waits long."""
        spare = self._bytes_in("freelist_count")
        for _ in range((spare - most_spare_bytes) // self._bytes_in(None) // _FREED_AT_ONCE):
            with self.transaction() as database:
                # Python steps a statement that has no columns only once, which frees one page.
                for _ in range(_FREED_AT_ONCE):
                    database.execute("PRAGMA incremental_vacuum(1)").close()

    def _bytes_in(self, count: str | None) -> int:
        """Take a pragma that counts pages, or None for one page."""
        with self.transaction() as database:
            pages = database.execute(f"PRAGMA {count}").fetchone()[0] if count else 1
            return int(pages * database.execute("PRAGMA page_size").fetchone()[0])

    def close(self) -> None:
        with self._lock:
            self._database.close()
