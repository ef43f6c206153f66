"""What the client gives back about versions and their rollouts."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from askew.data.enums import word, words
from askew.data.time import NEVER, format_duration
from askew.v1 import modeler_pb2, rollout_pb2


@dataclass(frozen=True)
class Accuracy:
    """How a version's incidents meet those that people have marked real or false."""

    marked_real: int
    marked_false: int
    found_real: int
    found_false: int
    precision: float | None
    recall: float | None

    @classmethod
    def of(cls, holder: Any, field: str) -> Self | None:
        if not holder.HasField(field):
            return None
        message = getattr(holder, field)
        counts = (message.marked_real, message.marked_false, message.found_real, message.found_false)
        precision, recall = (
            getattr(message, key) if message.HasField(key) else None for key in ("precision", "recall")
        )
        return cls(*counts, precision, recall)


@dataclass(frozen=True)
class Verdict:
    """How a version fared against `baseline` on the same data. For a rule, the counts are of events and matches."""

    version: int
    baseline: int
    stage: str
    outcome: str
    reason: str
    time: datetime
    since: datetime | None
    until: datetime | None
    windows: int
    incidents: int
    baseline_incidents: int
    # The false alarms that `false_alarm_every` allows for, and the incidents that the baseline had no inkling of.
    expected_incidents: float
    unexplained: int
    accuracy: Accuracy | None
    baseline_accuracy: Accuracy | None
    # Findings that nobody is told were kept only up to here.
    recorded_until: datetime | None

    @classmethod
    def decode(cls, message: rollout_pb2.Verdict) -> Self:
        evidence = message.evidence
        return cls(
            version=message.version,
            baseline=message.baseline,
            stage=word(rollout_pb2.Stage, message.stage),
            outcome=word(rollout_pb2.Outcome, message.outcome),
            reason=message.reason,
            time=message.time.ToDatetime(UTC),
            since=_time_in(evidence, "since"),
            until=_time_in(evidence, "until"),
            windows=evidence.windows,
            incidents=evidence.tried_incidents,
            baseline_incidents=evidence.baseline_incidents,
            expected_incidents=message.expected_incidents,
            unexplained=evidence.unexplained,
            accuracy=Accuracy.of(message, "tried_accuracy"),
            baseline_accuracy=Accuracy.of(message, "baseline_accuracy"),
            recorded_until=_time_in(evidence, "recorded_until"),
        )


@dataclass(frozen=True)
class Version:
    monitor: str
    version: int
    state: str
    is_rule: bool
    summary: str
    groups: int
    created: datetime
    trained_from: datetime
    trained_until: datetime
    sha256: str
    refusal: str
    libraries: dict[str, str]
    # `median_error` and `p90_error`, over the groups, on held-out time.
    validation: dict[str, float]
    # The keys of askew.yml, with the defaults filled in.
    spec: dict[str, Any]
    verdicts: list[Verdict]

    @classmethod
    def decode(cls, message: modeler_pb2.VersionInfo) -> Self:
        times = (message.create_time, message.trained_from, message.trained_until)
        created, trained_from, trained_until = (time.ToDatetime(UTC) for time in times)
        return cls(
            monitor=message.monitor,
            version=message.version,
            state=word(modeler_pb2.VersionState, message.state),
            is_rule=message.HasField("rule"),
            summary=message.summary,
            groups=message.group_count,
            created=created,
            trained_from=trained_from,
            trained_until=trained_until,
            sha256=message.sha256,
            refusal=message.refusal,
            libraries=dict(sorted(message.libraries.items())),
            validation=dict(sorted(message.validation.items())),
            spec=_keys_of(message.rule if message.HasField("rule") else message.spec),
            verdicts=[Verdict.decode(one) for one in message.verdicts],
        )


@dataclass(frozen=True)
class Rollout:
    """Where a monitor's or rule's versions stand."""

    monitor: str
    version: int
    # Those that rollbacks would bring back, last first.
    earlier: list[int]
    # The version that runs beside it, as a `shadow`, `canary` or `standby`.
    companion: int | None
    role: str | None
    share: float | None
    warm_until: datetime | None
    held_until: datetime | None
    # The detector has not followed yet.
    pending: bool
    # A flood would end the canary, or bring back the standby.
    guarded: bool
    # The scheduled version that is on its way into force, and when it stops waiting for evidence.
    candidate: int | None
    decide_time: datetime | None
    # Of the version on trial or on its way, or else of the last that failed, or of the one in force.
    verdicts: list[Verdict]
    # Why a version was withdrawn for a flood, until the next step.
    withdrawal: Verdict | None

    @classmethod
    def decode(cls, message: rollout_pb2.Rollout) -> Self:
        return cls(
            monitor=message.monitor,
            version=message.version,
            earlier=list(reversed(message.earlier)),
            companion=message.companion or None,
            role=word(rollout_pb2.CompanionRole, message.role) or None,
            share=message.share or None,
            warm_until=_time_in(message, "warm_until"),
            held_until=_time_in(message, "held_until"),
            pending=message.pending,
            guarded=message.guarded,
            candidate=message.candidate or None,
            decide_time=_time_in(message, "decide_time"),
            verdicts=[Verdict.decode(one) for one in message.verdicts],
            withdrawal=Verdict.decode(message.withdrawal) if message.HasField("withdrawal") else None,
        )


@dataclass(frozen=True)
class Job:
    id: int
    monitor: str
    state: str
    cause: str
    actor: str
    groups_done: int
    groups_total: int
    created: datetime
    started: datetime | None
    ended: datetime | None
    version: int | None
    error: str
    cancelled_by: str

    @classmethod
    def decode(cls, message: modeler_pb2.Job) -> Self:
        return cls(
            id=message.id,
            monitor=message.monitor,
            state=word(modeler_pb2.JobState, message.state),
            cause=word(modeler_pb2.JobCause, message.cause),
            actor=message.actor,
            groups_done=message.groups_done,
            groups_total=message.groups_total,
            created=message.create_time.ToDatetime(UTC),
            started=_time_in(message, "start_time"),
            ended=_time_in(message, "end_time"),
            version=message.version or None,
            error=message.error,
            cancelled_by=message.cancelled_by,
        )


@dataclass(frozen=True)
class Change:
    time: datetime
    actor: str
    kind: str
    version: int | None
    detail: str

    @classmethod
    def decode(cls, message: rollout_pb2.Change) -> Self:
        time, kind = message.time.ToDatetime(UTC), word(rollout_pb2.ChangeKind, message.kind)
        return cls(time, message.actor, kind, message.version or None, message.detail)


def _time_in(message: Message, field: str) -> datetime | None:
    time: Timestamp = getattr(message, field)
    return time.ToDatetime(UTC) if message.HasField(field) else None


def _keys_of(message: Message) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            keys[field.name] = {name: _as_written(entry, value[name]) for name in sorted(value)}
        elif field.is_repeated:
            keys[field.name] = [_as_written(field, item) for item in value]
        else:
            keys[field.name] = _as_written(field, value)
    return keys


def _as_written(field: FieldDescriptor, value: Any) -> Any:
    if isinstance(value, Duration):
        return "never" if value.ToNanoseconds() >= NEVER else format_duration(value.ToNanoseconds())
    if isinstance(value, Message):
        return _keys_of(value)
    return words(field.enum_type).get(value, value) if field.enum_type else value
