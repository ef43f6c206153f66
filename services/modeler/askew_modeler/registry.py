"""The monitors and rules, their versions, and which of those the detector should run."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from askew import models
from askew.data.time import format_time
from askew.errors import InvalidInput, NotFound
from askew.runtime.database import Database
from askew.specs import complete_monitors, complete_rules
from askew.specs.monitors import is_trained
from askew.v1 import modeler_pb2 as pb
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import ApplyMonitorsResponse, Job, RollOutRequest, SyncDeploymentsRequest, VersionInfo
from askew.v1.rollout_pb2 import CHANGE_KIND_APPLY, CHANGE_KIND_IMPORT, CHANGE_KIND_TRAIN, Change, Rollout
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.deployments import in_order, reconcile
from askew_modeler.records import IN_FORCE, Records
from askew_modeler.rollouts import Steps

_CAUSES = {
    pb.JOB_CAUSE_REQUEST: "on request",
    pb.JOB_CAUSE_SCHEDULE: "on schedule",
    pb.JOB_CAUSE_FEEDBACK: "after feedback",
}


@dataclass
class Standing:
    # The version that was last chosen to be in force, even if the detector refused it.
    version: VersionInfo | None = None
    held_until: int = 0


class Registry:
    def __init__(self, database: Database, clock: Callable[[], int]) -> None:
        self._database, self._clock = database, clock
        self._changed = threading.Condition()
        self._revision = 0

    def apply(
        self, given: Sequence[MonitorSpec], given_rules: Sequence[RuleSpec], actor: str, *, dry_run: bool = False
    ) -> ApplyMonitorsResponse:
        specs, changes = complete_monitors(given), ApplyMonitorsResponse()
        rules = complete_rules(given_rules, specs)
        with self._read() if dry_run else self._change() as records:
            old_specs, old_rules = records.specs(), records.rules()
            spec_details = [_sort_change(changes, old_specs.pop(spec.name, None), spec) for spec in specs]
            rule_details = [_sort_change(changes, old_rules.pop(rule.name, None), rule) for rule in rules]
            changes.removed.extend([*old_specs, *old_rules])
            if dry_run:
                return changes
            records.replace_specs(specs)
            for name in changes.removed:
                Steps(records, name).abandon()
                records.note(name, actor, CHANGE_KIND_APPLY, 0, "removed")
            for spec, detail in zip(specs, spec_details, strict=True):
                if detail:
                    steps = Steps(records, spec.name)
                    (steps.end_hold if is_trained(spec) else steps.abandon)()
                    records.note(spec.name, actor, CHANGE_KIND_APPLY, 0, detail)
            for rule, detail in zip(rules, rule_details, strict=True):
                if detail:
                    records.note(rule.name, actor, CHANGE_KIND_APPLY, _add_rule(records, rule), detail)
        return changes

    def specs(self) -> dict[str, MonitorSpec]:
        with self._read() as records:
            return records.specs()

    def spec(self, name: str) -> MonitorSpec:
        with self._read() as records:
            return records.spec(name)

    def versions(self, monitor: str, after: int, most: int) -> list[VersionInfo]:
        with self._read() as records:
            if not (found := records.versions(monitor, after, most)) and not after:
                records.spec(monitor)
        return found

    def version(self, monitor: str, number: int) -> VersionInfo:
        with self._read() as records:
            return records.fitted_version(monitor, number)

    def changes(self, monitor: str, after: int, most: int) -> dict[int, Change]:
        with self._read() as records:
            if not (found := records.changes(monitor, after, most)) and not after:
                records.spec(monitor)
        return found

    def live(self) -> dict[str, VersionInfo]:
        with self._read() as records:
            return {info.monitor: info for info in records.in_state(pb.VERSION_STATE_LIVE)}

    def rollouts(self) -> dict[str, Rollout]:
        with self._read() as records:
            return records.rollouts()

    def rollout(self, monitor: str) -> Rollout:
        with self._read() as records:
            return records.rollout(records.spec(monitor).name)

    def standings(self) -> dict[str, Standing]:
        with self._read() as records:
            infos = {(one.monitor, one.version): one for one in records.in_state(*IN_FORCE, pb.VERSION_STATE_REFUSED)}
            return {
                name: Standing(infos.get((name, one.refused or one.version)), one.held_until.ToNanoseconds())
                for name, one in records.rollouts().items()
            }

    def add_trained(self, version: ModelVersion, about: VersionInfo, job: Job) -> int:
        """`about` is the part of the record that the version does not hold."""
        info, data = _packed(version, about)
        with self._change() as records:
            if records.specs().get(info.monitor) != version.spec:
                raise NotFound(
                    f"{info.monitor} was changed or removed while it trained. A changed monitor trains again by itself."
                )
            records.add_version(info, data)
            records.note(info.monitor, job.actor, CHANGE_KIND_TRAIN, info.version, _CAUSES[job.cause])
            steps = Steps(records, info.monitor)
            steps.admit(info, job)
            steps.prune()
        return info.version

    def add_imported(self, version: ModelVersion, about: VersionInfo, actor: str) -> VersionInfo:
        info, data = _packed(version, about)
        # Training may reach to the end of the window that is open.
        if (until := version.trained_until.ToNanoseconds()) > self._clock() + 2 * version.spec.window.ToNanoseconds():
            raise InvalidInput(f"The version was trained until {format_time(until)}, which is in the future.")
        with self._change() as records:
            for known in records.versions(info.monitor):
                if known.sha256 == info.sha256 and known.state != pb.VERSION_STATE_REFUSED:
                    return known
            records.add_version(info, data)
            records.note(info.monitor, actor, CHANGE_KIND_IMPORT, info.version, f"sha256 {info.sha256[:12]}")
            Steps(records, info.monitor).prune()
        return info

    def roll_out(self, request: RollOutRequest) -> Rollout:
        with self._change() as records:
            steps = Steps(records, records.spec(request.monitor).name)
            steps.take(request)
        return steps.rollout

    def pieces(self, monitor: str, version: int) -> Iterator[bytes]:
        with self._read() as records:
            records.fitted_version(monitor, version)
            yield from records.pieces(monitor, version)

    def sync(self, report: SyncDeploymentsRequest, seconds: float) -> pb.SyncDeploymentsResponse:
        """Note what the detector runs, and return what it should. If that is the same, wait for a change."""
        revision = self._revision
        wanted = self._reconcile(report)
        if wanted == in_order(report.running, report.running_rules, report.running_companions):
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
    def _read(self) -> Iterator[Records]:
        with self._database.read() as connection:
            yield Records(connection, self._clock())

    @contextmanager
    def _change(self) -> Iterator[Records]:
        with self._database.write() as connection:
            yield Records(connection, self._clock())
        with self._changed:
            self._revision += 1
            self._changed.notify_all()


def _sort_change(
    changes: ApplyMonitorsResponse, old: MonitorSpec | RuleSpec | None, new: MonitorSpec | RuleSpec
) -> str:
    """List it in `changes`, and say what has changed, if anything."""
    (changes.added if old is None else changes.unchanged if old == new else changes.changed).append(new.name)
    if old is None or old == new:
        return "added" * (old is None)
    before, after = ({field.name: value for field, value in spec.ListFields()} for spec in (old, new))
    return f"changed {', '.join(key for key in before | after if before.get(key) != after.get(key))}"


def _add_rule(records: Records, rule: RuleSpec) -> int:
    sha256 = hashlib.sha256(rule.SerializeToString(deterministic=True)).hexdigest()
    info = VersionInfo(monitor=rule.name, state=pb.VERSION_STATE_PENDING, sha256=sha256, summary="rule", rule=rule)
    records.move_all(rule.name, (pb.VERSION_STATE_PENDING,), pb.VERSION_STATE_RETIRED)
    records.add_version(info)
    return info.version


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
