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
# Each window waits for the one before, so a processor is kept busy only by several settings in turn.
_ABREAST = 4


def smooth(series: Floats, settings: Floats, origins: Ints, steps: Ints, length: int) -> tuple[Floats, Floats, Floats]:
    """For each setting, give its forecast, its response to one error, and its predictions by step and past origin."""
    paths, responses = np.empty((len(settings), length, 1)), np.empty((len(settings), length))
    trials, all_steps = np.empty((len(settings), len(steps), len(origins))), np.arange(1, length + 1)
    # How far a slope of 1 has carried the level, by step.
    climbs = np.cumsum(_DAMPING**all_steps)
    states, echo = np.empty((_ABREAST, 4, len(series))), np.empty((4, length))
    scratch = np.empty((3, _HIGHEST_ORDER + 1)), np.empty((2 + 2 * _HIGHEST_ORDER, len(origins)))
    last = np.array([len(series) - 1])
    _smooth(series, settings, origins, steps, last, all_steps, climbs, states, echo, *scratch, paths, responses, trials)
    return paths[:, :, 0], responses, trials


@kernel
def _smooth(
    series: Floats,
    settings: Floats,
    origins: Ints,
    steps: Ints,
    last: Ints,
    all_steps: Ints,
    climbs: Floats,
    states: Floats,
    echo: Floats,
    weights: Floats,
    scratch: Floats,
    paths: Floats,
    responses: Floats,
    trials: Floats,
) -> None:
    seen = 0
    for candidate in range(len(settings)):
        if candidate % _ABREAST == 0:
            seen = _follow(series, settings[candidate : candidate + _ABREAST], states)
        state, setting, response = states[candidate % _ABREAST], settings[candidate], responses[candidate]
        order = autoregression(state[_ERROR], seen, weights)
        lags, period = weights[0, : order + 1], int(setting[3])
        _respond(echo, setting, lags, response)
        _project(state, last, all_steps, period, lags, climbs, response, scratch, paths[candidate])
        _project(state, origins, steps, period, lags, climbs, response, scratch, trials[candidate])


@kernel
def _follow(series: Floats, settings: Floats, states: Floats) -> int:
    """Fill in each setting's state, and count the windows that have a value."""
    for place in range(len(settings)):
        state = states[place]
        state[_LEVEL, 0], state[_SLOPE, 0], state[_SEASON, 0], state[_ERROR, 0] = series[0], 0, 0, 0
    seen = 1
    for window in range(1, len(series)):
        value = series[window]
        seen += not np.isnan(value)
        least_gain = 1 / seen
        for place in range(len(settings)):
            state, setting = states[place], settings[place]
            error = value - _predict(state, window, setting)
            _learn(state, window, setting, max(setting[0], least_gain), 0.0 if np.isnan(error) else error)
    return seen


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
    state: Floats,
    origins: Ints,
    steps: Ints,
    period: int,
    lags: Floats,
    climbs: Floats,
    response: Floats,
    scratch: Floats,
    out: Floats,
) -> None:
    """The smoothing is linear, so no window between the steps need be visited. Inner loops go along the origins."""
    count, order = len(origins), len(lags) - 1
    levels, slopes, errors, carried = scratch[0], scratch[1], scratch[2:], scratch[2 + _HIGHEST_ORDER :]
    for at, origin in enumerate(origins):
        levels[at], slopes[at] = state[_LEVEL, origin], state[_SLOPE, origin]
        for back in range(order):
            errors[back, at] = state[_ERROR, origin - back] if back <= origin else 0.0
    # What past errors add to each of the next few acts like a new error there.
    for ahead in range(order):
        carried[ahead] = 0.0
        for back in range(order - ahead):
            _add(carried[ahead], errors[back], lags[1 + ahead + back], count)
    for place, step in enumerate(steps):
        row, climb, behind = out[place], climbs[step - 1], -step % period
        for at in range(count):
            alike = origins[at] - behind
            row[at] = levels[at] + slopes[at] * climb + (state[_SEASON, alike] if alike >= 0 else 0.0)
        for ahead in range(min(order, step)):
            _add(row, carried[ahead], response[step - 1 - ahead], count)


@kernel
def _add(totals: Floats, values: Floats, weight: float, count: int) -> None:
    for at in range(count):
        totals[at] += weight * values[at]
