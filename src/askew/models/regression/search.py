"""Chooses among candidate inputs and weighs them, for one group. Inputs and values have a usual range of about one."""

from dataclasses import dataclass

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.kernel import kernel
from askew.models.regression.bisquare import FOLDS, LEAST_DEVIATION, bisquare, cross_validate, gain
from askew.models.regression.controls import Controls
from askew.models.regression.selection import BINS, chance_gain, find_leftovers, select
from askew.specs.monitors import FEWEST_WINDOWS

ROWS_PER_INPUT = 10
_MOST_INPUTS = 32
_MOST_PASSES = 3
_WILD = 2.0
_UNKNOWN_SWAY = 5.0  # as a squared error, in deviations


@dataclass(frozen=True, slots=True)
class Solution:
    columns: Ints
    weights: Floats  # without each fold in turn, then with all rows; by column
    trust: Floats
    deviation: float
    held_out: Floats  # errors by row, with the controls taken out; NaN where an input is unknown
    gain: float  # over having no inputs


@dataclass(frozen=True, slots=True)
class Search:
    candidates: Floats  # by row and candidate
    rolling: Flags  # by candidate
    values: Floats
    controls: Controls

    def run(self, least_gain: float, trust: Floats) -> Solution:
        """Choose again while a fit exposes outliers, since they may have hidden one input or invented another."""
        chosen = self._select(least_gain, trust)
        solution = self.weigh(chosen, least_gain, trust)
        for _ in range(_MOST_PASSES - 1):
            if not _upsets(solution.trust, trust, solution.held_out, solution.deviation):
                break
            trust, before = solution.trust, chosen
            chosen = self._select(least_gain, trust)
            if set(chosen.tolist()) == set(before.tolist()):
                break
            solution = self.weigh(chosen, least_gain, trust)
        return solution

    def contradicts(self, solution: Solution) -> bool:
        """Tell whether weights that were found with fewer controls do clearly worse here than no weights at all."""
        table = self._load(solution.columns, np.inf)[0]
        self.controls.remove(table, solution.trust)
        without = _detrended(table, solution.trust)
        table[:, -1] -= table[:, 1:-1] @ solution.weights[-1]
        return gain(_detrended(table, solution.trust), without, solution.deviation) > 4 / len(table)

    def leftovers(self, errors: Floats, deviation: float, paired: Ints, least: float) -> Floats | None:
        """Give the evidence that each candidate still bears on the errors, if any does."""
        if deviation <= 100 * LEAST_DEVIATION:
            return None
        readings, clipped = np.empty((len(errors), len(self.rolling))), np.empty(len(errors))
        _tame(self.candidates, errors, 3 * deviation, readings, clipped)
        evidence = np.zeros(len(self.rolling))
        strongest = find_leftovers(readings, clipped, np.ones(len(errors)), paired, evidence, np.empty((2, BINS)))
        return evidence * (evidence > least) if strongest > least else None

    def _select(self, least_gain: float, trust: Floats) -> Ints:
        table = self._load(np.arange(len(self.rolling)), _WILD)[0]
        self.controls.remove(table, trust)
        chosen = np.empty(min(-(-len(table) // ROWS_PER_INPUT), _MOST_INPUTS), np.int64)
        work = np.empty((4, max(table.shape)))
        return chosen[: select(table, trust, self.rolling, self._free_rows(trust), least_gain, work, chosen)]

    def weigh(self, columns: Ints, least_gain: float, start: Floats) -> Solution:
        """Weigh the columns, dropping any that later ones made needless, or that leave too few rows complete."""
        count, controls = len(self.values), self.controls
        labels = (controls.slots, controls.slot_count, controls.stretches, controls.stretch_count)
        while True:
            table, leverage = self._load(columns, np.inf)
            complete, trust, width = leverage > 0, start * leverage, table.shape[1]
            if len(columns) and np.count_nonzero(complete) < _fewest_rows(count):
                columns = np.delete(columns, np.argmax(np.isnan(self.candidates[:, columns]).sum(axis=0)))
                continue
            errors, products = np.zeros(count), np.empty((width + 1, width))
            scratch = np.empty((max(controls.slot_count, controls.stretch_count), width + 1)), np.empty(count)
            deviation = bisquare(table, trust, complete, self.values, labels, errors, products, *scratch)
            if len(columns) < 2:
                break
            worth = np.nan_to_num(products[width - 1, 1:-1] ** 2 / -products.diagonal()[1:-1])
            needed = max(least_gain, chance_gain(self._free_rows(trust), 1))
            if worth.min() > needed * max(products[width - 1, -1], count * LEAST_DEVIATION**2):
                break
            columns = np.delete(columns, np.argmin(worth))
        weights = np.empty((FOLDS + 1, len(columns)))
        weights[-1] = products[width - 1, 1:-1]
        cross_validate(table, trust, products, weights, errors)
        errors[~complete] = np.nan
        return Solution(columns, weights, trust, deviation, errors, gain(_detrended(table, trust), errors, deviation))

    def _load(self, columns: Ints, limit: float) -> tuple[Floats, Floats]:
        table, leverage = np.empty((len(self.values), len(columns) + 2)), np.empty(len(self.values))
        _load(self.candidates, columns, self.values, limit, table, leverage)
        return table, leverage

    def _free_rows(self, trust: Floats) -> float:
        return float(np.count_nonzero(trust) - self.controls.stretch_count - self.controls.slot_count)


def _fewest_rows(count: int) -> int:
    return max(FEWEST_WINDOWS, count // 4)


def _detrended(table: Floats, trust: Floats) -> Floats:
    time, values = table[:, 0], table[:, -1]
    weighted = time * trust
    return np.asarray(values - time * (weighted @ values / (weighted @ time + 1e-20)))


@kernel
def _upsets(trust: Floats, before: Floats, errors: Floats, deviation: float) -> bool:
    """Tell whether the rows that a fit set aside, or took back, are enough to sway a choice of inputs."""
    sway = 0.0
    for row in range(len(trust)):
        if (trust[row] > 0) != (before[row] > 0):
            sway += (errors[row] / deviation) ** 2 if trust[row] == 0 and not np.isnan(errors[row]) else _UNKNOWN_SWAY
    return sway > 0.1 * len(trust)


@kernel
def _load(candidates: Floats, columns: Ints, values: Floats, limit: float, table: Floats, leverage: Floats) -> None:
    """Lay out time, some candidates and the values, with unknown inputs at their centre.

    `leverage` gets a weight under which a wild row cannot pull the line through itself, and zero for an incomplete one.
    """
    for row in range(len(table)):
        largest = max(abs(values[row]), _WILD)
        table[row, 0], table[row, len(columns) + 1] = row / len(table), min(max(values[row], -limit), limit)
        for place in range(len(columns)):
            reading = candidates[row, columns[place]]
            if np.isnan(reading):
                largest, reading = np.inf, 0.0
            largest = max(largest, abs(reading))
            table[row, place + 1] = min(max(reading, -limit), limit)
        leverage[row] = (_WILD / largest) ** 2


@kernel
def _tame(candidates: Floats, errors: Floats, limit: float, readings: Floats, clipped: Floats) -> None:
    """Clip readings and errors, centre the errors, and put whatever is unknown at the centre."""
    total, count = 0.0, 0
    for row in range(len(errors)):
        for column in range(candidates.shape[1]):
            reading = candidates[row, column]
            readings[row, column] = 0.0 if np.isnan(reading) else min(max(reading, -_WILD), _WILD)
        if not np.isnan(errors[row]):
            clipped[row] = min(max(errors[row], -limit), limit)
            total += clipped[row]
            count += 1
    for row in range(len(errors)):
        clipped[row] = 0.0 if np.isnan(errors[row]) else clipped[row] - total / count
