"""Everything that gives receivers news: findings, acknowledgements and new routes."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from askew.data.time import DAY, LATEST, NEVER, stamp
from askew.errors import InvalidInput, NotReady
from askew.specs.receivers import READ_BY_PEOPLE
from askew.specs.selectors import Matcher, check_selector
from askew.v1.alerter_pb2 import Acknowledgement, IncidentRecord, OpenAlerts
from askew.v1.config_pb2 import Config
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, FINDING_KIND_RESOLVED, Finding
from askew_alerter import failures, incidents
from askew_alerter.holds import Hold, Holds, check_signature
from askew_alerter.incidents import Incident
from askew_alerter.notifiers import ITEMISED
from askew_alerter.router import Router, Target
from askew_alerter.schema import (
    DELIVERIES,
    FAILED,
    FAULTS,
    FIRING,
    HELD,
    INCIDENTS,
    LARGEST_BUNDLE,
    LETTERS,
    OPEN,
    RESOLVED,
    SENT,
    SKIPPED,
    STATE,
    WAITING,
)
from askew_alerter.store import Store, in_parts

_SMALLEST_BUNDLE = 20
_RESENT_AFTER_A_FIX = DAY

_ROW = DELIVERIES.c
_NOW, _REVISION = sa.bindparam("now", type_=sa.BigInteger), sa.bindparam("stamp", type_=sa.BigInteger)
_AMONG = _ROW.incident.in_(sa.bindparam("numbers", expanding=True))
_IS_WAITING = _ROW.state == WAITING
_LAST_NUMBER = sa.select(STATE.c.last_incident)
_REWRITE = INCIDENTS.update().where(INCIDENTS.c.number == sa.bindparam("which"))
_ROUTED = sa.select(_ROW.incident, _ROW.receiver).where(_AMONG)
# A computed name keeps the planner to the primary key.
_TO_RECEIVERS = (_ROW.receiver + "").in_(sa.bindparam("receivers", expanding=True))
_QUEUE = (
    DELIVERIES.update()
    .where(_AMONG, _TO_RECEIVERS, _ROW.state != SKIPPED)
    .values(
        state=WAITING,
        revision=_REVISION,
        queued=sa.case((_IS_WAITING, _ROW.queued), else_=_REVISION),
        due=sa.case((_IS_WAITING, _ROW.due), else_=_NOW + _ROW.wait),
    )
)
_QUEUE_IF_TOLD = _QUEUE.where(_ROW.told > 0)
_DROP_UNTOLD = DELIVERIES.update().where(_AMONG, _ROW.state == HELD, _ROW.told == 0).values(state=SKIPPED, due=LATEST)
_SOONEST = _NOW + sa.bindparam("wait", type_=sa.BigInteger)
_REROUTE = (
    DELIVERIES.update()
    .where(_ROW.incident == sa.bindparam("number"), _ROW.receiver == sa.bindparam("to"))
    .values(
        state=sa.case((_ROW.state == SKIPPED, WAITING), else_=_ROW.state),
        due=sa.case(
            (_ROW.state == SENT, _ROW.last_sent + sa.bindparam("repeat", type_=sa.BigInteger)),
            (_ROW.due > _SOONEST, _SOONEST),
            else_=_ROW.due,
        ),
        wait=sa.bindparam("wait"),
        spacing=sa.bindparam("spacing"),
        repeat=sa.bindparam("repeat"),
    )
)


class Intake:
    def __init__(self, store: Store, holds: Holds) -> None:
        self._store, self._holds = store, holds
        # Keeps the routing, and the incidents that were read, as they are until the change is made.
        self._lock = threading.RLock()

    def take(self, findings: Sequence[Finding], place: tuple[str, int] | None = None) -> None:
        """Store the findings that are new, queue them, and move the place in the stream, all in one commit."""
        by_incident = defaultdict(list)
        for finding in findings:
            by_incident[finding.incident or finding.id].append(finding)
        with self._lock, self._store.change() as (connection, revision):
            change = _Change(connection, revision, self._store.clock(), self._store.router)
            known = incidents.by_id(connection, list(by_incident))
            new = [Incident(0, id, IncidentRecord()) for id in by_incident if id not in known]
            for incident in new:
                _extend(incident, by_incident[incident.id], revision)
            changed = [one for id, one in known.items() if _extend(one, by_incident[id], revision)]
            self._holds.follow(connection, [*new, *changed])
            change.add(new, self._holds)
            change.update(changed)
            if place:
                connection.execute(STATE.update(), {"findings_store": place[0], "sequence": place[1]})
        self._store.place = place or self._store.place

    def acknowledge(self, alerts: OpenAlerts, by: str, note: str) -> int:
        check_signature(by, note)
        with self._lock:
            firing = [incident for incident in self._open(alerts) if incident.state == FIRING]
            with self._store.change() as (connection, revision):
                now = self._store.clock()
                for incident in firing:
                    incident.record.acknowledgement.CopyFrom(Acknowledgement(by=by, note=note, time=stamp(now)))
                change, kinds = _Change(connection, revision, now, self._store.router), self._store.router.kinds
                change.rewrite(firing)
                change.execute(_QUEUE_IF_TOLD, firing, [name for name in kinds if kinds[name] not in ITEMISED])
        return len(firing)

    def close(self, alerts: OpenAlerts, by: str, note: str) -> int:
        check_signature(by, note)
        summary = f"Closed by {by or 'hand'}" + (f": {note.rstrip('.')}." if note else ".")
        with self._lock:
            endings = [ending(incident, summary, self._store.clock()) for incident in self._open(alerts)]
            self.take(endings)
        return len(endings)

    def _open(self, alerts: OpenAlerts) -> list[Incident]:
        with self._store.read() as connection:
            if alerts.HasField("match"):
                check_selector(alerts.match)
                picks = Matcher(alerts.match)
                return [incident for incident in incidents.read_open(connection) if picks(incident.latest)]
            if not alerts.HasField("id"):
                raise InvalidInput("Say which incidents: give an id, a monitor or a label.")
            incident = incidents.find(connection, alerts.id)
        if incident.state not in OPEN:
            what = "has ended" if incident.state == RESOLVED else "is a one-off match"
            raise NotReady(f"The incident {incident.id[:8]} {what}, so there is nothing left to stop.")
        return [incident]

    def apply(self, config: Config) -> None:
        """Put a completed routing in force, for the incidents that are open too."""
        with self._lock:
            old, new = self._store.router, Router(config)
            if config == old.config:
                return
            with self._store.change() as (connection, revision):
                connection.execute(STATE.update().values(routing=config.SerializeToString()))
                change = _Change(connection, revision, self._store.clock(), new)
                change.replace_receivers(old)
                change.route_open_incidents()
            self._store.router = new
            self._holds.load_routing()
            with self._store.change() as (connection, _):
                self._holds.release(connection)


def ending(incident: Incident, summary: str, now: int) -> Finding:
    """Make the finding that resolves an incident which the detector will not resolve."""
    last = incident.latest
    same = {key: getattr(last, key) for key in ("name", "labels", "start", "severity", "cause", "metric", "version")}
    id = f"{incident.id}-{len(incident.record.findings)}"
    return Finding(id=id, incident=incident.id, kind=FINDING_KIND_RESOLVED, time=stamp(now), summary=summary, **same)


def _extend(incident: Incident, findings: Iterable[Finding], revision: int) -> bool:
    record, grown = incident.record, False
    stored, taken = record.findings, record.taken_unix_nano
    for finding in findings:
        if stored:
            if any(one.id == finding.id for one in stored):
                continue
            # The end of an incident that was closed by hand is kept, and is no news.
            no_news = finding.kind == FINDING_KIND_RESOLVED and stored[-1].kind == FINDING_KIND_RESOLVED
            taken.append(taken[-1] if no_news else revision)
            if finding.kind != FINDING_KIND_RESOLVED:
                record.ClearField("acknowledgement")
        else:
            taken.append(revision)
        stored.append(finding)
        grown = True
    return grown


class _Change:
    """The writes of one commit."""

    def __init__(self, connection: sa.Connection, revision: int, now: int, router: Router) -> None:
        self._connection, self._revision, self._now, self._router = connection, revision, now, router

    def add(self, new: Sequence[Incident], holds: Holds) -> None:
        """Number new incidents so that matches with the same fate lie in a row, and can share their deliveries."""
        if not new:
            return
        screen, targets_of = holds.screen(self._now), self._router.targets
        fates: defaultdict[tuple[tuple[Target, ...], Hold | None, tuple[str, int] | None], list[Incident]]
        fates = defaultdict(list)
        for incident in new:
            finding = incident.latest
            if finding.kind == FINDING_KIND_MATCH:
                hold = screen.hold(finding) if screen else None
                fates[targets_of(finding), hold, (finding.name, finding.severity)].append(incident)
            else:
                fates[targets_of(incident.latest_alarm), None, None].append(incident)
        first, rows = self._connection.execute(_LAST_NUMBER).scalar_one() + 1, []
        for (targets, hold, match), alike in fates.items():
            for number, incident in enumerate(alike, first):
                incident.number = number
            end = first + len(alike)
            for target in targets:
                singly = self._router.kinds[target.receiver] in ITEMISED and not hold
                size = LARGEST_BUNDLE if match and len(alike) >= _SMALLEST_BUNDLE and not singly else 1
                row = self._delivery(target, hold)
                rows += [row | {"incident": one, "size": min(size, end - one)} for one in range(first, end, size)]
            first = end
        stories = [self._story(one) | {"number": one.number, "id": one.id} for alike in fates.values() for one in alike]
        self._connection.execute(INCIDENTS.insert(), stories)
        self._connection.execute(STATE.update(), {"last_incident": first - 1})
        self._insert_deliveries(rows)

    def update(self, changed: Sequence[Incident]) -> None:
        self.rewrite(changed)
        news = [incident for incident in changed if incident.record.taken_unix_nano[-1] == self._revision]
        self.execute(_DROP_UNTOLD, [incident for incident in news if incident.state == RESOLVED])
        self.execute(_QUEUE, news, list(self._router.receivers))
        # Only a finding that makes things worse can lead to other receivers.
        self._route([one for one in news if one.news_since(self._revision - 1)[0].kind != FINDING_KIND_RESOLVED])

    def rewrite(self, changed: Sequence[Incident]) -> None:
        if changed:
            self._connection.execute(_REWRITE, [self._story(one) | {"which": one.number} for one in changed])

    def execute(self, statement: sa.Update, about: Sequence[Incident], receivers: Sequence[str] | None = None) -> None:
        values = {} if receivers is None else {"now": self._now, "stamp": self._revision, "receivers": receivers}
        for numbers in in_parts([incident.number for incident in about]):
            self._connection.execute(statement, values | {"numbers": numbers})

    def replace_receivers(self, old: Router) -> None:
        """A receiver whose settings change gets another chance at what recently failed."""
        execute, new = self._connection.execute, self._router
        mended = [name for name, receiver in new.receivers.items() if receiver != old.receivers.get(name)]
        removed = list(old.receivers.keys() - new.receivers.keys())
        execute(FAULTS.delete().where(FAULTS.c.receiver.in_(mended + removed)))
        for table in (DELIVERIES, LETTERS):
            orphans = table.update().where(table.c.receiver.in_(removed), table.c.state.in_((WAITING, HELD)))
            execute(orphans.values(state=FAILED, reason="The receiver was removed.", due=LATEST))
            retried = table.c.receiver.in_(mended), table.c.state == WAITING, table.c.attempts > 0
            execute(table.update().where(*retried).values(due=self._now, attempts=0))
        failures.resend(self._connection, self._revision, self._now, mended, since=self._now - _RESENT_AFTER_A_FIX)
        # Another kind of receiver knows nothing of the old one's threads.
        strangers = [name for name in mended if _medium(old, name) != _medium(new, name)]
        threaded = _ROW.receiver.in_(strangers), _ROW.thread != ""
        still_open = _ROW.incident.in_(sa.select(INCIDENTS.c.number).where(INCIDENTS.c.state.in_(OPEN)))
        execute(DELIVERIES.delete().where(_ROW.receiver.in_(strangers), still_open))
        execute(DELIVERIES.update().where(*threaded).values(thread=""))
        execute(LETTERS.update().where(LETTERS.c.receiver.in_(strangers)).values(thread=""))
        programs = [name for name in strangers if new.kinds[name] not in READ_BY_PEOPLE]
        execute(LETTERS.delete().where(LETTERS.c.receiver.in_(programs)))
        floods = DELIVERIES.update().where(_ROW.receiver.in_(programs), _ROW.size > 1, _ROW.told == 0)
        execute(floods.values(state=SKIPPED, due=LATEST, reason="The receiver became one of another kind."))

    def route_open_incidents(self) -> None:
        unrouted = self._route(list(incidents.read_open(self._connection)))
        each = DELIVERIES.update().where(_ROW.incident == sa.bindparam("number"), _ROW.receiver == sa.bindparam("to"))
        # Whoever was told still hears of the end, and Alertmanager would take a lapse in posts for the end.
        kinds = self._router.kinds
        if rows := [{"number": number, "to": name} for number, name in unrouted if name in kinds]:
            skip = each.where(_ROW.told == 0).values(state=SKIPPED, due=LATEST, reason="No route leads here any more.")
            self._connection.execute(skip, rows)
        if rows := [row for row in rows if kinds[str(row["to"])] != "alertmanager"]:
            due = sa.case((_ROW.state == SENT, LATEST), else_=_ROW.due)
            self._connection.execute(each.values(repeat=NEVER, due=due), rows)

    def _route(self, known: Sequence[Incident]) -> set[tuple[int, str]]:
        """Bring deliveries into line with the routes, and return those that no route leads to any more."""
        parts = in_parts([incident.number for incident in known])
        stored = {(row[0], row[1]) for part in parts for row in self._connection.execute(_ROUTED, {"numbers": part})}
        rows, timings = [], []
        for incident in known:
            for target in self._router.targets(incident.latest_alarm):
                if (key := (incident.number, target.receiver)) in stored:
                    stored.remove(key)
                    timing = {"wait": target.wait, "spacing": target.spacing, "repeat": target.repeat}
                    timings.append(timing | {"number": key[0], "to": key[1], "now": self._now})
                else:
                    rows.append(self._delivery(target) | {"incident": incident.number, "size": 1})
        if timings:
            self._connection.execute(_REROUTE, timings)
        self._insert_deliveries(rows)
        return stored

    def _insert_deliveries(self, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(DELIVERIES.insert(), rows)

    def _delivery(self, target: Target, hold: Hold | None = None) -> dict[str, Any]:
        state, due, reason = (SKIPPED, LATEST, hold.reason) if hold else (WAITING, self._now + target.wait, "")
        revisions = {"queued": self._revision, "revision": self._revision}
        return target._asdict() | revisions | {"state": state, "due": due, "reason": reason}

    def _story(self, incident: Incident) -> dict[str, Any]:
        latest, record = incident.latest, incident.record
        return {
            "name": latest.name,
            "state": incident.state,
            "severity": latest.severity,
            # The zero comes first, so that a NaN never wins.
            "score": max(0.0, *[finding.judgement.score for finding in record.findings]),
            "updated": self._revision,
            "record": record.SerializeToString(),
        }


def _medium(router: Router, name: str) -> tuple[str, bool] | None:
    receiver = router.receivers.get(name)
    return None if receiver is None else (router.kinds[name], bool(receiver.slack.token))
