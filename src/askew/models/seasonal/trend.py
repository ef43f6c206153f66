"""The trend: a group's steep course, which may curve, or else a straight line.

The line is for a series that climbs or falls about as fast in each part of its history. A step or an incident changes
one or two of those rates, and leaves their median alone.
"""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models import robust
from askew.models.base import Course, rise
from askew.models.seasonal.folding import deviation, medians, some_windows
from askew.models.seasonal.timeline import Timeline
from askew.v1.seasonal_pb2 import Trend

_WINDOWS_USED = 1024
_STRETCHES = 8
_FEWEST_RATES = 5
# The rates of the other stretches must predict each one with at most this share of the error of no trend.
_ERROR_LEFT = 0.55


@dataclass(frozen=True)
class Line:
    slopes: Floats
    bends: Floats
    origin: float
    reaches: Floats
    # The level is learned against this output and then used with the scorer's, so both must be the same line.
    held_out: Floats | float

    def export(self, chosen: Flags, into: Trend) -> None:
        slopes = self.slopes[chosen]
        fill(into, slopes_per_day=slopes, origin_days=np.full_like(slopes, self.origin))
        fill(into, reach_days=self.reaches[chosen], bends_per_day=self.bends[chosen])


def fit_trend(timeline: Timeline, values: Floats, finest: Floats, births: Ints, course: Course | None) -> Line:
    """`values` have no season left in them. `births` are each group's first window. One with a course keeps it."""
    origin, first = timeline.local_starts[-1] / DAY, timeline.local_starts[0] / DAY
    slopes, bends = _slopes(timeline, values, finest, origin, first), np.zeros(len(values))
    if course:
        slopes, bends = np.where(course.steep, course.slopes, slopes), course.bends
    held_out = rise(slopes[:, None], bends[:, None], timeline.local_starts / DAY - origin) if slopes.any() else 0.0
    return Line(slopes, bends, origin, np.maximum(origin - timeline.local_starts[births] / DAY, 0), held_out)


def _slopes(timeline: Timeline, values: Floats, finest: Floats, origin: float, first: float) -> Floats:
    some = some_windows(values.shape[1], _WINDOWS_USED)
    some = some[len(some) % _STRETCHES :]
    # Within two days, a slope is more likely a part of the daily season.
    if len(some) < 2 * _STRETCHES or origin - first < 2:
        return np.zeros(len(values))
    stretches = values[:, some].reshape(len(values), _STRETCHES, -1)
    times = (timeline.local_starts[some] / DAY - origin).reshape(_STRETCHES, -1) + 0 * stretches
    levels = robust.median(stretches)
    rates = np.diff(levels) / np.diff(robust.mean(times))
    slopes, of_others = (result[:, 0] for result in medians(rates[:, None], _FEWEST_RATES))
    # One step is forgiven, since it would add the same large error with and without a trend.
    misses, moves = np.abs(rates - of_others), np.abs(rates)
    counted = misses < np.fmax.reduce(misses, axis=1)[:, None]
    counted |= ~counted.any(axis=1)[:, None]
    helps = np.nansum(misses * counted, axis=1) < _ERROR_LEFT * np.nansum(moves * counted, axis=1)
    if helps.any():
        noise = deviation((stretches - levels[..., None]).reshape(len(values), -1)[helps])
        helps[helps] = np.abs(slopes[helps]) * (origin - first) > 2 * np.fmax(noise, finest[helps])
    return np.where(helps, slopes, 0)
