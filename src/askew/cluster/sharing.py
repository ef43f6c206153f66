"""Shares pieces of work evenly among the replicas that live. Each replica decides for itself, from the board."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from askew.cluster.board import Board
from askew.cluster.postgres import Postgres
from askew.errors import AskewError, Unavailable
from askew.runtime.service import Service
from askew.v1.cluster_pb2 import Lease

log = logging.getLogger(__name__)

# Work that is free for this long is taken even by a replica that has its share.
_UNWANTED_SECONDS = 3.0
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
        self._lock = threading.Lock()

    def balance(self, pools: Mapping[str, str]) -> None:
        """`pools` names each piece's pool. Each pool is spread by itself, in runs of neighbours."""
        with self._lock:
            self._drop_lost()
            self._board.require_fresh()
            by_pool = defaultdict(list)
            for key, pool in pools.items():
                by_pool[pool].append(key)
            for key in self.held.keys() - pools.keys():
                self._release(key)
            self.faults = {key: fault for key, fault in self.faults.items() if key in pools}
            for keys in by_pool.values():
                self._spread(keys)

    def leave(self) -> None:
        with self._lock:
            with suppress(AskewError):
                self._board.require_fresh()
                self._drop_lost()
                for key in list(self.held):
                    self._release(key)
            for key in list(self.held):
                self._drop(key)

    def _spread(self, keys: Sequence[str]) -> None:
        me, now = self._board.id, time.monotonic()
        loads = Counter(dict.fromkeys([*self._board.replicas(), me], 0))
        free = []
        for key in keys:
            owner = self._board.lease(key)[1].owner
            if owner in loads and (owner != me or key in self.held):
                loads[owner] += 1
                self._free_since.pop(key, None)
                self.faults.pop(key, None)
            elif now >= self._paused_until.get(key, 0):
                free.append(key)
        least, most = len(keys) // len(loads), -(-len(keys) // len(loads))
        # Each begins at a place of its own, so that replicas seldom want the same piece.
        first = len(free) * sorted(loads).index(me) // len(loads)
        for key in free[first:] + free[:first]:
            unwanted = now - self._free_since.setdefault(key, now) > _UNWANTED_SECONDS
            if unwanted or loads[me] < least or loads[me] == min(loads.values()):
                loads[me] += self._take(key)
        mine = [key for key in keys if key in self.held]
        keep = most if free or min(loads.values()) >= least else least
        for key in mine[keep:] if not free else ():
            self._release(key)

    def _take(self, key: str) -> bool:
        revision, lease = self._board.lease(key)
        if lease.owner != self._board.id and lease.owner in self._board.replicas():
            return False
        # The time is read after the lease, so a later owner always has a higher epoch.
        lease = Lease(owner=self._board.id, epoch=max(self._postgres.now(), lease.epoch + 1), unit=lease.unit)
        if not (taken := self._board.swap(key, revision, lease)):
            return False
        tenure = Tenure(self._board, self._postgres, key, taken, lease)
        try:
            self.held = self.held | {key: self._open(tenure)}
        except Unavailable:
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
