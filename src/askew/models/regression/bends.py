"""Knees, jumps and products as further inputs to the line, in the manner of Friedman's MARS.

Trees alone would draw a smooth curve as stairs, and would be level beyond the readings that they have seen.
"""

from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askew.data.arrays import Flags, Floats, Ints, Records
from askew.data.kernel import kernel
from askew.models.regression.bisquare import REACH
from askew.models.regression.controls import even_stretches
from askew.models.regression.pieces import ABOVE, BELOW, BEND, PRODUCT, STEP, bend_at
from askew.models.robust import MEDIAN_DEVIATION

_KNOTS, _JUMPS = 12, 3
_FEWEST_BEYOND = 8  # rows on either side of a knot
# A response whose slope at the edge is below this share of its mean slope has saturated.
_SATURATED = 0.2


def recurring(readings: Floats) -> Flags:
    """Mark rows within the range that several stretches reached. A single surge may have been an incident."""
    starts = np.unique(even_stretches(len(readings)), return_index=True)[1]
    rank = len(starts) // 6
    low = np.sort(np.fmin.reduceat(readings, starts), axis=0)[rank]
    high = -np.sort(-np.fmax.reduceat(readings, starts), axis=0)[rank]
    return np.asarray(((readings >= low) & (readings <= high)).all(axis=1))


def in_company(readings: Floats, errors: Floats) -> Flags:
    """Mark rows whose error is like those at similar readings. A bend's are, however large, and an incident's not."""
    errors = errors.copy()
    for order in np.argsort(readings, axis=0, kind="stable").T:
        padded = np.pad(errors[order], _FEWEST_BEYOND, mode="reflect")
        errors[order] -= np.sort(sliding_window_view(padded, 2 * _FEWEST_BEYOND + 1))[:, _FEWEST_BEYOND]
    sizes = np.abs(errors)
    return np.asarray(sizes <= max(REACH * np.median(sizes) / MEDIAN_DEVIATION, np.quantile(sizes, 0.75)))


def propose(readings: Floats, errors: Floats, terms: Ints) -> Records:
    """List bends for some terms, from rows whose readings are all known."""
    bends = [(PRODUCT, one, 0.0, other, 0.0, 0.0) for one, other in combinations(terms.tolist(), 2)]
    for term in terms.tolist():
        order = np.argsort(readings[:, term], kind="stable")
        ordered = readings[order, term]
        inner = ordered[_FEWEST_BEYOND:-_FEWEST_BEYOND]
        # Quantiles serve the crowded part of the range, and even spacing its thin ends.
        knots = np.union1d(
            inner[len(inner) // _KNOTS :: len(inner) // _KNOTS], np.linspace(inner[0], inner[-1], _KNOTS)
        )
        bends += [(ABOVE if knot >= 0 else BELOW, term, knot, term, 0.0, 0.0) for knot in knots]
        bends += [(STEP, term, knot, term, 0.0, 0.0) for knot in _jumps(ordered, errors[order])]
    return np.array(bends, BEND)


def _jumps(ordered: Floats, errors: Floats) -> list[float]:
    """Find the few places where the errors just above a reading differ most from those just below it."""
    reach = max(len(errors) // 100, _FEWEST_BEYOND)
    sums = np.cumsum(np.append(0, np.clip(errors, *np.quantile(errors, [0.01, 0.99]))))
    sizes = np.abs(sums[2 * reach :] - 2 * sums[reach:-reach] + sums[: -2 * reach])
    sizes *= ordered[reach : 1 - reach] > ordered[reach - 1 : -reach]
    knots: list[float] = []
    while len(knots) < _JUMPS and sizes.any():
        first = int(np.argmax(sizes))
        sizes[max(first - reach, 0) : first + reach] = 0
        # One row on the wrong side would be a false alarm, so each votes for the nearer level, whatever its size.
        near, readings = errors[first : first + 2 * reach], ordered[first : first + 2 * reach]
        before, after = np.median(near.reshape(2, reach), axis=1)
        size = abs(after - before)
        votes = np.cumsum(np.minimum(np.abs(near - after), size) - np.minimum(np.abs(near - before), size))
        place = np.argmax(np.where(np.diff(readings) > 0, votes[:-1], -np.inf))
        knots.append(float(readings[place : place + 2].mean()))
    return knots


def level_off(readings: Floats, slopes: Floats, bends: Records) -> Records:
    """Give the bends that keep a saturated response flat beyond the readings seen. Others keep their last slope."""
    added = []
    products = bends[bends["form"] == PRODUCT]
    for term in np.setdiff1d(bends["term"], [products["term"], products["partner"]]):
        own = bends[bends["term"] == term]
        low, high = readings[:, term].min(), readings[:, term].max()
        probes = np.zeros((_KNOTS + 2, readings.shape[1]))
        probes[:, term] = [low - 1, *np.linspace(low, high, _KNOTS), high + 1]
        curve = slopes[term] * probes[:, term] + inputs(probes, own)[:, readings.shape[1] :] @ own["weight"]
        for form, edge, outward in ((BELOW, low, curve[0] - curve[1]), (ABOVE, high, curve[-1] - curve[-2])):
            if 0 < abs(outward) * (high - low) < _SATURATED * np.ptp(curve[1:-1]):
                added.append((form, term, edge, term, 0.0, -outward))
    return np.array(added, BEND)


def inputs(readings: Floats, bends: Records) -> Floats:
    """Put each bend's value in a column after the readings."""
    if not len(bends):
        return readings
    values = np.empty((len(readings), len(bends)))
    _bend(np.ascontiguousarray(readings), bends, values)
    return np.hstack([readings, values])


@kernel
def _bend(readings: Floats, bends: Records, values: Floats) -> None:
    for row in range(len(readings)):
        for place in range(len(bends)):
            values[row, place] = bend_at(bends[place], readings[row])
