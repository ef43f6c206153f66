"""Runs a user's own timelines against their rules."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from askew.data.events import Events
from askew.data.time import LATEST, format_duration, parse_time
from askew.errors import suggest
from askew.offline.playback import play_rules
from askew.specs.load import read_file
from askew.specs.problems import inside, require
from askew.specs.rules import Source, source_of, sources_of
from askew.v1.cases_pb2 import Case, CaseMatch, Cases
from askew.v1.detector_pb2 import RuleStatus
from askew.v1.finding_pb2 import Finding
from askew.v1.rule_pb2 import RuleSpec

MOST_EVENTS = 1_000_000
_USUAL_START = "2024-01-01"


class Outcome(NamedTuple):
    name: str
    # Empty if the case passed.
    differences: list[str]
    status: RuleStatus


class _Timeline(NamedTuple):
    start: int
    arrivals: list[tuple[Source, Events]]


def run_cases(path: Path, rules: Sequence[RuleSpec]) -> Iterator[Outcome]:
    cases, timelines = Cases(), []
    with read_file(path, cases):
        require(cases.tests, "tests", "lists no case.")
        for position, case in enumerate(cases.tests):
            with inside("tests", position):
                timelines.append(_timeline(case, rules))
    for case, (start, arrivals) in zip(cases.tests, timelines, strict=True):
        until = min(start + case.until.ToNanoseconds() + 1, LATEST) if case.HasField("until") else LATEST
        matches, statuses = play_rules(rules, arrivals, until)
        found = [one for block in matches if block.deployment.spec.name == case.rule for one in block.findings()]
        status = next(status for status in statuses if status.name == case.rule)
        yield Outcome(case.name, list(_differences(case.expect, found, start)), status)


def _timeline(case: Case, rules: Sequence[RuleSpec]) -> _Timeline:
    by_name, read = {rule.name: rule for rule in rules}, {source for rule in rules for source in sources_of(rule)}
    require(case.name, "name", "is missing.")
    require(case.rule in by_name, "rule", f"{case.rule!r} is no rule. {suggest(case.rule, by_name)}")
    require(case.timeline, "timeline", "is missing.")
    require(
        sum(one.times or 1 for one in case.timeline) <= MOST_EVENTS, "timeline", f"has over {MOST_EVENTS:,} events."
    )
    rule = by_name[case.rule]
    with inside("start"):
        start = time = parse_time(case.start or _USUAL_START, rule.timezone)
    parts = []
    for position, event in enumerate(case.timeline):
        own = Source(event.events or event.findings, bool(event.findings))
        source, count, every = own if own.name else source_of(rule), event.times or 1, event.every.ToNanoseconds()
        first = start + event.at.ToNanoseconds() if event.HasField("at") else time
        time = first + (count - 1) * every
        with inside("timeline", position):
            hint = suggest(source.name, sorted(one.name for one in read if one.is_findings == source.is_findings))
            require(source in read, "findings" if source.is_findings else "events", f"no rule reads this. {hint}")
            require(time < LATEST, "at", "lies after the year 2149.")
            fields = [pl.Series(name, [text] * count) for name, text in {**case.fields, **event.fields}.items()]
            parts.append((source, Events.of(first + np.arange(count) * every, fields)))
    runs = groupby(parts, key=lambda part: part[0])
    return _Timeline(start, [(source, Events.join([events for _, events in run]).in_order()) for source, run in runs])


def _differences(expected: Sequence[CaseMatch], found: Sequence[Finding], start: int) -> Iterator[str]:
    left = list(found)
    # The vaguer ones choose last, so that they do not take a match that another needs.
    for wanted in sorted(expected, key=lambda one: -len(one.labels) - one.HasField("at")):
        fitting = (
            one
            for one in left
            if all(one.labels.get(name) == value for name, value in wanted.labels.items())
            and (not wanted.HasField("at") or one.time.ToNanoseconds() == start + wanted.at.ToNanoseconds())
        )
        if match := next(fitting, None):
            left.remove(match)
        else:
            labels = ", ".join(f"{name}={value}" for name, value in sorted(wanted.labels.items()))
            when = f" at {format_duration(wanted.at.ToNanoseconds())}" * wanted.HasField("at")
            yield f"no match{when}{f' for {labels}' * bool(labels)}"
    for match in left:
        yield f"unexpected match at {format_duration(match.time.ToNanoseconds() - start)}: {match.summary}"
