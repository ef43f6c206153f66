"""The engine's rules, and the findings that reach them as events."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import polars as pl

from askew.data.enums import word
from askew.data.events import Events
from askew.data.time import format_time
from askew.engine.findings import about_metric
from askew.engine.monitor import Monitor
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

    def step(
        self,
        batch: Batch,
        monitors: Mapping[str, Monitor],
        found: Sequence[Finding],
        matched: Matched | None,
        *,
        tick: bool,
    ) -> list[Finding]:
        """`found` is what the monitors made of this batch."""
        made: list[Finding] = []
        findings: defaultdict[str, list[Finding]] = defaultdict(list)
        matches: dict[str, Matches | None] = {}
        for finding in found:
            findings[finding.name].append(finding)
        touched = {*batch.streams, *batch.complete_streams, *batch.backfilled_streams}
        for name, rule in self.running.items():
            finders = [source.name for source in rule.plan.sources if source.is_findings]
            # Completed windows move a monitor's clock even where they bring no finding.
            stirred = any(one in findings or one in matches or batch.complete_until is not None for one in finders)
            if not (tick or stirred or touched.intersection(rule.streams)):
                continue
            news = [one for one in finders if findings.get(one) or matches.get(one)]
            events = {one: as_events(findings[one], matches.get(one)) for one in news}
            reached = {one: time for one in finders if (time := self._reached(one, monitors, batch.now)) > LOWEST}
            matches[name], notices = rule.step(batch, events, reached, tick=tick)
            findings[name] = [_about_stream(rule.spec, notice) for notice in notices]
            made += findings[name]
            if (own := matches[name]) and matched:
                matched(own)
            elif own:
                made += own.findings()
        return made

    def _reached(self, name: str, monitors: Mapping[str, Monitor], now: int) -> int:
        """Return the earliest time that a further finding can have."""
        if name in self.running:
            return self.running[name].progress.watermark
        if name not in monitors or not len(groups := monitors[name].windower.target.groups.rows):
            return LOWEST
        pending = groups["reported"][groups["awake"] | (groups["cell_count"] > 0)]
        return min(int(monitors[name].windower.grid.start(pending.min() + 1)), now) if len(pending) else now


def as_events(findings: Sequence[Finding], matches: Matches | None = None) -> Events:
    """A finding's labels are fields too, unless one has the name of a field that every finding has."""
    parts = []
    if findings:
        rows = [{**finding.labels, **_fields_of(finding)} for finding in findings]
        for row in rows:
            row.pop("timestamp", None)
        times = np.array([finding.time.ToNanoseconds() for finding in findings])
        parts.append(Events.of(times, pl.DataFrame(rows, infer_schema_length=None).get_columns()))
    if matches:
        spec = matches.deployment.spec
        labels = pl.read_ndjson(matches.keys(), schema=dict.fromkeys(spec.by, pl.String)) if spec.by else pl.DataFrame()
        shared = _fields_of(Finding(name=spec.name, severity=spec.severity, kind=FINDING_KIND_MATCH, cause=CAUSE_RULE))
        columns = {column.name: column for column in labels}
        columns |= {name: pl.repeat(value, len(matches), eager=True).alias(name) for name, value in shared.items()}
        parts.append(Events.of(matches.times, list(columns.values())))
    return Events.join(parts).in_order()


def _fields_of(finding: Finding) -> dict[str, str | None]:
    judgement = finding.judgement
    numbers = {name: getattr(judgement, name) for name in ("value", "expected", "score")}
    return {
        "kind": word(FindingKind, finding.kind),
        "name": finding.name,
        "severity": word(Severity, finding.severity),
        "cause": word(Cause, finding.cause),
        "metric": finding.metric or None,
        **{
            name: repr(number).removesuffix(".0") if finding.HasField("judgement") else None
            for name, number in numbers.items()
        },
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
