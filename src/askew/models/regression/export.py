"""A response in the metric's and the drivers' own units, as stored parameters and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from askew.data.arrays import Floats, Records
from askew.data.time import format_duration
from askew.data.wire import fill
from askew.models.base import History
from askew.models.regression.pieces import BEND, LEAF, NODE, PRODUCT, STEP, TERM
from askew.models.regression.response import Response
from askew.models.regression.trees import nodes_of
from askew.v1.regression_pb2 import RegressionParameters


@dataclass(frozen=True, slots=True)
class StoredResponse:
    terms: Records
    bends: Records
    trees: list[Records]
    offset: float  # what the output has gained because terms no longer read from their drivers' centres

    @classmethod
    def of(cls, response: Response, unit: float, driver_centres: Floats, driver_units: Floats) -> Self:
        terms, bends = response.terms.copy(), response.bends
        centres, units = driver_centres[terms["driver"]], driver_units[terms["driver"]]
        terms["weight"] = weights = response.weights[-1, : len(terms)] * unit / units
        if len(bends):
            bends = bends.copy()
            own, partners = bends["term"], bends["partner"]
            bends["knot"] = centres[own] + units[own] * bends["knot"]
            bends["partner_knot"] = centres[partners] + units[partners] * bends["partner_knot"]
            bends["weight"] *= unit / np.where(bends["form"] == STEP, 1, units[own])
            bends["weight"] /= np.where(bends["form"] == PRODUCT, units[partners], 1)
        trees = nodes_of(response.trees.whole) if response.trees else []
        for nodes in trees:
            nodes["threshold"] = centres[nodes["term"]] + units[nodes["term"]] * nodes["threshold"]
            nodes["value"] *= unit
        return cls(terms, bends, trees, float(weights @ centres))

    def can_be_stored(self) -> bool:
        numbers = [self.bends["weight"], *(nodes["value"].astype(np.float32) for nodes in self.trees)]
        return bool(np.isfinite(self.offset) and all(np.isfinite(each).all() for each in numbers))


NO_RESPONSE = StoredResponse(np.zeros(0, TERM), np.zeros(0, BEND), [], 0.0)


def store(models: Sequence[StoredResponse], into: RegressionParameters) -> None:
    trees = [nodes for model in models for nodes in model.trees]
    # Joining bytes is far quicker than having NumPy compare the record types of many arrays.
    terms = np.frombuffer(b"".join(model.terms.tobytes() for model in models), TERM)
    bends = np.frombuffer(b"".join(model.bends.tobytes() for model in models), BEND)
    nodes = np.frombuffer(b"".join(nodes.tobytes() for nodes in trees), NODE)
    splits = nodes[nodes["term"] != LEAF]
    fill(into, term_counts=[len(model.terms) for model in models], bend_counts=[len(model.bends) for model in models])
    for prefix, records in (("term", terms), ("bend", bends)):
        fill(into, **{f"{prefix}_{name}s": records[name] for name in records.dtype.names or ()})
    fill(into, tree_counts=[len(model.trees) for model in models])
    fill(into, node_values=nodes["value"], split_thresholds=splits["threshold"])
    into.tree_sizes.extend(len(nodes) for nodes in trees)
    into.node_terms.extend(nodes["term"].tolist())
    into.split_skips.extend(splits["skip"].tolist())


def describe(model: StoredResponse, history: History, seasonal: bool) -> str:
    """Name each driver by its heaviest term, or if the response bends, by the first that was chosen."""
    terms = model.terms.tolist()
    if not terms:
        return "no effect of the drivers"
    if not len(model.bends):
        terms.sort(key=lambda term: -abs(term[-1]))
    found: dict[int, str] = {}
    for driver, lag, span, _ in terms:
        reach = f" {format_duration(lag * history.width)} earlier" if lag else ""
        reach += f" averaged over {format_duration(span * history.width)}" if span > 1 else ""
        found.setdefault(driver, history.spec.drivers[driver].metric + reach)
    kind = "boosted regression" if model.trees else "curved regression" if len(model.bends) else "regression"
    return f"{kind} on {' and '.join(found[driver] for driver in sorted(found))}" + " with seasons" * seasonal
