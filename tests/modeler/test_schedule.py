"""The way of a scheduled version: backtest, shadow, promotion."""

import time
from datetime import UTC, datetime

import numpy as np
import pytest

from askew.data.tables import time_column
from askew.data.time import DAY, HOUR, parse_time
from askew.specs.rollouts import may_promote
from askew.v1.rollout_pb2 import RolloutPolicy
from askew_modeler import trainer
from tests.support.hosts import Hosts, narrow
from tests.support.stack import eventually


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


def test_a_daily_monitor_waits_for_no_shadow(stack):
    stack.start().apply("monitors: [{name: cpu, metric: sales, window: 1d, close: writer, min_history: 60d}]")
    days = (time.time_ns() // DAY + np.arange(-61, 0)) * DAY
    for number, own in enumerate((days[:-1], days[-1:]), start=1):
        values = np.random.default_rng(number).normal(100, 3, len(own))
        stack.client.write_samples({"timestamp": time_column(own), "metric": "sales", "value": values})
        eventually(lambda number=number: stack.monitor().live_version == number)
    assert outcomes(stack, 2)[:2] == [("backtest", "inconclusive"), ("shadow", "inconclusive")]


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
