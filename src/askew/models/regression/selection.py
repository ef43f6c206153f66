"""Forward selection, and the test for what a fit has missed. Both ask for more evidence where series move slowly."""

import math

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.kernel import kernel

BINS = 12
_LEAST_SHARE = 0.01


@kernel
def chance_gain(rows: float, candidates: int) -> float:
    """Give a share of the squared error that the best of some useless candidates would seldom explain."""
    rows = max(rows, 2.0)
    return -math.expm1(-2 * math.log(rows * candidates) / rows)


@kernel
def select(table: Floats, trust: Floats, rolling: Flags, rows: float, least: float, work: Floats, chosen: Ints) -> int:
    """Add the candidate that explains most of what is left, while the gain beats `least` and chance. Count them.

    `table` holds time, the candidates and the values, and is used up. `rows` is how many independent ones it has.
    """
    last = table.shape[1] - 1
    squares, products, floors, errors = work[0], work[1], work[2], work[3]
    _multiply(table, trust, 0, squares, products)
    for column in range(last + 1):
        floors[column] = max(squares[column] * (1e-12 if column == last else 1e-6), 1e-20)
    best = 0
    for count in range(len(chosen)):
        _project_out(table, trust, best, squares, products)
        _multiply(table, trust, last, squares, products)
        if not squares[last] > floors[last]:
            return count
        while True:
            best = _best(squares, products, floors, rolling, last)
            gain = products[best] ** 2 / squares[best] / squares[last]
            if best == 0 or not gain > max(least, chance_gain(rows - count, last - 1)):
                return count
            for row in range(len(table)):
                errors[row] = trust[row] * (table[row, last] - products[best] / squares[best] * table[row, best])
            if gain > chance_gain((rows - count) / _redundancy(table, best, errors, trust), last - 1):
                break
            floors[best] = np.inf
        chosen[count] = best - 1
    return len(chosen)


@kernel
def _best(squares: Floats, products: Floats, floors: Floats, rolling: Flags, last: int) -> int:
    """A rolling mean needs more windows to be known, so it must do clearly better than a single one."""
    best, most = 0, 0.0
    for column in range(1, last):
        if squares[column] > floors[column]:
            gain = products[column] ** 2 / squares[column]
            if rolling[column - 1]:
                gain -= min(0.1 * gain, 0.25 * (squares[last] - gain))
            if gain > most:
                best, most = column, gain
    return best


@kernel
def _multiply(table: Floats, trust: Floats, other: int, squares: Floats, products: Floats) -> None:
    for column in range(table.shape[1]):
        squares[column] = products[column] = 0.0
    for row in range(len(table)):
        weight, factor = trust[row], trust[row] * table[row, other]
        for column in range(table.shape[1]):
            squares[column] += weight * table[row, column] ** 2
            products[column] += factor * table[row, column]


@kernel
def _project_out(table: Floats, trust: Floats, other: int, squares: Floats, products: Floats) -> None:
    _multiply(table, trust, other, squares, products)
    if squares[other] > 0:
        for row in range(len(table)):
            factor = table[row, other] / squares[other]
            for column in range(table.shape[1]):
                table[row, column] -= factor * products[column]


@kernel
def _redundancy(table: Floats, column: int, errors: Floats, trust: Floats) -> float:
    """Count the rows that are worth one independent row, by Bartlett's formula at doubling distances."""
    total, distance, scale = 1.0, 0, 0.0
    while distance <= len(table) // 8:
        own = others = 0.0
        for row in range(distance, len(table)):
            own += trust[row] * table[row, column] * trust[row - distance] * table[row - distance, column]
            others += errors[row] * errors[row - distance]
        if distance == 0:
            scale = own * others
        elif own > 0 and own * others > 0.01 * scale:
            total += 2 * max(0.75 * distance, 1.0) * own * others / scale
        else:
            break
        distance = max(2 * distance, 1)
    return total


@kernel
def find_leftovers(
    readings: Floats, errors: Floats, trust: Floats, paired: Ints, evidence: Floats, work: Floats
) -> float:
    """Test whether the mean error depends on any one reading, or on two of `paired`. Note the evidence for each.

    Return the strongest. Chance seldom takes it over one.
    """
    strongest = 0.0
    count, pairs = readings.shape[1], len(paired)
    rarity = math.log(count + pairs * pairs) + 1
    for test in range(count + pairs * pairs):
        first = second = test
        if test >= count:
            first, second = paired[(test - count) // pairs], paired[(test - count) % pairs]
            if first >= second:
                continue
        statistic, bins = _binned(readings, first, second, errors, work)
        # Laurent and Massart's bound on the chi-squared law.
        needed = bins + 2 * math.sqrt(bins * rarity) + 2 * rarity
        if statistic > max(needed, _LEAST_SHARE * len(errors)):
            statistic /= max(_redundancy(readings, first, errors, trust), _redundancy(readings, second, errors, trust))
            strength = statistic / needed
            evidence[first], evidence[second] = max(evidence[first], strength), max(evidence[second], strength)
            strongest = max(strongest, strength)
    return strongest


@kernel
def _binned(readings: Floats, first: int, second: int, errors: Floats, work: Floats) -> tuple[float, int]:
    """Readings are centred, and their usual range is one wide. Each bin is judged by its own noise."""
    for place in range(BINS):
        work[0, place] = work[1, place] = 0.0
    for row in range(len(errors)):
        one, other = readings[row, first], readings[row, second]
        if first == second:
            place = int(min(max(8 * one + 5, 0.0), BINS - 1.0))
        else:
            place = 3 * (int(one > -0.1) + int(one > 0.1)) + int(other > -0.1) + int(other > 0.1)
        work[0, place] += errors[row]
        work[1, place] += errors[row] ** 2
    statistic, bins = 0.0, 0
    for place in range(BINS):
        if work[1, place] > 0:
            statistic += work[0, place] ** 2 / work[1, place]
            bins += 1
    return statistic, bins
