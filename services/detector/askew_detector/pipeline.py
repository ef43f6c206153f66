"""The engine's place in the log, and everything that must be durable for a restart to repeat it exactly."""

import hashlib
import threading
from collections import deque
from collections.abc import Mapping, Sequence

from google.protobuf.message import DecodeError

from askew.data.samples import Catalog, Samples
from askew.data.wire import pack_columns, unpack_columns
from askew.engine import Engine, Judge
from askew.engine.monitor import Monitor
from askew.errors import InvalidInput, TooNew
from askew.v1.finding_pb2 import Finding
from askew.v1.ingest_pb2 import LogEntry
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import Deployment
from askew.v1.storage_pb2 import Activation, Checkpoint
from askew.windows import Batch
from askew_detector.checkpoints import Checkpoints
from askew_detector.findings import FindingStore
from askew_detector.scores import ScoreStore

CHECKPOINT_FORMAT = 1


def make_judge(deployment: Deployment, version: bytes) -> Judge:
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


class Pipeline:
    """Hold `lock` to look at the engine."""

    def __init__(self, checkpoints: Checkpoints, findings: FindingStore, scores: ScoreStore) -> None:
        self._checkpoints, self._findings, self._scores = checkpoints, findings, scores
        self.lock = threading.Lock()
        # Made by the engine, and not yet stored because the disk failed. Nothing moves on until they are.
        self._unstored: list[Finding] = []
        saved, activations = checkpoints.load()
        self.is_new = saved is None and not activations
        saved = Checkpoint() if saved is None else saved
        if saved.format > CHECKPOINT_FORMAT:
            raise TooNew("The checkpoint", saved.format, CHECKPOINT_FORMAT)
        self.offset, self.log_store_id, self._activation = saved.offset, saved.log_store_id, saved.activation
        monitors = []
        for part in saved.monitors:
            monitors.append(Monitor([self._stored_judge(deployment) for deployment in part.deployments]))
            monitors[-1].load(unpack_columns(part.state))
        self.engine = Engine(saved.now_unix_nano, {monitor.spec.name: monitor for monitor in monitors})
        self._to_repeat = deque(activations)
        # The last run's results reach this far. A version that took effect sooner could contradict them.
        self._replay_until = max(
            findings.last_log_offset, scores.last_log_offset, *(one.after_offset for one in activations)
        )
        self.replayed = threading.Event()
        self._repeat_activations()

    def take(self, entry: LogEntry, samples: Samples, catalog: Catalog) -> None:
        until = entry.complete_until.ToNanoseconds() if entry.HasField("complete_until") else None
        with self.lock:
            self._store_findings()
            metrics = catalog.split(samples, self.engine.readers) if len(samples) else {}
            batch = Batch(
                entry.arrival_time.ToNanoseconds(), metrics, until, set(entry.complete_metrics), entry.after_downtime
            )
            self._unstored += self.engine.step(batch, self._scores.keeper(entry.offset, batch.now))
            self.offset = entry.offset
            if not self.replayed.is_set():
                self._repeat_activations()
            self._store_findings()

    def activate(self, judges: Sequence[Judge], versions: Mapping[str, bytes], removed: Sequence[str]) -> None:
        """Change what runs from the next entry on. Wait for `replayed` first."""
        with self.lock:
            deployments = [judge.deployment for judge in judges]
            activation = Activation(
                number=self._activation + 1, after_offset=self.offset, deployments=deployments, removed=removed
            )
            self._checkpoints.activate(activation, versions)
            self._apply(activation, judges)
            self._store_findings()

    def running(self) -> dict[str, Deployment]:
        with self.lock:
            return {name: monitor.judges[-1].deployment for name, monitor in self.engine.monitors.items()}

    def checkpoint(self) -> int:
        """Save the state, holding up scoring only while it is copied. Return the offset that it belongs to."""
        with self.lock:
            self._store_findings()
            checkpoint = Checkpoint(
                format=CHECKPOINT_FORMAT,
                log_store_id=self.log_store_id,
                offset=self.offset,
                activation=self._activation,
                now_unix_nano=self.engine.now,
            )
            copies = [([judge.deployment for judge in one.judges], one.save()) for one in self.engine.monitors.values()]
        self._scores.flush(checkpoint.offset, checkpoint.now_unix_nano)
        while copies:
            deployments, state = copies.pop(0)
            pack_columns(state, into=checkpoint.monitors.add(deployments=deployments).state)
        self._checkpoints.save(checkpoint)
        return checkpoint.offset

    def _stored_judge(self, deployment: Deployment) -> Judge:
        return make_judge(deployment, self._checkpoints.version(deployment.sha256) if deployment.version else b"")

    def _repeat_activations(self) -> None:
        while self._to_repeat and self._to_repeat[0].after_offset <= self.offset:
            activation = self._to_repeat.popleft()
            self._apply(activation, [self._stored_judge(deployment) for deployment in activation.deployments])
        if self.offset >= self._replay_until:
            self.replayed.set()

    def _apply(self, activation: Activation, judges: Sequence[Judge]) -> None:
        for name in activation.removed:
            self._unstored += self.engine.remove(name)
        for judge in judges:
            self._unstored += self.engine.deploy(judge)
        self._activation = activation.number

    def _store_findings(self) -> None:
        if self._unstored:
            self._findings.add(self._unstored, self.offset, self.engine.now)
            self._unstored = []
