"""How far a holiday resembles the group's day of rest, and what it adds beyond that.

Until one has been seen, it resembles that day fully. The weight is bounded, so a single holiday may set it; an offset
is not, so it takes holidays that agree.
"""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.wire import fill
from askew.models import robust
from askew.models.seasonal.calendar import KIND_OF_DAY, SATURDAY, SUNDAY, weekday_of
from askew.models.seasonal.folding import cell_means, deviation, medians, repeatable, unfold
from askew.models.seasonal.timeline import Timeline
from askew.models.seasonal.week import Week
from askew.v1.seasonal_pb2 import HolidayEffects

# A holiday's own weight replaces the common one only if they differ by this much.
_DISTINCT_WEIGHT = 0.25
# A holiday tells its weight only if the day of rest differs from it by this many of a day's standard deviations.
_LEAST_CONTRAST = 1.5


@dataclass(frozen=True)
class Holidays:
    rest_days: Ints
    names: Ints
    # By group and name. The last column is for any other holiday.
    weights: Floats
    offsets: Floats
    used: Flags
    held_out: Floats | float

    def export(self, chosen: Flags, into: HolidayEffects) -> None:
        weights, offsets = self.weights[chosen], self.offsets[chosen]
        groups, columns = np.nonzero((weights != weights[:, -1:]) | (offsets != offsets[:, -1:]))
        fill(into, rest_days=self.rest_days[chosen], weights=weights[:, -1], offsets=offsets[:, -1])
        fill(into, named_counts=np.bincount(groups, minlength=len(weights)), names=self.names[columns])
        fill(into, named_weights=weights[groups, columns], named_offsets=offsets[groups, columns])


def fit_holidays(timeline: Timeline, day_names: Ints, week: Week, errors: Floats, finest: Floats) -> Holidays:
    """`errors` are what the level and the other components leave; none of those has learned from a holiday."""
    holidays = np.flatnonzero(day_names)
    names, columns = np.unique(day_names[holidays], return_inverse=True)
    windows = np.flatnonzero(day_names[timeline.days])
    repeats, phases = np.searchsorted(holidays, timeline.days[windows]), timeline.phases[windows]
    rest_days, contrasts = _contrasts(week, weekday_of(timeline.calendar[holidays])[repeats], phases)
    has_weekend = np.array([len(table) > 1 for table in week.tables])
    if not len(holidays):
        return Holidays(rest_days, names, 1.0 * has_weekend[:, None], np.zeros((len(errors), 1)), has_weekend, 0.0)

    def by_holiday(values: Floats) -> Floats:
        return cell_means(values, repeats, phases, 1, len(holidays))

    noise = np.fmax(deviation(np.where(day_names == 0, timeline.by_day(errors), np.nan)), finest[:, None])
    seen = errors[:, windows]
    squares = by_holiday(contrasts**2 + 0 * seen)
    telling = squares > (_LEAST_CONTRAST * noise[..., None]) ** 2
    own_weights = np.where(telling, np.clip(by_holiday(contrasts * seen) / squares, 0, 1), np.nan)
    weights, held_weights = _weights(own_weights, columns)
    # What a weight of its own would have explained is no offset.
    beyond = by_holiday(seen - np.where(telling, own_weights, held_weights)[:, 0, repeats] * contrasts)
    offsets, held_offsets = _offsets(beyond, columns, noise)

    weights *= has_weekend[:, None]
    held_out = np.zeros_like(errors)
    held_out[:, windows] = held_weights[:, 0, repeats] * contrasts + held_offsets[:, 0, repeats]
    return Holidays(rest_days, names, weights, offsets, (weights != 0).any(axis=1) | offsets.any(axis=1), held_out)


def _contrasts(week: Week, weekdays: Ints, phases: Floats) -> tuple[Ints, Floats]:
    """Take the day of the weekend that is least like a working day, and say how it differs at each window."""
    rest_days, contrasts = np.full(len(week.tables), SUNDAY), np.zeros((len(week.tables), len(phases)))
    for group, table in enumerate(week.tables):
        if len(table) > 1:
            days = table[KIND_OF_DAY[len(table)]]
            saturday, sunday = np.abs(days[SATURDAY:] - days[:SATURDAY].mean(axis=0)).sum(axis=1)
            rest_days[group] = SATURDAY if saturday > sunday else SUNDAY
            contrasts[group] = unfold((days[rest_days[group]] - days).T[None], weekdays, phases, week.stepped[group])
    return rest_days, contrasts


def _weights(own: Floats, columns: Ints) -> tuple[Floats, Floats]:
    """Return the weights by group and name, and for each holiday the weight that the others would have given it."""
    common, held_common = (_settled(weights) for weights in medians(own, 1))
    named, held_named = np.repeat(common, columns.max() + 2, axis=1), held_common.copy()
    for column in range(columns.max() + 1):
        days = columns == column
        weight, of_others = medians(own[:, :, days], 1)
        named[:, column] = np.where(np.abs(weight - common) > _DISTINCT_WEIGHT, _settled(weight), common)[:, 0]
        distinct = np.abs(of_others - held_common[:, :, days]) > _DISTINCT_WEIGHT
        held_named[:, :, days] = np.where(distinct, _settled(of_others), held_common[:, :, days])
    helps = ~(robust.mean(np.abs(own - held_named)) > robust.mean(np.abs(own - held_common)))
    return np.where(helps, named, common), np.where(helps[..., None], held_named, held_common)


def _settled(weights: Floats) -> Floats:
    """Clipping pushes noise inward from both ends, so a weight that is nearly at one is put there."""
    return np.where(weights < 0.1, 0, np.where(weights < 0.9, weights, 1))


def _offsets(beyond: Floats, columns: Ints, noise: Floats) -> tuple[Floats, Floats]:
    common, held_out = repeatable(beyond, noise, fewest=3)
    offsets = np.repeat(common, columns.max() + 2, axis=1)
    for column in range(columns.max() + 1):
        offset, of_others = repeatable((beyond - common[..., None])[:, :, columns == column], noise)
        offsets[:, column] += offset[:, 0]
        held_out[:, :, columns == column] += of_others
    return offsets, held_out
