"""Peaks and dips on the last or first day of each month, for the whole day or for some of its hours."""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Flags, Floats
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models import robust
from askew.models.seasonal.calendar import at_month_edge
from askew.models.seasonal.folding import deviation, repeatable, some_windows, unfold
from askew.models.seasonal.timeline import Timeline
from askew.v1.seasonal_pb2 import MonthEdge

_SHORTEST_MONTH = 28
_SLOTS = 24
_DAYS_FOR_A_SCALE = 128


@dataclass(frozen=True)
class Edge:
    table: Floats  # by group and slot
    weekdays_only: Flags
    held_out: Floats | float

    @property
    def used(self) -> Flags:
        return np.asarray(self.table.any(axis=1))

    def export(self, chosen: Flags, into: MonthEdge) -> None:
        used = self.used
        fill(into, slots=used[chosen] * self.table.shape[1], weekdays_only=self.weekdays_only[chosen])
        fill(into, offsets=self.table[chosen & used])


def fit_month_edges(timeline: Timeline, errors: Floats, finest: Floats) -> tuple[Edge, Edge]:
    """Fit the ends of months and their starts. `errors` have no level and no season left in them."""
    if timeline.width > DAY or timeline.calendar[-1] - timeline.calendar[0] < _SHORTEST_MONTH:
        nothing = Edge(np.zeros((len(errors), 1)), np.zeros(len(errors), np.bool_), 0.0)
        return nothing, nothing
    cells = timeline.by_day(errors, min(_SLOTS, DAY // timeline.width))
    # The whole day goes first, by its median, which a peak in a few of its hours does not move.
    layers = [robust.median(cells.transpose(0, 2, 1))[:, None], cells] if cells.shape[1] > 1 else [cells]
    some = some_windows(len(timeline.calendar), _DAYS_FOR_A_SCALE)
    noises = [np.fmax(deviation(layer[:, :, some]), finest[:, None]) for layer in layers]
    return _fit_edge(timeline, layers, noises, 1), _fit_edge(timeline, layers, noises, -1)


def _fit_edge(timeline: Timeline, layers: list[Floats], noises: list[Floats], outward: int) -> Edge:
    cells = layers[-1]
    marks = [at_month_edge(timeline.calendar, outward, weekdays_only) for weekdays_only in (False, True)]
    tables, held_outs = np.zeros((2, *cells.shape[:2])), np.zeros((2, *cells.shape))
    for days, table, held_out in zip(marks, tables, held_outs, strict=True):
        explained = np.zeros((len(cells), 1, np.count_nonzero(days)))
        for layer, noise in zip(layers, noises, strict=True):
            offsets, of_others = repeatable(layer[:, :, days] - explained, noise)
            table += offsets
            explained = explained + of_others
        held_out[:, :, days] = explained
    if not tables.any():
        return Edge(tables[0], np.zeros(len(cells), np.bool_), 0.0)
    either = marks[0] | marks[1]
    misses = np.nansum(np.abs(cells[..., either] - held_outs[..., either]), axis=(2, 3))
    rules, groups = np.argmin(misses, axis=0), np.arange(len(cells))
    outputs = unfold(held_outs[rules, groups], timeline.days, timeline.phases, True)
    return Edge(tables[rules, groups], rules == 1, outputs)
