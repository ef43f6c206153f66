"""The one place where gRPC servers and channels are made, and where errors cross between processes."""

import re
import socket
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from grpc.experimental import ChannelOptions
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from askew.errors import AskewError, InvalidInput, Unavailable
from askew.runtime.cluster_settings import is_replica
from askew.runtime.interceptors import CODES, OWN_ERROR, SERVICE_AGENT, Bearer, Reception
from askew.runtime.security import Credentials, Gate
from askew.runtime.settings import address_of, split_address

LARGEST_MESSAGE = 64 << 20
CALL_SECONDS = 30.0
# These only give refusals, and health to strangers. A call that is let in runs in its role's pool.
_THREADS = 8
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
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_REFUSED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
# gRPC has one code for every failure to connect, so only its words tell them apart.
_TLS_ADVICE = {
    r"(?i)hostname verification|peer name": "Its certificate is for another name. Set ASKEW_TLS_NAME to that.",
    r"CERTIFICATE_VERIFY_FAILED": "Its certificate has expired, or its authority is not the one in ASKEW_TLS_CA_FILE.",
    r"WRONG_VERSION_NUMBER": "It does not speak TLS. Unset the ASKEW_TLS settings here, or set them there.",
}
_HUNG_UP = r"(?i)failed to connect.*(socket closed|reset by peer|broken pipe|end of tcp stream|alert)"


class Peer:
    """A channel to one service."""

    def __init__(
        self,
        service: str,
        base: str | None = None,
        *,
        own_address: str | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        """Given several addresses, it uses the first that answers. By default it calls as a service."""
        self.service, self.address = service, own_address or address_of(service, base)
        self._credentials = credentials = credentials or Credentials.of_service()
        credentials.require_safe(self.address)
        target = "ipv4:" * ("," in self.address) + self.address
        options = dict(_CHANNEL_OPTIONS) | (_WATCHFUL if is_replica() else {})
        options |= {"grpc.primary_user_agent": SERVICE_AGENT} if credentials.is_service else {}
        if tls := credentials.tls:
            options |= {"grpc.ssl_target_name_override": tls.name} if tls.name else {}
            self.channel = grpc.secure_channel(target, tls.channel_credentials(), list(options.items()))
        else:
            self.channel = grpc.insecure_channel(target, list(options.items()))
        if credentials.token:
            self.channel = grpc.intercept_channel(self.channel, Bearer(credentials.token))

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
        where = f"the {self.service} service at {self.address}"
        if code in _REFUSED and self._credentials.is_service:
            # Work must wait while tokens are being changed, and this service's own caller is not at fault.
            return Unavailable(f"This service's token is refused by {where}. Give both the same ASKEW_SERVICE_TOKENS.")
        if any(tuple(item) == OWN_ERROR for item in error.trailing_metadata() or ()):  # type: ignore[arg-type]
            return next((kind for kind in CODES if CODES[kind] == code), AskewError)(detail)
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return Unavailable(f"No answer came in time from {where}. It may be overloaded, or out of reach.")
        if code in _NO_ANSWER:
            advice = no_answer or "Start it with `askew serve`, or set --address or ASKEW_ADDRESS."
            return Unavailable(f"Cannot reach {where}. {self._tls_advice(detail or '') or advice}")
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return Unavailable(f"Something else answers in place of {where}. The address must be that of ingest.")
        return AskewError(f"The call to {where} failed with {code.name}: {detail}")

    def _tls_advice(self, detail: str) -> str:
        if advice := next((advice for words, advice in _TLS_ADVICE.items() if re.search(words, detail)), ""):
            return advice
        if not re.search(_HUNG_UP, detail):
            return ""
        if self._credentials.tls:
            return "It hung up. If it asks for a client's certificate, set ASKEW_TLS_CERT_FILE and ASKEW_TLS_KEY_FILE."
        return "It hung up. If it speaks TLS, set ASKEW_TLS_CA_FILE, or ASKEW_TLS=on."


class _Health(health.HealthServicer):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self._names = names

    def Watch(self, request: Any, context: Any, send_response_callback: Any = None) -> Any:
        # The library keeps every name that was ever watched.
        request.service = request.service if request.service in self._names else "unknown"
        return super().Watch(request, context, send_response_callback)


class Server:
    """A server for one service, with health checks and reflection. It reports itself ready once told to."""

    def __init__(self, listen: str, full_name: str, register: Callable[[grpc.Server], None]) -> None:
        gate = Gate(listen)
        require_free(listen)
        self._names = ("", full_name)
        self.reception = Reception(gate.tokens)
        self._server = grpc.server(ThreadPoolExecutor(_THREADS), interceptors=[self.reception], options=_SERVER_OPTIONS)
        self._health = _Health(self._names)
        self.set_ready(False)
        register(self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection([full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server)
        try:
            if gate.tls:
                self._server.add_secure_port(listen, gate.tls.server_credentials())
            else:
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
