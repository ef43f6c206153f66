"""The handshake: what the detector runs, against what it should."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import (
    CompanionDeployment,
    Deployment,
    RuleCompanionDeployment,
    SyncDeploymentsRequest,
    SyncDeploymentsResponse,
    VersionInfo,
)
from askew.v1.rollout_pb2 import COMPANION_ROLE_STANDBY, Evidence, Rollout
from askew.v1.rule_pb2 import RuleDeployment
from askew_modeler.pilot import Pilot
from askew_modeler.records import IN_FORCE, Records
from askew_modeler.rollouts import Steps


def reconcile(records: Records, report: SyncDeploymentsRequest) -> SyncDeploymentsResponse:
    """Note what the detector has taken, refused and seen, and return what it should run."""
    _note_versions(records, report)
    rollouts = records.rollouts()
    for name, rollout in rollouts.items():
        if rollout.companion and (refusal := _refusal(records.version(name, rollout.companion), report)):
            Steps(records, name, rollout).refuse(rollout.companion, refusal)
    wanted, has_stepped = _wanted(records, rollouts), False
    should, does = _by_name(wanted), _by_name(running_in(report))
    for name, rollout in rollouts.items():
        follows = should.get(name) == does.get(name)
        if follows and rollout.pending:
            rollout.pending = False
            records.save_rollout(rollout)
        if rollout.companion or rollout.candidate:
            Pilot(records, name, rollout).review(report.evidence.get(name, Evidence()) if follows else None)
            has_stepped |= rollout.pending
    return _wanted(records, records.rollouts()) if has_stepped else wanted


def running_in(report: SyncDeploymentsRequest) -> SyncDeploymentsResponse:
    return _in_order(report.running, report.running_rules, report.running_companions, report.running_rule_companions)


def _wanted(records: Records, rollouts: Mapping[str, Rollout]) -> SyncDeploymentsResponse:
    monitors, rules = {name: Deployment(spec=spec) for name, spec in records.specs().items()}, {}
    for info in records.in_state(pb.VERSION_STATE_LIVE) + records.in_state(pb.VERSION_STATE_PENDING):
        if info.HasField("rule"):
            rules[info.monitor] = _rule_deployment_of(info)
        else:
            monitors[info.monitor] = _deployment_of(info)
    companions, rule_companions = [], []
    for name, rollout in rollouts.items():
        if rollout.companion:
            info, successor = records.version(name, rollout.companion), rollout.version
            part: dict[str, Any] = {"role": rollout.role, "share": rollout.share}
            part["successor"] = successor * (rollout.role == COMPANION_ROLE_STANDBY)
            if info.HasField("rule"):
                rule_companions.append(RuleCompanionDeployment(deployment=_rule_deployment_of(info), **part))
            else:
                companions.append(CompanionDeployment(deployment=_deployment_of(info), **part))
    return _in_order(monitors.values(), rules.values(), companions, rule_companions)


def _in_order(
    monitors: Iterable[Deployment],
    rules: Iterable[RuleDeployment],
    companions: Iterable[CompanionDeployment],
    rule_companions: Iterable[RuleCompanionDeployment],
) -> SyncDeploymentsResponse:
    return SyncDeploymentsResponse(
        deployments=sorted(monitors, key=attrgetter("spec.name")),
        rules=sorted(rules, key=attrgetter("spec.name")),
        companions=sorted(companions, key=attrgetter("deployment.spec.name")),
        rule_companions=sorted(rule_companions, key=attrgetter("deployment.spec.name")),
    )


def _by_name(deployed: SyncDeploymentsResponse) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for _, entries in deployed.ListFields():
        for one in entries:
            named.setdefault(getattr(one, "deployment", one).spec.name, []).append(one)
    return named


def _note_versions(records: Records, report: SyncDeploymentsRequest) -> None:
    deployed: list[Deployment | RuleDeployment] = [*report.running, *report.running_rules]
    running = {(one.spec.name, one.version, one.sha256) for one in deployed}
    for info in records.in_state(*IN_FORCE):
        if refusal := _refusal(info, report):
            Steps(records, info.monitor).refuse(info.version, refusal)
        elif info.state == pb.VERSION_STATE_PENDING and (info.monitor, info.version, info.sha256) in running:
            records.move_all(info.monitor, (pb.VERSION_STATE_LIVE,), pb.VERSION_STATE_RETIRED)
            records.set_state(info.monitor, info.version, pb.VERSION_STATE_LIVE)


def _deployment_of(info: VersionInfo) -> Deployment:
    return Deployment(spec=info.spec, version=info.version, sha256=info.sha256)


def _rule_deployment_of(info: VersionInfo) -> RuleDeployment:
    return RuleDeployment(spec=info.rule, version=info.version, sha256=info.sha256)


def _refusal(info: VersionInfo, report: SyncDeploymentsRequest) -> str:
    if info.format > report.newest_format or not set(info.model_kinds) <= set(report.model_kinds):
        return "The detector is too old for this version's format or model kinds. Upgrade it, then train again."
    return next(
        (one.reason for one in report.refusals if (one.monitor, one.version) == (info.monitor, info.version)), ""
    )
