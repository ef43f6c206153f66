"""What every gRPC call passes through: its token on the way out; its admission, span and errors on the way in."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from askew.errors import AskewError, InvalidInput, LostPlace, NotFound, NotReady, Unavailable
from askew.runtime import telemetry
from askew.runtime.roles import NEEDED
from askew.runtime.thread_pools import ThreadPools
from askew.runtime.tokens import PermissionDenied, Role, Tokens, Unauthenticated

log = logging.getLogger(__name__)

CODES: dict[type[AskewError], grpc.StatusCode] = {
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    NotFound: grpc.StatusCode.NOT_FOUND,
    NotReady: grpc.StatusCode.FAILED_PRECONDITION,
    LostPlace: grpc.StatusCode.OUT_OF_RANGE,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    PermissionDenied: grpc.StatusCode.PERMISSION_DENIED,
}
# Marks a status whose message was written for people, unlike those that gRPC makes itself.
OWN_ERROR = ("askew-error", "1")
# Marks a call that one replica has passed on to another.
FOR_PIECE = "askew-piece"
# Begins the user agent of a service, by which it is known where there are no tokens.
SERVICE_AGENT = "askew-service"
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_LONGEST_DETAIL = 600
# Other calls are mostly polls, and get a span only within a caller's trace.
_ALWAYS_TRACED = ("/WriteSamples", "/WriteEvents", "/Export")


class Bearer(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """gRPC's own call credentials need TLS, and start a thread for each call."""

    def __init__(self, token: str) -> None:
        self._header = ("authorization", f"Bearer {token}")

    def _add(self, continuation: Any, details: Any, request: Any) -> Any:
        return continuation(details._replace(metadata=(*(details.metadata or ()), self._header)), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = intercept_stream_stream = _add  # type: ignore[assignment]


class Reception(grpc.ServerInterceptor):
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._pools = tokens, ThreadPools()

    def intercept_service(self, continuation: Any, handler_call_details: grpc.HandlerCallDetails) -> Any:
        handler, method = continuation(handler_call_details), handler_call_details.method
        if handler is None:
            return None
        metadata: dict[str, Any] = dict(handler_call_details.invocation_metadata)
        streams = handler.request_streaming or handler.response_streaming
        try:
            pool = self._pools.enter(self._admit(method, metadata), method.rpartition("/")[2] if streams else "")
        except AskewError as error:
            if method == _HEALTH_CHECK and isinstance(error, Unauthenticated):
                # A process has one service, so the status of the whole is that of the one that was meant.
                return grpc.stream_unary_rpc_method_handler(
                    lambda _, context: handler.unary_unary(handler.request_deserializer(b""), context),
                    response_serializer=handler.response_serializer,
                )
            # As a stream, so that the request is neither waited for nor parsed.
            return grpc.stream_stream_rpc_method_handler(lambda _, context, error=error: _abort(context, error))
        parse = handler.request_deserializer
        if parses_here := handler.request_streaming:
            # Where gRPC cannot parse a message of a stream, it ends the call twice, and can then never stop.
            handler = handler._replace(request_deserializer=None)

        def unary(request: Any, context: grpc.ServicerContext) -> Any:
            with _reported(method, context, _span(method, metadata.get("traceparent"))):
                return (handler.unary_unary or handler.stream_unary)(
                    _parsed(request, parse) if parses_here else request, context
                )

        def stream(request: Any, context: grpc.ServicerContext) -> Any:
            with _reported(method, context, nullcontext()):
                yield from (handler.unary_stream or handler.stream_stream)(
                    _parsed(request, parse) if parses_here else request, context
                )

        takes = "stream" if handler.request_streaming else "unary"
        gives, wrapped = ("stream", stream) if handler.response_streaming else ("unary", unary)
        wrapped.experimental_thread_pool = pool  # type: ignore[attr-defined]
        return handler._replace(**{f"{takes}_{gives}": wrapped})

    def _admit(self, method: str, metadata: Mapping[str, str]) -> Role:
        # Over TLS a browser speaks HTTP/2, and may offer its user's certificate.
        if "origin" in metadata:
            raise PermissionDenied("The call has an Origin header, and a web page may write only to a beacon.")
        if not self._tokens:
            return Role.SERVICE if metadata.get("user-agent", "").startswith(SERVICE_AGENT) else Role.ADMIN
        needed = Role.SERVICE if FOR_PIECE in metadata else NEEDED.get(method, Role.ADMIN)
        return self._tokens.require(metadata.get("authorization", ""), needed)


def _parsed(messages: Iterator[bytes], parse: Callable[[bytes], Any]) -> Iterator[Any]:
    try:
        yield from map(parse, messages)
    except DecodeError:
        raise InvalidInput("A message of the stream is not of the method's type.") from None


def _span(method: str, parent: str | None) -> AbstractContextManager[object]:
    if not (parent or method.endswith(_ALWAYS_TRACED)):
        return nullcontext()
    name, parents = method.removeprefix("/"), [parent] if parent else []
    return telemetry.span(name, {"rpc.system.name": "grpc", "rpc.method": name}, parents=parents, kind="server")


@contextmanager
def _reported(method: str, context: grpc.ServicerContext, span: AbstractContextManager[object]) -> Iterator[None]:
    try:
        with span:
            try:
                yield
            except Exception as error:
                # Inside the span, so that the line has its trace id.
                caller_left = isinstance(error, grpc.RpcError) and not context.is_active()
                if not (caller_left or isinstance(error, AskewError)):
                    log.exception("%s failed", method)
                raise
    except Exception as error:
        _abort(context, error)


def _abort(context: grpc.ServicerContext, error: Exception) -> NoReturn:
    if isinstance(error, AskewError):
        code, detail = CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT), str(error)
    else:
        code, detail = grpc.StatusCode.INTERNAL, f"Askew hit a fault of its own ({type(error).__name__}). See its log."
    context.set_trailing_metadata((OWN_ERROR,))
    context.abort(code, detail[:_LONGEST_DETAIL])
