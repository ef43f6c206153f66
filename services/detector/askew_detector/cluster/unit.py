"""One monitor or rule, or one shard of it, in the hands of this replica."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from askew.cluster.board import Board
from askew.cluster.jetstream import LostObject
from askew.cluster.objects import Objects
from askew.cluster.partitions import offset_at
from askew.cluster.postgres import Postgres
from askew.cluster.sharing import Tenure
from askew.errors import AskewError, Unavailable
from askew.runtime.database import Database
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.v1.cluster_pb2 import Lease
from askew.v1.modeler_pb2 import SyncDeploymentsRequest, SyncDeploymentsResponse
from askew.windows.shard import Shard
from askew_detector.cluster.checkpoints import LeasedCheckpoints, copy_of, objects_of
from askew_detector.cluster.findings import SharedLeads, UnitFindings
from askew_detector.cluster.lanes import LaneArrival, Partitions
from askew_detector.cluster.leases import key_of
from askew_detector.cluster.pipeline import UnitPipeline, UnitScores
from askew_detector.deployer import Deployer
from askew_detector.expiry import Expiry
from askew_detector.recovery import ending_of
from askew_detector.servicer import Detector
from askew_detector.upkeep import Upkeep
from askew_detector.warmer import Warmer

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_IDLE_LOOK_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Commons:
    """What all units of a replica share."""

    service: Service
    postgres: Postgres
    board: Board
    objects: Objects
    databases: dict[str, Database]
    leads: SharedLeads
    ingest: Peer
    modeler: Peer
    partition_count: int
    shard_groups: int
    expiry: Expiry


class Unit:
    """A rule that reads findings runs its own silent copy of each monitor and rule that makes them."""

    def __init__(self, commons: Commons, tenure: Tenure) -> None:
        self._commons, self._tenure, record = commons, tenure, tenure.lease.unit
        self.name, self.shard, self.shards = record.name, record.shard, record.shards
        self.term = Service(commons.service.settings, tenure.lost)
        stores = {
            name: database.through(commons.postgres.store(name, tenure.claim, in_turn=name != "scores"))
            for name, database in commons.databases.items()
        }
        until = offset_at(commons.postgres.now())
        findings = UnitFindings(stores["findings"], self.name, self.shard, until, commons.leads)
        unheard = UnitFindings(stores["shadow"], self.name, self.shard, until, None)
        shard = Shard(self.name, self.shard, self.shards) if self.shards > 1 else None
        self._scores = UnitScores(stores["scores"], self.name, tenure.key, shard)
        checkpoints = LeasedCheckpoints(tenure, commons.objects)
        load = partial(UnitPipeline, checkpoints, findings, unheard, self._scores, shard, commons.partition_count)
        try:
            self.pipeline = load()
        except LostObject:
            self._forget_state(findings, until)
            self.pipeline = load()
        monitors = self.pipeline.engine.monitors
        findings.specs = lambda: {name: monitor.spec for name, monitor in monitors.items() if name == self.name}
        self.calls = Detector(self.pipeline, findings, unheard, self._scores)
        self.deployer = Deployer(self.pipeline, commons.modeler)
        self._warmer = Warmer(self.pipeline, commons.ingest, findings, self.term.stopping)
        self._upkeep = Upkeep(self.pipeline, self._scores, commons.expiry)
        # Checkpoints must be saved in the order in which they were taken, and none after the last.
        self._changing = threading.Lock()
        self._next_idle_look = time.monotonic() + _IDLE_LOOK_SECONDS

    @property
    def partitions(self) -> Partitions:
        return () if self.pipeline.is_halted or self.term.stopping.is_set() else self.pipeline.partitions

    @property
    def metrics(self) -> frozenset[str]:
        return self.pipeline.metrics

    @property
    def offset(self) -> int:
        return self.pipeline.offset

    @property
    def version(self) -> int | None:
        """The one in force, unless it runs nothing."""
        if monitor := self.pipeline.engine.monitors.get(self.name):
            return monitor.judges[-1].deployment.version
        rule = self.pipeline.engine.rules.get(self.name)
        return rule.deployment.version if rule else None

    def take(self, arrival: LaneArrival) -> None:
        try:
            self.pipeline.take(arrival)
        except Unavailable:
            # The lane tries again, unless this one is to start again by itself.
            if not self.term.stopping.is_set():
                raise
        except Exception as error:
            self._fail(error)

    def follow(self, report: SyncDeploymentsRequest, wanted: SyncDeploymentsResponse, start: Callable[[], int]) -> None:
        def change() -> None:
            if not self.pipeline.partitions and wanted.ByteSize():
                self.pipeline.begin_at(start(), self._scores.last_position)
            self.deployer.follow(report, wanted)

        if self.pipeline.replayed.is_set():
            self._in_turn(change)

    def warm_rules(self) -> None:
        if self.pipeline.has_cold_rules.is_set() and self.pipeline.replayed.is_set():
            self._guarded(self._warmer.warm_rules)

    def tidy(self) -> bool | None:
        return self._guarded(self._scores.tidy)

    def keep_up(self) -> None:
        self._in_turn(self._keep_up)

    def settle(self) -> None:
        with self._changing:
            self.pipeline.halt()
            self.pipeline.checkpoint()

    def _forget_state(self, findings: UnitFindings, offset: int) -> None:
        def forget(lease: Lease) -> None:
            for field in ("offset", "checkpoint", "activations", "versions"):
                lease.unit.ClearField(field)

        # Without its spec, a shard cannot tell its own incidents from the others'.
        if self.shards == 1:
            findings.add(list(map(ending_of, findings.last_of_open_incidents())), offset, time.time_ns())
        incidents = "Its open incidents were ended" if self.shards == 1 else "Close its open incidents by hand"
        self._scores.damage.tell(f"NATS had lost the checkpoint of {self.name}, which has started afresh. {incidents}.")
        self._tenure.commit(forget)

    def _keep_up(self) -> None:
        pipeline = self.pipeline
        if not (pipeline.partitions or self._tenure.lease.unit.HasField("offset")):
            self._end_once_forgotten()
        elif self._is_too_large():
            self._split()
        else:
            self._upkeep.run()

    def _is_too_large(self) -> bool:
        commons, engine = self._commons, self.pipeline.engine
        if self.shards >= len(commons.board.workers()) or not self.pipeline.replayed.is_set():
            return False
        with self.pipeline.lock:
            if rule := engine.rules.get(self.name):
                return rule.plan.is_divisible and rule.status().actors > commons.shard_groups
            return self.name in engine.monitors and engine.monitors[self.name].group_count > commons.shard_groups

    def _split(self) -> None:
        """Both halves start from a copy of the whole, and each then drops what is the other's."""
        board, shards = self._commons.board, 2 * self.shards
        self.pipeline.halt()
        try:
            self.pipeline.checkpoint()
            half = copy_of(self._tenure.lease.unit, self._commons.objects)
            half.shard, half.shards = self.shard + self.shards, shards
            # Seen in this order, the lease is either this replica's still, or the new half is already at work.
            revision, lease = board.lease(key := key_of(self.name, half.shard))
            if board.lease(self._tenure.key)[1].epoch == self._tenure.lease.epoch and board.swap(
                key, revision, Lease(epoch=lease.epoch, unit=half)
            ):
                self._tenure.commit(lambda own: setattr(own.unit, "shards", shards))
                log.info("Split shard %d of %s in two.", self.shard, self.name)
        finally:
            self.term.stopping.set()

    def _end_once_forgotten(self) -> None:
        """What has been removed keeps its lease for as long as it has scores to be read."""
        if time.monotonic() < self._next_idle_look:
            return
        self._next_idle_look = time.monotonic() + _IDLE_LOOK_SECONDS
        self._commons.expiry.run(time.time_ns(), self._scores.damage, self._scores)
        # Shards together hold all groups, so none goes alone.
        if self.shards == 1 and not self._scores.has(self.name):
            record = self._tenure.lease.unit
            self._tenure.commit(lambda lease: lease.ClearField("unit"))
            self._commons.objects.remove(objects_of(record))
            self.term.stopping.set()

    def _in_turn(self, work: Callable[[], object]) -> None:
        with self._changing:
            if not self.pipeline.is_halted:
                self._guarded(work)

    def _guarded(self, work: Callable[[], Result]) -> Result | None:
        """The thread serves other units too, so trouble here stays here."""
        try:
            return None if self.term.stopping.is_set() else work()
        except Unavailable:
            return None
        except Exception as error:
            self._fail(error)
            return None

    def _fail(self, error: Exception) -> None:
        if not self.term.stopping.is_set():
            log.error("Giving up %s: %s", self.name, error, exc_info=not isinstance(error, AskewError))
            self.term.fail(f"{self.name}: {error or type(error).__name__}")
