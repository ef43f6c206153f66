"""When an incident opens, becomes critical and ends."""

import math

import numpy as np

from askew.data.arrays import Record
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.data.time import DAY, HOUR
from askew.v1.spec_pb2 import SEVERITY_CRITICAL, SEVERITY_WARNING, MonitorSpec

POLICY = record_type(
    direction=np.int64,
    alarm_surprise=np.float64,
    critical_evidence=np.float64,
    calm_windows=np.int64,
    new_normal_windows=np.int64,
)
INCIDENT = record_type(
    start=np.int64,
    evidence=np.float64,
    calm=np.int32,
    severity=np.int8,  # 0 unless one is open
)
NO_CHANGE, OPENED, ESCALATED, RECOVERED, NEW_NORMAL, RETIRED = range(6)

# A window counts toward recovery only this far inside the band, so that a value near the edge does not flap.
CALM_SHARE = 0.5
# Each further window outside the band makes chance at least twice as unlikely.
_PERSISTENCE = math.log(2)


def policy_for(spec: MonitorSpec, group_count: int) -> Record:
    width = spec.window.ToNanoseconds()
    policy = np.zeros(1, POLICY)[0]
    policy["direction"] = spec.direction
    policy["alarm_surprise"] = math.log(spec.false_alarm_every.ToNanoseconds() / width)
    # What is rare for one group happens `group_count` times as often to the monitor.
    policy["critical_evidence"] = math.log(max(group_count, 1))
    policy["calm_windows"] = 3 if width < HOUR else 2 if width < DAY else 1
    policy["new_normal_windows"] = spec.new_normal_after.ToNanoseconds() // width
    return policy


@kernel
def step_incident(policy: Record, incident: Record, window: int, surprise: float, outside: bool, calm: bool) -> int:
    """Take a judged window and return the change. A closed incident keeps its severity until `close`."""
    change = NO_CHANGE
    if outside:
        if incident.severity == 0:
            incident.start, incident.evidence, incident.severity, change = window, 0.0, SEVERITY_WARNING, OPENED
        else:
            incident.evidence += _PERSISTENCE
        incident.evidence += max(surprise - policy.alarm_surprise, 0.0)
        if incident.severity == SEVERITY_WARNING and incident.evidence >= policy.critical_evidence:
            incident.severity = SEVERITY_CRITICAL
            change = OPENED if change == OPENED else ESCALATED
    incident.calm = incident.calm + 1 if calm else 0
    if incident.severity == 0 or change != NO_CHANGE:
        return change
    if incident.calm >= policy.calm_windows:
        return RECOVERED
    return NEW_NORMAL if not calm and window - incident.start >= policy.new_normal_windows else NO_CHANGE


@kernel
def close(incident: Record) -> None:
    incident.severity = incident.calm = 0
