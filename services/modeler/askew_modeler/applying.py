"""What a new askew.yml does to the monitors and rules, and to their rollouts."""

import hashlib
from collections.abc import Sequence

from askew.specs import complete_monitors, complete_rules
from askew.specs.differences import differences
from askew.specs.monitors import is_trained
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import ApplyMonitorsResponse, VersionInfo
from askew.v1.rollout_pb2 import CHANGE_KIND_APPLY
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.compatibility import checked_rules
from askew_modeler.records import Records
from askew_modeler.rollouts import Steps


class Application:
    """Each spec is set against the one applied last, so applying a file again undoes no rollback."""

    def __init__(self, records: Records, monitors: Sequence[MonitorSpec], rules: Sequence[RuleSpec]) -> None:
        self._records, self.changes = records, ApplyMonitorsResponse()
        self._specs = complete_monitors(monitors)
        self._rules = complete_rules(rules, self._specs)
        old_specs, old_rules = records.specs(), records.rules()
        # A rule that the detector refused is offered again.
        for name, rollout in records.rollouts().items():
            if rollout.refused and name in old_rules and rollout.version:
                old_rules[name] = records.version(name, rollout.version).rule
            elif rollout.refused and name in old_rules:
                del old_rules[name]
        self._details = {spec.name: self._sort(old_specs.get(spec.name), spec) for spec in self._specs}
        self._details |= {rule.name: self._sort(old_rules.get(rule.name), rule) for rule in self._rules}
        self.changes.removed.extend(sorted(old_specs.keys() - {spec.name for spec in self._specs}))
        self.changes.removed.extend(sorted(records.rules().keys() - {rule.name for rule in self._rules}))

    def carry_out(self, actor: str) -> None:
        records = self._records
        records.replace_specs(self._specs, self._rules)
        for name in self.changes.removed:
            Steps(records, name).abandon()
            records.note(name, actor, CHANGE_KIND_APPLY, 0, "removed")
        for spec in self._specs:
            if detail := self._details[spec.name]:
                records.note(spec.name, actor, CHANGE_KIND_APPLY, self._change_monitor(spec), detail)
        for rule in self._rules:
            if detail := self._details[rule.name]:
                records.note(rule.name, actor, CHANGE_KIND_APPLY, self._change_rule(rule), detail)
        # Some may be other versions than the file's.
        checked_rules(records, ())

    def _change_monitor(self, spec: MonitorSpec) -> int:
        steps = Steps(self._records, spec.name)
        if not is_trained(spec):
            steps.abandon()
        elif running := next((info for info in self._running(steps) if info.spec == spec), None):
            steps.follow_file(running)
            return running.version
        else:
            steps.spec_changed()
        return 0

    def _change_rule(self, rule: RuleSpec) -> int:
        steps = Steps(self._records, rule.name)
        if not (info := next((one for one in self._running(steps) if one.rule == rule), None)):
            self._records.add_version(info := rule_version(rule))
        steps.follow_file(info)
        steps.prune()
        return info.version

    def _running(self, steps: Steps) -> list[VersionInfo]:
        numbers = filter(None, (steps.rollout.version, steps.rollout.companion))
        return [self._records.version(steps.rollout.monitor, number) for number in numbers]

    def _sort(self, old: MonitorSpec | RuleSpec | None, new: MonitorSpec | RuleSpec) -> str:
        """List it in `changes`, and say what has changed, if anything."""
        changes = self.changes
        (changes.added if old is None else changes.unchanged if old == new else changes.changed).append(new.name)
        if old is None or old == new:
            return "added" * (old is None)
        return f"changed {', '.join(differences(old, new))}"


def rule_version(rule: RuleSpec) -> VersionInfo:
    sha256 = hashlib.sha256(rule.SerializeToString(deterministic=True)).hexdigest()
    return VersionInfo(monitor=rule.name, state=pb.VERSION_STATE_CANDIDATE, sha256=sha256, summary="rule", rule=rule)
