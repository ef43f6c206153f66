"""The writes that keep deliveries in line with incidents and routes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from askew.data.time import DAY, LATEST, NEVER
from askew.specs.receivers import READ_BY_PEOPLE
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, FINDING_KIND_RESOLVED
from askew_alerter import failures, incidents
from askew_alerter.holds import Hold, Holds
from askew_alerter.incidents import Incident
from askew_alerter.notifiers import ITEMISED
from askew_alerter.router import Router, Target
from askew_alerter.schema import (
    DELIVERIES,
    FAILED,
    FAULTS,
    HELD,
    INCIDENTS,
    LARGEST_BUNDLE,
    LETTERS,
    OPEN,
    SENT,
    SKIPPED,
    STATE,
    WAITING,
    unindexed,
)
from askew_alerter.store import in_parts

_SMALLEST_BUNDLE = 20
_RESENT_AFTER_A_FIX = DAY

_ROW = DELIVERIES.c
_NOW, _REVISION = sa.bindparam("now", type_=sa.BigInteger), sa.bindparam("stamp", type_=sa.BigInteger)
_AMONG = _ROW.incident.in_(sa.bindparam("numbers", expanding=True))
_IS_WAITING = _ROW.state == WAITING
_LAST_NUMBER = sa.select(STATE.c.last_incident)
_REWRITE = INCIDENTS.update().where(INCIDENTS.c.number == sa.bindparam("which"))
_ROUTED = sa.select(_ROW.incident, _ROW.receiver).where(_AMONG)
_TO_RECEIVERS = unindexed(_ROW.receiver).in_(sa.bindparam("receivers", expanding=True))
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
# A failed attempt that left a thread may have opened a page.
_UNTOLD = (_ROW.told == 0) & (_ROW.thread == "")
_DROP_UNTOLD = DELIVERIES.update().where(_AMONG, _ROW.state == HELD, _UNTOLD).values(state=SKIPPED, due=LATEST)
_SOONEST = _NOW + sa.bindparam("wait", type_=sa.BigInteger)
_REROUTE = (
    DELIVERIES.update()
    .where(_ROW.incident == sa.bindparam("number"), _ROW.receiver == sa.bindparam("to"))
    .values(
        state=sa.case((_ROW.state == SKIPPED, WAITING), else_=_ROW.state),
        # Or a message that is on its way would count for this row too.
        queued=sa.case((_ROW.state == SKIPPED, _REVISION), else_=_ROW.queued),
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
_FIRST, _END, _STEP = (sa.bindparam(name, type_=sa.BigInteger) for name in ("first", "end", "step"))
_SHARED = (*Target._fields, "state", "due", "reason", "queued", "revision")
_DELIVER = DELIVERIES.insert().from_select(
    ["incident", "size", *_SHARED],
    sa.select(
        INCIDENTS.c.number,
        sa.case((_END - INCIDENTS.c.number < _STEP, _END - INCIDENTS.c.number), else_=_STEP),
        *(sa.bindparam(name, type_=_ROW[name].type) for name in _SHARED),
    ).where(INCIDENTS.c.number >= _FIRST, INCIDENTS.c.number < _END, (INCIDENTS.c.number - _FIRST) % _STEP == 0),
)


class Change:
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
        first, stories, runs = self._connection.execute(_LAST_NUMBER).scalar_one() + 1, [], []
        for (targets, hold, match), alike in fates.items():
            for number, incident in enumerate(alike, first):
                shelf = incidents.shelf_of(incident.latest) if match else 0
                stories.append(self._story(incident, number=number, id=incident.id, shelf=shelf))
            for target in targets:
                singly = self._router.kinds[target.receiver] in ITEMISED and not hold
                size = LARGEST_BUNDLE if match and len(alike) >= _SMALLEST_BUNDLE and not singly else 1
                runs.append(self._run(target, first, len(alike), size, hold))
            first += len(alike)
        self._execute_many(INCIDENTS.insert(), stories)
        self._execute_many(_DELIVER, runs)
        self._connection.execute(STATE.update(), {"last_incident": first - 1})

    def update(self, changed: Sequence[Incident]) -> None:
        self._rewrite(changed)
        news, ended, worsened = [], [], []
        for incident in changed:
            taken = incident.record.taken_unix_nano
            if taken[-1] == self._revision:
                news.append(incident)
                if is_over := incident.latest.kind == FINDING_KIND_RESOLVED:
                    ended.append(incident)
                if not is_over or taken[-2] == self._revision:
                    worsened.append(incident)
        self._execute(_DROP_UNTOLD, ended)
        self._execute(_QUEUE, news, list(self._router.receivers))
        # Only a finding that makes things worse can lead to other receivers.
        self._route(worsened)

    def acknowledge(self, changed: Sequence[Incident]) -> None:
        self._rewrite(changed)
        people = [name for name, kind in self._router.kinds.items() if kind not in ITEMISED]
        self._execute(_QUEUE_IF_TOLD, changed, people)

    def _rewrite(self, changed: Sequence[Incident]) -> None:
        self._execute_many(_REWRITE, [self._story(incident, which=incident.number) for incident in changed])

    def _execute(self, statement: sa.Update, about: Sequence[Incident], receivers: Sequence[str] | None = None) -> None:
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
        # Another kind of receiver, or another PagerDuty service, knows nothing of the old one's threads.
        strangers = [name for name in mended if _medium(old, name) != _medium(new, name)]
        threaded = _ROW.receiver.in_(strangers), _ROW.thread != ""
        still_open = _ROW.incident.in_(sa.select(INCIDENTS.c.number).where(INCIDENTS.c.state.in_(OPEN)))
        execute(DELIVERIES.delete().where(_ROW.receiver.in_(strangers), still_open))
        execute(DELIVERIES.update().where(*threaded).values(thread=""))
        execute(LETTERS.update().where(LETTERS.c.receiver.in_(strangers)).values(thread=""))
        unread = [name for name in strangers if new.kinds[name] not in READ_BY_PEOPLE]
        execute(LETTERS.delete().where(LETTERS.c.receiver.in_(unread)))
        programs = [name for name in strangers if new.kinds[name] in ITEMISED]
        floods = DELIVERIES.update().where(_ROW.receiver.in_(programs), _ROW.size > 1, _ROW.told == 0)
        execute(floods.values(state=SKIPPED, due=LATEST, reason="The receiver became one of another kind."))

    def route_open_incidents(self) -> None:
        unrouted = self._route(list(incidents.read_open(self._connection)))
        each = DELIVERIES.update().where(_ROW.incident == sa.bindparam("number"), _ROW.receiver == sa.bindparam("to"))
        # Whoever was told still hears of the end, and Alertmanager would take a lapse in posts for the end.
        kinds = self._router.kinds
        rows = [{"number": number, "to": name} for number, name in unrouted if name in kinds]
        untold = each.where(_UNTOLD)
        self._execute_many(untold.values(state=SKIPPED, due=LATEST, reason="No route leads here any more."), rows)
        unrepeated = each.values(repeat=NEVER, due=sa.case((_ROW.state == SENT, LATEST), else_=_ROW.due))
        self._execute_many(unrepeated, [row for row in rows if kinds[str(row["to"])] != "alertmanager"])

    def _route(self, known: Sequence[Incident]) -> set[tuple[int, str]]:
        """Bring deliveries into line with the routes, and return those that no route leads to any more."""
        parts = in_parts([incident.number for incident in known])
        stored = {(row[0], row[1]) for part in parts for row in self._connection.execute(_ROUTED, {"numbers": part})}
        runs, timings = [], []
        for incident in known:
            for target in self._router.targets(incident.latest_alarm):
                if (key := (incident.number, target.receiver)) in stored:
                    stored.remove(key)
                    timing = {"wait": target.wait, "spacing": target.spacing, "repeat": target.repeat}
                    timings.append(timing | {"number": key[0], "to": key[1], "now": self._now, "stamp": self._revision})
                else:
                    runs.append(self._run(target, incident.number, 1, 1))
        self._execute_many(_REROUTE, timings)
        self._execute_many(_DELIVER, runs)
        return stored

    def _execute_many(self, statement: sa.Executable, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(statement, rows)

    def _run(self, target: Target, first: int, count: int, size: int, hold: Hold | None = None) -> dict[str, Any]:
        """Give the values with which _DELIVER makes a row for every `size` of some incidents."""
        state, due, reason = (SKIPPED, LATEST, hold.reason) if hold else (WAITING, self._now + target.wait, "")
        fate = {"state": state, "due": due, "reason": reason, "queued": self._revision, "revision": self._revision}
        return target._asdict() | fate | {"first": first, "end": first + count, "step": size}

    def _story(self, incident: Incident, **keys: object) -> dict[str, Any]:
        record = incident.record
        findings = list(record.findings)
        latest = findings[-1]
        return keys | {
            "name": latest.name,
            "state": incidents.state_after(latest, acknowledged=record.HasField("acknowledgement")),
            "severity": latest.severity,
            # The zero comes first, so that a NaN never wins.
            "score": max(0.0, *[finding.judgement.score for finding in findings]),
            "updated": self._revision,
            "record": record.SerializeToString(),
        }


def _medium(router: Router, name: str) -> tuple[str, bool, str] | None:
    if (receiver := router.receivers.get(name)) is None:
        return None
    return router.kinds[name], bool(receiver.slack.token), receiver.pagerduty.routing_key
