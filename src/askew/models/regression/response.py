"""Finds one group's response to its drivers: a line, then bends, then trees, each only where held-out time wants it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from askew.data.arrays import Floats, Ints, Records
from askew.models.regression import bends
from askew.models.regression.bisquare import folds_of, gain
from askew.models.regression.pieces import BEND
from askew.models.regression.search import Search, Solution
from askew.models.regression.trees import Boosted, try_trees

_LEAST_TERM_GAIN = 0.01  # of the remaining squared error
_LEAST_BENDS_GAIN = 0.02
_LEAST_TREES_GAIN = 0.1
_FEWEST_ROWS_TO_BEND = 72
_MOST_BENT = 5
_MOST_DEPLOYS = 2
# Trying bends costs milliseconds, and trying trees up to a second.
_EVIDENCE_FOR_BENDS, _EVIDENCE_FOR_TREES = 0.3, 1.0
_NO_BENDS = np.zeros(0, BEND)


@dataclass(frozen=True, slots=True)
class Response:
    terms: Records
    bends: Records
    weights: Floats  # without each fold in turn, then with all rows; by term, then bend
    trees: Boosted | None = None

    def held_out(self, readings: Floats, folds: Ints) -> Floats:
        outputs: Floats = np.einsum("ij,ij->i", bends.inputs(readings, self.bends), self.weights[folds])
        return outputs if self.trees is None else outputs + self.trees.held_out(readings, folds)


class _Base(NamedTuple):
    """What trees may be added to."""

    response: Response | None
    solution: Solution
    columns: Ints  # the candidates that the response's terms are


def find_response(search: Search, terms: Records, present: Ints) -> Response | None:
    """`terms` describe the search's candidates, of which `present` are each driver's own window."""
    search, line = _without_idle_slots(*_line(search))
    found = line.gain > 0 and len(line.columns) > 0
    response = Response(terms[line.columns], _NO_BENDS, line.weights) if found else None
    if len(search.values) < _FEWEST_ROWS_TO_BEND:
        return response
    suspects = _suspects(search, _Base(response, line, line.columns), terms, present, _EVIDENCE_FOR_BENDS)
    if suspects is None:
        return response

    base = _bend(search, line, suspects, terms) or _Base(response, line, line.columns)
    suspects = _suspects(search, base, terms, present, _EVIDENCE_FOR_TREES)
    if suspects is None or (base.response is None and len(base.columns)):
        return base.response
    return _boost(search, base, _joined(base.columns, suspects), terms)


def _line(search: Search) -> tuple[Search, Solution]:
    trust = np.ones(len(search.values))
    # A step or two that a driver shares may be a deploy that moved both. More of them are evidence.
    cut = search.controls.cut_at_steps(search.values)
    if 0 < cut.stretch_count - search.controls.stretch_count <= _MOST_DEPLOYS:
        search = replace(search, controls=cut)
    line = search.run(_LEAST_TERM_GAIN, trust)
    # A step that is small beside the drivers' effect shows only in the errors.
    if (finer := search.controls.cut_at_steps(line.held_out)) is not search.controls:
        search = replace(search, controls=finer)
        line = search.run(_LEAST_TERM_GAIN, trust)
    if len(line.columns) or not search.controls.slot_count:
        return search, line
    # A driver that hardly strays from its season cannot prove itself, so it is believed unless it is disproved.
    lenient = replace(search, controls=search.controls.without_slots())
    seasonal = lenient.run(_LEAST_TERM_GAIN, trust)
    return (lenient, seasonal) if len(seasonal.columns) and not search.contradicts(seasonal) else (search, line)


def _without_idle_slots(search: Search, line: Solution) -> tuple[Search, Solution]:
    """Slots blur bends and the weights of seasonal drivers, so they are kept only where a season is left."""
    if not search.controls.slot_count:
        return search, line
    plain = replace(search, controls=search.controls.without_slots())
    other = plain.weigh(line.columns, 0.0, np.ones(len(search.values)))
    by_chance = search.controls.slot_count / len(search.values)
    idle = gain(other.held_out, line.held_out, other.deviation) < 1.25 * by_chance + _LEAST_BENDS_GAIN
    return (plain, other) if idle and len(other.columns) == len(line.columns) else (search, line)


def _suspects(search: Search, base: _Base, terms: Records, present: Ints, least: float) -> Ints | None:
    """Give the candidates that still bear on the errors: those in use, and each driver's most telling one."""
    _, solution, columns = base
    evidence = search.leftovers(solution.held_out, solution.deviation, _joined(columns, present), least)
    if evidence is None:
        return None
    ranked = np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence)]
    leading = ranked[np.sort(np.unique(terms["driver"][ranked], return_index=True)[1])]
    return _joined(np.append(columns[:1], leading), columns)[:_MOST_BENT]


def _bend(search: Search, line: Solution, suspects: Ints, terms: Records) -> _Base | None:
    columns = _joined(suspects, line.columns)
    readings = np.ascontiguousarray(search.candidates[:, columns])
    usual = bends.recurring(readings) & ~np.isnan(line.held_out)
    if np.count_nonzero(usual) < _FEWEST_ROWS_TO_BEND * 2 // 3:
        return None
    usual[usual] = bends.in_company(readings[usual, : len(suspects)], line.held_out[usual])
    proposed = bends.propose(readings[usual], line.held_out[usual], np.arange(len(suspects)))
    candidates = bends.inputs(readings, proposed)
    wider = replace(search, candidates=candidates, rolling=np.zeros(candidates.shape[1], np.bool_))
    solution = wider.run(0.0, usual.astype(np.float64))
    straight = solution.columns < len(columns)
    if straight.all() or gain(line.held_out, solution.held_out, solution.deviation) < _LEAST_BENDS_GAIN:
        return None

    slopes = np.zeros((len(solution.weights), len(columns)))
    slopes[:, solution.columns[straight]] = solution.weights[:, straight]
    chosen = proposed[solution.columns[~straight] - len(columns)]
    chosen["weight"] = solution.weights[-1, ~straight]
    ends = bends.level_off(np.nan_to_num(readings[solution.trust > 0]), slopes[-1], chosen)
    chosen = np.concatenate([chosen, ends], dtype=BEND)
    used = np.unique(np.concatenate([solution.columns[straight], chosen["term"], chosen["partner"]]))
    chosen["term"], chosen["partner"] = np.searchsorted(used, [chosen["term"], chosen["partner"]])
    weights = np.hstack([slopes[:, used], solution.weights[:, ~straight], np.tile(ends["weight"], (len(slopes), 1))])
    return _Base(Response(terms[columns[used]], chosen, weights), solution, columns[used])


def _boost(search: Search, base: _Base, columns: Ints, terms: Records) -> Response | None:
    """Try trees on top of the base, then in its place, as a line only gets in the way of a response made of jumps."""
    readings = search.candidates[:, columns]
    best, errors, deviation = base.response, base.solution.held_out, base.solution.deviation
    usable = bends.recurring(readings) & ~np.isnan(errors)
    starts = [(best, errors)]
    if best is not None:
        outputs = best.held_out(readings[:, : len(best.terms)], folds_of(len(errors)))
        starts.append((None, errors + outputs))
    winner = None
    for start, targets in starts:
        trial = try_trees(readings, targets, usable, search.controls.stretches)
        # Without a line beneath them, trees could not follow a rising response beyond the readings seen.
        if trial is None or (start is not base.response and trial.rises_at_an_edge):
            continue
        if gain(errors, trial.errors, deviation) > (_LEAST_TREES_GAIN if winner is None else 0):
            best, winner, errors = start, trial, trial.errors
    if winner is None:
        return best
    best = best or Response(terms[:0], _NO_BENDS, base.solution.weights[:, :0])
    weights = np.insert(best.weights, [len(best.terms)] * (len(columns) - len(best.terms)), 0, axis=1)
    return Response(terms[columns], best.bends, weights, winner.finish())


def _joined(first: Ints, second: Ints) -> Ints:
    return np.array(list(dict.fromkeys(first.tolist() + second.tolist())), np.int64)
