"""The way of a scheduled version: backtest, shadow, promotion."""

import time
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest

from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, MINUTE, parse_time
from askew.specs.rollouts import guard_length, may_promote, shadow_length
from askew.training import versions
from askew.training.executor import LocalExecutor
from askew.training.schedule import next_training
from askew.v1.rollout_pb2 import OUTCOME_FAIL, STAGE_BACKTEST, RolloutPolicy, Verdict
from askew_modeler import trainer
from askew_modeler.pilot import MOST_FAILURES
from tests.support.hosts import Hosts, narrow
from tests.support.stack import eventually
from tests.support.timeline import make_spec


def outcomes(stack, number):
    return [(one.stage, one.outcome) for one in stack.client.version("cpu", number).verdicts]


def await_shadow(stack, number):
    eventually(lambda: (rollout := stack.client.rollout("cpu")).companion == number and not rollout.pending)


def test_it_passes_a_backtest_and_a_shadow_through_a_restart_and_is_then_guarded(stack):
    hosts = Hosts(stack.start(), "retrain: 30m, rollout: {shadow: 10m, guard: 1h}").train()
    hosts.play(180)
    await_shadow(stack, 2)
    hosts.play(40)
    assert (hosts.verdict().outcome, stack.monitor().live_version) == ("inconclusive", 1)
    stack.restart("modeler")
    hosts.play(20)
    await_shadow(stack, 1)
    assert outcomes(stack, 2) == [("backtest", "pass"), ("shadow", "pass"), ("guard", "inconclusive")]
    backtest, shadow, _ = stack.client.rollout("cpu").verdicts
    assert (backtest.since, backtest.until, backtest.windows) == (hosts.time(490), hosts.time(580), 90 * hosts.COUNT)
    assert (shadow.since, shadow.until, shadow.windows) == (hosts.time(580), hosts.time(640), 60 * hosts.COUNT)
    assert [(one.actor, one.kind) for one in stack.client.history("cpu")[3:]] == [
        ("askew", kind) for kind in ("train", "shadow", "promote")
    ]
    stack.clock.ahead = 2 * HOUR
    eventually(lambda: stack.client.rollout("cpu").companion is None)


def test_one_that_floods_as_a_shadow_never_pages_and_a_second_is_a_trouble(stack, monkeypatch):
    hosts, join = Hosts(stack.start(), "retrain: 20m, rollout: {shadow: 10m}").train(), trainer.join_shares
    monkeypatch.setattr(trainer, "join_shares", lambda *parts: narrow(join(*parts), 0.05))
    for number in (2, 3):
        assert stack.monitor().trouble == ""
        hosts.play(120)
        await_shadow(stack, number)
        hosts.play(20)
        eventually(lambda: stack.client.history("cpu")[-1].kind == "reject")
        assert outcomes(stack, number)[-1] == ("shadow", "fail")
    assert "The last 2 scheduled versions failed their trials. Version 3: It opened 40" in stack.monitor().trouble
    assert stack.monitor().trouble.endswith("`askew rollout promote cpu 3 --no-guard`.")
    assert (stack.monitor().live_version, len(stack.client.jobs()), stack.timeline()) == (1, 3, [])


def test_one_that_has_learned_from_a_broken_feed_fails_its_backtest(stack):
    hosts = Hosts(stack.start(), "retrain: 2h, history: 1h, min_history: 1h, direction: up").train()
    # The readings all but freeze for a while, which is no incident, and teaches far too narrow a band.
    hosts.play(360, noise=np.where(np.arange(360) < 180, 0.01, 1)[:, None])
    eventually(lambda: stack.client.history("cpu")[-1].kind in ("reject", "shadow"))
    assert (outcomes(stack, 2), stack.monitor().live_version) == ([("backtest", "fail")], 1)


def test_without_evidence_it_goes_live_at_the_deadline_but_only_within_its_hours(stack):
    hour = datetime.now(UTC).hour
    policy = f"{{shadow: 10m, at: '{(hour + 5) % 24}:00', lasts: 3h}}"
    Hosts(stack.start(), f"retrain: 20m, rollout: {policy}").train().play(120)
    await_shadow(stack, 2)
    stack.clock.ahead = HOUR
    # Each of these has the modeler review the rollout.
    for _ in range(2):
        stack.restart("detector")
        stack.catch_up()
    assert (stack.client.rollout("cpu").candidate, stack.monitor().live_version) == (2, 1)
    stack.clock.ahead = 6 * HOUR
    eventually(lambda: stack.monitor().live_version == 2)
    assert ("shadow", "inconclusive") in outcomes(stack, 2)


@pytest.fixture
def today(stack):
    """Put the clock to the next noon, so that no day ends during the test, and give the number of that day."""
    stack.clock.ahead = (12 * HOUR - time.time_ns()) % DAY
    return stack.clock() // DAY


def test_a_daily_monitor_waits_for_no_shadow(stack, today):
    stack.start().apply("monitors: [{name: cpu, metric: sales, window: 1d, close: writer, min_history: 60d}]")
    days = (today + np.arange(-61, 0)) * DAY
    for number, own in enumerate((days[:-1], days[-1:]), start=1):
        values = np.random.default_rng(number).normal(100, 3, len(own))
        stack.client.write_samples({"timestamp": time_column(own), "metric": "sales", "value": values})
        eventually(lambda number=number: stack.monitor().live_version == number)
    assert outcomes(stack, 2)[:2] == [("backtest", "inconclusive"), ("shadow", "inconclusive")]
    assert stack.client.version("cpu", 2).verdicts[0].windows == 1


@pytest.mark.parametrize(("first_days", "baseline"), [((58, 60), 2), ((59, 61), 1)])
def test_a_daily_monitor_is_kept_from_a_plainly_bad_fit(stack, monkeypatch, today, first_days, baseline):
    """In the second case, the live version's training reaches into a day that is still open."""
    stack.start().apply("monitors: [{name: cpu, metric: sales, window: 1d, close: writer, min_history: 58d}]")
    days = (today + np.arange(-60, 2)) * DAY
    values = np.random.default_rng(1).normal(100, 3, len(days))
    values[59:] = 104

    def write(first, end):
        rows = {"timestamp": time_column(days[first:end]), "metric": "sales", "value": values[first:end]}
        stack.client.write_samples(rows)

    for number, span in enumerate(pairwise((0, *first_days)), start=1):
        write(*span)
        eventually(lambda number=number: stack.monitor().live_version == number)
    # As a faulty release would, in the stand-in too.
    join = versions.join_shares
    monkeypatch.setattr(LocalExecutor, "map", lambda _, work, tasks: map(work, tasks))
    monkeypatch.setattr(versions, "join_shares", lambda *parts: narrow(join(*parts), 0.01))
    stack.clock.ahead = int(days[first_days[1]]) + (DAY + HOUR if baseline == 2 else HOUR) - time.time_ns()
    write(first_days[1], first_days[1] + 1)
    eventually(lambda: len(stack.client.versions("cpu")) == 3)
    [verdict] = stack.client.version("cpu", 3).verdicts
    assert (verdict.outcome, verdict.baseline, stack.client.rollout("cpu").version) == ("fail", baseline, 2)


def test_a_live_version_cannot_hold_back_all_that_are_merely_noisier(stack, monkeypatch):
    def gate(*_):
        return Verdict(stage=STAGE_BACKTEST, outcome=OUTCOME_FAIL, grave=grave)

    hosts = Hosts(stack.start(), "retrain: 5m, rollout: {shadow: 0s}").train()
    monkeypatch.setattr(trainer, "run_gate", gate)
    for number, grave in enumerate([False] * MOST_FAILURES + [True, False], start=2):  # noqa: B007
        assert stack.client.rollout("cpu").version == 1
        hosts.play(30)
        eventually(lambda number=number: len(stack.client.versions("cpu")) == number)
    assert stack.client.history("cpu")[-1].detail == "in place of version 1, which had outlasted 4 others"
    assert stack.client.rollout("cpu").guarded


def test_one_that_takes_no_shadow_still_keeps_warm_while_it_waits_for_its_hours(stack):
    policy = f"{{shadow: 0s, at: '{(datetime.now(UTC).hour + 5) % 24}:00', lasts: 3h}}"
    hosts = Hosts(stack.start(), f"retrain: 20m, rollout: {policy}").train()
    hosts.play(120)
    await_shadow(stack, 2)
    stack.clock.ahead = 6 * HOUR
    eventually(lambda: stack.monitor().live_version == 2)


def test_a_trial_of_ones_own_holds_training_for_a_day(stack):
    hosts = Hosts(stack.start(), "retrain: 20m, rollout: {shadow: 0s}").train()
    stack.client.shadow("cpu", stack.client.train("cpu").version)
    hosts.play(120)
    assert stack.monitor().note.startswith("Scheduled training is on hold")
    stack.clock.ahead = DAY + HOUR
    eventually(lambda: stack.monitor().live_version == 3)
    assert stack.client.rollout("cpu").companion == 2


def test_a_clock_that_is_set_back_does_not_stall_training(stack):
    hosts = Hosts(stack.start("ingest", "detector", "alerter"), "min_history: 1h")
    stack.client.write_samples(hosts.rows(0, hosts.HISTORY), backfill=True)
    stack.clock.ahead = -HOUR
    stack.start("modeler").apply(f"monitors: [{hosts.monitor}]")
    eventually(lambda: stack.client.versions("cpu"))


def test_never_means_no_training_as_history_grows_either():
    spec = make_spec(retrain="never")
    assert next_training(spec, 0, None) == spec.min_history.ToNanoseconds()
    assert min(next_training(spec, oldest, (0, DAY)) for oldest in (0, -20 * DAY)) > 50 * 365 * DAY


def test_a_large_monitor_runs_two_versions_only_briefly_unless_it_asks():
    def lengths(policy, window, groups):
        return shadow_length(policy, DAY, 28 * DAY, window, groups) / HOUR, guard_length(policy, window, groups) / HOUR

    usual, asked = RolloutPolicy(), RolloutPolicy(shadow={"seconds": 7200}, guard={"seconds": 36000})
    assert lengths(usual, MINUTE, 9_999) == (6, 24)
    assert [lengths(usual, window, 10_000) for window in (MINUTE, HOUR)] == [(1, 2), (6, 12)]
    assert lengths(asked, MINUTE, 10_000) == (2, 10)


@pytest.mark.parametrize(
    ("keys", "allowed", "refused"),
    [
        ({}, ["2026-10-25T23:30"], []),
        ({"days": ["Sun"]}, ["2026-10-25T00:00", "2026-10-25T23:30"], ["2026-10-24T23:59", "2026-10-26T00:00"]),
        (
            {"days": ["fri"], "at": "22:00", "lasts": {"seconds": 4 * 3600}},
            ["2026-10-23T22:00", "2026-10-24T01:59"],
            ["2026-10-23T21:59", "2026-10-24T02:00", "2026-10-22T23:00"],
        ),
    ],
)
def test_hours_of_promotion_follow_the_local_clock(keys, allowed, refused):
    zone, policy = "Europe/Berlin", RolloutPolicy(**keys)
    assert [when for when in allowed + refused if may_promote(policy, zone, parse_time(when, zone))] == allowed
