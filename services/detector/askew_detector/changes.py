"""Changes of what the engine runs: versions made ready, and the record from which a restart repeats the change."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from google.protobuf.message import DecodeError

from askew.data.wire import unpack_columns
from askew.engine import Engine, Judge
from askew.engine.companion import Companion
from askew.engine.warm import warm_up_rules
from askew.errors import InvalidInput
from askew.specs import complete_monitor
from askew.v1.finding_pb2 import Finding
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment, RuleCompanionDeployment
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.storage_pb2 import Activation, RuleCheckpoint
from askew.windows.warm import rehearse

if TYPE_CHECKING:
    from askew.engine.rule_companion import RuleCompanion
    from askew.rules.rule import Rule


def make_judge(deployment: Deployment, version: bytes) -> Judge:
    rehearse(complete_monitor(deployment.spec))
    if not deployment.version:
        return Judge(deployment)
    if hashlib.sha256(version).hexdigest() != deployment.sha256:
        raise InvalidInput("The version's bytes do not match its hash. Train the monitor again.")
    try:
        judge = Judge(deployment, ModelVersion.FromString(version))
    except DecodeError:
        raise InvalidInput("The version's bytes are not a version. Train the monitor again.") from None
    judge.warm_up()
    return judge


def make_rule(deployment: RuleDeployment) -> "Rule":
    from askew.rules.rule import Rule

    known = RuleDeployment.FromString(deployment.SerializeToString())
    known.DiscardUnknownFields()
    if known.ByteSize() != deployment.ByteSize():
        raise InvalidInput("The rule has keys that this detector does not know. Upgrade it, then apply the rule again.")
    warm_up_rules()
    return Rule(deployment)


def rule_for(engine: Engine, deployment: RuleDeployment) -> "Rule":
    """One that runs already keeps what it has learned."""
    return engine.running_rule(deployment) or make_rule(deployment)


def make_rule_companion(deployment: RuleCompanionDeployment, rule: "Rule") -> "RuleCompanion":
    from askew.engine.rule_companion import RuleCompanion

    return RuleCompanion(deployment, rule)


@dataclass
class Change:
    """All that is to take effect at one place in the log, ready to run."""

    judges: list[Judge] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    companions: list[Companion] = field(default_factory=list)
    unaccompanied: list[str] = field(default_factory=list)
    rules: list["Rule"] = field(default_factory=list)
    removed_rules: list[str] = field(default_factory=list)
    # None ends a rule's companion.
    rule_companions: dict[str, "RuleCompanion | None"] = field(default_factory=dict)
    # What rules have learned from stored history.
    warmed: list[RuleCheckpoint] = field(default_factory=list)
    # By hash, the bytes of the versions that are not running yet.
    versions: dict[str, bytes] = field(default_factory=dict)

    def record(self) -> Activation:
        return Activation(
            deployments=[judge.deployment for judge in self.judges],
            removed=self.removed,
            companions=[companion.deployment for companion in self.companions],
            unaccompanied=self.unaccompanied,
            rules=[rule.deployment for rule in self.rules],
            removed_rules=self.removed_rules,
            rule_companions=[one.deployment for one in self.rule_companions.values() if one],
            unaccompanied_rules=[name for name, one in self.rule_companions.items() if not one],
            warmed=self.warmed,
        )

    @classmethod
    def recorded(cls, activation: Activation, engine: Engine, stored_judge: Callable[[Deployment], Judge]) -> Self:
        def judge_for(deployment: Deployment) -> Judge:
            return engine.running_judge(deployment) or stored_judge(deployment)

        companions: dict[str, RuleCompanion | None] = dict.fromkeys(activation.unaccompanied_rules)
        for one in activation.rule_companions:
            companions[one.deployment.spec.name] = make_rule_companion(one, rule_for(engine, one.deployment))
        return cls(
            judges=list(map(judge_for, activation.deployments)),
            removed=list(activation.removed),
            companions=[Companion(one, judge_for(one.deployment)) for one in activation.companions],
            unaccompanied=list(activation.unaccompanied),
            rules=[rule_for(engine, deployment) for deployment in activation.rules],
            removed_rules=list(activation.removed_rules),
            rule_companions=companions,
            warmed=list(activation.warmed),
        )

    def apply(self, engine: Engine, after_offset: int) -> list[Finding]:
        """Return the ends of the incidents that nothing watches any more."""
        ended = [finding for name in self.removed for finding in engine.remove(name)]
        for judge in self.judges:
            ended += engine.deploy(judge)
        for name in self.unaccompanied:
            engine.monitor(name).accompany(None)
        for companion in self.companions:
            engine.monitor(companion.judge.spec.name).accompany(companion)
        ended += engine.change_rules(self.rules, self.removed_rules, self.rule_companions, after_offset=after_offset)
        for part in self.warmed:
            rule_for(engine, part.deployment).finish_warming(unpack_columns(part.state))
        return ended
