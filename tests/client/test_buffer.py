import enum
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import askew
from askew.client import Client, Counts, RefusedRowsWarning
from askew.errors import InvalidInput, Unavailable
from tests.support.stack import eventually

NEVER = 3600
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


@pytest.fixture
def client(stack):
    with Client(stack.start("ingest").address, retry_seconds=0) as client:
        yield client


def events(client, stream="s"):
    return pl.concat(client.read_events(stream))


def test_rows_go_when_there_are_enough_when_they_are_old_and_at_the_end(client):
    by_size, by_age, by_close = (
        client.buffer(rows=3, seconds=NEVER),
        client.buffer(seconds=0.05),
        client.buffer(seconds=NEVER),
    )
    for buffer in (by_size, by_size, by_close, by_age):
        buffer.event("s", {"n": 1})
    eventually(lambda: by_age.counts.stored == 1)
    assert (by_size.counts.waiting, by_close.counts.waiting) == (2, 1)
    by_size.sample("m", 1)
    eventually(lambda: by_size.counts.stored == 3)
    client.close()
    assert by_close.counts == Counts(waiting=0, stored=1, repeated=0, refused=0, lost=0)
    with pytest.raises(InvalidInput, match="closed"):
        by_close.sample("m", 1)


def test_samples_keep_their_labels_and_times(client, stack):
    with client.buffer(backfill=True) as buffer:
        buffer.sample("m", 1, time=NOON)
        buffer.sample("m", np.float32(2), {"code": 1}, time="2026-03-02T13:00:01+01:00")
        buffer.sample("m", 3, {"code": True, "host": "é"}, time=NOON.timestamp() + 2.5)
        buffer.sample("m", 4, {"code": "1", "host": None}, time=int(NOON.timestamp()) + 3)
    stored = stack.samples("m").sort("value").with_columns((pl.col("timestamp") - NOON).dt.total_milliseconds())
    assert stored.drop("metric").rows() == [
        (0, 1, None, None),
        (1000, 2, "1", None),
        (2500, 3, "true", "é"),
        (3000, 4, "1", None),
    ]


def test_a_field_reads_the_same_whatever_shares_its_batch(client):
    class Colour(str, enum.Enum):  # noqa: UP042
        RED = "red"

    id = uuid.uuid4()
    texts = [(True, "true"), (2**60 + 1, str(2**60 + 1)), (2**70, str(2**70)), (2.5, "2.5"), (7.0, "7"), ("x", "x")]
    texts += [
        ([1, "a"], '[1,"a"]'),
        (NOON, NOON.isoformat()),
        (id, str(id)),
        (np.float32(0.1), "0.1"),
        (Colour.RED, "red"),
    ]
    with client.buffer(seconds=NEVER) as buffer:
        for number, (value, _) in enumerate(texts):
            buffer.event("mixed", {"v": value})
            buffer.event(f"alone{number}", {"v": value})
        buffer.event("s", fields := {"timers": {"dns": 3}, "none": None})
        fields["timers"]["dns"] = 4
    wanted = [text for _, text in texts]
    assert events(client, "mixed")["v"].to_list() == wanted
    assert [events(client, f"alone{number}")["v"].item() for number in range(len(texts))] == wanted
    assert events(client).drop("timestamp").to_dicts() == [{"timers_dns": "3"}]


def test_a_bad_row_is_turned_away_and_spoils_nothing(client):
    loop = {}
    loop["loop"] = loop
    samples = [(5, 1), ("", 1), ("\ud800", 1), ([], 1), ("m", "1"), ("m", None), ("m", 10**400), ("m", 1, ["a"])]
    samples += [("m", 1, labels) for labels in ({"value": "a"}, {1: "a"}, {"a": object()}, {"a": "\ud800"}, "a")]
    fields = [
        None,
        "a",
        {"timestamp": 1},
        {1: 1},
        {"": 1},
        {"a": b"x"},
        {"a": [object()]},
        {"a": {"b": 1}, "a_b": 2},
        loop,
    ]
    with client.buffer(seconds=NEVER) as buffer:
        calls = [(buffer.sample, one, {}) for one in samples] + [(buffer.event, ("s", one), {}) for one in fields]
        calls += [(buffer.event, (stream, {}), {}) for stream in (None, "", [])]
        calls += [(buffer.sample, ("m", 1), {"time": one}) for one in ("noon", time.time_ns(), float("nan"), True, [])]
        for add, arguments, options in calls:
            with pytest.raises(InvalidInput):
                add(*arguments, **options)
            buffer.sample("m", 1)
            buffer.event("s", {"a": 1})
    assert buffer.counts == Counts(waiting=0, stored=2 * len(calls), repeated=0, refused=0, lost=0)


def test_threads_share_a_small_buffer_and_each_row_is_stored_once(client, stack):
    def add(thread):
        for number in range(500):
            buffer.sample("m", number)
            buffer.event("s", {"n": 500 * thread + number})

    with client.buffer(max_bytes=100_000) as buffer, ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    assert len(stack.samples("m")) == 2000
    assert sorted(events(client)["n"].cast(int)) == list(range(2000))


def test_an_outage_fills_the_buffer_then_raises_and_loses_nothing(client, stack):
    stack.stop("ingest")
    buffer, taken = client.buffer(max_bytes=20_000, seconds=NEVER), []

    def fill():
        for number in range(1000):
            buffer.event("s", {"n": number, "text": "x" * 600})
            taken.append(number)

    with pytest.raises(Unavailable, match=r"holds \d+ rows not stored yet. Cannot reach"):
        fill()
    assert 10 < len(taken) == buffer.counts.waiting < 20_000 / 600
    with pytest.raises(askew.DeadlineExceeded), askew.deadline(0):
        buffer.flush()
    with pytest.raises(Unavailable):
        buffer.close()
    stack.start("ingest")
    eventually(lambda: buffer.close() is None)
    assert events(client)["n"].cast(int).to_list() == taken


def test_a_write_whose_answer_is_lost_counts_once(client, stack, monkeypatch):
    ingest = stack.servicers["ingest"]

    def unanswered(request):
        monkeypatch.undo()
        ingest.write_events(request)
        raise Unavailable("Gone.")

    monkeypatch.setattr(ingest, "write_events", unanswered)
    buffer = client.buffer(rows=1)
    buffer.event("s", {"n": 1})
    eventually(lambda: buffer.counts.repeated == 1)
    assert len(events(client)) == 1


def test_what_goes_wrong_in_the_background_reaches_the_next_call(client):
    buffer = client.buffer(rows=2, seconds=NEVER)
    buffer.event("wide", {f"f{number}": 1 for number in range(600)})
    buffer.sample("m", float("nan"))
    eventually(lambda: not buffer.counts.waiting)
    with pytest.raises(InvalidInput, match=r"lost 1 row so far\. A stream may have at most 500 fields"):
        buffer.sample("m", 1)
    with pytest.warns(RefusedRowsWarning, match="Refused 1 row: The value is missing"):
        buffer.close()
    assert buffer.counts == Counts(waiting=0, stored=0, repeated=0, refused=1, lost=1)


def test_a_closed_buffer_leaves_no_thread(client):
    before = set(threading.enumerate())
    client.buffer().close()
    eventually(lambda: not [one for one in set(threading.enumerate()) - before if one.name == "askew-buffer"])


def test_a_program_that_forgets_to_close_still_stores_its_rows(client, stack):
    program = f"import askew; askew.Client({stack.address!r}).buffer(seconds=3600).event('s', {{'n': 1}})"
    done = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert (len(events(client)), done.stderr) == (1, b"")
