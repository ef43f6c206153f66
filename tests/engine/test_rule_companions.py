"""Whatever steps a rule's versions take, and whenever they finish reading history, each match is told once."""

import random

import numpy as np
import pytest

from askew.engine.rule_companion import RuleCompanion
from askew.rules.rule import Rule
from askew.rules.warming import Stored, warm
from askew.specs.rules import Source
from askew.v1.modeler_pb2 import RuleCompanionDeployment
from askew.v1.rollout_pb2 import COMPANION_ROLE_CANARY, COMPANION_ROLE_SHADOW, COMPANION_ROLE_STANDBY
from askew.v1.rule_pb2 import RuleDeployment
from tests.support.events import Player, events_of

RULE = {
    "by": "u",
    "within": "20s",
    "lateness": "2s",
    "sequence": ["k = 'a'", "k = 'b'", {"absent": "k = 'c'", "for": "3s"}],
}
RULE["after_match"] = "keep"


class Rollouts(Player):
    def __init__(self, chance):
        super().__init__(RULE)
        self._chance, self._log, self._versions = chance, [], 1

    def write(self, rows):
        self._log.append(rows)
        self.send(rows, offset=len(self._log))
        for rule in self.engine.rule_versions:
            if rule.is_warming and self._chance.random() < 0.4:
                self.finish_warming(rule)

    def finish_warming(self, rule):
        history = (
            Stored(events_of(rows), np.full(len(rows), offset), np.zeros(len(rows), np.bool_))
            for offset, rows in enumerate(self._log[: rule.progress.warming_through], start=1)
        )
        rule.finish_warming(warm(rule.plan, rule.progress, {Source("s"): history}))

    def step(self):
        live, beside = self.engine.rules["r"], self.engine.rule_companions.get("r")
        self._versions += 1
        new = Rule(RuleDeployment(spec=live.spec, version=self._versions))
        other = beside.rule if beside and self._chance.random() < 0.8 else new

        def company(rule, role, share=0):
            return RuleCompanion(RuleCompanionDeployment(deployment=rule.deployment, role=role, share=share), rule)

        added, companion = self._chance.choice(
            [
                ([], company(other, COMPANION_ROLE_SHADOW)),
                ([], company(other, COMPANION_ROLE_CANARY, 0.5)),
                ([other], company(live, COMPANION_ROLE_STANDBY)),
                ([other], None),
                ([], None),
            ]
        )
        self.engine.change_rules(added, (), {"r": companion}, after_offset=len(self._log))


@pytest.mark.parametrize("seed", range(4))
def test_versions_of_one_spec_tell_what_one_alone_would(seed):
    chance = random.Random(seed)
    alone, changing = Player(RULE), Rollouts(chance)
    for second in range(150):
        rows = [
            {"t": second + part / 4, "u": chance.choice("pqrstu"), "k": chance.choice("aabbc")} for part in range(4)
        ]
        alone.send(rows)
        changing.write(rows)
        if second > 3 and chance.random() < 0.2:
            changing.step()
    for rule in changing.engine.rule_versions:
        if rule.is_warming:
            changing.finish_warming(rule)
    for player in (alone, changing):
        player.send(until=200, now=200)
    assert sorted(changing.spans()) == sorted(alone.spans())
    assert len({one.version for one in changing.findings}) > 3
