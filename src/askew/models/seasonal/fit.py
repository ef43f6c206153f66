"""Medians over days of each slot's mean. Each group gets the coarsest table that predicts unseen days about as well
as any.

Medians shrug off past incidents, and slots keep sharp edges such as a market's opening. A kind of day must have
been seen twice before it can be told from the others.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askew.data import robust
from askew.data.arrays import Array, Flags, Floats, Ints
from askew.data.time import DAY
from askew.data.wire import fill
from askew.models.base import Fitted, History
from askew.models.seasonal.score import day_and_share, kind_of_day, neighbours
from askew.v1.model_pb2 import Fit

_SLOTS = (1, 24, 96, 288)
_LARGEST_TABLE = 7 * 96
_WINDOWS_COMPARED = 4096
# A finer table must cut the held-out error by this share.
_WORTHWHILE_GAIN = 0.03


@dataclass(frozen=True)
class _Candidate:
    table: Floats  # by group, kind of day and slot
    held_out: Floats  # by group, day and slot, each day predicted from the others

    def predict(self, groups: Array | slice, days: Ints, shares: Floats) -> Floats:
        held_out = self.held_out[groups]
        before, after, weight = neighbours(shares, held_out.shape[2])
        return np.asarray(held_out[:, days, before] * (1 - weight) + held_out[:, days, after] * weight)


def fit(history: History) -> Fitted:
    day_numbers, shares = day_and_share(history.local_starts, history.width)
    calendar, days = np.unique(day_numbers, return_inverse=True)
    values = history.values - robust.median(history.values)[:, None]
    values -= _weekly_level(_slot_means(values, days, shares, 1)[:, :, 0])[:, days]

    candidates = [_Candidate(np.zeros((len(values), 1, 1)), np.zeros((len(values), len(calendar), 1)))]
    if history.width <= DAY and len(calendar) > 1:
        for slots in sorted({min(slots, DAY // history.width) for slots in _SLOTS}):
            candidates += _candidates(_slot_means(values, days, shares, slots), calendar)
    candidates.sort(key=lambda candidate: candidate.table[0].size)

    choices = _choose(candidates, values, days, shares)
    held_out = np.empty_like(values)
    for choice in np.unique(choices):
        held_out[choices == choice] = candidates[choice].predict(choices == choice, days, shares)

    def export(chosen: Flags) -> Fit:
        tables = [candidates[choices[group]].table[group] for group in np.flatnonzero(chosen)]
        day_kinds, slots = np.array([table.shape for table in tables]).T
        exported = Fit()
        fill(exported.seasonal, day_kinds=day_kinds, slots=slots, offsets=np.concatenate(tables, axis=None))
        return exported

    return Fitted(held_out, export, ["seasonal"] * len(values))


def _slot_means(values: Floats, days: Ints, shares: Floats, slots: int) -> Floats:
    shape = (len(values), int(days.max()) + 1, slots)
    cells = np.arange(shape[0])[:, None] * (shape[1] * slots) + (days * slots + (shares * slots).astype(np.int64))
    known = ~np.isnan(values)
    cells, size = cells[known], shape[0] * shape[1] * slots
    counts = np.bincount(cells, minlength=size)
    return np.asarray(np.bincount(cells, values[known], size) / np.where(counts > 0, counts, np.nan)).reshape(shape)


def _weekly_level(day_means: Floats) -> Floats:
    """Follow trends and steps with the median of the surrounding week, which a weekly pattern does not move."""
    count = day_means.shape[1]
    width = min(count, 7)
    medians = robust.median(sliding_window_view(day_means, width, axis=1))
    return medians[:, np.clip(np.arange(count) - width // 2, 0, count - width)]


def _candidates(means: Floats, calendar: Ints) -> list[_Candidate]:
    """Make a table for each way of telling days apart. Where one has seen too little, it copies the one before."""
    slots = means.shape[2]
    table, held_out, coarser_kinds = np.zeros((len(means), 1, slots)), np.zeros_like(means), 1
    candidates = []
    for day_kinds in (1, 2, 7):
        if day_kinds * slots > _LARGEST_TABLE:
            break
        week = np.arange(7)
        coarser = np.zeros(day_kinds, np.int64)
        coarser[kind_of_day(week, day_kinds)] = kind_of_day(week, coarser_kinds)
        table, held_out, coarser_kinds = table[:, coarser], held_out.copy(), day_kinds
        kinds = kind_of_day(calendar, day_kinds)
        for kind in np.unique(kinds):
            median, of_others = _medians(means[:, kinds == kind].transpose(0, 2, 1))
            table[:, kind] = np.where(np.isnan(median), table[:, kind], median)
            of_others = of_others.transpose(0, 2, 1)
            held_out[:, kinds == kind] = np.where(np.isnan(of_others), held_out[:, kinds == kind], of_others)
        if day_kinds * slots > 1:
            candidates.append(_Candidate(table, held_out))
    return candidates


def _medians(values: Floats) -> tuple[Floats, Floats]:
    """Return each row's median, and for each element the median of the others. Both need two numbers in the row."""
    ordered = np.sort(values, axis=-1)
    counts = np.count_nonzero(~np.isnan(values), axis=-1)
    median = (robust.pick(ordered, (counts - 1) // 2) + robust.pick(ordered, counts // 2)) / 2
    median[counts < 2] = np.nan
    of_others = np.zeros(values.shape)
    for middle in ((counts - 2) // 2, (counts - 1) // 2):
        # Taking out an element at or below the middle moves the next one into its place.
        here, following = robust.pick(ordered, middle)[..., None], robust.pick(ordered, middle + 1)[..., None]
        of_others += np.where(values > here, here, following) / 2
    return median, np.where(np.isnan(values) | (counts < 2)[..., None], median[..., None], of_others)


def _choose(candidates: list[_Candidate], values: Floats, days: Ints, shares: Floats) -> Ints:
    # Steps of the golden ratio spread evenly and keep time with no season.
    steps = np.arange(_WINDOWS_COMPARED) * 0.6180339887 % 1
    compared = np.unique((steps * len(days)).astype(np.int64))
    losses, typical = [], []
    for candidate in candidates:
        errors = values[:, compared] - candidate.predict(slice(None), days[compared], shares[compared])
        errors = np.abs(errors - robust.median(errors)[:, None])
        losses.append(robust.mean(errors))
        typical.append(robust.median(errors))
    # Incidents add the same to every loss, so the margin is set by the typical error.
    good_enough = np.min(losses, axis=0) + _WORTHWHILE_GAIN * np.min(typical, axis=0)
    return np.asarray(np.argmax(np.array(losses) <= good_enough, axis=0))
