"""How two specs differ, and what that means for a version of one that replaces a version of the other."""

from google.protobuf.message import Message

from askew.specs.inputs import INPUT_KEYS
from askew.v1.spec_pb2 import MonitorSpec

# Saved windows mean something only under these parts of a spec.
_WINDOW_KEYS = {*INPUT_KEYS, "inputs", "value", "metrics", "by", "window", "drivers", "timezone", "close", "max_lag"}
# These say what deserves an incident.
_ALERTING_KEYS = {
    *("direction", "false_alarm_every", "new_normal_after", "resolve_after", "min_effect", "min_relative_effect"),
    *("checks", "above", "below", "clear_above", "clear_below"),
}
# Windowing reads none of these.
JUDGING_KEYS = {*_ALERTING_KEYS, "model", "history", "min_history", "retrain", "holidays", "rollout", "warm_up"}


def differences(one: Message, other: Message) -> list[str]:
    ours, theirs = ({field.name: value for field, value in spec.ListFields()} for spec in (one, other))
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]


def window_differences(one: MonitorSpec, other: MonitorSpec) -> list[str]:
    return sorted(key for key in _WINDOW_KEYS if getattr(one, key) != getattr(other, key))


def same_windows(one: MonitorSpec, other: MonitorSpec) -> bool:
    return not window_differences(one, other)


def same_alerting(one: MonitorSpec, other: MonitorSpec) -> bool:
    return _ALERTING_KEYS.isdisjoint(differences(one, other))
