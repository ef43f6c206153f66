"""Checkpoints as objects in NATS. One counts once the lease names it, so a former owner can commit none."""

from collections.abc import Mapping

from askew.cluster.objects import Objects
from askew.cluster.sharing import Tenure
from askew.v1.cluster_pb2 import Lease, UnitRecord
from askew.v1.storage_pb2 import Activation, Checkpoint
from askew_detector.checkpoints import versions_named


def objects_of(record: UnitRecord) -> set[str]:
    return {record.checkpoint, *record.activations.values(), *record.versions.values()} - {""}


def copy_of(record: UnitRecord, objects: Objects) -> UnitRecord:
    """Each lease has objects of its own, so that it can remove them without asking."""
    return UnitRecord(
        name=record.name,
        partitions=record.partitions,
        offset=record.offset,
        checkpoint=objects.add(objects.get(record.checkpoint)),
        activations={number: objects.add(objects.get(name)) for number, name in record.activations.items()},
        versions={sha256: objects.add(objects.get(name)) for sha256, name in record.versions.items()},
    )


class LeasedCheckpoints:
    def __init__(self, tenure: Tenure, objects: Objects) -> None:
        self._tenure, self._objects = tenure, objects
        # Stored, and named by the lease only with their activation.
        self._kept: dict[str, str] = {}

    def load(self) -> tuple[Checkpoint | None, list[Activation]]:
        name = self._tenure.lease.unit.checkpoint
        return Checkpoint.FromString(self._objects.get(name)) if name else None, self._activations_after(0)

    def version(self, sha256: str) -> bytes:
        name = self._tenure.lease.unit.versions.get(sha256)
        return self._objects.get(name) if name else b""

    def keep(self, versions: Mapping[str, bytes]) -> None:
        known = self._tenure.lease.unit.versions
        self._kept = {sha256: self._objects.add(data) for sha256, data in versions.items() if sha256 not in known}

    def activate(self, activation: Activation) -> None:
        name = self._objects.add(activation.SerializeToString())

        def add(lease: Lease) -> None:
            lease.unit.activations[activation.number] = name
            lease.unit.versions.update(self._kept)
            if not lease.unit.HasField("offset"):
                lease.unit.offset = activation.after_offset

        self._tenure.commit(add)
        self._kept = {}

    def save(self, checkpoint: Checkpoint) -> None:
        old, later = self._tenure.lease.unit, self._activations_after(checkpoint.activation)
        needed = versions_named(checkpoint, later)
        new = UnitRecord(
            name=old.name,
            shard=old.shard,
            shards=old.shards,
            partitions=old.partitions,
            offset=checkpoint.offset if checkpoint.monitors or checkpoint.rules or later else None,
            checkpoint=self._objects.add(checkpoint.SerializeToString()),
            activations={one.number: old.activations[one.number] for one in later},
            versions={sha256: name for sha256, name in old.versions.items() if sha256 in needed},
        )
        self._tenure.commit(lambda lease: lease.unit.CopyFrom(new))
        self._objects.remove(objects_of(old) - objects_of(new))

    def note_judged(self, offset: int) -> None:
        """A new owner replays up to the present, which no former one can have passed."""

    def judged_through(self) -> int:
        return 0

    def close(self) -> None:
        """The connection belongs to the whole process."""

    def _activations_after(self, number: int) -> list[Activation]:
        named = sorted(self._tenure.lease.unit.activations.items())
        return [Activation.FromString(self._objects.get(name)) for own, name in named if own > number]
