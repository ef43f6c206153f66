"""Fits each group on its own. Every window gets its distance from a fit that did not see its stretch of time."""

import numpy as np

from askew.data.arrays import Flags, Floats
from askew.data.wire import fill
from askew.models.base import Fitted, History
from askew.models.multivariate import forest
from askew.models.multivariate.score import NEIGHBOURS, ForestScorer, NeighbourScorer, Scorer
from askew.models.multivariate.whitening import whiten
from askew.specs.monitors import FEWEST_WINDOWS
from askew.v1.model_pb2 import Fit
from askew.v1.multivariate_pb2 import MultivariateParameters

# For each kind: its scorer, the normal points that it keeps, and its description.
_KINDS = {
    "pca": (Scorer, 96, "principal components"),
    "knn": (NeighbourScorer, 384, "nearest neighbours"),
    "isolation_forest": (ForestScorer, 96, "isolation forest"),
}
_FOLDS, _STRETCHES = 3, 31
_MOST_TRIALS = 1000


def fit_pca(history: History) -> Fitted:
    return _fit("pca", history)


def fit_knn(history: History) -> Fitted:
    return _fit("knn", history)


def fit_isolation_forest(history: History) -> Fitted:
    return _fit("isolation_forest", history)


@np.errstate(all="ignore")
def _fit(kind: str, history: History) -> Fitted:
    readings = np.concatenate([history.values[:, None], history.drivers], axis=1).transpose(0, 2, 1)
    complete = (np.abs(readings) < 1e100).all(axis=2)
    held_out, misses = np.full(history.values.shape, np.nan), np.ones(len(readings))
    for group in np.flatnonzero(complete.sum(axis=1) >= FEWEST_WINDOWS).tolist():
        held_out[group, complete[group]], misses[group] = _try(kind, readings[group, complete[group]], history)

    def export(chosen: Flags) -> Fit:
        exported = Fit()
        for group in np.flatnonzero(chosen).tolist():
            getattr(exported, kind).MergeFrom(_parameters(kind, readings[group, complete[group]]))
        return exported

    return Fitted(held_out, export, [_KINDS[kind][2]] * len(readings), misses)


def _try(kind: str, readings: Floats, history: History) -> tuple[Floats, float]:
    """Return held-out distances, and the share of faults that would hide among them.

    A fault is a window in which one metric is taken from another time, which keeps its range and breaks its ties.
    """
    count, random = len(readings), np.random.default_rng(0)
    folds = np.arange(count) * _STRETCHES // count % _FOLDS
    distances, faulty = np.empty(count), []
    for fold in range(_FOLDS):
        own = readings[folds == fold]
        scorer = _KINDS[kind][0](_parameters(kind, readings[folds != fold]), 1, history.spec)
        distances[folds == fold] = scorer.distances(np.zeros(len(own), np.int64), own)
        faults = own[random.integers(len(own), size=_MOST_TRIALS // _FOLDS)]
        metrics = random.integers(readings.shape[1], size=len(faults))
        faults[np.arange(len(faults)), metrics] = readings[random.integers(count, size=len(faults)), metrics]
        faulty.append(scorer.distances(np.zeros(len(faults), np.int64), faults))
    return distances, float(np.mean(np.concatenate(faulty) <= 1.5 * np.quantile(distances, 0.95)))


def _parameters(kind: str, readings: Floats) -> MultivariateParameters:
    whitening = whiten(readings)
    count = len(whitening.points)
    kept = np.random.default_rng(0).permutation(count)[: _KINDS[kind][1]]
    points = whitening.points[np.resize(kept, max(len(kept), NEIGHBOURS))]
    parameters = fill(MultivariateParameters(), centres=whitening.centre, whitenings=whitening.matrix)
    if kind == "isolation_forest":
        forest.export(whitening.points, parameters.forest)
    return fill(parameters, point_counts=[len(points)], points=points)
