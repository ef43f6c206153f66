"""The ways in which a window can be odd, each measured as a signed number.

No one time scale serves every series: a spike is plain beside the last few windows, a wrong level beside the season,
and a leak only in an average. Training and live scoring both measure with `observe`, so they agree.
"""

import math

import numpy as np

from askew.data.arrays import Floats, Record
from askew.data.kernel import kernel
from askew.data.state import record_type

# The first four show in a single window. The others build up.
SPIKE, DEPARTURE, FALL, JUMP, SWING, DRIFT, ROUGHNESS = range(7)
SIGNAL_COUNT, SUDDEN_COUNT = 7, 4
ABOVE, BELOW = 0, 1

# Set by training.
SETTINGS = ("level_gain", "spread_floor", "spread_base", "spread_slope")
# Moved by every window.
TRACKS = (
    "level",  # of the value less the model's output, over about a day
    "near",  # the same, over the last few windows
    "near_error",
    "drift",
    "last_value",
    "last_residual",
    "quick_mean",
    "short_mean",
    "long_mean",
    "usual_step",
    "roughness",
)
TRACKER = record_type(
    **dict.fromkeys([*SETTINGS, *TRACKS], np.float64),
    held_level=np.float64,  # where the level would be if the present incident were normal
    held=np.int32,  # for how many windows
    beat_record=np.bool_,
)

_LARGEST_PULL = 3.0  # in spreads
_HELD_GAIN = 0.03
_NEAR_GAIN, _NEAR_ERROR_GAIN, _NEAR_PULL, _NEAR_LEAK = 0.15, 0.03, 4.0, 0.02
_QUICK_GAIN, _SHORT_GAIN, _DRIFT_GAIN, _LONG_GAIN = 0.3, 1 / 6, 1 / 16, 1 / 48
_DEEPEST_FALL = 1e-3
# A move of the value itself counts only so far as the model leaves it unexplained.
_UNEXPLAINED = 2.0
# A spike counts from at most this many spreads on the far side of the level.
REBOUND = 1.0


@kernel
def spread_at(state: Record, output: float) -> float:
    return float(max(state.spread_floor, state.spread_base + state.spread_slope * output))


@kernel
def observe(state: Record, value: float, output: float, signals: Floats) -> None:
    """Measure a window, in spreads but for FALL, and move every track except the level."""
    if math.isnan(state.last_value):
        restart(state, value, output)
    residual, spread = value - output, spread_at(state, output)
    departure, spike, jump = residual - state.level, residual - state.near, value - state.quick_mean
    step = min(abs(value - state.last_value), abs(residual - state.last_residual))

    # The leak lets a series that has been perfectly still start to move.
    pull = _NEAR_PULL * state.near_error + _NEAR_LEAK * abs(spike)
    state.near += _NEAR_GAIN * min(max(spike, -pull), pull)
    state.near_error += _NEAR_ERROR_GAIN * (min(abs(spike), pull) - state.near_error)
    state.drift += _DRIFT_GAIN * (departure / spread - state.drift)
    state.quick_mean += _QUICK_GAIN * jump
    state.short_mean += _SHORT_GAIN * (value - state.short_mean)
    state.long_mean += _LONG_GAIN * (value - state.long_mean)
    state.roughness += _SHORT_GAIN * (step / spread - state.usual_step - state.roughness)
    state.usual_step += state.level_gain / 3 * (step / spread - state.usual_step)
    state.last_value, state.last_residual = value, residual

    expected = output + state.level
    signals[SPIKE], signals[DEPARTURE], signals[DRIFT] = spike / spread, departure / spread, state.drift
    signals[FALL] = math.log(max(value / expected, _DEEPEST_FALL)) if value < expected and expected > 0 else 0.0
    signals[JUMP], signals[SWING] = jump / spread, (state.short_mean - state.long_mean) / spread
    signals[ROUGHNESS] = state.roughness


@kernel
def discount(signals: Floats) -> None:
    """Drop what is only the rebound from an earlier departure, or what the model expected."""
    departure = signals[DEPARTURE]
    for signal in (SPIKE, JUMP, SWING, DRIFT):
        if signals[signal] * departure <= 0:
            signals[signal] = 0.0
    for signal in (SPIKE, JUMP, SWING):
        most = abs(departure) + REBOUND if signal == SPIKE else _UNEXPLAINED * abs(departure)
        signals[signal] = math.copysign(min(abs(signals[signal]), most), departure)
    signals[ROUGHNESS] = max(signals[ROUGHNESS], 0.0)


@kernel
def follow(state: Record, residual: float, spread: float, hold: bool) -> None:
    """Move the level. A window of an incident is held, and teaches it nothing."""
    if not hold:
        pull = _LARGEST_PULL * spread
        state.level += state.level_gain * min(max(residual - state.level, -pull), pull)
    else:
        state.held_level += max(1 / (state.held + 1), _HELD_GAIN) * (residual - state.held_level)
    state.held = state.held + 1 if hold else 0


@kernel
def accept_held(state: Record) -> None:
    if state.held:
        state.level, state.held = state.held_level, 0


@kernel
def restart(state: Record, value: float, output: float) -> None:
    """Forget the recent past, so that an incident which is over does not echo in the averages."""
    state.near, state.drift, state.roughness = state.level, 0.0, 0.0
    state.quick_mean = state.short_mean = state.long_mean = output + state.level
    state.last_value, state.last_residual = value, value - output
