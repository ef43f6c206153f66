"""The engine's place in the log, and everything that must be durable for a restart to repeat it exactly."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from askew.data.arrays import Array
from askew.data.wire import pack_columns
from askew.engine import Judge
from askew.engine.leads import Leads
from askew.errors import AskewError, TooNew, Unavailable
from askew.v1.finding_pb2 import Finding
from askew.v1.modeler_pb2 import Deployment, SyncDeploymentsRequest
from askew.v1.storage_pb2 import Checkpoint, RuleCheckpoint
from askew.windows import Batch
from askew_detector import states
from askew_detector.arrivals import Arrival
from askew_detector.changes import Change
from askew_detector.checkpoints import Checkpoints
from askew_detector.findings import FindingStore
from askew_detector.scores import ScoreStore
from askew_detector.versions import checked, make_judge

if TYPE_CHECKING:
    from askew.rules.matches import Matches
    from askew.rules.rule import Rule
    from askew.windows.shard import Shard

CHECKPOINT_FORMAT = 1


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
        self.engine = states.restored_engine(saved, self._stored_judge, self._leads(saved), shard)
        self._is_torn = False
        # The last offset whose findings are stored, and its time. Reading it needs no lock.
        self.progress = self.offset, self.engine.now
        self.has_cold_rules = threading.Event()
        self._to_repeat = deque(activations)
        # The last run's results reach this far. A version that took effect sooner could contradict them.
        self._replay_until = max(
            *(store.last_log_offset for store in (findings, unheard, scores)),
            *(one.after_offset for one in activations),
            # Scores that were lost with the state are better made again than passed over.
            0 if self.is_new else checkpoints.judged_through(),
        )
        self.replayed = threading.Event()
        self._note_cold_rules()
        with self._changing():
            self._repeat_activations()

    def take(self, arrival: Arrival) -> None:
        with self.lock:
            self._store_results()
            if (batch := self._batch_of(arrival)) is None:
                return
            with self._changing():
                matches: list[Matches] = []
                self.position = self._position_of(batch)
                keep, unheard = self._scores.keeper(self.position, batch.now), self._unstored_unheard
                self._unstored += self.engine.step(batch, keep, matches.append, unheard.extend, unheard.append)
                self._unstored += matches
                self._note_cold_rules()
                self.offset = batch.offset
                if self.replayed.is_set():
                    # Not sooner: a version that fails at this entry must be replaceable before it is tried again.
                    self._checkpoints.note_judged(self.offset)
                else:
                    self._repeat_activations()
            self._store_findings()

    def store_results(self) -> None:
        """Raise Unavailable for as long as a failing disk keeps the next entry from being taken."""
        with self.lock:
            self._store_results()

    def keep_ahead(self, sha256: str, version: bytes) -> None:
        """Do early what `activate` would. That stores the version itself if this fails, or a checkpoint drops it."""
        with self._storing:
            self._checkpoints.keep({sha256: version})

    def activate(self, change: Change) -> None:
        """Change what runs from the next entry on. Wait for `replayed` first."""
        with self._storing:
            if change.versions:
                self._checkpoints.keep(change.versions)
            with self.lock:
                self._commit(change)

    def finish_warming(self, rule: "Rule", state: Mapping[str, Array], is_wanted: Callable[[], bool]) -> None:
        """History may have changed by the time of a replay, so what was learned from it is committed too."""
        warmed = RuleCheckpoint(deployment=rule.deployment)
        pack_columns(state, into=warmed.state)
        with self._storing, self.lock:
            if is_wanted():
                self._commit(Change(warmed=[warmed]))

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
            )
            copies = states.copy_state(self.engine, checkpoint)
        # Both need much memory, and the copies are gone once they are packed.
        states.pack(copies)
        self._scores.flush(checkpoint.position)
        with self._storing:
            self._checkpoints.save(checkpoint)
        return checkpoint.offset

    def _leads(self, saved: Checkpoint) -> Leads:
        return Leads(saved.leads)

    def _batch_of(self, arrival: Arrival) -> Batch | None:
        return arrival.batch_for(self.engine)

    def _position_of(self, batch: Batch) -> int:
        return batch.offset

    def _note_cold_rules(self) -> None:
        if any(rule.is_warming for rule in self.engine.rule_versions):
            self.has_cold_rules.set()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """After a failure in here the engine is halfway, and only a restart from the checkpoint is safe."""
        self._is_torn = True
        try:
            yield
        except Unavailable as error:
            raise AskewError(str(error)) from None
        self._is_torn = False

    def _require_whole(self) -> None:
        if self._is_torn:
            raise Unavailable("The detector failed halfway through a step, and is starting again.")

    def _commit(self, change: Change) -> None:
        self._require_whole()
        activation = change.record()
        activation.number, activation.after_offset = self._activation + 1, self.offset
        self._checkpoints.activate(activation)
        with self._changing():
            self._apply(change, activation.number)
        self._store_findings()

    def _stored_judge(self, deployment: Deployment) -> Judge:
        version = self._checkpoints.version(deployment.sha256) if deployment.version else b""
        return make_judge(deployment, checked(deployment, version))

    def _repeat_activations(self) -> None:
        while self._to_repeat and self._to_repeat[0].after_offset <= self.offset:
            activation = self._to_repeat.popleft()
            self._apply(Change.recorded(activation, self.engine, self._stored_judge), activation.number)
        if self.offset >= self._replay_until:
            self.replayed.set()

    def _apply(self, change: Change, number: int) -> None:
        self._unstored += change.apply(self.engine, self.offset)
        self._note_cold_rules()
        self._activation = number

    def _store_results(self) -> None:
        self._store_findings()
        self._scores.require_room(self.position)

    def _store_findings(self) -> None:
        self._require_whole()
        if self._unstored:
            self._findings.add(self._unstored, self.offset, self.engine.now)
            self._unstored = []
        if self._unstored_unheard:
            self._unheard.add(self._unstored_unheard, self.offset, self.engine.now)
            self._unstored_unheard = []
        self.progress = self.offset, self.engine.now
