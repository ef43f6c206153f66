"""Ingest's calls, answered by the partitions that they concern."""

import contextvars
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import grpc
import numpy as np

from askew.cluster.partitions import partition_of
from askew.data.arrays import Array
from askew.data.enums import word
from askew.data.selector import sole_name
from askew.errors import InvalidInput, NotFound, Unavailable
from askew.v1 import ingest_pb2 as pb
from askew_ingest.cluster.status import spanned, summed
from askew_ingest.roster import Roster
from askew_ingest.series import SeriesRegistry, existing_rows
from askew_ingest.servicer import Ingest
from askew_ingest.validation import Write, despite_deletions, refuse, validate

Context = grpc.ServicerContext | None

_THREADS = 64
_BYTES_PER_REPLY = 1 << 20


class Router:
    def __init__(
        self,
        registry: SeriesRegistry,
        count: int,
        owner_of: Callable[[int], Any],
        statuses: Callable[[pb.GetIngestStatusRequest, Context], list[pb.GetIngestStatusResponse]],
        clock: Callable[[], int],
    ) -> None:
        self._registry, self._count, self._clock = registry, count, clock
        self._owner_of, self._statuses = owner_of, statuses
        self._partition_by_metric: tuple[Roster | None, Array] = None, np.zeros(0, np.uint8)
        self._threads = ThreadPoolExecutor(_THREADS)
        # The rows that reached no partition, by reason.
        self.refused: Counter[str] = Counter()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def WriteSamples(self, request: pb.WriteSamplesRequest, context: Context) -> pb.WriteSamplesResponse:
        """If one partition fails the others may have stored their rows, which a retry then counts as repeated."""
        return despite_deletions(partial(self._write_samples, request, context), request, self._registry)

    def _write_samples(self, request: pb.WriteSamplesRequest, context: Context) -> pb.WriteSamplesResponse:
        write = validate(request, self._registry, self._clock())
        reply, parts = write.reply, list(self._parts(write))
        for refusal in reply.refusals:
            self.refused[word(pb.RefusalReason, refusal.reason)] += len(refusal.rows)
        # All owners are found first, so that nothing is stored of a write that cannot succeed.
        calls = [partial(self._store, self._owner_of(partition), part, context) for partition, part in parts]
        others = [self._threads.submit(contextvars.copy_context().run, call) for call in calls[1:]]
        refused: defaultdict[tuple[pb.RefusalReason.ValueType, str], list[int]] = defaultdict(list)
        for answer in [call() for call in calls[:1]] + [other.result() for other in others]:
            reply.stored += answer.stored
            reply.repeated += answer.repeated
            for refusal in answer.refusals:
                refused[refusal.reason, refusal.message].extend(refusal.rows)
        for (reason, message), rows in refused.items():
            refuse(reply, reason, message, np.sort(rows))
        return reply

    def WriteEvents(self, request: pb.WriteEventsRequest, context: Context) -> pb.WriteEventsResponse:
        reply: pb.WriteEventsResponse = self._home_of(request.stream).WriteEvents(request, context)
        return reply

    def ListSeries(self, request: pb.ListSeriesRequest, context: Context) -> Iterator[pb.ListSeriesResponse]:
        return self._registry.listing(request)

    def DescribeMetric(self, request: pb.DescribeMetricRequest, context: Context) -> pb.DescribeMetricResponse:
        found, misses = [], []
        for owner in self._homes_of(sole_name(request.metric)):
            try:
                found.append(owner.DescribeMetric(request, context))
            except NotFound as error:
                misses.append(error)
        if not found:
            raise misses[0]
        return spanned(found)

    def ListMetrics(self, request: pb.ListMetricsRequest, context: Context) -> Iterator[pb.ListMetricsResponse]:
        owners = self._homes_of(sole_name(request.metric) or None)
        for page in _pages([owner.ListMetrics(request, context) for owner in owners], "metrics"):
            yield pb.ListMetricsResponse(metrics=page)

    def ReadSamples(self, request: pb.ReadSamplesRequest, context: Context) -> Iterator[pb.ReadSamplesResponse]:
        for owner in self._homes_of(sole_name(request.metric)):
            yield from owner.ReadSamples(request, context)

    def DescribeStream(self, request: pb.DescribeStreamRequest, context: Context) -> Any:
        return self._home_of(request.stream).DescribeStream(request, context)

    def ListStreams(self, request: pb.ListStreamsRequest, context: Context) -> Iterator[pb.ListStreamsResponse]:
        owners = self._homes_of(request.stream or None)
        for page in _pages([owner.ListStreams(request, context) for owner in owners], "streams"):
            yield pb.ListStreamsResponse(streams=page)

    def ReadEvents(self, request: pb.ReadEventsRequest, context: Context) -> Any:
        return self._home_of(request.stream).ReadEvents(request, context)

    def FollowLog(self, request: pb.FollowLogRequest, context: Context) -> Any:
        if request.partition >= self._count:
            raise InvalidInput(f"The log's partitions are 0 to {self._count - 1}.")
        return self._owner_of(request.partition).FollowLog(request, context)

    def ReleaseLog(self, request: pb.ReleaseLogRequest, context: Context) -> pb.ReleaseLogResponse:
        for owner in self._homes_of(None):
            owner.ReleaseLog(request, context)
        return pb.ReleaseLogResponse()

    def GetIngestStatus(self, request: pb.GetIngestStatusRequest, context: Context) -> pb.GetIngestStatusResponse:
        status = summed(self._statuses(request, context))
        if lacking := set(range(self._count)).difference(*(one.partitions for one in status.replicas)):
            problems = [one.problem for one in status.replicas if one.problem]
            raise Unavailable(f"No replica answers for partition {min(lacking)}. {' '.join(problems)}".strip())
        return status

    def _home_of(self, name: str) -> Any:
        return self._owner_of(partition_of(name, self._count))

    def _homes_of(self, name: str | None) -> list[Any]:
        return [self._owner_of(one) for one in range(self._count)] if name is None else [self._home_of(name)]

    def _store(self, owner: Any, part: Write, context: Context) -> pb.WriteSamplesResponse:
        """The refusals of its reply name rows of the whole write."""
        if isinstance(owner, Ingest):
            owner.writer.write(part)
            return part.reply
        entry, request = (
            part.entry,
            pb.WriteSamplesRequest(store_id=self._registry.store_id, backfill=part.entry.backfill),
        )
        part.samples.encode(request.samples)
        if entry.complete_metrics:
            request.complete_until.CopyFrom(entry.complete_until)
            request.complete_metrics.extend(entry.complete_metrics)
        reply: pb.WriteSamplesResponse = owner.WriteSamples(request, context)
        for refusal in reply.refusals:
            refusal.rows[:] = part.rows[np.asarray(refusal.rows)].tolist()
        return reply

    def _parts(self, write: Write) -> Iterator[tuple[int, Write]]:
        roster, entry, (numbered_by, by_metric) = self._registry.roster, write.entry, self._partition_by_metric
        by_metric = by_metric if numbered_by is roster else by_metric[:0]
        if new := roster.catalog.metrics[len(by_metric) :]:
            by_metric = np.append(by_metric, np.array([partition_of(name, self._count) for name in new], np.uint8))
            self._partition_by_metric = roster, by_metric
        homes = by_metric[roster.catalog.metric_by_handle[existing_rows(roster, write.samples.series)]]
        completed = defaultdict(list)
        for name in entry.complete_metrics:
            completed[partition_of(name, self._count)].append(name)
        present = np.flatnonzero(np.bincount(homes)).tolist()
        for partition in sorted({*present, *completed}):
            rows = slice(None) if present == [partition] else np.flatnonzero(homes == partition)
            own = pb.LogEntry(backfill=entry.backfill, traceparent=entry.traceparent)
            if partition in completed:
                own.complete_until.CopyFrom(entry.complete_until)
                own.complete_metrics.extend(completed[partition])
            yield partition, Write(write.samples[rows], write.rows[rows], own, pb.WriteSamplesResponse())


def _pages(streams: Iterable[Iterator[Any]], field: str) -> Iterator[list[Any]]:
    """Merge listings that are each in order of name."""
    page: list[Any] = []
    size = 0
    listings = [chain.from_iterable(map(attrgetter(field), replies)) for replies in streams]
    for item in heapq.merge(*listings, key=attrgetter("name")):
        page.append(item)
        if (size := size + item.ByteSize()) >= _BYTES_PER_REPLY:
            yield page
            page, size = [], 0
    yield page
