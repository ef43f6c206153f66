"""Unpacks stored parameters into records, and checks every index that the scorer's kernel will follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from askew.data.arrays import Array, Ints, Records
from askew.data.soundness import require_sound
from askew.models.regression.pieces import ABOVE, BEND, LEAF, NODE, PRODUCT, TERM
from askew.v1.regression_pb2 import RegressionParameters


class Unpacked(NamedTuple):
    """A group's records lie from its element of `firsts` up to the next group's."""

    firsts: Ints  # by group, then terms, bends and trees
    terms: Records
    bends: Records
    roots: Ints
    nodes: Records


def unpack(stored: RegressionParameters, group_count: int, driver_count: int, lag_count: int) -> Unpacked:
    term_counts = np.asarray(stored.term_counts, np.int64)
    bend_counts, tree_counts = column(stored.bend_counts, group_count, 0), column(stored.tree_counts, group_count, 0)
    _require(len(term_counts) == group_count)
    counts = np.column_stack([term_counts, bend_counts, tree_counts])
    _require(counts >= 0)
    firsts = np.zeros((group_count + 1, 3), np.int64)
    np.cumsum(counts, axis=0, out=firsts[1:])

    terms = _records(TERM, stored, "term", firsts[-1, 0], span=column(stored.term_spans, len(stored.term_lags), 1))
    _require(_within(terms["driver"], driver_count) & _within(terms["lag"], lag_count))
    _require(_within(terms["span"] - 1, lag_count - terms["lag"]))

    bends = _records(BEND, stored, "bend", firsts[-1, 1])
    own_terms = np.repeat(term_counts, bend_counts)
    _require(_within(bends["term"], own_terms) & _within(bends["partner"], own_terms))
    _require((bends["form"] >= ABOVE) & (bends["form"] <= PRODUCT))

    _require(len(stored.tree_sizes) == firsts[-1, 2])
    return Unpacked(firsts, terms, bends, *_trees(stored, np.repeat(term_counts, tree_counts)))


def column(field: Sequence[int], length: int, default: int) -> Ints:
    """Read a column that older versions lack."""
    _require(len(field) in (0, length))
    return np.asarray(field, np.int64) if field else np.full(length, default)


def _trees(stored: RegressionParameters, term_counts: Ints) -> tuple[Ints, Records]:
    sizes, terms = np.asarray(stored.tree_sizes, np.int64), np.asarray(stored.node_terms, np.int64)
    splits = terms != LEAF
    _require((sizes > 0).all() and sizes.sum() == len(terms))
    _require(splits.sum() == len(stored.split_skips) == len(stored.split_thresholds))
    skips, thresholds = np.zeros(len(terms), np.int64), np.zeros(len(terms))
    skips[splits], thresholds[splits] = np.asarray(stored.split_skips), np.asarray(stored.split_thresholds)
    ends = np.cumsum(sizes)
    # Every move goes forward and stays within its tree, so a walk ends at a leaf.
    room = np.repeat(ends, sizes) - np.arange(len(terms))
    _require(~splits | (_within(terms, np.repeat(term_counts, sizes)) & (skips > 0) & (skips < room)))
    return ends - sizes, _records(NODE, stored, "node", len(terms), skip=skips, threshold=thresholds)


def _records(dtype: np.dtype[Any], stored: RegressionParameters, prefix: str, count: int, **given: Array) -> Records:
    names = dtype.names or ()
    columns = [given[name] if name in given else np.asarray(getattr(stored, f"{prefix}_{name}s")) for name in names]
    _require(all(len(values) == count and np.isfinite(values).all() for values in columns))
    records = np.zeros(count, dtype)
    for name, values in zip(names, columns, strict=True):
        records[name] = values
    return records


def _within(indexes: Ints, limit: Ints | int) -> Array:
    return (indexes >= 0) & (indexes < limit)


def _require(holds: ArrayLike) -> None:
    require_sound(np.all(holds), "regression parameters")
