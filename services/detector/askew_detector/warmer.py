"""Reads stored history for the rules that are new, have changed, or whose streams have been backfilled."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from askew.data.time import EARLIEST, LATEST, SECOND, stamp
from askew.errors import NotFound
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.v1.ingest_pb2 import DescribeStreamRequest, ReadEventsRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.windows.records import LOWEST
from askew_detector.findings import FindingStore
from askew_detector.pipeline import Pipeline

if TYPE_CHECKING:
    from askew.rules.rule import Progress, Rule
    from askew.rules.warming import Stored

_FINDINGS_AT_ONCE = 10_000


class Warmer:
    def __init__(self, pipeline: Pipeline, ingest: Peer, findings: FindingStore, stopping: threading.Event) -> None:
        self._pipeline, self._ingest, self._findings, self._stopping = pipeline, ingest, findings, stopping
        self._stub = IngestServiceStub(ingest.channel)

    def warm_rules(self) -> None:
        pipeline = self._pipeline
        if not (pipeline.has_cold_rules.wait(1) and pipeline.replayed.wait(0.5)):
            return
        with pipeline.lock:
            cold = [(rule, replace(rule.progress)) for rule in pipeline.engine.rule_versions if rule.is_warming]
            if not cold:
                pipeline.has_cold_rules.clear()
        for rule, progress in cold:
            with self._ingest.errors():
                self._warm(rule, progress)

    def _warm(self, rule: "Rule", progress: "Progress") -> None:
        from askew.rules.warming import warm

        def is_wanted(_: object = None) -> bool:
            current = rule in self._pipeline.engine.rule_versions and not self._stopping.is_set()
            now = rule.progress
            return current and (now.warming_through, now.watermark) == (progress.warming_through, progress.watermark)

        through = progress.warming_through or 0
        if progress.watermark > LOWEST:
            anchor = progress.watermark
        else:
            newest = [time for stream in rule.streams if (time := self._newest(stream, through)) is not None]
            anchor = min(max(newest, default=LATEST), progress.held_since) - rule.spec.lateness.ToNanoseconds()
        start = max(anchor - rule.plan.horizon, EARLIEST)
        history = {
            source: self._found(source.name, start, progress)
            if source.is_findings
            else takewhile(is_wanted, self._events(source.name, start, through))
            for source in rule.plan.sources
        }
        self._pipeline.finish_warming(rule, warm(rule.plan, progress, history), is_wanted)

    def _newest(self, stream: str, through: int) -> int | None:
        """Find the time of the newest event up to this entry of the log. Later entries may reach far beyond it."""
        try:
            with self._ingest.errors():
                stored = self._stub.DescribeStream(DescribeStreamRequest(stream=stream), timeout=CALL_SECONDS)
        except NotFound:
            return None
        oldest, newest, span = stored.oldest.ToNanoseconds(), stored.newest.ToNanoseconds(), SECOND
        while True:
            times = [int(part.events.times[-1]) for part in self._events(stream, max(newest - span, oldest), through)]
            if times or newest - span <= oldest:
                return max(times, default=None)
            span *= 16

    def _events(self, stream: str, start: int, through: int) -> Iterator["Stored"]:
        from askew.data.events import Events
        from askew.rules.warming import Stored

        for reply in self._stub.ReadEvents(
            ReadEventsRequest(stream=stream, start=stamp(start), through_offset=through)
        ):
            yield Stored(Events.decode(reply.events), np.asarray(reply.offsets), np.asarray(reply.backfill))

    def _found(self, name: str, start: int, progress: "Progress") -> Iterator["Stored"]:
        """Findings are not stored in order of time, so they come as one part."""
        from askew.data.events import Events
        from askew.engine.finding_events import as_events
        from askew.rules.warming import Stored

        parts, offsets, after = [], [np.empty(0, np.int64)], 0
        # All that matters of a finding's offset is how it lies to these.
        for offset in (progress.born, progress.held_at, progress.warming_through or 0):
            while page := self._findings.after(after, _FINDINGS_AT_ONCE, name, start, offset):
                parts.append(as_events(list(page.values())))
                offsets.append(np.full(len(page), offset))
                after = max(page)
        events = Events.join(parts)
        order = np.argsort(events.times, kind="stable")
        yield Stored(events[order], np.concatenate(offsets)[order], np.zeros(len(order), np.bool_))
