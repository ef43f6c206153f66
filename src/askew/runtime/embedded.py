"""The embedded form of the seam for the log and checkpoints: a SQLite file, through sqlite-utils."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlite_utils import Database

from askew.runtime.migrations import connect_sqlite, pending, storage_errors


class EmbeddedStore:
    def __init__(self, path: Path, migrations: Sequence[Callable[[Database], None]]) -> None:
        self._path, self._lock = path, threading.Lock()
        with storage_errors(path):
            self._database = Database(connect_sqlite(path, bulky=True), execute_plugins=False)
            (found,) = self._database.execute("PRAGMA user_version").fetchone()
            # Freed pages hold nothing secret, and wiping them would write every byte twice.
            self._database.execute("PRAGMA secure_delete = OFF")
        for number, migrate in pending(path, found, migrations):
            with self.transaction() as database:
                migrate(database)
                database.execute(f"PRAGMA user_version = {number}")

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._lock, storage_errors(self._path), self._database.atomic():
            yield self._database

    def close(self) -> None:
        with self._lock:
            self._database.close()
