"""The guards of a webhook, whose findings set off actions: a maximum age, and a rate limit that outlives a restart."""

import sqlalchemy as sa

from askew.data.time import format_duration
from askew.v1.finding_pb2 import FINDING_KIND_RESOLVED, Finding
from askew.v1.receiver_pb2 import Receiver
from askew_alerter.outbox import HEADS, Head
from askew_alerter.parcels import OWN, Owed
from askew_alerter.schema import ACTIONS, DELIVERIES, INCIDENTS, RESOLVED, WAITING, unindexed

_COUNTED = ACTIONS.c.receiver == sa.bindparam("to")
_LAST_IN_LIMIT = (
    sa.select(ACTIONS.c.time).where(_COUNTED).order_by(ACTIONS.c.time.desc()).offset(sa.bindparam("others")).limit(1)
)
_COUNTED_AT = sa.select(ACTIONS.c.time).where(_COUNTED, ACTIONS.c.finding == sa.bindparam("id"))
_WAITING = HEADS.where(OWN, unindexed(DELIVERIES.c.state) == WAITING).order_by(DELIVERIES.c.due).limit(20)
_RETRIES = _WAITING.where(
    DELIVERIES.c.incident.in_(sa.select(ACTIONS.c.incident).where(_COUNTED)), DELIVERIES.c.attempts > 0
)
_JUST_ENDED = sa.select(INCIDENTS.c.number).where(
    INCIDENTS.c.state == RESOLVED, INCIDENTS.c.updated >= sa.bindparam("since")
)
_ENDINGS = _WAITING.where(DELIVERIES.c.incident.in_(_JUST_ENDED), DELIVERIES.c.told > 0)


class Actions:
    def __init__(self, receiver: Receiver) -> None:
        self._settings, self._own = receiver.webhook, {"to": receiver.name}
        self._per, self._max_age = receiver.webhook.per.ToNanoseconds(), receiver.webhook.max_age.ToNanoseconds()

    def to_send(self, owed: Owed, now: int) -> list[Finding]:
        """Pick the latest alarm if it is news, and then the resolution if that is wanted. Neither may be stale."""
        fresh = [finding for finding in owed.news if now - finding.time.ToNanoseconds() <= self._max_age]
        alarms = [finding for finding in fresh if finding.kind != FINDING_KIND_RESOLVED][-1:]
        endings = [finding for finding in fresh[-1:] if finding.kind == FINDING_KIND_RESOLVED]
        return alarms + endings if self._settings.send_resolved and (alarms or owed.told) else alarms

    def why_not(self, owed: Owed) -> str:
        if not self._settings.send_resolved and all(one.kind == FINDING_KIND_RESOLVED for one in owed.news):
            return "Its end is not sent without `send_resolved`."
        return f"It was older than the `max_age` of {format_duration(self._max_age)} before its turn came."

    def free_at(self, connection: sa.Connection, finding: Finding, now: int) -> int:
        """Say when the limit allows it. A resolution is free, and so is another try of the same finding."""
        if not self._is_new(connection, finding, now):
            return 0
        last = connection.scalar(_LAST_IN_LIMIT, self._own | {"others": self._settings.limit - 1})
        return 0 if last is None else int(last) + self._per

    def may_be_free(self, connection: sa.Connection, now: int) -> list[Head]:
        """Give the next retries and resolutions, in the order in which they are due."""
        rows = list(connection.execute(_RETRIES, self._own))
        if self._settings.send_resolved:
            rows += connection.execute(_ENDINGS, self._own | {"since": now - self._max_age})
        return sorted((Head(*row) for row in rows), key=lambda head: head.due)

    def count(self, connection: sa.Connection, incident: int, finding: Finding, now: int) -> None:
        """Count any attempt, since one that seemed to fail may have been acted on."""
        connection.execute(ACTIONS.delete().where(_COUNTED, ACTIONS.c.time <= now - self._per), self._own)
        if self._is_new(connection, finding, now):
            row = {"receiver": self._own["to"], "finding": finding.id, "incident": incident, "time": now}
            connection.execute(ACTIONS.insert(), row)

    def _is_new(self, connection: sa.Connection, finding: Finding, now: int) -> bool:
        if finding.kind == FINDING_KIND_RESOLVED:
            return False
        counted = connection.scalar(_COUNTED_AT, self._own | {"id": finding.id})
        return counted is None or counted <= now - self._per
