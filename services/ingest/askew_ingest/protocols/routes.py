"""Which path speaks which protocol, and the status for each fault."""

import logging
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from wsgiref.types import StartResponse, WSGIEnvironment

import grpc

from askew.data.wire import as_field
from askew.errors import AskewError, Unavailable
from askew.runtime.tokens import PermissionDenied, Role, Tokens, Unauthenticated, digest
from askew_ingest.protocols import plain_json
from askew_ingest.protocols.beacons import beacons_by_key
from askew_ingest.protocols.exchange import PROTOBUF, Refused, Reply, Request, Store

if TYPE_CHECKING:
    from askew_ingest.protocols.otlp import Export

log = logging.getLogger(__name__)

_EVENTS, _BEACONS = "/v1/events/", "/v1/beacons/"
_STATUS_MESSAGE = 2
_STATUSES = {
    # The one status that both Prometheus and OTLP exporters retry by default.
    Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
    Unauthenticated: HTTPStatus.UNAUTHORIZED,
    PermissionDenied: HTTPStatus.FORBIDDEN,
}


class Routes:
    """The WSGI application of ingest's HTTP port, and OTLP's calls for its gRPC port."""

    def __init__(self, store: Store, beacons: str) -> None:
        self._store, self._beacons, self._tokens = store, beacons_by_key(store, beacons), Tokens()
        self._handlers: dict[str, Callable[[Request], Reply]] = {
            "/v1/samples": partial(plain_json.write_samples, store),
            "/api/v1/write": lambda request: self._remote_write(request),
            "/v1/metrics": lambda request: self._otlp["metrics"].over_http(request),
            "/v1/logs": lambda request: self._otlp["logs"].over_http(request),
        }

    def add_otlp(self, server: grpc.Server) -> None:
        for signal in ("metrics", "logs"):
            name = f"opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service"
            calls: dict[str, Any] = {"Export": grpc.unary_unary_rpc_method_handler(partial(self._export, signal))}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, calls)])

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        try:
            reply = self._answer(request)
        except Exception as error:
            reply = _report(request, *_explain(request, error))
        headers = {"X-Content-Type-Options": "nosniff", "Allow": "POST", **reply.headers}
        if reply.status is HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        start_response(f"{reply.status.value} {reply.status.phrase}", list(headers.items()))
        return [reply.body]

    # A protocol is loaded by its first request, so that one which is not used costs no time or memory.
    @cached_property
    def _remote_write(self) -> Callable[[Request], Reply]:
        from askew_ingest.protocols.remote_write import RemoteWrite

        return RemoteWrite(self._store)

    @cached_property
    def _otlp(self) -> dict[str, "Export"]:
        from askew_ingest.protocols.otlp import Export

        return {"metrics": Export.of_metrics(self._store), "logs": Export.of_logs(self._store)}

    def _export(self, signal: str, body: bytes, context: grpc.ServicerContext) -> bytes:
        return self._otlp[signal](body).SerializeToString()

    def _answer(self, request: Request) -> Reply:
        if request.path.startswith(_BEACONS):
            if beacon := self._beacons.get(digest(request.path.removeprefix(_BEACONS))):
                return beacon(request)
            raise Refused(HTTPStatus.NOT_FOUND, "No beacon has this key. See ASKEW_BEACONS.")
        # Browsers name the page's origin in every POST, even where its host name has been pointed at this machine.
        if request.origin is not None:
            raise Refused(
                HTTPStatus.FORBIDDEN, "The request has an Origin header, and a web page may write only to a beacon."
            )
        self._tokens.require(request.authorization, Role.WRITE)
        handler = self._handlers.get(request.path)
        if request.path.startswith(_EVENTS):
            handler = partial(plain_json.write_events, self._store, request.path.removeprefix(_EVENTS))
        if handler is None:
            raise Refused(HTTPStatus.NOT_FOUND, f"Send a POST to {', '.join(self._handlers)} or {_EVENTS}STREAM.")
        request.require_post()
        return handler(request)


def _report(request: Request, status: HTTPStatus, message: str) -> Reply:
    """Both forms are a google.rpc.Status, as OTLP asks. Prometheus logs the body as text, so it gets JSON."""
    if request.path in ("/v1/metrics", "/v1/logs") and request.content_type.get_content_type() == PROTOBUF:
        return Reply(status, as_field(_STATUS_MESSAGE, message.encode()), {"Content-Type": PROTOBUF})
    return Reply.of_json(status, {"message": message})


def _explain(request: Request, error: Exception) -> tuple[HTTPStatus, str]:
    if isinstance(error, Refused):
        return error.status, str(error)
    if isinstance(error, AskewError):
        return next((_STATUSES[kind] for kind in _STATUSES if isinstance(error, kind)), HTTPStatus.BAD_REQUEST), str(
            error
        )
    log.error("A request to %r failed", _BEACONS if request.path.startswith(_BEACONS) else request.path, exc_info=error)
    return HTTPStatus.INTERNAL_SERVER_ERROR, f"Askew hit a fault of its own ({type(error).__name__}). See its log."
