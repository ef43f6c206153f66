"""A monitor's `rollout` key: how long its scheduled versions are tried, and when they may be promoted."""

from askew.data.time import DAY, HOUR, MINUTE
from askew.specs.problems import require, settle_duration
from askew.specs.schedules import complete_schedule, latest_start
from askew.v1.rollout_pb2 import RolloutPolicy
from askew.v1.routing_pb2 import Maintenance

_USUAL_GUARD = DAY
_LONGEST_USUAL_SHADOW = 6 * HOUR
_LONGEST = 28 * DAY
# With this many groups a second version is dear to run, and soon shows its faults.
MANY_GROUPS = 10_000


def check_rollout(policy: RolloutPolicy) -> None:
    for key, least in (("shadow", 0), ("guard", 0), ("lasts", MINUTE)):
        settle_duration(policy, key, least, _LONGEST)
    if policy.at or policy.HasField("lasts"):
        require(policy.HasField("lasts"), "lasts", "is missing. Say for how long from `at`, such as 8h.")
        require(policy.at, "at", "is missing. Say when the hours begin, such as 09:00.")
    _hours(policy, "UTC")


def shadow_length(policy: RolloutPolicy, retrain: int, trained_span: int, window: int, groups: int) -> int:
    """A young model is replaced whenever its history doubles, so its shadow is short too."""
    if policy.HasField("shadow"):
        return policy.shadow.ToNanoseconds()
    return min(retrain // 4, trained_span // 4, _LONGEST_USUAL_SHADOW, _affordable(window, groups))


def guard_length(policy: RolloutPolicy, window: int = 0, groups: int = 0) -> int:
    """Give `window` and `groups` for a routine promotion, after which a large monitor is guarded only briefly."""
    if policy.HasField("guard"):
        return policy.guard.ToNanoseconds()
    return min(_USUAL_GUARD, 2 * _affordable(window, groups))


def _affordable(window: int, groups: int) -> int:
    return max(HOUR, 6 * window) if groups >= MANY_GROUPS else _LONGEST


def may_promote(policy: RolloutPolicy, timezone: str, now: int) -> bool:
    if not policy.at:
        # Whole days, of which some have 25 hours.
        today = latest_start(_hours(RolloutPolicy(), timezone), now)
        return latest_start(_hours(policy, timezone), now) == today
    return now < latest_start(_hours(policy, timezone), now) + policy.lasts.ToNanoseconds()


def _hours(policy: RolloutPolicy, timezone: str) -> Maintenance:
    hours = Maintenance(days=policy.days, at=policy.at or "00:00", timezone=timezone)
    complete_schedule(hours)
    return hours
