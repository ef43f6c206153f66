"""The rows of specs, versions, rollouts, verdicts and history, within one transaction."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from askew.data.time import stamp
from askew.errors import NotFound, suggest
from askew.runtime.transfers import pieces_of
from askew.v1 import modeler_pb2 as pb
from askew.v1.modeler_pb2 import VersionInfo
from askew.v1.rollout_pb2 import Change, ChangeKind, Rollout, Verdict
from askew.v1.rule_pb2 import RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.schema import CHANGES, MONITORS, PIECES, ROLLOUTS, RULES, VERDICTS, VERSIONS

# The actor of what the services do by themselves.
ASKEW = "askew"
IN_FORCE = (pb.VERSION_STATE_PENDING, pb.VERSION_STATE_LIVE)
ON_TRIAL = (pb.VERSION_STATE_SHADOW, pb.VERSION_STATE_CANARY)

LONGEST_ACTOR = 200
KEPT_CHANGES = 2000
# PostgreSQL refuses to compare the column with a larger one.
_HIGHEST_NUMBER = 2**31 - 1

# These run for each companion at each of the detector's reports, and take longer to build than to run.
_NAME, _NUMBER = sa.bindparam("name", type_=sa.Text), sa.bindparam("number", type_=sa.Integer)
_SPEC = sa.select(MONITORS.c.spec).where(MONITORS.c.name == _NAME)
_VERSION = VERSIONS.select().where(VERSIONS.c.monitor == _NAME, VERSIONS.c.version == _NUMBER)
_OWN_VERDICTS = VERDICTS.c.monitor == _NAME, VERDICTS.c.version == _NUMBER
_VERDICTS = sa.select(VERDICTS.c.data).where(*_OWN_VERDICTS).order_by(VERDICTS.c.stage)
_RENEW_VERDICT = VERDICTS.update().where(*_OWN_VERDICTS, VERDICTS.c.stage == sa.bindparam("of_stage"))
_NEWEST_CHANGES = sa.select(CHANGES.c.id).where(CHANGES.c.monitor == _NAME).order_by(CHANGES.c.id.desc())
_DROP_OLD_CHANGES = CHANGES.delete().where(
    CHANGES.c.monitor == _NAME,
    CHANGES.c.id
    <= _NEWEST_CHANGES.offset(sa.bindparam("kept", type_=sa.Integer)).limit(1).correlate(None).scalar_subquery(),
)


class Records:
    def __init__(self, connection: sa.Connection, now: int) -> None:
        self.connection, self.now = connection, now

    def specs(self) -> dict[str, MonitorSpec]:
        rows = self.connection.execute(MONITORS.select().order_by(MONITORS.c.name))
        return {row.name: MonitorSpec.FromString(row.spec) for row in rows}

    def rules(self) -> dict[str, RuleSpec]:
        rows = self.connection.execute(RULES.select().order_by(RULES.c.name))
        return {row.name: RuleSpec.FromString(row.spec) for row in rows}

    def find_spec(self, name: str) -> MonitorSpec | None:
        data = self.connection.scalar(_SPEC, {"name": name})
        return MonitorSpec.FromString(data) if data else None

    def applied(self, name: str) -> MonitorSpec | RuleSpec:
        if spec := self.find_spec(name):
            return spec
        if data := self.connection.scalar(sa.select(RULES.c.spec).filter_by(name=name)):
            return RuleSpec.FromString(data)
        names = [*self.specs(), *(rules := self.rules())]
        hint = suggest(name, names) if names else "Add it to askew.yml and run `askew apply`."
        raise NotFound(f"There is no monitor {'or rule ' * bool(rules)}{name!r}. {hint}")

    def spec(self, name: str) -> MonitorSpec:
        if isinstance(spec := self.applied(name), RuleSpec):
            raise NotFound(f"{name} is a rule, not a monitor. `askew apply --shadow` makes a version of it to try.")
        return spec

    def is_rule(self, name: str) -> bool:
        return isinstance(self.applied(name), RuleSpec)

    def replace_specs(self, monitors: list[MonitorSpec], rules: list[RuleSpec]) -> None:
        for table, specs in ((MONITORS, monitors), (RULES, rules)):
            self.connection.execute(table.delete())
            if rows := [{"name": spec.name, "spec": spec.SerializeToString()} for spec in specs]:
                self.connection.execute(table.insert(), rows)

    def rules_in_force(self) -> dict[str, RuleSpec]:
        chosen = self.in_state(pb.VERSION_STATE_LIVE) + self.in_state(pb.VERSION_STATE_PENDING)
        return {info.monitor: info.rule for info in chosen if info.HasField("rule")}

    def versions(self, monitor: str, after: int = 0, most: int | None = None) -> list[VersionInfo]:
        return self._versions(
            (VERSIONS.c.monitor == monitor) & (VERSIONS.c.version > min(after, _HIGHEST_NUMBER)), most
        )

    def version(self, monitor: str, number: int) -> VersionInfo:
        row = self.connection.execute(_VERSION, {"name": monitor, "number": min(number, _HIGHEST_NUMBER)}).first()
        if row is None:
            raise NotFound(f"{monitor!r} has no version {number}. `askew models list {monitor}` shows those it has.")
        return _info_of(row)

    def live(self, monitor: str) -> VersionInfo | None:
        found = self._versions((VERSIONS.c.monitor == monitor) & (VERSIONS.c.state == pb.VERSION_STATE_LIVE))
        return found[0] if found else None

    def in_state(self, *states: int) -> list[VersionInfo]:
        return self._versions(VERSIONS.c.state.in_(states))

    def pieces(self, monitor: str, number: int) -> Iterator[bytes]:
        query = sa.select(PIECES.c.data).filter_by(monitor=monitor, version=number).order_by(PIECES.c.position)
        return iter(self.connection.scalars(query))

    def add_version(self, info: VersionInfo, data: bytes = b"") -> None:
        """Give it the next number, and the time."""
        last = self.connection.scalar(sa.select(sa.func.max(VERSIONS.c.version)).filter_by(monitor=info.monitor))
        info.MergeFrom(VersionInfo(version=(last or 0) + 1, create_time=stamp(self.now)))
        key = {"monitor": info.monitor, "version": info.version}
        row = {"state": info.state, "refusal": "", "info": info.SerializeToString()}
        self.connection.execute(VERSIONS.insert(), key | row)
        for position, piece in enumerate(pieces_of(data)):
            self.connection.execute(PIECES.insert(), key | {"position": position, "data": piece})

    def remove_version(self, monitor: str, number: int) -> None:
        for table in (VERSIONS, PIECES, VERDICTS):
            self.connection.execute(table.delete().filter_by(monitor=monitor, version=number))

    def set_state(self, monitor: str, number: int, state: int, refusal: str = "") -> None:
        itself = VERSIONS.update().filter_by(monitor=monitor, version=number)
        self.connection.execute(itself.values(state=state, refusal=refusal))

    def move_all(self, monitor: str, states: tuple[int, ...], to: int) -> None:
        those = VERSIONS.update().where(VERSIONS.c.monitor == monitor, VERSIONS.c.state.in_(states))
        self.connection.execute(those.values(state=to))

    def rollouts(self) -> dict[str, Rollout]:
        return {row.monitor: Rollout.FromString(row.data) for row in self.connection.execute(ROLLOUTS.select())}

    def rollout(self, monitor: str) -> Rollout:
        data = self.connection.scalar(sa.select(ROLLOUTS.c.data).filter_by(monitor=monitor))
        return Rollout.FromString(data) if data else Rollout(monitor=monitor)

    def save_rollout(self, rollout: Rollout) -> None:
        self.remove_rollout(rollout.monitor)
        self.connection.execute(ROLLOUTS.insert(), {"monitor": rollout.monitor, "data": rollout.SerializeToString()})

    def remove_rollout(self, monitor: str) -> None:
        self.connection.execute(ROLLOUTS.delete().filter_by(monitor=monitor))

    def verdicts(self, monitor: str, number: int) -> list[Verdict]:
        found = self.connection.scalars(_VERDICTS, {"name": monitor, "number": number})
        return [Verdict.FromString(data) for data in found]

    def verdict(self, monitor: str, number: int, stage: int) -> Verdict | None:
        return next((one for one in self.verdicts(monitor, number) if one.stage == stage), None)

    def save_verdict(self, monitor: str, verdict: Verdict) -> None:
        """Give it the time."""
        verdict.time.CopyFrom(stamp(self.now))
        number, stage, row = verdict.version, verdict.stage, {"data": verdict.SerializeToString()}
        own = {"name": monitor, "number": number, "of_stage": stage}
        if not self.connection.execute(_RENEW_VERDICT, row | own).rowcount:
            self.connection.execute(VERDICTS.insert(), row | {"monitor": monitor, "version": number, "stage": stage})

    def note(
        self, monitor: str, actor: str, kind: ChangeKind.ValueType, version: int, detail: str, request_id: str = ""
    ) -> None:
        """Add to the history, which keeps each name's newest changes."""
        change = Change(time=stamp(self.now), actor=actor[:LONGEST_ACTOR], kind=kind, version=version, detail=detail)
        row = {"monitor": monitor, "request_id": request_id, "data": change.SerializeToString()}
        self.connection.execute(CHANGES.insert(), row)
        self.connection.execute(_DROP_OLD_CHANGES, {"name": monitor, "kept": KEPT_CHANGES})

    def has_noted(self, monitor: str, request_id: str) -> bool:
        query = CHANGES.select().filter_by(monitor=monitor, request_id=request_id)
        return bool(request_id) and self.connection.execute(query).first() is not None

    def changes(self, monitor: str, after: int, most: int) -> dict[int, Change]:
        query = CHANGES.select().where(CHANGES.c.monitor == monitor, CHANGES.c.id > after).order_by(CHANGES.c.id)
        return {row.id: Change.FromString(row.data) for row in self.connection.execute(query.limit(most))}

    def _versions(self, condition: Any, most: int | None = None) -> list[VersionInfo]:
        query = VERSIONS.select().where(condition).order_by(VERSIONS.c.version).limit(most)
        return [_info_of(row) for row in self.connection.execute(query)]


def _info_of(row: Any) -> VersionInfo:
    info = VersionInfo.FromString(row.info)
    info.state, info.refusal = row.state, row.refusal
    return info
