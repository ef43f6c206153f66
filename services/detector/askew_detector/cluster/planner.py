"""Keeps the leases, and this replica's units, in step with what the modeler wants."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from askew.cluster.partitions import offset_at
from askew.runtime.rpc import CALL_SECONDS
from askew.v1.cluster_pb2 import Lease, UnitRecord
from askew.v1.ingest_pb2 import ReleaseLogRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.modeler_pb2 import SyncDeploymentsRequest, SyncDeploymentsResponse
from askew.v1.modeler_pb2_grpc import ModelerServiceStub
from askew_detector.cluster.lanes import Partitions, partitions_read_by
from askew_detector.cluster.leases import FLOOR, key_of, units_in
from askew_detector.cluster.reports import is_met, joined, parts_of
from askew_detector.cluster.unit import Commons, Unit
from askew_detector.upkeep import CHECKPOINT_SECONDS

Reports = dict[str, SyncDeploymentsRequest]

_PAUSE_SECONDS = 0.1
# After a longer gap, what is new may have been applied long ago, and is owed the backlog.
_IN_TOUCH_SECONDS = 15


class Planner:
    def __init__(self, commons: Commons, held: Callable[[], Mapping[str, Unit]], others: Callable[[], Reports]) -> None:
        self._commons, self._board, self._held, self._others = commons, commons.board, held, others
        self._modeler, self._ingest = (
            ModelerServiceStub(commons.modeler.channel),
            IngestServiceStub(commons.ingest.channel),
        )
        self._synced_at = self._released_at = -float("inf")
        # For each name that is wanted.
        self._is_owed_backlog: dict[str, bool] = {}
        self.has_rules = False

    def sync(self) -> None:
        commons, held = self._commons, self._held()
        own = {key: unit.deployer.report() for key, unit in held.items()}
        report = joined(units_in(self._board.leases()), self._others() | own)
        report.wait, now = self._synced_at > 0, offset_at(commons.postgres.now())
        with commons.modeler.errors():
            wanted = self._modeler.SyncDeployments(report, timeout=CALL_SECONDS)
        self._note(parts := parts_of(wanted))
        for name, part in parts.items():
            revision, lease = self._board.lease(key_of(name))
            if not lease.unit.name:
                record = UnitRecord(name=name, shards=1, partitions=self._partitions_of(part))
                self._board.swap(key_of(name), revision, Lease(epoch=lease.epoch, unit=record))
        # Only those held before the question, as the answer may be older than a lease taken since.
        for key, unit in held.items():
            unit.follow(own[key], parts.get(unit.name, SyncDeploymentsResponse()), partial(self._start_of, unit.name))
        if not is_met(wanted, report):
            commons.service.stopping.wait(_PAUSE_SECONDS)
        elif time.monotonic() - self._released_at > CHECKPOINT_SECONDS:
            self._release_log(now)

    def _note(self, parts: Mapping[str, SyncDeploymentsResponse]) -> None:
        was_away = time.monotonic() - self._synced_at > _IN_TOUCH_SECONDS
        self._is_owed_backlog = {name: self._is_owed_backlog.get(name, was_away) for name in parts}
        self._synced_at, self.has_rules = time.monotonic(), any(part.rules for part in parts.values())

    def _partitions_of(self, part: SyncDeploymentsResponse) -> Partitions:
        specs = [one.spec for one in part.deployments], [one.spec for one in part.rules]
        return partitions_read_by(*specs, self._commons.partition_count)

    def _start_of(self, name: str) -> int:
        if self._is_owed_backlog[name]:
            return self._board.lease(FLOOR)[1].unit.offset
        return offset_at(self._commons.postgres.now())

    def _release_log(self, synced: int) -> None:
        """Everything that was wanted at the offset `synced` runs, and so has an offset of its own."""
        self._released_at = time.monotonic()
        self._board.look()
        revision, floor = self._board.lease(FLOOR)
        needed = [unit.offset for unit in units_in(self._board.leases()).values() if unit.HasField("offset")]
        self._board.swap(FLOOR, revision, Lease(unit=UnitRecord(offset=max(synced, floor.unit.offset))))
        request = ReleaseLogRequest(through_offset=min([floor.unit.offset, *needed]))
        with self._commons.ingest.errors():
            self._ingest.ReleaseLog(request, timeout=CALL_SECONDS)
