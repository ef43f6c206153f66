"""Sets the incidents of a version on trial beside those of the live one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self

from askew.client.results import Finding
from askew.client.version_results import Accuracy, Rollout, Verdict
from askew.v1.modeler_pb2 import BacktestResponse


@dataclass(frozen=True)
class Incident:
    labels: dict[str, str]
    start: datetime
    # None while it is open.
    end: datetime | None
    severity: str
    summary: str
    is_match: bool = False

    def overlaps(self, other: Self) -> bool:
        # A rule's match may take no time at all.
        if self.start == other.start or (self.end is not None and self.end == other.end):
            return True
        return (self.end is None or other.start < self.end) and (other.end is None or self.start < other.end)


@dataclass(frozen=True)
class Comparison:
    """Two incidents are the same if they are of one group and overlap in time."""

    monitor: str
    version: int
    # The start of the first window that both judged. None until there is one.
    since: datetime | None
    # Opened by the version on trial alone, by the live one alone, and by both.
    gained: list[Incident]
    lost: list[Incident]
    same: list[Incident]
    verdict: Verdict | None


@dataclass(frozen=True)
class Backtest:
    """The incidents are as in a Comparison. With no baseline, all are gained."""

    monitor: str
    since: datetime
    until: datetime
    # What judged the windows, for people, and how many incidents it opens in a week.
    tried: str
    weekly: float
    baseline: str | None
    baseline_weekly: float | None
    gained: list[Incident]
    lost: list[Incident]
    same: list[Incident]
    # None unless people have marked incidents of the span.
    accuracy: Accuracy | None
    baseline_accuracy: Accuracy | None

    @classmethod
    def decode(cls, monitor: str, replies: list[BacktestResponse]) -> Self:
        since, until = (time.ToDatetime(UTC) for time in (replies[0].since, replies[0].until))
        sides = [[reply for reply in replies if reply.is_baseline == is_baseline] for is_baseline in (False, True)]
        ours, theirs = (_incidents([Finding.decode(one) for reply in side for one in reply.findings]) for side in sides)
        (gained, same), (lost, kept) = _split(ours, theirs, since), _split(theirs, ours, since)
        weeks = (until - since) / timedelta(weeks=1)
        return cls(
            monitor=monitor,
            since=since,
            until=until,
            tried=replies[0].judged_by,
            weekly=len(gained + same) / weeks,
            baseline=sides[1][0].judged_by if sides[1] else None,
            baseline_weekly=len(lost + kept) / weeks if sides[1] else None,
            gained=gained,
            lost=lost,
            same=same,
            accuracy=Accuracy.of(sides[0][-1], "accuracy"),
            baseline_accuracy=Accuracy.of(sides[1][-1], "accuracy") if sides[1] else None,
        )


@dataclass(frozen=True)
class Preview:
    """What applying a file would do."""

    changes: dict[str, list[str]]
    # Of the monitors and rules that are added or changed. Those that could not be backtested have a reason instead.
    backtests: list[Backtest]
    untested: dict[str, str]


@dataclass(frozen=True)
class Shadows:
    """What trying a file's changes has started."""

    started: list[Rollout]
    # Why each of the other changes was left out.
    skipped: dict[str, str]


def compare(
    monitor: str,
    version: int,
    since: datetime,
    heard: Iterable[Finding],
    unheard: Iterable[Finding],
    verdict: Verdict | None,
) -> Comparison:
    """`heard` are all the monitor's findings, and `unheard` those of this trial that nobody was told."""
    on_trial: list[Finding] = []
    live: list[Finding] = []
    until = verdict.recorded_until if verdict else None
    for finding in sorted((*heard, *unheard), key=lambda one: one.time):
        if finding.cause in ("anomaly", "rule") and (until is None or finding.time <= until):
            # Both sides start from the incidents that were open.
            shared = finding.time <= since
            for side in (on_trial, live) if shared else (on_trial if finding.version == version else live,):
                side.append(finding)
    ours, theirs = _incidents(on_trial), _incidents(live)
    gained, same = _split(ours, theirs, since)
    return Comparison(monitor, version, since, gained, _split(theirs, ours, since)[0], same, verdict)


def _incidents(findings: list[Finding]) -> list[Incident]:
    incidents: dict[str, Incident] = {}
    for one in findings:
        first = Incident(one.labels, one.start, None, one.severity, one.summary, one.kind == "match")
        known = incidents.get(one.incident, first)
        incidents[one.incident] = replace(
            known, severity=one.severity, end=one.time if one.kind in ("resolved", "match") else None
        )
    return list(incidents.values())


def _split(own: list[Incident], others: list[Incident], since: datetime) -> tuple[list[Incident], list[Incident]]:
    """Part the incidents that began in the trial into those that the other side lacks, and those that it has."""
    by_group = defaultdict(list)
    for other in others:
        by_group[frozenset(other.labels.items())].append(other)
    alone: list[Incident] = []
    shared: list[Incident] = []
    for one in own:
        # A match is news only once it is complete.
        if one.start >= since or (one.is_match and one.end and one.end > since):
            (shared if any(map(one.overlaps, by_group[frozenset(one.labels.items())])) else alone).append(one)
    return alone, shared
