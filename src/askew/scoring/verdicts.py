"""The loop that joins signals, limits and policy. It is one loop because an open incident holds the level still."""

import math

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Record, Records
from askew.data.kernel import kernel
from askew.data.state import record_type
from askew.scoring.checks import step_checks
from askew.scoring.limits import surprise_at
from askew.scoring.online import judge_online, learn_online
from askew.scoring.policy import (
    CALM_STRANGENESS,
    NEW_NORMAL,
    NO_CHANGE,
    OPENED,
    RECOVERED,
    RETIRED,
    close,
    step_incident,
    wariness,
)
from askew.scoring.signals import (
    ABOVE,
    BELOW,
    DEPARTURE,
    FALL,
    HEIGHT,
    REBOUND,
    ROUGHNESS,
    SIGNAL_COUNT,
    SPIKE,
    SUDDEN_COUNT,
    accept_held,
    discount,
    follow,
    observe,
    predicted,
    put_behind,
    restart,
    spread_at,
    unrest,
)
from askew.v1.detector_pb2 import (
    WINDOW_STATUS_DRIVER_MISSING,
    WINDOW_STATUS_NO_DATA,
    WINDOW_STATUS_SCORED,
    WINDOW_STATUS_WARMING_UP,
)
from askew.v1.spec_pb2 import DIRECTION_BOTH, DIRECTION_DOWN, DIRECTION_UP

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
# How much a new record in each signal says. A departure is often only the season being a little off.
_RECORD_WEIGHTS = (1.25, 1.5, 2.5, 0.72, 1.1, 0.83, 2.1, 0.7)
_HIGHEST = 1e30
_EXPECTED_HEIGHT = 0.8  # of its edge
_NOISY_HOUR, _PLAIN_DEPARTURE = 1.5, 4.0
_AS_IF_INCIDENTS = 12.0  # Edges learned on far less noise are not to be trusted until the next training.
_BEYOND_THE_LAW = 1.5  # times the noise that a count would have
_MEAN_TO_SPREAD = 1.25  # from a mean absolute error to a standard deviation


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
            _draw_band(policy, state, own_limits, rarity, output, near, spread, scale, widening, fall_below, verdict)
            _weigh(policy, state, own_limits, rarity, incident, value, output, signals, verdict)
            if len(checks):
                verdict.checks = step_checks(checks[groups[row]], policy.checks, value, verdict.z)
        untrained = member < 0 and len(baselines) > 0 and math.isfinite(value)
        if untrained:
            judge_online(policy, baselines[groups[row]], value, verdict)
        _decide(policy, incident, windows[row], value, verdict)
        if untrained:
            _learn_online(policy, baselines[groups[row]], incident, windows[row], value, verdict)
        if retires[row] and incident.severity > 0:
            verdict.change = RETIRED if verdict.change != OPENED else NO_CHANGE
        for fit in range(len(outputs)):
            if math.isfinite(value - outputs[fit, row]):
                _learn(trackers[fit, member], limits[fit, member], incident, value, outputs[fit, row], verdict.change)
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
def _least_effect(policy: Record, usual: float) -> float:
    return float(max(policy.min_effect, policy.min_relative_effect * abs(usual)))


@kernel
def _draw_band(
    policy: Record,
    state: Record,
    limits: Records,
    rarity: Record,
    output: float,
    near: float,
    spread: float,
    scale: float,
    widening: float,
    fall_below: float,
    verdict: Record,
) -> None:
    """The band is where a value would be neither a departure from the level nor a spike beside its neighbours."""
    usual = output + state.level
    upper, lower = usual + limits[DEPARTURE, ABOVE].edge * spread, usual - limits[DEPARTURE, BELOW].edge * spread
    if usual > state.fall_from and state.dispersion < 0 and limits[FALL, BELOW].edge < _HIGHEST:
        lower = max(lower, min(usual * math.exp(-scale * limits[FALL, BELOW].edge), fall_below))
    verdict.expected = min(max(output + near, lower), upper)
    if not state.held:
        upper = min(upper, max(output + near, usual - REBOUND * spread) + limits[SPIKE, ABOVE].edge * spread * widening)
        lower = max(lower, min(output + near, usual + REBOUND * spread) - limits[SPIKE, BELOW].edge * spread * widening)
    effect = _least_effect(policy, usual)
    verdict.upper_bound, verdict.lower_bound = max(upper, usual + effect), min(lower, usual - effect)
    if rarity.positive:
        verdict.expected, verdict.lower_bound = max(verdict.expected, 0.0), max(verdict.lower_bound, 0.0)
        verdict.upper_bound = max(verdict.upper_bound, 0.0)


@kernel
def _weigh(
    policy: Record,
    state: Record,
    limits: Records,
    rarity: Record,
    incident: Record,
    value: float,
    output: float,
    signals: Floats,
    verdict: Record,
) -> None:
    usual = output + state.level
    for signal in range(SIGNAL_COUNT):
        limit, size = limits[signal, int(signals[signal] < 0)], abs(signals[signal])
        if size > limit.record:
            limit.pending, state.beat_record = max(limit.pending, min(size, _HIGHEST)), True
    discount(signals)
    # A new height is no news where a trend or a holiday leads there.
    expected_height = abs(usual - state.middle) / state.spread_floor
    signals[HEIGHT] *= expected_height < _EXPECTED_HEIGHT * limits[HEIGHT, int(usual < state.middle)].edge
    signals[ROUGHNESS] *= policy.direction == DIRECTION_BOTH
    watched = policy.direction != (DIRECTION_DOWN if value > usual else DIRECTION_UP)
    if not watched and abs(signals[DEPARTURE]) > limits[DEPARTURE, int(value < usual)].edge:
        # It is no incident, but its end must not look like one.
        restart(state, value, output)
    strangeness, reason = 0.0, DEPARTURE
    if watched and abs(value - usual) >= _least_effect(policy, usual):
        for signal in range(SIGNAL_COUNT):
            # A window that is plainly outside needs no subtler reason, and the averages go on showing a sudden
            # incident long after it is over.
            if signal == SUDDEN_COUNT and (strangeness > 1 or (incident.severity > 0 and incident.sudden)):
                break
            share = min(abs(signals[signal]), _HIGHEST) / limits[signal, int(signals[signal] < 0)].edge
            strangeness, reason = (share, signal) if share > strangeness else (strangeness, reason)
    verdict.strangeness, verdict.reason = strangeness, reason
    verdict.surprise = surprise_at(rarity, policy.alarm_surprise, verdict.strangeness)
    verdict.anomaly_probability = -math.expm1(-verdict.surprise)
    verdict.score = verdict.strangeness if verdict.strangeness <= 1 else 1 + _novelty(limits, signals)


@kernel
def _novelty(limits: Records, signals: Floats) -> float:
    """Compare a window with the farthest that its group has gone before."""
    novelty = 0.0
    for signal in range(SIGNAL_COUNT):
        limit = limits[signal, int(signals[signal] < 0)]
        if limit.edge < _HIGHEST:
            novelty = max(novelty, _RECORD_WEIGHTS[signal] * min(abs(signals[signal]), _HIGHEST) / limit.record)
    return novelty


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
    verdict.change = step_incident(policy, incident, window, evidence, verdict.is_anomaly, calm, may_page)
    if verdict.change == OPENED:
        incident.sudden = verdict.reason < SUDDEN_COUNT


@kernel
def _learn_online(
    policy: Record, baseline: Record, incident: Record, window: int, value: float, verdict: Record
) -> None:
    # A level that has lasted as long as the one before it has as good a claim to be normal.
    outlasts = verdict.strangeness > 1 and window - incident.start >= baseline.count and policy.adapts
    if outlasts and verdict.change == NO_CHANGE and incident.evidence < math.inf:
        verdict.change = NEW_NORMAL
    learn_online(baseline, value, verdict.change, verdict.strangeness > 1)


@kernel
def _learn(state: Record, limits: Records, incident: Record, value: float, output: float, change: int) -> None:
    follow(state, value - output, spread_at(state, output), incident.severity > 0)
    if change == NEW_NORMAL:
        # A new level may be noisier too, and no version knows that yet.
        noise = _MEAN_TO_SPREAD * state.held_error
        accept_held(state)
        widening, state.noise = max(noise / state.spread_floor, 1.0), 1.0
        state.spread_floor *= widening
        if widening > 2:
            incident.recent = max(incident.recent, _AS_IF_INCIDENTS)
        if state.dispersion >= 0 and noise > _BEYOND_THE_LAW * spread_at(state, output):
            state.dispersion, state.spread_base = -1.0, 0.0
        limits[FALL, BELOW].edge *= widening if state.dispersion < 0 else 1.0
    if change >= RECOVERED:
        state.held, state.used = 0, True
        put_behind(state, value, output)
    if state.beat_record and (incident.severity == 0 or change >= RECOVERED):
        state.beat_record = False
        for signal in range(SIGNAL_COUNT):
            for side in (ABOVE, BELOW):
                limit = limits[signal, side]
                limit.record = max(limit.record, limit.pending)
