"""Folding a series over its repeats, taking medians with each repeat left out in turn, and comparing the results.

Cells are by group, slot and repeat. Medians shrug off past incidents, and slots keep sharp edges.
"""

from functools import lru_cache

import numpy as np

from askew.data.arrays import Floats, Ints
from askew.data.kernel import kernel
from askew.models import robust
from askew.models.seasonal.calendar import read, slot_at

_WINDOWS_COMPARED = 4096
_WINDOWS_FOR_A_SCALE = 256
WINDOWS_FOR_A_CENTRE = 32
# Errors count squared up to here, in standard deviations, so that a narrow spike that recurs is worth a finer table.
_SQUARED_UP_TO = 3.0
# A richer candidate must cut the held-out variance by this share.
_WORTHWHILE_GAIN = 0.06
_ERROR_LEFT = 0.6  # at most, of the error made without an effect
_CHANCE_REACH = 4.5  # in standard errors


def cell_means(values: Floats, repeats: Ints, phases: Floats, slots: int, repeat_count: int) -> Floats:
    means = np.zeros((len(values), slots, repeat_count))
    _average(np.ascontiguousarray(values), repeats, phases, np.empty(means.shape[1:], np.int32), means)
    return means


def medians(cells: Floats, fewest: int = 2) -> tuple[Floats, Floats]:
    """Return each slot's median over at least `fewest` repeats, and for each cell the median of the other repeats."""
    table, held_out = np.full(cells.shape[:2], np.nan), np.full(cells.shape, np.nan)
    write_medians(np.ascontiguousarray(cells), 0, cells.shape[2], fewest, table, held_out)
    return table, held_out


def write_medians(cells: Floats, first: int, end: int, fewest: int, table: Floats, held_out: Floats) -> None:
    """Do as `medians` over the repeats in [first, end), leaving the outputs as they are where too little is known."""
    ordered = cells[:, :, first:end].copy()
    ordered.sort()
    _leave_out(cells, ordered, first, fewest, table, held_out)


def unfold(cells: Floats, repeats: Ints, phases: Floats, stepped: bool) -> Floats:
    """Read cells at each window."""
    values = np.empty((len(cells), len(repeats)))
    _, slots, stride = cells.shape
    _unfold(np.ascontiguousarray(cells).reshape(-1), slots, stride, repeats, phases, stepped, values)
    return values


def deviation(errors: Floats) -> Floats:
    """Estimate the standard deviation of each row around zero."""
    return robust.median(np.abs(errors)) / robust.MEDIAN_DEVIATION


def repeatable(cells: Floats, noise: Floats, fewest: int = 2) -> tuple[Floats, Floats]:
    """Do as `medians`, with zero where a slot's median could be chance or predicts the repeats left out badly.

    `noise` is the standard deviation of an ordinary cell, by group and slot.
    """
    table, held_out = medians(cells, fewest)
    counts = np.count_nonzero(~np.isnan(cells), axis=2)
    helps = np.nansum(np.abs(cells - held_out), axis=2) < _ERROR_LEFT * np.nansum(np.abs(cells), axis=2)
    kept = helps & (np.abs(table) * np.sqrt(counts) > _CHANCE_REACH * noise)
    return np.where(kept, table, 0), np.where(kept[..., None], held_out, 0)


@lru_cache(maxsize=16)
def some_windows(count: int, most: int = _WINDOWS_COMPARED) -> Ints:
    """Pick windows by steps of the golden ratio, which spread evenly and keep time with no season."""
    return np.arange(count) if count <= most else np.sort((np.arange(most) * 0.6180339887 % 1 * count).astype(np.int64))


def some_known(values: Floats, most: int = _WINDOWS_FOR_A_SCALE) -> Floats:
    """Thin each row out to numbers spread over it, which tell a median well enough and are quick to sort."""
    if values.shape[1] <= most:
        return values
    some = np.full((len(values), most), np.nan)
    _next_known(np.ascontiguousarray(values), some_windows(values.shape[1], most), some)
    return some


def simplest_good(errors: Floats, finest: Floats) -> Ints:
    """Give each group the first candidate that is about as good as any. Errors are by candidate, group and window."""
    losses = np.empty(errors.shape[:2])
    centres = robust.median(some_known(errors.reshape(losses.size, -1), WINDOWS_FOR_A_CENTRE)).reshape(losses.shape)
    _huber_losses(errors, centres, np.zeros(len(finest)), losses)
    best = some_known(errors[np.argmin(losses, axis=0), np.arange(len(finest))])
    noise = np.fmax(deviation(best - robust.median(best)[:, None]), finest)
    _huber_losses(errors, centres, _SQUARED_UP_TO * noise, losses)
    # Incidents add the same to every loss, so the margin is set by the typical error.
    good_enough = losses.min(axis=0) + _WORTHWHILE_GAIN * noise / (2 * _SQUARED_UP_TO)
    return np.asarray(np.argmax(losses <= good_enough, axis=0))


@kernel
def _next_known(values: Floats, windows: Ints, some: Floats) -> None:
    for group in range(len(values)):
        window = -1
        for place in range(len(windows)):
            window = max(window + 1, windows[place])
            while window < values.shape[1] and np.isnan(values[group, window]):
                window += 1
            if window < values.shape[1]:
                some[group, place] = values[group, window]


@kernel
def _average(values: Floats, repeats: Ints, phases: Floats, counts: Ints, means: Floats) -> None:
    slots, repeat_count = counts.shape
    for group in range(len(values)):
        for slot in range(slots):
            for repeat in range(repeat_count):
                counts[slot, repeat] = 0
        for window in range(len(repeats)):
            if not np.isnan(values[group, window]):
                slot = slot_at(slots, phases[window])
                means[group, slot, repeats[window]] += values[group, window]
                counts[slot, repeats[window]] += 1
        for slot in range(slots):
            for repeat in range(repeat_count):
                means[group, slot, repeat] /= counts[slot, repeat]


@kernel
def _leave_out(cells: Floats, ordered: Floats, first: int, fewest: int, table: Floats, held_out: Floats) -> None:
    for group in range(len(cells)):
        for slot in range(cells.shape[1]):
            count = ordered.shape[2]
            while count and np.isnan(ordered[group, slot, count - 1]):
                count -= 1
            if count < fewest:
                continue
            median = table[group, slot] = (
                ordered[group, slot, (count - 1) // 2] + ordered[group, slot, count // 2]
            ) / 2
            if count < 2:
                continue
            # Taking out an element at or below a middle moves the next one into its place.
            low, after_low = ordered[group, slot, count // 2 - 1], ordered[group, slot, count // 2]
            high, after_high = ordered[group, slot, (count - 1) // 2], ordered[group, slot, (count + 1) // 2]
            for repeat in range(first, first + ordered.shape[2]):
                own = cells[group, slot, repeat]
                others = ((low if own > low else after_low) + (high if own > high else after_high)) / 2
                held_out[group, slot, repeat] = median if np.isnan(own) else others


@kernel
def _unfold(cells: Floats, slots: int, stride: int, repeats: Ints, phases: Floats, stepped: bool, out: Floats) -> None:
    for group in range(len(out)):
        for window in range(len(repeats)):
            first = group * slots * stride + repeats[window]
            out[group, window] = read(cells, first, stride, slots, stepped, phases[window])


@kernel
def _huber_losses(errors: Floats, centres: Floats, bends: Floats, losses: Floats) -> None:
    """Average Huber's loss around a refined centre, since the level takes up a constant error."""
    for candidate in range(len(errors)):
        for group in range(len(bends)):
            row, bend = errors[candidate, group], bends[group]
            centre, shift, total, count, curve = centres[candidate, group], 0.0, 0.0, 0, 0.5 / max(bend, 1e-300)
            if bend > 0:
                for window in range(len(row)):
                    if not np.isnan(row[window]):
                        shift += min(max(row[window] - centre, -bend), bend)
                        count += 1
            centre, count = centre + shift / max(count, 1), 0
            for window in range(len(row)):
                size = abs(row[window] - centre)
                if not np.isnan(size):
                    within = min(size, bend)
                    total += within * within * curve + size - within
                    count += 1
            losses[candidate, group] = total / max(count, 1)
