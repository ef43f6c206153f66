"""Principal components of each group's normal windows, scaled so that each has a spread of one.

Readings are by group, metric and window. A window that is not to be used has NaN for every metric.
"""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.models import robust
from askew.models.base import bounds_of

# Metrics that are tied exactly, or never move, still need some room. These are in units of each metric's own spread.
_LEAST_SPREAD = 0.02
_STILL_SHARE = 0.01
_ROUNDS = 3
_STRETCHES, _ROUTINE_SPREADS = 12, 5.0
_OUTLYING = 2.5  # times the distance that nine windows in ten keep within


@dataclass(frozen=True)
class Whitening:
    centres: Floats  # by group and metric
    matrices: Floats  # by group, metric and component
    points: Floats  # by group, component and window
    normal: Flags  # by group and window: it was not set aside as a past incident


def whiten(readings: Floats) -> Whitening:
    known = ~np.isnan(readings[:, 0])
    low, middle, high = robust.quantiles(readings, 0.05, 0.5, 0.95)[..., None]
    least_spreads = _routine_strays(np.abs(readings - middle), known) / _ROUTINE_SPREADS
    normal, fractional = _near_the_bulk(readings, known, low, high), np.floor(readings) < readings
    for _ in range(_ROUNDS):
        kept = normal[:, None]
        whole = np.asarray(~(fractional & kept).any(axis=2))
        centres, matrices = _components(readings, kept, least_spreads, whole)
        points = matrices.transpose(0, 2, 1) @ (readings - centres[..., None])
        distances = np.sqrt(np.einsum("gcw,gcw->gw", points, points))
        # Where more than a tenth of the distances overflow, the others are the normal ones.
        usual = np.nan_to_num(robust.quantile(distances, 0.9), posinf=0)
        normal = distances <= _OUTLYING * np.maximum(usual, 1)[:, None]
        if (normal == kept[:, 0]).all():
            break
    return Whitening(centres, matrices, points, normal)


def windows_at(flags: Flags, ranks: Ints) -> Ints:
    """Find, for each group, the flagged windows of these ranks.

    >>> windows_at(np.array([[True, False, True], [False, True, True]]), np.array([[1], [0]])).tolist()
    [[2], [1]]
    """
    return np.asarray(np.flatnonzero(flags)[bounds_of(flags.sum(axis=1))[:-1, None] + ranks] % flags.shape[1])


def _near_the_bulk(readings: Floats, known: Flags, low: Floats, high: Floats) -> Flags:
    """One incident can turn the components toward itself and so hide, unless the first round goes without it."""
    ranges = np.fmax.reduce(readings, axis=2, keepdims=True) - np.fmin.reduce(readings, axis=2, keepdims=True)
    margin = np.where(high > low, high - low, ranges)
    near = ((readings >= low - margin) & (readings <= high + margin)).all(axis=1)
    return np.where((2 * near.sum(axis=1) > known.sum(axis=1))[:, None], near, known)


def _routine_strays(strays: Floats, known: Flags) -> Floats:
    """What a metric does in most stretches of time is routine, however few windows it takes up."""
    firsts = windows_at(known, np.arange(_STRETCHES) * known.sum(axis=1)[:, None] // _STRETCHES)
    starts = np.arange(0, strays.size, strays.shape[2]).reshape(*strays.shape[:2], 1) + firsts[:, None]
    return robust.median(np.fmax.reduceat(strays.ravel(), starts.ravel()).reshape(starts.shape))


def _components(readings: Floats, kept: Flags, least_spreads: Floats, whole: Flags) -> tuple[Floats, Floats]:
    counts, size = kept.sum(axis=2), readings.shape[1]
    centres = np.where(kept, readings, 0).sum(axis=2) / counts
    centred = np.where(kept, readings - centres[..., None], 0)
    covariances = centred @ centred.transpose(0, 2, 1) / (counts[..., None] - 1)
    spreads = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    still = spreads <= 1e-13 * np.abs(centres)
    spreads = np.where(still, np.where(whole, 1, _STILL_SHARE * np.abs(centres) + 1e-300), spreads)
    # A whole number cannot move by less than one, however rarely it has.
    grains = np.clip((np.maximum(least_spreads, whole) / spreads) ** 2 - 1, 0, 1e300) + still
    correlations = covariances / spreads[..., None] / spreads[:, None]
    variances, axes = np.linalg.eigh(correlations + grains[..., None] * np.eye(size))
    return centres, axes / np.sqrt(np.maximum(variances, _LEAST_SPREAD**2))[:, None] / spreads[..., None]
