"""How much larger a group is now than it was, where its seasons and its noise have kept step with its level.

Last year's weekend dip and last year's errors would otherwise be taken at face value by a business that has doubled.
The size is read from weekly means, or from the group's steep course if it has one, which takes fewer weeks.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askew.data.arrays import Floats, Ints
from askew.data.time import DAY, WEEK
from askew.models import robust
from askew.models.base import Course, History

_FEWEST_WEEKS, _FEWEST_ON_COURSE = 6, 3
_LEAST_GROWTH, _MOST_GROWTH, _MOST_ON_COURSE = 1.25, 20.0, 1000.0
_STANDARD_ERRORS = 3.0


@np.errstate(all="ignore")
def growth_of(history: History) -> Floats | None:
    """Give a factor by group and window, or None if it would be 1 throughout."""
    values, span = history.values, len(history.windows)
    per_week = WEEK // history.width if history.width <= DAY else 4
    course = history.course or Course.none(len(values))
    fewest = np.where(course.steep, _FEWEST_ON_COURSE, _FEWEST_WEEKS)
    if span < fewest.min() * per_week or span <= history.windows[-1] - history.windows[0]:
        return None
    padding = -span % per_week

    def by_week(rows: Floats) -> Floats:
        return np.pad(rows, ((0, 0), (padding, 0)), constant_values=np.nan).reshape(len(rows), -1, per_week)

    weeks = by_week(values)
    # A part of a week has the wrong mean, and a week with an incident is outvoted by its neighbours.
    means = np.where(np.isnan(weeks).mean(axis=2) > 0.1, np.nan, robust.mean(weeks))
    rises = course.rises(history.local_starts) if history.course else np.zeros((len(values), 1))
    around = by_week(values - rises) + 0 * means[..., None]
    swings = robust.mean(np.abs(around - robust.mean(around)[..., None]))
    beside = sliding_window_view(np.pad(means, ((0, 0), (1, 1)), constant_values=np.nan), 3, axis=1).copy()
    beside[:, -1] = means[:, -3:]
    levels = robust.median(beside)
    powers = _powers(np.log(levels), np.log(swings), fewest) * (np.fmin.reduce(values, axis=1) >= 0)
    if not (powers > 0).any():
        return None
    growth, places = np.ones(values.shape), (np.arange(span) + padding + 0.5) / per_week - 0.5
    for group in np.flatnonzero(powers > 0).tolist():
        known = np.flatnonzero(levels[group] > 0)
        level, most = np.interp(places, known, levels[group, known]), _MOST_GROWTH
        if course.steep[group] and (course.levels[group] + rises[group] > 0).all():
            level, most = course.levels[group] + rises[group], _MOST_ON_COURSE
        growth[group] = np.clip(level[-1] / level, 1 / most, most) ** powers[group]
    return growth


def _powers(levels: Floats, swings: Floats, fewest: Ints) -> Floats:
    """Regress the logarithms. The slope is at most 1, and is 0 unless it is clear."""
    known = np.isfinite(levels + swings)
    levels, swings = (np.where(known, logs, np.nan) for logs in (levels, swings))
    levels, swings = (logs - robust.mean(logs)[:, None] for logs in (levels, swings))
    slopes, counts = robust.mean(levels * swings) / robust.mean(levels**2), known.sum(axis=1)
    errors = np.sqrt(robust.mean((swings - slopes[:, None] * levels) ** 2) / robust.mean(levels**2) / (counts - 2))
    varies = np.fmax.reduce(levels, axis=1) - np.fmin.reduce(levels, axis=1) > np.log(_LEAST_GROWTH)
    return np.where(varies & (counts >= fewest) & (slopes > _STANDARD_ERRORS * errors), np.minimum(slopes, 1), 0)
