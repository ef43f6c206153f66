"""The replicas of one service and their leases, as this replica last saw them."""

import threading
import time
import uuid
from dataclasses import dataclass

from askew.cluster.jetstream import JetStream
from askew.cluster.keys import Keys
from askew.errors import Unavailable
from askew.v1.cluster_pb2 import Heartbeat, Lease

BEAT_SECONDS = 1.0
LOOK_SECONDS = 0.5
# A replica that is silent for this long has lost its leases. No clocks are compared: each reader times the silence.
LEASE_SECONDS = 6.0
# What was read longer ago than this is not acted on.
_FRESH_SECONDS = 3.0
_REPLICA, _LEASE = "replica.", "lease."


@dataclass
class _Replica:
    address: str
    heard_at: float
    unfit: bool


class Board:
    """With no address it only watches."""

    def __init__(self, jetstream: JetStream, service: str, address: str = "") -> None:
        self.id, self.address, self.service = uuid.uuid4().hex, address, service
        self._keys, self._lock, self._looking = Keys(jetstream, service), threading.Lock(), threading.Lock()
        self._replicas: dict[str, _Replica] = {}
        self._leases: dict[str, tuple[int, Lease]] = {}
        self._fit_at = self._fit_since = time.monotonic()
        # Set when a lease gets another owner, or is new.
        self.changed = threading.Event()
        self._seen, self._looked_at, self._trouble = 0, 0.0, "This replica has not reached NATS yet."

    def note_fit(self) -> None:
        """Call this every second that PostgreSQL answers."""
        now = time.monotonic()
        self._fit_since = now if now - self._fit_at > _FRESH_SECONDS else self._fit_since
        self._fit_at = now

    def beat(self, *, gone: bool = False) -> None:
        beat = Heartbeat(address=self.address, gone=gone, unfit=time.monotonic() - self._fit_at > LEASE_SECONDS)
        self._keys.put(_REPLICA + self.id, beat.SerializeToString())

    def look(self) -> None:
        with self._looking:
            began = time.monotonic()
            try:
                changes = self._keys.changes(self._seen)
            except Unavailable as error:
                self._trouble = str(error)
                raise
            for id in self._take_in(changes, began):
                self._keys.forget(_REPLICA + id)

    def require_fresh(self) -> None:
        if time.monotonic() - self._looked_at > _FRESH_SECONDS:
            raise Unavailable(self._trouble or "NATS is slow to answer. The call can be repeated.")

    def replicas(self) -> dict[str, str]:
        """Give the addresses of those that live, by id."""
        with self._lock:
            return {id: one.address for id, one in self._replicas.items()}

    def workers(self) -> list[str]:
        """List the ids of those that should have work, this one included, in an order that all agree on."""
        # When PostgreSQL comes back, the others have yet to say that they reach it too.
        may_judge = self._fit_at - self._fit_since > _FRESH_SECONDS
        with self._lock:
            fit = {id: one.address for id, one in self._replicas.items() if not (one.unfit and may_judge)}
        fit[self.id] = self.address
        return sorted(fit, key=fit.__getitem__)

    def leases(self) -> dict[str, Lease]:
        with self._lock:
            return {key: lease for key, (_, lease) in self._leases.items()}

    def lease(self, key: str) -> tuple[int, Lease]:
        """Give its revision too."""
        with self._lock:
            return self._leases.get(key, (0, Lease()))

    def owner_address(self, key: str) -> str | None:
        return self.replicas().get(self.lease(key)[1].owner)

    def swap(self, key: str, revision: int, lease: Lease) -> int | None:
        """Replace a lease that has not changed since that revision, and return its new one."""
        lease.nonce = uuid.uuid4().bytes
        if new := self._keys.swap(_LEASE + key, lease.SerializeToString(), revision):
            with self._lock:
                self._note(key, new, lease)
        return new

    def _take_in(self, changes: list[tuple[str, int, bytes]], began: float) -> list[str]:
        """Return the replicas that have fallen silent."""
        now = time.monotonic()
        with self._lock:
            # While NATS could not be read, it probably could not be written either.
            if now - self._looked_at > _FRESH_SECONDS:
                for replica in self._replicas.values():
                    replica.heard_at = now
            for key, self._seen, value in changes:
                if key.startswith(_LEASE):
                    self._note(key.removeprefix(_LEASE), self._seen, Lease.FromString(value))
                elif (beat := Heartbeat.FromString(value)).gone:
                    self._replicas.pop(key.removeprefix(_REPLICA), None)
                else:
                    self._replicas[key.removeprefix(_REPLICA)] = _Replica(beat.address, now, beat.unfit)
            # One that has this address is an earlier life of this replica.
            silent = [
                id
                for id, one in self._replicas.items()
                if id != self.id and (began - one.heard_at > LEASE_SECONDS or one.address == self.address)
            ]
            for id in silent:
                del self._replicas[id]
            self._looked_at, self._trouble = began, ""
        return silent

    def _note(self, key: str, revision: int, lease: Lease) -> None:
        known, old = self._leases.get(key, (0, Lease()))
        if revision > known:
            self._leases[key] = revision, lease
            if not lease.owner or lease.owner != old.owner:
                self.changed.set()
