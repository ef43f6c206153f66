"""The engine's place in the log, and everything that must be durable for a restart to repeat it exactly."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from askew.data.arrays import Array
from askew.data.wire import pack_columns, unpack_columns
from askew.engine import Engine, Judge
from askew.engine.companion import Companion
from askew.engine.leads import Leads
from askew.engine.monitor import Monitor
from askew.engine.warm import warm_up_rules
from askew.errors import InvalidInput, TooNew
from askew.specs import complete_monitor
from askew.v1.finding_pb2 import Finding
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment, RuleCompanionDeployment, SyncDeploymentsRequest
from askew.v1.rule_pb2 import RuleDeployment
from askew.v1.storage_pb2 import Activation, Checkpoint, MonitorCheckpoint, RuleCheckpoint
from askew.windows import Batch
from askew.windows.warm import rehearse
from askew_detector.arrivals import Arrival
from askew_detector.checkpoints import Checkpoints
from askew_detector.findings import FindingStore
from askew_detector.scores import ScoreStore

if TYPE_CHECKING:
    from askew.engine.rule_companion import RuleCompanion
    from askew.rules.matches import Matches
    from askew.rules.rule import Rule
    from askew.windows.shard import Shard

CHECKPOINT_FORMAT = 1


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
    # By hash, the bytes of the versions that are not running yet.
    versions: dict[str, bytes] = field(default_factory=dict)


class Pipeline:
    """Hold `lock` to look at the engine."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        findings: FindingStore,
        unheard: FindingStore,
        scores: ScoreStore,
        shard: "Shard | None" = None,
    ) -> None:
        self._checkpoints, self._findings, self._scores = checkpoints, findings, scores
        self._unheard, self._shard = unheard, shard
        self.lock = threading.Lock()
        # Held for each long write to the checkpoints, and taken before `lock`, so that scoring never waits for one.
        self._storing = threading.Lock()
        # Made by the engine, and not yet stored because the disk failed. Nothing moves on until they are.
        self._unstored: list[Finding | Matches] = []
        self._unstored_unheard: list[Finding | Matches] = []
        saved, activations = checkpoints.load()
        self.is_new = saved is None and not activations
        saved = Checkpoint() if saved is None else saved
        if saved.format > CHECKPOINT_FORMAT:
            raise TooNew("The checkpoint", saved.format, CHECKPOINT_FORMAT)
        self.offset, self.log_store_id, self._activation = saved.offset, saved.log_store_id, saved.activation
        # What the scores of the last entry are filed under.
        self.position = saved.position
        monitors = [self._restored_monitor(part) for part in saved.monitors]
        self.engine = Engine(
            saved.now_unix_nano, {monitor.spec.name: monitor for monitor in monitors}, self._leads(saved), shard
        )
        self._restore_rules(saved.rules)
        if shard and shard.count > max(saved.shards, 1):
            self.engine.confine(self.offset, max(saved.shards, 1))
        # The last offset whose findings are stored, and its time. Reading it needs no lock.
        self.progress = self.offset, self.engine.now
        self.has_cold_rules = threading.Event()
        self._to_repeat = deque(activations)
        # The last run's results reach this far. A version that took effect sooner could contradict them.
        self._replay_until = max(
            *(store.last_log_offset for store in (findings, unheard, scores)),
            *(one.after_offset for one in activations),
        )
        self.replayed = threading.Event()
        self._note_cold_rules()
        self._repeat_activations()

    def take(self, arrival: Arrival) -> None:
        with self.lock:
            self._store_results()
            if (batch := self._batch_of(arrival)) is None:
                return
            matches: list[Matches] = []
            self.position = self._position_of(batch)
            keep = self._scores.keeper(self.position, batch.now)
            unheard = self._unstored_unheard
            self._unstored += self.engine.step(batch, keep, matches.append, unheard.extend, unheard.append)
            self._unstored += matches
            self._note_cold_rules()
            self.offset = batch.offset
            if not self.replayed.is_set():
                self._repeat_activations()
            self._store_findings()

    def store_results(self) -> None:
        """Raise Unavailable for as long as a failing disk keeps the next entry from being taken."""
        with self.lock:
            self._store_results()

    def activate(self, change: Change) -> None:
        """Change what runs from the next entry on. Wait for `replayed` first."""
        activation = Activation(
            deployments=[judge.deployment for judge in change.judges],
            removed=change.removed,
            rules=[rule.deployment for rule in change.rules],
            removed_rules=change.removed_rules,
            companions=[companion.deployment for companion in change.companions],
            unaccompanied=change.unaccompanied,
            rule_companions=[one.deployment for one in change.rule_companions.values() if one],
            unaccompanied_rules=[name for name, one in change.rule_companions.items() if not one],
        )
        with self._storing:
            if change.versions:
                self._checkpoints.keep(change.versions)
            with self.lock:
                self._commit(activation, change)

    def finish_warming(self, rule: "Rule", state: Mapping[str, Array], is_wanted: Callable[[], bool]) -> None:
        """History may have changed by the time of a replay, so what was learned from it is committed too."""
        activation = Activation()
        pack_columns(state, into=activation.warmed.add(deployment=rule.deployment).state)
        with self._storing, self.lock:
            if is_wanted():
                self._commit(activation, Change())

    def report(self) -> SyncDeploymentsRequest:
        """Say what runs, and what the companions have shown."""
        with self.lock:
            engine, monitors = self.engine, self.engine.monitors.values()
            return SyncDeploymentsRequest(
                running=[monitor.judges[-1].deployment for monitor in monitors],
                running_companions=[monitor.companion.deployment for monitor in monitors if monitor.companion],
                running_rules=[rule.deployment for rule in engine.rules.values()],
                running_rule_companions=[companion.deployment for companion in engine.rule_companions.values()],
                evidence=engine.evidence(),
            )

    def checkpoint(self) -> int:
        """Save the state, holding up scoring only while it is copied. Return the offset that it belongs to."""
        with self.lock:
            self._store_findings()
            checkpoint = Checkpoint(
                format=CHECKPOINT_FORMAT,
                log_store_id=self.log_store_id,
                offset=self.offset,
                position=self.position,
                shards=self._shard.count if self._shard else 0,
                activation=self._activation,
                now_unix_nano=self.engine.now,
                leads=self.engine.leads.save(),
            )
            copies = [(_versions_of(one), one.save()) for one in self.engine.monitors.values()]
            rule_copies = [self._copy_of(rule) for rule in self.engine.rules.values()]
        self._scores.flush(checkpoint.position, checkpoint.now_unix_nano)
        while copies:
            versions, state = copies.pop(0)
            checkpoint.monitors.append(versions)
            pack_columns(state, into=checkpoint.monitors[-1].state)
        for versions_of_rule, state in rule_copies:
            checkpoint.rules.append(versions_of_rule)
            packed = checkpoint.rules[-1].state
            # A rule's state can be large, so each part of the copy goes once it is packed.
            while state:
                pack_columns(dict([state.popitem()]), into=packed)
        with self._storing:
            self._checkpoints.save(checkpoint)
        return checkpoint.offset

    def _leads(self, saved: Checkpoint) -> Leads:
        return Leads(saved.leads)

    def _batch_of(self, arrival: Arrival) -> Batch | None:
        return arrival.batch_for(self.engine)

    def _position_of(self, batch: Batch) -> int:
        return batch.offset

    def _copy_of(self, rule: "Rule") -> tuple[RuleCheckpoint, dict[str, Array]]:
        if companion := self.engine.rule_companions.get(rule.spec.name):
            both = RuleCheckpoint(deployment=rule.deployment, companion=companion.deployment)
            return both, rule.save() | companion.save()
        return RuleCheckpoint(deployment=rule.deployment), rule.save()

    def _restore_rules(self, saved: Sequence[RuleCheckpoint]) -> None:
        rules, companions = [], {}
        for part in saved:
            rule, state = make_rule(part.deployment), unpack_columns(part.state)
            rule.load(state)
            rules.append(rule)
            if part.HasField("companion"):
                companions[rule.spec.name] = make_rule_companion(part.companion, make_rule(part.companion.deployment))
                companions[rule.spec.name].load(state)
        self.engine.change_rules(rules, companions=companions)

    def _note_cold_rules(self) -> None:
        if any(rule.is_warming for rule in self.engine.rule_versions):
            self.has_cold_rules.set()

    def _commit(self, activation: Activation, change: Change) -> None:
        activation.number, activation.after_offset = self._activation + 1, self.offset
        self._checkpoints.activate(activation)
        self._apply(activation, change)
        self._store_findings()

    def _stored_judge(self, deployment: Deployment) -> Judge:
        return make_judge(deployment, self._checkpoints.version(deployment.sha256) if deployment.version else b"")

    def _judge_for(self, deployment: Deployment) -> Judge:
        return self.engine.running_judge(deployment) or self._stored_judge(deployment)

    def rule_for(self, deployment: RuleDeployment) -> "Rule":
        return self.engine.running_rule(deployment) or make_rule(deployment)

    def _restored_monitor(self, saved: MonitorCheckpoint) -> Monitor:
        companion = None
        if saved.HasField("companion"):
            companion = Companion(saved.companion, self._stored_judge(saved.companion.deployment))
        monitor = Monitor([self._stored_judge(deployment) for deployment in saved.deployments], companion)
        monitor.load(unpack_columns(saved.state))
        return monitor

    def _repeat_activations(self) -> None:
        while self._to_repeat and self._to_repeat[0].after_offset <= self.offset:
            activation = self._to_repeat.popleft()
            change = Change(
                judges=[self._judge_for(deployment) for deployment in activation.deployments],
                companions=[Companion(one, self._judge_for(one.deployment)) for one in activation.companions],
                rules=[self.rule_for(deployment) for deployment in activation.rules],
                rule_companions=dict.fromkeys(activation.unaccompanied_rules),
            )
            for one in activation.rule_companions:
                rule = self.rule_for(one.deployment)
                change.rule_companions[rule.spec.name] = make_rule_companion(one, rule)
            self._apply(activation, change)
        if self.offset >= self._replay_until:
            self.replayed.set()

    def _apply(self, activation: Activation, change: Change) -> None:
        engine = self.engine
        for name in activation.removed:
            self._unstored += engine.remove(name)
        for judge in change.judges:
            self._unstored += engine.deploy(judge)
        for name in activation.unaccompanied:
            engine.monitor(name).accompany(None)
        for companion in change.companions:
            engine.monitor(companion.judge.spec.name).accompany(companion)
        self._unstored += engine.change_rules(
            change.rules, activation.removed_rules, change.rule_companions, after_offset=self.offset
        )
        for part in activation.warmed:
            self.rule_for(part.deployment).finish_warming(unpack_columns(part.state))
        self._note_cold_rules()
        self._activation = activation.number

    def _store_results(self) -> None:
        self._store_findings()
        self._scores.require_room(self.position, self.engine.now)

    def _store_findings(self) -> None:
        if self._unstored:
            self._findings.add(self._unstored, self.offset, self.engine.now)
            self._unstored = []
        if self._unstored_unheard:
            self._unheard.add(self._unstored_unheard, self.offset, self.engine.now)
            self._unstored_unheard = []
        self.progress = self.offset, self.engine.now


def _versions_of(monitor: Monitor) -> MonitorCheckpoint:
    return MonitorCheckpoint(
        deployments=[judge.deployment for judge in monitor.judges],
        companion=monitor.companion.deployment if monitor.companion else None,
    )
