"""Ingest's calls, answered from one log and its history."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import grpc
import numpy as np

from askew.data.samples import Samples
from askew.data.time import EARLIEST, LATEST, time_or
from askew.errors import LostPlace, Unavailable
from askew.runtime.damage import DamageReports
from askew.runtime.database import Database
from askew.runtime.disks import disk_warnings
from askew.runtime.migrations import DamagedStore
from askew.runtime.retention import RetentionClock
from askew.runtime.service import Service
from askew.runtime.streams import unless_stalled
from askew.v1 import ingest_pb2 as pb
from askew.v1.ingest_pb2_grpc import IngestServiceServicer
from askew.v1.kafka_pb2 import KafkaStatus
from askew_ingest.ended_series import Charge, delete_ended
from askew_ingest.event_history import EventHistory
from askew_ingest.event_inventory import list_streams
from askew_ingest.event_validation import validate_events
from askew_ingest.history import History
from askew_ingest.inventory import Inventory
from askew_ingest.log import Log
from askew_ingest.series import SeriesRegistry
from askew_ingest.upkeep import Upkeep
from askew_ingest.validation import despite_deletions, validate
from askew_ingest.writer import Writer

# Replies stay under the 4 MiB that gRPC clients accept by default, unless one log entry alone is larger.
_ROWS_PER_REPLY = 100_000
_BYTES_PER_REPLY = 1 << 20


@contextmanager
def _kept_by_the_sender() -> Iterator[None]:
    """Senders drop rows that are called invalid, and a damaged store is no fault of theirs."""
    try:
        yield
    except DamagedStore as error:
        raise Unavailable(str(error)) from None


class Ingest(IngestServiceServicer):
    def __init__(
        self,
        service: Service,
        log: Log,
        database: Database,
        registry: SeriesRegistry,
        clock: Callable[[], int],
        charge: Charge,
    ) -> None:
        """Its ticks and upkeep last as long as `service`."""
        self._log, self._registry, self.clock = log, registry, clock
        # A restore adds to the id. Writers' handles then lapse, and the detector keeps its place in the log.
        self._store_id = registry.store_id.partition(".")[0]
        self._folder = None if service.settings.cluster else service.settings.folder
        damage = DamageReports(database)
        self.history = History(database, registry, damage)
        self.events = EventHistory(database, damage)
        self.writer = Writer(log, self.history, self.events, registry, clock)
        self.upkeep = Upkeep(
            log,
            self.history,
            self.events,
            self.writer,
            damage=damage,
            clock=RetentionClock(database),
            delete_series=partial(delete_ended, registry, self.history, self.writer, charge),
            retention=service.settings.sample_retention,
            now=clock(),
        )
        self.kafka_status: Callable[[], KafkaStatus | None] = lambda: None
        service.repeat(self.writer.tick, pause=0.2)
        service.repeat(lambda: self.upkeep.run(clock()), pause=0.2)

    @_kept_by_the_sender()
    def write_samples(self, request: pb.WriteSamplesRequest) -> pb.WriteSamplesResponse:
        def store() -> pb.WriteSamplesResponse:
            write = validate(request, self._registry, self.clock())
            self.writer.write(write)
            return write.reply

        return despite_deletions(store, request, self._registry)

    @_kept_by_the_sender()
    def write_events(self, request: pb.WriteEventsRequest) -> pb.WriteEventsResponse:
        write = validate_events(request, self.events.fields_of(request.stream), self.clock(), self.events.streams)
        self.writer.write(write)
        return write.reply

    def WriteSamples(self, request: pb.WriteSamplesRequest, context: grpc.ServicerContext) -> pb.WriteSamplesResponse:
        return self.write_samples(request)

    def ListSeries(
        self, request: pb.ListSeriesRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ListSeriesResponse]:
        return self._registry.listing(request)

    def DescribeMetric(
        self, request: pb.DescribeMetricRequest, context: grpc.ServicerContext
    ) -> pb.DescribeMetricResponse:
        return Inventory(self.history, self.writer.extents).describe(request.metric)

    def ListMetrics(
        self, request: pb.ListMetricsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ListMetricsResponse]:
        for metrics in Inventory(self.history, self.writer.extents).pages(request.metric, detailed=request.detailed):
            yield pb.ListMetricsResponse(metrics=metrics)

    def ReadSamples(
        self, request: pb.ReadSamplesRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ReadSamplesResponse]:
        roster = self._registry.roster
        handles = roster.handles_at(roster.selected(request.metric))
        if request.handles:
            handles = np.intersect1d(handles, np.asarray(request.handles))
        parts = self.history.read(handles, time_or(request, "start", EARLIEST), time_or(request, "end", LATEST))
        for samples in unless_stalled(_evened_out(parts), context):
            reply = pb.ReadSamplesResponse()
            samples.encode(reply.samples)
            yield reply

    def WriteEvents(self, request: pb.WriteEventsRequest, context: grpc.ServicerContext) -> pb.WriteEventsResponse:
        return self.write_events(request)

    def DescribeStream(
        self, request: pb.DescribeStreamRequest, context: grpc.ServicerContext
    ) -> pb.DescribeStreamResponse:
        return self.events.describe(request.stream)

    def ListStreams(
        self, request: pb.ListStreamsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ListStreamsResponse]:
        for stream in list_streams(self.events, request):
            yield pb.ListStreamsResponse(streams=[stream])

    def ReadEvents(
        self, request: pb.ReadEventsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ReadEventsResponse]:
        through = min(request.through_offset, LATEST) if request.HasField("through_offset") else LATEST
        start, end = time_or(request, "start", EARLIEST), time_or(request, "end", LATEST)
        self.writer.settle()
        return unless_stalled(self.events.read(request.stream, start, end, through), context)

    def FollowLog(self, request: pb.FollowLogRequest, context: grpc.ServicerContext) -> Iterator[pb.FollowLogResponse]:
        after = request.after_offset
        if request.store_id not in ("", self._store_id) or after >= self._log.offset_after(self._log.last_offset):
            raise LostPlace("This is not the log that the offset came from: ingest's data folder was replaced.")
        yield pb.FollowLogResponse(store_id=self._store_id, last_offset=self._log.last_offset)
        while context.is_active():
            if not self._log.wait(after, 1):
                continue
            reply = pb.FollowLogResponse(store_id=self._store_id, last_offset=self._log.last_offset)
            for _, stored in self._log.read(after, _BYTES_PER_REPLY):
                entry = reply.entries.add()
                entry.MergeFromString(stored)
                if entry.backfill:
                    entry.ClearField("samples")
                    entry.ClearField("events")
                after = entry.offset
            if not reply.entries:
                # All that follow are damaged.
                self._log.wait(self._log.last_offset, 1)
            yield reply

    def ReleaseLog(self, request: pb.ReleaseLogRequest, context: grpc.ServicerContext) -> pb.ReleaseLogResponse:
        self.upkeep.release(min(request.through_offset, self._log.last_offset), self.clock())
        return pb.ReleaseLogResponse()

    def GetIngestStatus(
        self, request: pb.GetIngestStatusRequest, context: grpc.ServicerContext
    ) -> pb.GetIngestStatusResponse:
        return self.own_status(request)

    def own_status(self, request: pb.GetIngestStatusRequest, context: object = None) -> pb.GetIngestStatusResponse:
        blocks = self.history.blocks()
        return pb.GetIngestStatusResponse(
            series_count=len(self._registry.roster),
            last_offset=self._log.last_offset,
            compacted_samples=sum(block.row_count for block in blocks),
            compacted_bytes=sum(block.size for block in blocks),
            recent_samples=self.history.recent_rows,
            rows=dict(self.writer.outcomes),
            events=self.events.counts(),
            kafka=self.kafka_status(),
            warnings=(disk_warnings(self._folder) if self._folder else []) + self.upkeep.warnings(self.clock()),
        )


def _evened_out(parts: Iterator[Samples]) -> Iterator[Samples]:
    held: list[Samples] = []
    count = 0
    for part in parts:
        held.append(part)
        count += len(part)
        while count >= _ROWS_PER_REPLY:
            joined = Samples.join(held)
            yield joined[:_ROWS_PER_REPLY]
            held, count = [joined[_ROWS_PER_REPLY:]], count - _ROWS_PER_REPLY
    if count:
        yield Samples.join(held)
