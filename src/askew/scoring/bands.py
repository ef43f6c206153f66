"""A window's band, and how far beyond it the window's signals lie."""

import math

from askew.data.arrays import Floats, Record, Records
from askew.data.kernel import kernel
from askew.scoring.limits import surprise_at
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
    discount,
    restart,
)
from askew.v1.spec_pb2 import DIRECTION_BOTH, DIRECTION_DOWN, DIRECTION_UP

# How much a new record in each signal says. A departure is often only the season being a little off.
_RECORD_WEIGHTS = (1.25, 1.5, 2.5, 0.72, 1.1, 0.83, 2.1, 0.7)
_HIGHEST = 1e30
_EXPECTED_HEIGHT = 0.8  # of its edge


@kernel
def _least_effect(policy: Record, usual: float) -> float:
    return float(max(policy.min_effect, policy.min_relative_effect * abs(usual)))


@kernel
def draw_band(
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
def weigh(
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
