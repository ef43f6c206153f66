"""The monitors and rules, their versions, and which of those the detector should run."""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from askew import models
from askew.data.time import stamp
from askew.errors import NotFound, suggest
from askew.runtime.database import Database
from askew.specs import complete_monitors, complete_rules
from askew.specs.monitors import is_trained
from askew.v1 import modeler_pb2 as pb
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import ApplyMonitorsResponse, Deployment, SyncDeploymentsRequest, VersionInfo
from askew.v1.rule_pb2 import RuleDeployment, RuleSpec
from askew.v1.spec_pb2 import MonitorSpec
from askew_modeler.schema import MONITORS, PIECES, VERSIONS

_PIECE_BYTES = 1 << 20
_IN_PLAY = VERSIONS.c.state.in_([pb.VERSION_STATE_PENDING, pb.VERSION_STATE_LIVE])


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._changed = threading.Condition()
        self._revision = 0

    def apply(
        self, given: Sequence[MonitorSpec], given_rules: Sequence[RuleSpec] = (), now: int = 0
    ) -> ApplyMonitorsResponse:
        specs, changes = complete_monitors(given), ApplyMonitorsResponse()
        rules = complete_rules(given_rules, specs)
        with self._change() as connection:
            before = _specs(connection)
            connection.execute(MONITORS.delete())
            for spec in specs:
                _note_change(changes, before.pop(spec.name, None), spec)
                connection.execute(MONITORS.insert(), {"name": spec.name, "spec": spec.SerializeToString()})
            changes.removed.extend(before)
            untrained = [spec.name for spec in specs if not is_trained(spec)]
            _set_state(connection, pb.VERSION_STATE_RETIRED, VERSIONS.c.monitor.in_([*before, *untrained]))
            _apply_rules(connection, rules, changes, now)
        return changes

    def specs(self) -> dict[str, MonitorSpec]:
        with self._database.read() as connection:
            return _specs(connection)

    def spec(self, name: str) -> MonitorSpec:
        specs = self.specs()
        if name not in specs:
            hint = suggest(name, specs) if specs else "Add it to askew.yml and run `askew apply`."
            raise NotFound(f"There is no monitor {name!r}. {hint}")
        return specs[name]

    def versions(self, monitor: str, after: int, most: int) -> list[VersionInfo]:
        with self._database.read() as connection:
            found = _versions(connection, (VERSIONS.c.monitor == monitor) & (VERSIONS.c.version > after), most)
        if not found and not after:
            self.spec(monitor)
        return found

    def newest(self, *states: pb.VersionState.ValueType) -> dict[str, VersionInfo]:
        """Return each monitor's newest version in one of these states."""
        with self._database.read() as connection:
            return {info.monitor: info for info in _versions(connection, VERSIONS.c.state.in_(states))}

    def add(self, version: ModelVersion, trained_from: int, summary: str, now: int) -> int:
        data, name = version.SerializeToString(deterministic=True), version.spec.name
        info = VersionInfo(
            monitor=name,
            sha256=hashlib.sha256(data).hexdigest(),
            create_time=stamp(now),
            trained_from=stamp(trained_from),
            trained_until=version.trained_until,
            group_count=version.group_count,
            summary=summary,
            format=version.format,
            model_kinds=[models.KINDS[models.kind_of(fit)] for fit in version.fits],
            spec=version.spec,
        )
        with self._change() as connection:
            if _specs(connection).get(name) != version.spec:
                raise NotFound(
                    f"{name} was changed or removed while it trained. A changed monitor trains again by itself."
                )
            key = _add_version(connection, info)
            for position, first in enumerate(range(0, len(data), _PIECE_BYTES)):
                connection.execute(
                    PIECES.insert(), key | {"position": position, "data": data[first : first + _PIECE_BYTES]}
                )
        return info.version

    def pieces(self, monitor: str, version: int) -> Iterator[bytes]:
        query = sa.select(PIECES.c.data).filter_by(monitor=monitor, version=version).order_by(PIECES.c.position)
        with self._database.read() as connection:
            if connection.execute(query.limit(1)).first() is None:
                raise NotFound(
                    f"{monitor!r} has no version {version}. `askew models list {monitor}` shows those it has."
                )
            yield from connection.scalars(query)

    def sync(self, report: SyncDeploymentsRequest, seconds: float) -> pb.SyncDeploymentsResponse:
        """Note what the detector runs, and return what it should. If that is the same, wait for a change."""
        revision = self._revision
        wanted = self._reconcile(report)
        if wanted == _in_order(report.running, report.running_rules):
            with self._changed:
                if not self._changed.wait_for(lambda: self._revision != revision, seconds):
                    return wanted
            return self._reconcile(report)
        return wanted

    def _reconcile(self, report: SyncDeploymentsRequest) -> pb.SyncDeploymentsResponse:
        deployed: list[Deployment | RuleDeployment] = [*report.running, *report.running_rules]
        running, rules = {(one.spec.name, one.version, one.sha256) for one in deployed}, {}
        with self._database.write() as connection:
            wanted = {name: Deployment(spec=spec) for name, spec in _specs(connection).items()}
            for info in _versions(connection, _IN_PLAY):
                same_monitor = VERSIONS.c.monitor == info.monitor
                itself = same_monitor & (VERSIONS.c.version == info.version)
                if refusal := _refusal(info, report):
                    _set_state(connection, pb.VERSION_STATE_REFUSED, itself, refusal=refusal)
                    continue
                if info.state == pb.VERSION_STATE_PENDING and (info.monitor, info.version, info.sha256) in running:
                    _set_state(connection, pb.VERSION_STATE_LIVE, itself)
                    _set_state(connection, pb.VERSION_STATE_RETIRED, same_monitor & (VERSIONS.c.version < info.version))
                if info.HasField("rule"):
                    rules[info.monitor] = RuleDeployment(spec=info.rule, version=info.version, sha256=info.sha256)
                else:
                    wanted[info.monitor] = Deployment(spec=info.spec, version=info.version, sha256=info.sha256)
        return _in_order(wanted.values(), rules.values())

    @contextmanager
    def _change(self) -> Iterator[sa.Connection]:
        with self._database.write() as connection:
            yield connection
        with self._changed:
            self._revision += 1
            self._changed.notify_all()


def _note_change(changes: ApplyMonitorsResponse, old: object, new: MonitorSpec | RuleSpec) -> None:
    (changes.added if old is None else changes.unchanged if old == new else changes.changed).append(new.name)


def _apply_rules(
    connection: sa.Connection, rules: Sequence[RuleSpec], changes: ApplyMonitorsResponse, now: int
) -> None:
    """A rule's spec is kept only in its versions."""
    before = {info.monitor: info.rule for info in _versions(connection, _IN_PLAY) if info.HasField("rule")}
    for rule in rules:
        _note_change(changes, old := before.pop(rule.name, None), rule)
        if old != rule:
            sha256 = hashlib.sha256(rule.SerializeToString(deterministic=True)).hexdigest()
            info = VersionInfo(monitor=rule.name, sha256=sha256, create_time=stamp(now), summary="rule", rule=rule)
            _add_version(connection, info)
    changes.removed.extend(before)
    _set_state(connection, pb.VERSION_STATE_RETIRED, VERSIONS.c.monitor.in_(before))


def _add_version(connection: sa.Connection, info: VersionInfo) -> dict[str, Any]:
    """Give it the next number, and return its key."""
    last = connection.scalar(sa.select(sa.func.max(VERSIONS.c.version)).filter_by(monitor=info.monitor))
    info.version = (last or 0) + 1
    key = {"monitor": info.monitor, "version": info.version}
    state = {"state": pb.VERSION_STATE_PENDING, "refusal": "", "info": info.SerializeToString()}
    connection.execute(VERSIONS.insert(), key | state)
    return key


def _in_order(monitors: Iterable[Deployment], rules: Iterable[RuleDeployment]) -> pb.SyncDeploymentsResponse:
    name_of = attrgetter("spec.name")
    return pb.SyncDeploymentsResponse(deployments=sorted(monitors, key=name_of), rules=sorted(rules, key=name_of))


def _refusal(info: VersionInfo, report: SyncDeploymentsRequest) -> str:
    if info.format > report.newest_format or not set(info.model_kinds) <= set(report.model_kinds):
        return "The detector is too old for this version's format or model kinds. Upgrade it, then train again."
    return next(
        (one.reason for one in report.refusals if (one.monitor, one.version) == (info.monitor, info.version)), ""
    )


def _specs(connection: sa.Connection) -> dict[str, MonitorSpec]:
    rows = connection.execute(MONITORS.select().order_by(MONITORS.c.name))
    return {row.name: MonitorSpec.FromString(row.spec) for row in rows}


def _versions(connection: sa.Connection, condition: Any, most: int | None = None) -> list[VersionInfo]:
    found = []
    for row in connection.execute(VERSIONS.select().where(condition).order_by(VERSIONS.c.version).limit(most)):
        found.append(VersionInfo.FromString(row.info))
        found[-1].state, found[-1].refusal = row.state, row.refusal
    return found


def _set_state(connection: sa.Connection, state: int, condition: Any, **also: str) -> None:
    not_retired = VERSIONS.c.state != pb.VERSION_STATE_RETIRED
    connection.execute(VERSIONS.update().where(condition, not_retired).values(state=state, **also))
