"""The online baseline, which judges a group that no version knows."""

import numpy as np
import pytest

from askew.v1.spec_pb2 import MODEL_KIND_ONLINE, SEVERITY_CRITICAL, SEVERITY_WARNING
from tests.support.minutes import PAST, minutes, noise, play, trained
from tests.support.timeline import Watching


def test_the_judged_window_is_not_in_its_own_baseline():
    watching = Watching(by=["host"], warm_up="7")
    assert play(watching, [10, 11, 9, 10, 11, 9, 10, 1000]) == [(8, "opened")]
    assert [window["status"] for window in watching.scores.values()] == ["warming_up"] * 7 + ["scored"]
    assert watching.findings[0].judgement.model == MODEL_KIND_ONLINE
    assert "is 1,000, expected 10" in watching.findings[0].summary


def test_it_pages_only_once_the_monitor_is_trained_or_asks_for_it():
    severities = []
    for watching in (Watching(by=["host"]), trained(hosts="b"), Watching(by=["host"], model="online")):
        play(watching, [*(50 + noise(60)), 120])
        severities += [finding.severity for finding in watching.findings]
    assert severities == [SEVERITY_WARNING, SEVERITY_CRITICAL, SEVERITY_CRITICAL]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1, 1e9), (-1e9, 0)])
def test_a_wave_is_quiet_and_each_gross_spike_is_found_in_any_units(scale, offset):
    values = 40 * np.sin(np.arange(900) / 100) + noise(900)
    values[[500, 700]] += 300
    timeline = play(Watching(by=["host"]), offset + scale * values)
    assert timeline == [(501, "opened"), (504, "resolved"), (701, "opened"), (704, "resolved")]


def test_few_young_series_raise_a_false_incident_even_with_heavy_tails():
    watching, random = Watching(by=["host"]), np.random.default_rng(3)
    rows = [row for host in range(200) for row in minutes(f"cpu host={host}", random.standard_t(3, 300))]
    watching.write(sorted(rows, key=lambda row: row[1]), complete=60 * (PAST + 300))
    assert sum(kind == "opened" for _, kind, _ in watching.timeline()) <= 12


def test_the_first_events_of_a_rare_count_are_no_incident():
    assert play(Watching(by=["host"]), [0] * 100 + [1, 0, 3] + [0] * 20 + [40]) == [(124, "opened")]


@pytest.mark.parametrize(("steady", "then"), [(1, 0), (0, 0.9)])
def test_a_flag_that_drops_and_a_ratio_that_wakes_are_found(steady, then):
    assert play(Watching(by=["host"]), [steady] * 50 + [then]) == [(51, "opened")]


def test_a_rough_start_does_not_blind_it_for_long():
    assert play(Watching(by=["host"]), [0, 0, 0, *(100 + noise(200)), 0]) == [(204, "opened")]


def test_a_level_that_outlasts_the_first_one_is_normal_unless_the_policy_holds():
    values = np.append([0] * 40, 500 + noise(200))
    assert play(Watching(by=["host"]), values) == [(41, "opened"), (81, "resolved")]
    assert play(Watching(by=["host"], new_normal_after="never"), values) == [(41, "opened")]


def test_it_survives_a_restart_and_hands_its_incident_to_the_first_version():
    watching, past = Watching(by=["host"]), 100 + noise(PAST)
    play(watching, past, 0)
    watching.restart()
    play(watching, [200] * 5)
    watching.train(minutes("cpu host=a", [*past, *[200] * 5], 0), 60 * (PAST + 5))
    timeline = play(watching, [200] * 5 + [100] * 3, PAST + 5)
    assert timeline == [(1, "opened"), (6, "escalated"), (13, "resolved")]
    assert len({finding.incident for finding in watching.findings}) == 1


def test_incidents_that_a_fixed_limit_opens_do_not_widen_the_band_without_end():
    values, watching = 50 + 5 * noise(900), Watching(by=["host"], above="90")
    values[30::20] = 99
    assert sum(kind == "opened" for _, kind in play(watching, values)) > 30
    assert list(watching.scores.values())[-1]["upper_bound"] < 1000
