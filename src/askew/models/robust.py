"""Statistics along the last axis that skip NaN, without the per-row Python loop of `numpy.nanquantile`."""

import math

import numpy as np

from askew.data.arrays import Array, Floats
from askew.data.kernel import kernel

MEDIAN_DEVIATION = 0.6745  # of the standard normal


def pick(ordered: Floats, positions: Array) -> Floats:
    """Take one element from each row; positions beyond a row's ends take the nearest."""
    clipped = np.minimum(np.maximum(positions, 0), ordered.shape[-1] - 1)
    return np.asarray(ordered[*np.indices(ordered.shape[:-1], sparse=True), clipped])


def quantile(values: Array, share: float) -> Floats:
    """Interpolate as NumPy does. A row with no numbers gives NaN.

    >>> quantile(np.array([[1.0, np.nan, 2.0], [np.nan, np.nan, np.nan]]), 0.5)
    array([1.5, nan])
    """
    return quantiles(values, share)[0, ...]


def quantiles(values: Array, *shares: float) -> Floats:
    """Give each share's quantiles, for less than they cost one by one. The shares must rise."""
    found = np.empty((len(shares), *values.shape[:-1]))
    rows = np.ascontiguousarray(values).reshape(found[0].size, values.shape[-1])
    known = np.empty(values.shape[-1], values.dtype)
    _quantiles(rows, np.array(shares, np.float64), known, found.reshape(len(shares), -1))
    return found


def median(values: Array) -> Floats:
    return quantile(values, 0.5)


def moving_median(values: Floats, half: int) -> Floats:
    """Give the median of each value of a series and the `half` on either side of it.

    >>> moving_median(np.array([1.0, 9.0, 2.0, np.nan, np.nan, np.nan]), 1)
    array([5. , 2. , 5.5, 2. , nan, nan])
    """
    found = np.empty(len(values))
    _moving_median(values, half, np.empty(2 * half + 1), found)
    return found


def mean(values: Floats) -> Floats:
    counts = np.count_nonzero(~np.isnan(values), axis=-1)
    return np.asarray(np.nansum(values, axis=-1) / np.where(counts > 0, counts, np.nan))


@kernel
def _quantiles(rows: Array, shares: Floats, known: Array, found: Floats) -> None:
    for row in range(len(rows)):
        count = 0
        for value in rows[row]:
            known[count] = value
            count += not math.isnan(value)
        rank = 0
        for place, share in enumerate(shares):
            if not count:
                found[place, row] = np.nan
                continue
            position = (count - 1) * share
            low, rank = rank, int(position)
            select(known, low, count, rank)
            below = above = known[rank]
            if position > rank:
                above = known[rank + 1]
                for at in range(rank + 2, count):
                    above = min(above, known[at])
            found[place, row] = below + (above - below) * (position - rank)


@kernel
def _moving_median(values: Floats, half: int, ordered: Floats, found: Floats) -> None:
    count = 0
    for end in range(len(values) + half):
        leaving = values[end - len(ordered)] if end >= len(ordered) else np.nan
        entering = values[end] if end < len(values) else np.nan
        if not math.isnan(leaving):
            count -= 1
            for at in range(count):
                ordered[at] = ordered[at] if ordered[at] < leaving else ordered[at + 1]
        if not math.isnan(entering):
            ordered[count], below = math.inf, -math.inf
            count += 1
            # No branch depends on the data.
            for at in range(count):
                below, ordered[at] = ordered[at], max(below, min(ordered[at], entering))
        if end >= half:
            low, high = ordered[(count - 1) // 2], ordered[count // 2]
            found[end - half] = low + (high - low) / 2 if count else np.nan


@kernel
def select(values: Array, low: int, high: int, rank: int) -> None:
    """Put the value of this rank in its place, and no smaller one after it. No inner loop branches on the data."""
    turn = 0
    while high - low > 1:
        # Pivots at fixed places would take quadratic time on some shapes. These go round by the golden ratio.
        turn = (turn + 40503) & 0xFFFF
        pivot, split = values[low + ((high - low) * turn >> 16)], low
        for at in range(low, high):
            value = values[at]
            values[at], values[split] = values[split], value
            split += value < pivot
        if split == low:
            # The pivot is the least, and may be there many times.
            for at in range(low, high):
                value = values[at]
                values[at], values[split] = values[split], value
                split += value == pivot
            if rank < split:
                return
        low, high = (low, split) if rank < split else (split, high)
