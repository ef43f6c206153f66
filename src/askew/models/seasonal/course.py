"""The course of a series of days or longer that climbs or falls too fast for its level to keep up.

It is a line, or changes by a constant share. It is told from changes over whole weeks, in which the weekly season
cancels, so it can be taken out before any season is fitted.
"""

import numpy as np

from askew.data.arrays import Flags, Floats
from askew.data.time import DAY
from askew.models import robust
from askew.models.base import Course, History
from askew.models.seasonal.folding import deviation

_STRETCHES = 8
# So many of the changes must go one way, and by this many standard errors more than by chance.
_AGREEMENT, _BEYOND_CHANCE = 0.75, 2.6
_MOST_UNEVEN = 2.0  # between the rates in the two halves of the history
_STEEP = 0.05  # of the noise in each window, or more, and the level's lag matters


@np.errstate(all="ignore")
def course_of(history: History) -> Course | None:
    """Give None unless some group has one."""
    values, lag = history.values, _lag(history)
    if history.width < DAY or len(history.windows) <= max(int(np.ptp(history.windows)), lag + 1):
        return None
    straight, curved = (_changes(scale, lag) for scale in (values, np.log(values)))
    curves = (_unevenness(curved) < _unevenness(straight)) & (robust.median(values) > 0)
    changes = np.where(curves[:, None], curved, straight)
    usual, counts = robust.median(changes), np.count_nonzero(~np.isnan(changes), axis=1)
    agreeing = np.count_nonzero(changes * usual[:, None] > 0, axis=1)
    steep = (agreeing >= _AGREEMENT * counts) & (2 * agreeing - counts > _BEYOND_CHANCE * np.sqrt(counts))
    steep &= _unevenness(changes) < np.log(_MOST_UNEVEN)
    steep &= np.abs(usual) / lag > _STEEP * deviation(changes - usual[:, None]) / np.sqrt(2)
    return fit_course(history, values, steep, curves) if steep.any() else None


@np.errstate(all="ignore")
def fit_course(history: History, values: Floats, steep: Flags, curves: Flags) -> Course:
    days, lag = (history.local_starts - history.local_starts[-1]) / DAY, _lag(history)
    scaled = np.where(curves[:, None], np.log(values), values)
    rates = robust.median(_changes(scaled, lag) / (days[lag:] - days[:-lag]))
    ends = robust.median(scaled - rates[:, None] * days)
    ends = np.where(curves, np.exp(ends), ends)
    sound = steep & np.isfinite(rates * ends)
    slopes = np.where(curves, rates * ends, rates)
    return Course(sound, sound & curves, *(np.where(sound, one, 0) for one in (ends, slopes)))


def _lag(history: History) -> int:
    week = 7 if history.width == DAY else 1
    return week * max(round(len(history.windows) / _STRETCHES / week), 1)


def _changes(values: Floats, lag: int) -> Floats:
    changes = values[:, lag:] - values[:, :-lag]
    return np.where(np.isfinite(changes), changes, np.nan)


def _unevenness(changes: Floats) -> Floats:
    """Compare the halves of each group's own history, as a logarithm. It is infinite if they go opposite ways."""
    seen = np.cumsum(~np.isnan(changes), axis=1)
    early = 2 * seen <= seen[:, -1:]
    first, second = (robust.median(np.where(half, changes, np.nan)) for half in (early, ~early))
    return np.asarray(np.fmin(np.abs(np.log(second / first)), np.inf))
