"""Entries of the log, made into what an engine takes."""

import threading
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from askew.data.catalog import Catalog
from askew.data.samples import MetricSamples, Samples
from askew.data.spellings import separated
from askew.engine import Engine
from askew.runtime import telemetry
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.v1.ingest_pb2 import ListSeriesRequest, LogEntry
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.windows import Batch

if TYPE_CHECKING:
    from askew.data.events import Events

# By metric or selector: its samples, and the names under it that are complete.
Split = tuple[dict[str, MetricSamples], dict[str, list[str]]]


class KnownSeries:
    """Ingest's series, fetched as the log comes to speak of them."""

    def __init__(self, ingest: Peer) -> None:
        self._ingest, self._stub = ingest, IngestServiceStub(ingest.channel)
        self._catalog, self._lock = Catalog(), threading.Lock()

    def learn(self, samples: Samples) -> None:
        if (highest := samples.series.max(initial=0)) <= self._catalog.last_handle:
            return
        with self._lock, self._ingest.errors():
            request = ListSeriesRequest(after_handle=self._catalog.last_handle, as_spellings=True)
            for reply in (
                self._stub.ListSeries(request, timeout=10 * CALL_SECONDS) if highest > request.after_handle else ()
            ):
                self._catalog.extend_spelt(separated(reply.table.spellings))

    def split(self, samples: Samples, completed: Collection[str], wanted: Collection[str]) -> Split:
        with self._lock:
            metrics = self._catalog.split(samples, wanted) if len(samples) else {}
            return metrics, self._catalog.names_under(completed, wanted)


class Arrival:
    def __init__(self, entry: LogEntry, series: KnownSeries) -> None:
        self.entry, self._series, self._samples = entry, series, Samples.decode(entry.samples)
        series.learn(self._samples)

    def judging(self) -> AbstractContextManager[object]:
        """Ticks, and writes that were not traced, get no span."""
        entry = self.entry
        if not entry.traceparent:
            return nullcontext()
        rows = len(self._samples) + len(entry.events.times_unix_nano)
        attributes = {"askew.log.offset": entry.offset, "askew.rows": rows}
        return telemetry.span("judge", attributes, parents=[entry.traceparent], kind="consumer")

    def batch_for(self, engine: Engine) -> Batch:
        entry, (metrics, under) = self.entry, self._split(engine.readers)
        until = entry.complete_until.ToNanoseconds() if entry.HasField("complete_until") else None
        has_events = entry.events.times_unix_nano and entry.stream in engine.streams
        return Batch(
            entry.arrival_time.ToNanoseconds(),
            metrics,
            until,
            {*entry.complete_metrics, *under},
            entry.after_downtime,
            streams={entry.stream: self._events} if has_events else {},
            complete_streams=[entry.stream] if entry.stream and until is not None else (),
            backfilled_streams=[entry.stream] if entry.stream and entry.backfill else (),
            offset=entry.offset,
            complete_names=under,
        )

    def _split(self, wanted: Collection[str]) -> Split:
        return self._series.split(self._samples, self.entry.complete_metrics, wanted)

    @cached_property
    def _events(self) -> "Events":
        from askew.data.events import Events

        return Events.decode(self.entry.events)
