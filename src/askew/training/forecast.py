"""Forecasts: the seasonal model, and exponential smoothing with autoregressive errors of what it leaves.

The smoothing keeps a level, a damped slope and a correction to the season. Several settings of it are tried from past
origins, and blended by how well they did; so are the values and their logarithms. Intervals take their shape from the
response to one error, and their size from those same trials.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askew import models
from askew.data.arrays import Floats, Ints
from askew.data.kernel import kernel
from askew.data.time import DAY, LATEST, MONTH, WEEK
from askew.errors import InvalidInput
from askew.models import robust
from askew.models.base import Circumstances, History
from askew.models.seasonal.score import Scorer
from askew.specs.monitors import FEWEST_WINDOWS
from askew.training.arima import autoregression
from askew.windows import Grid

USUAL_PROBABILITY = 0.95
LONGEST_HORIZON = 100_000
_WINDOWS_SMOOTHED = 4096
_HIGHEST_ORDER = 8
_LEVEL_GAINS = (0.0, 0.01, 0.03, 0.1, 0.25, 0.55, 1.0)
_SLOPE_SHARES = (0.0, 0.03, 0.12)  # of the level's gain
_SEASON_GAINS = (0.0, 0.15, 0.3, 0.5)
_DRIFT_DISCOUNT = 0.3
_DAMPING = 0.95
_ORIGINS = 160
_STEPS_TRIED = 14
# A candidate's weight falls by a factor of e with each such share that its error exceeds the least.
_TOLERANCE = 0.08
# Rows of the smoothing's state, which has a column for each window.
_LEVEL, _SLOPE, _SEASON, _ERROR, _PREDICTED = range(5)


@dataclass(frozen=True)
class Forecast:
    windows: Ints
    # By group and window. NaN for a group that has a reason.
    expected: Floats
    lower_bound: Floats
    upper_bound: Floats
    # By group: why there is no forecast, or an empty string; and what the seasonal model found.
    reasons: list[str]
    descriptions: list[str]


@dataclass(frozen=True)
class _Outlook:
    band: Floats  # expected, lower and upper, by window
    tried: Ints  # the windows predicted in trials, by origin and step
    predicted: Floats  # likewise


def forecast(
    history: History, horizon: int, probability: float = USUAL_PROBABILITY, *, first_window: int | None = None
) -> Forecast:
    """Forecast `horizon` windows from `first_window`, by default the one after the history. Drivers are not used."""
    grid = Grid(history.spec)
    after = int(history.windows[-1]) + 1
    first = after if first_window is None else first_window
    check_request(grid, first, horizon, probability)
    if first < after:
        raise InvalidInput("A forecast cannot start before the end of its history.")
    values = np.where(np.isfinite(history.values), history.values, np.nan)
    reasons = [_obstacle(history.windows[~np.isnan(row)], first) for row in values]
    bands, descriptions = np.full((3, len(values), horizon), np.nan), [""] * len(values)
    windows = first + np.arange(horizon)
    groups = np.flatnonzero([not reason for reason in reasons])
    if len(groups):
        with np.errstate(all="ignore"):
            bands[:, groups], found = _forecast(replace(history, values=values[groups]), grid, windows, probability)
        for group, description in zip(groups, found, strict=True):
            if np.isfinite(bands[:, group]).all():
                descriptions[group] = description
            else:
                bands[:, group], reasons[group] = np.nan, "Its values are too large to work with."
    return Forecast(windows, bands[0], bands[1], bands[2], reasons, descriptions)


def check_request(grid: Grid, first_window: int, horizon: int, probability: float) -> None:
    if not 1 <= horizon <= LONGEST_HORIZON:
        raise InvalidInput(f"The horizon is {horizon:,} windows. It must be from 1 to {LONGEST_HORIZON:,}.")
    if first_window + horizon > grid.window_at(LATEST):
        raise InvalidInput("The horizon reaches beyond the year 2149. Shorten it.")
    if not 0.5 <= probability < 1:
        raise InvalidInput(f"The probability is {probability}. It must be at least 0.5 and below 1.")


def too_short(count: int) -> str:
    return f"A forecast takes {FEWEST_WINDOWS} windows with a value, and it has {count}."


def _obstacle(known: Ints, first_window: int) -> str:
    if len(known) < FEWEST_WINDOWS:
        return too_short(len(known))
    if first_window - 1 - known[-1] > min(known[-1] - known[0], _WINDOWS_SMOOTHED):
        return f"Its last value is too old: {first_window - 1 - known[-1]:,} empty windows follow it."
    if known[-FEWEST_WINDOWS] <= known[-1] - _WINDOWS_SMOOTHED:
        return f"Fewer than {FEWEST_WINDOWS} of its last {_WINDOWS_SMOOTHED:,} windows have a value."
    return ""


def _forecast(history: History, grid: Grid, windows: Ints, probability: float) -> tuple[Floats, list[str]]:
    values, starts = history.values, grid.local_starts(windows)
    unsigned = np.fmin.reduce(values, axis=1) >= 0
    # Seasons and noise often grow with the level. The shift keeps a rare zero from being an endless fall.
    logged = unsigned & (robust.quantile(values, 0.05) > 0)
    shifts = robust.median(values) / 10
    # In these units a usual logarithm is 1, so that a day's extra hour adds the same share to it as to the value.
    units = 11 * shifts / math.e
    scales = np.vstack([values, np.log((values + shifts[:, None]) / units[:, None])[logged]])
    fitted = models.fitter("seasonal")(replace(history, values=scales, drivers=np.empty((len(scales), 0, 0))))
    scorer = Scorer(fitted.export(np.ones(len(scales), np.bool_)).seasonal, len(scales), history.spec)
    ahead = Circumstances(starts, np.empty((len(starts), 0, 1)))

    def outlook(row: int) -> tuple[Floats, Floats, Floats]:
        """Return the band, and the predictions made in trials with the values that came."""
        known = history.windows[~np.isnan(scales[row])]
        known = known[known > known[-1] - _WINDOWS_SMOOTHED]
        columns = np.searchsorted(history.windows, known)
        series, seasons = np.full((2, known[-1] + 1 - known[0]), np.nan)
        series[known - known[0]], seasons[known - known[0]] = scales[row, columns], fitted.held_out[row, columns]
        flat = not np.nanmax(np.abs(seasons))
        found = _extrapolate(series - seasons, int(windows[-1] - known[-1]), history.width, probability, flat=flat)
        band = found.band[:, -len(windows) :] + scorer.output(np.full(len(windows), row), ahead)
        return band, found.predicted + seasons[found.tried], series[found.tried]

    bands, descriptions = np.empty((3, len(values), len(windows))), list(fitted.descriptions[: len(values)])
    for group, log_row in enumerate(len(values) - 1 + np.cumsum(logged)):
        band, predicted, actual = outlook(group)
        if logged[group]:
            log_band, log_predicted = (np.exp(logs) * units[group] - shifts[group] for logs in outlook(log_row)[:2])
            weight = _weights(np.abs(np.array([predicted, log_predicted]) - actual).reshape(2, -1))[1]
            # Far ahead, a slope in logarithms compounds beyond anything that the trials could vouch for.
            band += weight * (np.minimum(log_band, 10 * np.fmax(band[2], np.nanmax(values[group]))) - band)
            descriptions[group] = fitted.descriptions[log_row if weight > 0.5 else group]
        bands[:, group] = np.maximum(band, 0) if unsigned[group] else band
    return bands, descriptions


def _weights(misses: Floats) -> Floats:
    losses = np.nan_to_num(robust.mean(misses), nan=np.inf)
    best = misses[np.argmin(losses)]
    # An incident adds the same to every loss, so differences are measured against ordinary errors.
    ordinary = robust.mean(np.minimum(best, 3 * robust.quantile(best, 0.75)))
    weights = np.exp(-np.nan_to_num((losses - losses.min()) / ordinary) / _TOLERANCE)
    return np.asarray(weights / weights.sum())


def _extrapolate(series: Floats, horizon: int, width: int, probability: float, *, flat: bool) -> _Outlook:
    """Continue a series that has no season left in it, and starts and ends with a value."""
    count, known = len(series), np.flatnonzero(~np.isnan(series))
    reach = min(max(2 * DAY // width, 14), 96, len(known) // 5)
    steps = np.unique(np.linspace(1, reach, _STEPS_TRIED).round().astype(np.int64))
    origins = known[len(known) // 4 : -reach]
    origins = origins[np.unique(np.linspace(0, len(origins) - 1, _ORIGINS).astype(np.int64))]
    periods = [period for period in _periods(width) if 3 * period <= count]
    corrections = [(0.0, 1), *product(_SEASON_GAINS[1:], periods)]
    settings = np.array(
        [
            (gain, gain * share, season_gain * (1 - gain), period)
            for gain, share, (season_gain, period) in product(_LEVEL_GAINS, _SLOPE_SHARES, corrections)
            if (gain or not share) and (gain < 1 or not season_gain)
        ]
    )
    length = max(horizon, reach)
    paths, responses = np.empty((2, len(settings), length))
    trials = np.empty((len(settings), len(origins), len(steps)))
    scratch = np.empty((5, count + length + 1)), np.empty((3, _HIGHEST_ORDER + 1))
    _try_settings(
        _cleaned(series, min(max(DAY // width, 7), 24)), settings, origins, steps, *scratch, paths, responses, trials
    )

    tried = origins[:, None] + steps
    misses = np.abs(trials - series[tried]).reshape(len(settings), -1)
    weights, drifting = _weights(misses), settings[:, 2] > 0
    # Most candidates let the season drift. Where none was found, their number must not outvote the others.
    if flat and not drifting[np.argmax(weights)]:
        weights = weights * np.where(drifting, _DRIFT_DISCOUNT, 1)
    predicted, path = np.average(trials, 0, weights), np.average(paths, 0, weights)
    # The last factor stands for what the history was too short to show, such as a slow drift.
    spreads = np.sqrt(np.cumsum(np.average(responses**2, 0, weights)) * (1 + np.arange(length) / len(known)))
    margin = spreads * _reach_of(np.abs(predicted - series[tried]) / spreads[steps - 1], len(known), probability)
    return _Outlook(np.array([path, path - margin, path + margin])[:, :horizon], tried, predicted)


def _periods(width: int) -> list[int]:
    """The seasons, in windows, whose shape may drift."""
    return [period // width for period in (DAY, WEEK, 12 * MONTH) if period > width and period % width == 0]


def _cleaned(series: Floats, half: int) -> Floats:
    """Pull spikes and dips in toward the median around them, which follows a step."""
    usual = robust.median(sliding_window_view(np.pad(series, half, constant_values=np.nan), 2 * half + 1))
    # At either end the median looks one way only, and so trails a slope.
    limit = 2.5 * robust.quantile(np.abs(series - usual), 0.9) + half * np.abs(robust.median(np.diff(series)))
    return np.asarray(np.clip(series, usual - limit, usual + limit)) if np.isfinite(limit) else series


def _reach_of(misses: Floats, count: int, probability: float) -> float:
    """Say what size of error is not exceeded with this probability, given trials on `count` windows."""
    # Beyond what so few trials can show, the tail goes on as Student's t would.
    shown = min(probability, max(1 - 8 / count, 0.7))
    wanted, seen = (NormalDist().inv_cdf((1 + share) / 2) for share in (probability, shown))
    allowance = 1 + (wanted**2 + 3) / count
    return float(robust.quantile(misses.reshape(-1), shown)) * wanted / seen * allowance


@kernel
def _try_settings(
    series: Floats,
    settings: Floats,
    origins: Ints,
    steps: Ints,
    state: Floats,
    scratch: Floats,
    paths: Floats,
    responses: Floats,
    trials: Floats,
) -> None:
    """For each setting, write its forecast, its response to one error, and its predictions from the past origins."""
    count, length, weights = len(series), paths.shape[1], scratch[0]
    for candidate in range(len(settings)):
        setting, seen = settings[candidate], 1
        state[_LEVEL, 0], state[_SLOPE, 0], state[_SEASON, 0], state[_ERROR, 0] = series[0], 0, 0, 0
        for window in range(1, count):
            error = series[window] - _predict(state, window, setting)
            seen += not np.isnan(error)
            _learn(state, window, setting, max(setting[0], 1 / seen), 0.0 if np.isnan(error) else error)
        order = autoregression(state[_ERROR, :count], seen, scratch)

        _project(state, count - 1, length, setting, weights, order)
        for step in range(length):
            paths[candidate, step] = state[_PREDICTED, count + step]
        # Each projection overwrites the state after its origin, so the latest goes first.
        for trial in range(len(origins) - 1, -1, -1):
            _project(state, origins[trial], steps[-1], setting, weights, order)
            for step in range(len(steps)):
                trials[candidate, trial, step] = state[_PREDICTED, origins[trial] + steps[step]]

        state[_LEVEL, 0], state[_SLOPE, 0], state[_SEASON, 0] = setting[0], setting[1], setting[2]
        state[_ERROR, 0] = state[_PREDICTED, 0] = 1
        _project(state, 0, length, setting, weights, order)
        for step in range(length):
            responses[candidate, step] = state[_PREDICTED, step]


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
def _project(state: Floats, origin: int, length: int, setting: Floats, weights: Floats, order: int) -> None:
    for window in range(origin + 1, origin + length + 1):
        error = 0.0
        for lag in range(1, min(order, window) + 1):
            error += weights[lag] * state[_ERROR, window - lag]
        state[_PREDICTED, window] = _predict(state, window, setting) + error
        _learn(state, window, setting, setting[0], error)
