"""When an incident opens, becomes critical, swings to the other side and ends."""

import math

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.data.time import DAY, MINUTE, NEVER
from askew.scoring.checks import mask_of
from askew.v1.spec_pb2 import MODEL_KIND_ONLINE, MODEL_KIND_THRESHOLD, SEVERITY_CRITICAL, SEVERITY_WARNING, MonitorSpec

POLICY = record_type(
    direction=np.int64,
    alarm_surprise=np.float64,
    critical_evidence=np.float64,
    calm_windows=np.int64,
    new_normal_windows=np.int64,
    min_effect=np.float64,
    min_relative_effect=np.float64,
    # A value beyond these is anomalous whatever the model says, and must come back inside the `clear` pair.
    above=np.float64,
    below=np.float64,
    clear_above=np.float64,
    clear_below=np.float64,
    checks=np.int64,
    modelled=np.bool_,
    fading=np.float64,  # of `recent`, each window
    # For the online baseline.
    warm_up=np.int64,
    online_pages=np.bool_,
    adapts=np.bool_,
)
INCIDENT = record_type(
    start=np.int64,
    evidence=np.float64,
    calm=np.int32,
    swung_after=np.int32,  # windows from its start to its present level
    recent=np.float32,  # a fading count of the incidents that are over
    severity=np.int8,  # 0 unless one is open
    side=np.int8,  # 1 above or -1 below; 0 while it has neither
    swing_told=np.bool_,
    sudden=np.bool_,  # it began in one window, and ends when single windows are normal again
    accepted=np.bool_,  # a user has said that its level is normal
)
NO_CHANGE, OPENED, ESCALATED, SWUNG, RECOVERED, NEW_NORMAL, RETIRED = range(7)

# A window counts toward recovery only up to this strangeness, so that a value near the edge does not flap.
CALM_STRANGENESS = 0.7
_CALM_TIME = 30 * MINUTE
# Each further window outside the band makes chance at least twice as unlikely.
_PERSISTENCE = math.log(2)
_WARINESS = 0.15


def policy_for(spec: MonitorSpec, group_count: int) -> Record:
    width = spec.window.ToNanoseconds()
    policy = np.zeros(1, POLICY)[0]
    policy["direction"], policy["checks"] = spec.direction, mask_of(spec.checks)
    policy["modelled"] = spec.model != MODEL_KIND_THRESHOLD
    policy["warm_up"] = spec.warm_up if policy["modelled"] and not spec.metrics else 1 << 62
    # Until a monitor's first training, its usual morning may well look like an incident.
    policy["online_pages"] = group_count > 0 or spec.model == MODEL_KIND_ONLINE
    policy["alarm_surprise"] = math.log(spec.false_alarm_every.ToNanoseconds() / width)
    # What is rare for one group happens `group_count` times as often to the monitor.
    policy["critical_evidence"] = math.log(max(group_count, 1))
    # Trouble comes in bursts, which are one incident. A window of seconds is chosen for quick news, though.
    policy["calm_windows"] = 1 if width >= DAY else 6 if width < MINUTE else min(max(_CALM_TIME // width, 2), 30)
    if spec.HasField("resolve_after"):
        policy["calm_windows"] = -(-spec.resolve_after.ToNanoseconds() // width)
    policy["new_normal_windows"] = spec.new_normal_after.ToNanoseconds() // width
    policy["fading"] = math.exp(-1 / max(DAY / width, 30))
    policy["adapts"] = spec.new_normal_after.ToNanoseconds() < NEVER
    policy["min_effect"], policy["min_relative_effect"] = spec.min_effect, spec.min_relative_effect
    for key, nothing in (("above", math.inf), ("below", -math.inf)):
        policy[key] = getattr(spec, key) if spec.HasField(key) else nothing  # type: ignore[arg-type]
        clear = f"clear_{key}"
        policy[clear] = getattr(spec, clear) if spec.HasField(clear) else policy[key]  # type: ignore[arg-type]
    return policy


@kernel
def wariness(policy: Record, incident: Record) -> float:
    """Give the factor that widens a window's spread. A group that keeps raising incidents needs a wider band."""
    incident.recent *= policy.fading
    return float(1 + _WARINESS * incident.recent)


@kernel
def step_incident(
    policy: Record, incident: Record, window: int, evidence: float, outside: bool, calm: bool, may_page: bool
) -> int:
    """Take a judged window and return the change. A closed incident keeps its severity until `close`."""
    change = NO_CHANGE
    if outside:
        if incident.severity == 0:
            incident.start, incident.evidence, incident.severity, change = window, 0.0, SEVERITY_WARNING, OPENED
        else:
            incident.evidence += _PERSISTENCE
        incident.evidence += evidence
        if incident.severity == SEVERITY_WARNING and incident.evidence >= policy.critical_evidence and may_page:
            incident.severity = SEVERITY_CRITICAL
            change = OPENED if change == OPENED else ESCALATED
    incident.calm = incident.calm + 1 if calm else 0
    if incident.severity == 0 or change != NO_CHANGE:
        return change
    if incident.calm >= policy.calm_windows:
        return RECOVERED
    # No level makes a fixed limit normal.
    lasting = not calm and evidence < math.inf and level_age(incident, window) >= policy.new_normal_windows
    return NEW_NORMAL if lasting or (incident.accepted and evidence < math.inf) else NO_CHANGE


@kernel
def take_side(incident: Record, window: int, side: int, plain: bool) -> bool:
    """Note an anomalous window's side, which is `plain` if its value alone shows it. Say whether a swing is news."""
    if not (plain and side == -incident.side):
        incident.side = incident.side or side
        return False
    # Whoever has been told of a surge must hear of the outage that follows it.
    is_news = incident.severity == SEVERITY_CRITICAL and not incident.swing_told
    # Not every time, or what goes to and fro would never become normal.
    if is_news or not incident.swung_after:
        incident.swung_after, incident.accepted = window - incident.start, False
    incident.side, incident.swing_told = side, incident.swing_told or is_news
    return bool(is_news)


@kernel
def level_age(incident: Record, window: int) -> int:
    """Count the windows for which an incident has had its present level."""
    return int(window - incident.start - incident.swung_after)


@kernel
def close(incident: Record) -> None:
    incident.recent += incident.severity > 0
    incident.severity = incident.calm = incident.side = incident.swung_after = 0
    incident.accepted = incident.swing_told = False
