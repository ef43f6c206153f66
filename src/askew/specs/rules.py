"""A rule's defaults and limits."""

import math
from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from askew.data.fields import check_field_name
from askew.data.time import HOUR, MILLISECOND, MINUTE, NEVER, SECOND, YEAR
from askew.errors import InvalidInput, suggest
from askew.expr import Kind, parse
from askew.expr.signatures import as_kind
from askew.specs import conditions
from askew.specs.conditions import CURRENT, FIRST, PREVIOUS, Condition, read_condition
from askew.specs.problems import (
    SpecError,
    Where,
    inside,
    require,
    require_distinct,
    require_known_enums,
    require_name,
    require_zone,
    settle_duration,
)
from askew.v1 import rule_pb2 as pb
from askew.v1.rule_pb2 import RuleSpec, Stat, Step
from askew.v1.spec_pb2 import CLOSE_CLOCK, SEVERITY_CRITICAL, MonitorSpec

MOST_CONDITIONS = 40
MOST_STATS = 16
MOST_MATCHED_EVENTS = 200
MOST_UNORDERED = 8
QUARTER = 15 * MINUTE
_USUAL_ACTORS, _MOST_ACTORS = 2_000_000, 20_000_000
_USUAL_PARTIALS, _MOST_PARTIALS = 256, 10_000
_USUAL_WAITING, _MOST_WAITING = 5_000_000, 500_000_000


class Source(NamedTuple):
    name: str
    is_findings: bool = False


class Test(NamedTuple):
    """One condition of a rule. `position` is its step's place in the sequence, or past the end for `cancel`."""

    position: int
    step: Step
    source: Source
    condition: Condition


def source_of(part: RuleSpec | Step | Stat, default: RuleSpec | None = None) -> Source:
    if default is not None and not (part.events or part.findings):
        part = default
    return Source(part.events or part.findings, bool(part.findings))


def steps_of(spec: RuleSpec) -> Sequence[Step]:
    return spec.sequence or [Step(where=spec.when, times=1)]


def conditions_of(spec: RuleSpec) -> Iterator[tuple[int, Step, Where]]:
    """Give each step that has a condition of its own, with its position and its place in the file."""
    for position, step in enumerate(steps_of(spec)):
        if not step.all_of:
            yield position, step, ("sequence", position) if spec.sequence else ()
        for number, member in enumerate(step.all_of):
            yield position, member, ("sequence", position, "all_of", number)
    for number, step in enumerate(spec.cancel):
        yield len(steps_of(spec)), step, ("cancel", number)


def sources_of(spec: RuleSpec) -> list[Source]:
    parts: list[Step | Stat] = [*(step for _, step, _ in conditions_of(spec)), *spec.stat]
    return list(dict.fromkeys(source_of(part, spec) for part in parts))


def tests_of(spec: RuleSpec) -> list[Test]:
    listed, stats, tests = list(conditions_of(spec)), [stat.name for stat in spec.stat], []
    for position, step, where in listed:
        # A step that takes several events can look back at its own.
        reach = position + (step.times > 1 or "all_of" in where)
        earlier = [other.name for at, other, _ in listed if at < reach and other.name]
        with inside(*where, "absent" if step.absent else "where" if where else "when"):
            text = step.absent or step.where or "true"
            condition = read_condition(text, [FIRST, PREVIOUS, *earlier] if reach else [], stats)
        tests.append(Test(position, step, source_of(step, spec), condition))
    return tests


def measures_of(stat: Stat, tests: Sequence[Test]) -> set[str]:
    leaves = (leaf for test in tests for leaf in test.condition.leaves)
    return {leaf.path[2] for leaf in leaves if leaf.op == "measure" and leaf.path[1] == stat.name}


def in_running_order(specs: Collection[RuleSpec]) -> list[str]:
    """Name the rules, each after those whose findings it reads."""
    names = {spec.name for spec in specs}
    reads = {
        spec.name: [source.name for source in sources_of(spec) if source.is_findings and source.name in names]
        for spec in sorted(specs, key=lambda spec: spec.name)
    }
    return list(TopologicalSorter(reads).static_order())


def complete_rules(specs: Sequence[RuleSpec], monitors: Sequence[MonitorSpec]) -> list[RuleSpec]:
    taken, names = {monitor.name for monitor in monitors}, [spec.name for spec in specs]
    completed = []
    for position, spec in enumerate(specs):
        with inside("rules", position):
            completed.append(complete_rule(spec, sorted({*taken, *names})))
            require(spec.name not in taken, "name", f"{spec.name!r} is a monitor's name. Rename one.")
    require_distinct("rules", names)
    try:
        in_running_order(completed)
    except CycleError as error:
        cycle = error.args[1]
        problem = f"findings would go round in a circle: {' feeds '.join(cycle)}."
        raise SpecError(("rules", names.index(cycle[0])), problem) from None
    return completed


def complete_rule(given: RuleSpec, finders: Sequence[str] = ()) -> RuleSpec:
    """Check a spec and fill in its defaults. `finders` names the monitors and rules whose findings it may read."""
    spec = RuleSpec()
    spec.CopyFrom(given)
    require_name(spec.name)
    require_known_enums(spec)
    require(len(spec.description) <= 500, "description", "may be at most 500 characters long.")
    require(not (spec.when and spec.sequence), "when", "cannot stand beside `sequence`. Put it in a step's `where`.")
    require(spec.when or spec.sequence, "when", "is missing. Give a condition, or a `sequence` of steps.")
    for key, names in (("by", spec.by), ("clock_by", filter(None, [spec.clock_by]))):
        with inside(key):
            for name in names:
                check_field_name(name)
    require_distinct("by", spec.by)
    with inside("timezone"):
        require_zone(spec.timezone)
    _check_source(spec, None, finders)
    _check_fields(spec)
    _complete_steps(spec, finders)
    _complete_stats(spec, finders)
    _complete_settings(spec)
    return spec


def _check_source(part: RuleSpec | Step | Stat, rule: RuleSpec | None, finders: Sequence[str]) -> None:
    require(not (part.events and part.findings), "findings", "cannot stand beside `events`.")
    require(rule is None or source_of(part, rule).name, "events", "is missing. Name the stream, here or for the rule.")
    if part.findings and part.findings not in finders:
        raise SpecError(("findings",), f"{part.findings!r} is no monitor or rule. {suggest(part.findings, finders)}")


def _check_fields(spec: RuleSpec) -> None:
    for name, text in sorted(spec.fields.items()):
        with inside("fields"):
            with inside(name):
                check_field_name(name)
                derived = sorted(set(parse(text).fields) & set(spec.fields) - {name})
            require(not derived, name, f"reads {', '.join(derived)}, but a derived field can read only stored ones.")
    if spec.where:
        require(source_of(spec).name, "where", "filters the rule's own `events`, which it lacks.")
        with inside("where"):
            _require_no_zscore(spec, parse(spec.where, Kind.CONDITION).fields)


def _require_no_zscore(spec: RuleSpec, fields: Collection[str]) -> None:
    """Read as a field that no event has, it would keep the rule from ever matching."""
    if spec.stat and "zscore" in fields:
        raise InvalidInput("It picks events before statistics are taken. Test `zscore` in `when` or in a step.")


def _complete_steps(spec: RuleSpec, finders: Sequence[str]) -> None:
    listed = list(conditions_of(spec))
    require(len(listed) <= MOST_CONDITIONS, "sequence", f"may have at most {MOST_CONDITIONS} conditions.")
    for position, step in enumerate(spec.sequence):
        with inside("sequence", position):
            _check_place(spec, position, step)
    names = {CURRENT, FIRST, PREVIOUS}
    for _, step, where in listed:
        with inside(*where):
            _check_source(step, spec, finders)
            if "all_of" in where or "cancel" in where:
                _allow_only(step, "events", "findings", "where", *["name"] * ("all_of" in where))
            elif not step.absent:
                step.times = step.times or 1
            require(step.where or step.absent or step.events or step.findings, "where", "is missing.")
            _claim_name(step.name, names)
    for position, stat in enumerate(spec.stat):
        with inside("stat", position):
            _claim_name(stat.name, names)
    require(
        sum(step.times + len(step.all_of) for step in spec.sequence) <= MOST_MATCHED_EVENTS,
        "sequence",
        f"may take at most {MOST_MATCHED_EVENTS} events. For more, use a `stat` and its count.",
    )


def _claim_name(name: str, taken: set[str]) -> None:
    if name:
        require(name.isidentifier() and name.isascii(), "name", "must be letters, digits and _, for use in conditions.")
        require(name not in taken, "name", f"{name!r} is taken. Choose another.")
        taken.add(name)


def _allow_only(step: Step, *keys: str) -> None:
    for field, _ in step.ListFields():
        require(field.name in keys, field.name, f"has no meaning here. This kind of step takes: {', '.join(keys)}.")


def _check_place(spec: RuleSpec, position: int, step: Step) -> None:
    if step.all_of:
        _allow_only(step, "all_of")
        require(2 <= len(step.all_of) <= MOST_UNORDERED, "all_of", f"must list from 2 to {MOST_UNORDERED} steps.")
    elif step.absent:
        _allow_only(step, "absent", "for", "events", "findings")
        settle_duration(step, "for", MILLISECOND, 10 * YEAR)
        require(position, "absent", "cannot come first: an absence is timed from the event before it.")
        before, last = spec.sequence[position - 1], all(later.absent for later in spec.sequence[position:])
        alike = not before.absent or getattr(before, "for") == getattr(step, "for")
        require(alike, "for", "must be the same for absences that follow one another.")
        within = spec.within.ToNanoseconds() if spec.HasField("within") else NEVER
        require(not last or step.HasField("for") or within < NEVER, "absent", "needs an end. Add `for` or `within`.")
        require(
            last or getattr(step, "for").ToNanoseconds() < within, "for", "leaves no time `within` for the next step."
        )
    else:
        _allow_only(step, "name", "events", "findings", "where", "times", "or_more")


def _complete_stats(spec: RuleSpec, finders: Sequence[str]) -> None:
    require(len(spec.stat) <= MOST_STATS, "stat", f"may list at most {MOST_STATS}.")
    require(sum(not stat.name for stat in spec.stat) <= 1, "stat", "lists several without a `name`.")
    tests = tests_of(spec)
    for position, stat in enumerate(spec.stat):
        with inside("stat", position):
            require_known_enums(stat)
            _check_source(stat, spec, finders)
            _complete_stat(stat, measures_of(stat, tests))
            with inside("where"):
                _require_no_zscore(spec, parse(stat.where or "null").fields)


def _complete_stat(stat: Stat, measures: set[str]) -> None:
    require(stat.HasField("over"), "over", "is missing. Say how far back to look, such as 1h or 180d.")
    settle_duration(stat, "over", MILLISECOND)
    settle_duration(stat, "near", QUARTER, 6 * HOUR, default=HOUR)
    require(stat.near.ToNanoseconds() % QUARTER == 0, "near", "must be a multiple of 15m.")
    if not measures:
        example = f"{stat.name}.zscore > 3".lstrip(".")
        raise SpecError((), f"no condition uses this statistic. Write one such as `{example}`, or remove it.")
    for measure in sorted(measures & {*conditions.MOMENTS, *conditions.DISTINCTS}):
        require(stat.of, "of", f"is missing. Name the value whose {measure} is wanted.")
        with inside("of"):
            as_kind(parse(stat.of), Kind.NUMBER if measure in conditions.MOMENTS else Kind.ANY)
    for key, kind in (("of", Kind.ANY), ("where", Kind.CONDITION)):
        with inside(key):
            parse(getattr(stat, key) or "null", kind)
    stat.scope = stat.scope or pb.SCOPE_ACTOR
    stat.min_count = stat.min_count or (20 if measures & set(conditions.TIMES_OF_DAY) else 5)
    require(stat.fallback != pb.SCOPE_ACTOR, "fallback", "can only be global.")
    require(math.isfinite(stat.min_stddev) and stat.min_stddev >= 0, "min_stddev", "must be a number from 0 up.")


def _complete_settings(spec: RuleSpec) -> None:
    settle_duration(spec, "within")
    settle_duration(spec, "cooldown")
    settle_duration(spec, "lateness", 0, YEAR, default=5 * SECOND)
    settle_duration(spec, "idle", SECOND)
    settle_duration(spec, "stall_hold", default=HOUR)
    spec.timezone = spec.timezone or "UTC"
    spec.order = spec.order or pb.ORDER_RELAXED
    spec.after_match = spec.after_match or pb.AFTER_MATCH_DROP
    spec.close = spec.close or CLOSE_CLOCK
    spec.severity = spec.severity or SEVERITY_CRITICAL
    spec.stall_severity = spec.stall_severity or SEVERITY_CRITICAL
    spec.max_actors = spec.max_actors or _USUAL_ACTORS
    spec.max_partials = spec.max_partials or _USUAL_PARTIALS
    spec.max_waiting = spec.max_waiting or _USUAL_WAITING
    require(spec.max_actors <= _MOST_ACTORS, "max_actors", f"may be at most {_MOST_ACTORS:,}.")
    require(spec.max_partials <= _MOST_PARTIALS, "max_partials", f"may be at most {_MOST_PARTIALS:,}.")
    require(spec.max_waiting <= _MOST_WAITING, "max_waiting", f"may be at most {_MOST_WAITING:,}.")
