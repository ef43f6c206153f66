"""What the client gives back about alerts, as plain Python values."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from askew.client.results import Finding
from askew.data.enums import word
from askew.v1 import alerter_pb2 as pb


@dataclass(frozen=True)
class Delivery:
    """Where one receiver stands with an incident."""

    receiver: str
    # waiting, sent, failed, held or skipped
    state: str
    # How many of the incident's findings it has been told of, counting from the first.
    findings_told: int
    first_sent: datetime | None
    last_sent: datetime | None
    reason: str

    @classmethod
    def decode(cls, message: pb.Delivery) -> Self:
        times = (message.first_sent, message.last_sent)
        first, last = (time.ToDatetime(UTC) if message.findings_told else None for time in times)
        state = word(pb.DeliveryState, message.state)
        return cls(message.receiver, state, message.findings_told, first, last, message.reason)


@dataclass(frozen=True)
class Acknowledgement:
    by: str
    note: str
    time: datetime


@dataclass(frozen=True)
class Alert:
    """An incident, and who was told of it."""

    incident: str
    # firing, acknowledged, resolved or match
    state: str
    findings: list[Finding]
    acknowledgement: Acknowledgement | None
    deliveries: list[Delivery]
    # Why there are no deliveries.
    unrouted: str

    @classmethod
    def decode(cls, message: pb.Alert) -> Self:
        record, taken = message.record, message.record.acknowledgement
        return cls(
            incident=message.incident,
            state=word(pb.AlertState, message.state),
            findings=[Finding.decode(finding) for finding in record.findings],
            acknowledgement=Acknowledgement(taken.by, taken.note, taken.time.ToDatetime(UTC))
            if taken.ListFields()
            else None,
            deliveries=[Delivery.decode(delivery) for delivery in message.deliveries],
            unrouted=message.unrouted,
        )


@dataclass(frozen=True)
class FailedMessage:
    """A digest, or an email to one recipient, that was given up on."""

    receiver: str
    recipient: str
    title: str
    created: datetime
    reason: str

    @classmethod
    def decode(cls, message: pb.FailedMessage) -> Self:
        return cls(
            message.receiver, message.recipient, message.title, message.create_time.ToDatetime(UTC), message.reason
        )


@dataclass(frozen=True)
class Silence:
    id: str
    names: list[str]
    labels: dict[str, str]
    start: datetime
    end: datetime
    by: str
    note: str
    # From `silence`: how many open incidents it picked.
    open_incidents: int | None = None

    @classmethod
    def decode(cls, message: pb.Silence, open_incidents: int | None = None) -> Self:
        names, labels = list(message.match.names), dict(sorted(message.match.labels.items()))
        start, end = message.start.ToDatetime(UTC), message.end.ToDatetime(UTC)
        return cls(message.id, names, labels, start, end, message.by, message.note, open_incidents)
