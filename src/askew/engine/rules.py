"""The engine's rules, and the findings that reach them as events."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from askew.data.enums import word
from askew.data.events import Events
from askew.data.fields import check_field_name
from askew.data.time import format_time
from askew.engine.findings import about_metric
from askew.engine.monitor import Monitor
from askew.engine.rule_companion import RuleCompanion
from askew.errors import InvalidInput
from askew.rules.matches import Matches
from askew.rules.rule import Rule
from askew.specs.rules import in_running_order
from askew.v1.finding_pb2 import CAUSE_LATENESS, CAUSE_RULE, FINDING_KIND_MATCH, Cause, Finding, FindingKind
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec, Severity
from askew.windows import Batch, Notice
from askew.windows.records import LOWEST

Matched = Callable[[Matches], object]
# What one rule made at one step.
_Made = tuple[list[Finding], list[Matches]]


class Rules:
    def __init__(self) -> None:
        # Each comes after those whose findings it reads. Both are replaced whole, because readers take no lock.
        self.running: dict[str, Rule] = {}
        self.companions: dict[str, RuleCompanion] = {}

    def every_version(self) -> Iterator[Rule]:
        yield from self.running.values()
        yield from (companion.rule for companion in self.companions.values())

    def change(
        self,
        added: Collection[Rule],
        removed: Collection[str] = (),
        companions: Mapping[str, RuleCompanion | None] | None = None,
        after_offset: int | None = None,
        now: int = 0,
    ) -> list[Finding]:
        rules, known, before = dict(self.running), list(self.every_version()), self.companions
        troubles = [(rules[name].spec, rules.pop(name).troubles()) for name in removed if name in rules]
        cold = []
        for rule in added:
            name = rule.spec.name
            if rule not in known or not before[name].is_in_step:
                cold.append(rule)
            if old := rules.get(name):
                troubles.append((old.spec, rule.take_over(old)))
            else:
                rule.progress.born = after_offset or 0
            rules[name] = rule
        self.running = {name: rules[name] for name in in_running_order([rule.spec for rule in rules.values()])}
        for name, companion in (companions or {}).items():
            if companion and after_offset is not None:
                if companion.rule not in known:
                    companion.rule.join(rules[name])
                    cold.append(companion.rule)
                companion.note_start(rules[name])
                companion.is_in_step = not {companion.rule, rules[name]}.intersection(cold) and before[name].is_in_step
        beside = {**before, **(companions or {})}
        self.companions = {name: one for name, one in beside.items() if one and rules.get(name, one.rule) != one.rule}
        if after_offset is not None:
            for rule in cold:
                rule.begin_warming(after_offset, now)
        return [_about_stream(spec, notice, withdrawn=True) for spec, notices in troubles for notice in notices]

    def step_after(
        self,
        monitors: Mapping[str, Monitor],
        found: Sequence[Finding],
        batch: Batch,
        matched: Matched | None,
        unheard: Matched | None,
        *,
        tick: bool,
    ) -> list[Finding]:
        """`found` is what the monitors made of this batch."""
        read = {name for rule in self.every_version() for name in rule.finders} if found else ()
        news = {name: as_events(own) for name in read if (own := [one for one in found if one.name == name])}
        return self.step(batch, news, lambda name: _reached(monitors.get(name), batch.now), matched, unheard, tick=tick)

    def step(
        self,
        batch: Batch,
        news: Mapping[str, Events],
        reached: Callable[[str], int],
        matched: Matched | None,
        unheard: Matched | None = None,
        *,
        tick: bool,
    ) -> list[Finding]:
        """`news` holds the findings of monitors, and `reached` gives the earliest time of a monitor's next."""
        stepped: dict[str, _Made] = {}
        touched = {*batch.streams, *batch.complete_streams, *batch.backfilled_streams}

        def is_stirred(rule: Rule) -> bool:
            # Completed windows move a monitor's clock even where they bring no finding.
            stirred = any(one in news or one in stepped or batch.complete_until is not None for one in rule.finders)
            return tick or stirred or not touched.isdisjoint(rule.streams)

        def run(rule: Rule, leader: Rule | None = None) -> tuple[Matches | None, list[Notice]]:
            events, clocks = {}, {}
            for one in rule.finders:
                own = [as_events(*stepped[one])] if any(stepped.get(one, ())) else []
                if parts := [*own, news[one]] if one in news else own:
                    events[one] = Events.join(parts).in_order()
                clocks[one] = self.running[one].progress.watermark if one in self.running else reached(one)
            return rule.step(batch, events, clocks, tick=tick, leader=leader)

        def run_beside(companion: RuleCompanion, live: Rule, theirs: Matches | None) -> list[Matches]:
            counts = companion.rule.tally.counts
            before, (ours, _) = counts["events"], run(companion.rule, live if companion.follows(live) else None)
            heard, kept = companion.share_out(live, theirs, ours, counts["events"] - before)
            for matches in kept if unheard else ():
                unheard(matches)  # type: ignore[misc]
            return heard

        for name, rule in self.running.items():
            if is_stirred(rule):
                matches, notices = run(rule)
                heard = [matches] if matches else []
                if (companion := self.companions.get(name)) and companion.follows(rule):
                    heard = run_beside(companion, rule, matches)
                stepped[name] = [_about_stream(rule.spec, notice) for notice in notices], heard
        # These may read any rule's findings. None is a canary.
        for name, companion in self.companions.items():
            if not companion.follows(self.running[name]) and (name in stepped or is_stirred(companion.rule)):
                run_beside(companion, self.running[name], next(iter(stepped.get(name, ((), ()))[1]), None))
        made: list[Finding] = []
        for troubles, heard in stepped.values():
            made += troubles
            for matches in heard:
                if matched:
                    matched(matches)
                else:
                    made += matches.findings()
        return made


def _reached(monitor: Monitor | None, now: int) -> int:
    if monitor is None or not len(groups := monitor.windower.target.groups.rows):
        return LOWEST
    pending = groups["reported"][groups["awake"] | (groups["cell_count"] > 0)]
    return min(int(monitor.windower.grid.start(pending.min() + 1)), now) if len(pending) else now


def as_events(findings: Sequence[Finding], blocks: Sequence[Matches] = ()) -> Events:
    """A finding's labels are fields too, unless one has the name of a field that every finding has."""
    parts = []
    if findings:
        rows = [_usable(finding.labels) | _fields_of(finding) for finding in findings]
        times = np.array([finding.time.ToNanoseconds() for finding in findings])
        parts.append(Events.of(times, pl.DataFrame(rows, infer_schema_length=None).get_columns()))
    for matches in blocks:
        spec = matches.deployment.spec
        labels = pl.DataFrame(matches.actors(), schema=list(spec.by), orient="row") if spec.by else pl.DataFrame()
        shared = _fields_of(Finding(name=spec.name, severity=spec.severity, kind=FINDING_KIND_MATCH, cause=CAUSE_RULE))
        columns = {column.name: column for column in labels}
        columns |= {name: pl.repeat(value, len(matches), eager=True).alias(name) for name, value in shared.items()}
        parts.append(Events.of(matches.times, list(columns.values())))
    return Events.join(parts).in_order()


def _usable(labels: Mapping[str, str]) -> dict[str, str | float]:
    usable: dict[str, str | float] = {}
    for name, value in labels.items():
        with suppress(InvalidInput):
            check_field_name(name)
            usable[name] = value
    return usable


def _fields_of(finding: Finding) -> dict[str, str | float]:
    judged = finding.HasField("judgement")
    return {
        "kind": word(FindingKind, finding.kind),
        "name": finding.name,
        "severity": word(Severity, finding.severity),
        "cause": word(Cause, finding.cause),
        "metric": finding.metric,
        **{name: getattr(finding.judgement, name) if judged else np.nan for name in ("value", "expected", "score")},
    }


def _about_stream(spec: RuleSpec, notice: Notice, *, withdrawn: bool = False) -> Finding:
    """Trouble with a stream is told as trouble with a metric is."""
    shared = {key: getattr(spec, key) for key in ("name", "timezone", "close", "stall_hold", "stall_severity")}
    finding = about_metric(MonitorSpec(**shared), notice, withdrawn=withdrawn)
    if withdrawn:
        finding.summary = f"{notice.metric} is no longer watched this way, because its rule was changed or removed."
    elif notice.began and notice.cause == CAUSE_LATENESS:
        finding.summary = (
            f"{notice.metric} has been arriving late since {format_time(notice.start)}: {notice.late_share:.0%} of its "
            "events are stored but not judged. Check the producer's clock, raise `lateness`, or set `clock_by`."
        )
    return finding
