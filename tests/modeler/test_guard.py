"""A version that floods is withdrawn, and an outage withdraws nothing."""

import numpy as np
import pytest

from askew.data.time import DAY, HOUR
from askew_modeler import trainer
from tests.support.hosts import Hosts, narrow
from tests.support.stack import eventually


@pytest.fixture
def hosts(stack, slack):
    routing = f"receivers: [{{name: chat, slack: {{webhook_url: '{slack.url}'}}}}]\n"
    return Hosts(stack.start()).train(routing + "routes: [{to: chat, group_wait: 0s, match: {names: askew}}]")


def test_a_bad_model_is_withdrawn_under_load_and_the_owner_is_told(stack, hosts, slack):
    client = stack.client
    client.promote("cpu", hosts.import_narrowed(0.05))
    hosts.play(5)
    stack.restart("modeler", "detector")
    while not client.rollout("cpu").withdrawal:
        hosts.play(1)
        stack.catch_up()
    eventually(lambda: stack.monitor().live_version == 1)
    hosts.play(30)
    stack.catch_up()
    assert stack.detector_status().monitors[0].open_incidents == 0
    assert stack.scores()["status"].to_list() == ["scored"] * (hosts.window - hosts.HISTORY) * hosts.COUNT
    [verdict] = client.version("cpu", 2).verdicts
    assert (verdict.stage, verdict.outcome, verdict.baseline_incidents) == ("guard", "fail", 0)
    assert verdict.incidents >= verdict.unexplained > hosts.COUNT / 8
    last, rollout = client.history("cpu")[-1], client.rollout("cpu")
    assert (last.actor, last.kind, last.version) == ("askew", "rollback", 1)
    assert (rollout.companion, rollout.earlier, rollout.held_until, rollout.verdicts) == (None, [], None, [verdict])
    stack.servicers["alerter"].watch.check()
    eventually(lambda: "Version 2 of cpu was rolled back, and version 1 is in force" in str(slack.messages))

    client.promote("cpu", 2, guard=False)
    stack.servicers["alerter"].watch.check()
    eventually(lambda: "The rollout of cpu has moved on" in str(slack.messages))
    hosts.play(30)
    assert (hosts.verdict().outcome, client.rollout("cpu").version) == ("fail", 2)


def test_an_outage_that_the_new_version_sees_sooner_and_in_more_groups_withdraws_nothing(stack, hosts):
    stack.client.promote("cpu", hosts.import_narrowed(0.8))
    hosts.play(20)
    # It creeps up, and hits some hosts so lightly that only the keener version notices.
    depths = np.linspace(0.5, 8, hosts.COUNT)
    for share in (*np.linspace(0, 1, 8), 0, 0):
        hosts.play(6, share * depths)
        assert hosts.verdict().outcome != "fail"
    hosts.play(250)
    verdict = hosts.verdict()
    assert verdict.incidents > verdict.baseline_incidents > hosts.COUNT / 2
    assert (verdict.outcome, stack.client.rollout("cpu").version) == ("pass", 2)


def test_an_outage_in_groups_that_only_the_new_version_was_trained_on_withdraws_nothing(stack):
    hosts, client = Hosts(stack.start(), "min_history: 1h, retrain: never"), stack.client
    stack.apply(f"monitors: [{hosts.monitor}]")
    client.write_samples(hosts.rows(0, hosts.HISTORY).filter(host="h00"), backfill=True)
    eventually(lambda: stack.monitor().live_version)
    hosts.play(200)
    client.promote("cpu", client.train("cpu").version)
    # Too slight for the online baseline.
    hosts.play(30, 6.5 * (np.arange(hosts.COUNT) > 0), noise=0.3)
    assert (hosts.verdict().windows, client.rollout("cpu").version) == (30, 2)
    assert stack.detector_status().monitors[0].open_incidents > hosts.COUNT / 2


def test_an_applied_change_of_model_that_floods_is_withdrawn_and_must_then_pass_its_trials(stack, monkeypatch):
    hosts, client, join = Hosts(stack.start(), "retrain: 20m").train(), stack.client, trainer.join_shares
    monkeypatch.setattr(trainer, "join_shares", lambda *parts: narrow(join(*parts), 0.05))
    stack.apply(f"monitors: [{hosts.monitor.replace('retrain', 'history: 1h, min_history: 1h, retrain')}]")
    eventually(lambda: stack.monitor().live_version == 2)
    hosts.play(30)
    eventually(lambda: stack.monitor().live_version == 1)
    assert (stack.monitor().note, len(client.jobs())) == (
        "Version 1 differs from the monitor that was applied last.",
        2,
    )
    hosts.play(90)
    rollout = eventually(lambda: (one := client.rollout("cpu")).candidate and one)
    assert (rollout.version, rollout.role, rollout.verdicts[0].stage) == (1, "shadow", "backtest")


def test_an_applied_limit_stands_and_once_rolled_back_no_training_brings_it_back_untried(stack):
    hosts, client = Hosts(stack.start()).train(), stack.client
    stack.apply(f"monitors: [{hosts.monitor.replace('close', 'above: 40, min_history: 1h, close')}]")
    eventually(lambda: stack.monitor().live_version == 2)
    hosts.play(30)
    assert (hosts.verdict().outcome, client.rollout("cpu").version, client.rollout("cpu").companion) == ("fail", 2, 1)
    client.rollback("cpu")
    client.mark(next(client.findings()).incident, "false")
    assert client.follow_job(client.jobs()[0].id).state == "candidate"
    stack.clock.ahead = DAY + HOUR
    eventually(lambda: client.history("cpu")[-1].version == 4)
    assert (client.train("cpu").state, client.rollout("cpu").version) == ("candidate", 1)


def test_a_flood_ends_a_canary_and_only_fails_a_shadow(stack, hosts):
    bad = hosts.import_narrowed(0.05)
    stack.client.shadow("cpu", bad)
    hosts.play(30)
    assert (hosts.verdict().outcome, stack.client.rollout("cpu").role) == ("fail", "shadow")
    assert len(stack.client.compare("cpu").gained) == hosts.COUNT
    stack.client.canary("cpu", bad, 0.2)
    hosts.play(30)
    assert eventually(lambda: stack.client.rollout("cpu").withdrawal).stage == "canary"
    assert [version.state for version in stack.client.versions("cpu")] == ["live", "candidate"]


def test_marked_incidents_give_precision_and_recall_and_a_missed_one_fails_a_shadow(stack, hosts):
    client = stack.client
    blind = client.train("cpu", options={"direction": "up"}).version
    client.shadow("cpu", blind)
    for host, step in ((0, 30), (1, -30), (2, 30)):
        hosts.play(3, step * (np.arange(hosts.COUNT) == host))
        hosts.play(17)
    stack.catch_up()
    opened = {one.labels["host"]: one.incident for one in client.findings() if one.kind == "opened"}
    for host, kind in {"h00": "real", "h01": "real", "h02": "false"}.items():
        client.mark(opened[host], kind)
    eventually(lambda: all(job.ended for job in client.jobs()))

    def measured():
        found = client.version("cpu", blind).verdicts[0]
        return found.accuracy and found.accuracy.marked_false and found.outcome == "fail" and found

    verdict, backtest = eventually(measured), client.backtest("cpu", blind, since=hosts.time(hosts.HISTORY))
    assert "It found 1 of those marked real, against 2." in verdict.reason
    for figures in (verdict, backtest):
        assert (figures.accuracy.precision, figures.accuracy.recall) == (1 / 2, 1 / 2)
        assert (figures.baseline_accuracy.precision, figures.baseline_accuracy.recall) == (2 / 3, 1)
