"""The hour that a daily total gains or loses when the clocks change.

It is taken to be an average hour, until the changes seen show that the night holds less.
"""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Floats
from askew.data.time import DAY
from askew.models import robust
from askew.models.base import History
from askew.models.seasonal.calendar import extra_hours
from askew.models.seasonal.folding import medians
from askew.v1.spec_pb2 import AGGREGATE_COUNT, AGGREGATE_SUM

_WEEKS_FOR_A_SIZE = 4


@dataclass(frozen=True)
class DayLength:
    hour_sizes: Floats
    held_out: Floats | float


def fit_day_length(history: History, errors: Floats) -> DayLength:
    """`errors` are what the level and the other components leave."""
    spec = history.spec
    if history.width != DAY or spec.aggregate not in (AGGREGATE_SUM, AGGREGATE_COUNT) or spec.timezone == "UTC":
        return DayLength(np.zeros(len(errors)), 0.0)
    days = history.local_starts // DAY
    totals = np.where(np.isnan(errors), np.nan, history.values)

    def usual_hour(day: int) -> Floats:
        """Clocks change at the weekend, so the size comes from the same weekday of the weeks before."""
        alike = np.isin(days, day - 7 * np.arange(1, _WEEKS_FOR_A_SIZE + 1))
        return np.nan_to_num(robust.median(totals[:, alike]) / 24) if alike.any() else np.zeros(len(totals))

    coming = days[-1] + 1 + np.arange(366)
    coming = coming[extra_hours(spec.timezone, coming) != 0]
    sizes = usual_hour(days[-1] + 1 + (coming[0] - days[-1] - 1) % 7) if len(coming) else np.zeros(len(errors))
    hours = extra_hours(spec.timezone, days)
    changes = np.flatnonzero(hours)
    if not len(changes):
        return DayLength(sizes, 0.0)
    average = np.array([hours[change] * usual_hour(days[change]) for change in changes]).T
    seen = np.where(average != 0, np.clip(errors[:, changes] / average, 0, 1), np.nan)
    shares, of_others = (np.nan_to_num(result[:, 0], nan=1) for result in medians(seen[:, None], 1))
    held_out = np.zeros_like(errors)
    held_out[:, changes] = of_others * average
    return DayLength(shares * sizes, held_out)
