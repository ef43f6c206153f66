"""Stored bytes that have changed are refused, and any values that are stored come back."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askew.data.samples import Samples
from askew.data.spellings import spelling_of
from askew.data.time import EARLIEST, LATEST
from askew.data.wire import pack_columns, unpack_columns
from askew.errors import InvalidInput
from askew.v1.ingest_pb2 import ReadEventsRequest, ReadSamplesRequest
from askew.v1.storage_pb2 import Checkpoint, Column, Columns
from askew_detector.checkpoints import SqliteCheckpoints
from askew_ingest import chunks
from askew_ingest.cluster.log import _ENTRY, _HEAD, _Piece, _unpacked
from askew_ingest.digests import digests_of
from askew_ingest.roster import Roster
from tests.support.fuzzing import damaged, fuzz
from tests.support.stack import Stack
from tests.support.timeline import Windowing

ROWS = {"timestamp": range(1772442000, 1772442100), "value": range(100)}


def query(path, sql, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA synchronous = OFF")
        return connection.execute(sql, values).fetchone()


@pytest.fixture(scope="module", params=["chunks", "event_chunks"])
def stored(request, tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stored")) as stack:
        ingest, rows = stack.start("ingest").servicers["ingest"], {name: list(one) for name, one in ROWS.items()}
        stack.client.write_samples(rows | {"metric": ["cpu"] * 100})
        stack.client.write_events("logins", rows)
        ingest.history.compact(stack.clock())
        ingest.events.compact(stack.clock(), 10**18)
        path, table = stack.folder / "ingest/history.db", request.param

        def count():
            if table == "chunks":
                return sum(
                    len(one.samples.values) for one in ingest.ReadSamples(ReadSamplesRequest(metric="cpu"), None)
                )
            return sum(len(one.offsets) for one in ingest.ReadEvents(ReadEventsRequest(stream="logins"), None))

        assert count() == 100
        yield path, table, query(path, f"SELECT data FROM {table}")[0], count


@fuzz(60, data=st.data())
def test_chunks(stored, data):
    path, table, sound, count = stored
    query(path, f"UPDATE {table} SET data = ?", changed := data.draw(damaged([sound])))
    assert changed == sound or count() == 0


@fuzz(30, data=st.data())
def test_saved_state(tmp_path_factory, data):
    path, windowing, checkpoint = tmp_path_factory.mktemp("state") / "state.db", Windowing(), Checkpoint(offset=1)
    windowing.write([("cpu", 1, 1)])
    pack_columns(windowing.windower.save(), into=checkpoint.monitors.add().state)
    with closing(SqliteCheckpoints(path)) as checkpoints:
        checkpoints.save(checkpoint)
    (sound,) = query(path, "SELECT data FROM checkpoints")
    query(path, "UPDATE checkpoints SET data = ?", changed := data.draw(damaged([sound])))
    with closing(SqliteCheckpoints(path)) as checkpoints:
        assert checkpoints.load()[0] == (checkpoint if changed == sound else None)


ARRAYS = [np.arange(300), np.zeros(9, np.float32), np.random.default_rng(1).normal(size=99).round(2), np.ones(3)]
COLUMNS = [pack_columns({"a": array}).columns[0] for array in (*ARRAYS, np.arange(300) / 100)]


@fuzz(600, sound=st.sampled_from(COLUMNS), data=st.data())
def test_columns_under_a_sound_checksum(sound, data):
    form = sound.WhichOneof("data")
    dtype = data.draw(st.sampled_from([sound.dtype] * 20 + ["O", "<i2", "|b1", "V0", "(9999999999,)f8", ",", ""]))
    scale = data.draw(st.sampled_from([sound.scale] * 20 + [0, 3, 2**32 - 1]))
    stored = data.draw(damaged([getattr(sound, form)], [b"\xff" * 4, b"\x7f", b"\0"]))
    column = Column(dtype=dtype, scale=scale, **{form: stored})
    (array,) = unpack_columns(Columns(columns=[column])).values()
    assert array.dtype.str == dtype


def test_a_column_cannot_ask_for_more_memory_than_it_could_fill():
    constant = pack_columns({"a": np.zeros(1 << 22, np.int16)})
    assert len(unpack_columns(constant)["a"]) == 1 << 22
    sound = constant.columns[0].pco
    constant.columns[0].pco = sound[:6] + (1 << 45 | 39).to_bytes(6, "little") + sound[10:]
    with pytest.raises(InvalidInput, match="column 'a' is damaged"):
        unpack_columns(constant)


PIECE = _HEAD.pack(1, 2, 0, 1, bytes(16)) + (_ENTRY.pack(2, 3) + b"abc") * 2


@fuzz(100, payload=damaged([PIECE], [b"\xf4\xff\xff\xff"]))
def test_messages_of_a_clusters_log(payload):
    data = _Piece.decode(payload).data
    assert sum(_ENTRY.size + len(entry) for _, entry in _unpacked(data)) == len(data)


@given(st.dictionaries(st.tuples(st.integers(1, 3), st.integers(EARLIEST, LATEST)), st.floats(), min_size=1))
def test_a_chunk_gives_back_any_samples(rows):
    series, times = np.array(sorted(rows)).T
    samples = Samples(series, times, np.array([rows[key] for key in sorted(rows)]))
    roster, spellings = Roster(), [spelling_of("cpu", {"host": host}) for host in "abc"]
    roster.extend(roster.next_stretch(spellings), digests_of(spellings), 0)
    (chunk,) = chunks.block_chunks("cpu", 0, samples[::-1], roster)
    read = chunks.decode(chunk.data)
    assert [one.tobytes() for one in (read.series, read.times, read.values)] == [
        one.tobytes() for one in (series, times, samples.values)
    ]
