"""Under a selector of several names, each keeps what it would have as a monitor's only metric."""

import pytest

from askew.v1.finding_pb2 import CAUSE_STALL
from tests.support.timeline import SelectingLog, Watching, Windowing, seconds_of


def selecting(metric="*", by=("metric", "host"), **keys):
    windowing = Windowing(metric=metric, by=list(by), **keys)
    windowing.log = SelectingLog(*(one.source.name for one in windowing.windower.inputs))
    return windowing


def stalls(windowing):
    return [(one.metric, one.began, seconds_of(one.time)) for one in windowing.notices if one.cause == CAUSE_STALL]


def send(windowing, series, first, end):
    for now in range(first, end):
        windowing.write([(name, now, 1) for name in series] * (now % 10 == 0), now=now)


def test_a_write_completes_only_its_own_metric():
    windowing = selecting(close="writer", aggregate="sum")
    windowing.write([("a host=x", 10, 1), ("b host=x", 10, 2)])
    assert windowing.write([("a host=x", 20, 4)], complete=60) == [("a/x", 0, 5)]
    windowing.restart()
    assert windowing.write([("b host=x", 30, 8), ("c host=x", 30, 1), ("a host=new", 30, 1)]) == []
    assert windowing.write(complete=60, metrics=["b", "c"]) == [("b/x", 0, 10), ("c/x", 0, 1)]
    assert windowing.late == 1


def test_labels_narrow_a_metric_that_is_still_completed_as_a_whole():
    windowing = selecting("a{env=prod}", by=["host"], close="writer")
    windowing.write([("a host=x env=prod", 10, 1), ("a host=x env=dev", 10, 9)])
    assert windowing.write([("b", 10, 1)], complete=60) == []
    assert windowing.write([("a host=y env=dev", 20, 9)], complete=60) == [("x", 0, 1)]


def test_a_driver_of_several_names_is_complete_once_all_of_them_are():
    windowing = selecting("cpu", by=[], drivers=[{"metric": "in_*", "aggregate": "sum"}])
    windowing.write([("cpu", 0, 1), ("in_a", 0, 2), ("in_b", 0, 3)])
    assert windowing.write(complete=60, metrics=["cpu", "in_a"], now=30) == []
    assert windowing.write([("in_b", 20, 4)], complete=60, now=30) == [("", 0, 1)]
    assert windowing.drivers["", 0][0][0] == 9


@pytest.mark.parametrize("backlog", [False, True])
def test_one_metric_that_stalls_is_one_finding_and_its_clocks_are_held(backlog):
    windowing, a, b = selecting(aggregate="count"), ["a host=x"], ["b host=x", "b host=y"]
    send(windowing, a + b, 0, 300)
    send(windowing, a, 300, 500)
    windowing.restart()
    send(windowing, a, 500, 900)
    assert [one.metric for one in windowing.windower.target.troubles()] == ["b"]
    if backlog:
        windowing.write([(name, second, 1) for second in range(300, 900, 10) for name in b], now=900)
    send(windowing, a + b, 900, 1100)
    assert (stalls(windowing), windowing.late) == ([("b", True, 351), ("b", False, 900)], 0)
    counts = [value for group, _, value in windowing.rows if group == "b/y"]
    assert counts[:4] + counts[15:] == [6] * 7
    assert set(counts[5:15]) == {6 if backlog else None}
    assert {value for group, _, value in windowing.rows if group == "a/x"} == {6}


def test_after_the_hold_a_stalled_metric_has_no_data_and_never_a_zero():
    windowing = selecting(aggregate="count", stall_hold="2m")
    send(windowing, ["a", "b"], 0, 300)
    send(windowing, ["a"], 300, 900)
    late_windows = [value for group, start, value in windowing.rows if group == "b/" and start >= 300]
    assert len(late_windows) > 3
    assert set(late_windows) == {None}


def test_when_all_stall_together_that_is_one_finding():
    windowing = selecting()
    for now in range(600):
        windowing.write([(f"m{now % 10}", now, 1)] * (now < 300 or now >= 500), now=now)
    assert [stall[:2] for stall in stalls(windowing)] == [("*", True), ("*", False)]


def test_an_upload_that_is_overdue_is_found_while_the_others_go_on():
    windowing = selecting(close="writer")
    for now in range(0, 900, 10):
        names = ["a", "b"][: 1 + (now <= 420)] * (now % 60 == 0)
        windowing.write([(name, now - 1, 1) for name in names], complete=now if names else None, now=now)
    assert stalls(windowing) == [("b", True, 520)]


def test_a_stalled_metric_is_in_the_status_raises_no_silence_and_ends_with_its_monitor():
    watching = Watching(metric="*", by=["metric", "host"], model="online", stall_hold="1m")
    watching.log = SelectingLog("*")
    for now in range(0, 1500, 10):
        watching.write([(name, now, 1) for name in ("a", "b host=x", "b host=y")[: 3 if now < 600 else 1]])
    assert list(watching.engine.monitor_statuses()[0].stalled_metrics) == ["b"]
    watching.findings += watching.engine.remove("watch")
    assert [(one.metric, one.cause) for one in watching.findings] == [("b", CAUSE_STALL)] * 2
    assert watching.scores["b/x", 1200]["status"] == "no_data"
