"""Isolation Forest (Liu, Ting and Zhou, 2008), grown straight into its stored form.

Training grows four forests for each group, and scikit-learn takes some 35 times as long over a fit and its scores.
"""

import math

import numpy as np

from askew.data.arrays import Array, Floats, Ints
from askew.data.kernel import kernel
from askew.data.wire import fill
from askew.models.base import bounds_of
from askew.v1.multivariate_pb2 import Forest

TREES, POINTS_PER_TREE = 48, 128
_MOST_NODES = 2 * POINTS_PER_TREE - 1


def grow(points: Array, counts: Ints, into: Forest) -> None:
    """Add a forest for each group. Its `points` follow those of the group before."""
    points, bounds = np.ascontiguousarray(points, np.float32), bounds_of(counts)
    # Every group gets the same draws, so that its forest does not depend on which others are fitted with it.
    draws = np.random.default_rng(0).random((TREES, _MOST_NODES, 3))
    room = len(counts) * TREES * _MOST_NODES
    node_counts = np.empty((len(counts), TREES), np.int32)
    nodes = np.empty(room, np.int32), np.empty(room, np.float32), np.empty(room, np.int32)
    scratch = np.empty(counts.max(), np.int64), np.empty((POINTS_PER_TREE, 4), np.int64)
    _grow_forests(points, bounds, draws, *scratch, node_counts, *nodes)
    components, numbers, skips = (column[: node_counts.sum()] for column in nodes)
    fill(into, lows=np.minimum.reduceat(points, bounds[:-1]), highs=np.maximum.reduceat(points, bounds[:-1]))
    fill(into, tree_counts=np.full(len(counts), TREES), node_counts=node_counts)
    fill(into, components=components, numbers=numbers, skips=skips)


@kernel
def _grow_forests(
    points: Array,
    bounds: Ints,
    draws: Floats,
    rows: Ints,
    pending: Ints,
    node_counts: Array,
    components: Array,
    numbers: Array,
    skips: Array,
) -> None:
    """A tree's draws are in three columns: for its sample, and for each node's component and threshold."""
    root = 0
    for group in range(len(node_counts)):
        count = bounds[group + 1] - bounds[group]
        size = min(count, POINTS_PER_TREE)
        for at in range(count):
            rows[at] = bounds[group] + at
        for tree in range(len(draws)):
            for at in range(size):
                other = at + int(draws[tree, at, 0] * (count - at))
                rows[at], rows[other] = rows[other], rows[at]
            grown = _grow_tree(
                points, rows[:size], draws[tree], pending, components[root:], numbers[root:], skips[root:]
            )
            node_counts[group, tree], root = grown, root + grown


@kernel
def _grow_tree(
    points: Array, rows: Ints, draws: Floats, pending: Ints, components: Array, numbers: Array, skips: Array
) -> int:
    """Write the nodes depth first, and count them. `pending` is a stack of right branches, each with its parent."""
    deepest, usual_path = math.ceil(math.log2(len(rows))), _average_path(len(rows))
    node, waiting, low, high, depth = 0, 0, 0, len(rows), 0
    while True:
        component, threshold, left = 0, 0.0, 0
        if depth < deepest and high - low > 1:
            component, threshold, left = _cut(points, rows[low:high], draws[node, 1], draws[node, 2])
        components[node] = component
        if left:
            numbers[node], depth = threshold, depth + 1
            branch = pending[waiting]
            branch[0], branch[1], branch[2], branch[3] = low + left, high, depth, node
            high, waiting = low + left, waiting + 1
        else:
            numbers[node], skips[node] = (depth + _average_path(high - low)) / usual_path, 0
            if not waiting:
                return node + 1
            waiting -= 1
            branch = pending[waiting]
            low, high, depth, parent = branch[0], branch[1], branch[2], branch[3]
            skips[parent] = node + 1 - parent
        node += 1


@kernel
def _cut(points: Array, rows: Ints, which: float, where: float) -> tuple[int, float, int]:
    """Choose a component and a threshold. Move the rows up to it to the front, and count them: 0 if all are alike."""
    size = points.shape[1]
    for attempt in range(size):
        component = (int(which * size) + attempt) % size
        least = most = points[rows[0], component]
        for row in rows:
            least, most = min(least, points[row, component]), max(most, points[row, component])
        if least < most:
            rounded = np.float32(least + where * (most - least))
            threshold, left = rounded if rounded < most else least, 0
            for at in range(len(rows)):
                row = rows[at]
                rows[at], rows[left] = rows[left], row
                left += points[row, component] <= threshold
            return component, np.float64(threshold), left
    return 0, 0.0, 0


@kernel
def _average_path(count: int) -> float:
    """The mean depth of a failed search in a binary tree of this many points."""
    return 2 * (math.log(count - 1) + np.euler_gamma) - 2 * (count - 1) / count if count > 2 else count - 1.0
