"""gRPC and ingest's HTTP port, with tokens and mutual TLS."""

import asyncio
import socket
from contextlib import closing
from dataclasses import replace
from importlib import import_module

import grpc
import httpx
import pytest
from grpc import StatusCode

from askew import AskewError, AsyncClient, Client, PermissionDenied, Unauthenticated, Unavailable
from askew.cluster.forwarding import Remotes
from askew.runtime.rpc import Peer
from askew.runtime.security import Credentials
from askew.runtime.settings import SERVICES, http_address, split_address
from askew.v1 import ingest_pb2
from tests.support.node import node, require_node
from tests.support.processes import ROOT, askew, environment
from tests.support.security import Keys, bearer, only_settings

ROW = {"timestamp": "2026-03-02T00:00:00Z", "metric": "cpu", "value": 1}
UNKNOWN = "u" * 40
STATUS = "/askew.v1.IngestService/GetIngestStatus"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
ALLOWED = {
    "write": {"write", "admin", "service"},
    "read": {"read", "admin", "service"},
    "admin": {"admin", "service"},
    "service": {"service"},
    "any": {"write", "read", "admin", "service"},
}


def role_by_name(method):
    """From the naming of the contracts, and not from the table that is under test."""
    if method in ("FollowLog", "ReleaseLog", "SyncDeployments", "ReportShards"):
        return "service"
    if method.startswith("Write"):
        return "write"
    reading = ("List", "Get", "Read", "Describe", "Fetch", "Watch", "Rank", "Draw", "Score", "Forecast")
    return "read" if method.startswith(reading) else "admin"


def methods_of(name):
    (service,) = import_module(f"askew.v1.{name}_pb2").DESCRIPTOR.services_by_name.values()
    yield from ((f"/{service.full_name}/{method.name}", role_by_name(method.name)) for method in service.methods)
    yield REFLECTION, "any"
    yield "/grpc.health.v1.Health/Watch", "any"
    for signal in ("metrics", "logs") * (name == "ingest"):
        yield f"/opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service/Export", "write"


def code_of(peer, path, metadata=()):
    """The request is no message, so a call that is let in fails without doing anything."""
    try:
        list(peer.channel.stream_stream(path)(iter([b"\xff"]), metadata=metadata, timeout=60))
    except grpc.RpcError as error:
        return error.code()
    return StatusCode.OK


def peer_with(token, locked, keys, name="ingest"):
    return closing(Peer(name, locked.address, credentials=Credentials(token, keys.tls)))


@pytest.mark.parametrize("name", SERVICES)
def test_every_method_takes_just_the_roles_that_it_should(locked, keys, name):
    for role, token in (keys.tokens | {"unknown": UNKNOWN, "none": ""}).items():
        refusal = StatusCode.PERMISSION_DENIED if role in keys.tokens else StatusCode.UNAUTHENTICATED
        with peer_with(token, locked, keys, name) as peer:
            for path, needed in methods_of(name):
                expected = (StatusCode.INTERNAL, StatusCode.INVALID_ARGUMENT) if role in ALLOWED[needed] else (refusal,)
                assert code_of(peer, path) in expected, (path, role)


def test_a_stream_of_broken_messages_is_refused_and_the_server_still_stops(stack):
    with only_settings():
        stack.start("alerter")
        with closing(Peer("alerter", stack.address)) as peer:
            assert {code_of(peer, REFLECTION) for _ in range(100)} == {StatusCode.INVALID_ARGUMENT}
    stack.stop("alerter")


def test_only_a_service_may_pass_a_call_on_and_no_web_page_may_call(locked, keys):
    with peer_with(keys.tokens["admin"], locked, keys) as peer:
        for header in (("askew-piece", "replica"), ("origin", "https://other.test")):
            assert code_of(peer, STATUS, [header]) == StatusCode.PERMISSION_DENIED
    with closing(Remotes("ingest", ingest_pb2.DESCRIPTOR.services_by_name["IngestService"])) as remotes:
        assert remotes.at(locked.address).GetIngestStatus(ingest_pb2.GetIngestStatusRequest(), None).ByteSize()


def test_a_service_whose_token_is_refused_waits_and_does_not_blame_its_caller(locked, keys):
    with (
        only_settings(**keys.tls_settings, ASKEW_SERVICE_TOKENS=UNKNOWN),
        closing(Peer("ingest", locked.address)) as peer,
        pytest.raises(Unavailable, match="same ASKEW_SERVICE_TOKENS"),
        peer.errors(),
    ):
        peer.channel.unary_unary(STATUS)(b"", timeout=60)


def test_clients_get_typed_errors_that_name_the_variable_and_not_the_token(locked, keys):
    for token, kind, words in [
        ("", Unauthenticated, "needs a token with the write role. Set ASKEW_TOKEN"),
        (UNKNOWN, Unauthenticated, "does not know this token. Set ASKEW_TOKEN to one of ASKEW_WRITE_TOKENS"),
        (keys.tokens["read"], PermissionDenied, "has the read role. Set ASKEW_TOKEN to one of ASKEW_WRITE_TOKENS"),
    ]:
        with Client(locked.address, token=token) as client, pytest.raises(kind, match=words) as caught:
            client.write_samples(ROW)
        assert not token or token not in str(caught.value)


def test_a_write_token_is_enough_for_every_way_of_writing(locked, keys, tmp_path):
    async def write():
        async with AsyncClient(locked.address, token=keys.tokens["write"], tls=keys.tls) as client:
            assert (await client.write_samples(ROW | {"metric": "awaited"})).stored == 1
            assert (await client.write_events("logins", {"timestamp": ROW["timestamp"], "user": "u1"})).stored == 1
            async with client.buffer() as buffer:
                await buffer.sample("buffered", 1)
            with pytest.raises(PermissionDenied):
                await anext(client.read_samples("awaited"))

    with only_settings():
        asyncio.run(write())
    (tmp_path / "rows.csv").write_text("timestamp,metric,value\n2026-03-02T00:00:00Z,imported,1\n")
    (tmp_path / "token").write_text(keys.tokens["write"] + "\n")
    settings = environment(**keys.tls_settings, ASKEW_TOKEN_FILE=str(tmp_path / "token"), ASKEW_ADDRESS=locked.address)
    askew("import", tmp_path / "rows.csv", env=settings)
    assert "needs the read role" in askew("status", env=settings, status=2).stderr
    assert [len(locked.samples(metric)) for metric in ("awaited", "buffered", "imported")] == [1, 1, 1]


def test_each_fault_of_tls_is_told_apart(locked, keys, tmp_path):
    stranger = Keys(tmp_path / "stranger").tls
    for tls, advice in [
        (False, "If it speaks TLS, set ASKEW_TLS_CA_FILE"),
        (replace(keys.tls, ca=stranger.ca), "not the one in ASKEW_TLS_CA_FILE"),
        (replace(keys.tls, name=None), "Set ASKEW_TLS_NAME"),
        (replace(keys.tls, cert=None, key=None), "set ASKEW_TLS_CERT_FILE"),
        (replace(keys.tls, cert=stranger.cert, key=stranger.key), "set ASKEW_TLS_CERT_FILE"),
    ]:
        with Client(locked.address, tls=tls, retry_seconds=0) as client, pytest.raises(Unavailable, match=advice):
            client.write_samples(ROW)


def test_a_server_without_tls_is_named_as_such(locked, keys, stack):
    with only_settings():
        stack.start("ingest")
    with Client(stack.address, retry_seconds=0) as client, pytest.raises(Unavailable, match="does not speak TLS"):
        client.write_samples(ROW)


@pytest.mark.parametrize("path", ["/v1/samples", "/v1/events/a", "/api/v1/write", "/v1/metrics", "/v1/logs", "/other"])
def test_every_http_path_needs_a_token_that_may_write(locked, keys, https, path):
    for role, token in (keys.tokens | {"unknown": UNKNOWN, "none": ""}).items():
        reply = https.post(locked.http_url + path, headers=bearer(token), content=b"\xff")
        if role in ALLOWED["write"]:
            assert reply.status_code in (400, 404, 415)
        else:
            assert (reply.status_code, "ASKEW_TOKEN" in reply.text) == (403 if role == "read" else 401, True)
            assert reply.headers.get("WWW-Authenticate") == (None if role == "read" else "Bearer")


def test_a_beacon_has_its_own_key(locked, keys, https):
    headers = {"Origin": "https://shop.test"}
    assert https.post(f"{locked.http_url}/v1/beacons/public-key", headers=headers, json={"page": "/"}).is_success
    headers |= bearer(keys.tokens["admin"])
    assert https.post(f"{locked.http_url}/v1/beacons/wrong-key", headers=headers, json={}).status_code == 404


def test_large_and_small_writes_pass_tls_while_other_callers_stall_or_fail(locked, keys, https, caplog):
    url, headers = f"{locked.http_url}/v1/samples", bearer(keys.tokens["write"])
    with socket.create_connection(split_address(http_address(locked.address))):
        for options in ({"verify": keys.context(shows_certificate=False)}, {"verify": True}):
            with pytest.raises(httpx.TransportError):
                httpx.post(url, headers=headers, json=ROW, trust_env=False, **options)
        with pytest.raises(httpx.TransportError):
            httpx.post(url.replace("https", "http"), json=ROW, trust_env=False)
        rows = [ROW | {"metric": "large", "timestamp": 1_772_409_600 + second} for second in range(50_000)]
        assert https.post(url, headers=headers, json=rows).json()["stored"] == len(rows)
        assert https.post(url, headers=headers, json=ROW | {"metric": "small"}).json()["stored"] == 1
    assert [record for record in caplog.records if record.name == "asyncio"] == []


def test_what_a_reader_can_see_holds_no_receivers_secret(locked, keys, https):
    secret = "T000/B000/very-secret"
    locked.apply(
        f"receivers: [{{name: chat, slack: {{webhook_url: '{locked.http_url}/{secret}'}}}}]\nroutes: [{{to: chat}}]"
    )
    # It fails, as the certificate is not trusted, and so leaves an error to be shown.
    with pytest.raises(AskewError) as caught:
        locked.client.send_test("chat")
    replies = str(caught.value).encode()
    with peer_with(keys.tokens["read"], locked, keys, "alerter") as peer:
        for path, needed in methods_of("alerter"):
            if needed == "read" and not path.endswith("GetAlert"):
                replies += peer.channel.unary_unary(path)(b"", timeout=60)
    replies += https.get(f"{locked.console_url}/health", headers=bearer(keys.tokens["read"])).content
    assert (b"chat" in replies, b"very-secret" in replies) == (True, False)


def test_the_node_example_takes_the_same_settings(locked, keys):
    require_node()
    locked.client.apply(ROOT / "examples/node/askew.yml")
    settings = keys.tls_settings | {"ASKEW_ADDRESS": locked.address}
    assert "UNAUTHENTICATED" in node("main.js", **settings).stderr
    done = node("main.js", **settings, ASKEW_TOKEN=keys.tokens["admin"])
    assert (done.returncode, "FINDING_KIND_MATCH" in done.stdout) == (0, True), done.stderr
