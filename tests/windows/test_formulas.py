import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askew.training.history import completion
from askew.v1.detector_pb2 import (
    WINDOW_STATUS_INPUT_MISSING,
    WINDOW_STATUS_TOO_FEW_SAMPLES,
    WINDOW_STATUS_UNDEFINED,
    WINDOW_STATUS_ZERO_DENOMINATOR,
)
from tests.support.timeline import Log, Windowing, at, steady, stored

GAUGES = {"a": {"metric": "a"}, "b": {"metric": "b"}}
COUNTERS = {name: {"metric": name, "aggregate": "rate"} for name in ("errors", "requests")}
SHARE = {"errors": {"events": "requests", "where": "status >= 500"}, "requests": {"events": "requests"}}

readings = st.lists(
    st.tuples(
        st.sampled_from([f"{metric} host={host}" for metric in "ab" for host in "xy"]),
        st.integers(0, 359),
        st.integers(0, 3),
    ),
    max_size=40,
)


@settings(max_examples=40)
@given(rows=readings, random=st.randoms())
def test_a_formula_matches_a_slow_reference_however_its_inputs_interleave(rows, random):
    windowing = Windowing(inputs=GAUGES, value="a / b", aggregate="max", by=["host"], lateness="30s")
    # One metric lags far behind the other.
    arrivals = sorted(rows, key=lambda row: row[1] + random.uniform(0, 30) + 200 * row[0].startswith("b"))
    windowing.write_unevenly(arrivals, random, now=360, most=5)
    windowing.write(complete=360, metrics=["a", "b"])
    windowing.write(now=421)

    values, reasons = {}, {}
    for host in "xy":
        own = [row for row in rows if row[0].endswith(host)]
        for start in range(min((row[1] for row in own), default=360) // 60 * 60, 360, 60):
            a, b = (max((v for n, t, v in own if n[0] == m and 0 <= t - start < 60), default=None) for m in "ab")
            values[host, start] = a / b if a is not None and b else None
            if (a is None) != (b is None):
                reasons[host, start] = WINDOW_STATUS_INPUT_MISSING
            elif b == 0:
                reasons[host, start] = WINDOW_STATUS_ZERO_DENOMINATOR
    assert (windowing.values, windowing.reasons, windowing.late) == (values, reasons, 0)
    log, early = Log(), [row for row in rows if row[1] < 120]
    sliced = [log.batch(early), completion(windowing.spec, at(120)), log.batch([row for row in rows if row[1] >= 120])]
    assert stored(windowing.spec, sliced, 360) == values


def test_an_error_share_of_counters_is_a_ratio_of_sums_and_counts_the_requests():
    windowing = Windowing(inputs=COUNTERS, value="errors / requests", by=["service"], across="sum", min_samples="50")
    steps = {"errors service=s pod=1": 10, "errors service=s pod=2": 0}
    steps |= {"requests service=s pod=1": 20, "requests service=s pod=2": 180}
    rows = [
        (series, 60 * minute, step * size) for minute, size in enumerate([0, 1, 1.1]) for series, step in steps.items()
    ]
    windowing.write(rows, complete=180)
    assert windowing.values == {("s", 0): None, ("s", 60): pytest.approx(0.05), ("s", 120): None}
    assert (windowing.counts["s", 60], windowing.reasons) == (200, {("s", 120): WINDOW_STATUS_TOO_FEW_SAMPLES})


def test_an_error_share_of_events_is_zero_without_errors_and_waits_for_nothing():
    windowing = Windowing(inputs=SHARE, value="errors / requests", by=["service"])
    rows = steady("requests", 0, 80, service="calm", status=200) + steady(
        "requests", 0, 80, 20, service="bad", status=200
    )
    rows += [
        *steady("requests", 1, 2, service="bad", status=503),
        *steady("requests", 66, 67, service="bad", status=200),
    ]
    windowing.write(sorted(rows, key=lambda row: row[1]))
    assert (windowing.values, windowing.counts) == ({("calm", 0): 0, ("bad", 0): 0.25}, {("calm", 0): 6, ("bad", 0): 4})


def test_a_conversion_rate_waits_for_the_slower_stream_and_is_zero_where_nobody_bought():
    inputs = {"orders": {"events": "orders"}, "visits": {"events": "visits"}}
    windowing = Windowing(inputs=inputs, value="100 * orders / visits", by=["country"])
    windowing.write([("orders", -60, {"country": "DE"})], now=0)
    assert windowing.write([row for name in ("DE", "LI") for row in steady("visits", 0, 200, country=name)]) == []
    windowing.write(steady("orders", 0, 80, 20, country="DE") + steady("orders", 70, 71, country="DE"))
    assert (windowing.values["DE", 0], windowing.values["LI", 0], windowing.late) == (50, 0, 0)


def test_a_group_with_no_traffic_has_a_zero_denominator():
    windowing = Windowing(inputs=SHARE, value="errors / requests", close="writer")
    windowing.write(steady("requests", 0, 60, status=200), complete=120)
    assert (windowing.values, windowing.reasons) == (
        {("", 0): 0, ("", 60): None},
        {("", 60): WINDOW_STATUS_ZERO_DENOMINATOR},
    )


@pytest.mark.parametrize(
    ("value", "results", "reasons"),
    [
        ("sqrt(a - b)", [None, None, None], {0: WINDOW_STATUS_UNDEFINED, 60: WINDOW_STATUS_INPUT_MISSING}),
        ("coalesce(a, 0) + coalesce(b, 0)", [3, 2, None], {}),
    ],
)
def test_a_window_without_a_value_says_why(value, results, reasons):
    windowing = Windowing(inputs=GAUGES, value=value)
    windowing.write([("a", 0, 1), ("b", 0, 2), ("b", 60, 2)], complete=180)
    assert [row[2] for row in windowing.rows] == results
    assert ({start: reason for (_, start), reason in windowing.reasons.items()}, windowing.counts) == (reasons, {})


def test_an_input_with_missing_zero_need_never_send():
    windowing = Windowing(inputs=GAUGES | {"a": {"metric": "a", "missing": "zero"}}, value="a / b")
    windowing.write([("b", 0, 4), ("b", 60, 4), ("a", 61, 1), ("b", 120, 4), ("b", 190, 4)])
    windowing.idle_until(200)
    assert [row[2] for row in windowing.rows] == [0, 0.25, 0]


def test_an_input_without_the_label_serves_every_group_and_is_none_itself():
    windowing = Windowing(inputs=GAUGES, value="a / b", by=["host"])
    windowing.write([("a host=x", 0, 1), ("a host=y", 0, 2), ("b", 0, 4)], complete=60)
    assert windowing.values == {("x", 0): 0.25, ("y", 0): 0.5}


def test_a_formula_has_drivers_which_may_be_its_own_inputs():
    windowing = Windowing(inputs=GAUGES, value="a / b", by=["host"], drivers=["b", "load"], max_lag="0s")
    assert windowing.write([("a host=x", 0, 1), ("b host=x", 0, 4)], complete=60) == []
    assert windowing.write([("load", 0, 9)], complete=60) == [("x", 0, 0.25)]
    assert windowing.drivers["x", 0] == [[4], [9]]


def test_a_dead_hosts_windows_close_until_it_is_retired_and_it_can_come_back():
    windowing = Windowing(inputs=GAUGES, value="a - b", by=["host"], forget_after="3m", idle="1m")
    for second in range(0, 900, 10):
        hosts = ["x"] + ["y"] * (second < 60 or second >= 780)
        windowing.write([(f"{metric} host={host}", second, ord(metric)) for metric in "ab" for host in hosts])
    assert [row[1:] for row in windowing.rows if row[0] == "y"] == [
        (0, -1),
        (60, None),
        (120, None),
        (180, None),
        (780, -1),
    ]
    assert windowing.retired == [("y", 180)]


def test_the_last_window_of_a_dead_host_has_its_slower_input_too():
    windowing = Windowing(inputs=GAUGES, value="a + b", by=["host"])
    for second in range(0, 1200, 10):
        series = [f"{metric} host={host}" for metric in "ab" for host in "xy" if host == "x" or second <= 600]
        windowing.write([(name, second, 1) for name in series if name[0] == "a" or second % 60 == 0])
    assert [windowing.values["y", start] for start in (540, 600, 660)] == [2, 2, None]


def test_a_daily_formula_waits_for_an_upload_that_comes_hours_after_the_other():
    windowing, day = Windowing(inputs=GAUGES, value="a / b", by=["shop"], window="1d", close="writer"), 86_400
    assert windowing.write([("a shop=x", 0, 1)], complete=day) == []
    assert windowing.write(now=day + 7200) == []
    assert windowing.write([("b shop=x", 0, 4)], complete=day) == [("x", 0, 0.25)]
