"""Tukey's bisquare by reweighted least squares, on a table whose columns are time, the inputs and the values."""

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.kernel import kernel
from askew.models.regression.controls import remove_means
from askew.models.robust import MEDIAN_DEVIATION

REACH = 4.685  # in standard deviations; 95% as efficient as least squares on normal errors
FOLDS = 4
LEAST_DEVIATION = 1e-9  # of the values' usual range
_MOST_ROUNDS = 20


@kernel
def bisquare(
    table: Floats,
    trust: Floats,
    complete: Flags,
    values: Floats,
    controls: tuple[Ints, int, Ints, int],
    errors: Floats,
    products: Floats,
    sums: Floats,
    sizes: Floats,
) -> float:
    """Refine `trust` and return the errors' deviation. `products` ends as `solve` leaves it.

    Rows whose `values` stand still or at the median do not set the deviation, or a metric that is mostly idle would
    have all its activity rejected.
    """
    slots, slot_count, stretches, stretch_count = controls
    last, deviation = table.shape[1] - 1, 0.0
    # Each mean that is taken out makes the errors look smaller.
    median_error = MEDIAN_DEVIATION * max(1 - (slot_count + stretch_count) / len(table), 0.5)
    for attempt in range(_MOST_ROUNDS):
        remove_means(table, trust, slots, slot_count, sums)
        remove_means(table, trust, stretches, stretch_count, sums)
        solve(table, trust, len(table), len(table), products)
        count, change = 0, 0.0
        for row in range(len(table)):
            error = _error(table, row, products[last])
            change += trust[row] * abs(error - errors[row])
            errors[row] = error
            moves = values[row - 1] != values[row]
            if complete[row] and moves and values[row] != 0:
                sizes[count] = abs(error)
                count += 1
        deviation = max(_median(sizes, count) / median_error, LEAST_DEVIATION)
        if attempt > 0 and change < 1e-2 * deviation * len(table):
            break
        for row in range(len(table)):
            trust[row] = max(1 - (errors[row] / (REACH * deviation)) ** 2, 0.0) ** 2 if complete[row] else 0.0
    return deviation


@kernel
def solve(table: Floats, trust: Floats, skip_from: int, skip_to: int, products: Floats) -> None:
    """Solve by the sweep operator, leaving some rows out. An input that adds nothing gets no weight.

    The last row of `products` gets the weights and the squared error, and its diagonal the negated inverse's.
    """
    width = table.shape[1]
    for one in range(width):
        for other in range(one + 1):
            total = 0.0
            for row in range(skip_from):
                total += trust[row] * table[row, one] * table[row, other]
            for row in range(skip_to, len(table)):
                total += trust[row] * table[row, one] * table[row, other]
            products[one, other] = products[other, one] = total
        products[width, one] = max(1e-10 * products[one, one], 1e-20)
    for pivot in range(width - 1):
        inverse = 1 / products[pivot, pivot] if products[pivot, pivot] > products[width, pivot] else 0.0
        for one in range(width):
            if one != pivot:
                factor = products[one, pivot] * inverse
                for other in range(width):
                    products[one, other] -= factor * products[pivot, other]
                products[one, pivot] = factor
        for other in range(width):
            products[pivot, other] = products[other, pivot]
        products[pivot, pivot] = -inverse


def folds_of(count: int) -> Ints:
    """Give the fold of each row, as `cross_validate` cuts them."""
    return np.repeat(np.arange(FOLDS), np.diff(np.arange(FOLDS + 1) * count // FOLDS))


@kernel
def cross_validate(table: Floats, trust: Floats, products: Floats, weights: Floats, held_out: Floats) -> None:
    """Fit without each fold of time in turn, and keep the inputs' weights and the errors in that fold."""
    last = table.shape[1] - 1
    for fold in range(FOLDS):
        first, end = fold * len(table) // FOLDS, (fold + 1) * len(table) // FOLDS
        solve(table, trust, first, end, products)
        for column in range(1, last):
            weights[fold, column - 1] = products[last, column]
        for row in range(first, end):
            held_out[row] = _error(table, row, products[last])


@kernel
def gain(before: Floats, after: Floats, deviation: float) -> float:
    """Give the share by which squared errors fell, with those of incidents capped."""
    cap, old, new = (REACH * deviation) ** 2, 0.0, 0.0
    for row in range(len(before)):
        if not np.isnan(before[row] + after[row]):
            old += min(before[row] ** 2, cap)
            new += min(after[row] ** 2, cap)
    return 1 - new / old if old > 0 else 0.0


@kernel
def _error(table: Floats, row: int, weights: Floats) -> float:
    last = table.shape[1] - 1
    error: float = table[row, last]
    for column in range(last):
        error -= weights[column] * table[row, column]
    return error


@kernel
def _median(values: Floats, count: int) -> float:
    """Hoare's selection among the first `count`, which it reorders."""
    low, high, middle = 0, count - 1, count // 2
    while low < high:
        pivot, left, right = values[middle], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < middle:
            low = left
        if middle < left:
            high = right
    return float(values[middle]) if count else 0.0
