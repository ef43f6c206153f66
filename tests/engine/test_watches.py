"""A group that falls silent, and a forecast that crosses a limit."""

import numpy as np
import pytest

from askew.engine import Judge
from askew.v1.finding_pb2 import CAUSE_FORECAST, CAUSE_STALL
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import SEVERITY_CRITICAL, SEVERITY_WARNING
from tests.support.minutes import PAST, minutes, noise, play
from tests.support.timeline import Watching, make_spec, seconds_of


def send(watching, sent_minutes, until):
    watching.write([("cpu host=a", 60 * minute, 5.0) for minute in sent_minutes], complete=60 * until)
    return [(time / 60, kind) for time, kind, *_ in watching.timeline()]


def test_a_silent_gauge_is_one_warning_until_it_sends_again():
    watching = Watching(by=["host"])
    assert send(watching, range(20), 30) == [(25, "no_data")]
    watching.restart()
    assert send(watching, [50], 51) == [(25, "no_data"), (51, "resolved")]
    assert watching.findings[0].summary == "cpu for host=a has had no data since 2026-03-02T00:20:00Z."
    assert {(one.severity, one.incident) for one in watching.findings} == {
        (SEVERITY_WARNING, watching.findings[0].incident)
    }


def test_a_slow_series_is_quiet_until_three_of_its_own_intervals_are_missed():
    assert send(Watching(by=["host"]), range(0, 300, 15), 400) == [(331, "no_data")]


def test_a_group_that_rests_every_night_is_soon_left_in_peace():
    timeline = send(Watching(by=["host"]), [minute for minute in range(14_400) if minute % 1440 < 720], 14_400)
    assert [minute // 1440 for minute, kind in timeline if kind == "no_data"] == [0, 1, 2]


def test_a_combination_is_silent_when_one_of_its_metrics_is():
    watching = Watching(metrics=["cpu", "memory"])
    rows = minutes("cpu", [1.0] * 40, 0) + minutes("memory", [2.0] * 20, 0)
    watching.write(sorted(rows, key=lambda row: row[1]), complete=2400)
    assert watching.timeline() == [(1500, "no_data")]


def test_the_wait_and_the_severity_can_be_set():
    watching = Watching(by=["host"], no_data_after="2m", no_data_severity="critical")
    assert send(watching, [0], 10) == [(3, "no_data")]
    assert watching.findings[0].severity == SEVERITY_CRITICAL
    assert send(Watching(by=["host"], no_data_after="never"), range(20), 500) == []


def test_a_silence_ends_with_its_group_or_its_monitor():
    assert send(Watching(by=["host"], forget_after="1h"), range(20), 200) == [(25, "no_data"), (80, "resolved")]
    send(watching := Watching(by=["host"]), range(20), 30)
    (ended,) = watching.engine.remove("watch")
    assert ended.incident == watching.findings[0].incident


def test_a_stall_of_the_whole_metric_is_not_also_a_silence_of_each_group():
    watching = Watching(by=["host"], stall_hold="5m")
    for minute in [*range(20), *range(60, 70)]:
        while watching.log.now < 60 * minute - 30:
            watching.write(now=watching.log.now + 30)
        watching.write([(f"cpu host={host}", 60 * minute, 5.0) for host in "abc"])
    assert any(window["status"] == "no_data" for window in watching.scores.values())
    assert [finding.cause for finding in watching.findings] == [CAUSE_STALL] * 2


def filling(values, **forecast):
    watching = Watching(by=["host"], model="threshold", above="90", forecast={"within": "2h"} | forecast)
    play(watching, values)
    return watching, [one for one in watching.findings if one.cause == CAUSE_FORECAST]


def test_a_filling_disk_warns_ahead_once_and_is_resolved_when_cleared():
    _, (opened, resolved) = filling(np.append(40 + 0.1 * np.arange(460), [30] * 100) + noise(560) / 5)
    assert seconds_of(opened.time.ToNanoseconds()) / 60 - PAST == pytest.approx(380, abs=15)
    assert seconds_of(opened.crossing.time.ToNanoseconds()) / 60 - PAST == pytest.approx(500, abs=15)
    assert "is forecast to be above 90 by" in opened.summary
    assert (opened.severity, resolved.incident) == (SEVERITY_CRITICAL, opened.incident)


@pytest.mark.parametrize("place", range(200, 215))
def test_neither_a_step_nor_a_spike_is_taken_for_a_climb(place):
    values = 40 + noise(500, place)
    values[place:] += 40
    values[place - 100] = 500
    assert filling(values)[1] == []


def test_a_climb_is_not_carried_over_a_gap():
    watching, _ = filling(10 + 0.2 * np.arange(100), within="1h")
    play(watching, [10] * 50, PAST + 700)
    assert CAUSE_FORECAST not in {finding.cause for finding in watching.findings}


def test_a_gauge_of_whole_numbers_warns_ahead():
    _, (opened,) = filling(np.round(70 + np.arange(2440) / 120), within="4h")
    assert 2100 < seconds_of(opened.time.ToNanoseconds()) / 60 - PAST < 2400


def test_a_step_over_the_monitors_own_limit_is_one_incident():
    watching, ahead = filling([50] * 200 + [95] * 200)
    assert (len(watching.findings), ahead) == (1, [])


def test_a_group_that_is_not_trained_yet_warns_too():
    watching = Watching(by=["host"], forecast={"within": "2h", "above": "90"})
    assert play(watching, 40 + 0.1 * np.arange(400)) == [(381, "opened")]


def test_a_fall_toward_a_limit_of_its_own_warns_too():
    _, (opened,) = filling(80 - 0.2 * np.arange(300), below="10")
    assert seconds_of(opened.time.ToNanoseconds()) / 60 - PAST == 232


def test_a_daily_peak_is_announced_before_it_shows():
    hours = np.arange(15 * 24)
    rows = [
        ("cpu", 3600 * hour, 20 + 70 * (hour % 24 == 9) + error)
        for hour, error in zip(hours, noise(len(hours)), strict=True)
    ]
    watching = Watching(window="1h", resolve_after="1h", forecast={"within": "3h", "above": "80"})
    watching.train(rows[: 13 * 24], 3600 * 13 * 24)
    watching.write(rows[13 * 24 :], complete=3600 * len(hours))
    assert [(time / 3600 % 24, kind) for time, kind in watching.timeline()] == [(7, "opened"), (20, "resolved")] * 2


def test_a_warning_is_withdrawn_when_its_key_is_taken_out():
    watching, (opened,) = filling(40 + 0.1 * np.arange(460))
    watching.engine.deploy(Judge(Deployment(spec=make_spec(by=["host"], model="threshold", above="90"))))
    watching.write(minutes("cpu host=a", [86], PAST + 461))
    assert [finding.incident for finding in watching.findings] == [opened.incident] * 2
