"""What the client gives back, as plain Python values."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from askew.data.enums import word
from askew.data.time import iso_text
from askew.v1 import feedback_pb2, finding_pb2, ingest_pb2, match_pb2, spec_pb2


class RefusedRowsWarning(UserWarning):
    """Some rows of a write were refused. The others are stored."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    message: str
    rows: list[int]  # positions in the frame, from 0


@dataclass
class WriteResult:
    stored: int = 0
    repeated: int = 0
    refusals: list[Refusal] = field(default_factory=list)

    @property
    def refused(self) -> int:
        return sum(len(refusal.rows) for refusal in self.refusals)

    def add(self, reply: ingest_pb2.WriteSamplesResponse | ingest_pb2.WriteEventsResponse, rows: Any) -> None:
        """Take in the reply to one request, whose rows were at these positions (an array) in the frame."""
        self.stored += reply.stored
        self.repeated += reply.repeated
        for refusal in reply.refusals:
            if not (same := [one for one in self.refusals if one.message == refusal.message]):
                same = [Refusal(word(ingest_pb2.RefusalReason, refusal.reason), refusal.message, [])]
                self.refusals += same
            same[0].rows.extend(rows[list(refusal.rows)].tolist())
            same[0].rows.sort()

    def explain_refusals(self) -> str:
        """Give a line for each reason."""
        lines = []
        for refusal in self.refusals:
            listed = ", ".join(map(str, refusal.rows[:5]))
            more = f" and {len(refusal.rows) - 5:,} more" if len(refusal.rows) > 5 else ""
            lines.append(f"Refused row{'s' * (len(refusal.rows) > 1)} {listed}{more}: {refusal.message}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Part:
    name: str
    contribution: float
    driver_value: float | None
    lag: timedelta | None


@dataclass(frozen=True)
class Contributor:
    metric: str
    value: float
    usual: float
    share: float


@dataclass(frozen=True)
class Judgement:
    """A model's view of one window. The fields about its value are None if there was none."""

    expected: float
    lower_bound: float
    upper_bound: float
    value: float | None
    score: float | None
    anomaly_probability: float | None
    is_anomaly: bool | None
    model: str
    version: int
    parts: list[Part]
    missing_drivers: list[str]
    pattern: str
    # Of several metrics: those behind their distance.
    contributors: list[Contributor]

    @classmethod
    def decode(cls, message: finding_pb2.Judgement, version: int) -> Self:
        judged = message.HasField("value")
        return cls(
            expected=message.expected,
            lower_bound=message.lower_bound,
            upper_bound=message.upper_bound,
            value=message.value if judged else None,
            score=message.score if judged else None,
            anomaly_probability=message.anomaly_probability if judged else None,
            is_anomaly=message.is_anomaly if judged else None,
            model=word(spec_pb2.ModelKind, message.model),
            version=version,
            parts=[
                Part(part.name, part.contribution, part.driver_value, part.lag.ToTimedelta())
                if part.HasField("driver_value")
                else Part(part.name, part.contribution, None, None)
                for part in message.parts
            ],
            missing_drivers=list(message.missing_drivers),
            pattern=message.pattern,
            contributors=[Contributor(one.metric, one.value, one.usual, one.share) for one in message.contributors],
        )


@dataclass(frozen=True)
class MatchedEvent:
    step: str
    stream: str
    time: datetime
    fields: dict[str, str]
    stats: dict[str, float]

    @classmethod
    def decode(cls, message: match_pb2.MatchedEvent) -> Self:
        fields, stats = dict(sorted(message.fields.items())), dict(sorted(message.stats.items()))
        return cls(message.step, message.stream, message.time.ToDatetime(UTC), fields, stats)


@dataclass(frozen=True)
class Mover:
    labels: dict[str, str]
    move: float


@dataclass(frozen=True)
class RelatedIncident:
    incident: str
    metric: str
    labels: dict[str, str]
    earlier_by: timedelta


@dataclass(frozen=True)
class Crossing:
    time: datetime
    forecast: float


@dataclass(frozen=True)
class Finding:
    id: str
    kind: str
    name: str
    labels: dict[str, str]
    start: datetime
    time: datetime
    version: int
    summary: str
    severity: str
    cause: str
    metric: str
    incident: str
    judgement: Judgement | None
    # Of a match: the events that made it.
    events: list[MatchedEvent] | None = None
    # Leads: the group's series that moved most, and incidents that began just before.
    movers: list[Mover] | None = None
    related: list[RelatedIncident] | None = None
    # Of a forecast: when the limit will be crossed.
    crossing: Crossing | None = None
    # From `watch_findings`: pass it as `after` to go on behind this finding.
    cursor: str | None = None

    @classmethod
    def decode(cls, message: finding_pb2.Finding, cursor: str | None = None) -> Self:
        return cls(
            id=message.id,
            kind=word(finding_pb2.FindingKind, message.kind),
            name=message.name,
            labels=dict(sorted(message.labels.items())),
            start=message.start.ToDatetime(UTC),
            time=message.time.ToDatetime(UTC),
            version=message.version,
            summary=message.summary,
            severity=word(spec_pb2.Severity, message.severity),
            cause=word(finding_pb2.Cause, message.cause),
            metric=message.metric,
            incident=message.incident,
            judgement=Judgement.decode(message.judgement, message.version) if message.HasField("judgement") else None,
            events=[MatchedEvent.decode(event) for event in message.match.events] or None,
            movers=[Mover(dict(sorted(one.labels.items())), one.move) for one in message.movers] or None,
            related=[
                RelatedIncident(
                    one.incident, one.metric, dict(sorted(one.labels.items())), one.earlier_by.ToTimedelta()
                )
                for one in message.related
            ]
            or None,
            crossing=Crossing(message.crossing.time.ToDatetime(UTC), message.crossing.forecast)
            if message.HasField("crossing")
            else None,
            cursor=cursor,
        )


@dataclass(frozen=True)
class Feedback:
    id: int
    monitor: str
    kind: str
    labels: dict[str, str]
    start: datetime
    end: datetime
    incident: str
    note: str

    @classmethod
    def decode(cls, message: feedback_pb2.Feedback) -> Self:
        start, end = (time.ToDatetime(UTC) for time in (message.start, message.end))
        kind = word(feedback_pb2.FeedbackKind, message.kind)
        return cls(message.id, message.monitor, kind, dict(message.labels), start, end, message.incident, message.note)


def to_json(result: Any) -> str:
    """Write a result on one line, without the fields that are None or NaN. Durations are in seconds."""

    def plain(value: datetime | timedelta) -> str | float:
        return value.total_seconds() if isinstance(value, timedelta) else iso_text(value)

    def known(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in items if value is not None and value == value}

    return json.dumps(asdict(result, dict_factory=known), default=plain)
