"""Entries of the log, made into what an engine takes."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from askew.data.samples import Samples
from askew.engine import Engine
from askew.runtime import telemetry
from askew.v1.ingest_pb2 import LogEntry
from askew.windows import Batch
from askew_detector.known_series import KnownSeries, Split

if TYPE_CHECKING:
    from askew.data.events import Events


class Arrival:
    def __init__(self, entry: LogEntry, series: KnownSeries) -> None:
        self.entry, (self._series, self._samples) = entry, series.look_up(Samples.decode(entry.samples))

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
