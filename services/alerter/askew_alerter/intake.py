"""Everything that gives receivers news: findings, acknowledgements and new routes."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from askew.data.time import stamp
from askew.errors import InvalidInput, NotReady
from askew.specs.selectors import Matcher, check_selector
from askew.v1.alerter_pb2 import Acknowledgement, IncidentRecord, OpenAlerts
from askew.v1.config_pb2 import Config
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, FINDING_KIND_RESOLVED, Finding
from askew_alerter import incidents
from askew_alerter.change import Change
from askew_alerter.holds import Holds, check_signature
from askew_alerter.incidents import Incident
from askew_alerter.router import Router
from askew_alerter.schema import (
    FIRING,
    OPEN,
    RESOLVED,
    STATE,
)
from askew_alerter.store import Store


class Intake:
    def __init__(self, store: Store, holds: Holds) -> None:
        self._store, self._holds = store, holds
        # Keeps the routing, and the incidents that were read, as they are until the change is made.
        self._lock = threading.RLock()

    def take(self, findings: Sequence[Finding], place: tuple[str, int] | None = None) -> None:
        """Store the findings that are new, queue them, and move the place in the stream, all in one commit."""
        with self._lock:
            try:
                self._take(findings, place, replayed=False)
            except sa.exc.IntegrityError:
                self._take(findings, place, replayed=True)
            self._store.place = place or self._store.place

    def _take(self, findings: Sequence[Finding], place: tuple[str, int] | None, *, replayed: bool) -> None:
        """A match is taken to be new, unless the findings are known to be `replayed`."""
        by_incident, to_look_up = defaultdict(list), defaultdict(list)
        for finding in findings:
            by_incident[id := finding.incident or finding.id].append(finding)
            if replayed or finding.kind != FINDING_KIND_MATCH:
                to_look_up[incidents.shelf_of(finding)].append(id)
        with self._store.change() as (connection, revision):
            change = Change(connection, revision, self._store.clock(), self._store.router)
            known = {
                one.id: one for shelf, ids in to_look_up.items() for one in incidents.by_id(connection, shelf, ids)
            }
            new = [Incident(0, id, IncidentRecord()) for id in by_incident if id not in known]
            for incident in new:
                _extend(incident, by_incident[incident.id], revision)
            changed = [one for id, one in known.items() if _extend(one, by_incident[id], revision)]
            self._holds.follow(connection, [*new, *changed])
            change.add(new, self._holds)
            change.update(changed)
            if place:
                connection.execute(STATE.update(), {"findings_store": place[0], "sequence": place[1]})

    def acknowledge(self, alerts: OpenAlerts, by: str, note: str) -> int:
        check_signature(by, note)
        with self._lock:
            firing = [incident for incident in self._open(alerts) if incident.state == FIRING]
            with self._store.change() as (connection, revision):
                now = self._store.clock()
                for incident in firing:
                    incident.record.acknowledgement.CopyFrom(Acknowledgement(by=by, note=note, time=stamp(now)))
                Change(connection, revision, now, self._store.router).acknowledge(firing)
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
            with self._store.reroute(new) as (connection, revision):
                change = Change(connection, revision, self._store.clock(), new)
                change.replace_receivers(old)
                change.route_open_incidents()
            self._holds.load_routing()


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
