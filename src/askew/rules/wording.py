"""What a match says to a person."""

import re
from collections.abc import Iterator

from askew.data.time import SECOND, format_duration, to_datetime, zone_named
from askew.data.words import counted
from askew.specs.conditions import MEASURES
from askew.specs.rules import conditions_of
from askew.v1.finding_pb2 import Finding
from askew.v1.match_pb2 import MatchedEvent
from askew.v1.rule_pb2 import RuleSpec, Stat, Step

_LONGEST_PART = 120
_PLAIN_MEASURES = ("sum", "mean", "stddev", "min", "max", "distinct_count")


def summary_of(spec: RuleSpec, finding: Finding) -> str:
    actor = ", ".join(f"{name}={_short(finding.labels[name])}" for name in spec.by)
    story = ", then ".join(map(_step, spec.sequence)) or _short(spec.when)
    if took := finding.time.ToNanoseconds() - finding.start.ToNanoseconds():
        story += f", in {format_duration(took // SECOND * SECOND or took)}"
    reasons = [reason for stat in spec.stat for reason in _reasons(spec, stat, _judged_by(spec, stat, finding))]
    opening = [f"{spec.description.strip().removesuffix('.')}."] * bool(spec.description)
    return " ".join([*opening, f"{spec.name} matched{f' for {actor}' if actor else ''}: {story}.", *reasons])


def _judged_by(spec: RuleSpec, stat: Stat, finding: Finding) -> MatchedEvent:
    """Find the last event whose step names this statistic."""
    names = re.compile(rf"\b{stat.name}\." if stat.name else rf"(?<!\.)\b(?:{'|'.join(MEASURES)})\b")
    steps = {step.name or str(position + 1) for position, step, _ in conditions_of(spec) if names.search(step.where)}
    return next((event for event in reversed(finding.match.events) if event.step in steps), finding.match.events[-1])


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_PART else f"{text[: _LONGEST_PART - 1]}…"


def _step(step: Step) -> str:
    if step.all_of:
        return f"{' and '.join(map(_step, step.all_of))} in any order"
    condition, source = step.absent or step.where, step.events or step.findings
    what = " with ".join(filter(None, [source, _short(condition) if condition != "true" else ""])) or "event"
    if step.absent:
        lasting = f" for {format_duration(getattr(step, 'for').ToNanoseconds())}" if step.HasField("for") else ""
        return f"no {what}{lasting}"
    return f"{what} {step.times}{' or more' * step.or_more} times" if step.times > 1 else what


def _reasons(spec: RuleSpec, stat: Stat, event: MatchedEvent) -> Iterator[str]:
    known = {
        name.rpartition(".")[2]: value for name, value in event.stats.items() if name.rpartition(".")[0] == stat.name
    }
    count, of, over = int(known["count"]), _short(stat.of), format_duration(stat.over.ToNanoseconds())
    earlier = f"{counted(count, 'earlier event')} in {over}"
    usual = f"all actors' events in {over}" if stat.fallback and count < stat.min_count else earlier
    told = []
    if "zscore" in known:
        side = "above" if known["zscore"] >= 0 else "below"
        distance = f"{abs(known['zscore']):,.1f} standard deviations {side}"
        told.append(f"{of} is {known['value']:,.12g}, {distance} the mean of {known['mean']:,.10g} over {usual}.")
    if {"time_share", "time_oddness"} & known.keys():
        clock = f"{to_datetime(event.time.ToNanoseconds(), zone_named(spec.timezone)):%H:%M} {spec.timezone}"
        if "time_share" in known:
            near = format_duration(stat.near.ToNanoseconds())
            told.append(f"{known['time_share']:.1%} of {usual} came within {near} of {clock}.")
        else:
            told.append(f"{clock} is a stranger time of day than those of {known['time_oddness']:.1%} of {usual}.")
    if known.get("is_new"):
        told.append(f"Its {of} is that of none of {earlier}.")
    others = [
        name for name in _PLAIN_MEASURES if name in known and not ("value" in known and name in ("mean", "stddev"))
    ]
    if others:
        told.append(f"Over {earlier}, {of} has {', '.join(f'{name} {known[name]:,.10g}' for name in others)}.")
    yield from told or [f"It follows {earlier}."]
