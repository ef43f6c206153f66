"""The loop that joins signals, limits and policy. It is one loop because an open incident holds the level still."""

import math

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.bands import draw_band, weigh
from askew.scoring.checks import step_checks
from askew.scoring.learning import learn, teach_baseline
from askew.scoring.online import judge_online
from askew.scoring.policy import (
    CALM_STRANGENESS,
    NO_CHANGE,
    OPENED,
    RECOVERED,
    RETIRED,
    SWUNG,
    close,
    step_incident,
    take_side,
    wariness,
)
from askew.scoring.signals import (
    DEPARTURE,
    FALL,
    HEIGHT,
    ROUGHNESS,
    SIGNAL_COUNT,
    SUDDEN_COUNT,
    observe,
    predicted,
    spread_at,
    unrest,
)
from askew.v1.detector_pb2 import (
    WINDOW_STATUS_DRIVER_MISSING,
    WINDOW_STATUS_NO_DATA,
    WINDOW_STATUS_SCORED,
    WINDOW_STATUS_WARMING_UP,
)

# Reasons beyond the signals.
FIXED_LIMIT, CHECK = SIGNAL_COUNT, SIGNAL_COUNT + 1

VERDICT = record_type(
    value=np.float64,
    expected=np.float64,
    lower_bound=np.float64,
    upper_bound=np.float64,
    score=np.float64,
    anomaly_probability=np.float64,
    strangeness=np.float64,
    surprise=np.float64,
    z=np.float64,  # the departure in spreads
    incident_start=np.int64,
    checks=np.int16,
    fit=np.int8,  # which of the version's fits judged the window, or -1
    reason=np.int8,
    status=np.int8,
    severity=np.int8,
    change=np.int8,
    is_anomaly=np.bool_,
    online=np.bool_,  # the online baseline judged it
)
_NOISY_HOUR, _PLAIN_DEPARTURE = 1.5, 4.0


@kernel
def judge(
    policy: Record,
    trackers: Records,
    limits: Records,
    rarities: Records,
    incidents: Records,
    checks: Records,
    baselines: Records,
    groups: Ints,
    members: Ints,
    windows: Ints,
    values: Floats,
    retires: Flags,
    outputs: Floats,
    scales: Floats,
    lacks_driver: Flags,
    signals: Floats,
    verdicts: Records,
) -> None:
    """Judge rows in order.

    `trackers`, `limits` and `rarities` are by fit and member. `outputs` are by fit and row, and so are any `scales`:
    one for the hour, and one for having few rows.
    """
    for row in range(len(groups)):
        verdict, incident, member, value = verdicts[row], incidents[groups[row]], members[row], values[row]
        _blank(policy, verdict, value)
        caution = wariness(policy, incident)
        for fit in range(len(outputs)):
            output = outputs[fit, row]
            if not math.isfinite(value - output):
                continue
            state, own_limits, rarity = trackers[fit, member], limits[fit, member], rarities[fit, member]
            if verdict.fit >= 0:
                # A fit that stands by keeps only its level, and starts its other tracks when it is needed.
                state.last_value, state.near = np.nan, state.level
                continue
            near = state.level if incident.severity or math.isnan(state.last_value) else predicted(state)
            for_hour, scale = (scales[fit, row, 0], scales[fit, row, 1]) if len(scales) else (1.0, 1.0)
            spread, widening = caution * for_hour * scale * spread_at(state, output), unrest(state)
            observe(state, value, output, spread, scale, signals)
            # Neither a fall nor a height is measured in this spread, so they know nothing of a noisy hour.
            usual, noisy = output + state.level, for_hour > _NOISY_HOUR and state.dispersion < 0
            fall_below = max(usual / 2, usual - _PLAIN_DEPARTURE * spread) if noisy else math.inf
            signals[FALL] *= value < fall_below
            signals[HEIGHT] *= not noisy or abs(signals[DEPARTURE]) > _PLAIN_DEPARTURE
            verdict.fit, verdict.z, state.used = fit, signals[DEPARTURE], True
            verdict.status = WINDOW_STATUS_DRIVER_MISSING if lacks_driver[row] else WINDOW_STATUS_SCORED
            draw_band(policy, state, own_limits, rarity, output, near, spread, scale, widening, fall_below, verdict)
            weigh(policy, state, own_limits, rarity, incident, value, output, signals, verdict)
            if len(checks):
                verdict.checks = step_checks(checks[groups[row]], policy.checks, value, verdict.z)
        untrained = member < 0 and len(baselines) > 0 and math.isfinite(value)
        if untrained:
            judge_online(policy, baselines[groups[row]], value, verdict)
        _decide(policy, incident, windows[row], value, verdict)
        if untrained:
            teach_baseline(policy, baselines[groups[row]], incident, windows[row], value, verdict)
        if retires[row] and incident.severity > 0:
            verdict.change = RETIRED if verdict.change != OPENED else NO_CHANGE
        for fit in range(len(outputs)):
            if math.isfinite(value - outputs[fit, row]):
                state, own_limits = trackers[fit, member], limits[fit, member]
                learn(state, own_limits, incident, windows[row], value, outputs[fit, row], verdict.change)
        verdict.severity, verdict.incident_start = incident.severity, incident.start
        if verdict.change >= RECOVERED or retires[row]:
            close(incident)
        if retires[row] and len(baselines):
            baselines[groups[row]].count = 0


@kernel
def _blank(policy: Record, verdict: Record, value: float) -> None:
    verdict.expected = verdict.lower_bound = verdict.upper_bound = np.nan
    verdict.score = verdict.anomaly_probability = np.nan
    verdict.strangeness = verdict.surprise = 0.0
    verdict.value, verdict.online = value, False
    verdict.fit, verdict.reason, verdict.checks, verdict.change, verdict.is_anomaly = -1, DEPARTURE, 0, NO_CHANGE, False
    unjudged = WINDOW_STATUS_WARMING_UP if policy.modelled else WINDOW_STATUS_SCORED
    verdict.status = WINDOW_STATUS_NO_DATA if np.isnan(value) else unjudged


@kernel
def _decide(policy: Record, incident: Record, window: int, value: float, verdict: Record) -> None:
    judged = verdict.fit >= 0 or verdict.online
    if not judged and not (math.isfinite(value) and (policy.above < math.inf or policy.below > -math.inf)):
        return
    evidence = max(verdict.surprise - policy.alarm_surprise, 0.0)
    verdict.is_anomaly, calm = verdict.strangeness > 1, verdict.strangeness < CALM_STRANGENESS
    if verdict.checks and not verdict.is_anomaly:
        verdict.is_anomaly, calm, verdict.reason = True, False, CHECK
    if not policy.below <= value <= policy.above:
        verdict.is_anomaly, verdict.reason = True, FIXED_LIMIT
    if not policy.clear_below <= value <= policy.clear_above:
        calm, evidence = False, math.inf if verdict.reason == FIXED_LIMIT or incident.severity else evidence
    if not judged:
        verdict.score = 2.0 if verdict.is_anomaly else 0.0
    elif verdict.is_anomaly:
        verdict.score = max(verdict.score, 1.0)
    may_page = policy.online_pages or not verdict.online or evidence == math.inf
    swung = False
    if verdict.is_anomaly:
        plain_side = _plain_side(policy, value, verdict)
        lean = 0 if verdict.reason in (ROUGHNESS, CHECK) else 1 if verdict.z > 0 else -1
        swung = take_side(incident, window, plain_side or lean, plain_side != 0)
    change = step_incident(policy, incident, window, evidence, verdict.is_anomaly, calm, may_page)
    verdict.change = SWUNG if swung else change
    if verdict.change in (OPENED, SWUNG):
        incident.sudden = verdict.reason < SUDDEN_COUNT


@kernel
def _plain_side(policy: Record, value: float, verdict: Record) -> int:
    """Give 1 or -1 for an anomalous window that is beyond a limit or its band, and 0 for a subtler one."""
    if verdict.reason == FIXED_LIMIT:
        return 1 if value > policy.above else -1
    # The band of a small count reaches down to zero.
    return int(value > verdict.upper_bound) - int(value < verdict.lower_bound or verdict.reason == FALL)
