"""Callers that hang, leak or send too much hold up no one with another role, and a stranger holds up nobody."""

import socket
import threading
from contextlib import ExitStack, closing, suppress

import grpc
import httpx
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from askew import errors
from askew.runtime import thread_pools, web, web_callers
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.rpc import Peer, Server
from askew.runtime.security import Credentials
from askew.runtime.settings import split_address
from askew.runtime.web import WebServer
from tests.support.security import bearer, only_settings
from tests.support.stack import eventually

SERVICE = "askew.v1.DetectorService"
WATCH, STATUS, CHECK = f"/{SERVICE}/WatchFindings", f"/{SERVICE}/GetDetectorStatus", "/grpc.health.v1.Health/Check"


@pytest.fixture
def undo():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def listen():
    return f"{LOOPBACK}:{free_ports(1)}"


@pytest.fixture
def serve(undo, listen, monkeypatch):
    """Start a gRPC server with room for two streams and three calls of each role."""
    for name, value in {"MOST_OPEN_STREAMS": 2, "MOST_CALLS": 3, "_THREADS": 3}.items():
        monkeypatch.setattr(thread_pools, name, value)

    def watch(_, context):
        context.add_callback((ended := threading.Event()).set)
        yield b"open"
        ended.wait()

    calls = {
        "WatchFindings": grpc.unary_stream_rpc_method_handler(watch),
        "GetDetectorStatus": grpc.unary_unary_rpc_method_handler(lambda *_: b"well"),
    }

    def start(**settings):
        handlers = [grpc.method_handlers_generic_handler(SERVICE, calls)]
        with only_settings(**settings):
            server = Server(listen, SERVICE, lambda server: server.add_generic_rpc_handlers(handlers))
        undo.callback(server.stop)
        return server

    return start


@pytest.fixture
def dial(undo, listen):
    def channel(token="", *, is_service=False):
        peer = Peer("detector", own_address=listen, credentials=Credentials(token, None, is_service))
        return undo.enter_context(closing(peer)).channel

    return channel


@pytest.fixture
def no_message(undo):
    """Make the body of a call that has sent its headers, and goes no further."""
    undo.callback((ended := threading.Event()).set)
    return lambda: iter(ended.wait, True)


def opened(channel):
    with suppress(grpc.RpcError):
        next(replies := channel.unary_stream(WATCH)(b"", timeout=60))
        return replies


@pytest.mark.parametrize("has_tokens", [True, False])
def test_readers_cannot_take_the_streams_of_services(serve, dial, keys, has_tokens):
    serve(**keys.token_settings if has_tokens else {})
    reader, service = dial(keys.tokens["read"]), dial(keys.tokens["service"], is_service=True)
    streams = [opened(reader), opened(reader)]
    with pytest.raises(grpc.RpcError, match="already has 2 streams of WatchFindings open") as refused:
        next(reader.unary_stream(WATCH)(b"", timeout=60))
    assert refused.value.code() == StatusCode.UNAVAILABLE
    streams += [opened(service) for _ in range(5)]
    assert all(streams)
    assert reader.unary_unary(STATUS)(b"", timeout=60) == b"well"
    streams[0].cancel()
    eventually(lambda: opened(reader))


def test_calls_that_never_send_their_message_hold_up_only_their_own_role(serve, dial, keys, no_message):
    serve(**keys.token_settings)
    reader = dial(keys.tokens["read"])
    hanging = [reader.stream_unary(STATUS).future(no_message()) for _ in range(4)]
    (refused,) = eventually(lambda: [call for call in hanging if call.done()])
    assert (refused.code(), "already has 3 calls" in refused.details()) == (StatusCode.UNAVAILABLE, True)
    assert dial(keys.tokens["admin"]).unary_unary(STATUS)(b"", timeout=60) == b"well"


def test_a_stranger_is_told_the_health_without_being_waited_for(serve, dial, keys, no_message):
    server, stranger = serve(**keys.token_settings), dial()
    for is_ready, status in ((False, HealthCheckResponse.NOT_SERVING), (True, HealthCheckResponse.SERVING)):
        server.set_ready(is_ready)
        request = HealthCheckRequest(service=SERVICE)
        assert {HealthStub(stranger).Check(request, timeout=60).status for _ in range(100)} == {status}
        assert HealthCheckResponse.FromString(stranger.stream_unary(CHECK)(no_message(), timeout=60)).status == status


def test_watching_health_keeps_no_name_that_a_caller_made_up(serve, dial, keys):
    server = serve(**keys.token_settings)
    stub = HealthStub(dial(keys.tokens["write"]))
    own, other = (stub.Watch(HealthCheckRequest(service=name), timeout=60) for name in (SERVICE, "made up"))
    assert [next(one).status for one in (own, other)] == [
        HealthCheckResponse.NOT_SERVING,
        HealthCheckResponse.SERVICE_UNKNOWN,
    ]
    server.set_ready(True)
    assert next(own).status == HealthCheckResponse.SERVING
    assert "made up" not in server._health._send_response_callbacks


def test_only_the_start_of_a_long_name_is_compared():
    assert errors.suggest("ab" * 127 + "c" * 100_000, ["ab" * 127]).startswith("Did you mean")


@pytest.fixture
def serve_http(undo, listen, keys):
    """Start a server that answers with the bytes of the body that were kept, and give a way to post to it."""

    def application(environ, start_response):
        start_response("200 OK", [])
        return [str(len(environ["wsgi.input"].read())).encode()]

    def start(*, tls=False):
        with only_settings(**keys.settings if tls else keys.token_settings):
            undo.callback(WebServer(listen, application).stop)
        client = undo.enter_context(httpx.Client(verify=keys.context(), trust_env=False, timeout=60))
        return lambda token, body: client.post(f"http{'s' * tls}://{listen}", headers=bearer(token), content=body)

    return start


@pytest.mark.parametrize("tls", [False, True])
def test_a_strangers_body_is_not_kept(serve_http, keys, tls):
    post, body, token = serve_http(tls=tls), bytes(3 << 20), keys.tokens["write"]
    assert [int(post(one, body).text) for one in ("", "u" * 40)] == [web_callers.STRANGERS_BODY] * 2
    assert [int(post(token, one).text) for one in (body, iter([body]))] == [len(body)] * 2
    assert post("", iter([b"a", b"b"])).text == "2"
    with suppress(httpx.TransportError):
        assert post("", iter([body])).status_code == 413


def test_slow_strangers_give_up_their_places_and_a_known_caller_does_not(serve_http, undo, listen, keys, monkeypatch):
    monkeypatch.setattr(web, "_MOST_CONNECTIONS", 6)
    monkeypatch.setattr(web_callers, "GRACE_SECONDS", 0.2)
    post, token = serve_http(), keys.tokens["write"]
    known = f"POST / HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 2\r\n\r\na".encode()
    callers = []
    for start in (known, b"", b"POST / HT", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\na"):
        callers.append(undo.enter_context(socket.create_connection(split_address(listen), 60)))
        callers[-1].sendall(start)
    assert post(token, b"abc").text == "3"
    callers[0].sendall(b"b")
    assert [caller.recv(12) for caller in callers[:2]] == [b"HTTP/1.1 200", b""]


def test_tls_hangs_up_beyond_twice_the_connections(serve_http, undo, listen, keys, monkeypatch):
    monkeypatch.setattr(web, "_MOST_CONNECTIONS", 3)
    monkeypatch.setattr(web_callers, "GRACE_SECONDS", 600)
    serve_http(tls=True)
    for _ in range(7):
        last = undo.enter_context(keys.context().wrap_socket(socket.create_connection(split_address(listen), 60)))
    with suppress(ConnectionError):
        assert last.recv(1) == b""
