"""Channels to the four services, with deadlines and patience. Every call here is safe to repeat."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from askew.client.limits import INTEREST, checked_seconds, seconds_left
from askew.errors import InvalidInput, Unavailable
from askew.runtime import telemetry
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.runtime.security import Credentials
from askew.runtime.settings import SERVICES
from askew.v1.alerter_pb2_grpc import AlerterServiceStub
from askew.v1.detector_pb2 import GetDetectorStatusRequest, GetDetectorStatusResponse
from askew.v1.detector_pb2_grpc import DetectorServiceStub
from askew.v1.ingest_pb2_grpc import IngestServiceStub
from askew.v1.modeler_pb2_grpc import ModelerServiceStub

Result = TypeVar("Result")

_STREAM_SECONDS = 24 * 3600
# gRPC takes a far larger timeout for one that has passed.
_LONGEST_TIMEOUT = 365 * 24 * 3600
# gRPC's clock is coarser, and must not run out before the deadline has.
_SLACK_SECONDS = 0.005


class Connection:
    def __init__(
        self, address: str | None, retry_seconds: float, credentials: Credentials, timeout: float = CALL_SECONDS
    ) -> None:
        self._retry_seconds = checked_seconds("`retry_seconds`", retry_seconds)
        self._timeout = checked_seconds("`timeout`", timeout)
        self.is_closed = False
        # What must be done while the channels are still open.
        self.before_close: set[Callable[[], object]] = set()
        self.peers = {name: Peer(name, address, credentials=credentials) for name in SERVICES}
        self.ingest = IngestServiceStub(self.peers["ingest"].channel)
        self.modeler = ModelerServiceStub(self.peers["modeler"].channel)
        self.detector = DetectorServiceStub(self.peers["detector"].channel)
        self.alerter = AlerterServiceStub(self.peers["alerter"].channel)

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._close_channels)
            while self.before_close:
                stack.callback(self.before_close.pop())

    def _close_channels(self) -> None:
        self.is_closed = True
        for peer in self.peers.values():
            peer.close()

    def patiently(self, service: str, attempt: Callable[[], Result]) -> Result:
        """Try again for as long as the service is restarting or asks for a pause, within the limit."""
        limit, pause = time.monotonic() + self._retry_seconds, 0.02
        earlier: Unavailable | None = None
        seconds_left()
        while True:
            try:
                with self._errors(service):
                    return attempt()
            except Unavailable as error:
                # An attempt that the deadline cut short says less than the one before it.
                left, earlier = seconds_left(earlier or error), error
                if time.monotonic() + pause > limit:
                    raise
                # Unevenly, so that clients which failed together do not come back together.
                time.sleep(min(pause * random.uniform(0.5, 1), left))
                seconds_left(error)
            pause = min(2 * pause, 0.5)

    def call(self, service: str, method: Callable[..., Result], request: Any, seconds: float | None = None) -> Result:
        """`seconds` is for a call that may take longer than the others."""
        return self.patiently(service, lambda: method(request, **_options(seconds or self._timeout)))

    def stream(self, service: str, method: Callable[..., Any], request: Any, *, endless: bool = False) -> Iterator[Any]:
        """Only the start of a stream is retried, since a later retry would repeat replies."""

        def begin() -> tuple[Any, Any]:
            replies = method(request, **_options(math.inf if endless else _STREAM_SECONDS))
            if interest := INTEREST.get():
                interest.on_loss(replies.cancel)
            return replies, next(replies, None)

        replies, first = self.patiently(service, begin)
        try:
            if first is not None:
                yield first
                with self._errors(service):
                    yield from replies
        except Unavailable:
            seconds_left()
            raise
        finally:
            replies.cancel()

    def pages(self, service: str, method: Callable[..., Result], request: Any) -> Iterator[Result]:
        while True:
            reply: Any = self.call(service, method, request)
            yield reply
            if not reply.next_page_token:
                return
            request.page_token = reply.next_page_token

    def detector_status(self) -> GetDetectorStatusResponse:
        status: GetDetectorStatusResponse = self.call(
            "detector", self.detector.GetDetectorStatus, GetDetectorStatusRequest()
        )
        return status

    def zone_of(self, name: str) -> str:
        """Give the time zone of a running monitor or rule."""
        status = self.detector_status()
        zones = {one.name: one.timezone for one in status.monitors} | {one.name: one.timezone for one in status.rules}
        return zones.get(name) or "UTC"

    @contextmanager
    def _errors(self, service: str) -> Iterator[None]:
        try:
            with self.peers[service].errors():
                yield
        except (Unavailable, ValueError):
            if self.is_closed:
                raise InvalidInput("The client is closed. Make a new one.") from None
            raise


def _options(seconds: float) -> dict[str, Any]:
    timeout = min(seconds, seconds_left() + _SLACK_SECONDS)
    return {"timeout": timeout if timeout < _LONGEST_TIMEOUT else None, "metadata": telemetry.metadata()}
