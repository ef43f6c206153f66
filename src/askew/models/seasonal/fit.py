"""Fits the components in turn, each to what the others leave, and each only where it helps on time it has not seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Flags, Floats
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models import robust
from askew.models.base import Fitted, History
from askew.models.seasonal.course import fit_course
from askew.models.seasonal.cycles import fit_cycles
from askew.models.seasonal.day_length import fit_day_length
from askew.models.seasonal.folding import WINDOWS_FOR_A_CENTRE, some_known
from askew.models.seasonal.holidays import fit_holidays
from askew.models.seasonal.months import Edge, fit_month_edges
from askew.models.seasonal.timeline import Timeline
from askew.models.seasonal.trend import fit_trend
from askew.models.seasonal.week import Week, fit_week
from askew.v1.model_pb2 import Fit

# Anything further from the median is left out, so that every offset fits into 32 bits.
_LARGEST = 1e34


@dataclass(frozen=True)
class _Calendar:
    week: Week
    month_end: Edge
    month_start: Edge
    held_out: Floats

    @classmethod
    def fit(cls, timeline: Timeline, values: Floats, finest: Floats, growth: Floats | None) -> Self:
        week = fit_week(timeline, values, finest, growth)
        end, start = fit_month_edges(timeline, values - week.level - week.held_out, finest)
        return cls(week, end, start, week.held_out + (end.held_out + start.held_out))


@np.errstate(all="ignore")
def fit(history: History) -> Fitted:
    timeline = Timeline.of(history)
    course = history.course
    values, finest = _centred(history.values - course.rises(history.local_starts) if course else history.values)
    has_holidays = bool(history.spec.holidays) and history.width <= DAY
    day_names = timeline.holidays(history.spec.holidays if has_holidays else ())
    if 2 * np.count_nonzero(day_names) >= len(day_names):
        day_names[:] = 0  # A history that is mostly holiday has no ordinary days to compare them with.
    ordinary = np.where(day_names[timeline.days] > 0, np.nan, values) if day_names.any() else values

    calendar = _Calendar.fit(timeline, ordinary, finest, history.growth)
    cycles = fit_cycles(timeline, ordinary - calendar.held_out, calendar.week.level, calendar.week.held_out, finest)
    held_out = calendar.held_out
    if any(cycles.by_group):
        calendar = _Calendar.fit(timeline, ordinary - cycles.held_out, finest, history.growth)
        held_out = calendar.held_out + cycles.held_out
    if course:
        # Without the seasons it can be told more exactly.
        course = fit_course(history, history.values - held_out + 0 * ordinary, course.steep, course.curves)
    trend = fit_trend(timeline, ordinary - held_out, finest, history.ends()[0], course)
    found = {
        "month ends": calendar.month_end.used,
        "month starts": calendar.month_start.used,
        "trend": trend.slopes != 0,
    }
    errors, holidays = values - calendar.week.level - held_out, None
    if has_holidays:
        holidays = fit_holidays(timeline, day_names, calendar.week, errors, finest)
        held_out += holidays.held_out
        found = {"holidays": holidays.used, **found}
    day_length = fit_day_length(history, errors)
    held_out += trend.held_out + day_length.held_out

    def export(chosen: Flags) -> Fit:
        exported = Fit()
        parameters = exported.seasonal
        calendar.week.export(chosen, parameters)
        calendar.month_end.export(chosen, parameters.month_end)
        calendar.month_start.export(chosen, parameters.month_start)
        cycles.export(chosen, parameters.cycles)
        trend.export(chosen, parameters.trend)
        fill(parameters, hour_sizes=np.clip(day_length.hour_sizes[chosen], -_LARGEST, _LARGEST))
        if holidays:
            holidays.export(chosen, parameters.holidays)
        return exported

    descriptions = [
        _describe(
            calendar.week.seasons(group) + [cycle.name for cycle in cycles.by_group[group]],
            [name for name, used in found.items() if used[group]],
        )
        for group in range(len(values))
    ]
    return Fitted(held_out, export, descriptions)


def _centred(values: Floats) -> tuple[Floats, Floats]:
    """Return the values around their median, and the size below which a difference is only rounding."""
    centres = np.nan_to_num(robust.median(some_known(values, WINDOWS_FOR_A_CENTRE)), posinf=0, neginf=0)
    centred = np.ascontiguousarray(values - centres[:, None])
    sizes = np.abs(centred)
    if (wild := sizes > _LARGEST).any():
        centred[wild] = sizes[wild] = np.nan
    return centred, 1e-13 * (np.abs(centres) + np.fmax.reduce(sizes, axis=1, initial=0)) + 1e-30


def _describe(seasons: list[str], others: list[str]) -> str:
    """Put what was found into words.

    >>> _describe(["daily", "weekly", "yearly"], ["holidays"])
    'daily, weekly and yearly seasons, holidays'
    """
    names = list(dict.fromkeys(seasons))
    if len(names) > 1:
        return ", ".join([*names[:-2], f"{names[-2]} and {names[-1]} seasons", *others])
    return ", ".join([*(f"{name} season" for name in names), *others]) or "a flat level"
