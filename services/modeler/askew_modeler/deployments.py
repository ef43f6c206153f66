"""The handshake: what the detector runs, against what it should."""

from collections.abc import Iterable
from operator import attrgetter

from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import CompanionDeployment, Deployment, SyncDeploymentsRequest, VersionInfo
from askew.v1.rollout_pb2 import COMPANION_ROLE_STANDBY
from askew.v1.rule_pb2 import RuleDeployment
from askew_modeler.records import IN_FORCE, Records
from askew_modeler.rollouts import Steps


def reconcile(records: Records, report: SyncDeploymentsRequest) -> pb.SyncDeploymentsResponse:
    """Note what the detector has taken and refused, and return what it should run."""
    _note_versions(records, report)
    _review_companions(records, report)
    monitors, rules = {name: Deployment(spec=spec) for name, spec in records.specs().items()}, {}
    for info in records.in_state(pb.VERSION_STATE_LIVE) + records.in_state(pb.VERSION_STATE_PENDING):
        if info.HasField("rule"):
            rules[info.monitor] = RuleDeployment(spec=info.rule, version=info.version, sha256=info.sha256)
        else:
            monitors[info.monitor] = _deployment_of(info)
    running = {one.spec.name: one for one in report.running}
    running_companions = {one.deployment.spec.name: one for one in report.running_companions}
    companions = {}
    for name, rollout in records.rollouts().items():
        if rollout.companion:
            deployment = _deployment_of(records.version(name, rollout.companion))
            companions[name] = CompanionDeployment(deployment=deployment, role=rollout.role, share=rollout.share)
        if rollout.pending and (running.get(name), running_companions.get(name)) == (
            monitors[name],
            companions.get(name),
        ):
            rollout.pending = False
            records.save_rollout(rollout)
    return in_order(monitors.values(), rules.values(), companions.values())


def in_order(
    monitors: Iterable[Deployment], rules: Iterable[RuleDeployment], companions: Iterable[CompanionDeployment]
) -> pb.SyncDeploymentsResponse:
    return pb.SyncDeploymentsResponse(
        deployments=sorted(monitors, key=attrgetter("spec.name")),
        rules=sorted(rules, key=attrgetter("spec.name")),
        companions=sorted(companions, key=attrgetter("deployment.spec.name")),
    )


def _note_versions(records: Records, report: SyncDeploymentsRequest) -> None:
    deployed: list[Deployment | RuleDeployment] = [*report.running, *report.running_rules]
    running = {(one.spec.name, one.version, one.sha256) for one in deployed}
    for info in records.in_state(*IN_FORCE):
        if refusal := _refusal(info, report):
            Steps(records, info.monitor).refuse(info.version, refusal)
        elif info.state == pb.VERSION_STATE_PENDING and (info.monitor, info.version, info.sha256) in running:
            records.move_all(info.monitor, (pb.VERSION_STATE_LIVE,), pb.VERSION_STATE_RETIRED)
            records.set_state(info.monitor, info.version, pb.VERSION_STATE_LIVE)


def _review_companions(records: Records, report: SyncDeploymentsRequest) -> None:
    for name, rollout in records.rollouts().items():
        if rollout.companion and (refusal := _refusal(records.version(name, rollout.companion), report)):
            Steps(records, name).refuse(rollout.companion, refusal)
        elif rollout.role == COMPANION_ROLE_STANDBY and rollout.warm_until.ToNanoseconds() <= records.now:
            Steps(records, name).end_standby()


def _deployment_of(info: VersionInfo) -> Deployment:
    return Deployment(spec=info.spec, version=info.version, sha256=info.sha256)


def _refusal(info: VersionInfo, report: SyncDeploymentsRequest) -> str:
    if info.format > report.newest_format or not set(info.model_kinds) <= set(report.model_kinds):
        return "The detector is too old for this version's format or model kinds. Upgrade it, then train again."
    return next(
        (one.reason for one in report.refusals if (one.monitor, one.version) == (info.monitor, info.version)), ""
    )
