import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import polars as pl
import pytest

from askew.client import RefusedRowsWarning
from askew.client import events as client_events
from askew.data.events import Events
from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, SECOND
from askew.errors import InvalidInput, NotFound
from askew.runtime.database import Database
from askew.v1.events_pb2 import Events as EventsMessage
from askew.v1.ingest_pb2 import DescribeStreamRequest, LogEntry, ReadEventsRequest, WriteEventsRequest
from askew_ingest import event_chunks
from askew_ingest.event_history import EventHistory, RecentEvents
from askew_ingest.schema import MIGRATIONS
from tests.support.leaps import leap
from tests.support.stack import eventually

START = (time.time_ns() // SECOND - 86_400) * SECOND


@pytest.fixture
def ingest(stack):
    return stack.start("ingest")


def rows(seconds, **fields):
    return {"timestamp": time_column(START + np.array(seconds, np.int64) * SECOND), **fields}


def stored(stack, stream="s", **span):
    return pl.concat(stack.client.read_events(stream, **span))


def compact(stack):
    offset = stack.ingest_status().last_offset
    stack.servicers["ingest"].writer.settle()
    stack.clock.ahead += HOUR
    eventually(lambda: stack.servicers["ingest"].events.compacted_offset >= offset)


def test_fields_of_every_type_come_back_as_their_text(ingest):
    first = rows([0, 1], n=[7.0, 2.5], big=[2**60 + 1, None], ok=[True, None], name=["", "=x\n\0é"])
    ingest.client.write_events("s", first)
    nested = pl.DataFrame(rows([2])).with_columns(n=pl.lit("seven"), t=pl.struct(dns=3), tags=pl.lit(["a", "b"]))
    ingest.client.write_events("s", nested)
    for _ in range(2):
        assert stored(ingest).drop("timestamp").to_dict(as_series=False) == {
            "n": ["7", "2.5", "seven"],
            "big": [str(2**60 + 1), None, None],
            "ok": ["true", None, None],
            "name": [None, "=x\n\0é", None],
            "t_dns": [None, None, "3"],
            "tags": [None, None, '["a","b"]'],
        }
        compact(ingest)


def test_history_is_read_in_order_of_time_and_then_of_arrival(ingest, monkeypatch):
    monkeypatch.setattr(event_chunks, "_ROWS_PER_REPLY", 40)
    monkeypatch.setattr(event_chunks, "_CELLS_PER_CHUNK", 200)
    monkeypatch.setattr(client_events, "_BYTES_PER_WRITE", 500)
    seconds = np.random.default_rng(0).integers(0, 30, 600) + np.arange(600) // 10
    for first in range(0, 600, 50):
        ingest.client.write_events("s", rows(seconds[first : first + 50], n=range(first, first + 50)))
        if first in (100, 300):
            compact(ingest)
        if first == 400:
            ingest.restart("ingest")
    order = np.argsort(seconds, kind="stable")
    assert stored(ingest)["n"].cast(int).to_list() == order.tolist()
    start, end = rows([20, 40])["timestamp"]
    assert stored(ingest, start=start, end=end)["n"].cast(int).to_list() == [n for n in order if 20 <= seconds[n] < 40]
    assert ingest.call("ingest", "DescribeStream", DescribeStreamRequest(stream="s")).event_count == 600


def test_large_writes_come_back_alike_from_chunks_of_their_own(ingest, monkeypatch):
    monkeypatch.setattr("askew_ingest.event_history._SMALL_CHUNK", 300)
    random = np.random.default_rng(0)
    for count in (400, 5, 300, 7):
        fields = {
            "actor": random.choice(["ann", "", "Zoë"], count).tolist(),
            "odd": [f"{number}\0" for number in range(count)],
            "amount": random.normal(100, 15, count).round(2),
            "sparse": [None, 0.1 + 0.2, *[None] * (count - 2)],
            "big": random.integers(2**62, size=count),
        }
        ingest.client.write_events("s", rows(random.integers(0, 100, count), **fields), backfill=count == 300)
    before = stored(ingest)
    compact(ingest)
    ingest.restart("ingest")
    assert len(before) == 712
    assert stored(ingest).equals(before)


def test_keys_below_at_and_above_the_last_one_stored_count_once(ingest):
    for keys, new in (("cm", 2), ("amx", 2), ("acmxz", 1), ("bz", 1)):
        for expected in (new, 0):
            assert ingest.client.write_events("s", rows(range(len(keys)), id=list(keys)), key="id").stored == expected
            compact(ingest)


def test_a_key_counts_once_if_it_is_compacted_while_the_last_one_is_looked_up(tmp_path, monkeypatch):
    Events.of(np.array([START]), [pl.Series("id", ["x"])]).encode(message := EventsMessage())
    with closing(Database(tmp_path / "history.db", MIGRATIONS)) as database:
        history, read = EventHistory(database), database.read
        history.add([RecentEvents.of(LogEntry(stream="s", key_field="id"), message, 1)], 1)

        @contextmanager
        def overtaken():
            monkeypatch.undo()
            with read() as connection:
                yield connection
            history.compact(START, DAY)

        monkeypatch.setattr(database, "read", overtaken)
        for _ in range(2):
            assert history.stored_keys("s", "id", [b"x", b"y"]) == {b"x"}
        assert history.compacted_offset == 1


def test_a_field_without_values_stays_listed_when_its_chunk_takes_in_more(ingest):
    ingest.client.write_events("s", rows([0, 1], id=["a", "a"], rare=[None, "x"]), key="id")
    compact(ingest)
    ingest.client.write_events("s", rows([2], id=["b"]))
    compact(ingest)
    ingest.restart("ingest")
    assert ingest.call("ingest", "DescribeStream", DescribeStreamRequest(stream="s")).fields == ["id", "rare"]
    assert stored(ingest).drop("timestamp").to_dict(as_series=False) == {"id": ["a", "b"], "rare": [None, None]}


def test_a_reader_can_stop_at_an_entry_of_the_log(ingest):
    ingest.client.write_events("s", rows([5], n=[1]), backfill=True)
    ingest.client.write_events("s", rows([6], n=[2]))
    offset = ingest.ingest_status().last_offset
    ingest.client.write_events("s", rows([4], n=[3]))
    [reply] = ingest.link.ingest.ReadEvents(ReadEventsRequest(stream="s", through_offset=offset))
    assert (Events.decode(reply.events).frame["n"].to_list(), reply.backfill) == ([1, 2], [True, False])


def test_a_request_and_a_key_count_once_through_restarts_and_compaction(ingest):
    def write(**options):
        result = ingest.client.write_events("s", rows([0, 0, 1], id=[1, 1, 2]), **options)
        return result.stored, result.repeated

    assert [write(request_id="r"), write(key="id"), write()] == [(3, 0), (2, 1), (3, 0)]
    for upset in (
        lambda: None,
        lambda: ingest.restart("ingest"),
        lambda: compact(ingest),
        lambda: ingest.restart("ingest"),
    ):
        upset()
        assert [write(request_id="r"), write(key="id")] == [(0, 3), (0, 3)]
    assert ingest.client.write_events("s", rows([9, 9], id=["2", "3"]), key="id").stored == 1
    assert ingest.client.write_events("other", rows([0], id=[1]), key="id", request_id="r").stored == 1
    assert ingest.ingest_status().events == {"s": 9, "other": 1}


def test_writers_that_race_store_each_key_once(ingest):
    with ThreadPoolExecutor(8) as pool:
        writes = [rows(range(n, n + 10), id=range(n, n + 10)) for n in range(40)]
        results = pool.map(lambda frame: ingest.client.write_events("s", frame, key="id"), writes)
        assert sum(result.stored for result in results) == len(stored(ingest)) == 49


def test_a_bad_row_does_not_keep_the_others_out(ingest):
    frame = rows([3, 10**6, 2, 1, 0], id=["a", "b", None, "d", "e"], note=["", "", "", "x" * 20_000, ""])
    with pytest.warns(RefusedRowsWarning):
        result = ingest.client.write_events("s", frame, key="id")
    assert [(one.reason, one.rows) for one in result.refusals] == [
        ("future_time", [1]),
        ("invalid_field", [3]),
        ("invalid_field", [2]),
    ]
    assert stored(ingest)["id"].to_list() == ["e", "a"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([{"name": "a", "numbers": [1]}], "a value for each"),
        ([{"name": "a", "numbers": [1, 2], "texts": ["x"]}], "one of numbers"),
        ([{"name": "a", "texts": ["x"], "codes": [0, 1]}], "not a position"),
        ([{"name": "a", "joined_texts": "x\0y"}], "must end"),
        ([{"name": "^a$", "numbers": [1, 2]}], "cannot be called"),
        ([{"name": "timestamp", "numbers": [1, 2]}], "not 'timestamp'"),
        ([{"name": "a", "numbers": [1, 2]}] * 2, "same name"),
        ([{"name": str(n), "numbers": [1, 2]} for n in range(501)], "at most 500 fields"),
    ],
)
def test_a_malformed_request_is_refused_whole(ingest, fields, message):
    request = WriteEventsRequest(stream="s", events=EventsMessage(times_unix_nano=[START, START], fields=fields))
    with pytest.raises(InvalidInput, match=message):
        ingest.call("ingest", "WriteEvents", request)
    assert not ingest.ingest_status().events


def test_a_short_request_cannot_stand_for_a_vast_one(ingest):
    fields = [{"name": "a", "texts": ["x" * 16_000], "codes": [0] * 10_000}]
    request = WriteEventsRequest(stream="s", events=EventsMessage(times_unix_nano=[START] * 10_000, fields=fields))
    with pytest.raises(InvalidInput, match="Split it"):
        ingest.call("ingest", "WriteEvents", request)


def test_events_and_their_keys_expire(stack):
    stack.start("ingest", sample_retention=DAY)
    stack.client.write_events("s", rows([0], id=[1]), key="id")
    compact(stack)
    leap(stack, 2 * DAY)
    eventually(lambda: not stack.ingest_status().events)
    with pytest.raises(NotFound, match="No events of 's'"):
        stored(stack)
    assert stack.client.write_events("s", rows([0], id=[1]), key="id").stored == 1
