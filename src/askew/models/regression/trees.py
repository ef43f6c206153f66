"""Gradient boosting on the errors that the line and its bends leave."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from askew.data.arrays import Flags, Floats, Ints, Records
from askew.models import robust
from askew.models.regression.bisquare import folds_of
from askew.models.regression.pieces import LEAF, NODE

_TREES, _DEPTH, _RATE = 40, 3, 0.3
_MOST_ROWS = 4096
_FEWEST_IN_A_LEAF = 10


@dataclass(frozen=True)
class Boosted:
    halves: list[Any]  # scikit-learn's models, blind to the even folds and to the odd ones
    whole: Any

    def held_out(self, readings: Floats, folds: Ints) -> Floats:
        outputs = np.zeros(len(readings))
        for half, model in enumerate(self.halves):
            rows = (folds % 2 == half) & ~np.isnan(readings).any(axis=1)
            if rows.any():
                outputs[rows] = model.predict(readings[rows])
        return outputs


@dataclass(frozen=True)
class Trial:
    errors: Floats  # held out
    rises_at_an_edge: bool
    finish: Callable[[], Boosted]


def try_trees(readings: Floats, targets: Floats, usable: Flags, stretches: Ints) -> Trial | None:
    """See how trees predict folds of time that they have not seen, and put off the fit to all of them."""
    folds = folds_of(len(targets))
    seen = [usable & (folds % 2 != half) for half in range(2)]
    if min(np.count_nonzero(rows) for rows in seen) < 4 * _FEWEST_IN_A_LEAF:
        return None
    halves = [_fit(readings[rows], targets[rows]) for rows in seen]
    errors = targets - Boosted(halves, None).held_out(readings, folds)
    # The stretches' levels were found without the trees, and so took up some of what the trees explain.
    levels = robust.median(np.where(stretches == np.unique(stretches)[:, None], errors, np.nan))[stretches]
    levelled = targets - levels

    def finish() -> Boosted:
        *halves, whole = (_fit(readings[rows], levelled[rows]) for rows in (*seen, usable))
        return Boosted(halves, whole)

    return Trial(errors - levels, _rises_at_an_edge(halves[0], readings[seen[0]]), finish)


def nodes_of(model: Any) -> list[Records]:
    """Export each tree. scikit-learn builds depth first, so a split's lower branch is the next node."""
    trees = []
    for tree in (stage.tree_ for stage in model.estimators_[:, 0] if stage.tree_.node_count > 1):
        nodes, splits = np.zeros(tree.node_count, NODE), tree.children_left >= 0
        nodes["term"], nodes["threshold"] = np.where(splits, tree.feature, LEAF), tree.threshold
        nodes["skip"] = tree.children_right - np.arange(tree.node_count)
        nodes["value"] = model.learning_rate * tree.value[:, 0, 0]
        trees.append(nodes)
    return trees


def _rises_at_an_edge(model: Any, readings: Floats) -> bool:
    """Tell whether the outer fifth of any reading moves the output of some rows by a tenth of its range."""
    reach = np.ptp(model.predict(readings))
    for column in range(readings.shape[1]):
        outputs = []
        for reading in np.quantile(readings[:, column], [0, 0.2, 0.8, 1]):
            probes = readings.copy()
            probes[:, column] = reading
            outputs.append(model.predict(probes))
        if np.quantile(np.abs(np.diff(outputs, axis=0)[::2]), 0.9, axis=1).max() > 0.1 * reach:
            return True
    return False


def _fit(readings: Floats, errors: Floats) -> Any:
    from sklearn.ensemble import GradientBoostingRegressor

    # Huber's loss sets each leaf near its median, which a past incident does not move.
    model = GradientBoostingRegressor(
        loss="huber",
        init="zero",
        n_estimators=_TREES,
        max_depth=_DEPTH,
        learning_rate=_RATE,
        min_samples_leaf=_FEWEST_IN_A_LEAF,
        random_state=0,
    )
    rows = np.linspace(0, len(errors) - 1, min(len(errors), _MOST_ROWS)).astype(np.int64)
    return model.fit(readings[rows], errors[rows])
