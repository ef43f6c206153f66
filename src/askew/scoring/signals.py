"""The ways in which a window can be odd, each measured as a signed number.

No one time scale serves every series: a spike is plain beside the last few windows, a wrong level beside the season,
and a leak only in an average. Training and live scoring both measure with `observe`, so they agree.
"""

import math

import numpy as np

from askew.data.arrays import Floats, Record
from askew.data.kernel import kernel
from askew.data.state import record_type

# The first five show in a single window. The others build up.
SPIKE, DEPARTURE, FALL, JUMP, HEIGHT, SWING, DRIFT, ROUGHNESS = range(8)
SIGNAL_COUNT, SUDDEN_COUNT = 8, 5
ABOVE, BELOW = 0, 1

# Set by training. Calibration, in model.proto, says what each field means.
SETTINGS = {
    **dict.fromkeys(["spread_floor", "spread_base", "spread_slope", "fall_from"], np.float64),
    **dict.fromkeys(["level_gain", "dispersion", "drift_pull"], np.float32),
    **dict.fromkeys(["near_gain", "weight1", "weight2", "weight3", "usual_noise"], np.float32),
}
# Moved by the detector.
TRACKS = {
    **dict.fromkeys(["level", "near", "near_error", "last_value", "last_residual", "middle"], np.float64),
    **dict.fromkeys(["quick_mean", "short_mean", "long_mean", "error1", "error2", "error3"], np.float64),
    **dict.fromkeys(["drift", "usual_step", "roughness", "noise", "shortfall"], np.float32),
}
TRACKER = record_type(
    held_level=np.float64,  # where the level would be if the present incident were normal
    held_error=np.float64,  # the mean size of the errors around that
    **TRACKS,
    **SETTINGS,
    held=np.int32,  # for how many windows
    beat_record=np.bool_,
    used=np.bool_,  # it has judged a window, or seen an incident end
)

_LARGEST_PULL = 3.0  # in spreads
_HELD_GAIN = 0.03
_NEAR_ERROR_GAIN, _NEAR_PULL, _NEAR_LEAK = 0.03, 4.0, 0.02
_NOISE_GAIN, _NOISE_PULL = 0.02, 3.0
_QUICK_GAIN, _SHORT_GAIN, _DRIFT_GAIN, _LONG_GAIN = 0.3, 1 / 6, 1 / 16, 1 / 48
_DEEPEST_FALL = 1e-3
_OUTAGE, _MOST_SHORTFALL = 0.1, 60.0
_LARGEST_STEP = 1e30  # in spreads
# A move of the value itself counts only so far as the model leaves it unexplained.
_UNEXPLAINED_JUMP = 2.0
_DEPARTURE_FOR_HEIGHT = 2.5
# A spike counts from at most this many spreads on the far side of the level.
REBOUND = 1.0
# The Cornish-Fisher term that brings four spreads to the same quantile of a count as of a normal law.
SKEW_ALLOWANCE = 0.64


@kernel
def spread_at(state: Record, output: float) -> float:
    if state.dispersion < 0:
        return float(max(state.spread_floor, state.spread_base + state.spread_slope * output))
    mean = max(output + state.level, state.spread_base)
    return float(math.sqrt(mean * (1 + state.dispersion * mean)) + SKEW_ALLOWANCE * (1 + 2 * state.dispersion * mean))


@kernel
def predicted(state: Record) -> float:
    """Give the next residual, by the ARIMA model."""
    return float(
        state.near + state.weight1 * state.error1 + state.weight2 * state.error2 + state.weight3 * state.error3
    )


@kernel
def unrest(state: Record) -> float:
    """Give the factor by which recent noise widens the spread of a spike."""
    return float(max(state.noise, 1.0))


@kernel
def smooth(state: Record, residual: float) -> float:
    """Move the near level, and return its clipped error."""
    error = residual - state.near
    # The leak lets a series that has been perfectly still start to move.
    pull = _NEAR_PULL * state.near_error + _NEAR_LEAK * abs(error)
    error = min(max(error, -pull), pull)
    state.near += state.near_gain * error
    state.near_error += _NEAR_ERROR_GAIN * (abs(error) - state.near_error)
    return float(error)


@kernel
def observe(state: Record, value: float, output: float, spread: float, scale: float, signals: Floats) -> None:
    """Measure a window, and move every track except the level.

    Signals are in spreads, but for FALL. That is the logarithm of a ratio, which allows only for few rows, by `scale`;
    or, for a count, the evidence of an outage.
    """
    if math.isnan(state.last_value):
        restart(state, value, output)
    residual, widening = value - output, unrest(state)
    departure, spike, jump = (
        (residual - state.level) / spread,
        (residual - predicted(state)) / spread,
        value - state.quick_mean,
    )
    step = min(min(abs(value - state.last_value), abs(residual - state.last_residual)) / spread, _LARGEST_STEP)

    state.error1, state.error2, state.error3 = smooth(state, residual), state.error1, state.error2
    state.noise += _NOISE_GAIN * (
        min(abs(spike) / state.usual_noise, _NOISE_PULL * widening, _LARGEST_STEP) - state.noise
    )
    pull = min(state.drift_pull, _LARGEST_STEP)
    state.drift += _DRIFT_GAIN * (min(max(departure, -pull), pull) - state.drift)
    state.quick_mean += _QUICK_GAIN * jump
    state.short_mean += _SHORT_GAIN * (value - state.short_mean)
    state.long_mean += _LONG_GAIN * (value - state.long_mean)
    state.roughness += _SHORT_GAIN * (step - state.usual_step - state.roughness)
    state.usual_step += state.level_gain / 3 * (step - state.usual_step)
    state.last_value, state.last_residual = value, residual

    expected = output + state.level
    signals[SPIKE], signals[DEPARTURE], signals[DRIFT] = spike / widening, departure, state.drift
    if state.dispersion >= 0:
        signals[FALL] = -_shortfall(state, value, expected)
    elif value < expected and expected > state.fall_from:
        signals[FALL] = math.log(max(value / expected, _DEEPEST_FALL)) / scale
    else:
        signals[FALL] = 0.0
    signals[JUMP], signals[SWING] = jump / spread, (state.short_mean - state.long_mean) / spread
    signals[HEIGHT], signals[ROUGHNESS] = (value - state.middle) / state.spread_floor, state.roughness


@kernel
def _shortfall(state: Record, count: float, mean: float) -> float:
    """Add up the evidence, in nats, that a count has fallen to a tenth. Give it while windows go on adding to it."""
    if mean <= state.spread_base:
        state.shortfall = 0.0
        return 0.0
    dispersion, count = max(state.dispersion, 1e-9), max(count, 0.0)
    odds = math.log1p(dispersion * mean) - math.log1p(dispersion * mean * _OUTAGE)
    evidence = count * math.log(_OUTAGE) + (count + 1 / dispersion) * odds
    total = max(state.shortfall + evidence, 0.0)
    state.shortfall = min(total, _MOST_SHORTFALL)
    return float(total) if evidence > 0 else 0.0


@kernel
def discount(signals: Floats) -> None:
    """Drop what is only the rebound from an earlier departure, or what the model expected."""
    departure, size = signals[DEPARTURE], abs(signals[DEPARTURE])
    for signal in (SPIKE, JUMP, HEIGHT, SWING, DRIFT):
        if signals[signal] * departure <= 0:
            signals[signal] = 0.0
    for signal, most in ((SPIKE, size + REBOUND), (JUMP, _UNEXPLAINED_JUMP * size), (SWING, size)):
        signals[signal] = math.copysign(min(abs(signals[signal]), most), departure)
    signals[HEIGHT] *= size > _DEPARTURE_FOR_HEIGHT
    signals[ROUGHNESS] = max(signals[ROUGHNESS], 0.0)


@kernel
def follow(state: Record, residual: float, spread: float, hold: bool) -> None:
    """Move the level. A window of an incident is held, and teaches it nothing."""
    if not hold:
        pull = _LARGEST_PULL * spread
        state.level += state.level_gain * min(max(residual - state.level, -pull), pull)
    else:
        gain = max(1 / (state.held + 1), _HELD_GAIN)
        state.held_level += gain * (residual - state.held_level)
        state.held_error += gain * (abs(residual - state.held_level) - state.held_error)
    state.held = state.held + 1 if hold else 0


@kernel
def accept_held(state: Record) -> None:
    if state.held:
        state.middle += state.held_level - state.level
        state.level, state.held = state.held_level, 0


@kernel
def restart(state: Record, value: float, output: float) -> None:
    """Forget the recent past, so that an incident which is over does not echo in the averages."""
    state.near, state.drift, state.roughness = state.level, 0.0, 0.0
    state.error1 = state.error2 = state.error3 = state.shortfall = 0.0
    state.quick_mean = state.short_mean = state.long_mean = output + state.level
    state.last_value, state.last_residual = value, value - output


@kernel
def put_behind(state: Record, value: float, output: float) -> None:
    """Forget an incident that is over. A value that has settled beside the level must not seem to jump."""
    near, quick_mean = state.near, state.quick_mean
    restart(state, value, output)
    if abs(value - output - near) < abs(value - output - state.near):
        state.near = near
    if abs(value - quick_mean) < abs(value - state.quick_mean):
        state.quick_mean = state.short_mean = state.long_mean = quick_mean
