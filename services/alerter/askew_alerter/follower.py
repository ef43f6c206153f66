"""Reading the detector's findings. Those that come while a commit is being made share the next."""

import threading
from contextlib import nullcontext

from askew.runtime import telemetry
from askew.runtime.rpc import Peer
from askew.v1.detector_pb2 import WatchFindingsRequest
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.finding_pb2 import Finding
from askew_alerter.intake import Intake

# Beyond this many, the rest wait in the detector.
_MOST_PENDING = 4000


class Follower:
    def __init__(self, detector: Peer, intake: Intake, place: tuple[str, int]) -> None:
        self._detector, self._intake = detector, intake
        self._changed = threading.Condition()
        self._pending: list[Finding] = []
        self._read_to = self._stored_to = place
        self._stopped = False

    def read(self) -> None:
        request = WatchFindingsRequest(store_id=self._read_to[0], after_sequence=self._read_to[1])
        with self._detector.errors():
            for reply in DetectorServiceStub(self._detector.channel).WatchFindings(request):
                with self._changed:
                    self._changed.wait_for(lambda: len(self._pending) < _MOST_PENDING or self._stopped)
                    self._pending += reply.findings
                    self._read_to = reply.store_id, reply.sequences[-1] if reply.sequences else reply.after_sequence
                    self._changed.notify_all()

    def store(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._read_to != self._stored_to or self._stopped)
            findings, place = list(self._pending), self._read_to
        if self._stopped:
            return
        traces = (finding.traceparent for finding in findings)
        span = telemetry.span("route findings", {"askew.findings": len(findings)}, parents=traces, kind="consumer")
        with span if findings else nullcontext():
            # If this fails they stay pending, and are tried again.
            self._intake.take(findings, place)
        with self._changed:
            del self._pending[: len(findings)]
            self._stored_to = place
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        self._detector.close()
