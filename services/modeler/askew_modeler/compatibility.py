"""Which versions may run beside which, and which may be put in force."""

from collections.abc import Iterable

from askew.errors import InvalidInput
from askew.specs import complete_rules
from askew.specs.differences import same_windows
from askew.specs.problems import SpecError
from askew.specs.rules import sources_of
from askew.v1.modeler_pb2 import VersionInfo
from askew.v1.rollout_pb2 import Rollout
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.records import Records


def can_accompany(info: VersionInfo, live: VersionInfo) -> bool:
    if info.HasField("rule") or live.HasField("rule"):
        return info.HasField("rule") and live.HasField("rule")
    return same_windows(info.spec, live.spec)


def takes_trials(rollout: Rollout, live: VersionInfo, applied: MonitorSpec) -> bool:
    """Say whether a version of the applied spec must earn its place. That of a newly applied one need not."""
    return live.spec == applied or (rollout.overrides_file and same_windows(live.spec, applied))


def require_company(records: Records, info: VersionInfo, live: VersionInfo, *, as_canary: bool) -> None:
    require_compatible(records, info, live)
    if not can_accompany(info, live):
        raise _other_windows(info)
    if as_canary and info.HasField("rule"):
        own, other = info.rule, live.rule
        if own.by != other.by or not set(sources_of(own)) <= set(sources_of(other)):
            raise InvalidInput(
                f"Version {info.version} of {info.monitor} has another `by` or a further input, so it cannot take a "
                "share of the live version's actors. Shadow it instead."
            )


def require_compatible(records: Records, info: VersionInfo, live: VersionInfo | None) -> None:
    """Only askew.yml can change what a window is, since that ends the open windows and incidents."""
    applied = records.applied(info.monitor)
    if isinstance(applied, RuleSpec) != info.HasField("rule"):
        raise InvalidInput(f"Version {info.version} of {info.monitor} dates from when that name meant something else.")
    if isinstance(applied, RuleSpec):
        checked_rules(records, [info.rule])
    elif not same_windows(info.spec, applied) and not (live and can_accompany(info, live)):
        raise _other_windows(info)


def checked_rules(records: Records, changed: Iterable[RuleSpec]) -> dict[str, RuleSpec]:
    """Complete these specs, if they could run among the rules that are in force."""
    rules = records.rules() | records.rules_in_force() | {rule.name: rule for rule in changed}
    try:
        return {rule.name: rule for rule in complete_rules(list(rules.values()), list(records.specs().values()))}
    except SpecError as error:
        name, problem = list(rules)[int(error.where[1])], SpecError(error.where[2:], error.problem)
        raise InvalidInput(f"The rule {name} could not run among the versions in force: {problem}") from None


def _other_windows(info: VersionInfo) -> InvalidInput:
    return InvalidInput(
        f"Version {info.version} of {info.monitor} was trained on other windows than those that run now. "
        f"`askew models show {info.monitor} {info.version}` gives its spec; apply that to go back to it."
    )
