"""Principal components of a group's normal windows, scaled so that each has a spread of one."""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Floats

# Metrics that are tied exactly, or never move, still need some room. These are in units of each metric's own spread.
_LEAST_SPREAD = 0.02
_STILL_SHARE = 0.01
_ROUNDS = 3
_STRETCHES, _ROUTINE_SPREADS = 12, 5.0
_OUTLYING = 2.5  # times the distance that nine windows in ten keep within


@dataclass(frozen=True)
class Whitening:
    centre: Floats
    matrix: Floats  # by metric and component
    points: Floats  # the windows that were not set aside as past incidents


def whiten(readings: Floats) -> Whitening:
    """`readings` are by window and metric, with none missing."""
    # One incident can turn the components toward itself and so hide, unless the first round pulls it in.
    low, high = np.quantile(readings, [0.05, 0.95], axis=0)
    margin = np.where(high > low, high - low, np.ptp(readings, axis=0))
    kept = readings[((readings >= low - margin) & (readings <= high + margin)).all(axis=1)]
    kept = kept if 2 * len(kept) > len(readings) else readings
    # What a metric does in most stretches of time is routine, however few windows it takes up.
    strays = np.array_split(np.abs(readings - np.median(readings, axis=0)), min(_STRETCHES, len(readings)))
    least_spreads = np.median([stretch.max(axis=0) for stretch in strays], axis=0) / _ROUTINE_SPREADS
    for _ in range(_ROUNDS):
        centre, matrix = _components(kept, least_spreads)
        points = (readings - centre) @ matrix
        distances = np.linalg.norm(points, axis=1)
        normal = distances <= _OUTLYING * max(np.quantile(distances, 0.9), 1)
        kept = readings[normal]
    return Whitening(centre, matrix, points[normal])


def _components(readings: Floats, least_spreads: Floats) -> tuple[Floats, Floats]:
    centre, spreads = readings.mean(axis=0), readings.std(axis=0, ddof=1)
    whole = (readings == np.floor(readings)).all(axis=0)
    still = spreads <= 1e-13 * np.abs(centre)
    spreads = np.where(still, np.where(whole, 1, _STILL_SHARE * np.abs(centre)), spreads)
    scaled = (readings - centre) / spreads
    # A whole number cannot move by less than one, however rarely it has.
    grains = np.maximum((np.maximum(least_spreads, whole) / spreads) ** 2 - 1, 0) + still
    variances, axes = np.linalg.eigh(scaled.T @ scaled / (len(scaled) - 1) + np.diag(grains))
    return centre, axes / np.sqrt(np.maximum(variances, _LEAST_SPREAD**2)) / spreads[:, None]
