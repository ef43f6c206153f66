"""Stored bytes that have changed never reach a decoder, and any values that are stored come back."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askew.data.samples import Samples
from askew.data.time import EARLIEST, LATEST
from askew.data.wire import pack_columns
from askew.v1.ingest_pb2 import ReadEventsRequest, ReadSamplesRequest
from askew.v1.storage_pb2 import Checkpoint
from askew_detector.checkpoints import SqliteCheckpoints
from askew_ingest import chunks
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


@given(st.dictionaries(st.tuples(st.integers(1, 3), st.integers(EARLIEST, LATEST)), st.floats(), min_size=1))
def test_a_chunk_gives_back_any_samples(rows):
    series, times = np.array(sorted(rows)).T
    samples = Samples(series, times, np.array([rows[key] for key in sorted(rows)]))
    (chunk,) = chunks.block_chunks("cpu", 0, samples[::-1])
    read = chunks.decode(chunk.data)
    assert [one.tobytes() for one in (read.series, read.times, read.values)] == [
        one.tobytes() for one in (series, times, samples.values)
    ]
