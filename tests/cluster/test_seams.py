"""One contract for both forms of each seam, and what only the cluster's form must add."""

import operator
import os
import random
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
import sqlalchemy as sa

from askew.cluster.board import Board
from askew.cluster.jetstream import LARGEST_PAYLOAD, JetStream
from askew.cluster.objects import Objects
from askew.cluster.postgres import Postgres
from askew.cluster.sharing import Tenure
from askew.cluster.streams import Stream
from askew.data.time import parse_duration
from askew.errors import InvalidInput, LostPlace, TooNew, Unavailable
from askew.runtime.database import Database, Serial
from askew.runtime.ports import LOOPBACK, free_ports
from askew.training.dask_executor import DaskExecutor
from askew.training.executor import LocalExecutor
from askew.v1.cluster_pb2 import Lease, UnitRecord
from askew.v1.modeler_pb2 import Deployment
from askew.v1.storage_pb2 import Activation, Checkpoint, MonitorCheckpoint
from askew_detector.checkpoints import SqliteCheckpoints
from askew_detector.cluster.checkpoints import LeasedCheckpoints, objects_of
from askew_ingest.cluster.log import JetStreamLog
from askew_ingest.kafka.positions import Positions
from askew_ingest.log import SqliteLog

BOTH = pytest.mark.parametrize("form", ["embedded", "cluster"])
NOTES = sa.Table("notes", sa.MetaData(), sa.Column("id", Serial, primary_key=True), sa.Column("text", sa.Text))


@pytest.fixture
def open_log(form, request, tmp_path):
    if form == "embedded":
        return partial(SqliteLog, tmp_path / "log.db")
    stream = Stream(request.getfixturevalue("jetstream"), "log")
    return partial(JetStreamLog, stream, 0, 10**15, lambda: None)


@pytest.fixture
def open_checkpoints(form, request, tmp_path):
    if form == "embedded":
        return partial(SqliteCheckpoints, tmp_path / "checkpoints.db")
    jetstream, postgres = map(request.getfixturevalue, ("jetstream", "postgres"))
    objects = Objects(jetstream, "checkpoints")
    return lambda: LeasedCheckpoints(take_over(jetstream, postgres), objects)


@pytest.fixture
def place(form, request, tmp_path):
    return tmp_path / "notes.db" if form == "embedded" else request.getfixturevalue("postgres").store("notes")


@pytest.fixture(scope="module")
def dask_address(backends):
    with backends.dask() as address:
        yield address


@pytest.fixture
def executor(form, request):
    workers = LocalExecutor() if form == "embedded" else DaskExecutor(request.getfixturevalue("dask_address"))
    yield workers
    workers.rest()


def take_over(jetstream, postgres):
    board = Board(jetstream, "detector")
    board.look()
    revision, old = board.lease("cpu")
    lease = Lease(owner=board.id, epoch=postgres.now(), unit=old.unit if revision else UnitRecord(name="cpu"))
    return Tenure(board, postgres, "cpu", board.swap("cpu", revision, lease), lease)


def append(log, *payloads):
    entries, offset = [], log.last_offset
    for payload in payloads:
        entries.append((offset := log.offset_after(offset), payload))
    log.append(entries)
    return entries


def read_all(log, after=0, most_bytes=1 << 20):
    entries = []
    while some := log.read(entries[-1][0] if entries else after, most_bytes):
        entries += some
    return entries


def texts(database):
    with database.read() as connection:
        return connection.scalars(sa.select(NOTES.c.text).order_by(NOTES.c.id)).all()


def running(*hashes, activation):
    monitor = MonitorCheckpoint(deployments=[Deployment(sha256=one) for one in hashes])
    return Checkpoint(offset=5, activation=activation, monitors=[monitor])


@BOTH
def test_a_log_gives_back_what_was_appended_from_any_offset_and_after_any_restart(open_log):
    choose, written, log = random.Random(1), [], open_log()
    for _ in range(25):
        sizes = choose.choices([0, 7, 3000, LARGEST_PAYLOAD - 12, 1_200_000], [2, 9, 4, 1, 1], k=choose.randint(1, 3))
        written += append(log, *map(choose.randbytes, sizes))
        if choose.random() < 0.3:
            log.close()
            log = open_log()
        assert log.last_offset == written[-1][0]
        first = choose.randrange(max(len(written) - 8, 0), len(written))
        assert read_all(log, written[first][0], choose.choice([1, 1 << 20])) == written[first + 1 :]
    assert read_all(log) == written
    assert [offset for offset, _ in written] == sorted({offset for offset, _ in written})
    assert (log.wait(written[-2][0], 0), log.wait(written[-1][0], 0)) == (True, False)


@BOTH
def test_a_trimmed_log_keeps_what_follows_and_its_last_entry_and_says_what_is_gone(open_log):
    log = open_log()
    written = [entry for number in range(6) for entry in append(log, bytes([number]) * 600_000)]
    log.trim(written[2][0])
    log = open_log()
    assert read_all(log) == read_all(log, written[2][0]) == written[3:]
    with pytest.raises(LostPlace):
        log.read(written[1][0], 1)
    log.trim(written[-1][0])
    assert read_all(open_log()) == written[-1:]


@pytest.mark.parametrize("form", ["cluster"])
def test_a_former_owner_can_append_nothing_and_its_half_written_entries_do_not_count(open_log, monkeypatch):
    old = open_log()
    written, publish, opened = append(old, b"first"), Stream.append, []

    def overtaken(stream, payload, after):
        monkeypatch.undo()
        done = publish(stream, payload, after)
        opened.append(open_log())
        return done

    monkeypatch.setattr(Stream, "append", overtaken)
    with pytest.raises(Unavailable, match="changing hands"):
        append(old, bytes(2 * LARGEST_PAYLOAD))
    written += append(opened[0], b"second")
    with pytest.raises(Unavailable):
        append(old, b"third")
    assert read_all(open_log()) == written


@BOTH
def test_checkpoints_keep_the_last_state_what_came_after_it_and_the_versions_of_both(open_checkpoints):
    store, large = open_checkpoints(), os.urandom(1_500_000)
    assert store.load() == (None, [])
    activations = []
    for number, (sha256, data) in enumerate({"a": b"1", "b": large, "c": b"3"}.items(), 1):
        activations.append(Activation(number=number, deployments=[Deployment(sha256=sha256)]))
        store.keep({sha256: data})
        store.activate(activations[-1])
    store = open_checkpoints()
    assert store.load() == (None, activations)
    store.save(running("b", activation=2))
    store = open_checkpoints()
    assert store.load() == (running("b", activation=2), activations[2:])
    assert (store.version("b"), store.version("c")) == (large, b"3")
    # The embedded form also keeps the checkpoint before the last.
    store.save(running("b", activation=2))
    assert store.version("a") == b""


def test_a_former_owner_can_commit_no_checkpoint_and_write_no_row(jetstream, postgres):
    objects, old = Objects(jetstream, "checkpoints"), take_over(jetstream, postgres)
    LeasedCheckpoints(old, objects).save(running(activation=1))
    database = Database(postgres.store("notes", old.claim), [NOTES.create])
    new = take_over(jetstream, postgres)
    with pytest.raises(Unavailable, match="handing over"):
        LeasedCheckpoints(old, objects).save(running(activation=2))
    old.lost.clear()
    with pytest.raises(Unavailable, match="handing over"), database.write() as connection:
        connection.execute(NOTES.insert().values(text="late"))
    assert texts(Database(postgres.store("notes"), [NOTES.create])) == []

    stray = objects.add(b"left by a crash")
    for seconds in (600, 600, 0):
        assert objects.get(stray)
        objects.sweep(objects_of(new.lease.unit), seconds)
    stream = jetstream.run(lambda js: js.stream_info(f"OBJ_{jetstream.cluster.name}-checkpoints"))
    # The one checkpoint's description and data.
    assert stream.state.messages == 2
    assert LeasedCheckpoints(take_over(jetstream, postgres), objects).load() == (running(activation=1), [])


@BOTH
def test_a_database_commits_all_or_nothing_and_a_read_sees_one_moment(place):
    database = Database(place, [NOTES.create])
    with pytest.raises(ZeroDivisionError), database.write() as connection:
        connection.execute(NOTES.insert().values(text="lost")).rowcount / 0
    with database.read() as earlier:
        assert earlier.execute(NOTES.select()).all() == []
        with database.write() as connection:
            connection.execute(NOTES.insert(), [{"text": "é'; --"}, {"text": "b"}])
        assert earlier.execute(NOTES.select()).all() == []
    assert texts(database) == ["é'; --", "b"]
    with database.read() as connection:
        assert type(connection.scalar(sa.select(sa.func.sum(NOTES.c.id)))) is int


@BOTH
def test_kafkas_positions_are_kept_by_partition(place):
    with closing(Positions(lambda: place)) as positions:
        positions.save({("a", 0): 5, ("a", 1): 1 << 40, ("b", 0): 7})
        positions.save({("a", 0): 9, ("b", 1): 0})
        assert positions.load() == {("a", 0): 9, ("a", 1): 1 << 40, ("b", 0): 7, ("b", 1): 0}


@BOTH
def test_a_database_is_migrated_once_keeps_its_id_and_refuses_a_later_format(place):
    steps = [NOTES.create, lambda connection: connection.execute(NOTES.insert().values(text="migrated"))]
    first = Database(place, steps[:1]).id
    assert [(one.id, texts(one)) for one in (Database(place, steps), Database(place, steps))] == [
        (first, ["migrated"])
    ] * 2
    with pytest.raises(TooNew):
        Database(place, steps[:1])


@BOTH
def test_an_executor_works_elsewhere_in_order_and_passes_errors_on(executor):
    assert list(executor.map(operator.neg, range(20))) == [-number for number in range(20)]
    assert os.getpid() not in executor.map(operator.call, [os.getpid] * 4)
    with pytest.raises(InvalidInput, match="is not a duration"):
        list(executor.map(parse_duration, ["soon"]))
    executor.rest()
    assert list(executor.map(abs, [-1])) == [1]


def test_a_backend_that_is_away_is_named_without_its_password(cluster):
    place = f"askew:hunter2@{LOOPBACK}:{(port := free_ports(1))}"
    away = replace(cluster, nats=f"nats://{place}", postgres=f"postgresql://{place}/askew")
    with closing(JetStream(away)) as jetstream, pytest.raises(Unavailable, match=f"NATS at {LOOPBACK}:{port}") as nats:
        jetstream.require_answer()
    with pytest.raises(Unavailable, match=f"PostgreSQL at {LOOPBACK}:{port}") as postgres:
        Postgres(away).now()
    assert "hunter2" not in f"{nats.value} {postgres.value} {away}"
