"""Daily and weekly seasons: each group gets the coarsest table that predicts unseen days about as well as any.

A kind of day must have been seen twice before it can be told from the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askew.data.arrays import Flags, Floats, Ints
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models import robust
from askew.models.seasonal.calendar import KIND_OF_DAY, weekday_of
from askew.models.seasonal.folding import (
    cell_means,
    deviation,
    medians,
    simplest_good,
    some_known,
    some_windows,
    unfold,
    write_medians,
)
from askew.models.seasonal.timeline import Timeline, joined
from askew.v1.seasonal_pb2 import SeasonalParameters

_SLOTS = (1, 24, 96, 288, 1440)
_ALWAYS_TRIED = 3  # of those
_DAYS_FOR_EVENING_OUT = 28
_LARGEST_TABLE = 2 * 1440


@dataclass(frozen=True)
class Week:
    tables: list[Floats]  # for each group, by kind of day and slot
    stepped: Flags
    held_out: Floats
    level: Floats  # by group and window: what the table was measured from

    def export(self, chosen: Flags, into: SeasonalParameters) -> None:
        shapes = np.array([table.shape for table in self.tables])[chosen]
        fill(into, day_kinds=shapes[:, 0], slots=shapes[:, 1], stepped=self.stepped[chosen])
        fill(into, offsets=joined(self.tables, chosen))

    def seasons(self, group: int) -> list[str]:
        day_kinds, slots = self.tables[group].shape
        return ["daily"] * (slots > 1) + ["weekly"] * (day_kinds > 1)


@dataclass(frozen=True)
class _Candidate:
    table: Floats  # by kind of day, group and slot
    held_out: Floats  # by group, slot and day
    stepped: bool
    errors: Floats  # by group, on the windows compared

    def of(self, groups: Ints) -> Self:
        return type(self)(self.table[:, groups], self.held_out[groups], self.stepped, self.errors[groups])


def fit_week(timeline: Timeline, values: Floats, finest: Floats, growth: Floats | None) -> Week:
    group_count, day_count = len(values), len(timeline.calendar)
    if timeline.width > DAY or day_count < 2:
        nothing = np.zeros_like(values)
        return Week([np.zeros((1, 1))] * group_count, np.ones(group_count, np.bool_), nothing, nothing)
    weekdays = weekday_of(timeline.calendar)
    level = _weekly_level(timeline.by_day(values)[:, 0], weekdays).take(timeline.days, axis=1)
    values = values - level if growth is None else (values - level) * growth

    # With the days in order of weekday, each kind of day is one run of them.
    order = np.argsort(weekdays, kind="stable")
    days, phases = np.argsort(order)[timeline.days], timeline.phases
    per_day = DAY // timeline.width
    slot_counts = sorted({min(slots, per_day) for slots in _SLOTS})
    some = some_windows(len(days))
    compared, places = values.take(some, axis=1), (days[some], phases[some])
    tables, stepped, outputs = [np.empty(0)] * group_count, np.empty(group_count, np.bool_), np.empty_like(values)

    def choose(groups: Ints, candidates: list[_Candidate], slot_counts: list[int]) -> list[_Candidate]:
        """Add the tables with these slots to the candidates, and give each of the groups its best."""
        rows = values if len(groups) == group_count else values[groups]
        for slots in slot_counts:
            for table, held_out in _tables(cell_means(rows, days, phases, slots, day_count), weekdays[order]):
                readings = (False, True) if 1 < slots < per_day else (True,)
                for is_stepped in readings:
                    errors = compared[groups] - unfold(held_out, *places, is_stepped)
                    candidates.append(_Candidate(table, held_out, is_stepped, errors))
        candidates.sort(key=lambda candidate: candidate.table.size)
        choices = simplest_good(np.array([candidate.errors for candidate in candidates]), finest[groups])
        for choice in set(choices.tolist()):
            best, takers = candidates[choice], np.flatnonzero(choices == choice)
            outputs[groups[takers]] = unfold(best.held_out[takers], days, phases, best.stepped)
            stepped[groups[takers]] = best.stepped
            for group, taker in zip(groups[takers].tolist(), takers.tolist(), strict=True):
                tables[group] = best.table[:, taker]
        return candidates

    flat = _Candidate(np.zeros((1, group_count, 1)), np.zeros((group_count, 1, day_count)), True, compared)
    coarse = choose(np.arange(group_count), [flat], slot_counts[:_ALWAYS_TRIED])
    if fine := slot_counts[_ALWAYS_TRIED:]:
        detailed = np.flatnonzero(_has_detail(values - outputs, phases, fine[-1], finest))
        if len(detailed):
            choose(detailed, [candidate.of(detailed) for candidate in coarse], fine)
    return Week(tables, stepped, outputs if growth is None else outputs / growth, level)


def _has_detail(errors: Floats, phases: Floats, slots: int, finest: Floats) -> Flags:
    """Fine tables take most of the time, so first see whether errors agree from day to day, all over or in one slot."""
    limits = 4 * np.fmax(deviation(some_known(errors)), finest)[:, None]
    errors = np.clip(errors / limits, -1, 1)
    squares = cell_means(errors, np.zeros(len(phases), np.int64), phases, slots, 1)[:, :, 0] ** 2
    by_chance = robust.mean(errors**2) * slots / np.count_nonzero(~np.isnan(errors), axis=1)
    return np.asarray((robust.mean(squares) > 1.5 * by_chance) | (np.fmax.reduce(squares, axis=1) > 20 * by_chance))


def _weekly_level(day_means: Floats, weekdays: Ints) -> Floats:
    """Follow trends and steps with the median of the surrounding week."""
    count = day_means.shape[1]
    width = min(count, 7)
    if count >= _DAYS_FOR_EVENING_OUT:
        day_means = _evened_out(day_means, weekdays)
    levels = robust.median(sliding_window_view(day_means, width, axis=1))
    return levels[:, np.clip(np.arange(count) - width // 2, 0, count - width)]


def _evened_out(day_means: Floats, weekdays: Ints) -> Floats:
    """Take out a strong weekly pattern. On a slope it decides which day is the week's median, and bends the level."""
    swings = day_means[:, 3:-3] - robust.mean(sliding_window_view(day_means, 7, axis=1))
    weeks = np.cumsum(np.diff(weekdays, prepend=0) <= 0, dtype=np.int64)[3:-3]
    usual = medians(cell_means(swings, weeks, (weekdays[3:-3] + 0.5) / 7, 7, weeks[-1] + 1))[0]
    strong = deviation(some_known(swings - usual[:, weekdays[3:-3]])) < 0.6 * deviation(some_known(swings))
    return np.asarray(day_means - strong[:, None] * np.nan_to_num(usual - robust.median(usual)[:, None])[:, weekdays])


def _tables(cells: Floats, weekdays: Ints) -> Iterator[tuple[Floats, Floats]]:
    """Make a table for each way of telling days apart. Where one has seen too little, it copies the one before."""
    slots = cells.shape[1]
    by_weekday, held_out = np.zeros((7, *cells.shape[:2])), np.zeros_like(cells)
    for day_kinds, kind_of_day in KIND_OF_DAY.items():
        if day_kinds * slots > _LARGEST_TABLE:
            break
        table, held_out = by_weekday[np.searchsorted(kind_of_day, np.arange(day_kinds))], held_out.copy()
        bounds = np.searchsorted(kind_of_day[weekdays], np.arange(day_kinds + 1)).tolist()
        for kind in range(day_kinds):
            write_medians(cells, bounds[kind], bounds[kind + 1], 2, table[kind], held_out)
        by_weekday = table[kind_of_day]
        if day_kinds * slots > 1:
            yield table, held_out
