"""Exponential smoothing with autoregressive errors. It keeps a level, a damped slope and a correction to the season.

A setting is the gains of those three, and the season's period in windows.
"""

import numpy as np

from askew.data.arrays import Floats, Ints
from askew.data.kernel import kernel
from askew.training.arima import autoregression

_HIGHEST_ORDER = 8
_DAMPING = 0.95
# Rows of the state, which has a column for each window.
_LEVEL, _SLOPE, _SEASON, _ERROR = range(4)


def smooth(series: Floats, settings: Floats, origins: Ints, steps: Ints, length: int) -> tuple[Floats, Floats, Floats]:
    """For each setting, give its forecast, its response to one error, and its predictions by past origin and step."""
    paths, responses = np.empty((2, len(settings), length))
    trials = np.empty((len(settings), len(origins), len(steps)))
    # How far a slope of 1 has carried the level, by step.
    climbs = np.cumsum(_DAMPING ** np.arange(1, length + 1))
    scratch = np.empty((4, len(series))), np.empty((4, length)), np.empty((3, _HIGHEST_ORDER + 1))
    _smooth(series, settings, origins, steps, np.arange(1, length + 1), climbs, *scratch, paths, responses, trials)
    return paths, responses, trials


@kernel
def _smooth(
    series: Floats,
    settings: Floats,
    origins: Ints,
    steps: Ints,
    all_steps: Ints,
    climbs: Floats,
    state: Floats,
    echo: Floats,
    scratch: Floats,
    paths: Floats,
    responses: Floats,
    trials: Floats,
) -> None:
    count, weights = len(series), scratch[0]
    for candidate in range(len(settings)):
        setting, seen, response = settings[candidate], 1, responses[candidate]
        state[_LEVEL, 0], state[_SLOPE, 0], state[_SEASON, 0], state[_ERROR, 0] = series[0], 0, 0, 0
        for window in range(1, count):
            error = series[window] - _predict(state, window, setting)
            seen += not np.isnan(error)
            _learn(state, window, setting, max(setting[0], 1 / seen), 0.0 if np.isnan(error) else error)
        order = autoregression(state[_ERROR, :count], seen, scratch)
        lags, path, period = weights[: order + 1], paths[candidate], int(setting[3])
        _respond(echo, setting, lags, response)
        _project(state, count - 1, all_steps, period, lags, climbs, response, path)
        for trial in range(len(origins)):
            _project(state, origins[trial], steps, period, lags, climbs, response, trials[candidate, trial])


@kernel
def _predict(state: Floats, window: int, setting: Floats) -> float:
    """Carry the state into a window, and return its sum."""
    period = int(setting[3])
    slope = state[_SLOPE, window] = _DAMPING * state[_SLOPE, window - 1]
    level = state[_LEVEL, window] = state[_LEVEL, window - 1] + slope
    season = state[_SEASON, window] = state[_SEASON, window - period] if window >= period else 0.0
    return float(level + season)


@kernel
def _learn(state: Floats, window: int, setting: Floats, level_gain: float, error: float) -> None:
    state[_LEVEL, window] += level_gain * error
    state[_SLOPE, window] += setting[1] * error
    state[_SEASON, window] += setting[2] * error
    state[_ERROR, window] = error


@kernel
def _respond(state: Floats, setting: Floats, lags: Floats, response: Floats) -> None:
    """Follow an error of 1, from its own window on."""
    state[_LEVEL, 0], state[_SLOPE, 0], state[_SEASON, 0] = setting[0], setting[1], setting[2]
    state[_ERROR, 0] = response[0] = 1
    for window in range(1, len(response)):
        error = 0.0
        for lag in range(1, min(len(lags), window + 1)):
            error += lags[lag] * state[_ERROR, window - lag]
        response[window] = _predict(state, window, setting) + error
        _learn(state, window, setting, setting[0], error)


@kernel
def _project(
    state: Floats, origin: int, steps: Ints, period: int, lags: Floats, climbs: Floats, response: Floats, out: Floats
) -> None:
    """The smoothing is linear, so no window between the steps need be visited."""
    level, slope = state[_LEVEL, origin], state[_SLOPE, origin]
    for place, step in enumerate(steps):
        alike = origin - (-step) % period
        out[place] = level + slope * climbs[step - 1] + (state[_SEASON, alike] if alike >= 0 else 0.0)
    # What past errors add to each of the next few acts like a new error there.
    for ahead in range(1, len(lags)):
        carried = 0.0
        for lag in range(ahead, min(len(lags), origin + ahead + 1)):
            carried += lags[lag] * state[_ERROR, origin + ahead - lag]
        for place, step in enumerate(steps):
            out[place] += carried * response[step - ahead] if step >= ahead else 0.0
