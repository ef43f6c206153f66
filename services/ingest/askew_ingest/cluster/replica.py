"""One ingest replica: the partitions that it owns, and the way to all others."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, NamedTuple

import grpc

from askew.cluster.homes import Kind
from askew.cluster.leadership import Term
from askew.cluster.partitions import partition_of
from askew.cluster.replica import Replica
from askew.cluster.sharing import Tenure
from askew.cluster.streams import Stream
from askew.runtime.cluster_settings import Cluster
from askew.runtime.database import Database
from askew.runtime.service import Service
from askew.v1 import ingest_pb2 as pb
from askew.v1.cluster_pb2 import ReplicaStatus
from askew.v1.kafka_pb2 import KafkaStatus
from askew_ingest.cluster.log import JetStreamLog
from askew_ingest.cluster.router import Router
from askew_ingest.cluster.status import summed
from askew_ingest.ended_series import Charge
from askew_ingest.schema import COMPACTED, EVENTS_COMPACTED, MIGRATIONS
from askew_ingest.series import SeriesRegistry
from askew_ingest.servicer import Ingest

logger = logging.getLogger(__name__)

_CLOCK_SECONDS = _CATCH_UP_SECONDS = 10
_CALLS = pb.DESCRIPTOR.services_by_name["IngestService"]


class Partition(NamedTuple):
    """What the embedded form is as a whole, for some of the metrics and streams."""

    term: Term
    calls: Ingest

    def settle(self) -> None:
        """The next owner reads what is not compacted from the log."""


class IngestReplica(Replica[Partition]):
    router: Router

    def __init__(self, service: Service, cluster: Cluster, clock: Callable[[], int]) -> None:
        super().__init__(service, cluster, "ingest", _CALLS)
        self.clock = clock
        self.kafka_status: Callable[[], KafkaStatus | None] = lambda: None

    def write_samples(self, request: pb.WriteSamplesRequest) -> pb.WriteSamplesResponse:
        return self._joined_router().WriteSamples(request, None)

    def write_events(self, request: pb.WriteEventsRequest) -> pb.WriteEventsResponse:
        return self._joined_router().WriteEvents(request, None)

    def own_status(self, request: pb.GetIngestStatusRequest, context: Any = None) -> pb.GetIngestStatusResponse:
        router, held = self._joined_router(), self.sharing.held
        own = ReplicaStatus(
            address=self.address, partitions=sorted(map(int, held)), problem=" ".join(self.sharing.faults.values())
        )
        shared = pb.GetIngestStatusResponse(rows=dict(router.refused), kafka=self.kafka_status(), replicas=[own])
        return summed([shared, *(one.calls.own_status(request) for one in held.values())])

    def _prepare(self) -> None:
        self._series = Database(self.postgres.store("series"), MIGRATIONS)
        self._registry = SeriesRegistry(self._series)
        self._streams = {str(one): Stream(self.jetstream, f"log-{one}") for one in range(self.partition_count())}
        self.router = Router(
            self._registry, len(self._streams), lambda one: self.owner_of(str(one)), self._statuses, self.clock
        )
        self.service.on_close(self.router.close)

    def _take_part(self, member: Service, set_ready: Callable[[bool], None]) -> None:
        super()._take_part(member, set_ready)
        member.repeat(self._registry.catch_up, pause=_CATCH_UP_SECONDS)
        member.repeat(self._registry.shrink, pause=1)

    def _pools(self) -> dict[str, Kind]:
        return dict.fromkeys(self._streams, Kind())

    def _open(self, tenure: Tenure) -> Partition:
        with ExitStack() as on_failure:
            term = Term(self.service, self.postgres, tenure.claim, tenure.lost, f"partition{tenure.key}_")
            on_failure.callback(term.close)
            log = JetStreamLog(self._streams[tenure.key], int(tenure.key), self.postgres.now(), tenure.lost.set)
            term.on_close(log.close)
            term.repeat(lambda: log.set_time(self.postgres.now()), pause=_CLOCK_SECONDS)
            # Only now that the log has no other writer are all its series sure to be stored.
            self._registry.catch_up()
            history = Database(term.store("history"), MIGRATIONS)
            if not log.last_offset:
                _begin_afresh(history, tenure.key)
            charge = Charge(
                self._series.through(self.postgres.store("series", tenure.claim)),
                lambda metric: partition_of(metric, len(self._streams)) == int(tenure.key),
            )
            ingest = Ingest(term, log, history, self._registry, self.clock, charge)
            ingest.writer.tick()
            on_failure.pop_all()
        return Partition(term, ingest)

    def _require_ready(self) -> None:
        for partition in self._streams:
            self.owner_of(partition)

    def _statuses(self, request: pb.GetIngestStatusRequest, context: grpc.ServicerContext | None) -> list[Any]:
        others = self.statuses_of_others(lambda other: other.GetIngestStatus(request, None), pb.GetIngestStatusResponse)
        return [self.own_status(request), *others]

    def _describe(self, key: str) -> str:
        return f"Partition {key}"

    def _calls_of_replica(self) -> Any:
        return SimpleNamespace(GetIngestStatus=self.own_status)

    def _joined_router(self) -> Router:
        self.require_joined()
        return self.router


def _begin_afresh(history: Database, partition: str) -> None:
    """History that has outlived its log, as after a restore, goes on with a new one."""
    with history.write() as connection:
        resets = [
            table.update().where(table.c.log_offset > 0).values(log_offset=0) for table in (COMPACTED, EVENTS_COMPACTED)
        ]
        if sum(connection.execute(reset).rowcount for reset in resets):
            logger.warning(
                "NATS has no log for partition %s. Rows that were not yet in PostgreSQL are gone.", partition
            )
