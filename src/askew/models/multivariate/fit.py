"""Fits each group on its own. Every window gets its distance from a fit that did not see its stretch of time."""

from typing import NamedTuple

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.wire import fill
from askew.models import robust
from askew.models.base import Fitted, History
from askew.models.multivariate import forest
from askew.models.multivariate.measures import NEIGHBOURS
from askew.models.multivariate.score import ForestScorer, NeighbourScorer, Scorer
from askew.models.multivariate.whitening import Whitening, whiten, windows_at
from askew.specs.monitors import FEWEST_WINDOWS
from askew.v1.model_pb2 import Fit
from askew.v1.multivariate_pb2 import MultivariateParameters
from askew.v1.spec_pb2 import MODEL_KIND_MULTIVARIATE, MonitorSpec


class _Kind(NamedTuple):
    scorer: type[Scorer]
    points_kept: int
    description: str
    in_order: bool = False  # the scorer needs the points to rise in their last component


_KINDS = {
    "pca": _Kind(Scorer, 96, "principal components"),
    "knn": _Kind(NeighbourScorer, 384, "nearest neighbours", in_order=True),
    "isolation_forest": _Kind(ForestScorer, 96, "isolation forest"),
}
_FOLDS, _STRETCHES = 3, 31
_TRIALS_PER_FOLD = 333
_GROUPS_AT_ONCE = 128


def fit_pca(history: History) -> Fitted:
    return _fit("pca", history)


def fit_knn(history: History) -> Fitted:
    return _fit("knn", history)


def fit_isolation_forest(history: History) -> Fitted:
    return _fit("isolation_forest", history)


@np.errstate(all="ignore")
def _fit(kind: str, history: History) -> Fitted:
    readings = np.concatenate([history.values[:, None], history.drivers], axis=1)
    complete = (np.abs(readings) < 1e100).all(axis=1)
    readings = np.where(complete[:, None], readings, np.nan)
    held_out, misses = np.full(complete.shape, np.nan), np.ones(len(readings))
    for groups in _batches(complete.sum(axis=1) >= FEWEST_WINDOWS):
        held_out[groups], misses[groups] = _try(kind, readings[groups], history.spec)

    def export(chosen: Flags) -> Fit:
        exported = Fit()
        for groups in _batches(chosen):
            getattr(exported, kind).MergeFrom(parameters_for(kind, readings[groups]))
        return exported

    return Fitted(held_out, export, [_KINDS[kind].description] * len(readings), misses)


@np.errstate(all="ignore")
def parameters_for(kind: str, readings: Floats) -> MultivariateParameters:
    """Fit once. `readings` are by group, metric and window, and a window has a number for every metric or for none."""
    whitening = whiten(readings)
    counts, points = _sample(whitening, _KINDS[kind].points_kept, in_order=_KINDS[kind].in_order)
    parameters = fill(MultivariateParameters(), centres=whitening.centres, whitenings=whitening.matrices)
    if kind == "isolation_forest":
        normal = whitening.points.transpose(0, 2, 1)[whitening.normal]
        forest.grow(normal, whitening.normal.sum(axis=1), parameters.forest)
    return fill(parameters, point_counts=counts, points=points)


def _batches(chosen: Flags) -> list[Ints]:
    groups = np.flatnonzero(chosen)
    return [groups[first : first + _GROUPS_AT_ONCE] for first in range(0, len(groups), _GROUPS_AT_ONCE)]


def _try(kind: str, readings: Floats, spec: MonitorSpec) -> tuple[Floats, Floats | float]:
    """Return held-out distances and, where kinds compete, the share of faults that would hide among them."""
    known, random = ~np.isnan(readings[:, 0]), np.random.default_rng(0)
    folds = (np.cumsum(known, axis=1) - 1) * _STRETCHES // known.sum(axis=1)[:, None] % _FOLDS
    distances, faulty = np.full(known.shape, np.nan), []
    for fold in range(_FOLDS):
        own = known & (folds == fold)
        parameters = parameters_for(kind, np.where(own[:, None], np.nan, readings))
        scorer = _KINDS[kind].scorer(parameters, len(readings), spec)
        groups, windows = own.nonzero()
        distances[own] = scorer.distances(groups, readings[groups, :, windows])
        if spec.model == MODEL_KIND_MULTIVARIATE:
            groups = np.arange(len(readings)).repeat(_TRIALS_PER_FOLD)
            faulty.append(scorer.distances(groups, _faults(readings, own, known, random)).reshape(len(readings), -1))
    if not faulty:
        return distances, 0.0
    return distances, (np.hstack(faulty) <= 1.5 * robust.quantile(distances, 0.95)[:, None]).mean(axis=1)


def _faults(readings: Floats, own: Flags, known: Flags, random: np.random.Generator) -> Floats:
    """A fault is a window in which one metric is taken from another time, which keeps its range and breaks its ties."""
    windows, others = (
        windows_at(flags, (random.random(_TRIALS_PER_FOLD) * flags.sum(axis=1)[:, None]).astype(np.int64))
        for flags in (own, known)
    )
    groups, metrics = np.arange(len(readings))[:, None], random.integers(readings.shape[1], size=_TRIALS_PER_FOLD)
    faults = readings[groups, :, windows]
    faults[:, np.arange(_TRIALS_PER_FOLD), metrics] = readings[groups, metrics, others]
    return faults.reshape(-1, readings.shape[1])


def _sample(whitening: Whitening, most: int, *, in_order: bool) -> tuple[Ints, Floats]:
    """Draw a normal point from each of up to `most` stretches of a group's time. Give the counts and the points."""
    available = whitening.normal.sum(axis=1)[:, None]
    counts = available.clip(NEIGHBOURS, most)
    places = np.arange(counts.max())
    edges = np.minimum(np.append(places, len(places)) * available // counts, available)
    ranks = edges[:, :-1] + (np.diff(edges) * np.random.default_rng(0).random(len(places))).astype(np.int64)
    groups, drawn = np.arange(len(counts))[:, None], places < counts
    windows = windows_at(whitening.normal, ranks * drawn)
    if in_order:
        order = np.argsort(np.where(drawn, whitening.points[groups, -1, windows], np.inf))
        windows = np.take_along_axis(windows, order, axis=1)
    return counts[:, 0], whitening.points[drawn.nonzero()[0], :, windows[drawn]]
