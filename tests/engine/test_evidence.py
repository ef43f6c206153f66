"""Floods, outages and verdicts, on made-up scores. A group is in an incident while its score is above 1."""

import numpy as np
import pytest

from askew.data.time import DAY, HOUR, MINUTE
from askew.engine.evidence import SIGHT, Sights, Witness
from askew.scoring.policy import OPENED
from askew.training.verdicts import Yardstick, decide, is_flood
from askew.v1 import rollout_pb2 as pb
from askew.windows import Grid
from tests.support.timeline import make_spec

WINDOWS, CALM = 300, 0.3


def sights(scores):
    seen = np.zeros(scores.shape, SIGHT)
    seen["score"], seen["severity"] = scores, scores > 1
    seen["change"] = OPENED * (np.diff(scores > 1, axis=0, prepend=False) & (scores > 1))
    return seen


def witnessed(tried, baseline, at_once=1, unfitted=()):
    """Scores are by window and group. The baseline has no fit for `unfitted`. Give the evidence after each batch."""
    witness, sides = Witness(Grid(make_spec())), (sights(tried), sights(baseline))
    windows, groups = np.indices(tried.shape)
    for first in range(0, len(tried), at_once):
        own, times, ours, theirs = (column[first : first + at_once].T.ravel() for column in (groups, windows, *sides))
        witness.add(own, times, Sights(own, ours), Sights(np.where(np.isin(own, unfitted), -1, own), theirs))
        yield witness.evidence()


def yardstick(groups):
    return Yardstick(HOUR, MINUTE, 30 * DAY, groups)


def floods(tried, baseline):
    """List the windows after which it counts as a flood."""
    return [at for at, one in enumerate(witnessed(tried, baseline)) if is_flood(one, yardstick(tried.shape[1]))]


def calm(groups=200):
    return np.full((2, WINDOWS, groups), CALM)


def test_a_flood_shows_after_ten_windows_whatever_few_incidents_the_baseline_has():
    tried, baseline = calm()
    tried[100:] = 5
    tried[50:, :3] = baseline[50:, :3] = 5
    assert floods(tried, baseline)[0] == 110


def test_one_group_that_flaps_floods_at_its_fifth_incident():
    tried, baseline = calm(1)
    tried[::20] = 5
    assert floods(tried, baseline)[0] == 90


@pytest.mark.parametrize("outage", ["later", "fewer", "flapping", "uneasy", "unjudged"])
def test_an_outage_is_no_flood_however_unevenly_the_two_see_it(outage):
    tried, baseline = calm()
    tried[100:200] = 5
    if outage == "later":
        baseline[109:200] = 5
    elif outage == "uneasy":
        baseline[100:150], baseline[150:200] = 0.8, 5
    elif outage == "unjudged":
        baseline[:] = np.nan
    else:
        baseline[100:200, :20] = 5
    if outage == "flapping":
        tried[100:200:3] = CALM
    assert floods(tried, baseline) == []


def test_groups_that_the_baseline_has_no_fit_for_are_no_evidence():
    tried, baseline = calm()
    tried[100:, 49:] = 5
    *_, last = witnessed(tried, baseline, unfitted=range(50, 200))
    assert (last.windows, last.tried_incidents, last.unexplained) == (50 * WINDOWS, 1, 1)


def test_an_old_outage_does_not_hide_a_later_flood():
    tried, baseline = calm()
    tried[10:20] = baseline[10:20] = tried[200:] = 5
    assert floods(tried, baseline)[0] == 210


def test_versions_that_keep_their_promise_apart_are_never_a_flood():
    random = np.random.default_rng(2)
    tried, baseline = np.where(random.random((2, 1440, 2000)) < MINUTE / (30 * DAY), 5, CALM)
    assert floods(tried, baseline) == floods(tried, np.full_like(baseline, CALM)) == []


def test_the_evidence_does_not_depend_on_the_batches():
    tried, baseline = np.random.default_rng(3).exponential([[[0.3]], [[0.13]]], (2, WINDOWS, 30))
    last = [list(witnessed(tried, baseline, at_once))[-1] for at_once in (1, 7, WINDOWS)]
    assert last[0] == last[1] == last[2]
    assert last[0].lone_windows + last[0].unexplained > 0


@pytest.mark.parametrize(
    ("figures", "hours", "outcome", "reason"),
    [
        ({"tried_incidents": 4}, 1, pb.OUTCOME_PASS, "It opened 4 incidents in 1,000 windows, against 0 by version 1."),
        ({"tried_incidents": 4}, 0.5, pb.OUTCOME_INCONCLUSIVE, "A pass takes 1h of data."),
        ({"tried_incidents": 60, "baseline_incidents": 20}, 1, pb.OUTCOME_PASS, "against 20"),
        ({"tried_incidents": 100, "baseline_incidents": 20}, 1, pb.OUTCOME_FAIL, "over 3 times as many"),
        ({"baseline_incidents": 50}, 1, pb.OUTCOME_PASS, "against 50"),
        ({"tried_incidents": 1, "lone_windows": 900}, 1, pb.OUTCOME_FAIL, "for 90% of the windows"),
    ],
)
def test_verdicts(figures, hours, outcome, reason):
    evidence = pb.Evidence(windows=1000, until={"seconds": int(3600 * hours)}, **figures)
    verdict = pb.Verdict(version=2, baseline=1, stage=pb.STAGE_SHADOW, evidence=evidence)
    decide(verdict, yardstick(10))
    assert (verdict.outcome, reason in verdict.reason) == (outcome, True)
    assert verdict.grave == ("lone_windows" in figures)
