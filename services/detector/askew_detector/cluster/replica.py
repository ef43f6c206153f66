"""One detector replica: the units that it owns, the threads that serve them, and the way to all others."""

import time
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import Any

from askew.cluster.board import LOOK_SECONDS, Board
from askew.cluster.forwarding import Remotes
from askew.cluster.homes import Kind
from askew.cluster.objects import Objects
from askew.cluster.partitions import offset_at
from askew.cluster.replica import Replica
from askew.cluster.sharing import Tenure
from askew.data.time import stamp
from askew.errors import Unavailable
from askew.runtime.cluster_settings import Cluster
from askew.runtime.damage import DamageReports
from askew.runtime.database import Database
from askew.runtime.retention import RetentionClock
from askew.runtime.rpc import Peer
from askew.runtime.service import Service
from askew.v1 import detector_pb2 as pb
from askew.v1 import ingest_pb2
from askew.v1.cluster_pb2 import ReplicaStatus, UnitRecord
from askew_detector import findings, scores
from askew_detector.cluster import merging
from askew_detector.cluster.checkpoints import objects_of
from askew_detector.cluster.findings import SharedFindings, SharedLeads
from askew_detector.cluster.lanes import Lanes
from askew_detector.cluster.leases import units_in
from askew_detector.cluster.planner import Planner, Reports
from askew_detector.cluster.router import Router
from askew_detector.cluster.unit import Commons, Unit
from askew_detector.expiry import Expiry
from askew_detector.known_series import KnownSeries
from askew_detector.tidying import tidy

STORES = {"findings": findings.MIGRATIONS, "shadow": findings.MIGRATIONS, "scores": scores.MIGRATIONS}
_SWEEP_SECONDS = 600


class DetectorReplica(Replica[Unit]):
    def __init__(self, service: Service, cluster: Cluster) -> None:
        super().__init__(service, cluster, "detector", pb.DESCRIPTOR.services_by_name["DetectorService"])
        self._ingest, self._modeler = (Peer(name, service.settings.peers) for name in ("ingest", "modeler"))
        self._partition_owners = Remotes("ingest", ingest_pb2.DESCRIPTOR.services_by_name["IngestService"])

    def units(self) -> dict[str, UnitRecord]:
        return units_in(self.board.leases())

    def has_rules(self) -> bool:
        return self._planner.has_rules

    def own_status(self, request: pb.GetDetectorStatusRequest, context: Any = None) -> pb.GetDetectorStatusResponse:
        self.require_joined()
        problem = " ".join(self.sharing.faults.values()) or self._lanes.problem
        own, parts, warnings = ReplicaStatus(address=self.address, problem=problem), [], self._damage.warnings()
        for unit in sorted(self.sharing.held.values(), key=lambda unit: (unit.name, unit.shard)):
            status = unit.calls.GetDetectorStatus(request, context)
            warnings += status.warnings
            part = pb.GetDetectorStatusResponse(offset=status.offset, arrival_time=status.arrival_time)
            part.monitors.extend(one for one in status.monitors if one.name == unit.name)
            part.rules.extend(one for one in status.rules if one.name == unit.name)
            if (version := unit.version) is not None:
                own.shards.add(name=unit.name, shard=unit.shard, shards=unit.shards, version=version)
                parts.append(part)
        return merging.status(
            [*parts, pb.GetDetectorStatusResponse(problem=problem, replicas=[own], warnings=warnings)]
        )

    def whole_status(self, request: pb.GetDetectorStatusRequest) -> pb.GetDetectorStatusResponse:
        now, units = offset_at(self.postgres.now()), self.units().values()
        others = self.statuses_of_others(
            lambda other: other.GetDetectorStatus(request, None), pb.GetDetectorStatusResponse
        )
        status = merging.status([self.own_status(request), *others])
        heard = {(one.name, one.shard, one.shards) for replica in status.replicas for one in replica.shards}
        for unit in units:
            if unit.HasField("offset") and (unit.name, unit.shard, unit.shards) not in heard:
                status.problem = status.problem or f"{unit.name} is changing hands."
                status.offset = min(status.offset, unit.offset)
        if not (status.HasField("arrival_time") or status.problem):
            status.MergeFrom(pb.GetDetectorStatusResponse(offset=now, arrival_time=stamp(time.time_ns())))
        return status

    def own_reports(self, request: pb.ReportShardsRequest, context: Any) -> pb.ReportShardsResponse:
        return pb.ReportShardsResponse(reports={key: unit.deployer.report() for key, unit in self.sharing.held.items()})

    def _others_reports(self) -> Reports:
        replies = self.ask_others(
            lambda other: other.ReportShards(pb.ReportShardsRequest(), None), lambda *_: pb.ReportShardsResponse()
        )
        return {key: report for reply in replies for key, report in reply.reports.items()}

    def _prepare(self) -> None:
        service, databases = self.service, {name: Database(self.postgres.store(name), STORES[name]) for name in STORES}
        self._partitions = Board(self.jetstream, "ingest")
        self._commons = Commons(
            service=service,
            postgres=self.postgres,
            board=self.board,
            objects=Objects(self.jetstream, "checkpoints"),
            databases=databases,
            leads=SharedLeads(),
            ingest=self._ingest,
            modeler=self._modeler,
            partition_count=self.partition_count(),
            shard_groups=self.cluster.shard_groups,
            # The stores need no such clock for writing, since here the log's time never goes back.
            expiry=Expiry(service.settings, RetentionClock(databases["scores"]).for_expiring),
        )
        self._findings = [SharedFindings(databases[name]) for name in ("findings", "shadow")]
        self._damage = DamageReports(databases["scores"])
        for store in self._findings:
            store.tell_of_damage = self._damage.tell
        self.router = Router(self, *self._findings)
        self._planner = Planner(self._commons, lambda: self.sharing.held, self._others_reports)
        self._series = KnownSeries(self._ingest)
        self._lanes = Lanes(service, self._follow, self._series, lambda: self.sharing.held.values())

    def _take_part(self, member: Service, set_ready: Callable[[bool], None]) -> None:
        def for_each(work: Callable[[Unit], object]) -> Callable[[], object]:
            return lambda: [work(unit) for unit in self.sharing.held.values()]

        super()._take_part(member, set_ready)
        member.on_close(self._partition_owners.close)
        member.repeat(self._look_at_partitions, pause=2 * LOOK_SECONDS)
        member.repeat(self._sync, wake=self._modeler.close)
        member.repeat(for_each(Unit.warm_rules), pause=LOOK_SECONDS, wake=self._ingest.close)
        member.repeat(for_each(Unit.keep_up), pause=1)
        member.repeat(lambda: tidy([unit.tidy for unit in self.sharing.held.values()], member.stopping))
        member.repeat(lambda: self.postgres.listen("findings", self._findings[0].newest, member.stopping))
        member.repeat(self._sweep, pause=_SWEEP_SECONDS)

    def _sync(self) -> None:
        try:
            self._planner.sync()
        finally:
            self._lanes.open_needed()

    def _after_balancing(self) -> None:
        self._lanes.open_needed()

    def _pools(self) -> dict[str, Kind]:
        """Shards are large, so those of each name are spread by themselves."""
        return {key: Kind(one.name * (one.shards > 1), tuple(one.partitions)) for key, one in self.units().items()}

    def _open(self, tenure: Tenure) -> Unit:
        return Unit(self._commons, tenure)

    def _describe(self, key: str) -> str:
        return self.board.lease(key)[1].unit.name

    def _require_ready(self) -> None:
        for partition in range(self._commons.partition_count):
            self._owner_of_partition(partition)
        for key in self.units():
            self.owner_of(key)

    def _look_at_partitions(self) -> None:
        self._partitions.look()
        self._partition_owners.keep(self._partitions.replicas().values())

    def _owner_of_partition(self, partition: int) -> Any:
        if address := self._partitions.owner_address(str(partition)):
            return self._partition_owners.at(address, str(partition))
        self._partitions.require_fresh()
        raise Unavailable(f"No ingest replica has partition {partition} of the log.")

    def _follow(self, partition: int, after: int) -> Generator[ingest_pb2.LogEntry, None, None]:
        for reply in self._owner_of_partition(partition).FollowLog(
            ingest_pb2.FollowLogRequest(after_offset=after), None
        ):
            self._series.look_ahead(reply.entries)
            yield from reply.entries
        raise Unavailable(f"Partition {partition} of the log is changing hands.")

    def _sweep(self) -> None:
        """It is enough that one replica does this."""
        self.board.require_fresh()
        if self.board.id == self.board.workers()[0]:
            for store in self._findings:
                store.newest()
            self._commons.expiry.run(time.time_ns(), self._damage, *self._findings)
            self._commons.objects.sweep(
                {name for unit in self.units().values() for name in objects_of(unit)}, _SWEEP_SECONDS
            )

    def _calls_of_replica(self) -> Any:
        return SimpleNamespace(GetDetectorStatus=self.own_status, ReportShards=self.own_reports)
