"""The ARIMA model of what seasons and drivers leave, which says what to expect one window ahead.

Smoothing the residuals is an ARIMA(0,1,1) model, and an autoregression on its errors makes that ARIMA(p,1,1). The gain
and the order are chosen by BIC. Errors are clipped, here as in scoring, so that an incident does not set the weights.
"""

import math

import numpy as np

from askew.data.arrays import Floats, Records
from askew.data.kernel import kernel
from askew.scoring.signals import smooth

WINDOWS_USED = 2048
_HIGHEST_ORDER = 3
_GAINS = (0.15, 0.04, 0.4)
# A later gain must do this much better, in the logarithm of the squared error.
_CLEARLY_BETTER = 0.05
_LEAST_NOISE = 0.05


def fit_arima(states: Records, residuals: Floats, spreads: Floats) -> None:
    """Set each state's gain, its weights, and the usual size in spreads of what they leave."""
    errors, scratch = np.empty(residuals.shape[1]), np.empty((3, _HIGHEST_ORDER + 1))
    _fit(states, states.copy(), np.ascontiguousarray(residuals), np.ascontiguousarray(spreads), errors, scratch)


@kernel
def _fit(states: Records, trials: Records, residuals: Floats, spreads: Floats, errors: Floats, scratch: Floats) -> None:
    for group in range(len(states)):
        state, trial, least = states[group], trials[group], math.inf
        for gain in _GAINS:
            trial.near_gain, trial.near, trial.near_error, count = gain, np.nan, state.near_error, 0
            for window in range(len(errors)):
                residual, errors[window] = residuals[group, window], 0.0
                if not math.isnan(residual):
                    trial.near = residual if math.isnan(trial.near) else trial.near
                    errors[window], count = smooth(trial, residual) / spreads[group, window], count + 1
            order = autoregression(errors, count, scratch)
            scratch[0, order + 1 :] = 0.0
            squares = sizes = 0.0
            for window in range(_HIGHEST_ORDER, len(errors)):
                if not math.isnan(residuals[group, window]):
                    error = errors[window]
                    for lag in range(1, _HIGHEST_ORDER + 1):
                        error -= scratch[0, lag] * errors[window - lag]
                    squares, sizes = squares + error**2, sizes + abs(error)
            criterion = math.log(squares + 1e-300) + order * math.log(count + 1) / (count + 1)
            if criterion < least - _CLEARLY_BETTER:
                least, state.near_gain, state.usual_noise = criterion, gain, max(sizes / max(count, 1), _LEAST_NOISE)
                state.weight1, state.weight2, state.weight3 = scratch[0, 1], scratch[0, 2], scratch[0, 3]


@kernel
def autoregression(errors: Floats, count: int, scratch: Floats) -> int:
    """Solve the Yule-Walker equations by Levinson's recursion, and return the order with the least BIC.

    `count` of the errors are known, and the rest are zero. The weight of each lag is left in `scratch[0, lag]`.
    """
    best, weights, products = scratch[0], scratch[1], scratch[2]
    highest = min(len(best) - 1, count // 8)
    _lag_products(errors, products[: highest + 1])
    variance, criterion, least, chosen = products[0], 0.0, 0.0, 0
    for order in range(1, highest + 1):
        partial = products[order]
        for lag in range(1, order):
            partial -= weights[lag] * products[order - lag]
        partial /= variance
        if not abs(partial) < 1:
            break
        for lag in range(1, order // 2 + 1):
            near, far = weights[lag], weights[order - lag]
            weights[lag], weights[order - lag] = near - partial * far, far - partial * near
        weights[order] = partial
        variance *= 1 - partial**2
        criterion += count * math.log(1 - partial**2) + math.log(count)
        if criterion < least:
            least, chosen = criterion, order
            for lag in range(1, order + 1):
                best[lag] = weights[lag]
    return chosen


@kernel
def _lag_products(errors: Floats, products: Floats) -> None:
    """Each addition waits for the one before, so four lags are summed side by side."""
    for first in range(0, len(products), 4):
        later, sums, past = errors[first:], (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0)
        for window in range(len(later)):
            now, past = later[window], (errors[window], past[0], past[1], past[2])
            sums = sums[0] + now * past[0], sums[1] + now * past[1], sums[2] + now * past[2], sums[3] + now * past[3]
        for lag in range(first, min(first + 4, len(products))):
            products[lag] = sums[lag - first]
