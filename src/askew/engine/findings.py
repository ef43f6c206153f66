"""Findings, with ids that a replay repeats and summaries that a person can act on."""

import hashlib
import json
import math
from collections.abc import Mapping

from askew.data.arrays import Record
from askew.data.time import format_duration, format_time, stamp, zone_named
from askew.scoring import policy, signals
from askew.scoring.checks import describe
from askew.scoring.verdicts import CHECK, FIXED_LIMIT
from askew.v1 import finding_pb2 as pb
from askew.v1.finding_pb2 import Finding, Judgement
from askew.v1.spec_pb2 import CLOSE_WRITER, SEVERITY_CRITICAL, MonitorSpec, Severity
from askew.windows import Notice

# Ends an incident whose monitor was changed or removed. It follows the changes that the policy knows.
WITHDRAWN = policy.RETIRED + 1
_WITHDRAWAL = "is no longer watched this way, because its monitor was changed or removed."
_KINDS = {policy.OPENED: pb.FINDING_KIND_OPENED, policy.ESCALATED: pb.FINDING_KIND_ESCALATED}
_PATTERNS = {
    signals.JUMP: "it moved more abruptly than it ever does",
    signals.SWING: "its recent average has swung unusually far",
    signals.DRIFT: "it has kept to one side of the expected value for too long",
    signals.ROUGHNESS: "it has become much more erratic",
}


def pattern_of(verdict: Record, spec: MonitorSpec, judgement: Judgement) -> str:
    if not judgement.is_anomaly:
        return ""
    if verdict["reason"] == FIXED_LIMIT:
        key = "above" if spec.HasField("above") and judgement.value > spec.above else "below"
        return f"it is {key} the limit of {getattr(spec, key):,.12g}"
    if verdict["reason"] == CHECK:
        return describe(int(verdict["checks"]))
    inside = judgement.lower_bound <= judgement.value <= judgement.upper_bound
    return _PATTERNS.get(verdict["reason"], _PATTERNS[signals.JUMP]) if inside else ""


def about_group(
    spec: MonitorSpec,
    labels: Mapping[str, str],
    change: int,
    *,
    start: int,
    time: int,
    severity: Severity.ValueType,
    version: int,
    judgement: Judgement | None = None,
) -> Finding:
    finding = Finding(
        kind=_KINDS.get(change, pb.FINDING_KIND_RESOLVED),
        cause=pb.CAUSE_ANOMALY,
        metric=spec.metric,
        labels=labels,
        severity=severity,
        version=version,
        judgement=judgement,
    )
    subject = spec.metric + (" for " if labels else "") + ", ".join(f"{name}={value}" for name, value in labels.items())
    lasted = format_duration(max(time - start, 0))
    if judgement is None:
        silence = format_duration(spec.forget_after.ToNanoseconds())
        news = _WITHDRAWAL if change == WITHDRAWN else f"has sent nothing for {silence}, and is no longer watched."
    elif change == policy.OPENED:
        news = f"is {_comparison(judgement)} {_reason(judgement)}"
    elif change == policy.ESCALATED:
        news = f"has been unusual for {lasted}. It is {_comparison(judgement)} {_reason(judgement)}"
    elif change == policy.NEW_NORMAL:
        news = f"has been unusual for {lasted}, and its level now counts as normal. It is {_comparison(judgement)}"
    else:
        news = f"is back to normal after {lasted}. It is {_comparison(judgement)}"
    return _finish(finding, spec, start, time, f"{subject} {news}")


def about_metric(spec: MonitorSpec, notice: Notice, *, withdrawn: bool = False) -> Finding:
    stall = notice.cause == pb.CAUSE_STALL
    began = pb.FINDING_KIND_NO_DATA if stall else pb.FINDING_KIND_OPENED
    finding = Finding(
        kind=began if notice.began and not withdrawn else pb.FINDING_KIND_RESOLVED,
        cause=notice.cause,
        metric=notice.metric,
        severity=spec.stall_severity if stall else SEVERITY_CRITICAL,
    )
    since = format_time(notice.start // 10**9 * 10**9, zone_named(spec.timezone))
    if withdrawn:
        news = _WITHDRAWAL
    elif not notice.began:
        news = (
            f"is arriving {'again' if stall else 'on time again'}, after {format_duration(notice.time - notice.start)}."
        )
    elif stall and spec.close == CLOSE_WRITER:
        news = f"is overdue: no write has completed a window since {since}. Check the job that uploads it."
    elif stall:
        hold = format_duration(spec.stall_hold.ToNanoseconds())
        news = (
            f"has sent nothing since {since}. Check its producer; a backlog that arrives within {hold} is still judged."
        )
    else:
        news = (
            f"has been arriving late since {since}: {notice.late_share:.0%} of its samples come after their window has "
            "closed, and are stored but not judged. Check the producer's clock, or raise `lateness`."
        )
    return _finish(finding, spec, notice.start, notice.time, f"{notice.metric} {news}")


def _finish(finding: Finding, spec: MonitorSpec, start: int, time: int, summary: str) -> Finding:
    finding.MergeFrom(Finding(name=spec.name, start=stamp(start), time=stamp(time), summary=summary))
    identity = [spec.name, finding.cause, finding.metric, sorted(finding.labels.items()), int(start)]
    finding.incident = _digest(identity)
    finding.id = _digest([*identity, finding.kind])
    return finding


def _digest(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]


def _comparison(judgement: Judgement) -> str:
    if not judgement.parts:
        return f"{judgement.value:,.6g}."
    value, expected, lower, upper = (
        _rounded(number, judgement)
        for number in (judgement.value, judgement.expected, judgement.lower_bound, judgement.upper_bound)
    )
    return f"{value}, expected {expected} (normal is {lower} to {upper})."


def _reason(judgement: Judgement) -> str:
    if judgement.pattern:
        return f"Why: {judgement.pattern}."
    level, *parts = judgement.parts
    causes = [f"its base level is {_rounded(level.contribution, judgement)}"]
    for part in parts:
        effect = f"{'adds' if part.contribution >= 0 else 'takes off'} {_rounded(abs(part.contribution), judgement)}"
        if part.HasField("driver_value"):
            lag = part.lag.ToNanoseconds()
            when = f" {format_duration(lag)} earlier" if lag else ""
            causes.append(f"{part.name}, at {part.driver_value:,.6g}{when}, {effect}")
        else:
            causes.append(f"the {part.name} {effect}")
    gap = judgement.value - judgement.expected
    reason = (
        f"Why: {'; '.join(causes)}; nothing explains the "
        f"{'extra' if gap > 0 else 'missing'} {_rounded(abs(gap), judgement)}."
    )
    if judgement.missing_drivers:
        reason += f" {' and '.join(judgement.missing_drivers)} had no data, so the metric's own baseline was used."
    return reason


def _rounded(number: float, judgement: Judgement) -> str:
    """Keep the digits that matter beside the band and the departure from it, however large the number is."""
    reach = max(judgement.upper_bound - judgement.lower_bound, abs(judgement.value - judgement.expected) / 10)
    if not 1e-7 < reach < 1e15 or abs(number) >= 1e15:
        return f"{number:.6g}"
    decimals = max(0, 1 - math.floor(math.log10(reach / 5)))
    return f"{round(number, decimals) + 0.0:,.{decimals}f}"
