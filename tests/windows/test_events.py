import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askew.training.history import completion, stored_windows
from askew.v1.detector_pb2 import WINDOW_STATUS_TOO_FEW_SAMPLES
from askew.v1.finding_pb2 import CAUSE_STALL
from tests.support.timeline import Log, Windowing, at, steady, stored

SLOW = {
    "count": len,
    "sum": sum,
    "distinct": lambda values: len(set(values)),
    "mean": lambda values: statistics.fmean(values) if values else None,
    "max": lambda values: max(values, default=None),
    "p75": lambda values: np.quantile(values, 0.75) if values else None,
}
payments = st.lists(
    st.tuples(
        st.just("payments"),
        st.integers(0, 299),
        st.fixed_dictionaries(
            {
                "country": st.sampled_from(["DE", "FR", 7, "7", None]),
                "status": st.sampled_from(["ok", "ok", "failed", None]),
                "amount": st.sampled_from([1, 2, "2", 30, 45, "lots", None]),
            }
        ),
    ),
    max_size=60,
)


def slow_windows(rows, aggregate):
    def reading(fields):
        if fields["status"] != "ok" or fields["amount"] is None:
            return None
        if aggregate in ("count", "distinct"):
            return str(fields["amount"])
        return None if fields["amount"] == "lots" else float(fields["amount"])

    windows = {}
    for country in ("DE", "FR", "7"):
        own = [(second, reading(fields)) for _, second, fields in rows if str(fields.get("country")) == country]
        counted = [(second, value) for second, value in own if value is not None]
        starters = own if aggregate in ("count", "sum", "distinct") else counted
        for start in range(min(starters, key=lambda row: row[0])[0] // 60 * 60, 300, 60) if starters else ():
            windows[country, start] = SLOW[aggregate]([value for second, value in counted if 0 <= second - start < 60])
    return windows


@pytest.mark.parametrize("aggregate", SLOW)
@settings(max_examples=20)
@given(rows=payments, random=st.randoms())
def test_windows_match_a_slow_reference_live_and_in_training(aggregate, rows, random):
    rows = [("payments", 0, {"status": "begin"}), *sorted(rows, key=lambda row: row[1] + random.uniform(0, 30))]
    windowing = Windowing(
        events="payments", where="status = 'ok'", field="amount", aggregate=aggregate, by=["country"], lateness="30s"
    )
    windowing.write_unevenly(rows, random, now=300)
    windowing.write(complete=300)
    expected = pytest.approx(slow_windows(rows, aggregate))
    assert (windowing.values, windowing.late) == (expected, 0)
    assert stored(windowing.spec, [Log().batch(rows)], 300) == expected

    reader, paid = windowing.windower.target.reader, [fields for _, _, fields in rows if fields["status"] == "ok"]
    assert reader.missing["status"] == sum(fields["status"] is None for _, _, fields in rows)
    assert [reader.missing[name] for name in ("country", "amount")] == [
        sum(fields[name] is None for fields in paid) for name in ("country", "amount")
    ]
    unreadable = sum(fields["amount"] == "lots" for fields in paid)
    assert reader.mistyped["amount"] == (0 if aggregate in ("count", "distinct") else unreadable)


@settings(max_examples=25)
@given(rows=payments, random=st.randoms())
def test_even_late_events_give_the_same_windows_at_any_batch_size(rows, random):
    keys = {"events": "payments", "where": "status = 'ok'", "field": "amount", "by": ["country"]}
    whole, split = Windowing(**keys), Windowing(**keys)
    whole.write(rows, now=300)
    split.write_unevenly(rows, random, now=300, most=3)
    assert (split.values, split.late) == (whole.values, whole.late)


def test_events_that_do_not_match_close_windows_and_keep_a_count_of_zero_alive():
    windowing = Windowing(events="requests", where="status >= 500", by=["service"], forget_after="2m")
    closed = windowing.write([*steady("requests", 0, 320, service="a", status=200)])
    assert (closed, windowing.retired) == ([("a", start, 0) for start in range(0, 300, 60)], [])


def test_a_condition_on_a_by_field_picks_the_groups():
    windowing = Windowing(events="requests", where="service like 'shop%'", by=["service"])
    rows = [*steady("requests", 0, 60, service="shop-1"), *steady("requests", 0, 60, service="mail")]
    assert windowing.write(rows, complete=60) == [("shop-1", 0, 6)]


def test_a_first_count_is_whole_only_if_the_stream_was_seen_from_the_start_of_its_window():
    windowing = Windowing(events="sign_ups", by=["plan"])
    windowing.write([("sign_ups", 30, {"plan": "free"}), ("sign_ups", 110, {"plan": "paid"})], complete=120)
    assert windowing.values == {("free", 0): None, ("free", 60): 0, ("paid", 60): 1}


def test_a_slow_group_is_not_made_late_by_a_fast_one():
    windowing = Windowing(events="logs", by=["host"])
    windowing.write(steady("logs", 0, 600, host="fast"))
    windowing.write(steady("logs", 0, 70, host="slow") + steady("logs", 70, 80, host="slow"))
    assert (windowing.values["slow", 0], windowing.late) == (6, 0)


def test_events_that_arrive_hours_late_within_lateness_count_in_full():
    windowing = Windowing(events="orders", window="1h", lateness="3h")
    for hour in range(8):
        windowing.write(steady("orders", 3600 * hour, 3600 * (hour + 1), 360), now=3600 * (hour + 3))
    assert [row[2] for row in windowing.rows] == [10] * 4


def test_a_stalled_stream_is_one_notice_and_its_hole_is_no_data_and_not_zero():
    windowing = Windowing(events="orders", drivers=[{"events": "orders", "field": "amount"}])
    for row in steady("orders", 0, 180, amount=1):
        windowing.write([row])
    windowing.idle_until(600)
    for row in steady("orders", 600, 740, amount=1):
        windowing.write([row])
    assert [(one.cause, one.metric, one.began) for one in windowing.notices] == [
        (CAUSE_STALL, "orders", True),
        (CAUSE_STALL, "orders", False),
    ]
    assert [row[2] for row in windowing.rows] == [6, 6, 6, *[None] * 7, 6, 6]


def test_with_close_writer_only_the_word_of_that_streams_writer_closes():
    windowing = Windowing(events="cpu", close="writer")
    assert Windowing(close="writer").write(steady("cpu", 0, 60), complete=60) == []
    assert windowing.write(steady("cpu", 30, 200)) == []
    assert windowing.write(complete=120) == [("", 0, 3), ("", 60, 6)]


def test_a_field_may_be_an_expression_a_condition_or_a_reserved_word():
    rows = [("visits", 0, {"user": "007", "end": 9, "start": 2}), ("visits", 1, {"user": "7", "end": 4, "start": 3})]
    for field, aggregate, value in [('"end" - start', "sum", 8), ("start > 2", "mean", 0.5), ("user", "distinct", 2)]:
        assert Windowing(events="visits", field=field, aggregate=aggregate).write(rows, complete=60) == [("", 0, value)]


def test_keys_that_run_together_alike_are_different_groups():
    rows = [("visits", 0, {"a": a, "b": b}) for a, b in [("xy", "z"), ("x", "yz"), ("z", "xy"), ("é", "xy")]]
    assert len(Windowing(events="visits", by=["a", "b"]).write(rows, complete=60)) == 4


def test_each_timer_of_a_beacon_is_a_metric_or_a_driver():
    timers = [{"events": "beacons", "field": f"timers_{name}", "aggregate": "p75"} for name in ("dns", "tcp")]
    windowing = Windowing(
        events="beacons", field="timers_load", aggregate="p75", by=["country"], drivers=timers, max_lag="0s"
    )
    rows = steady("beacons", 0, 80, country="DE", timers={"load": 900, "dns": 20, "tcp": 35})
    assert windowing.write(rows) == [("DE", 0, 900)]
    assert windowing.drivers["DE", 0] == [[20], [35]]


def test_a_count_of_events_as_a_driver_is_zero_once_its_stream_has_passed_the_window():
    windowing = Windowing(by=["host"], drivers=[{"events": "jobs"}], max_lag="1m")
    windowing.write([("jobs", -60, {"host": "b"})])
    assert windowing.write([("cpu host=a", 0, 1), ("cpu host=a", 70, 1)]) == []
    assert windowing.write([("jobs", 66, {"host": "b"})]) == [("a", 0, 1)]
    # The stream may have begun partway through its first window.
    assert windowing.drivers["a", 0] == [[0, None]]


def test_a_driver_stream_without_the_by_field_serves_every_group():
    windowing = Windowing(by=["host"], drivers=[{"events": "deploys"}], max_lag="0s", close="writer")
    windowing.write([("cpu host=a", 0, 1), ("cpu host=b", 0, 1), *steady("deploys", 0, 30)], complete=60)
    assert windowing.drivers == {("a", 0): [[3]], ("b", 0): [[3]]}


@pytest.mark.parametrize("aggregate", ["mean", "min", "count", "p50", "rate"])
def test_a_window_below_min_samples_has_no_value_and_says_why(aggregate):
    windowing = Windowing(aggregate=aggregate, min_samples="3")
    windowing.write([("cpu", second, second) for second in (0, 1, 2, 60, 61)], complete=120)
    assert [row[2] is None for row in windowing.rows] == [False, True]
    assert windowing.reasons == {("", 60): WINDOW_STATUS_TOO_FEW_SAMPLES}
    assert bool(windowing.counts) == (aggregate in ("mean", "p50"))


def test_training_in_slices_and_shares_gives_the_same_windows():
    spec = Windowing(events="visits", field="time", aggregate="p50", by=["country"]).spec
    rows = [("visits", second, {"country": "ABC"[second % 3], "time": second}) for second in range(0, 300, 7)]
    whole, log = stored(spec, [Log().batch(rows)], 300), Log()
    sliced = [log.batch(rows[:18]), completion(spec, at(120)), log.batch(rows[18:])]
    assert len(whole) == 15
    assert stored(spec, sliced, 300, [("A",), ("C",)]) | stored(spec, sliced, 300, [("B",)]) == whole
    assert stored_windows(spec, sliced, at(300), [("B",)])[0] == [("B",)]
