import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

from askew.client import Client, RefusedRowsWarning
from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, SECOND
from askew.errors import InvalidInput, LostPlace, NotFound, Unavailable
from askew.v1.ingest_pb2 import (
    DescribeMetricRequest,
    FollowLogRequest,
    ListSeriesRequest,
    ReleaseLogRequest,
    WriteSamplesRequest,
)
from askew.v1.samples_pb2 import Samples, Series
from askew_ingest import writer
from tests.support.leaps import leap
from tests.support.stack import eventually
from tests.support.timeline import MONDAY

pytestmark = pytest.mark.filterwarnings("ignore::askew.client.RefusedRowsWarning")


@pytest.fixture(autouse=True)
def _ingest(stack):
    stack.start("ingest")


def rows(seconds, values, **labels):
    return {"timestamp": time_column(MONDAY + np.array(seconds) * SECOND), "metric": "cpu", "value": values, **labels}


def stored(stack):
    frame = stack.samples("cpu").with_columns((pl.col("timestamp").dt.epoch("ns") - MONDAY) // SECOND)
    return sorted(frame.drop("metric").rows(), key=repr)


def refusals(result):
    return {refusal.reason: refusal.rows for refusal in result.refusals}


def compact(stack, by=HOUR):
    offset = stack.ingest_status().last_offset
    stack.servicers["ingest"].writer.settle()
    stack.clock.ahead += by
    eventually(lambda: stack.servicers["ingest"].history.compacted_offset >= offset)


def follow(stack, after=0):
    replies = stack.link.stream("ingest", stack.link.ingest.FollowLog, FollowLogRequest(after_offset=after))
    return (entry for reply in replies for entry in reply.entries)


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        pl.DataFrame,
        lambda columns: pd.DataFrame(
            {name: list(column) if name != "metric" else column for name, column in columns.items()}
        ),
    ],
)
def test_every_kind_of_frame_is_stored_with_its_labels(stack, kind):
    assert stack.client.write_samples(kind(rows([0, 0, 1], [1.5, 2, 3], host=["a", None, "a"]))).stored == 3
    assert stored(stack) == [(0, 1.5, "a"), (0, 2.0, None), (1, 3.0, "a")]


def test_the_first_value_wins_through_any_mix_of_order_compaction_and_restart(stack):
    random, truth = np.random.default_rng(8), {}
    for turn in range(40):
        seconds, hosts, values = (
            random.integers(0, 10 * turn + 5, 300),
            random.integers(0, 200, 300),
            random.integers(0, 2, 300),
        )
        expected = {"stored": 0, "repeated": 0, "conflict": []}
        for row, (key, value) in enumerate(
            zip(zip(seconds.tolist(), map(str, hosts), strict=True), values, strict=True)
        ):
            if key not in truth:
                truth[key] = float(value)
                expected["stored"] += 1
            elif truth[key] == value:
                expected["repeated"] += 1
            else:
                expected["conflict"].append(row)
        result = stack.client.write_samples(rows(seconds, values, host=hosts), backfill=turn % 3 == 0)
        assert {
            "stored": result.stored,
            "repeated": result.repeated,
            "conflict": refusals(result).get("conflict", []),
        } == expected
        if turn % 4 == 0:
            compact(stack)
        if turn % 13 == 6:
            stack.restart("ingest")
    assert stored(stack) == sorted(((second, value, host) for (second, host), value in truth.items()), key=repr)
    assert stack.call("ingest", "DescribeMetric", DescribeMetricRequest(metric="cpu")).sample_count == len(truth)


def test_writers_that_race_with_the_same_rows_store_each_once(stack):
    def write(_):
        return sum(stack.client.write_samples(rows([second] * 20, 1.0, host=range(20))).stored for second in range(30))

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(write, range(6))) == len(stored(stack)) == 600


def test_bad_rows_are_refused_each_with_its_reason_and_the_rest_are_kept(stack):
    tomorrow = (time.time_ns() + DAY - MONDAY) // SECOND
    frame = pl.DataFrame(
        rows([0, 1, 2, tomorrow, 4, 5, 6], [1, np.nan, np.inf, 1, 1, 1, 7.0], host=["a"] * 4 + ["x" * 2000, "a", "a"]),
        strict=False,
    )
    frame[5, "timestamp"] = None
    with pytest.warns(RefusedRowsWarning, match="Refused rows 1, 2: The value is missing, NaN or infinite"):
        result = stack.client.write_samples(frame)
    assert refusals(result) == {"not_finite": [1, 2], "future_time": [3], "invalid_series": [4], "invalid_time": [5]}
    assert stored(stack) == [(0, 1.0, "a"), (6, 7.0, "a")]
    assert stack.ingest_status().rows["not_finite"] == 2


def test_a_frame_of_many_requests_reports_its_own_row_numbers(stack):
    values = np.ones(250_000)
    values[3] = np.nan
    result = stack.client.write_samples(rows(np.arange(250_000)[::-1], values))
    assert (result.stored, refusals(result)) == (249_999, {"not_finite": [3]})
    assert len(stack.samples("cpu", start="2026-03-03", end="2026-03-04")) == 86_400


def raw(series, times, values, time_counts=(), **options):
    samples = Samples(series=series, times_unix_nano=times, values=values, time_counts=time_counts)
    return WriteSamplesRequest(samples=samples, new_series=[Series(metric="cpu")], **options)


@pytest.mark.parametrize(
    ("request_", "error", "words"),
    [
        (raw([-1, -1], [MONDAY], [1, 2]), InvalidInput, "2 series, 1 times and 2 values"),
        (raw([-1], [MONDAY], [1], [2_000_000_000]), InvalidInput, "time_counts"),
        (raw([-2], [MONDAY], [1]), InvalidInput, "neither a handle"),
        (raw([-1], [MONDAY], [1], new_spellings=b"cpu\xfe"), InvalidInput, "without `new_series`"),
        (WriteSamplesRequest(new_spellings=b"cpu\xfecpu"), InvalidInput, "ends with the byte"),
        (WriteSamplesRequest(new_spellings=b"cpu\xffa\xff\xc3\xfe\xa9\xfe"), InvalidInput, "UTF-8"),
        (raw([0], [MONDAY], [1]), InvalidInput, "neither a handle"),
        (raw([1], [MONDAY], [1], store_id="another"), LostPlace, "new_series"),
        (raw([-1], [MONDAY], [1], backfill=True, complete_until={"seconds": 1}), InvalidInput, "backfill"),
        (raw([-1], [MONDAY], [1], complete_until={"seconds": 1 << 40}), InvalidInput, "present time"),
        (raw([-1], [MONDAY], [1], complete_until={"seconds": 1, "nanos": 10**9}), InvalidInput, "present time"),
    ],
)
def test_a_faulty_request_stores_nothing(stack, request_, error, words):
    with pytest.raises(error, match=words):
        stack.call("ingest", "WriteSamples", request_)
    assert stack.ingest_status().series_count == 0


def test_a_write_cannot_complete_the_next_minutes(stack):
    request = raw([-1], [MONDAY], [1], complete_until={"seconds": int(time.time()) + 540})
    test_a_faulty_request_stores_nothing(stack, request, InvalidInput, "present time")


def test_a_series_has_one_handle_in_either_form_and_only_one_spelling(stack):
    labels = {"é": "\0\n", "b": "ÿþ", "a": "1", "empty": ""}
    by_message = WriteSamplesRequest(new_series=[Series(metric="cpu", labels=labels)])
    assert stack.call("ingest", "WriteSamples", by_message).handles == [1]
    others = ["cpu|b|2|a|1", "cpu|a|1|a|1", "cpu|a|", "cpu|a", "cpu||1", ""]
    spellings = b"".join(one.encode().replace(b"|", b"\xff") + b"\xfe" for one in ["cpu|a|1|b|ÿþ|é|\0\n", *others])
    assert stack.call("ingest", "WriteSamples", WriteSamplesRequest(new_spellings=spellings)).handles == [1] + [0] * 6
    (reply,) = stack.call("ingest", "ListSeries", ListSeriesRequest())
    assert list(reply.table.series) == [Series(metric="cpu", labels={"é": "\0\n", "b": "ÿþ", "a": "1"})]


@pytest.mark.parametrize("per_second", [1, 1000, 1_000_000])
def test_a_time_in_another_unit_is_refused(stack, per_second):
    reply = stack.call("ingest", "WriteSamples", raw([-1], [1_772_409_601 * per_second], [1]))
    assert "nanoseconds" in reply.refusals[0].message


def test_a_frame_that_cannot_be_read_names_the_cause(stack):
    with pytest.raises(InvalidInput, match="differ in length"):
        stack.client.write_samples(rows([0, 1], [1.0]))
    with pytest.raises(InvalidInput, match="no column 'metric'"):
        stack.client.write_samples({"timestamp": ["2026-03-02"], "value": [1]})


def test_handles_from_a_replaced_store_never_put_rows_in_the_wrong_series(stack, tmp_path):
    stack.client.write_samples(rows([0], [1], host="a"))
    stack.stop("ingest")
    (tmp_path / "ingest").rename(tmp_path / "old")
    stack.start("ingest")
    with Client(stack.address) as other:
        other.write_samples(rows([0], [2], host="b"))
    stack.client.write_samples(rows([1], [3], host="a"))
    assert stored(stack) == [(0, 2.0, "b"), (1, 3.0, "a")]


def test_an_overloaded_ingest_asks_for_a_pause_and_the_client_waits_it_out(stack, monkeypatch):
    monkeypatch.setattr(writer, "MOST_RECENT_ROWS", 2)
    stack.client.write_samples(rows([0, 1], [1, 1]))
    with Client(stack.address, retry_seconds=0) as hasty, pytest.raises(Unavailable, match="Wait a moment and resend"):
        hasty.write_samples(rows([2], [1]))
    stack.clock.ahead += HOUR
    assert stack.client.write_samples(rows([2], [1])).stored == 1


def test_a_write_that_the_disk_refuses_is_not_acknowledged_and_can_be_sent_again(stack):
    stack.client.write_samples(rows([0], [1]))

    def limit_pages(count):
        with stack.servicers["ingest"]._log._file.transaction() as database:
            database.execute(f"PRAGMA max_page_count = {count}")

    limit_pages(1)
    with Client(stack.address, retry_seconds=0) as hasty, pytest.raises(Unavailable, match="disk is full"):
        hasty.write_samples(rows(range(1, 50_000), 1.0))
    limit_pages(1 << 20)
    assert stack.client.write_samples(rows(range(1, 50_000), 1.0)).stored == 49_999


def test_the_log_gives_live_rows_in_order_of_time_and_hides_a_backfill(stack):
    stack.client.write_samples(rows([0], [1]), backfill=True)
    stack.client.write_samples(rows([9, 5], [2, 3]), complete_until="2026-03-03")
    entries = follow(stack)
    assert next(entries).after_downtime
    assert not next(entry for entry in entries if entry.backfill).samples.values
    live = next(entry for entry in entries if entry.samples.values)
    assert (live.samples.values, live.complete_metrics) == ([3, 2], ["cpu"])
    tick = next(follow(stack, live.offset))
    assert (tick.offset, tick.samples.values) == (live.offset + 1, [])


def test_the_logs_time_recovers_from_a_clock_that_was_set_ahead(stack):
    for ahead, second in ((DAY, 0), (0, 1)):
        stack.clock.ahead = ahead
        stack.client.write_samples(rows([second], [second + 1]))
    entry = next(entry for entry in follow(stack) if entry.samples.values == [2])
    assert entry.arrival_time.ToNanoseconds() <= time.time_ns()


def test_the_log_is_kept_until_it_is_both_released_and_compacted(stack):
    for second in range(3):
        stack.client.write_samples(rows([second], [1]))
    compact(stack)
    stack.restart("ingest")
    assert next(follow(stack)).offset == 1
    stack.call("ingest", "ReleaseLog", ReleaseLogRequest(through_offset=3))
    eventually(lambda: next(follow(stack)).offset == 4)
    with pytest.raises(LostPlace, match="no longer holds the entry after 1"):
        next(follow(stack, 1))
    assert len(stored(stack)) == 3


def test_retention_counts_from_the_write_so_that_old_data_can_be_imported(stack):
    stack.client.write_samples({"timestamp": "2001-01-01", "metric": "old", "value": 1}, backfill=True)
    compact(stack)
    leap(stack, 399 * DAY)
    stack.client.write_samples(rows([0], [1]))
    assert len(stack.samples("old")) == 1
    leap(stack, 2 * DAY)
    eventually(lambda: stack.ingest_status().compacted_samples == 1)
    assert stored(stack) == [(0, 1.0)]
    # The metric is forgotten a moment after its samples.
    with pytest.raises(NotFound, match="No samples of 'old'"):
        eventually(lambda: stack.samples("old").height)


def test_a_trickle_is_merged_into_chunks_of_under_two_bytes_a_sample(stack, tmp_path):
    random, ingest = np.random.default_rng(0), stack.servicers["ingest"]
    for turn in range(64):
        seconds = np.repeat(np.arange(turn * 10, turn * 10 + 10), 5)
        stack.client.write_samples(rows(seconds, random.normal(50, 2, 50).round(2), host=list(range(5)) * 10))
        ingest.history.compact(MONDAY + 300 * DAY)
        ingest.history.merge(MONDAY + 300 * DAY, 4000 * DAY)
    status = stack.ingest_status()
    assert status.compacted_samples == len(stored(stack)) == 3200
    assert status.compacted_bytes / 3200 < 2
    with sqlite3.connect(tmp_path / "ingest/history.db") as database:
        assert database.execute("SELECT count(*) FROM chunks").fetchone() == (1,)
