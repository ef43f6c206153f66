"""Statistics along the last axis that skip NaN, without the per-row Python loop of `numpy.nanquantile`."""

import numpy as np

from askew.data.arrays import Array, Floats


def pick(ordered: Floats, positions: Array) -> Floats:
    """Take one element from each row; positions beyond a row's ends take the nearest."""
    clipped = np.clip(positions, 0, ordered.shape[-1] - 1)
    return np.take_along_axis(ordered, clipped[..., None], axis=-1)[..., 0]


def quantile(values: Floats, share: float) -> Floats:
    """Interpolate as NumPy does. A row with no numbers gives NaN.

    >>> quantile(np.array([[1.0, np.nan, 2.0], [np.nan, np.nan, np.nan]]), 0.5)
    array([1.5, nan])
    """
    ordered = np.sort(values, axis=-1)
    position = (np.count_nonzero(~np.isnan(values), axis=-1) - 1) * share
    below, above = pick(ordered, np.floor(position).astype(np.int64)), pick(ordered, np.ceil(position).astype(np.int64))
    return np.asarray(below + (above - below) * (position % 1))


def median(values: Floats) -> Floats:
    return quantile(values, 0.5)


def mean(values: Floats) -> Floats:
    counts = np.count_nonzero(~np.isnan(values), axis=-1)
    return np.asarray(np.nansum(values, axis=-1) / np.where(counts > 0, counts, np.nan))
