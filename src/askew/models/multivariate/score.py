"""Measures how far a window's metrics lie from their usual combinations, and says which of them made it so."""

from functools import partial

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.soundness import require_sound, sound_column
from askew.models.base import Circumstances, bounds_of
from askew.models.multivariate.measures import NEIGHBOURS, isolate, to_neighbours, whiten_rows
from askew.v1.finding_pb2 import Contributor, Part
from askew.v1.multivariate_pb2 import Forest, MultivariateParameters
from askew.v1.spec_pb2 import MonitorSpec

_LEAST_SHARE = 0.1
_BEYOND = 0.1  # about what a forest's score gains with each spread inside its box
_column = partial(sound_column, what="multivariate parameters")


class Scorer:
    """As it stands, principal components: the distance is the length of the whitened point."""

    def __init__(self, parameters: MultivariateParameters, group_count: int, spec: MonitorSpec) -> None:
        self._names, size = [one.metric for one in spec.metrics], len(spec.metrics)
        require_sound(size, "metrics")
        self._centres = _column(parameters.centres, np.float64, group_count * size).reshape(-1, size)
        self._whitenings = _column(parameters.whitenings, np.float64, group_count * size**2).reshape(-1, size, size)
        self._bounds = bounds_of(_column(parameters.point_counts, np.int64, group_count, least=NEIGHBOURS))
        self._points = _column(parameters.points, np.float32, self._bounds[-1] * size).reshape(-1, size)

    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        return self.distances(members, _readings(circumstances))

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        return []

    def distances(self, members: Ints, readings: Floats) -> Floats:
        members, points = np.ascontiguousarray(members, np.int64), np.empty(readings.shape)
        known = np.empty(len(members), np.bool_)
        whiten_rows(self._centres, self._whitenings, members, np.ascontiguousarray(readings), points, known)
        return np.where(known, self._measure(members, points), np.nan)

    def contributors(self, member: int, circumstances: Circumstances) -> list[Contributor]:
        """Compare the window with the normal ones that agree with it on most metrics, one metric at a time."""
        (seen,), alone = _readings(circumstances), np.eye(len(self._names), dtype=np.bool_)
        normal, spreads = self._normal_windows(member)
        # Roots favour one large difference over several small ones.
        gaps = np.sqrt(np.abs(normal - seen[:, None]) / spreads[:, None]).sum(axis=0)
        usual = np.sort(normal[:, gaps.argpartition(2)[:3]])[:, 1]
        trials = np.concatenate([[usual, seen], np.where(alone, seen, usual), np.where(alone, usual, seen)])
        distances = self.distances(np.full(len(trials), member), trials)
        (at_usual, at_seen), (spoilt, mended) = distances[:2], distances[2:].reshape(2, -1)
        effects = np.maximum(spoilt - at_usual + at_seen - mended, 1e-12)
        shares = effects / effects.sum()
        return [
            Contributor(metric=self._names[one], value=seen[one], usual=usual[one], share=shares[one])
            for one in np.argsort(-shares, kind="stable").tolist()
            if shares[one] >= min(_LEAST_SHARE, shares.max())
        ]

    def _normal_windows(self, member: int) -> tuple[Floats, Floats]:
        """Give a member's kept points as readings, by metric and point, and each metric's spread."""
        unwhitening = np.linalg.pinv(self._whitenings[member]).T
        points = self._points[self._bounds[member] : self._bounds[member + 1]]
        return self._centres[member][:, None] + unwhitening @ points.T, np.maximum(_lengths(unwhitening), 1e-300)

    def _measure(self, members: Ints, points: Floats) -> Floats:
        return _lengths(points)


class NeighbourScorer(Scorer):
    """The distance is the mean of those to the nearest normal points."""

    def __init__(self, parameters: MultivariateParameters, group_count: int, spec: MonitorSpec) -> None:
        super().__init__(parameters, group_count, spec)
        falls = np.diff(self._points[:, -1]) < 0
        falls[self._bounds[1:-1] - 1] = False
        require_sound(not falls.any(), "points")

    def _measure(self, members: Ints, points: Floats) -> Floats:
        distances = np.empty(len(points))
        to_neighbours(self._bounds, self._points, members, points, distances)
        return distances


class ForestScorer(Scorer):
    """The distance is the forest's score. It stops growing at the training box, so the way beyond that is added."""

    def __init__(self, parameters: MultivariateParameters, group_count: int, spec: MonitorSpec) -> None:
        super().__init__(parameters, group_count, spec)
        forest, size = parameters.forest, len(spec.metrics)
        self._lows, self._highs = (
            _column(field, np.float64, group_count * size).reshape(-1, size) for field in (forest.lows, forest.highs)
        )
        self._trees = _checked_trees(forest, group_count, size)

    def _measure(self, members: Ints, points: Floats) -> Floats:
        scores = np.empty(len(points))
        isolate(*self._trees, members, points.astype(np.float32), scores)
        beyond = _lengths(points - np.clip(points, self._lows[members], self._highs[members]))
        return np.asarray(scores + _BEYOND * beyond)


def _checked_trees(forest: Forest, group_count: int, size: int) -> tuple[Ints, Ints, Array, Array, Array]:
    tree_bounds = bounds_of(_column(forest.tree_counts, np.int64, group_count, least=1))
    node_counts = _column(forest.node_counts, np.int64, tree_bounds[-1], least=1)
    roots = bounds_of(node_counts)
    components, skips = (_column(field, np.int32, roots[-1], least=0) for field in (forest.components, forest.skips))
    nodes_left = np.repeat(roots[1:], node_counts) - np.arange(roots[-1])
    require_sound((components < size).all() and (skips < nodes_left).all(), "trees")
    return tree_bounds, roots, components, _column(forest.numbers, np.float32, roots[-1]), skips


def _lengths(points: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("rc,rc->r", points, points)))


def _readings(circumstances: Circumstances) -> Floats:
    assert circumstances.values is not None
    return np.column_stack([circumstances.values, circumstances.drivers[:, :, 0]])
