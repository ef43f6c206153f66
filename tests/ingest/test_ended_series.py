"""Series that retention has left no sample."""

import random
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import sqlalchemy as sa

from askew.data.spellings import spelling_of
from askew.data.time import HOUR, to_datetime
from askew.errors import LostPlace, NotFound, Unavailable
from askew.runtime.settings import address_of, http_address
from askew.v1.ingest_pb2 import DescribeMetricRequest, ListMetricsRequest
from askew_ingest import digests, ended_series, series_store, upkeep, writer
from askew_ingest.schema import CHUNKS, SERIES
from askew_ingest.series import SeriesRegistry
from askew_ingest.validation import validate
from tests.support import protocols
from tests.support.leaps import pass_hours_until
from tests.support.stepped_ingest import SteppedIngest

RETENTION = 4 * HOUR
KEPT, ENDED = spelling_of("cpu", {"pod": "kept"}), spelling_of("cpu", {"pod": "ended"})


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.setattr(ended_series, "_PAUSE_SECONDS", 0)
    with SteppedIngest(tmp_path, RETENTION) as ingest:
        yield ingest


def outlive(ingest, hours=8, **options):
    """Only the first series goes on."""
    for _ in range(hours):
        ingest.write(handles=[1])
        ingest.wait(HOUR, **options)


def pods(count):
    return [spelling_of("cpu", {"pod": str(number)}) for number in range(count)]


def count_in(ingest, what):
    with ingest.database.read() as connection:
        return connection.scalar(sa.select(what))


def test_churn_loses_no_sample_gives_no_handle_twice_and_leaves_memory_and_store_flat(ingest, monkeypatch):
    monkeypatch.setattr(digests, "_FEW", 50)
    monkeypatch.setattr(series_store, "_STORED_TOGETHER", 30)
    monkeypatch.setattr(ended_series, "_HANDLES_PER_STEP", 64)
    chance, given, written, sizes = random.Random(1), {}, [], []
    follower = SeriesRegistry(ingest.database)
    for hour in range(100):
        sending = {0, 7, *range(40 * hour, 40 * hour + 80), *chance.sample(range(40 * hour + 1), min(hour, 5))}
        spellings = [spelling_of(f"m{pod % 2 or pod // 100 * 2}", {"pod": str(pod)}) for pod in sending]
        chance.shuffle(spellings)
        reply = ingest.write(spellings)
        assert reply.stored == len(spellings)
        for handle, spelling in zip(reply.handles, spellings, strict=True):
            assert given.setdefault(handle, spelling) == spelling
            written.append((handle, ingest.now))
        ingest.wait(0)
        assert ingest.write(handles=reply.handles).repeated == len(spellings)
        ingest.wait(HOUR)
        if chance.random() < 0.1:
            ingest.restart()
            follower = SeriesRegistry(ingest.database)
        stored, listed = ingest.stored(), ingest.listed()
        assert {one for one in written if one[1] > ingest.now - RETENTION} <= set(stored) <= set(written)
        assert len(stored) == count_in(ingest, sa.func.sum(CHUNKS.c.row_count)) + ingest.calls.history.recent_rows
        assert listed.items() <= given.items()
        assert len(set(listed.values())) == len(listed) == len(ingest.registry.roster)
        if hour % 3 == 0:
            follower.catch_up()
            follower.shrink()
            assert follower.roster.handles_at(follower.roster.selected(None)).tolist() == list(listed)
        roster = ingest.registry.roster
        sizes.append((len(roster.handles), len(roster.catalog.metrics), count_in(ingest, sa.func.count(SERIES.c.data))))
    assert len(given) > len(set(given.values())) > 4000
    assert (np.max(sizes, axis=0) <= [600, 45, 25]).all()


@pytest.mark.parametrize("others", [0, 10], ids=["read anew", "still in memory"])
def test_a_deleted_series_is_not_listed_or_counted_and_comes_back_with_a_new_handle(ingest, others):
    lasting = [spelling_of("disk", {"n": str(number)}) for number in range(others)]
    ingest.write([KEPT, ENDED, b"old", *lasting])
    for _ in range(8):
        ingest.write(lasting)
        outlive(ingest, 1)
    assert ingest.registry.roster.deleted_count == (2 if others else 0)
    assert (ingest.listed(metric="cpu"), ingest.listed(metric="c*|old")) == ({1: KEPT}, {1: KEPT})
    (cpu,) = next(ingest.calls.ListMetrics(ListMetricsRequest(metric="cpu|old", detailed=True), None)).metrics
    assert (cpu.stored.series_count, list(cpu.labels[0].examples)) == (1, ["kept"])
    assert ingest.calls.DescribeMetric(DescribeMetricRequest(metric="cpu"), None).series_count == 1
    with pytest.raises(NotFound):
        ingest.calls.DescribeMetric(DescribeMetricRequest(metric="old"), None)
    before = ingest.stored()
    with pytest.raises(LostPlace, match="deleted"):
        ingest.write(handles=[1, 2])
    assert ingest.stored() == before
    for _ in range(2):
        assert list(ingest.write([ENDED]).handles) == [4 + others]
        ingest.restart()


def test_handles_go_on_counting_when_every_series_is_gone(ingest):
    ingest.write([KEPT, ENDED])
    for _ in range(8):
        ingest.wait(HOUR)
    ingest.restart()
    assert (ingest.listed(), list(ingest.write([ENDED]).handles)) == ({}, [3])


def test_series_stay_while_the_log_waits_for_the_detector(ingest):
    ingest.write([KEPT, ENDED])
    outlive(ingest, released=False)
    assert ({handle for handle, _ in ingest.stored()}, list(ingest.listed())) == ({1}, [1, 2])
    outlive(ingest, 2)
    assert list(ingest.listed()) == [1]


def test_a_write_that_was_checked_before_the_deletion_is_refused_whole(ingest):
    ingest.write([KEPT, ENDED])
    write = validate(ingest.request(handles=[2]), ingest.registry, ingest.now)
    outlive(ingest)
    with pytest.raises(LostPlace):
        ingest.calls.writer.write(write)


def test_a_write_that_is_committed_during_the_search_saves_its_series(ingest, monkeypatch):
    ingest.write([KEPT, ENDED])
    history, write = ingest.calls.history, validate(ingest.request(handles=[2]), ingest.registry, ingest.now)
    write.samples.times[:] += 1
    outlive(ingest, 3)
    has_chunks, waiting = history.has_chunks, [write]

    def search(roster):
        if not (flags := has_chunks(roster))[2] and waiting:
            ingest.calls.writer.write(waiting.pop())
        return flags

    monkeypatch.setattr(history, "has_chunks", search)
    outlive(ingest, 4)
    assert (waiting, [handle for handle, _ in ingest.stored()].count(2), list(ingest.listed())) == ([], 1, [1, 2])


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_deletion_that_fails_counts_as_far_as_it_was_stored(ingest, monkeypatch, committed, restarted):
    def delete(handles, store, real=ingest.registry.delete):
        @contextmanager
        def write():
            with store.write() as connection:
                yield connection
                if not committed:
                    raise Unavailable("The disk failed.")
            raise Unavailable("The answer was lost.")

        real(handles, type("Failing", (), {"write": write}))

    ingest.write([KEPT, ENDED])
    monkeypatch.setattr(ingest.registry, "delete", delete)
    with pytest.raises(Unavailable):
        outlive(ingest)
    if restarted:
        ingest.restart()
    assert list(ingest.write([ENDED]).handles) == [3 if committed else 2]
    ingest.restart()
    assert (3 if committed else 2, ingest.now) in ingest.stored()


def test_a_write_that_spells_its_series_out_is_stored_however_many_deletions_cross_it(ingest, monkeypatch):
    doomed = list(ingest.registry.register(pods(3), ingest.now)[0])

    def write(checked, real=ingest.calls.writer.write):
        if doomed:
            ingest.registry.delete(np.array([doomed.pop(0)]), ingest.database)
        real(checked)

    monkeypatch.setattr(ingest.calls.writer, "write", write)
    assert list(ingest.write(pods(3)).handles) == [4, 5, 6]
    assert ingest.stored() == [(handle, ingest.now) for handle in (4, 5, 6)]


def test_compaction_goes_on_during_a_long_deletion_and_a_series_that_it_takes_is_saved(ingest, monkeypatch):
    monkeypatch.setattr(ended_series, "_HANDLES_PER_STEP", 1)
    ingest.write(pods(60))
    checked = [validate(ingest.request(handles=[60]), ingest.registry, ingest.now)]
    checked[0].samples.times[:] += 1
    ingest.wait(HOUR)
    for module, name, rows in ((upkeep, "COMPACT_ROWS", 10), (writer, "MOST_RECENT_ROWS", 40)):
        monkeypatch.setattr(module, name, rows)

    def between_steps(_):
        if checked and 2 not in ingest.listed():
            ingest.calls.writer.write(checked.pop())
        ingest.now += 1
        ingest.write(handles=[1])

    monkeypatch.setattr(ended_series, "time", SimpleNamespace(sleep=between_steps))
    outlive(ingest, 5)
    for _ in range(4):
        ingest.wait(0)
    assert (list(ingest.listed()), [handle for handle, _ in ingest.stored()].count(60)) == ([1, 60], 1)


def test_a_metric_whose_first_series_is_deleted_is_still_told_of(ingest):
    ingest.write([*pods(9), b"gone", b"disk", spelling_of("disk", {"n": "1"}), spelling_of("disk", {"n": "2"})])
    ingest.registry.delete(np.array([10, 11]), ingest.database)
    assert list(ingest.listed(handles=[2])) == [1, 2, 12]
    assert list(ingest.listed(handles=[2], after_handle=12)) == [2]


def test_the_last_handles_work_and_a_series_past_them_is_told_why_it_is_refused(ingest):
    last, none = 2**31 - 1, np.zeros(0, np.int64)
    with ingest.database.write() as connection:
        series_store.insert(connection, series_store.Stretch(1, last - 2, none, none, []))
    ingest.restart()
    assert list(ingest.write([KEPT, ENDED]).handles) == [last - 1, last]
    for _ in range(8):
        ingest.write([KEPT])
        ingest.wait(HOUR)
    ingest.restart()
    reply = ingest.write([KEPT, ENDED])
    assert (list(reply.handles), {handle for handle, _ in ingest.stored()}) == ([last - 1, 0], {last - 1})
    assert ingest.listed(handles=[last - 1, last]) == {last - 1: KEPT}
    assert "2,147,483,647" in reply.refusals[0].message


def test_senders_that_hold_a_deleted_handle_lose_no_row(stack):
    def send():
        now = stack.clock()
        frame = {"timestamp": to_datetime(now), "metric": "by_client", "value": 1}
        assert stack.client.write_samples(frame).stored == 1
        body = protocols.WriteRequest(timeseries=[protocols.series("by_prometheus", [(now // 10**6, 1)])])
        url = f"http://{http_address(address_of('ingest', stack.address))}/api/v1/write"
        content = protocols.snappy(body.SerializeToString())
        reply = httpx.post(url, content=content, headers=protocols.REMOTE_WRITE, trust_env=False, timeout=120)
        assert reply.is_success

    stack.start("ingest", sample_retention=RETENTION)
    send()
    pass_hours_until(stack, lambda: not stack.ingest_status().series_count)
    stack.client.write_samples({"timestamp": to_datetime(stack.clock()), "metric": "other", "value": 1, "a": "b"})
    send()
    assert sorted(stack.samples("*")["metric"]) == ["by_client", "by_prometheus", "other"]
