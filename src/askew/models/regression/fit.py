"""Forward selection among every driver at every lag, then Tukey's bisquare by reweighted least squares.

A delay that is no whole number of windows comes out as two neighbouring lags. The fit is a straight line, so a
response that saturates is matched only on average.
"""

from dataclasses import dataclass

import numpy as np

from askew.data import robust
from askew.data.arrays import Flags, Floats, Ints
from askew.data.time import format_duration
from askew.data.wire import fill
from askew.models.base import Fitted, History
from askew.specs.monitors import FEWEST_WINDOWS
from askew.v1.model_pb2 import Fit

_BISQUARE_REACH = 4.685  # in standard deviations; 95% as efficient as least squares on normal errors
_MEDIAN_DEVIATION = 0.6745  # of the standard normal
_MOST_ROUNDS = 20
_WINDOWS_PER_TERM = 10
_LEAST_GAIN = 0.01  # of the remaining squared error
_FOLDS = 4


@dataclass(frozen=True)
class _Line:
    columns: Ints  # driver * lags + lag
    weights: Floats
    held_out: Floats


def fit(history: History) -> Fitted:
    wanted = history.windows - np.arange(history.lags)[:, None]
    positions = np.searchsorted(history.windows, wanted)
    exists = history.windows[positions] == wanted
    lines = []
    for values, drivers in zip(history.values, history.drivers, strict=True):
        lagged = np.where(exists, drivers[:, positions], np.nan)
        # A short history cannot tell many lags apart.
        lagged[:, 1 + np.count_nonzero(~np.isnan(values)) // _WINDOWS_PER_TERM :] = np.nan
        lines.append(_fit_line(lagged.reshape(-1, len(values)), values))

    def export(chosen: Flags) -> Fit:
        kept = [lines[group] for group in np.flatnonzero(chosen)]
        drivers, lags = np.divmod(np.concatenate([line.columns for line in kept]), history.lags)
        exported = Fit()
        fill(
            exported.regression, term_counts=[len(line.columns) for line in kept], term_drivers=drivers, term_lags=lags
        )
        fill(exported.regression, term_weights=np.concatenate([line.weights for line in kept]))
        return exported

    return Fitted(np.array([line.held_out for line in lines]), export, [_describe(line, history) for line in lines])


def _describe(line: _Line, history: History) -> str:
    drivers, lags = np.divmod(line.columns, history.lags)
    found = []
    for position in np.unique(drivers):
        delay = lags[np.argmax(np.abs(line.weights) * (drivers == position))] * history.width
        found.append(
            history.spec.drivers[position].metric + (f" {format_duration(int(delay))} earlier" if delay else "")
        )
    return f"regression on {' and '.join(found)}"


def _fit_line(lagged: Floats, all_values: Floats) -> _Line:
    held_out = np.full(len(all_values), np.nan)
    nothing = _Line(np.empty(0, np.int64), np.empty(0), held_out)
    rows = np.flatnonzero(~np.isnan(all_values) & ~np.isnan(lagged).all(axis=0))
    inputs, values = lagged[:, rows], all_values[rows]
    usable = np.flatnonzero(np.count_nonzero(~np.isnan(inputs), axis=1) >= max(FEWEST_WINDOWS, len(rows) // 4))
    if not len(usable):
        return nothing
    centres = robust.median(inputs[usable])
    inputs, values = inputs[usable] - centres[:, None], values - np.median(values)
    filled = np.nan_to_num(inputs)

    trust = _plausible(np.vstack([filled, values])).astype(np.float64)
    # The second choice of terms is made with the outliers that the first fit exposed set aside.
    for _ in range(2):
        terms = _select(filled, values, trust)
        complete = ~np.isnan(inputs[terms]).any(axis=0)
        if not terms or np.count_nonzero(trust[complete]) < FEWEST_WINDOWS:
            return nothing
        design = np.vstack([np.ones(len(values)), inputs[terms]])[:, complete]
        coefficients, trust[complete] = bisquare(design, values[complete], trust[complete])

    predicted = _cross_predict(design, values[complete], trust[complete], coefficients)
    held_out[rows[complete]] = predicted + centres[terms] @ coefficients[1:]
    return _Line(usable[terms], coefficients[1:], held_out)


def _plausible(columns: Floats) -> Flags:
    """Keep wild readings out of the first fit, since one of them can pull the whole line through itself."""
    low, high = np.quantile(columns, [0.02, 0.98], axis=1, keepdims=True, method="nearest")
    margin = np.where(high > low, high - low, np.inf)
    return np.asarray(((columns >= low - margin) & (columns <= high + margin)).all(axis=0))


def _select(inputs: Floats, values: Floats, trust: Floats) -> list[int]:
    """Add the term that explains most of what is left, for as long as the gain is more than chance would give."""
    count = max(trust.sum(), 1.0)
    table = np.vstack([inputs, values])
    table -= (table @ trust / count)[:, None]
    products = (table * trust) @ table.T
    variances = products.diagonal().copy()
    least_gain = max(_LEAST_GAIN, -np.expm1(-2 * np.log(count * len(inputs)) / count))
    terms: list[int] = []
    while len(terms) < count / _WINDOWS_PER_TERM and products[-1, -1] > 1e-12 * variances[-1]:
        remaining = products.diagonal()[:-1]
        distinct = remaining > 1e-6 * variances[:-1]
        gains = np.where(distinct, products[-1, :-1] ** 2 / np.where(distinct, remaining, 1), 0)
        best = int(np.argmax(gains))
        if not gains[best] > least_gain * products[-1, -1]:
            break
        terms.append(best)
        products = products - np.outer(products[best], products[best] / products[best, best])
    return terms


def bisquare(design: Floats, values: Floats, trust: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients of `design`'s rows, and the weight that each observation ends with."""
    coefficients = _least_squares(design, values, trust)
    errors = values - coefficients @ design
    for _ in range(_MOST_ROUNDS):
        deviation = np.median(np.abs(errors)) / _MEDIAN_DEVIATION
        if deviation == 0:
            break
        trust = np.maximum(1 - (errors / (_BISQUARE_REACH * deviation)) ** 2, 0) ** 2
        coefficients = _least_squares(design, values, trust, coefficients)
        before, errors = errors, values - coefficients @ design
        if np.abs(errors - before)[trust > 0].max() < 1e-3 * deviation:
            break
    return coefficients, trust


def _least_squares(design: Floats, values: Floats, trust: Floats, start: Floats | None = None) -> Floats:
    """Solve by weight. Whatever the weighted rows leave open stays as it is in `start`."""
    start = np.zeros(len(design)) if start is None else start
    weighted = design * trust
    products = weighted @ design.T
    norms = np.sqrt(products.diagonal())
    norms[norms == 0] = 1
    target = weighted @ (values - start @ design) / norms
    return np.asarray(start + np.linalg.lstsq(products / np.outer(norms, norms), target, rcond=1e-10)[0] / norms)


def _cross_predict(design: Floats, values: Floats, trust: Floats, coefficients: Floats) -> Floats:
    """Predict each stretch of time with the slopes of the others. The intercept is left to the level."""
    predicted = np.empty(len(values))
    folds = np.arange(len(values)) * _FOLDS // len(values)
    for fold in range(_FOLDS):
        slopes = _least_squares(design, values, trust * (folds != fold), coefficients)[1:]
        predicted[folds == fold] = slopes @ design[1:, folds == fold]
    return predicted
