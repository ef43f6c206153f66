"""Forgetting what ended long ago."""

import sqlalchemy as sa

from askew_alerter.schema import DELIVERIES, FAILED, INCIDENTS, LETTERS, MATCH, RESOLVED, WAITING
from askew_alerter.store import Store

# Few enough that a finding does not wait long for the commit.
_AT_ONCE = 2000


def expire(store: Store, ended_before: int) -> None:
    owed = sa.exists().where(DELIVERIES.c.incident == INCIDENTS.c.number, DELIVERIES.c.state == WAITING)
    # Of the matches that share a waiting row, only the first is named in it.
    bundled = sa.select(DELIVERIES.c.incident).where(DELIVERIES.c.state == WAITING, DELIVERIES.c.size > 1)
    with store.read() as connection:
        oldest = connection.scalar(sa.select(sa.func.min(INCIDENTS.c.updated)).where(INCIDENTS.c.number.in_(bundled)))
    ended_before = min(ended_before, oldest or ended_before)
    old = INCIDENTS.c.state.in_((RESOLVED, MATCH)), INCIDENTS.c.updated < ended_before, ~owed
    while True:
        with store.write() as connection:
            numbers = connection.scalars(sa.select(INCIDENTS.c.number).where(*old).limit(_AT_ONCE)).all()
            if not numbers:
                connection.execute(LETTERS.delete().where(LETTERS.c.state == FAILED, LETTERS.c.queued < ended_before))
                return
            connection.execute(DELIVERIES.delete().where(DELIVERIES.c.incident.in_(numbers)))
            connection.execute(INCIDENTS.delete().where(INCIDENTS.c.number.in_(numbers)))
