"""The rows of specs, versions, rollouts and history, within one transaction."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from askew.data.time import stamp
from askew.errors import InvalidInput, NotFound, suggest
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import VersionInfo
from askew.v1.rollout_pb2 import Change, ChangeKind, Rollout
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.schema import CHANGES, MONITORS, PIECES, ROLLOUTS, VERSIONS

# The actor of what the services do by themselves.
ASKEW = "askew"
IN_FORCE = (pb.VERSION_STATE_PENDING, pb.VERSION_STATE_LIVE)
ON_TRIAL = (pb.VERSION_STATE_SHADOW, pb.VERSION_STATE_CANARY)

_PIECE_BYTES = 1 << 20
_LONGEST_ACTOR = 200


class Records:
    def __init__(self, connection: sa.Connection, now: int) -> None:
        self._connection, self.now = connection, now

    def specs(self) -> dict[str, MonitorSpec]:
        rows = self._connection.execute(MONITORS.select().order_by(MONITORS.c.name))
        return {row.name: MonitorSpec.FromString(row.spec) for row in rows}

    def spec(self, name: str) -> MonitorSpec:
        specs = self.specs()
        if name in specs:
            return specs[name]
        if name in self.rules():
            raise NotFound(f"{name} is a rule, not a monitor. A rule changes only through `askew apply`.")
        hint = suggest(name, specs) if specs else "Add it to askew.yml and run `askew apply`."
        raise NotFound(f"There is no monitor {name!r}. {hint}")

    def replace_specs(self, specs: list[MonitorSpec]) -> None:
        self._connection.execute(MONITORS.delete())
        for spec in specs:
            self._connection.execute(MONITORS.insert(), {"name": spec.name, "spec": spec.SerializeToString()})

    def rules(self) -> dict[str, RuleSpec]:
        """A rule's spec is kept only in its versions."""
        return {info.monitor: info.rule for info in self.in_state(*IN_FORCE) if info.HasField("rule")}

    def versions(self, monitor: str, after: int = 0, most: int | None = None) -> list[VersionInfo]:
        return self._versions((VERSIONS.c.monitor == monitor) & (VERSIONS.c.version > after), most)

    def version(self, monitor: str, number: int) -> VersionInfo:
        found = self._versions((VERSIONS.c.monitor == monitor) & (VERSIONS.c.version == number))
        if not found:
            raise NotFound(f"{monitor!r} has no version {number}. `askew models list {monitor}` shows those it has.")
        return found[0]

    def fitted_version(self, monitor: str, number: int) -> VersionInfo:
        if (info := self.version(monitor, number)).HasField("rule"):
            raise InvalidInput(f"Version {number} of {monitor} is a rule, and no more than its part of askew.yml.")
        return info

    def in_state(self, *states: int) -> list[VersionInfo]:
        return self._versions(VERSIONS.c.state.in_(states))

    def pieces(self, monitor: str, number: int) -> Iterator[bytes]:
        query = sa.select(PIECES.c.data).filter_by(monitor=monitor, version=number).order_by(PIECES.c.position)
        return iter(self._connection.scalars(query))

    def add_version(self, info: VersionInfo, data: bytes = b"") -> None:
        """Give it the next number, and the time."""
        last = self._connection.scalar(sa.select(sa.func.max(VERSIONS.c.version)).filter_by(monitor=info.monitor))
        info.MergeFrom(VersionInfo(version=(last or 0) + 1, create_time=stamp(self.now)))
        key = {"monitor": info.monitor, "version": info.version}
        row = {"state": info.state, "refusal": "", "info": info.SerializeToString()}
        self._connection.execute(VERSIONS.insert(), key | row)
        for position, first in enumerate(range(0, len(data), _PIECE_BYTES)):
            piece = {"position": position, "data": data[first : first + _PIECE_BYTES]}
            self._connection.execute(PIECES.insert(), key | piece)

    def remove_version(self, monitor: str, number: int) -> None:
        for table in (VERSIONS, PIECES):
            self._connection.execute(table.delete().filter_by(monitor=monitor, version=number))

    def set_state(self, monitor: str, number: int, state: int, refusal: str = "") -> None:
        itself = VERSIONS.update().filter_by(monitor=monitor, version=number)
        self._connection.execute(itself.values(state=state, refusal=refusal))

    def move_all(self, monitor: str, states: tuple[int, ...], to: int) -> None:
        those = VERSIONS.update().where(VERSIONS.c.monitor == monitor, VERSIONS.c.state.in_(states))
        self._connection.execute(those.values(state=to))

    def rollouts(self) -> dict[str, Rollout]:
        return {row.monitor: Rollout.FromString(row.data) for row in self._connection.execute(ROLLOUTS.select())}

    def rollout(self, monitor: str) -> Rollout:
        data = self._connection.scalar(sa.select(ROLLOUTS.c.data).filter_by(monitor=monitor))
        return Rollout.FromString(data) if data else Rollout(monitor=monitor)

    def save_rollout(self, rollout: Rollout) -> None:
        self.remove_rollout(rollout.monitor)
        self._connection.execute(ROLLOUTS.insert(), {"monitor": rollout.monitor, "data": rollout.SerializeToString()})

    def remove_rollout(self, monitor: str) -> None:
        self._connection.execute(ROLLOUTS.delete().filter_by(monitor=monitor))

    def note(
        self, monitor: str, actor: str, kind: ChangeKind.ValueType, version: int, detail: str, request_id: str = ""
    ) -> None:
        """Add to the history."""
        change = Change(time=stamp(self.now), actor=actor[:_LONGEST_ACTOR], kind=kind, version=version, detail=detail)
        row = {"monitor": monitor, "request_id": request_id, "data": change.SerializeToString()}
        self._connection.execute(CHANGES.insert(), row)

    def has_noted(self, monitor: str, request_id: str) -> bool:
        query = CHANGES.select().filter_by(monitor=monitor, request_id=request_id)
        return bool(request_id) and self._connection.execute(query).first() is not None

    def changes(self, monitor: str, after: int, most: int) -> dict[int, Change]:
        query = CHANGES.select().where(CHANGES.c.monitor == monitor, CHANGES.c.id > after).order_by(CHANGES.c.id)
        return {row.id: Change.FromString(row.data) for row in self._connection.execute(query.limit(most))}

    def _versions(self, condition: Any, most: int | None = None) -> list[VersionInfo]:
        query, found = VERSIONS.select().where(condition).order_by(VERSIONS.c.version).limit(most), []
        for row in self._connection.execute(query):
            found.append(VersionInfo.FromString(row.info))
            found[-1].state, found[-1].refusal = row.state, row.refusal
        return found
