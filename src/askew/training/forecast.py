"""Forecasts: the seasonal model, and exponential smoothing of what it leaves.

Several settings of the smoothing are tried from past origins, and blended by how well they did; so are the values and
their logarithms. Intervals take their shape from the response to one error, and their size from those same trials.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from statistics import NormalDist

import numpy as np

from askew import models
from askew.data.arrays import Flags, Floats, Ints
from askew.data.time import DAY, LATEST, MONTH, WEEK
from askew.errors import InvalidInput
from askew.models import robust
from askew.models.base import Circumstances, History
from askew.models.seasonal.score import Scorer
from askew.specs.monitors import FEWEST_WINDOWS
from askew.training.smoothing import smooth
from askew.windows import Grid

USUAL_PROBABILITY = 0.95
LONGEST_HORIZON = 100_000
_WINDOWS_SMOOTHED = 4096
_LEVEL_GAINS = (0.0, 0.01, 0.03, 0.1, 0.25, 0.55, 1.0)
_SLOPE_SHARES = (0.0, 0.03, 0.12)  # of the level's gain
_SEASON_GAINS = (0.0, 0.15, 0.3, 0.5)
_DRIFT_DISCOUNT = 0.3
_ORIGINS = 160
_STEPS_TRIED = 14
# A candidate's weight falls by a factor of e with each such share that its error exceeds the least.
_TOLERANCE = 0.08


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


class _Trials:
    """Where forecasts are tried. It serves any series that has values in the same windows."""

    def __init__(self, history: History, filled: Flags) -> None:
        known = history.windows[filled]
        known = known[known > known[-1] - _WINDOWS_SMOOTHED]
        self.filled, self.last_window = filled, int(known[-1])
        self._columns, self._known = np.searchsorted(history.windows, known), known - known[0]
        self.count, self._span = len(known), int(self._known[-1]) + 1
        self.reach = min(max(2 * DAY // history.width, 14), 96, self.count // 5)
        self.steps = _spaced(1, self.reach, _STEPS_TRIED, np.round)
        origins = self._known[self.count // 4 : -self.reach]
        self.origins = origins[_spaced(0, len(origins) - 1, _ORIGINS, np.floor)]
        self.settings = _settings(tuple(period for period in _periods(history.width) if 3 * period <= self._span))
        targets = (self.steps[:, None] + self.origins).reshape(-1)
        # The predictions for windows that have a value; those windows; and how far ahead each lies.
        self.told = np.isin(targets, self._known) if self.count < self._span else slice(None)
        self.tried, self.tried_steps = targets[self.told], self.steps.repeat(len(self.origins))[self.told]

    def series(self, row: Floats) -> Floats:
        """Lay a row of the history out with no window left out, so that it starts and ends with a value."""
        series = np.full(self._span, np.nan)
        series[self._known] = row[self._columns]
        return series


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

    def outlook(row: int, trials: _Trials) -> tuple[Floats, Floats, Floats]:
        """Return the band, and the predictions made in trials with the values that came."""
        series, seasons = trials.series(scales[row]), trials.series(fitted.held_out[row])
        horizon, flat = int(windows[-1]) - trials.last_window, not np.fmax.reduce(np.abs(seasons))
        band, predicted = _extrapolate(series - seasons, trials, horizon, history.width, probability, flat=flat)
        band = band[:, -len(windows) :] + scorer.output(np.full(len(windows), row), ahead)
        return band, predicted + seasons[trials.tried], series[trials.tried]

    bands, descriptions = np.empty((3, len(values), len(windows))), list(fitted.descriptions[: len(values)])
    filled, highest = ~np.isnan(values), np.fmax.reduce(values, axis=1)
    trials = _Trials(history, filled[0])
    for group, log_row in enumerate(len(values) - 1 + np.cumsum(logged)):
        if (filled[group] != trials.filled).any():
            trials = _Trials(history, filled[group])
        band, predicted, actual = outlook(group, trials)
        if logged[group]:
            log_band, log_predicted = (
                np.exp(logs) * units[group] - shifts[group] for logs in outlook(log_row, trials)[:2]
            )
            weight = _weights(np.abs(np.array([predicted, log_predicted]) - actual))[1]
            # Far ahead, a slope in logarithms compounds beyond anything that the trials could vouch for.
            band += weight * (np.minimum(log_band, 10 * np.fmax(band[2], highest[group])) - band)
            descriptions[group] = fitted.descriptions[log_row if weight > 0.5 else group]
        bands[:, group] = np.maximum(band, 0) if unsigned[group] else band
    return bands, descriptions


def _weights(misses: Floats) -> Floats:
    losses = np.fmin(misses.sum(axis=1) / misses.shape[1], np.inf)
    best = misses[np.argmin(losses)]
    # An incident adds the same to every loss, so differences are measured against ordinary errors.
    ordinary = np.minimum(best, 3 * robust.quantile(best, 0.75)).sum() / len(best)
    weights = np.exp(-np.fmax((losses - losses.min()) / ordinary, 0) / _TOLERANCE)
    return np.asarray(weights / weights.sum())


def _extrapolate(
    series: Floats, trials: _Trials, horizon: int, width: int, probability: float, *, flat: bool
) -> tuple[Floats, Floats]:
    """Continue a series that has no season left in it. Give the band, and the predictions made in the trials."""
    length, settings, actual = max(horizon, trials.reach), trials.settings, series[trials.tried]
    cleaned = _cleaned(series, min(max(DAY // width, 7), 24))
    paths, responses, predictions = smooth(cleaned, settings, trials.origins, trials.steps, length)

    predictions = predictions.reshape(len(settings), -1)[:, trials.told]
    misses = predictions - actual
    weights, drifting = _weights(np.abs(misses, out=misses)), settings[:, 2] > 0
    # Most candidates let the season drift. Where none was found, their number must not outvote the others.
    if flat and not drifting[np.argmax(weights)]:
        weights = weights * np.where(drifting, _DRIFT_DISCOUNT, 1)
        weights /= weights.sum()
    predicted, path = (np.einsum("s,sw->w", weights, one) for one in (predictions, paths))
    # The last factor stands for what the history was too short to show, such as a slow drift.
    spreads = np.sqrt(np.cumsum(np.einsum("s,sw->w", weights, responses**2)) * (1 + np.arange(length) / trials.count))
    margin = spreads * _reach_of(
        np.abs(predicted - actual) / spreads[trials.tried_steps - 1], trials.count, probability
    )
    return np.array([path, path - margin, path + margin])[:, :horizon], predicted


def _spaced(first: int, last: int, most: int, to_whole: Callable[[Floats], Floats]) -> Ints:
    return np.unique(to_whole(np.linspace(first, last, most)).astype(np.int64))


@cache
def _settings(periods: tuple[int, ...]) -> Floats:
    corrections = [(0.0, 1), *product(_SEASON_GAINS[1:], periods)]
    return np.array(
        [
            (gain, gain * share, season_gain * (1 - gain), period)
            for gain, share, (season_gain, period) in product(_LEVEL_GAINS, _SLOPE_SHARES, corrections)
            if (gain or not share) and (gain < 1 or not season_gain)
        ]
    )


def _periods(width: int) -> list[int]:
    """The seasons, in windows, whose shape may drift."""
    return [period // width for period in (DAY, WEEK, 12 * MONTH) if period > width and period % width == 0]


def _cleaned(series: Floats, half: int) -> Floats:
    """Pull spikes and dips in toward the median around them, which follows a step."""
    usual = robust.moving_median(series, half)
    # At either end the median looks one way only, and so trails a slope.
    limit = 2.5 * robust.quantile(np.abs(series - usual), 0.9) + half * np.abs(robust.median(np.diff(series)))
    return np.asarray(np.clip(series, usual - limit, usual + limit)) if np.isfinite(limit) else series


def _reach_of(misses: Floats, count: int, probability: float) -> float:
    """Say what size of error is not exceeded with this probability, given trials on `count` windows."""
    # Beyond what so few trials can show, the tail goes on as Student's t would.
    shown = min(probability, max(1 - 8 / count, 0.7))
    wanted, seen = (NormalDist().inv_cdf((1 + share) / 2) for share in (probability, shown))
    allowance = 1 + (wanted**2 + 3) / count
    return float(robust.quantile(misses, shown)) * wanted / seen * allowance
