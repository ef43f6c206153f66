"""Findings, with ids that a replay repeats."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from askew.data.identity import id_of
from askew.data.selector import name_under
from askew.data.time import SECOND, format_duration, format_time, stamp, zone_named
from askew.engine.wording import comparison, movers_of, reason_for, subject_of
from askew.scoring import policy
from askew.v1 import finding_pb2 as pb
from askew.v1.finding_pb2 import Finding, Judgement, Mover
from askew.v1.spec_pb2 import CLOSE_WRITER, SEVERITY_CRITICAL, MonitorSpec, Severity
from askew.windows import Notice

# Ends an incident whose monitor was changed or removed. It follows the changes that the policy knows.
WITHDRAWN = policy.RETIRED + 1
_WITHDRAWAL = "is no longer watched this way, because its monitor was changed or removed."
_KINDS = {
    policy.OPENED: pb.FINDING_KIND_OPENED,
    policy.ESCALATED: pb.FINDING_KIND_ESCALATED,
    policy.SWUNG: pb.FINDING_KIND_ESCALATED,
}


class Crossing(NamedTuple):
    value: float
    forecast: float
    time: int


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
    movers: Sequence[Mover] = (),
) -> Finding:
    finding = Finding(
        kind=_KINDS.get(change, pb.FINDING_KIND_RESOLVED),
        cause=pb.CAUSE_ANOMALY,
        metric=spec.metric,
        labels=labels,
        severity=severity,
        version=version,
        judgement=judgement,
        movers=movers,
    )
    together = f"The combination of {', '.join(one.metric for one in spec.metrics)}"
    subject = subject_of(together if spec.metrics else spec.metric, labels)
    lasted, swung = format_duration(max(time - start, 0)), bool(change == policy.SWUNG)
    if judgement is None:
        news = _farewell(spec, change)
    elif change == policy.OPENED:
        news = f"is {comparison(judgement)} {reason_for(judgement)}{movers_of(movers)}"
    elif change in (policy.ESCALATED, policy.SWUNG):
        story = f"has been unusual for {lasted}{', and has now swung to the other side' * swung}."
        news = f"{story} It is {comparison(judgement)} {reason_for(judgement)}{movers_of(movers)}"
    elif change == policy.NEW_NORMAL:
        news = f"has been unusual for {lasted}, and its level now counts as normal. It is {comparison(judgement)}"
    else:
        news = f"is back to normal after {lasted}. It is {comparison(judgement)}"
    _finish(finding, spec, start, time, f"{subject} {news}")
    if swung:
        # The incident may have escalated before.
        finding.id = id_of([finding.id, "swung"])
    return finding


def about_silence(spec: MonitorSpec, labels: Mapping[str, str], change: int, start: int, time: int) -> Finding:
    kind = pb.FINDING_KIND_NO_DATA if change == policy.OPENED else pb.FINDING_KIND_RESOLVED
    finding = Finding(
        kind=kind, cause=pb.CAUSE_SILENCE, metric=spec.metric, labels=labels, severity=spec.no_data_severity
    )
    news = {
        policy.OPENED: f"has had no data since {_local(spec, start)}.",
        policy.RECOVERED: f"has data again, after {format_duration(time - start)}.",
    }.get(change, _farewell(spec, change))
    return _finish(finding, spec, start, time, f"{subject_of(spec.metric, labels)} {news}")


def about_crossing(
    spec: MonitorSpec, labels: Mapping[str, str], change: int, start: int, time: int, crossing: Crossing | None = None
) -> Finding:
    kind, limits = _KINDS.get(change, pb.FINDING_KIND_RESOLVED), spec.forecast
    finding = Finding(kind=kind, cause=pb.CAUSE_FORECAST, metric=spec.metric, labels=labels, severity=limits.severity)
    if crossing is None or change == policy.RETIRED:
        news = _farewell(spec, change)
    elif change == policy.OPENED:
        side = "above" if limits.HasField("above") and crossing.forecast > limits.above else "below"
        finding.crossing.MergeFrom(pb.Crossing(time=stamp(crossing.time), forecast=crossing.forecast))
        when = f"by {_local(spec, crossing.time)}, in {format_duration(crossing.time - time)}"
        news = (
            f"is {crossing.value:,.6g}, and is forecast to be {side} {getattr(limits, side):,.12g} "
            f"{when if crossing.time > time else 'from now on'}."
        )
    else:
        within = format_duration(limits.within.ToNanoseconds())
        news = f"is {crossing.value:,.6g}, and is no longer forecast to cross its limit within {within}."
    return _finish(finding, spec, start, time, f"{subject_of(spec.metric, labels)} {news}")


def about_metric(spec: MonitorSpec, notice: Notice, *, withdrawn: bool = False) -> Finding:
    stall = notice.cause == pb.CAUSE_STALL
    began = pb.FINDING_KIND_NO_DATA if stall else pb.FINDING_KIND_OPENED
    finding = Finding(
        kind=began if notice.began and not withdrawn else pb.FINDING_KIND_RESOLVED,
        cause=notice.cause,
        metric=notice.metric,
        severity=spec.stall_severity if stall else SEVERITY_CRITICAL,
    )
    since = _local(spec, notice.start)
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


def _farewell(spec: MonitorSpec, change: int) -> str:
    silence = format_duration(spec.forget_after.ToNanoseconds())
    return _WITHDRAWAL if change == WITHDRAWN else f"has sent nothing for {silence}, and is no longer watched."


def _local(spec: MonitorSpec, time: int) -> str:
    return format_time(time // SECOND * SECOND, zone_named(spec.timezone))


def _finish(finding: Finding, spec: MonitorSpec, start: int, time: int, summary: str) -> Finding:
    finding.metric = name_under(finding.metric, finding.labels)[0]
    finding.MergeFrom(Finding(name=spec.name, start=stamp(start), time=stamp(time), summary=summary))
    identity = [spec.name, finding.cause, finding.metric, sorted(finding.labels.items()), int(start)]
    finding.incident = id_of(identity)
    finding.id = id_of([*identity, finding.kind])
    return finding
