"""The one place where gRPC servers and channels are made, and where errors cross between processes."""

import logging
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import grpc
from grpc.experimental import ChannelOptions
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from askew.errors import AskewError, InvalidInput, LostPlace, NotFound, NotReady, Unavailable
from askew.runtime import telemetry
from askew.runtime.cluster_settings import is_replica
from askew.runtime.settings import address_of, split_address

log = logging.getLogger(__name__)

LARGEST_MESSAGE = 64 << 20
CALL_SECONDS = 30.0
# A stream keeps a thread for as long as it is open. Threads are made only as they are needed.
_THREADS = 256
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", LARGEST_MESSAGE),
    ("grpc.max_send_message_length", LARGEST_MESSAGE),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER_OPTIONS = [
    *_OPTIONS,
    # By default a second server would share the port, and take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 2_000),
]
_CHANNEL_OPTIONS = [
    *_OPTIONS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A new channel must not inherit another's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    # The thread that reads a stream polls for it, where by default a second one would hand each reply over.
    (ChannelOptions.SingleThreadedUnaryStream, 1),
]
# Between replicas: soon enough that the callers of a frozen one turn to another as its leases end.
_WATCHFUL = {"grpc.keepalive_time_ms": 3_000, "grpc.keepalive_timeout_ms": 5_000, "grpc.http2.ping_timeout_ms": 5_000}
_CODES: dict[type[AskewError], grpc.StatusCode] = {
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    NotFound: grpc.StatusCode.NOT_FOUND,
    NotReady: grpc.StatusCode.FAILED_PRECONDITION,
    LostPlace: grpc.StatusCode.OUT_OF_RANGE,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
}
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
# Marks a status whose message was written for people, unlike those that gRPC makes itself.
_OWN_ERROR = ("askew-error", "1")
_LONGEST_DETAIL = 600
# Other calls are mostly polls, and get a span only within a caller's trace.
_ALWAYS_TRACED = ("/WriteSamples", "/WriteEvents", "/Export")


class Peer:
    """A channel to one service."""

    def __init__(self, service: str, base: str | None = None, *, own_address: str | None = None) -> None:
        """Given several addresses, it uses the first that answers."""
        self.service, self.address = service, own_address or address_of(service, base)
        options = dict(_CHANNEL_OPTIONS) | (_WATCHFUL if is_replica() else {})
        self.channel = grpc.insecure_channel("ipv4:" * ("," in self.address) + self.address, list(options.items()))

    def close(self) -> None:
        self.channel.close()

    @contextmanager
    def errors(self, no_answer: str = "") -> Iterator[None]:
        """Raise Askew's own errors in place of gRPC's."""
        try:
            yield
        except grpc.RpcError as error:
            raise self._translate(error, no_answer) from None

    def require_ready(self, seconds: float = 2) -> None:
        stub: Any = health_pb2_grpc.HealthStub(self.channel)
        with self.errors():
            reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=seconds)
        if reply.status != health_pb2.HealthCheckResponse.SERVING:
            raise Unavailable(f"The {self.service} service at {self.address} is not ready yet.")

    def _translate(self, error: grpc.RpcError, no_answer: str) -> AskewError:
        code, detail = error.code(), error.details()
        if any(tuple(item) == _OWN_ERROR for item in error.trailing_metadata() or ()):  # type: ignore[arg-type]
            return next((kind for kind in _CODES if _CODES[kind] == code), AskewError)(detail)
        where = f"the {self.service} service at {self.address}"
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Unavailable(f"No answer came in time from {where}. It may be overloaded, or out of reach.")
        if code in _NO_ANSWER:
            advice = no_answer or "Start it with `askew serve`, or set --address or ASKEW_ADDRESS."
            return Unavailable(f"Cannot reach {where}. {advice}")
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(f"Something else answers in place of {where}. The address must be that of ingest.")
        return AskewError(f"The call to {where} failed with {code.name}: {detail}")


class Server:
    """A server for one service, with health checks and reflection. It reports itself ready once told to."""

    def __init__(self, listen: str, full_name: str, register: Callable[[grpc.Server], None]) -> None:
        require_free(listen)
        self._names = ("", full_name)
        self._server = grpc.server(ThreadPoolExecutor(_THREADS), interceptors=[_Errors()], options=_SERVER_OPTIONS)
        self._health = health.HealthServicer()
        self.set_ready(False)
        register(self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection([full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        try:
            self._server.add_insecure_port(listen)
        except RuntimeError:
            raise InvalidInput(f"Cannot listen on {listen}. Choose another --port or --host.") from None
        self._server.start()

    def set_ready(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in self._names:
            self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    def stop(self) -> None:
        self._server.stop(grace=0.2).wait()


def require_free(listen: str) -> None:
    """gRPC's own complaint about a port does not say what is wrong with it."""
    listening_socket(listen).close()


def listening_socket(listen: str) -> socket.socket:
    host, port = split_address(listen)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0].lower()
        raise InvalidInput(
            f"Cannot listen on {listen}: {cause}. Stop what uses it, or choose another --port."
        ) from None


class _Errors(grpc.ServerInterceptor):
    def intercept_service(self, continuation: Any, handler_call_details: grpc.HandlerCallDetails) -> Any:
        handler, method = continuation(handler_call_details), handler_call_details.method
        if handler is None or method.startswith("/grpc."):
            return handler

        def unary(request: Any, context: grpc.ServicerContext) -> Any:
            with _reported(method, context, _span(handler_call_details)):
                return (handler.unary_unary or handler.stream_unary)(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Any:
            with _reported(method, context, nullcontext()):
                yield from (handler.unary_stream or handler.stream_stream)(request, context)

        takes = "stream" if handler.request_streaming else "unary"
        gives, wrapped = ("stream", stream) if handler.response_streaming else ("unary", unary)
        return handler._replace(**{f"{takes}_{gives}": wrapped})


def _span(call: grpc.HandlerCallDetails) -> AbstractContextManager[object]:
    parents = [str(value) for key, value in call.invocation_metadata if key == "traceparent"]
    if not (parents or call.method.endswith(_ALWAYS_TRACED)):
        return nullcontext()
    name = call.method.removeprefix("/")
    return telemetry.span(name, {"rpc.system.name": "grpc", "rpc.method": name}, parents=parents[:1], kind="server")


@contextmanager
def _reported(method: str, context: grpc.ServicerContext, span: AbstractContextManager[object]) -> Iterator[None]:
    try:
        with span:
            try:
                yield
            except Exception as error:
                # Inside the span, so that the line has its trace id.
                if not isinstance(error, AskewError):
                    log.exception("%s failed", method)
                raise
    except AskewError as error:
        code, detail = _CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT), str(error)
    except Exception as error:
        code, detail = grpc.StatusCode.INTERNAL, f"Askew hit a fault of its own ({type(error).__name__}). See its log."
    else:
        return
    context.set_trailing_metadata((_OWN_ERROR,))
    context.abort(code, detail[:_LONGEST_DETAIL])
