"""Shares pieces of work evenly among the replicas that live. Each works out the same plan from the board."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from askew.cluster.board import Board
from askew.cluster.homes import Kind, homes_of
from askew.cluster.postgres import Postgres
from askew.errors import AskewError, Unavailable
from askew.runtime.service import Service
from askew.v1.cluster_pb2 import Lease

log = logging.getLogger(__name__)

# Work that is free for this long is taken by a replica that it is not meant for, and offered again after a while.
_UNWANTED_SECONDS, _FOSTER_SECONDS = 3.0, 30.0
# Work that has hit a fault is left to the others for this long.
_FAULT_PAUSE_SECONDS = 10.0


class Tenure:
    """A lease in this replica's hands, and the claim on PostgreSQL that goes with it."""

    def __init__(self, board: Board, postgres: Postgres, key: str, revision: int, lease: Lease) -> None:
        self._board, self.key, self._revision, self.lease = board, key, revision, lease
        self.claim = postgres.claim(f"{board.service} {key}", lease.epoch, board.address)
        self.lost, self._committing = self.claim.lost, threading.Lock()

    def commit(self, change: Callable[[Lease], object]) -> None:
        """Change the lease, unless anyone else has. After a failure nothing more can be committed."""
        with self._committing:
            self.claim.require()
            change(lease := Lease.FromString(self.lease.SerializeToString()))
            revision = None
            try:
                revision = self._board.swap(self.key, self._revision, lease)
            finally:
                if revision is None:
                    self.lost.set()
            self.claim.require()
            self._revision, self.lease = revision or 0, lease


class Work(Protocol):
    @property
    def term(self) -> Service:
        """What runs for it. This is closed when the lease is given up or lost."""

    @property
    def calls(self) -> Any:
        """The servicer that answers for it."""

    def settle(self) -> None:
        """Stop, and save what makes the next owner's start quick."""


Held = TypeVar("Held", bound=Work)


class Sharing(Generic[Held]):
    def __init__(self, board: Board, postgres: Postgres, open: Callable[[Tenure], Held]) -> None:
        self._board, self._postgres, self._open = board, postgres, open
        self._tenures: dict[str, Tenure] = {}
        # It is replaced whole, because readers take no lock.
        self.held: dict[str, Held] = {}
        self.faults: dict[str, str] = {}
        self._free_since: dict[str, float] = {}
        self._paused_until: dict[str, float] = {}
        self._kept_until: dict[str, float] = {}
        self._lock = threading.Lock()

    def balance(self, pools: Mapping[str, Kind]) -> None:
        with self._lock:
            self._drop_lost()
            self._board.require_fresh()
            me, workers = self._board.id, self._board.workers()
            homes = homes_of(pools, workers)
            self.faults = {key: fault for key, fault in self.faults.items() if key in pools}
            for key, home in homes.items():
                self._take_if_free(key, workers, is_home=home == me)
            for key in list(self.held):
                if homes.get(key) != me and time.monotonic() >= self._kept_until.get(key, 0):
                    self._release(key)

    def leave(self) -> None:
        with self._lock:
            with suppress(AskewError):
                self._board.require_fresh()
                self._drop_lost()
                for key in list(self.held):
                    self._release(key)
            for key in list(self.held):
                self._drop(key)

    def _take_if_free(self, key: str, workers: Sequence[str], *, is_home: bool) -> None:
        owner, now = self._board.lease(key)[1].owner, time.monotonic()
        if owner in workers and (owner != self._board.id or key in self.held):
            self._free_since.pop(key, None)
            self.faults.pop(key, None)
        elif now >= self._paused_until.get(key, 0):
            if is_home:
                self._take(key)
            elif now - self._free_since.setdefault(key, now) > _UNWANTED_SECONDS and self._take(key):
                self._kept_until[key] = now + _FOSTER_SECONDS

    def _take(self, key: str) -> bool:
        revision, lease = self._board.lease(key)
        if lease.owner != self._board.id and lease.owner in self._board.workers():
            return False
        # The time is read after the lease, so a later owner always has a higher epoch.
        lease = Lease(owner=self._board.id, epoch=max(self._postgres.now(), lease.epoch + 1), unit=lease.unit)
        if not (taken := self._board.swap(key, revision, lease)):
            return False
        try:
            tenure = Tenure(self._board, self._postgres, key, taken, lease)
            self.held = self.held | {key: self._open(tenure)}
        except Unavailable as error:
            self.faults[key] = str(error)
            raise
        except Exception as error:
            log.error("Cannot take over %s: %s", key, error, exc_info=not isinstance(error, AskewError))
            self._set_aside(key, str(error))
            return False
        self._tenures[key] = tenure
        self._free_since.pop(key, None)
        return True

    def _release(self, key: str) -> None:
        try:
            self.held[key].settle()
            self._tenures[key].commit(_vacate)
        finally:
            self._drop(key)

    def _drop_lost(self) -> None:
        for key, tenure in list(self._tenures.items()):
            if tenure.lost.is_set() or self._board.lease(key)[1].epoch != tenure.lease.epoch:
                fault = self.held[key].term.fault
                self._drop(key)
                if fault:
                    self._set_aside(key, fault)

    def _set_aside(self, key: str, fault: str) -> None:
        self.faults[key], self._paused_until[key] = fault, time.monotonic() + _FAULT_PAUSE_SECONDS
        revision, lease = self._board.lease(key)
        if lease.owner == self._board.id:
            self._board.swap(key, revision, Lease(epoch=lease.epoch, unit=lease.unit))

    def _drop(self, key: str) -> None:
        work, self.held = self.held[key], {other: one for other, one in self.held.items() if other != key}
        self._tenures.pop(key).lost.set()
        work.term.close()


def _vacate(lease: Lease) -> None:
    lease.ClearField("owner")
