"""The engine's rules, and the findings that reach them as events."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from askew.data.enums import word
from askew.data.events import Events
from askew.data.fields import check_field_name
from askew.data.time import format_time
from askew.engine.findings import about_metric
from askew.engine.monitor import Monitor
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


class Rules:
    def __init__(self) -> None:
        # Each comes after those whose findings it reads. It is replaced whole, because readers take no lock.
        self.running: dict[str, Rule] = {}

    def change(self, added: Collection[Rule], removed: Collection[str]) -> list[Finding]:
        rules = dict(self.running)
        troubles = [(rules[name].spec, rules.pop(name).troubles()) for name in removed if name in rules]
        for rule in added:
            if old := rules.get(rule.spec.name):
                troubles.append((old.spec, rule.take_over(old)))
            rules[rule.spec.name] = rule
        self.running = {name: rules[name] for name in in_running_order([rule.spec for rule in rules.values()])}
        return [_about_stream(spec, notice, withdrawn=True) for spec, notices in troubles for notice in notices]

    def step_after(
        self,
        monitors: Mapping[str, Monitor],
        found: Sequence[Finding],
        batch: Batch,
        matched: Matched | None,
        *,
        tick: bool,
    ) -> list[Finding]:
        """`found` is what the monitors made of this batch."""
        read = {name for rule in self.running.values() for name in rule.finders} if found else ()
        news = {name: as_events(own) for name in read if (own := [one for one in found if one.name == name])}
        return self.step(batch, news, lambda name: _reached(monitors.get(name), batch.now), matched, tick=tick)

    def step(
        self,
        batch: Batch,
        news: Mapping[str, Events],
        reached: Callable[[str], int],
        matched: Matched | None,
        *,
        tick: bool,
    ) -> list[Finding]:
        """`news` holds the findings of monitors, and `reached` gives the earliest time of a monitor's next."""
        made: list[Finding] = []
        stepped: dict[str, tuple[list[Finding], Matches | None]] = {}
        touched = {*batch.streams, *batch.complete_streams, *batch.backfilled_streams}
        for name, rule in self.running.items():
            # Completed windows move a monitor's clock even where they bring no finding.
            stirred = any(one in news or one in stepped or batch.complete_until is not None for one in rule.finders)
            if not (tick or stirred or touched.intersection(rule.streams)):
                continue
            events, clocks = {}, {}
            for one in rule.finders:
                own = [as_events(*stepped[one])] if any(stepped.get(one, ())) else []
                if parts := [*own, news[one]] if one in news else own:
                    events[one] = Events.join(parts).in_order()
                clocks[one] = self.running[one].progress.watermark if one in self.running else reached(one)
            matches, notices = rule.step(batch, events, clocks, tick=tick)
            stepped[name] = [_about_stream(rule.spec, notice) for notice in notices], matches
            made += stepped[name][0]
            if matches and matched:
                matched(matches)
            elif matches:
                made += matches.findings()
        return made


def _reached(monitor: Monitor | None, now: int) -> int:
    if monitor is None or not len(groups := monitor.windower.target.groups.rows):
        return LOWEST
    pending = groups["reported"][groups["awake"] | (groups["cell_count"] > 0)]
    return min(int(monitor.windower.grid.start(pending.min() + 1)), now) if len(pending) else now


def as_events(findings: Sequence[Finding], matches: Matches | None = None) -> Events:
    """A finding's labels are fields too, unless one has the name of a field that every finding has."""
    parts = []
    if findings:
        rows = [_usable(finding.labels) | _fields_of(finding) for finding in findings]
        times = np.array([finding.time.ToNanoseconds() for finding in findings])
        parts.append(Events.of(times, pl.DataFrame(rows, infer_schema_length=None).get_columns()))
    if matches:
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
