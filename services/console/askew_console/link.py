"""The channels to the services. A page waits only briefly, and not at all for one that is known to be down."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeVar

from flask import current_app
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from askew.client.alerts import AlertCalls
from askew.client.connection import Connection
from askew.client.versions import VersionCalls
from askew.errors import Unavailable
from askew.runtime.security import Credentials
from askew.runtime.settings import SERVICES

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PROBE_SECONDS, _CALL_SECONDS = 2.0, 4.0


class Link(Connection):
    def __init__(self, address: str | None) -> None:
        super().__init__(address, retry_seconds=0, credentials=Credentials.of_service())
        self.states: dict[str, Literal["ready", "starting", "down"]] = dict.fromkeys(SERVICES, "ready")

    def probe(self, service: str) -> None:
        stub: Any = HealthStub(self.peers[service].channel)
        try:
            with self.peers[service].errors():
                status = stub.Check(HealthCheckRequest(), timeout=_PROBE_SECONDS).status
            self.states[service] = "ready" if status == HealthCheckResponse.SERVING else "starting"
        except Unavailable:
            self.states[service] = "down"

    def call(self, service: str, method: Callable[..., Result], request: Any, seconds: float | None = None) -> Result:
        with self._unless_down(service):
            return method(request, timeout=seconds or _CALL_SECONDS)

    def stream(
        self, service: str, method: Callable[..., Any], request: Any, seconds: float | None = None, **_: bool
    ) -> Generator[Any, None, None]:
        with self._unless_down(service):
            replies = method(request, timeout=seconds or _CALL_SECONDS)
            try:
                yield from replies
            finally:
                replies.cancel()

    @contextmanager
    def _unless_down(self, service: str) -> Iterator[None]:
        if self.states[service] != "down":
            try:
                with self.peers[service].errors():
                    yield
                    return
            except Unavailable as error:
                log.warning("%s", error)
        # Until the next probe says otherwise, so that the rest of the page does not wait for it too.
        self.states[service] = "down"
        raise Unavailable(f"The {service} service at {self.peers[service].address} does not answer.")


class Calls(AlertCalls, VersionCalls):
    def __init__(self, connection: Link) -> None:
        self.connection = connection


def link() -> Link:
    own: Link = current_app.extensions["link"]
    return own


def client() -> Calls:
    return Calls(link())


def ask(service: str, method: str, request: Any, seconds: float | None = None) -> Any:
    """Make a call by its name. The replies of a stream come as a list."""
    own = link()
    call = getattr(getattr(own, service), method)
    if hasattr(call, "future"):
        return own.call(service, call, request, seconds)
    return list(own.stream(service, call, request, seconds))


def unless_down(work: Callable[..., Result], *arguments: Any) -> Result | None:
    """None tells a template to say that this part cannot be shown."""
    with suppress(Unavailable):
        return work(*arguments)
    return None
