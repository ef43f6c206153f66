"""An incident whose value goes from one side to the other."""

import numpy as np
import pytest

from askew.data.time import stamp
from askew.v1.feedback_pb2 import FEEDBACK_KIND_ACCEPT, Feedback
from askew.v1.spec_pb2 import SEVERITY_CRITICAL, SEVERITY_WARNING
from tests.support.minutes import PAST, minutes, noise, play, trained
from tests.support.timeline import Watching, at

# Among so many groups, an incident may begin as a warning.
MANY = ["a", *map(str, range(49))]


@pytest.mark.parametrize(("first", "then"), [(200, 0), (0, 200)])
def test_an_outage_after_a_surge_is_news_in_the_same_incident(first, then):
    watching = trained()
    timeline = play(watching, [first] * 5 + [then] * 5 + [100] * 30)
    assert timeline == [(1, "opened"), (6, "escalated"), (13, "resolved")]
    assert len({finding.incident for finding in watching.findings}) == 1
    swing = watching.findings[1]
    assert (swing.severity, swing.judgement.value) == (SEVERITY_CRITICAL, then)
    assert f"for 6m, and has now swung to the other side. It is {then}" in swing.summary


def test_only_the_first_swing_is_told_and_the_next_incident_has_its_own():
    timeline = play(trained(), ([200, 0] * 10 + [100] * 30) * 2)
    assert [kind for _, kind in timeline] == ["opened", "escalated", "resolved"] * 2


def test_a_swing_is_not_taken_for_the_escalation_before_it():
    watching = trained(hosts=MANY)
    play(watching, [100, 104.5] + [200] * 5 + [0])
    assert [finding.severity for finding in watching.findings] == [SEVERITY_WARNING, *[SEVERITY_CRITICAL] * 2]
    assert len({finding.id for finding in watching.findings}) == 3


@pytest.mark.parametrize("seed", range(5))
def test_the_return_to_normal_is_no_swing(seed):
    assert [kind for _, kind in play(trained(), [200] * 20 + [*(100 + noise(30, seed))])] == ["opened", "resolved"]


def test_a_side_that_is_not_watched_is_no_swing():
    assert [kind for _, kind in play(trained(direction="up"), [200] * 5 + [0] * 5)] == ["opened", "resolved"]


def test_a_swing_from_one_fixed_limit_to_the_other():
    watching = Watching(by=["host"], model="threshold", above="90", below="10")
    assert play(watching, [50, 95, 95, 5, 5]) == [(2, "opened"), (4, "escalated")]
    assert watching.findings[1].summary.endswith("Why: it is below the limit of 10.")


def test_the_online_baseline_tells_a_swing():
    timeline = play(Watching(by=["host"], model="online"), [*(50 + noise(60)), 120, 120, 0])
    assert timeline == [(61, "opened"), (63, "escalated")]


def test_a_small_count_that_stops_after_a_surge():
    watching = Watching(by=["host"])
    watching.train(minutes("cpu host=a", np.random.default_rng(0).poisson(9, PAST), 0), 60 * PAST)
    assert [kind for _, kind in play(watching, [60] * 3 + [0] * 10)] == ["opened", "escalated"]


def test_an_outage_that_makes_a_warning_critical_has_its_own_time_too():
    watching = trained(hosts=MANY, new_normal_after="20m")
    timeline = play(watching, [100, 104.5, *(50 + noise(60))])
    assert timeline == [(2, "opened"), (3, "escalated"), (23, "resolved")]
    assert watching.scores["a", 60 * (PAST + 23)]["expected"] == pytest.approx(50, abs=1)


def test_a_value_that_goes_to_and_fro_still_becomes_normal():
    assert play(trained(new_normal_after="20m"), [200, 0] * 11) == [(1, "opened"), (2, "escalated"), (22, "resolved")]


@pytest.mark.parametrize("then", [0, 200])
def test_a_stuck_value_has_no_side_to_swing_from(then):
    timeline = play(trained(checks=["stuck"]), [*(100 + noise(200, 1)), *[100.0] * 40, then, 200 - then])
    assert timeline[1:] == [(242, "escalated")]


def test_accepting_a_surge_does_not_accept_the_outage_after_it():
    watching, values = trained(new_normal_after="never"), [135] * 20 + [0] * 5
    play(watching, values)
    accepted = Feedback(kind=FEEDBACK_KIND_ACCEPT, start=stamp(at(60 * PAST)), end=stamp(at(60 * (PAST + 20))))
    watching.train(minutes("cpu host=a", [*(100 + noise(PAST)), *values], 0), 60 * (PAST + 25), [accepted])
    assert play(watching, [0] * 10, PAST + 25) == [(1, "opened"), (21, "escalated")]


def test_an_outage_does_not_become_normal_on_the_time_that_the_surge_lasted():
    timeline = play(trained(new_normal_after="20m"), [200] * 18 + [*(50 + noise(60))])
    assert timeline == [(1, "opened"), (19, "escalated"), (39, "resolved")]
