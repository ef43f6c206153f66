"""Runs monitors and rules over a log. Its output depends only on the batches, and on where versions changed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from askew.data.time import SECOND, format_duration
from askew.engine.hearing import Unheard
from askew.engine.judge import Judge
from askew.engine.leads import Leads
from askew.engine.monitor import Monitor
from askew.engine.scores import Scores
from askew.errors import InvalidInput, NotFound, NotReady, suggest
from askew.specs.differences import same_windows
from askew.v1.detector_pb2 import MonitorStatus
from askew.v1.finding_pb2 import Finding, Judgement
from askew.v1.modeler_pb2 import Deployment
from askew.v1.rollout_pb2 import Evidence
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, lag_count
from askew.windows.groups import key_of

if TYPE_CHECKING:
    from askew.engine.rule_companion import RuleCompanion
    from askew.engine.rules import Matched, Rules
    from askew.rules.rule import Rule
    from askew.windows.shard import Shard


class Engine:
    def __init__(
        self,
        now: int = 0,
        monitors: Mapping[str, Monitor] | None = None,
        leads: Leads | None = None,
        shard: "Shard | None" = None,
    ) -> None:
        """Of the monitor or rule that `shard` names, it runs only that part."""
        self.now, self.leads, self._shard = now, leads or Leads(), shard
        self.monitors = dict(monitors or {})
        for name, monitor in self.monitors.items():
            monitor.shard = self._shard_of(name)
        self._readers: dict[bool, dict[str, list[str]]] | None = None
        self._rules: Rules | None = None

    @property
    def rules(self) -> Mapping[str, "Rule"]:
        return self._rules.running if self._rules else {}

    @property
    def rule_companions(self) -> Mapping[str, "RuleCompanion"]:
        return self._rules.companions if self._rules else {}

    @property
    def rule_versions(self) -> list["Rule"]:
        """The live rules and their companions."""
        return list(self._rules.every_version()) if self._rules else []

    @property
    def streams(self) -> Collection[str]:
        """The streams whose events it needs."""
        return {*self._readers_of(streams=True), *(stream for rule in self.rule_versions for stream in rule.streams)}

    @property
    def readers(self) -> Mapping[str, list[str]]:
        """The names of the monitors that read each metric."""
        return self._readers_of(streams=False)

    def _readers_of(self, *, streams: bool) -> Mapping[str, list[str]]:
        if self._readers is None:
            self._readers = {False: {}, True: {}}
            for name, monitor in self.monitors.items():
                for one in monitor.windower.inputs:
                    self._readers[one.source.is_stream].setdefault(one.source.name, []).append(name)
        return self._readers[streams]

    def deploy(self, judge: Judge) -> list[Finding]:
        """Start a monitor, or put a version in force. A spec that makes other windows starts afresh."""
        running = self.monitors.get(judge.spec.name)
        if running and same_windows(running.spec, judge.spec):
            running.take_over(judge)
            return []
        ended = self.remove(judge.spec.name)
        monitor = self.monitors[judge.spec.name] = Monitor([judge])
        monitor.shard = self._shard_of(judge.spec.name)
        return ended

    def confine(self, offset: int, shards_before: int) -> None:
        """A larger shard saved the state. Forget what is now another's, and leave the counts to the old half."""
        assert self._shard
        name, is_new = self._shard.name, self._shard.number >= shards_before
        if name in self.monitors:
            self.monitors[name].confine(keeps_counts=not is_new)
        for rule in self.rule_versions:
            if rule.spec.name == name:
                # Otherwise the others' actors stay until they expire, and their matches are dropped.
                if not rule.plan.has_chains:
                    rule.begin_warming(offset, self.now)
                if is_new:
                    rule.tally.keep_shared()
        if is_new and name in self.rule_companions:
            self.rule_companions[name].forget_counts()

    def _shard_of(self, name: str) -> "Shard | None":
        return self._shard if self._shard and self._shard.name == name else None

    def running_judge(self, deployment: Deployment) -> Judge | None:
        """Find a version among those that judge every window. Given another role, it keeps what it has learned."""
        if not (monitor := self.monitors.get(deployment.spec.name)):
            return None
        judges = (monitor.judges[-1], monitor.companion.judge) if monitor.companion else monitor.judges[-1:]
        return next((judge for judge in judges if judge.deployment == deployment), None)

    def running_rule(self, deployment: RuleDeployment) -> "Rule | None":
        return next((rule for rule in self.rule_versions if rule.deployment == deployment), None)

    def remove(self, name: str) -> list[Finding]:
        self._readers = None
        return self.monitors.pop(name).withdraw(self.now) if name in self.monitors else []

    def change_rules(
        self,
        added: Collection["Rule"],
        removed: Collection[str] = (),
        companions: "Mapping[str, RuleCompanion | None] | None" = None,
        *,
        after_offset: int | None = None,
    ) -> list[Finding]:
        """Put versions of rules in force, and beside them. One that replaces another takes over its clock.

        Given the place in the log, those that have no memory up to it wait for `finish_warming`.
        """
        if not (added or removed or companions):
            return []
        # Polars is loaded only where there are rules.
        from askew.engine.rules import Rules

        self._rules = self._rules or Rules()
        for rule in (*added, *(one.rule for one in (companions or {}).values() if one)):
            rule.plan.shard = self._shard_of(rule.spec.name)
        return self._rules.change(added, removed, companions or {}, after_offset, self.now)

    def evidence(self) -> dict[str, Evidence]:
        """Say what each companion has shown so far."""
        shown = {name: one.companion.witness.evidence() for name, one in self.monitors.items() if one.companion}
        return shown | {name: companion.evidence() for name, companion in self.rule_companions.items()}

    def step(
        self,
        batch: Batch,
        keep: Callable[[Scores], object],
        matched: "Matched | None" = None,
        unheard: Unheard | None = None,
        unheard_matches: "Matched | None" = None,
    ) -> list[Finding]:
        """Scores go to `keep` a piece at a time, since one batch can close more windows than fit in memory.

        Matches go to `matched` as columns. Without it they are returned among the findings. What a shadow finds goes
        to `unheard` or `unheard_matches`, and nowhere else.
        """
        # Wall time visits every group, so it has its say only once a second.
        tick = batch.after_downtime or batch.now // SECOND > self.now // SECOND
        self.now = batch.now
        names = self._awake(batch) if tick else self._concerned(batch)
        found = [finding for name in names for finding in self.monitors[name].step(batch, keep, unheard, tick=tick)]
        if found:
            self.leads.add_to(found, {finding.name: self.monitors[finding.name].spec for finding in found})
        if self._rules:
            return found + self._rules.step_after(self.monitors, found, batch, matched, unheard_matches, tick=tick)
        return found

    def monitor(self, name: str) -> Monitor:
        if name not in self.monitors:
            raise NotFound(f"There is no monitor {name!r}. {suggest(name, sorted(self.monitors))}")
        return self.monitors[name]

    def monitor_statuses(self) -> list[MonitorStatus]:
        statuses = []
        for monitor in self.monitors.values():
            statuses.append(status := monitor.status())
            for reader in filter(None, (one.reader for one in monitor.windower.inputs)):
                status.missing.update(reader.missing | Counter(status.missing))
                status.mistyped.update(reader.mistyped | Counter(status.mistyped))
        return statuses

    def appraise(
        self, name: str, labels: Mapping[str, str], time: int, drivers: Mapping[str, list[float]], value: float | None
    ) -> tuple[Judgement, int]:
        """Say what the version in force expects of a window, and which version that is."""
        monitor = self.monitor(name)
        judge, spec = monitor.judges[-1], monitor.spec
        if not judge.deployment.version:
            raise NotReady(f"{name} has no version yet. `askew status` says what it lacks.")
        for label in labels:
            if label not in spec.by:
                raise InvalidInput(f"{name} is not grouped by {label!r}. {suggest(label, spec.by)}")
        member = judge.members.get(key := key_of(spec.by, labels))
        if member is None or (monitor.shard and not monitor.shard.has([key])[0]):
            raise NotFound(
                f"Version {judge.deployment.version} of {name} knows no group {dict(labels)}. Give a value for each of "
                f"{list(spec.by)}; a new group is learned at the next training."
            )
        if value is not None and not np.isfinite(value):
            raise InvalidInput(f"The value is {value}. Pass a finite number, or none to ask only what is expected.")
        readings = np.array(list(_lagged(spec, drivers))).reshape(len(spec.drivers), lag_count(spec))
        judgement = judge.appraise(member, monitor.windower.grid.window_at(time), value or 0.0, readings)
        if value is None:
            for field in ("value", "score", "anomaly_probability", "is_anomaly"):
                judgement.ClearField(field)
        return judgement, judge.deployment.version

    def _awake(self, batch: Batch) -> Collection[str]:
        if batch.after_downtime:
            return self.monitors
        concerned = self._concerned(batch)
        return [name for name, monitor in self.monitors.items() if name in concerned or not monitor.rests(batch.now)]

    def _concerned(self, batch: Batch) -> dict[str, None]:
        metrics = (*batch.metrics, *batch.complete_metrics)
        names = [name for metric in metrics for name in self.readers.get(metric, ())]
        for stream in (*batch.streams, *batch.complete_streams):
            names += self._readers_of(streams=True).get(stream, ())
        return dict.fromkeys(names)


def _lagged(spec: MonitorSpec, drivers: Mapping[str, list[float]]) -> Iterator[list[float]]:
    names = [driver.metric for driver in spec.drivers]
    for name, values in drivers.items():
        if name not in names:
            raise InvalidInput(f"{spec.name} has no driver {name!r}. {suggest(name, names)}")
        if not np.isfinite(values).all():
            window = format_duration(spec.window.ToNanoseconds())
            raise InvalidInput(
                f"{name} holds NaN or infinity. Give a number for each {window} window, or leave it out."
            )
    for name in names:
        values = drivers.get(name) or [np.nan]
        yield [values[max(len(values) - 1 - lag, 0)] for lag in range(lag_count(spec))]
