"""The engine's rules, and the findings that reach them as events."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from askew.data.events import Events
from askew.data.time import format_time
from askew.engine.finding_events import as_events
from askew.engine.findings import about_metric
from askew.engine.monitor import Monitor
from askew.engine.rule_companion import RuleCompanion
from askew.rules.matches import Matches
from askew.rules.rule import Rule
from askew.specs.rules import in_running_order
from askew.v1.finding_pb2 import CAUSE_LATENESS, Finding
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew.windows import Batch, Notice
from askew.windows.records import LOWEST

Matched = Callable[[Matches], object]


class _Made(NamedTuple):
    """What one rule made at one step."""

    troubles: list[Finding]
    heard: list[Matches]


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
        read: dict[str, list[Finding]] = (
            {name: [] for rule in self.every_version() for name in rule.finders} if found else {}
        )
        for finding in found:
            if finding.name in read:
                read[finding.name].append(finding)
        news = {name: as_events(own) for name, own in read.items() if own}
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
                stepped[name] = _Made([_about_stream(rule.spec, notice) for notice in notices], heard)
        # These may read any rule's findings. None is a canary.
        for name, companion in self.companions.items():
            if not companion.follows(self.running[name]) and (name in stepped or is_stirred(companion.rule)):
                heard = stepped[name].heard if name in stepped else []
                run_beside(companion, self.running[name], heard[0] if heard else None)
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
    if monitor is None or not len(monitor.windower.target.groups):
        return LOWEST
    first = monitor.windower.target.first_unreported()
    return now if first is None else min(monitor.windower.grid.start(first + 1), now)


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
