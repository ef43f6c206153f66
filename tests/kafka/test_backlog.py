"""The orders of events that brokers seldom show."""

from confluent_kafka import Message

from askew.data.time import MILLISECOND, SECOND
from askew_ingest.kafka.backlog import Backlog

NOW = 1000 * SECOND
A, B = ("t", 0), ("t", 1)


def add(backlog, place, *offsets, milliseconds=None):
    for offset in offsets:
        backlog.add(place, Message(value=b"{}", timestamp=(1, milliseconds or offset)), offset, NOW)


def take(backlog, now=NOW):
    ready = backlog.ready(now)
    backlog.drop(ready)
    stored = {one.run for one in ready}.intersection(backlog.moved())
    return [one.offset for one in ready], {run.place: run.first_unstored for run in stored}


def test_messages_wait_for_a_partition_that_is_behind_but_not_for_ever():
    backlog = Backlog()
    backlog.assign([A, B])
    add(backlog, A, 1, 4, 9)
    assert take(backlog) == ([], {})
    add(backlog, B, 2, 5)
    backlog.runs[B].end_offset = 20
    assert take(backlog) == ([1, 2, 4, 5], {A: 9, B: 6})
    assert (backlog.runs[A].lag, backlog.runs[B].lag) == (1, 14)
    assert take(backlog) == take(backlog, NOW + 4 * SECOND) == ([], {})
    assert take(backlog, NOW + 6 * SECOND) == ([9], {A: 10})


def test_a_partition_keeps_its_order_whatever_its_timestamps():
    backlog = Backlog()
    backlog.assign([A])
    for offset, milliseconds in enumerate([50, 10, 1 << 62, -1, 20]):
        add(backlog, A, offset, milliseconds=milliseconds)
    assert [one.due for one in backlog.ready(NOW)] == [50 * MILLISECOND] * 2 + [NOW] * 3
    assert take(backlog)[0] == [0, 1, 2, 3, 4]


def test_what_was_fetched_around_a_rebalance_is_written_without_a_gap_or_a_repeat_in_one_write():
    backlog = Backlog()
    backlog.assign([A])
    add(backlog, A, 1, 2)
    backlog.revoke([A])
    add(backlog, A, 3)
    backlog.assign([A])
    add(backlog, A, 4, 1, 2, 3, 4, 5)
    assert [take(backlog) for _ in range(3)] == [([1, 2, 3], {}), ([4], {}), ([1, 2, 3, 4, 5], {A: 6})]
