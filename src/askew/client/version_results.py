"""What the client gives back about versions and their rollouts."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from askew.data.enums import word, words
from askew.data.time import NEVER, format_duration, to_datetime
from askew.v1 import modeler_pb2, rollout_pb2


@dataclass(frozen=True)
class Version:
    monitor: str
    version: int
    state: str
    summary: str
    groups: int
    created: datetime
    trained_from: datetime
    trained_until: datetime
    sha256: str
    refusal: str
    libraries: dict[str, str]
    # The keys of askew.yml, with the defaults filled in.
    spec: dict[str, Any]

    @classmethod
    def decode(cls, message: modeler_pb2.VersionInfo) -> Self:
        times = (message.create_time, message.trained_from, message.trained_until)
        created, trained_from, trained_until = (to_datetime(time.ToNanoseconds()) for time in times)
        return cls(
            monitor=message.monitor,
            version=message.version,
            state=word(modeler_pb2.VersionState, message.state),
            summary=message.summary,
            groups=message.group_count,
            created=created,
            trained_from=trained_from,
            trained_until=trained_until,
            sha256=message.sha256,
            refusal=message.refusal,
            libraries=dict(sorted(message.libraries.items())),
            spec=_keys_of(message.rule if message.HasField("rule") else message.spec),
        )


@dataclass(frozen=True)
class Rollout:
    """Where a monitor's versions stand."""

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

    @classmethod
    def decode(cls, message: rollout_pb2.Rollout) -> Self:
        return cls(
            monitor=message.monitor,
            version=message.version,
            earlier=list(reversed(message.earlier)),
            companion=message.companion or None,
            role=word(rollout_pb2.CompanionRole, message.role) or None,
            share=message.share or None,
            warm_until=to_datetime(message.warm_until.ToNanoseconds()) if message.HasField("warm_until") else None,
            held_until=to_datetime(message.held_until.ToNanoseconds()) if message.HasField("held_until") else None,
            pending=message.pending,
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
        time, kind = to_datetime(message.time.ToNanoseconds()), word(rollout_pb2.ChangeKind, message.kind)
        return cls(time, message.actor, kind, message.version or None, message.detail)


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
