"""From a rule's spec to the tables that its kernels read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from askew.data.arrays import Records
from askew.data.time import NEVER
from askew.expr import Kind, Node, parse
from askew.expr.numbers import CODES
from askew.expr.signatures import as_kind, call, cast, constant, is_null
from askew.rules import records
from askew.rules.records import CONSTANT, DONE, LOAD, OF_CURRENT, OF_FIRST, OF_PREVIOUS, START, UNTIL_WITHIN, Program
from askew.specs.conditions import CURRENT, DISTINCTS, FIRST, MOMENTS, PREVIOUS, TIMES_OF_DAY
from askew.specs.rules import QUARTER, Source, measures_of, source_of, sources_of, steps_of, tests_of
from askew.v1.rule_pb2 import AFTER_MATCH_KEEP, ORDER_STRICT, SCOPE_ACTOR, SCOPE_GLOBAL, RuleSpec, Stat
from askew.windows.shard import Shard

_QUARTER_OF_DAY = "hour(timestamp) * 4 + floor(minute(timestamp) / 15)"


@dataclass
class _State:
    position: int = 0
    moves: list[tuple[int, int, bool]] = field(default_factory=list)  # as MOVE
    guards: list[int] = field(default_factory=list)
    wait: int = 0
    after_wait: int = 0
    unordered: bool = False


class Plan:
    def __init__(self, spec: RuleSpec) -> None:
        self.spec, self.sources, self._tests = spec, sources_of(spec), tests_of(spec)
        self.fields = {name: parse(text) for name, text in sorted(spec.fields.items())}
        self.where = parse(spec.where, Kind.CONDITION) if spec.where else None
        self.shard: Shard | None = None
        self.strict = spec.order == ORDER_STRICT
        # For each bit of an event's `passed`: the input, and what must hold of the event's own fields.
        self.filters: list[tuple[Source, Sequence[Node]]] = [(test.source, test.condition.own) for test in self._tests]
        # Where each of an event's values lies. Operands are worked out on arrival, and measures when it is judged.
        self.operands: dict[Node, int] = {}
        self.measures: dict[str, int] = {}
        self._instructions: list[tuple[int, int, int, int, float]] = []
        self._cancels = [number for number, test in enumerate(self._tests) if test.position == len(steps_of(spec))]

        stats = [self._stat(stat) for stat in spec.stat]
        timed = [stat for stat in stats if stat["quarter"] >= 0]
        for number, stat in enumerate(timed):
            stat["day_number"] = number
        self._code = [self._compile(test.condition.shared) for test in self._tests]
        states = self._states()
        state_rows, moves = self._lay_out(states)
        self.width = len(self.operands) + len(self.measures)
        self.waits = any(state.wait for state in states)
        self.program = Program(
            _table(records.SETTINGS, [self._settings(states, stats) | {"day_stats": len(timed)}]),
            _table(records.STATE, state_rows),
            np.array(moves, records.MOVE),
            np.array([(code.start, code.stop) for code in self._code], records.TEST),
            np.array(self._instructions, records.INSTRUCTION),
            _table(records.STAT, stats),
            np.zeros(len(self._instructions)),
        )

    @property
    def is_divisible(self) -> bool:
        """Whether its actors can be judged apart, with no statistic over all of them."""
        return bool(self.spec.by) and not self.program.stats["of_all"].any()

    @property
    def has_chains(self) -> bool:
        """Whether one match bears on the next, so that no stretch of history is sure to give its state back."""
        settings = self.program.settings[0]
        return bool(settings["span"] or settings["cooldown"])

    @property
    def horizon(self) -> int:
        """How far back events can bear on what happens next."""
        settings = self.program.settings[0]
        return min(
            int(settings["span"]) + int(settings["cooldown"]) + int(self.program.stats["over"].max(initial=0)), NEVER
        )

    def _place(self, places: dict[Any, int], key: Node | str) -> int:
        return places.setdefault(key, len(self.operands) + len(self.measures))

    def _stat(self, stat: Stat) -> dict[str, Any]:
        wanted, of = {"count", *measures_of(stat, self._tests)}, parse(stat.of or "0")
        wanted |= {"value", "mean", "stddev"} if "zscore" in wanted else set()
        numeric = bool(wanted & set(MOMENTS))
        # An event without a value is not taken in.
        taken = [call("not", is_null(as_kind(of, Kind.NUMBER) if numeric else of))] if stat.of else []
        self.filters.append(
            (source_of(stat, self.spec), [*taken, parse(stat.where, Kind.CONDITION)] if stat.where else taken)
        )
        row = {
            "over": stat.over.ToNanoseconds(),
            "min_count": stat.min_count,
            "min_stddev": stat.min_stddev,
            "bit": 1 << len(self.filters) - 1,
            "of_actor": stat.scope == SCOPE_ACTOR,
            "of_all": SCOPE_GLOBAL in (stat.scope, stat.fallback),
            "near": stat.near.ToNanoseconds() // QUARTER,
            "number": self._place(self.operands, as_kind(of, Kind.NUMBER) if numeric else constant(0.0)),
            "fingerprint": self._place(self.operands, cast(of, Kind.TEXT)) if wanted & set(DISTINCTS) else -1,
            "quarter": self._place(self.operands, parse(_QUARTER_OF_DAY)) if wanted & set(TIMES_OF_DAY) else -1,
        }
        for name in records.OUTPUTS:
            row[f"{name}_at"] = self._place(self.measures, _measure_name(stat.name, name)) if name in wanted else -1
        return row

    def _compile(self, parts: Sequence[Node]) -> range:
        first = len(self._instructions)
        if parts:
            reduce(lambda left, right: self._emit(CODES["and"], left, right, right), map(self._emit_tree, parts))
        return range(first, len(self._instructions))

    def _emit_tree(self, node: Node) -> int:
        if node.op == "constant":
            return self._emit(CONSTANT, value=np.nan if node.value is None else float(node.value))
        if node.op in ("operand", "measure"):
            named = {test.step.name: number for number, test in enumerate(self._tests)}
            owner = {**named, CURRENT: OF_CURRENT, FIRST: OF_FIRST, PREVIOUS: OF_PREVIOUS}[node.path[0]]
            if node.op == "measure":
                return self._emit(LOAD, owner, self.measures[_measure_name(*node.path[1:])])
            return self._emit(LOAD, owner, self._place(self.operands, _without_owner(node.args[0])))
        registers = [self._emit_tree(arg) for arg in node.args]
        return self._emit(CODES[node.op], *(registers * 3)[:3])

    def _emit(self, op: int, a: int = 0, b: int = 0, c: int = 0, value: float = 0.0) -> int:
        self._instructions.append((op, a, b, c, value))
        return len(self._instructions) - 1

    def _states(self) -> list[_State]:
        """Build the machine from its end, so that each step knows the state that it leads to."""
        states, target = [_State(), _State(), _State()], DONE
        steps = steps_of(self.spec)

        def add(state: _State) -> int:
            states.append(state)
            return len(states) - 1

        for _, group in groupby(reversed(range(len(steps))), key=lambda at: -1 if steps[at].absent else at):
            positions = list(group)
            position, step = positions[-1], steps[positions[-1]]
            tests = [number for number, test in enumerate(self._tests) if test.position in positions]
            if step.absent:
                if step.HasField("for") or target == DONE:
                    wait = getattr(step, "for").ToNanoseconds() or UNTIL_WITHIN
                    target = add(_State(wait=wait, after_wait=target))
                states[target].position, states[target].guards = position, tests
            elif step.all_of:
                by_filled = {(1 << len(tests)) - 1: target}
                for filled in reversed(range((1 << len(tests)) - 1)):
                    open_ = [(test, filled | 1 << bit) for bit, test in enumerate(tests) if not filled >> bit & 1]
                    moves = [(test, by_filled[then], False) for test, then in open_]
                    by_filled[filled] = add(_State(position, moves, unordered=True))
                target = by_filled[0]
            else:
                if step.or_more and self.strict and states[target].moves:
                    states[target].position = position
                    states[target].moves.append((tests[0], target, True))
                for _ in range(step.times):
                    target = add(_State(position, [(tests[0], target, False)]))
        states[START] = states.pop()
        return states

    def _captures(self, states: Sequence[_State], state: _State) -> list[tuple[int, int]]:
        """List the values of events already taken that conditions may yet read."""

        def loads(tests: Iterable[int]) -> set[tuple[int, int]]:
            code = (self._instructions[place] for test in tests for place in self._code[test])
            return {(owner, value) for op, owner, value, *_ in code if op == LOAD and owner != OF_CURRENT}

        if state is states[DONE]:
            return []
        ahead = loads(number for number, test in enumerate(self._tests) if test.position >= state.position)
        # The next event will be `previous` for all that follows it.
        at_once = loads([*self._tests_at(state), *self._tests_at(states[state.after_wait])])
        return sorted(load for load in ahead if load[0] != OF_PREVIOUS or load in at_once)

    def _tests_at(self, state: _State) -> list[int]:
        return [*(test for test, _, _ in state.moves), *state.guards, *self._cancels]

    def _lay_out(self, states: Sequence[_State]) -> tuple[list[dict[str, Any]], list[tuple[int, int, bool]]]:
        captures = [self._captures(states, state) for state in states]
        # A partial match that has moved to such a state may yet lose to one that makes the same move later.
        fragile = [
            bool(state.guards) or any(owner != OF_FIRST for owner, _ in own)
            for state, own in zip(states, captures, strict=True)
        ]
        rows, moves = [], list[tuple[int, int, bool]]()
        for number, state in enumerate(states):
            first_capture = len(self._instructions)
            for owner, value in captures[number]:
                self._emit(LOAD, owner, value)
            rows.append(
                {
                    "first_move": len(moves),
                    "end_move": len(moves) + len(state.moves),
                    "first_capture": first_capture,
                    "end_capture": len(self._instructions),
                    "tests": _bits(self._tests_at(state)),
                    "guards": _bits(state.guards),
                    "wait": state.wait,
                    "after_wait": state.after_wait,
                    "stays": state.unordered or any(fragile[target] for _, target, _ in state.moves),
                    "strict": number == START or (self.strict and not state.wait),
                }
            )
            moves += state.moves
        return rows, moves

    def _settings(self, states: Sequence[_State], stats: Sequence[dict[str, Any]]) -> dict[str, Any]:
        spec, starts = self.spec, _bits(test for test, _, _ in states[START].moves)
        within = spec.within.ToNanoseconds() if spec.HasField("within") else NEVER
        takes_one = sum(step.times + len(step.all_of) for step in steps_of(spec)) == 1
        anchored = any(state.wait == UNTIL_WITHIN for state in states)
        needs_stats = _bits(
            number
            for number, test in enumerate(self._tests)
            if any(leaf.op == "measure" for leaf in test.condition.leaves)
        )
        return {
            "within": within,
            "span": min(within * (anchored or not takes_one) + max(state.wait for state in states), NEVER),
            "memory": max((stat["over"] for stat in stats if stat["of_actor"]), default=-1),
            "cooldown": spec.cooldown.ToNanoseconds(),
            "max_actors": spec.max_actors,
            "max_partials": spec.max_partials,
            "fanout": max(len(state.moves) for state in states),
            "width": self.width,
            "starts": starts,
            "cancels": _bits(self._cancels),
            "makes_actor": starts | sum(stat["bit"] for stat in stats if stat["of_actor"]),
            "needs_stats": needs_stats,
            "keeps": spec.after_match == AFTER_MATCH_KEEP,
            "anchored": anchored,
        }


def _measure_name(stat: str, measure: str) -> str:
    return f"{stat}.{measure}".lstrip(".")


def _without_owner(node: Node) -> Node:
    """So that `amount` and `first.amount` are worked out once."""
    return replace(node, args=tuple(map(_without_owner, node.args)), path=node.path[-1:])


def _bits(numbers: Iterable[int]) -> int:
    return sum({1 << number for number in numbers})


def _table(dtype: np.dtype[np.void], rows: Sequence[dict[str, Any]]) -> Records:
    return np.array([tuple(row.get(name, 0) for name in dtype.names or ()) for row in rows], dtype)
