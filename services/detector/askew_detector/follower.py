"""Reads ingest's log into the pipeline."""

import logging
import threading
from collections.abc import Callable

from askew.errors import LostPlace, Unavailable
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.v1.ingest_pb2 import FollowLogRequest, ReleaseLogRequest
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew_detector.arrivals import Arrival
from askew_detector.known_series import KnownSeries
from askew_detector.pipeline import Pipeline

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, pipeline: Pipeline, ingest: Peer, may_advance: threading.Event) -> None:
        """New entries wait for `may_advance`, so that a backlog is judged by the monitors that were meant for it."""
        self._pipeline, self._ingest, self._may_advance = pipeline, ingest, may_advance
        self._stub = IngestServiceStub(ingest.channel)
        self._series = KnownSeries(ingest)
        self.problem = "It has not reached ingest yet."

    def follow(self, set_ready: Callable[[bool], None]) -> None:
        pipeline = self._pipeline
        try:
            pipeline.store_results()
            with self._ingest.errors():
                if not pipeline.offset:
                    # Ingest may still hold what an earlier life released, and would trim the log from under this one.
                    self._stub.ReleaseLog(ReleaseLogRequest(through_offset=0), timeout=CALL_SECONDS)
                replies = self._stub.FollowLog(
                    FollowLogRequest(after_offset=pipeline.offset, store_id=pipeline.log_store_id)
                )
                pipeline.log_store_id = next(replies).store_id
                self._report("", set_ready)
                for reply in replies:
                    self._series.look_ahead(reply.entries)
                    for entry in reply.entries:
                        if pipeline.replayed.is_set():
                            self._may_advance.wait()
                        with (arrival := Arrival(entry, self._series)).judging():
                            pipeline.take(arrival)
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
        if offset and not self.problem:
            with self._ingest.errors():
                self._stub.ReleaseLog(ReleaseLogRequest(through_offset=offset), timeout=CALL_SECONDS)

    def _report(self, problem: str, set_ready: Callable[[bool], None]) -> None:
        self.problem = problem
        set_ready(not problem)
