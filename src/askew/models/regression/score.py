"""Adds up each group's terms, bends, trees and season."""

import numpy as np

from askew.data.arrays import Floats, Ints, Records
from askew.data.kernel import kernel
from askew.data.soundness import require_sound
from askew.models.base import Circumstances
from askew.models.regression.parameters import column, unpack
from askew.models.regression.pieces import LEAF, bend_at
from askew.models.seasonal.score import Scorer as SeasonalScorer
from askew.v1.finding_pb2 import Part
from askew.v1.regression_pb2 import RegressionParameters
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import lag_count


class Scorer:
    def __init__(self, parameters: RegressionParameters, group_count: int, spec: MonitorSpec) -> None:
        self._names = [driver.metric for driver in spec.drivers]
        self._width, self._lag_count = spec.window.ToNanoseconds(), lag_count(spec)
        self._model = unpack(parameters, group_count, len(self._names), self._lag_count)
        self._most_terms = int(np.diff(self._model.firsts[:, 0]).max(initial=0))
        seasonal = column(parameters.has_season, group_count, 0) > 0
        self._season_members = np.where(seasonal, np.cumsum(seasonal) - 1, -1)
        self._season = SeasonalScorer(parameters.season, int(seasonal.sum()), spec) if seasonal.any() else None

    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        outputs = self._respond(members, circumstances)[0]
        if self._season is not None:
            places = self._season_members[members]
            covered = places >= 0
            rows = slice(None) if covered.all() else covered
            if covered.any():
                outputs[rows] += self._season.output(places[rows], circumstances[rows])
        return outputs

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        terms = self._model.terms[self._model.firsts[member, 0] : self._model.firsts[member + 1, 0]]
        _, readings, shares = self._respond(np.array([member]), circumstances)
        parts = []
        for driver in np.unique(terms["driver"]):
            own = np.flatnonzero(terms["driver"] == driver)
            main = own[np.argmax(np.abs(shares[own]))]
            part = Part(name=self._names[driver], contribution=shares[own].sum(), driver_value=readings[main])
            part.lag.FromNanoseconds(int(terms["lag"][main]) * self._width)
            parts.append(part)
        if self._season is not None and self._season_members[member] >= 0:
            parts += self._season.parts(int(self._season_members[member]), circumstances)
        return parts

    def _respond(self, members: Ints, circumstances: Circumstances) -> tuple[Floats, Floats, Floats]:
        """Return the outputs without seasons, and for the last row each term's reading and share."""
        drivers = np.ascontiguousarray(circumstances.drivers)
        require_sound(drivers.shape == (len(members), len(self._names), self._lag_count), "drivers")
        outputs, readings, shares = np.empty(len(members)), np.empty(self._most_terms), np.empty(self._most_terms)
        _respond(*self._model, members, drivers, outputs, readings, shares)
        return outputs, readings, shares


@kernel
def _respond(
    firsts: Ints,
    terms: Records,
    bends: Records,
    roots: Ints,
    nodes: Records,
    members: Ints,
    drivers: Floats,
    outputs: Floats,
    readings: Floats,
    shares: Floats,
) -> None:
    for row in range(len(members)):
        member = members[row]
        term_count = firsts[member + 1, 0] - firsts[member, 0]
        for place in range(term_count):
            term = terms[firsts[member, 0] + place]
            reading = drivers[row, term.driver, term.lag]
            if term.span > 1:
                for lag in range(term.lag + 1, term.lag + term.span):
                    reading += drivers[row, term.driver, lag]
                reading /= term.span
            # An unknown reading makes the output NaN even if only trees use it, and its weight is zero.
            readings[place], shares[place] = reading, term.weight * reading
        for place in range(firsts[member, 1], firsts[member + 1, 1]):
            bend = bends[place]
            half = bend.weight * bend_at(bend, readings) / 2
            shares[bend.term] += half
            shares[bend.partner] += half
        for tree in range(firsts[member, 2], firsts[member + 1, 2]):
            _walk(nodes, roots[tree], readings, shares)
        total = 0.0
        for place in range(term_count):
            total += shares[place]
        outputs[row] = total


@kernel
def _walk(nodes: Records, place: int, readings: Floats, shares: Floats) -> None:
    """Credit each split's term with the change of value that it leads to. A lone leaf, being constant, adds nothing."""
    value = 0.0
    while nodes[place].term != LEAF:
        split = nodes[place]
        place += 1 if readings[split.term] <= split.threshold else split.skip
        shares[split.term] += nodes[place].value - value
        value = nodes[place].value
