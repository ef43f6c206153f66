"""The loop that joins level, tail and policy. It is one loop because an open incident holds the level still."""

import math

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.level import accept_held, follow, spread_at
from askew.scoring.policy import CALM_SHARE, NEW_NORMAL, NO_CHANGE, RECOVERED, RETIRED, close, step_incident
from askew.scoring.tail import ABOVE, BELOW, surprise_at
from askew.v1.detector_pb2 import (
    WINDOW_STATUS_DRIVER_MISSING,
    WINDOW_STATUS_NO_DATA,
    WINDOW_STATUS_SCORED,
    WINDOW_STATUS_WARMING_UP,
)
from askew.v1.spec_pb2 import DIRECTION_BOTH, DIRECTION_UP

VERDICT = record_type(
    expected=np.float64,
    lower_bound=np.float64,
    upper_bound=np.float64,
    score=np.float64,
    incident_start=np.int64,
    fit=np.int8,  # which of the version's fits judged the window, or -1
    status=np.int8,
    severity=np.int8,
    change=np.int8,
    is_anomaly=np.bool_,
)
# Half of all windows lie on the side that a one-sided monitor ignores.
ONE_SIDED_SURPRISE = math.log(2)
_LN_10 = math.log(10)


def probability_of(scores: Floats) -> Floats:
    return np.asarray(-np.expm1(-scores * _LN_10))


@kernel
def judge(
    policy: Record,
    levels: Records,
    tails: Records,
    incidents: Records,
    groups: Ints,
    members: Ints,
    windows: Ints,
    values: Floats,
    retires: Flags,
    outputs: Floats,
    lacks_driver: Flags,
    verdicts: Records,
) -> None:
    """Judge rows in order. `outputs` is by fit and row, `levels` by fit and member, `tails` by fit, member and side."""
    for row in range(len(groups)):
        verdict, incident, member, value = verdicts[row], incidents[groups[row]], members[row], values[row]
        verdict.expected = verdict.lower_bound = verdict.upper_bound = verdict.score = np.nan
        verdict.fit, verdict.change, verdict.is_anomaly = -1, NO_CHANGE, False
        verdict.status = WINDOW_STATUS_NO_DATA if np.isnan(value) else WINDOW_STATUS_WARMING_UP
        for fit in range(len(outputs)):
            output = outputs[fit, row]
            if not np.isfinite(value - output):
                continue
            state = levels[fit, member]
            spread = spread_at(state, output)
            if verdict.fit < 0:
                verdict.fit, verdict.expected = fit, output + state.level
                verdict.status = WINDOW_STATUS_DRIVER_MISSING if lacks_driver[row] else WINDOW_STATUS_SCORED
                above, below = tails[fit, member, ABOVE], tails[fit, member, BELOW]
                _weigh(policy, above, below, incident, windows[row], value, spread, verdict)
            follow(state, value - output, spread, incident.severity > 0)
            if verdict.change == NEW_NORMAL:
                accept_held(state)
        if retires[row] and incident.severity > 0:
            verdict.change = RETIRED
        verdict.severity, verdict.incident_start = incident.severity, incident.start
        if verdict.change >= RECOVERED:
            close(incident)


@kernel
def _weigh(
    policy: Record,
    above: Record,
    below: Record,
    incident: Record,
    window: int,
    value: float,
    spread: float,
    verdict: Record,
) -> None:
    verdict.upper_bound = verdict.expected + above.edge * spread
    verdict.lower_bound = verdict.expected - below.edge * spread
    is_above = value > verdict.expected
    tail = above if is_above else below
    distance = abs(value - verdict.expected) / spread
    surprise = surprise_at(tail, distance)
    watched = policy.direction == DIRECTION_BOTH or is_above == (policy.direction == DIRECTION_UP)
    if policy.direction != DIRECTION_BOTH:
        surprise = surprise + ONE_SIDED_SURPRISE if watched else -math.log1p(-math.exp(-surprise) / 2)
    verdict.score = surprise / _LN_10
    verdict.is_anomaly = watched and not verdict.lower_bound <= value <= verdict.upper_bound
    calm = not watched or distance < CALM_SHARE * tail.edge
    verdict.change = step_incident(policy, incident, window, surprise, verdict.is_anomaly, calm)
