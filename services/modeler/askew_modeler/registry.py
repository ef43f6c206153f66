"""The monitors and rules, their versions, and which of those the detector should run."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from askew import models
from askew.data.time import format_time
from askew.errors import InvalidInput, NotFound
from askew.runtime.database import Database
from askew.specs.differences import same_windows
from askew.v1 import modeler_pb2 as pb
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import ApplyMonitorsResponse, Job, RollOutRequest, SyncDeploymentsRequest, VersionInfo
from askew.v1.rollout_pb2 import (
    CHANGE_KIND_IMPORT,
    CHANGE_KIND_TRAIN,
    COMPANION_ROLE_STANDBY,
    Change,
    Rollout,
    Verdict,
)
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.applying import Application, rule_version
from askew_modeler.compatibility import checked_rules
from askew_modeler.deployments import reconcile, running_in
from askew_modeler.jobs import Jobs
from askew_modeler.pilot import Pilot
from askew_modeler.records import Records
from askew_modeler.rollouts import STAGES, Steps

# The detector reports again after this long, and sooner while a companion gathers evidence, unless that is much work.
_SYNC_SECONDS, _WATCHFUL_SECONDS, _BUSY_SHARE = 5, 0.5, 0.02
_CAUSES = {
    pb.JOB_CAUSE_REQUEST: "on request",
    pb.JOB_CAUSE_SCHEDULE: "on schedule",
    pb.JOB_CAUSE_FEEDBACK: "after feedback",
}


class Registry:
    def __init__(self, database: Database, clock: Callable[[], int]) -> None:
        self._database, self._clock = database, clock
        self._changed = threading.Condition()
        self._revision = 0

    def apply(
        self, given: Sequence[MonitorSpec], given_rules: Sequence[RuleSpec], actor: str, *, dry_run: bool = False
    ) -> ApplyMonitorsResponse:
        with self.read() if dry_run else self._change() as records:
            application = Application(records, given, given_rules)
            if not dry_run:
                application.carry_out(actor)
        return application.changes

    def specs(self) -> dict[str, MonitorSpec]:
        with self.read() as records:
            return records.specs()

    def spec(self, name: str) -> MonitorSpec:
        with self.read() as records:
            return records.spec(name)

    def applied(self, name: str) -> MonitorSpec | RuleSpec:
        with self.read() as records:
            return records.applied(name)

    def versions(self, monitor: str, after: int, most: int) -> list[VersionInfo]:
        with self.read() as records:
            if not (found := records.versions(monitor, after, most)) and not after:
                records.applied(monitor)
            for info in found:
                info.verdicts.extend(records.verdicts(monitor, info.version))
        return found

    def version(self, monitor: str, number: int) -> VersionInfo:
        with self.read() as records:
            return records.version(monitor, number)

    def changes(self, monitor: str, after: int, most: int) -> dict[int, Change]:
        with self.read() as records:
            if not (found := records.changes(monitor, after, most)) and not after:
                records.applied(monitor)
        return found

    def live(self) -> dict[str, VersionInfo]:
        with self.read() as records:
            return {info.monitor: info for info in records.in_state(pb.VERSION_STATE_LIVE)}

    def in_force(self, monitor: str) -> VersionInfo | None:
        with self.read() as records:
            return records.version(monitor, number) if (number := records.rollout(monitor).version) else None

    def rollout(self, monitor: str) -> Rollout:
        with self.read() as records:
            return with_verdicts(records, records.rollout(records.applied(monitor).name))

    def running_verdict(self, monitor: str) -> Verdict | None:
        with self.read() as records:
            if not (rollout := records.rollout(monitor)).companion or rollout.pending:
                return None
            tried = rollout.version if rollout.role == COMPANION_ROLE_STANDBY else rollout.companion
            return records.verdict(monitor, tried, STAGES[rollout.role])

    def note_accuracy(self, monitor: str, measured: Verdict) -> None:
        """The outcome follows at the detector's next report."""
        with self._change() as records:
            if verdict := records.verdict(monitor, measured.version, measured.stage):
                verdict.ClearField("tried_accuracy")
                verdict.ClearField("baseline_accuracy")
                verdict.MergeFrom(measured)
                records.save_verdict(monitor, verdict)

    def add_trained(
        self, version: ModelVersion, about: VersionInfo, job: Job, jobs: Jobs, backtest: Verdict | None
    ) -> int:
        """`about` is the part of the record that the version does not hold."""
        info, data = _packed(version, about)
        with self._change() as records:
            spec = records.find_spec(info.monitor)
            if not (spec and same_windows(spec, info.spec) if job.HasField("spec") else spec == info.spec):
                raise NotFound(
                    f"{info.monitor} was changed or removed while it trained. A changed monitor trains again by itself."
                )
            records.add_version(info, data)
            jobs.succeed(records.connection, job, info.version)
            cause = _CAUSES[job.cause] + ", with other settings" * job.HasField("spec")
            records.note(info.monitor, job.actor, CHANGE_KIND_TRAIN, info.version, cause)
            pilot = Pilot(records, info.monitor)
            pilot.admit(info, job, backtest)
            pilot.prune()
        return info.version

    def add_rule(self, rule: RuleSpec, actor: str) -> VersionInfo:
        with self._change() as records:
            if not records.is_rule(rule.name):
                raise InvalidInput(f"{rule.name} is a monitor, and this is a version of a rule.")
            return _add_candidate(records, rule_version(checked_rules(records, [rule])[rule.name]), b"", actor)

    def add_imported(self, version: ModelVersion, about: VersionInfo, actor: str) -> VersionInfo:
        info, data = _packed(version, about)
        # Training may reach to the end of the window that is open.
        if (until := version.trained_until.ToNanoseconds()) > self._clock() + 2 * version.spec.window.ToNanoseconds():
            raise InvalidInput(f"The version was trained until {format_time(until)}, which is in the future.")
        with self._change() as records:
            return _add_candidate(records, info, data, actor)

    def roll_out(self, request: RollOutRequest) -> Rollout:
        with self._change() as records:
            steps = Steps(records, records.applied(request.monitor).name)
            steps.take(request)
            return with_verdicts(records, steps.rollout)

    def pieces(self, monitor: str, version: int) -> Iterator[bytes]:
        with self.read() as records:
            records.version(monitor, version)
            yield from records.pieces(monitor, version)

    def sync(self, report: SyncDeploymentsRequest) -> pb.SyncDeploymentsResponse:
        """Note what the detector runs, and return what it should. If that is the same, it may wait for a change."""
        revision, began = self._revision, time.monotonic()
        wanted = self._reconcile(report)
        if report.wait and wanted == running_in(report):
            soon = max(_WATCHFUL_SECONDS, (time.monotonic() - began) / _BUSY_SHARE)
            seconds = min(soon, _SYNC_SECONDS) if report.evidence else _SYNC_SECONDS
            with self._changed:
                if not self._changed.wait_for(lambda: self._revision != revision, seconds):
                    return wanted
            # They are noted already, and the change may be another try of the same version.
            report.ClearField("refusals")
            return self._reconcile(report)
        return wanted

    def _reconcile(self, report: SyncDeploymentsRequest) -> pb.SyncDeploymentsResponse:
        with self._database.write() as connection:
            return reconcile(Records(connection, self._clock()), report)

    @contextmanager
    def read(self) -> Iterator[Records]:
        with self._database.read() as connection:
            yield Records(connection, self._clock())

    @contextmanager
    def _change(self) -> Iterator[Records]:
        with self._database.write() as connection:
            yield Records(connection, self._clock())
        with self._changed:
            self._revision += 1
            self._changed.notify_all()


def with_verdicts(records: Records, rollout: Rollout) -> Rollout:
    on_trial = 0 if rollout.role == COMPANION_ROLE_STANDBY else rollout.companion
    if number := on_trial or rollout.candidate or rollout.passed_over or rollout.version:
        rollout.verdicts.extend(records.verdicts(rollout.monitor, number))
    return rollout


def _add_candidate(records: Records, info: VersionInfo, data: bytes, actor: str) -> VersionInfo:
    for known in records.versions(info.monitor):
        if known.sha256 == info.sha256 and known.state != pb.VERSION_STATE_REFUSED:
            return known
    records.add_version(info, data)
    records.note(info.monitor, actor, CHANGE_KIND_IMPORT, info.version, f"sha256 {info.sha256[:12]}")
    Steps(records, info.monitor).prune()
    return info


def _packed(version: ModelVersion, about: VersionInfo) -> tuple[VersionInfo, bytes]:
    data = version.SerializeToString(deterministic=True)
    info = VersionInfo(
        monitor=version.spec.name,
        state=pb.VERSION_STATE_CANDIDATE,
        sha256=hashlib.sha256(data).hexdigest(),
        trained_until=version.trained_until,
        group_count=version.group_count,
        format=version.format,
        model_kinds=[models.KINDS[models.kind_of(fit)] for fit in version.fits],
        spec=version.spec,
    )
    info.MergeFrom(about)
    return info, data
