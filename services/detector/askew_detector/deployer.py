"""Keeps what the detector runs in step with what the modeler wants."""

import io
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from askew import models
from askew.engine import Judge
from askew.engine.companion import Companion
from askew.errors import InvalidInput, NotFound, Unavailable
from askew.runtime.rpc import CALL_SECONDS, Peer
from askew.v1.modeler_pb2 import (
    CompanionDeployment,
    Deployment,
    FetchVersionRequest,
    SyncDeploymentsRequest,
    SyncDeploymentsResponse,
    VersionRefusal,
)
from askew.v1.modeler_pb2_grpc import ModelerServiceStub
from askew_detector.changes import Change
from askew_detector.pipeline import Pipeline
from askew_detector.versions import checked, make_judge, make_rule_companion, rule_for

log = logging.getLogger(__name__)

# A version of this size takes long to store, so that is done while it is made ready. Small ones share a commit.
_LARGE_VERSION_BYTES = 4 << 20


def abilities() -> SyncDeploymentsRequest:
    return SyncDeploymentsRequest(newest_format=models.VERSION_FORMAT, model_kinds=models.KINDS.values())


class Deployer:
    def __init__(self, pipeline: Pipeline, modeler: Peer) -> None:
        self._pipeline, self._modeler, self._stub = pipeline, modeler, ModelerServiceStub(modeler.channel)
        self._refusals: list[VersionRefusal] = []
        self.tried = threading.Event()

    def sync(self) -> None:
        if not self._pipeline.replayed.wait(0.5):
            return
        try:
            with self._modeler.errors():
                self._sync()
        except Unavailable:
            # With the modeler down detection goes on, unless there is nothing yet to go on with.
            if not self._pipeline.is_new:
                self.tried.set()
            raise
        self.tried.set()
        if any(not refusal.version for refusal in self._refusals):
            # A spec with no version cannot be marked as refused, and would be offered again at once.
            raise Unavailable("The modeler has a monitor that this detector cannot run. Upgrade the detector.")

    def report(self) -> SyncDeploymentsRequest:
        report = self._pipeline.report()
        report.MergeFrom(abilities())
        report.refusals.extend(self._refusals)
        return report

    def follow(self, report: SyncDeploymentsRequest, wanted: SyncDeploymentsResponse) -> None:
        change, self._refusals = Change(), []
        self._plan_monitors(report, wanted, change)
        self._plan_rules(report, wanted, change)
        if change != Change():
            self._pipeline.activate(change)

    def _sync(self) -> None:
        report = self.report()
        report.wait = self.tried.is_set()
        self.follow(report, self._stub.SyncDeployments(report, timeout=CALL_SECONDS))

    def _plan_monitors(self, report: SyncDeploymentsRequest, reply: SyncDeploymentsResponse, change: Change) -> None:
        running, wanted = ({one.spec.name: one for one in side} for side in (report.running, reply.deployments))
        running_companions, wanted_companions = (
            {one.deployment.spec.name: one for one in side} for side in (report.running_companions, reply.companions)
        )
        change.removed = [name for name in running if name not in wanted]
        for name, deployment in wanted.items():
            # A companion is meant for one live version, so it waits if that one is refused.
            with self._may_refuse(name, deployment.version):
                if running.get(name) != deployment:
                    change.judges.append(self._judge_for(deployment, change))
                if (companion := wanted_companions.get(name)) != running_companions.get(name):
                    self._change_companion(name, companion, change)

    def _plan_rules(self, report: SyncDeploymentsRequest, reply: SyncDeploymentsResponse, change: Change) -> None:
        running, wanted = ({one.spec.name: one for one in side} for side in (report.running_rules, reply.rules))
        running_companions, wanted_companions = (
            {one.deployment.spec.name: one for one in side}
            for side in (report.running_rule_companions, reply.rule_companions)
        )
        change.removed_rules = [name for name in running if name not in wanted]
        for name, deployment in wanted.items():
            with self._may_refuse(name, deployment.version):
                if running.get(name) != deployment:
                    change.rules.append(rule_for(self._pipeline.engine, deployment))
                if (companion := wanted_companions.get(name)) == running_companions.get(name):
                    continue
                change.rule_companions[name] = None
                if companion is not None:
                    with self._may_refuse(name, companion.deployment.version):
                        rule = rule_for(self._pipeline.engine, companion.deployment)
                        change.rule_companions[name] = make_rule_companion(companion, rule)

    def _change_companion(self, name: str, companion: CompanionDeployment | None, change: Change) -> None:
        if companion is None:
            change.unaccompanied.append(name)
            return
        with self._may_refuse(name, companion.deployment.version):
            change.companions.append(Companion(companion, self._judge_for(companion.deployment, change)))
            self._introduce(name, change.companions[-1])

    def _introduce(self, name: str, newcomer: Judge | Companion) -> None:
        if monitor := self._pipeline.engine.monitors.get(name):
            monitor.introduce(newcomer)

    def _judge_for(self, deployment: Deployment, change: Change) -> Judge:
        with self._pipeline.lock:
            if warm := self._pipeline.engine.running_judge(deployment):
                return warm
        version = checked(deployment, fetch_version(self._modeler, deployment))
        with ThreadPoolExecutor(1) as meanwhile:
            if len(version) >= _LARGE_VERSION_BYTES:
                meanwhile.submit(self._pipeline.keep_ahead, deployment.sha256, version)
            judge = make_judge(deployment, version)
            self._introduce(deployment.spec.name, judge)
        change.versions |= {deployment.sha256: version} if version else {}
        return judge

    @contextmanager
    def _may_refuse(self, name: str, version: int) -> Iterator[None]:
        try:
            yield
        except (InvalidInput, NotFound) as error:
            log.warning("Refused version %d of %s: %s", version, name, error)
            self._refusals.append(VersionRefusal(monitor=name, version=version, reason=str(error)))


def fetch_version(modeler: Peer, deployment: Deployment) -> bytes:
    if not deployment.version:
        return b""
    request = FetchVersionRequest(monitor=deployment.spec.name, version=deployment.version)
    with modeler.errors():
        replies = ModelerServiceStub(modeler.channel).FetchVersion(request, timeout=10 * CALL_SECONDS)
        # A list of the pieces would double the memory, and keep it from the system afterwards.
        version = io.BytesIO()
        version.writelines(reply.piece for reply in replies)
        return version.getvalue()
