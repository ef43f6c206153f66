"""Replacing a SQLite file whose structures are broken. Wherever that is cut short, the next opening finishes it."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from sqlite_utils import Database

from askew.runtime.embedded import EmbeddedStore
from askew.runtime.migrations import DamagedStore

# The file itself comes last, so that it says whether a move is through.
_PARTS = ("-shm", "-wal", "")


def open_salvaging(
    path: Path, migrations: Sequence[Callable[[Database], None]], copy: Callable[[EmbeddedStore, EmbeddedStore], None]
) -> tuple[EmbeddedStore, bool]:
    """Also say whether it was damaged. Then it is put aside, and `copy` fills a new one from it."""
    draft, aside = path.with_suffix(".rebuilt"), path.with_suffix(".damaged")
    if path.exists() or not draft.exists():
        with suppress(DamagedStore):
            return EmbeddedStore(path, migrations, verify=True), False
        _remove(draft)
        new = EmbeddedStore(draft, migrations)
        with closing(new), suppress(DamagedStore), closing(EmbeddedStore(path, migrations)) as old:
            copy(old, new)
        _remove(aside)
        _move(path, aside)
    _move(draft, path)
    return EmbeddedStore(path, migrations), True


def _remove(path: Path) -> None:
    for part in _PARTS:
        Path(f"{path}{part}").unlink(missing_ok=True)


def _move(path: Path, to: Path) -> None:
    for part in _PARTS:
        with suppress(FileNotFoundError):
            Path(f"{path}{part}").rename(f"{to}{part}")
