"""A pipeline that takes its entries from a lane, and keeps only its own results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from askew.cluster.partitions import time_of
from askew.engine import Scores
from askew.engine.leads import Leads
from askew.runtime.database import Database
from askew.v1.finding_pb2 import Finding
from askew.v1.spec_pb2 import MonitorSpec
from askew.v1.storage_pb2 import Checkpoint
from askew.windows import Batch
from askew.windows.shard import Shard
from askew_detector.arrivals import Arrival
from askew_detector.changes import Change
from askew_detector.checkpoints import Checkpoints
from askew_detector.cluster.lanes import LaneArrival, Partitions, partitions_read_by
from askew_detector.findings import FindingStore
from askew_detector.pipeline import Pipeline
from askew_detector.scores import ScoreStore
from askew_detector.sheets import Sheet


class UnitScores(ScoreStore):
    def __init__(self, database: Database, name: str, key: str, shard: Shard | None) -> None:
        super().__init__(database, key)
        self._name, self._own = name, shard
        # The hashes of the groups that were listed last, and of those among them that are another shard's.
        self._listed = np.zeros(0, np.int64), np.zeros(0, np.int64)
        # Here scores are filed under a count of entries, which says nothing of offsets.
        self.last_position, self.last_log_offset = self.last_log_offset, 0

    def keeper(self, log_offset: int, now: int) -> Callable[[Scores], None]:
        keep = super().keeper(log_offset, now)
        return lambda scores: keep(scores) if scores.monitor == self._name else None

    def latest(self, monitor: str) -> Sheet | None:
        """Groups that a split took away still have windows here, but not their latest."""
        if (sheet := super().latest(monitor)) is None or self._own is None:
            return sheet
        known, others = self._listed
        if len(new := sheet.of_groups(~np.isin(sheet.hashes, known))):
            others = np.concatenate([others, new.hashes[~self._own.has(new.label_values())]])
            self._listed = sheet.hashes, others
        return sheet.of_groups(~np.isin(sheet.hashes, others)) or None


class _NoLeads(Leads):
    def add_to(self, findings: Sequence[Finding], specs: Mapping[str, MonitorSpec]) -> None:
        """They are added as findings are stored."""


class UnitPipeline(Pipeline):
    def __init__(
        self,
        checkpoints: Checkpoints,
        findings: FindingStore,
        unheard: FindingStore,
        scores: ScoreStore,
        shard: Shard | None,
        partition_count: int,
    ) -> None:
        self._partition_count, self.is_halted = partition_count, False
        # With no partitions it runs nothing.
        self.partitions: Partitions = ()
        self.metrics = frozenset[str]()
        super().__init__(checkpoints, findings, unheard, scores, shard)
        self._survey()

    def begin_at(self, offset: int, position: int) -> None:
        """Choose the place in the log of one that runs nothing yet."""
        with self.lock:
            self.offset, self.position = max(self.offset, offset), max(self.position, position)
            self.engine.now = max(self.engine.now, time_of(offset))
        self.checkpoint()

    def keep_ahead(self, sha256: str, version: bytes) -> None:
        """Here `activate` would only store it a second time."""

    def halt(self) -> None:
        with self.lock:
            self.is_halted = True

    def _leads(self, saved: Checkpoint) -> Leads:
        return _NoLeads()

    def _batch_of(self, arrival: Arrival) -> Batch | None:
        assert isinstance(arrival, LaneArrival)
        is_next = arrival.partitions == self.partitions and arrival.previous <= self.offset < arrival.entry.offset
        if self.is_halted or not is_next:
            return None
        batch, now = arrival.batch_for(self.engine), self.engine.now
        # Time stands still while one partition is down, as it does when all of ingest is. Nor does it go back when
        # the owners' clocks differ a little.
        return replace(batch, now=now) if now and (arrival.while_down or batch.now < now) else batch

    def _position_of(self, batch: Batch) -> int:
        return self.position + 1

    def _apply(self, change: Change, number: int) -> None:
        super()._apply(change, number)
        self._survey()

    def _survey(self) -> None:
        engine = self.engine
        self.metrics = frozenset(engine.readers)
        specs = [one.spec for one in engine.monitors.values()], [one.spec for one in engine.rule_versions]
        self.partitions = partitions_read_by(*specs, self._partition_count)
        if not self.partitions:
            self.replayed.set()
