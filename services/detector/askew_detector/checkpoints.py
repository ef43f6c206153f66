"""What the detector needs in order to start again exactly where it was."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from sqlite_utils import Database

from askew.runtime.checksums import CHECKSUM, checksummed, is_intact
from askew.runtime.embedded import EmbeddedStore
from askew.runtime.migrations import DamagedStore
from askew.runtime.salvage import open_salvaging
from askew.v1.modeler_pb2 import Deployment
from askew.v1.storage_pb2 import Activation, Checkpoint
from askew_detector.bookmark import Bookmark


class Checkpoints(Protocol):
    def load(self) -> tuple[Checkpoint | None, list[Activation]]:
        """Return the last checkpoint, and the activations since, in order."""

    def version(self, sha256: str) -> bytes:
        """Return a version that the checkpoint or an activation names."""

    def keep(self, versions: Mapping[str, bytes]) -> None:
        """Make versions durable, by hash. A `save` before their activation drops them."""

    def activate(self, activation: Activation) -> None:
        """Make an activation durable."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Make this the last checkpoint, and drop the activations and versions that are no longer needed."""

    def note_judged(self, offset: int) -> None:
        """Note how far the engine has come. It need not be durable, and never fails."""

    def judged_through(self) -> int:
        """Give an offset that the last run had reached: the last that it noted, where that is known."""

    def close(self) -> None: ...


def deployments_named(checkpoint: Checkpoint, activations: Sequence[Activation]) -> Iterator[Deployment]:
    for monitor in checkpoint.monitors:
        yield from (*monitor.deployments, monitor.companion.deployment)
    for activation in activations:
        yield from (*activation.deployments, *(one.deployment for one in activation.companions))


def versions_named(checkpoint: Checkpoint, activations: Sequence[Activation]) -> set[str]:
    return {one.sha256 for one in deployments_named(checkpoint, activations)}


_TABLES = ("checkpoints", "activations", "versions")
_NAMED = " UNION ".join(f"SELECT value FROM {table}, json_each({table}.versions)" for table in _TABLES[:2])


def _create(database: Database) -> None:
    shared = {"versions": str, CHECKSUM: int, "data": bytes}
    database.table("checkpoints").create({"id": int, "log_offset": int, "activation": int} | shared, pk="id")
    database.table("activations").create({"number": int} | shared, pk="number")
    database.table("versions").create({"sha256": str, "data": bytes}, pk="sha256")


class SqliteCheckpoints:
    """It keeps the checkpoint before the last too, with all that is needed to go on from that one."""

    def __init__(self, path: Path) -> None:
        """Whatever is damaged goes, and `losses` says what that was."""
        self._store, was_damaged = open_salvaging(path, [_create], _copy_readable)
        self.losses = [f"the file {path.name}"] * was_damaged
        with self._store.transaction() as database:
            self._drop_damaged(database)
        self._judged = Bookmark(path.with_name("judged"))
        self.note_judged, self.judged_through = self._judged.write, self._judged.read

    @property
    def needless_through(self) -> int:
        """The log up to here is not needed, even if the last checkpoint proves to be damaged."""
        with self._store.transaction() as database:
            return _before_last(database, "log_offset")

    def load(self) -> tuple[Checkpoint | None, list[Activation]]:
        with self._store.transaction() as database:
            last = database.execute("SELECT data FROM checkpoints ORDER BY id DESC LIMIT 1").fetchone()
            saved = Checkpoint.FromString(last[0]) if last else None
            query = "SELECT data FROM activations WHERE number > ? ORDER BY number"
            return saved, [Activation.FromString(row[0]) for row in database.execute(query, [_activated(database)])]

    def version(self, sha256: str) -> bytes:
        with self._store.transaction() as database:
            row = database.execute("SELECT data FROM versions WHERE sha256 = ?", [sha256]).fetchone()
        return bytes(row[0]) if row else b""

    def damaged_versions(self) -> list[Deployment]:
        """Remove those that are needed and do not match their hashes, so that `keep` can put them back."""
        saved, activations = self.load()
        needed = {one.sha256: one for one in deployments_named(saved or Checkpoint(), activations) if one.version}
        damaged = [sha256 for sha256 in needed if hashlib.sha256(self.version(sha256)).hexdigest() != sha256]
        with self._store.transaction() as database:
            database.conn.executemany("DELETE FROM versions WHERE sha256 = ?", [[sha256] for sha256 in damaged])
        return [needed[sha256] for sha256 in damaged]

    def keep(self, versions: Mapping[str, bytes]) -> None:
        with self._store.transaction() as database:
            for sha256, data in versions.items():
                if not database.execute("SELECT 1 FROM versions WHERE sha256 = ?", [sha256]).fetchone():
                    _insert(database, "versions", {"sha256": sha256, "data": data})

    def activate(self, activation: Activation) -> None:
        row = _row_of(activation, versions_named(Checkpoint(), [activation]), number=activation.number)
        with self._store.transaction() as database:
            _insert(database, "activations", row)

    def save(self, checkpoint: Checkpoint) -> None:
        place = {"log_offset": checkpoint.offset, "activation": checkpoint.activation}
        row = _row_of(checkpoint, versions_named(checkpoint, []), **place)
        with self._store.transaction() as database:
            database.execute("DELETE FROM checkpoints WHERE id < (SELECT max(id) FROM checkpoints)")
            _insert(database, "checkpoints", row)
            database.execute("DELETE FROM activations WHERE number <= ?", [_before_last(database, "activation")])
            database.execute(f"DELETE FROM versions WHERE sha256 NOT IN ({_NAMED})")

    def forget(self) -> None:
        with self._store.transaction() as database:
            for table in _TABLES:
                database.execute(f"DELETE FROM {table}")

    def close(self) -> None:
        self._store.close()
        self._judged.close()

    def _drop_damaged(self, database: Database) -> None:
        for table in _TABLES[:2]:
            rows = database.query(f"SELECT rowid AS place, {CHECKSUM}, data FROM {table}")
            for place in [row["place"] for row in rows if not is_intact(row)]:
                database.execute(f"DELETE FROM {table} WHERE rowid = ?", [place])
                self.losses.append("a checkpoint" if table == "checkpoints" else "the record of a change of versions")
        # An activation means nothing without those before it. The modeler will ask for its changes again.
        numbers = {number for (number,) in database.execute("SELECT number FROM activations")}
        missing = _activated(database) + 1
        while missing in numbers:
            missing += 1
        database.execute("DELETE FROM activations WHERE number > ?", [missing])


def _row_of(message: Checkpoint | Activation, versions: set[str], **columns: int) -> dict[str, Any]:
    return checksummed({**columns, "versions": json.dumps(sorted(versions)), "data": message.SerializeToString()})


def _insert(database: Database, table: str, row: Mapping[str, Any]) -> None:
    """Passed as a parameter, large data would be copied twice."""
    marks = ", ".join("zeroblob(:data)" if name == "data" else f":{name}" for name in row)
    added = database.execute(
        f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", {**row, "data": len(row["data"])}
    )
    with database.conn.blobopen(table, "data", added.lastrowid or 0) as blob:
        blob.write(row["data"])


def _activated(database: Database) -> int:
    return int(database.execute("SELECT coalesce(max(activation), 0) FROM checkpoints").fetchone()[0])


def _before_last(database: Database, column: str) -> int:
    row = database.execute(f"SELECT {column} FROM checkpoints ORDER BY id DESC LIMIT 1 OFFSET 1").fetchone()
    return int(row[0]) if row else 0


def _copy_readable(old: EmbeddedStore, new: EmbeddedStore) -> None:
    for table in _TABLES:
        with suppress(DamagedStore):
            with old.transaction() as database:
                places = database.execute(f"SELECT rowid FROM {table}").fetchall()
            for place in places:
                with suppress(DamagedStore), old.transaction() as source, new.transaction() as target:
                    row = next(source.query(f"SELECT * FROM {table} WHERE rowid = ?", place))
                    if isinstance(row["data"], bytes):
                        _insert(target, table, row)
