"""Windows that have data, and yet are not judged."""

import numpy as np

from tests.support.timeline import Watching, steady

SHARE = {"errors": {"metric": "errors"}, "requests": {"metric": "requests"}}


def statuses(watching):
    return [window["status"] for window in watching.scores.values()]


def test_a_window_of_too_few_samples_is_shown_and_is_neither_an_incident_nor_silence():
    watching = Watching(
        events="beacons", field="load", aggregate="p75", min_samples="3", model="threshold", above="900"
    )
    for minute in range(30):
        busy = minute < 8 or minute == 29
        rows = steady("beacons", 60 * minute, 60 * (minute + 1), 10 if busy else 30, load=500 if minute < 8 else 5000)
        watching.write(rows, complete=60 * (minute + 1))
    assert statuses(watching) == ["scored"] * 8 + ["too_few_samples"] * 21 + ["scored"]
    assert (watching.scores["", 600]["value"], np.isnan(watching.scores["", 600]["score"])) == (5000, True)
    assert watching.timeline() == [(1800, "opened")]
    assert watching.findings[0].summary.startswith("p75(beacons.load) is 5,000")
    assert watching.engine.monitor("watch").status().windows["too_few_samples"] == 21


def test_a_formula_says_why_it_has_no_value_and_only_a_missing_input_is_a_finding():
    watching = Watching(inputs=SHARE, value="sqrt(errors) / requests", model="online")
    readings = [(1, 10)] * 6 + [(0, 0)] * 10 + [(-1, 10)] + [(None, 10)] * 6 + [(1, 10)]
    for minute, pair in enumerate(readings):
        rows = [(metric, 60 * minute, value) for metric, value in zip(SHARE, pair, strict=True) if value is not None]
        watching.write(rows, complete=60 * (minute + 1), metrics=list(SHARE))
    assert statuses(watching)[6:-1] == ["zero_denominator"] * 10 + ["undefined"] + ["input_missing"] * 6
    assert watching.timeline() == [(22 * 60, "no_data"), (24 * 60, "resolved")]


def test_bad_fields_are_counted_once_for_each_event_and_the_counts_survive_a_restart():
    inputs = {name: {"events": "orders", "field": "total", "aggregate": name} for name in ("p95", "p50")}
    watching = Watching(inputs=inputs, value="p95 - p50", by=["shop"], model="online")
    rows = [{"shop": "a", "total": 5}, {"shop": "a", "total": "n/a"}, {"shop": "a"}, {"total": 5}]
    # Within one second, so that only the stream's own events step the monitor.
    for fields in rows * 2:
        watching.write([("orders", 0, fields)])
        watching.restart()
    (status,) = watching.engine.monitor_statuses()
    assert (status.missing, status.mistyped) == ({"shop": 2, "total": 2}, {"total": 2})
