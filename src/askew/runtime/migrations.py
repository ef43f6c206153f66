"""Format versions of stores. A store's format is the number of migrations that it has been through."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from askew.errors import InvalidInput, TooNew, Unavailable
from askew.runtime.disks import note_failure

Step = TypeVar("Step")


class DamagedStore(InvalidInput):
    """SQLite has found its own structures broken."""

    def __init__(self, store: object, cause: object) -> None:
        self.store, self.finding = str(store), f"{store} is damaged: {cause}."
        super().__init__(f"{self.finding} Restore it from a backup.")


def pending(store: object, found: int, steps: Sequence[Step]) -> list[tuple[int, Step]]:
    """List the steps still to take, each with the format that it leads to."""
    if found > len(steps):
        raise TooNew(store, found, len(steps))
    return list(enumerate(steps, start=1))[found:]


def connect_sqlite(path: Path, *, bulky: bool, shrinks: bool = False) -> sqlite3.Connection:
    """Open a file that only its owner can read, and whose commits survive a power cut.

    Large pages suit a `bulky` store of blobs. Small ones make a small commit quicker. Freed pages are used
    again, and only a file that `shrinks` can also give them back.
    """
    # SQLite gives its journal the permissions of the file. Closing any handle of a file drops its locks, so an
    # existing one is left alone.
    if not path.exists():
        try:
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise sqlite3.OperationalError(error.strerror) from error
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    for pragma in (
        f"page_size = {16384 if bulky else 4096}",
        *["auto_vacuum = INCREMENTAL"] * (shrinks and not path.stat().st_size),
        # Wiping freed pages would write a bulky store twice, and none holds secrets. The default varies by build.
        f"secure_delete = {'OFF' if bulky else 'ON'}",
        "journal_mode = WAL",
        "synchronous = FULL",
        "fullfsync = ON",
        f"journal_size_limit = {64 << 20}",
    ):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def is_damage(error: Exception) -> bool:
    return type(getattr(error, "orig", error)) is sqlite3.DatabaseError


@contextmanager
def storage_errors(store: Path) -> Iterator[None]:
    """A full or failing disk is worth a retry. A damaged file is not."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "orig", error)
        if isinstance(cause, sqlite3.OperationalError):
            note_failure(store, problem := f"Cannot use {store}: {cause}.")
            raise Unavailable(f"{problem} Check its disk; the call can be repeated.") from error
        if is_damage(error):
            raise DamagedStore(store, cause) from error
        raise
