"""Reads ingest's log into the pipeline."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from askew.data.samples import Catalog, Samples
from askew.errors import LostPlace, Unavailable
from askew.runtime import telemetry
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.v1.ingest_pb2 import FollowLogRequest, ListSeriesRequest, LogEntry, ReleaseLogRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew_detector.pipeline import Pipeline

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, pipeline: Pipeline, ingest: Peer, may_advance: threading.Event) -> None:
        """New entries wait for `may_advance`, so that a backlog is judged by the monitors that were meant for it."""
        self._pipeline, self._ingest, self._may_advance = pipeline, ingest, may_advance
        self._stub = IngestServiceStub(ingest.channel)
        self._catalog = Catalog()
        self.problem = "It has not reached ingest yet."

    def follow(self, set_ready: Callable[[bool], None]) -> None:
        pipeline = self._pipeline
        try:
            with self._ingest.errors():
                replies = self._stub.FollowLog(
                    FollowLogRequest(after_offset=pipeline.offset, store_id=pipeline.log_store_id)
                )
                pipeline.log_store_id = next(replies).store_id
                self._report("", set_ready)
                for reply in replies:
                    for entry in reply.entries:
                        if pipeline.replayed.is_set():
                            self._may_advance.wait()
                        with _judging(entry):
                            self._take(entry)
        except LostPlace as error:
            problem = f"{error} Restore it, or remove the detector's folder to start afresh."
            if problem != self.problem:
                log.error("%s", problem)
            self._report(problem, set_ready)
            raise Unavailable(problem) from None
        except Unavailable as error:
            self._report(str(error), set_ready)
            raise

    def release(self, offset: int) -> None:
        # Only while following is it certain that the offset belongs to this log.
        if not self.problem:
            with self._ingest.errors():
                self._stub.ReleaseLog(ReleaseLogRequest(through_offset=offset), timeout=CALL_SECONDS)

    def _take(self, entry: LogEntry) -> None:
        samples = Samples.decode(entry.samples)
        if samples.series.max(initial=0) > self._catalog.last_handle:
            self._learn_series()
        self._pipeline.take(entry, samples, self._catalog)

    def _report(self, problem: str, set_ready: Callable[[bool], None]) -> None:
        self.problem = problem
        set_ready(not problem)

    def _learn_series(self) -> None:
        replies = self._stub.ListSeries(
            ListSeriesRequest(after_handle=self._catalog.last_handle), timeout=10 * CALL_SECONDS
        )
        for reply in replies:
            self._catalog.extend(
                (series.metric, {sys.intern(name): value for name, value in series.labels.items()})
                for series in reply.table.series
            )


def _judging(entry: LogEntry) -> AbstractContextManager[object]:
    """Ticks, and writes that were not traced, get no span."""
    if not entry.traceparent:
        return nullcontext()
    rows = len(entry.samples.values) + len(entry.events.times_unix_nano)
    attributes = {"askew.log.offset": entry.offset, "askew.rows": rows}
    return telemetry.span("judge", attributes, parents=[entry.traceparent], kind="consumer")
