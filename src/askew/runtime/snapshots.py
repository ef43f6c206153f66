"""Several SQLite files as they all were at one instant, which is what a power cut would have left."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from askew.errors import Unavailable
from askew.runtime.migrations import storage_errors

_PATIENCE_SECONDS = 60


@contextmanager
def snapshots_of(files: Sequence[Path]) -> Iterator[list[sqlite3.Connection]]:
    """Give each file in a transaction. It takes no lock that a writer would wait for. Put the busiest file last.

    If none of the others changed while the transactions were being begun, all show the instant at which the last was.
    """
    with ExitStack() as opened:
        readers = [opened.enter_context(closing(_reader(file))) for file in files]
        watchers = [opened.enter_context(closing(_reader(file))) for file in files[:-1]]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _begin_together(readers, watchers):
            if time.monotonic() > deadline:
                raise Unavailable("The services never paused between commits for long enough. Try again.")
            for reader in readers:
                reader.rollback()
            time.sleep(0.001)
        yield readers


def _begin_together(readers: Sequence[sqlite3.Connection], watchers: Sequence[sqlite3.Connection]) -> bool:
    before = list(map(_version, watchers))
    for reader in readers:
        reader.execute("BEGIN")
        _version(reader)
    return list(map(_version, watchers)) == before


def _reader(file: Path) -> sqlite3.Connection:
    with storage_errors(file):
        connection = sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, timeout=30, isolation_level=None)
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    return connection


def _version(connection: sqlite3.Connection) -> int:
    """It changes with each commit of another connection. Within a transaction, asking for it fixes what is seen."""
    return int(connection.execute("PRAGMA data_version").fetchall()[0][0])
