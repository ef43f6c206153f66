"""Isolation Forest, grown by scikit-learn and written as plain nodes."""

from typing import Any

import numpy as np

from askew.data.arrays import Array, Floats
from askew.data.wire import fill
from askew.v1.multivariate_pb2 import Forest

_TREES, _POINTS_PER_TREE = 48, 128


def grow(points: Floats) -> Any:
    from sklearn.ensemble import IsolationForest

    return IsolationForest(n_estimators=_TREES, max_samples=min(_POINTS_PER_TREE, len(points)), random_state=0).fit(
        points
    )


def export(points: Floats, into: Forest) -> None:
    forest = grow(points)
    fill(into, tree_counts=[_TREES], lows=points.min(axis=0), highs=points.max(axis=0))
    usual_path = _average_path(np.array(forest.max_samples_))
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        leaf = tree.children_left < 0
        paths = (tree.compute_node_depths() - 1 + _average_path(tree.n_node_samples)) / usual_path
        fill(
            into,
            node_counts=[tree.node_count],
            components=np.maximum(tree.feature, 0),
            numbers=np.where(leaf, paths, tree.threshold),
            skips=np.where(leaf, 0, tree.children_right - np.arange(tree.node_count)),
        )


def _average_path(counts: Array) -> Floats:
    """The mean depth of a failed search in a binary tree of this many points (Liu, Ting and Zhou, 2008)."""
    many = np.maximum(counts, 2)
    return np.where(counts > 2, 2 * (np.log(many - 1) + np.euler_gamma) - 2 * (many - 1) / many, counts - 1)
