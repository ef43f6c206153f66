"""Backups of the embedded form: a folder of the services' files as of one instant, and a list of their hashes."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from askew.data.time import SECOND, format_time
from askew.data.words import counted
from askew.errors import InvalidInput, TooNew, suggest
from askew.runtime.checksums import CHECKSUM, is_intact
from askew.runtime.migrations import DamagedStore, storage_errors
from askew.runtime.settings import SERVICES
from askew.runtime.snapshots import snapshots_of

BACKUP_FORMAT = 1
_MANIFEST = "manifest.json"
_BUSIEST, _SERIES = "ingest/log.db", "ingest/history.db"


@dataclass(frozen=True)
class File:
    name: str
    size: int
    sha256: str

    @classmethod
    def at(cls, folder: Path, name: str) -> "File":
        with (folder / name).open("rb") as file:
            return cls(name, os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha256").hexdigest())


@dataclass(frozen=True)
class Manifest:
    format: int
    taken: str
    files: list[File]


def back_up(data: Sequence[Path], out: Path) -> tuple[Manifest, list[str]]:
    """Also return warnings of rows that were damaged already. They are no reason to go without a backup."""
    with _file_errors():
        files = _stores_in(data)
        _require_absent(out)
        names = sorted(files, key=lambda name: name == _BUSIEST)
        with _draft_in(out.parent) as draft:
            with snapshots_of([files[name] for name in names]) as snapshots:
                taken = format_time(time.time_ns() // SECOND * SECOND)
                for name, snapshot in zip(names, snapshots, strict=True):
                    with storage_errors(out / name), closing(sqlite3.connect(_new_file(draft / name))) as copy:
                        snapshot.backup(copy)
                        # The service's journal grows for as long as the snapshot lasts.
                        snapshot.rollback()
                        copy.execute("PRAGMA journal_mode = DELETE")
            warnings = [warning for name in names for warning in _verify(draft / name, files[name])]
            manifest = Manifest(BACKUP_FORMAT, taken, [File.at(draft, name) for name in sorted(names)])
            _new_file(draft / _MANIFEST).write_text(json.dumps(asdict(manifest), indent=2))
            _publish(draft, out)
    return manifest, warnings


def restore(backup: Path, data: Path, services: Sequence[str]) -> Manifest:
    for service in services:
        if service not in SERVICES:
            raise InvalidInput(f"There is no service {service!r} that stores anything. {suggest(service, SERVICES)}")
    with _file_errors():
        manifest = _manifest_of(backup)
        for service in services:
            _require_absent(data / service)
        with _draft_in(data) as draft:
            for file in manifest.files:
                if Path(file.name).parent.name in services:
                    shutil.copyfile(backup / file.name, _new_file(draft / file.name))
                    if File.at(draft, file.name) != file:
                        raise InvalidInput(
                            f"{backup / file.name} has changed since it was backed up. Use another copy."
                        )
            if "ingest" in services:
                _void_handles(draft / _SERIES)
            for service in dict.fromkeys(services):
                _new_file(draft / service / "lock")
                _flush(draft / service)
            for service in dict.fromkeys(services):
                _publish(draft / service, data / service)
    return manifest


def _stores_in(data: Sequence[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for service in SERVICES:
        # Unlike a glob, this says so if the folder may not be read.
        folders = [one / service for one in dict.fromkeys(data) if (one / service).is_dir()]
        found = [path for folder in folders for path in folder.iterdir() if path.suffix == ".db"]
        if not found:
            raise InvalidInput(
                f"There is no data of the {service} service in {' or '.join(map(str, data))}. Give the --data of "
                "`askew serve`. A cluster is backed up with the tools of PostgreSQL and NATS."
            )
        if len({path.parent for path in found}) > 1:
            raise InvalidInput(f"More than one --data has a folder of the {service} service. Give only the one in use.")
        files |= {f"{service}/{path.name}": path for path in found}
    return files


def _verify(copy: Path, source: Path) -> Iterator[str]:
    with storage_errors(source), closing(sqlite3.connect(copy)) as database:
        if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise DamagedStore(source, verdict)
        summed = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = ?"
        for (table,) in database.execute(summed, [CHECKSUM]).fetchall():
            rows = database.execute(f'SELECT * FROM "{table}"')
            columns = [column[0] for column in rows.description]
            if damaged := sum(not is_intact(dict(zip(columns, row, strict=True))) for row in rows):
                yield f"{source} has {counted(damaged, 'damaged row')} in {table}, as has the backup. Keep older ones."


def _manifest_of(backup: Path) -> Manifest:
    try:
        listed = json.loads((backup / _MANIFEST).read_bytes())
        if listed["format"] > BACKUP_FORMAT:
            raise TooNew(backup, listed["format"], BACKUP_FORMAT)
        manifest = Manifest(listed["format"], listed["taken"], [File(**file) for file in listed["files"]])
        owners = {re.sub(r"/\w+\.db\Z", "/", file.name) for file in manifest.files}
        if owners == {f"{service}/" for service in SERVICES}:
            return manifest
    except TooNew:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError, RecursionError):
        pass
    raise InvalidInput(
        f"{backup} is not a backup: it has no sound {_MANIFEST}. Give a folder that `askew backup` made."
    )


def _void_handles(history: Path) -> None:
    """A writer may hold handles from after the backup, which would now come to mean other series."""
    with storage_errors(history), closing(sqlite3.connect(history)) as database, database:
        (old,) = database.execute("SELECT id FROM store").fetchone()
        database.execute("UPDATE store SET id = ?", [f"{old.partition('.')[0]}.{uuid.uuid4().hex[:8]}"])


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise InvalidInput(f"{path} exists, and is left as it is. Choose another place, or move it away.")


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".askew-unfinished-", dir=folder) as draft:
        yield Path(draft)


def _new_file(path: Path) -> Path:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    return path


def _publish(draft: Path, final: Path) -> None:
    """Renaming fails if anything but an empty folder has taken the name meanwhile."""
    _flush(draft)
    draft.rename(final)
    _sync(final.parent)


def _flush(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        _sync(path)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Askew's own Unavailable is an OSError too.
        if error.errno is None:
            raise
        raise InvalidInput(f"Cannot use {error.filename or 'the disk'}: {error.strerror}.") from None
