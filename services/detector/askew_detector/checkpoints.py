"""What the detector needs in order to start again exactly where it was."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from sqlite_utils import Database

from askew.runtime.embedded import EmbeddedStore
from askew.v1.storage_pb2 import Activation, Checkpoint


class Checkpoints(Protocol):
    def load(self) -> tuple[Checkpoint | None, list[Activation]]:
        """Return the last checkpoint, and the activations since, in order."""

    def version(self, sha256: str) -> bytes:
        """Return a version that the checkpoint or an activation names."""

    def keep(self, versions: Mapping[str, bytes]) -> None:
        """Make versions durable, by hash. Their activation must follow before the next `save`."""

    def activate(self, activation: Activation) -> None:
        """Make an activation durable."""

    def save(self, checkpoint: Checkpoint) -> None:
        """Replace the checkpoint, and drop the activations and versions that are no longer needed."""

    def close(self) -> None: ...


def versions_named(checkpoint: Checkpoint, activations: Sequence[Activation]) -> set[str]:
    needed = {one.sha256 for monitor in checkpoint.monitors for one in monitor.deployments}
    needed |= {one.sha256 for activation in activations for one in activation.deployments}
    needed |= {monitor.companion.deployment.sha256 for monitor in checkpoint.monitors}
    return needed | {one.deployment.sha256 for activation in activations for one in activation.companions}


def _create(database: Database) -> None:
    database.table("checkpoint").create({"id": int, "data": bytes}, pk="id")
    database.table("activations").create({"number": int, "data": bytes}, pk="number")
    database.table("versions").create({"sha256": str, "data": bytes}, pk="sha256")


class SqliteCheckpoints:
    def __init__(self, path: Path) -> None:
        self._store = EmbeddedStore(path, [_create])

    def load(self) -> tuple[Checkpoint | None, list[Activation]]:
        with self._store.transaction() as database:
            saved = [Checkpoint.FromString(row["data"]) for row in database.table("checkpoint").rows]
            return saved[0] if saved else None, _activations(database)

    def version(self, sha256: str) -> bytes:
        with self._store.transaction() as database:
            return bytes(database.table("versions").get(sha256)["data"])

    def keep(self, versions: Mapping[str, bytes]) -> None:
        with self._store.transaction() as database:
            for sha256, data in versions.items():
                added = database.execute("INSERT OR IGNORE INTO versions VALUES (?, zeroblob(?))", [sha256, len(data)])
                if added.rowcount and added.lastrowid:
                    # Passed as a parameter, a large version would be copied twice.
                    with database.conn.blobopen("versions", "data", added.lastrowid) as blob:
                        blob.write(data)

    def activate(self, activation: Activation) -> None:
        with self._store.transaction() as database:
            database.execute(
                "INSERT INTO activations VALUES (?, ?)", [activation.number, activation.SerializeToString()]
            )

    def save(self, checkpoint: Checkpoint) -> None:
        data = checkpoint.SerializeToString()
        with self._store.transaction() as database:
            database.execute("REPLACE INTO checkpoint VALUES (1, ?)", [data])
            database.execute("DELETE FROM activations WHERE number <= ?", [checkpoint.activation])
            needed = versions_named(checkpoint, _activations(database))
            stored = database.execute("SELECT sha256 FROM versions").fetchall()
            database.conn.executemany(
                "DELETE FROM versions WHERE sha256 = ?", [row for row in stored if row[0] not in needed]
            )

    def close(self) -> None:
        self._store.close()


def _activations(database: Database) -> list[Activation]:
    return [Activation.FromString(row["data"]) for row in database.table("activations").rows_where(order_by="number")]
