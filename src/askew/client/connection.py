"""Channels to the four services, with deadlines and patience. Every call here is safe to repeat."""

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from askew.errors import Unavailable
from askew.runtime import telemetry
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.runtime.settings import SERVICES
from askew.v1.alerter_pb2_grpc import AlerterServiceStub
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.modeler_pb2_grpc import ModelerServiceStub

Result = TypeVar("Result")

_STREAM_SECONDS = 24 * 3600


class Connection:
    def __init__(self, address: str | None, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        self.peers = {name: Peer(name, address) for name in SERVICES}
        self.ingest = IngestServiceStub(self.peers["ingest"].channel)
        self.modeler = ModelerServiceStub(self.peers["modeler"].channel)
        self.detector = DetectorServiceStub(self.peers["detector"].channel)
        self.alerter = AlerterServiceStub(self.peers["alerter"].channel)

    def close(self) -> None:
        for peer in self.peers.values():
            peer.close()

    def patiently(self, service: str, attempt: Callable[[], Result]) -> Result:
        """Try again for as long as the service is restarting or asks for a pause, within the limit."""
        deadline, pause = time.monotonic() + self._retry_seconds, 0.02
        while True:
            try:
                with self.peers[service].errors():
                    return attempt()
            except Unavailable:
                if time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def call(self, service: str, method: Callable[..., Result], request: Any) -> Result:
        return self.patiently(service, lambda: method(request, timeout=CALL_SECONDS, metadata=telemetry.metadata()))

    def stream(self, service: str, method: Callable[..., Any], request: Any, *, endless: bool = False) -> Iterator[Any]:
        """Only the start of a stream is retried, since a later retry would repeat replies."""

        def begin() -> tuple[Any, Any]:
            replies = method(request, timeout=None if endless else _STREAM_SECONDS)
            return replies, next(replies, None)

        replies, first = self.patiently(service, begin)
        try:
            if first is not None:
                yield first
                with self.peers[service].errors():
                    yield from replies
        finally:
            replies.cancel()

    def pages(self, service: str, method: Callable[..., Result], request: Any) -> Iterator[Result]:
        while True:
            reply: Any = self.call(service, method, request)
            yield reply
            if not reply.next_page_token:
                return
            request.page_token = reply.next_page_token
