"""The text of `askew status`."""

import time
from collections.abc import Iterator, Mapping, Sequence

from askew.cli.absent_labels import absent_labels
from askew.cli.alert_status import alerter_lines
from askew.cli.kafka_status import kafka_lines
from askew.cli.replica_status import replica_lines
from askew.client.connection import Connection
from askew.data.enums import word
from askew.data.time import SECOND, format_duration
from askew.data.words import counted
from askew.errors import Unavailable
from askew.specs.monitors import is_trained
from askew.v1.detector_pb2 import MonitorStatus, RuleStatus
from askew.v1.ingest_pb2 import GetIngestStatusRequest
from askew.v1.modeler_pb2 import ListMonitorsRequest, ListRulesRequest, MonitorInfo, RuleInfo
from askew.v1.rollout_pb2 import COMPANION_ROLE_CANARY, COMPANION_ROLE_SHADOW, CompanionRole

_NOTICEABLE_LAG = 5 * SECOND
_TRIALS = (COMPANION_ROLE_SHADOW, COMPANION_ROLE_CANARY)
_LEFT_OUT = {
    "late": "too late to judge",
    "no_actor": "with no actor",
    "cooled_down": "further matches within `cooldown`",
    "dropped_partials": "partial matches dropped at `max_partials`",
    "evicted_actors": "actors forgotten at `max_actors`",
    "hurried": "judged ahead of the clock at `max_waiting`",
}


def report(link: Connection, services: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the lines to show, and what keeps services from being ready."""
    lines, problems, answered = [], [], set[str]()
    for name in services:
        heading = f"{name:<9}{link.peers[name].address}"
        try:
            details = list(_DETAILS[name](link))
            if name == "modeler" and "ingest" in answered:
                details += _misspelt(link)
        except Unavailable as error:
            lines.append(f"{heading}  down")
            problems.append(str(error))
            continue
        answered.add(name)
        try:
            link.peers[name].require_ready()
            lines.append(f"{heading}  ready")
        except Unavailable as error:
            lines.append(f"{heading}  not ready")
            problems.append(str(error))
        lines += [f"  {detail}" for detail in details]
    return lines, problems


def _ingest(link: Connection) -> Iterator[str]:
    status = link.call("ingest", link.ingest.GetIngestStatus, GetIngestStatusRequest())
    samples = status.compacted_samples + status.recent_samples
    yield f"{counted(status.series_count, 'series')}, {counted(samples, 'sample')}"
    if status.events:
        yield f"Events: {_listed(status.events)}"
    if others := [
        f"{count:,} {outcome.replace('_', ' ')}"
        for outcome, count in sorted(status.rows.items())
        if count and outcome != "stored"
    ]:
        yield f"Rows left out since it started: {', '.join(others)}"
    yield from status.warnings
    yield from kafka_lines(status.kafka)
    yield from replica_lines(status.replicas)


def monitors_of(link: Connection) -> list[MonitorInfo]:
    pages = link.pages("modeler", link.modeler.ListMonitors, ListMonitorsRequest())
    return [monitor for page in pages for monitor in page.monitors]


def _modeler(link: Connection) -> Iterator[str]:
    monitors = monitors_of(link)
    yield from map(_standing, monitors)
    pages = link.pages("modeler", link.modeler.ListRules, ListRulesRequest())
    for rule in (rule for page in pages for rule in page.rules):
        if rule.note or rule.rollout.role in _TRIALS or rule.rollout.HasField("withdrawal"):
            yield _standing(rule)
    if not monitors:
        yield "No monitors. Add them with `askew apply askew.yml`."


def _misspelt(link: Connection) -> list[str]:
    """Look only for monitors that await their first training, which refuses such a label, so that the search ends."""
    return absent_labels(link, (one.spec for one in monitors_of(link) if is_trained(one.spec) and not one.group_count))


def _standing(info: MonitorInfo | RuleInfo) -> str:
    rollout, text = info.rollout, f"version {info.live_version} is live." if info.live_version else "no version."
    if rollout.role in _TRIALS:
        text += f" Version {rollout.companion} is its {word(CompanionRole, rollout.role)}."
    if rollout.HasField("withdrawal"):
        text += f" Version {rollout.withdrawal.version} was withdrawn, because it flooded."
    return f"{info.spec.name}: {text} {info.note}".rstrip()


def _detector(link: Connection) -> Iterator[str]:
    status = link.detector_status()
    lag = time.time_ns() - status.arrival_time.ToNanoseconds()
    if status.problem:
        yield status.problem
    elif status.offset and lag > _NOTICEABLE_LAG:
        yield f"Catching up: {format_duration(lag // SECOND * SECOND)} behind"
    yield from status.warnings
    yield from replica_lines(status.replicas)
    yield from map(monitor_line, status.monitors)
    yield from map(rule_line, status.rules)


def monitor_line(monitor: MonitorStatus) -> str:
    windows = ", ".join(
        f"{count:,} {name.replace('_', ' ')}" for name, count in sorted(monitor.windows.items()) if count
    )
    parts = [
        counted(monitor.group_count, "group"),
        f"windows: {windows or 'none closed'}",
        counted(monitor.open_incidents, "open incident"),
    ]
    parts += [f"{counted(monitor.late_samples, 'sample')} too late to judge"] * bool(monitor.late_samples)
    if monitor.unplaced_samples:
        parts.append(f"{counted(monitor.unplaced_samples, 'sample')} of groups over `max_groups` not judged")
    parts += [f"{counted(monitor.waiting_groups, 'group')} waiting for a driver or an input"] * bool(
        monitor.waiting_groups
    )
    parts += [f"{metric} has stalled" for metric in monitor.stalled_metrics]
    return f"{monitor.name}: {'; '.join(parts + _bad_fields(monitor))}"


def rule_line(rule: RuleStatus, *, live: bool = True) -> str:
    counts = rule.counts
    parts = [counted(counts["events"], "event"), f"{counts['matches']:,} match{'es' * (counts['matches'] != 1)}"]
    if asked := counts["judged"] + counts["unjudged"]:
        parts.append(f"{counts['judged'] / asked:.1%} of {asked:,} had the statistics to be judged")
    parts += [f"{counts[name]:,} {news}" for name, news in _LEFT_OUT.items() if counts[name]]
    parts += _bad_fields(rule)
    if not live:
        return f"{rule.name}: {'; '.join(parts)}"
    parts.append(f"{counted(rule.actors, 'actor')} remembered")
    if rule.warming:
        parts.append("reading history")
    elif rule.waiting_events:
        parts.append(f"{rule.waiting_events:,} waiting for the clock of {rule.slowest_input or 'their stream'}")
    parts += [f"{stream} has stalled" for stream in rule.stalled_streams]
    return f"{rule.name} (rule, version {rule.version}): {'; '.join(parts)}"


def _bad_fields(status: MonitorStatus | RuleStatus) -> list[str]:
    faults = {"missing": status.missing, "mistyped": status.mistyped}
    return [f"{fault}: {_listed(fields)}" for fault, fields in faults.items() if fields]


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


_DETAILS = {"ingest": _ingest, "modeler": _modeler, "detector": _detector, "alerter": alerter_lines}
