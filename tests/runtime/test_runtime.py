import sqlite3
import stat
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from askew.client import Client
from askew.errors import InvalidInput, Unavailable
from askew.runtime.database import Database
from askew.runtime.embedded import EmbeddedStore
from askew.runtime.service import Service
from askew.runtime.settings import SERVICES, Settings, address_of
from tests.support.stack import eventually

STORES = [
    (Database, lambda statement: lambda connection: connection.execute(sa.text(statement))),
    (EmbeddedStore, lambda statement: lambda database: database.execute(statement)),
]


@pytest.mark.parametrize(("store", "step"), STORES)
def test_migrations_run_once_each_and_whole_and_a_newer_store_is_refused(store, step, tmp_path):
    path, steps = tmp_path / "a.db", [step("CREATE TABLE t (a)"), step("INSERT INTO t VALUES (1)")]

    def broken(connection):
        step("INSERT INTO t VALUES (2)")(connection)
        raise KeyError

    store(path, steps[:1]).close()
    store(path, steps).close()
    with pytest.raises(KeyError):
        store(path, [*steps, broken])
    store(path, steps).close()
    with pytest.raises(InvalidInput, match="has format 2; this release reads up to 1"):
        store(path, steps[:1])
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT a FROM t").fetchall() == [(1,)]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("store", [Database, EmbeddedStore])
def test_a_file_that_is_no_store_is_named(store, tmp_path):
    (tmp_path / "a.db").write_text("not a database " * 100)
    with pytest.raises(InvalidInput, match=r"a\.db is damaged"):
        store(tmp_path / "a.db", [])


def test_every_service_has_health_checks_and_reflection(stack):
    stack.start()
    for name in SERVICES:
        channel, full_name = stack.link.peers[name].channel, f"askew.v1.{name.title()}Service"
        eventually(lambda name=name: stack.link.peers[name].require_ready() is None)
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=full_name))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
        assert full_name in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_a_folder_and_a_port_have_one_owner(stack, tmp_path):
    stack.start("ingest")
    with Service(Settings(folder=tmp_path / "ingest", listen=stack.address)) as second:
        with pytest.raises(InvalidInput, match="Another Askew is using"):
            second.own_folder()
        with pytest.raises(InvalidInput, match="already in use"):
            second.serve("name", lambda server: None)


def test_background_work_outlasts_an_outage_and_a_fault_stops_the_service(tmp_path):
    errors = iter([Unavailable("down"), Unavailable("down"), KeyError()])

    def work():
        raise next(errors)

    with Service(Settings(folder=tmp_path, listen="")) as service:
        service.repeat(work)
        assert service.stopping.wait(30)
    assert (bool(service.fault), next(errors, None)) == (True, None)


def test_addresses_follow_ingests_unless_one_is_set_apart(monkeypatch):
    monkeypatch.setenv("ASKEW_ADDRESS", "box:9000")
    monkeypatch.setenv("ASKEW_ALERTER_ADDRESS", "[::1]:5")
    assert [address_of(name) for name in SERVICES] == ["box:9000", "box:9001", "box:9002", "[::1]:5"]
    assert address_of("alerter", "other:1") == "other:4"
    with pytest.raises(InvalidInput, match="HOST:PORT"):
        Client("http://box:9000")


def test_a_client_waits_for_a_service_that_is_starting_and_names_one_that_is_down(stack):
    row = {"timestamp": "2026-03-02", "metric": "cpu", "value": 1}
    with (
        Client(stack.address, retry_seconds=0) as hasty,
        pytest.raises(Unavailable, match=f"ingest service at {stack.address}"),
    ):
        hasty.write_samples(row)
    starter = threading.Timer(0.3, stack.start, ["ingest"])
    starter.start()
    assert stack.client.write_samples(row).stored == 1
    starter.join()
