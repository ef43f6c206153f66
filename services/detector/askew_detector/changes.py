"""Changes of what the engine runs, and the record from which a restart repeats them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from askew.data.wire import unpack_columns
from askew.engine import Engine, Judge
from askew.engine.companion import Companion
from askew.v1.finding_pb2 import Finding
from askew.v1.modeler_pb2 import Deployment
from askew.v1.storage_pb2 import Activation, RuleCheckpoint
from askew_detector.versions import make_rule_companion, rule_for

if TYPE_CHECKING:
    from askew.engine.rule_companion import RuleCompanion
    from askew.rules.rule import Rule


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
