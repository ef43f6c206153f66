import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askew.engine import Judge
from askew.errors import InvalidInput, NotFound, NotReady
from askew.v1.modeler_pb2 import Deployment
from askew.v1.spec_pb2 import SEVERITY_CRITICAL, SEVERITY_WARNING
from tests.support.minutes import PAST, minutes, noise, play, trained
from tests.support.timeline import Watching, at, make_spec


def driven_rows(count):
    orders = np.random.default_rng(1).uniform(50, 150, count)
    rows = minutes("orders", orders, 0)
    for seed, host in enumerate("ab"):
        cpu = 10 + 0.5 * np.roll(orders, 2) + noise(count, seed)
        cpu[PAST + 20 : PAST + 30] += 40 * (host == "b")
        rows += minutes(f"cpu host={host}", cpu, 0)
    return sorted(rows, key=lambda row: row[1])


def driven():
    watching, rows = Watching(by=["host"], drivers=["orders"]), driven_rows(PAST + 60)
    watching.train(rows[: 3 * PAST], 60 * PAST)
    return watching, rows[3 * PAST :]


def test_a_sustained_spike_opens_once_and_resolves_once():
    assert play(trained(), [100, 150, 150, 150, 100, 100, 100, 100]) == [(2, "opened"), (7, "resolved")]


def test_a_value_near_the_edge_does_not_flap():
    watching = trained()
    play(watching, [100])
    edge = watching.scores["a", 60 * PAST]["upper_bound"]
    assert play(watching, [edge + 0.5, edge - 0.5] * 30 + [100] * 3, PAST + 1) == [(2, "opened"), (64, "resolved")]


@pytest.mark.parametrize(("direction", "opened"), [("up", [6]), ("down", [1]), ("both", [1, 6])])
def test_only_the_watched_direction_alerts(direction, opened):
    timeline = play(trained(direction=direction), [0, 100, 100, 100, 100, 200])
    assert [minute for minute, kind in timeline if kind == "opened"] == opened


def test_an_incident_is_critical_only_once_it_is_rare_for_the_whole_monitor():
    watching = trained(hosts=["a", *map(str, range(200))])
    play(watching, [100])
    edge = watching.scores["a", 60 * PAST]["upper_bound"]
    timeline = play(watching, [edge + 0.2] + [edge + 3] * 12, PAST + 1)
    assert [kind for _, kind in timeline] == ["opened", "escalated"]
    assert [finding.severity for finding in watching.findings] == [SEVERITY_WARNING, SEVERITY_CRITICAL]
    assert len({finding.incident for finding in watching.findings}) == 1


def test_an_open_incident_does_not_teach_the_baseline():
    watching = trained(new_normal_after="never")
    assert play(watching, [130] * 3000) == [(1, "opened")]
    assert watching.scores["a", 60 * (PAST + 2999)]["expected"] == pytest.approx(100, abs=0.5)


def test_a_lasting_shift_becomes_the_new_normal_and_a_later_one_alerts():
    watching = trained(new_normal_after="1h")
    assert play(watching, [135] * 100 + [170]) == [(1, "opened"), (61, "resolved"), (101, "opened")]
    assert "now counts as normal" in watching.findings[1].summary


def test_a_retired_group_has_its_incident_closed():
    watching = trained(forget_after="5m")
    play(watching, [150])
    watching.write(complete=60 * (PAST + 100))
    assert watching.timeline()[1] == (60 * (PAST + 6), "resolved", "a")
    assert "has sent nothing for 5m" in watching.findings[1].summary


def test_every_window_ends_with_a_status():
    watching = trained()
    rows = [
        *minutes("cpu host=a", [100, 100], PAST - 1),
        ("cpu host=a", 60 * (PAST + 2), 100),
        ("cpu host=new", 60 * PAST, 1),
    ]
    watching.write(rows, complete=60 * (PAST + 3))
    statuses = [watching.scores["a", 60 * minute]["status"] for minute in range(PAST - 1, PAST + 3)]
    assert statuses == ["warming_up", "scored", "no_data", "scored"]
    assert watching.scores["new", 60 * PAST]["status"] == "warming_up"
    assert np.isnan(watching.scores["new", 60 * PAST]["score"])


def test_a_finding_says_what_was_seen_what_was_expected_and_why():
    watching, rows = driven()
    watching.write(rows, complete=60 * (PAST + 60))
    assert watching.timeline() == [(60 * (PAST + 21), "opened", "b"), (60 * (PAST + 33), "resolved", "b")]
    finding = watching.findings[0]
    level, orders = finding.judgement.parts
    assert (orders.name, orders.lag.seconds, orders.driver_value) == ("orders", 120, rows[3 * 18][2])
    assert level.contribution + orders.contribution == pytest.approx(finding.judgement.expected)
    assert finding.judgement.value - finding.judgement.expected == pytest.approx(40, abs=3)
    for words in (
        "cpu for host=b",
        f"is {finding.judgement.value:.1f}",
        f"expected {finding.judgement.expected:.1f}",
        "2m earlier",
    ):
        assert words in finding.summary


def test_the_first_live_windows_find_their_lags_in_the_history():
    watching, rows = driven()
    watching.write(rows[:3], complete=60 * (PAST + 1))
    assert watching.scores["a", 60 * PAST]["status"] == "scored"


def test_without_its_driver_the_metrics_own_baseline_judges():
    watching, rows = driven()
    watching.write(
        minutes("cpu host=a", [rows[1][2], rows[4][2]] + [60] * 7 + [500]),
        complete=60 * (PAST + 10),
        metrics=["cpu", "orders"],
    )
    watching.write(now=60 * (PAST + 12))
    assert watching.scores["a", 60 * (PAST + 4)]["status"] == "driver_missing"
    assert watching.findings[-1].judgement.missing_drivers == ["orders"]
    assert "orders had no data" in watching.findings[-1].summary


@settings(max_examples=25)
@given(random=st.randoms())
def test_any_batch_size_and_any_restart_give_the_same_findings_and_scores(random):
    whole, rows = driven()
    whole.write(rows, complete=60 * (PAST + 60))
    pieces, rows = driven()
    while rows:
        size = random.randint(1, 12)
        pieces.write(rows[:size])
        del rows[:size]
        if random.random() < 0.2:
            pieces.restart()
    pieces.write(complete=60 * (PAST + 60))
    assert pieces.findings == whole.findings != []
    assert pieces.scores == whole.scores


def test_a_new_version_keeps_incidents_and_leaves_the_windows_it_saw_to_the_old_one():
    watching = trained()
    play(watching, [150])
    watching.train(minutes("cpu host=a", 100 + noise(PAST + 3), 0), 60 * (PAST + 3))
    watching.restart()
    assert play(watching, [100] * 4, PAST + 1) == [(1, "opened"), (4, "resolved")]
    assert [finding.version for finding in watching.findings] == [1, 2]
    assert [watching.scores["a", 60 * (PAST + minute)]["status"] for minute in range(5)] == ["scored"] * 5
    assert len(watching.engine.monitor("watch").judges) == 1


def test_a_changed_aggregate_never_resumes_from_the_old_state():
    watching = trained()
    watching.write(minutes("cpu host=a", [150, 150, 150]))
    watching.findings += watching.engine.deploy(Judge(Deployment(spec=make_spec(by=["host"], aggregate="max"))))
    assert play(watching, [7], PAST + 2)[1][1] == "resolved"
    assert watching.scores["a", 60 * (PAST + 2)]["value"] == 7


def test_a_stall_is_one_critical_finding_however_many_groups_there_are():
    watching = trained(hosts="abc", idle="2m", aggregate="sum")
    watching.write([(f"cpu host={host}", 60 * PAST, 100) for host in "abc"])
    for now in range(60 * PAST, 60 * PAST + 7200, 30):
        watching.write(now=now)
    assert watching.timeline() == [(60 * PAST + 150, "no_data")]
    (ended,) = watching.engine.remove("watch")
    assert (ended.incident, ended.severity) == (watching.findings[0].incident, SEVERITY_CRITICAL)


def test_a_trained_monitor_whose_producer_never_starts_is_reported():
    watching = trained(idle="2m")
    for now in range(0, 300, 30):
        watching.write(now=now)
    watching.write([("cpu host=a", 300, 100)])
    assert watching.timeline() == [(150, "no_data"), (300, "resolved")]


def test_appraising_a_window_changes_nothing():
    watching, _ = driven()

    def appraise(drivers, value=None):
        return watching.engine.appraise("watch", {"host": "a"}, at(60 * PAST), drivers, value)[0]

    before = appraise({"orders": [400]})
    assert before.expected == pytest.approx(210, abs=2)
    assert not before.HasField("score")
    assert appraise({"orders": [400]}, 300).is_anomaly
    assert not appraise({"orders": [400]}, 211).is_anomaly
    assert appraise({"orders": [400]}) == before
    assert appraise({"orders": [100, 0, 0]}).expected == pytest.approx(60, abs=1)
    assert appraise({}).missing_drivers == ["orders"]


@pytest.mark.parametrize(
    ("name", "labels", "drivers", "value", "error", "words"),
    [
        ("wach", {}, {}, None, NotFound, "Did you mean 'watch'"),
        ("watch", {"host": "z"}, {}, None, NotFound, "knows no group"),
        ("watch", {"hots": "a"}, {}, None, InvalidInput, "Did you mean 'host'"),
        ("watch", {"host": "a"}, {"order": [1]}, None, InvalidInput, "Did you mean 'orders'"),
        ("watch", {"host": "a"}, {"orders": [np.nan]}, None, InvalidInput, "NaN"),
        ("watch", {"host": "a"}, {}, np.inf, InvalidInput, "finite"),
    ],
)
def test_a_bad_question_names_its_fault(name, labels, drivers, value, error, words):
    with pytest.raises(error, match=words):
        driven()[0].engine.appraise(name, labels, at(0), drivers, value)


def test_a_monitor_with_no_version_cannot_be_asked():
    with pytest.raises(NotReady, match="no version yet"):
        Watching().engine.appraise("watch", {}, at(0), {}, None)


@pytest.mark.parametrize(
    "damage",
    [
        lambda version: setattr(version, "format", 99),
        lambda version: setattr(version, "group_count", 3),
        lambda version: version.fits[0].groups.append(7),
        lambda version: version.fits[0].ClearField("regression"),
        lambda version: version.fits[0].regression.term_lags.__setitem__(0, 500),
        lambda version: version.fits[1].seasonal.offsets.pop(),
        lambda version: version.fits[1].calibration.edges.__setitem__(0, np.nan),
        lambda version: version.recent_drivers.pop(),
    ],
)
def test_a_damaged_or_newer_version_is_refused(damage):
    watching = Watching(by=["host"], drivers=["orders"])
    version = watching.train(driven_rows(PAST), 60 * PAST)
    damage(version)
    with pytest.raises(InvalidInput, match=r"damaged|Upgrade"):
        Judge(Deployment(spec=watching.spec, version=1), version)
