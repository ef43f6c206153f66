"""The few rows of a long series that draw the same picture as all of them."""

import numpy as np

from askew.data.arrays import Flags, Floats, Ints


def peaks(positions: Ints, stretches: int, *heights: Floats) -> Ints:
    """Cut rising positions into equal stretches. Give the row at each end, and each stretch's highest by each measure.

    NaN is lower than any number.

    >>> peaks(np.arange(8), 2, np.array([1, 9, 2, np.nan, 3, 4, 8, 5])).tolist()
    [0, 1, 6, 7]
    """
    offsets = positions - float(positions[0])
    stretch = (offsets * (stretches / (offsets[-1] or 1))).astype(np.int64).clip(max=stretches - 1)
    firsts = np.flatnonzero(np.diff(stretch, prepend=-1))
    sizes, kept = np.diff(firsts, append=len(positions)), [np.array([0, len(positions) - 1])]
    for height in heights:
        known = np.where(np.isnan(height), -np.inf, height)
        tops = np.flatnonzero(known == np.repeat(np.maximum.reduceat(known, firsts), sizes))
        kept.append(tops[np.searchsorted(tops, firsts)])
    return np.unique(np.concatenate(kept))


def strangeness_of(scores: Floats, anomalous: Flags) -> Floats:
    """Put any anomalous window above any other, and then go by the score."""
    return np.asarray(np.arctan(np.nan_to_num(scores, nan=-1)) + 4 * anomalous)
