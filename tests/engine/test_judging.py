"""What counts as anomalous, and what users can say about it."""

import numpy as np
import pytest

from askew.data.time import stamp
from askew.v1 import feedback_pb2 as pb
from askew.v1.spec_pb2 import SEVERITY_CRITICAL
from tests.support.minutes import PAST, minutes, noise, play, trained
from tests.support.timeline import Watching, at


def taught(values, feedback=(), **keys):
    watching = Watching(by=["host"], **keys)
    watching.version = watching.train(minutes("cpu host=a", values, 0), 60 * PAST, feedback)
    return watching


def said(kind, first, end, **labels):
    return pb.Feedback(kind=kind, start=stamp(at(60 * first)), end=stamp(at(60 * end)), labels=labels)


def opened(watching, values):
    return [minute - 1 for minute, kind in play(watching, values) if kind == "opened"]


def test_a_drift_that_never_leaves_the_band_is_found_and_named():
    watching = trained()
    assert len(opened(watching, 103 + noise(120, 1) / 4)) == 1
    assert not any(window["value"] > window["upper_bound"] for window in watching.scores.values())
    assert "Why: it" in watching.findings[0].summary


def test_normal_windows_have_probabilities_that_are_spread_evenly():
    watching = trained()
    play(watching, 100 + noise(4000, 1))
    probabilities = np.array([window["anomaly_probability"] for window in watching.scores.values()])
    assert [(probabilities < share).mean() for share in (0.5, 0.9, 0.99)] == pytest.approx([0.5, 0.9, 0.99], abs=0.07)


def test_the_score_passes_one_at_the_edge_and_does_not_saturate():
    scores = []
    for value in (101, 102, 110, 1e3, 1e9):
        play(watching := trained(), [value])
        scores.append(watching.scores["a", 60 * PAST]["score"])
    assert scores == sorted(set(scores))
    assert scores[1] < 1 < scores[2]


def test_a_handful_of_events_is_no_alarm_and_a_dozen_is():
    watching = taught(np.random.default_rng(0).poisson(0.2, PAST))
    assert opened(watching, [0, 2, 0, 0, 0, 0, 12]) == [6]
    assert watching.scores["a", 60 * PAST]["lower_bound"] == 0


def test_a_skewed_volume_has_a_band_above_zero():
    watching = taught(1000 * np.exp(0.6 * noise(PAST)))
    assert opened(watching, [1000, 0]) == [1]
    assert watching.scores["a", 60 * PAST]["lower_bound"] > 0


@pytest.mark.parametrize("keys", [{"min_relative_effect": "1%"}, {"min_effect": "10000"}])
def test_a_tiny_move_of_a_steady_series_can_be_ruled_out(keys):
    values = [1_000_100] * 10 + [900_000]
    assert opened(taught(1e6 + 5 * noise(PAST)), values) == [0]
    assert opened(taught(1e6 + 5 * noise(PAST), **keys), values) == [10]


def test_a_fixed_limit_needs_no_training_and_does_not_flap():
    watching = Watching(by=["host"], model="threshold", above="1000", clear_above="900", new_normal_after="10m")
    assert play(watching, [990] + [1010, 990] * 30 + [850] * 3) == [(2, "opened"), (64, "resolved")]
    assert watching.findings[0].summary == "cpu for host=a is 1,010. Why: it is above the limit of 1,000."
    assert watching.findings[0].severity == SEVERITY_CRITICAL
    assert {window["status"] for window in watching.scores.values()} == {"scored"}


def test_a_fixed_limit_holds_beside_a_model():
    assert opened(trained(below="99.5"), [100, 99.4]) == [1]


def test_a_stuck_value_is_found_only_if_its_check_is_on():
    values = np.append(100 + noise(200, 1), [100.0] * 60)
    assert opened(trained(), values) == []
    watching = trained(checks=["stuck"])
    (minute,) = opened(watching, values)
    assert 200 < minute < 230
    assert "stuck" in watching.findings[0].summary


@pytest.mark.parametrize("seed", range(3))
def test_a_record_surge_that_the_driver_explains_is_no_incident(seed):
    orders = np.append(100 + 5 * noise(PAST, seed + 9), np.full(300, 130))
    rows = sorted(
        minutes("orders", orders, 0) + minutes("cpu", orders + noise(PAST + 300, seed), 0), key=lambda row: row[1]
    )
    watching = Watching(drivers=["orders"])
    watching.train(rows[: 2 * PAST], 60 * PAST)
    watching.write(rows[2 * PAST :], complete=60 * (PAST + 300))
    assert watching.timeline() == []


def test_the_users_own_expected_value_is_judged_against():
    planned = np.random.default_rng(2).uniform(0, 1000, PAST + 3)
    rows = sorted(minutes("plan", planned, 0) + minutes("cpu", planned + noise(PAST + 3), 0), key=lambda row: row[1])
    watching = Watching(model="external", drivers=["plan"])
    watching.train(rows[: 2 * PAST], 60 * PAST)
    watching.write([*rows[2 * PAST : -1], ("cpu", 60 * (PAST + 2), planned[-1] + 20)], complete=60 * (PAST + 3))
    assert watching.timeline() == [(60 * (PAST + 3), "opened")]
    assert watching.findings[0].judgement.expected == pytest.approx(planned[-1], abs=1.5)


@pytest.mark.parametrize("kind", [pb.FEEDBACK_KIND_STRIKE, pb.FEEDBACK_KIND_REAL])
def test_a_struck_period_gives_the_model_that_its_absence_would(kind):
    values = 100 + noise(PAST)
    values[200:320] += 400
    absent = Watching(by=["host"])
    without = absent.train([row for row in minutes("cpu host=a", values, 0) if not 200 <= row[1] / 60 < 320], 60 * PAST)
    assert taught(values, [said(kind, 200, 320, host="a")]).version.fits == without.fits
    assert taught(values, [said(kind, 200, 320, host="b")]).version.fits != without.fits


def test_a_false_alarm_is_not_raised_again_and_a_worse_one_is():
    values = 100 + noise(PAST)
    values[300] = 115
    assert opened(taught(values), [100, 115]) == [1]
    assert opened(taught(values, [said(pb.FEEDBACK_KIND_FALSE, 300, 301)]), [100, 115] + [100] * 30 + [140]) == [32]


def test_a_new_normal_that_is_far_noisier_is_one_incident():
    assert opened(trained(new_normal_after="3h"), 1000 + 50 * noise(500, 1)) == [0]


def test_a_series_that_wakes_from_zero_is_one_incident():
    assert opened(taught(np.zeros(PAST), new_normal_after="3h"), 1000 + 50 * noise(500, 1)) == [0]


def test_accepting_a_level_resolves_its_incident_and_a_later_shift_alerts():
    past, shifted = 100 + noise(PAST), 135 + noise(20, 1)
    watching = taught(past, new_normal_after="never")
    play(watching, shifted)
    watching.train(
        minutes("cpu host=a", [*past, *shifted], 0), 60 * (PAST + 20), [said(pb.FEEDBACK_KIND_ACCEPT, PAST, PAST + 20)]
    )
    assert play(watching, [135] * 10 + [170], PAST + 20) == [(1, "opened"), (21, "resolved"), (31, "opened")]


def test_of_an_accepted_incident_with_several_levels_the_latest_becomes_normal():
    past, shifted = 100 + np.random.default_rng(0).normal(size=PAST), [80] * 7 + [245] * 12 + [80] * 4
    watching, end = taught(past, new_normal_after="never"), PAST + len(shifted)
    play(watching, shifted)
    watching.train(minutes("cpu host=a", [*past, *shifted], 0), 60 * end, [said(pb.FEEDBACK_KIND_ACCEPT, PAST, end)])
    assert play(watching, [80] * 10 + [245], end) == [(1, "opened"), (8, "escalated"), (24, "resolved"), (34, "opened")]
    assert watching.scores["a", 60 * end]["expected"] == pytest.approx(80, abs=1)
