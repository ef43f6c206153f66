"""Daily and weekly seasons: each group gets the coarsest table that predicts unseen days about as well as any.

A kind of day must have been seen twice before it can be told from the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askew.data import robust
from askew.data.arrays import Flags, Floats, Ints
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models.seasonal.calendar import KIND_OF_DAY, weekday_of
from askew.models.seasonal.folding import cell_means, compared_windows, simplest_good, unfold, write_medians
from askew.models.seasonal.timeline import Timeline, joined
from askew.v1.seasonal_pb2 import SeasonalParameters

_SLOTS = (1, 24, 96, 288, 1440)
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


def fit_week(timeline: Timeline, values: Floats, finest: Floats) -> Week:
    group_count, day_count = len(values), len(timeline.calendar)
    if timeline.width > DAY or day_count < 2:
        nothing = np.zeros_like(values)
        return Week([np.zeros((1, 1))] * group_count, np.ones(group_count, np.bool_), nothing, nothing)
    level = _weekly_level(timeline.by_day(values)[:, 0]).take(timeline.days, axis=1)
    values = values - level

    # With the days in order of weekday, each kind of day is one run of them.
    weekdays = weekday_of(timeline.calendar)
    order = np.argsort(weekdays, kind="stable")
    days, phases = np.argsort(order)[timeline.days], timeline.phases
    candidates = [_Candidate(np.zeros((1, group_count, 1)), np.zeros((group_count, 1, day_count)), True)]
    per_day = DAY // timeline.width
    for slots in sorted({min(slots, per_day) for slots in _SLOTS}):
        for table, held_out in _tables(cell_means(values, days, phases, slots, day_count), weekdays[order]):
            if 1 < slots < per_day:
                candidates.append(_Candidate(table, held_out, False))
            candidates.append(_Candidate(table, held_out, True))
    candidates.sort(key=lambda candidate: candidate.table.size)

    some = compared_windows(len(days))
    compared, places = values.take(some, axis=1), (days[some], phases[some])
    errors = np.empty((len(candidates), *compared.shape))
    for candidate, row in zip(candidates, errors, strict=True):
        np.subtract(compared, unfold(candidate.held_out, *places, candidate.stepped), out=row)
    choices = simplest_good(errors, finest)

    outputs = np.empty_like(values)
    for choice in set(choices.tolist()):
        candidate = candidates[choice]
        outputs[choices == choice] = unfold(candidate.held_out[choices == choice], days, phases, candidate.stepped)
    tables = [candidates[choice].table[:, group] for group, choice in enumerate(choices.tolist())]
    return Week(tables, np.array([candidate.stepped for candidate in candidates])[choices], outputs, level)


def _weekly_level(day_means: Floats) -> Floats:
    """Follow trends and steps with the median of the surrounding week, which a weekly pattern does not move."""
    count = day_means.shape[1]
    width = min(count, 7)
    medians = robust.median(sliding_window_view(day_means, width, axis=1))
    return medians[:, np.clip(np.arange(count) - width // 2, 0, count - width)]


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
