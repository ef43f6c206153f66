"""Between the modeler, which speaks of whole monitors and rules, and the units that each run a part."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from askew.data.time import stamp
from askew.specs.rules import sources_of
from askew.v1.cluster_pb2 import UnitRecord
from askew.v1.modeler_pb2 import SyncDeploymentsRequest, SyncDeploymentsResponse
from askew.v1.rollout_pb2 import Evidence
from askew_detector.deployer import abilities

# The fields of a reply, and those of a report that say the same.
_FIELDS = {
    "deployments": "running",
    "rules": "running_rules",
    "companions": "running_companions",
    "rule_companions": "running_rule_companions",
}
_EARLIEST_COUNTS = ("since", "until", "recent_since", "recorded_until")


def parts_of(wanted: SyncDeploymentsResponse) -> dict[str, SyncDeploymentsResponse]:
    """Give what the unit of each name should run: itself, and all whose findings lead to it."""
    own: defaultdict[str, SyncDeploymentsResponse] = defaultdict(SyncDeploymentsResponse)
    for field in _FIELDS:
        for one in getattr(wanted, field):
            getattr(own[_name_of(one)], field).append(one)
    parts = {}
    for name in own:
        names, parts[name] = [name], SyncDeploymentsResponse()
        for needed in names:
            parts[name].MergeFrom(part := own[needed])
            rules = [*part.rules, *(companion.deployment for companion in part.rule_companions)]
            finders = {source.name for rule in rules for source in sources_of(rule.spec) if source.is_findings}
            names += sorted(finders.intersection(own).difference(names))
    return parts


def joined(units: Mapping[str, UnitRecord], reports: Mapping[str, SyncDeploymentsRequest]) -> SyncDeploymentsRequest:
    """Something runs once all its shards say so. Only what every replica can run is asked for."""
    whole, by_name = abilities(), defaultdict(list)
    for key, unit in units.items():
        by_name[unit.name].append(reports.get(key))
    for report in reports.values():
        whole.newest_format = min(whole.newest_format, report.newest_format)
        whole.model_kinds[:] = [kind for kind in whole.model_kinds if kind in report.model_kinds]
        whole.refusals.extend(report.refusals)
    for name, shards in by_name.items():
        heard = [report for report in shards if report is not None]
        running = [_running(report, name) for report in heard]
        if len(heard) == len(shards) and all(one == running[0] for one in running):
            whole.MergeFrom(running[0])
            if evidence := [report.evidence[name] for report in heard if name in report.evidence]:
                whole.evidence[name].CopyFrom(_summed(evidence))
    return whole


def is_met(wanted: SyncDeploymentsResponse, report: SyncDeploymentsRequest) -> bool:
    return all(_by_name(getattr(wanted, one)) == _by_name(getattr(report, other)) for one, other in _FIELDS.items())


def _running(report: SyncDeploymentsRequest, name: str) -> SyncDeploymentsRequest:
    own = {field: [one for one in getattr(report, field) if _name_of(one) == name] for field in _FIELDS.values()}
    return SyncDeploymentsRequest(**own)  # type: ignore[arg-type]


def _summed(parts: Sequence[Evidence]) -> Evidence:
    values = defaultdict(list)
    for part in parts:
        for field, value in part.ListFields():
            values[field.name].append(value)
    whole: dict[str, Any] = {}
    for name, some in values.items():
        choose = min if name in _EARLIEST_COUNTS else max
        whole[name] = sum(some) if isinstance(some[0], int) else stamp(choose(one.ToNanoseconds() for one in some))
    return Evidence(**whole)


def _by_name(deployments: Iterable[Any]) -> dict[str, Any]:
    return {_name_of(one): one for one in deployments}


def _name_of(one: Any) -> str:
    return str(getattr(one, "deployment", one).spec.name)
