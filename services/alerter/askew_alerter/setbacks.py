"""A clock that is set back must not hold messages up until it has come round again."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from askew.data.time import LATEST, SECOND
from askew_alerter.schema import ACTIONS, DELIVERIES, DIGESTS, FAULTS, LETTERS, SENT, WAITING
from askew_alerter.store import REVISION, Store

_NOTICEABLE = 5 * SECOND
_ROW = DELIVERIES.c


class Setbacks:
    def __init__(self, store: Store) -> None:
        self._store = store
        with store.read() as connection:
            self._lead: int = connection.execute(REVISION).scalar_one() - time.monotonic_ns()
        self._count = 0

    def heeding(self, work: Callable[[], object], forget: Callable[[], object]) -> Callable[[], None]:
        """Have work that keeps times in memory `forget` them after each setback, in its own thread."""
        seen = self._count

        def heed() -> None:
            nonlocal seen
            if seen != (count := self._count):
                seen = count
                forget()
            work()

        return heed

    def look(self) -> None:
        now = self._store.clock()
        lead = now - time.monotonic_ns()
        if lead < self._lead - _NOTICEABLE:
            with self._store.change() as (connection, _):
                _bring_back(connection, now)
            self._count += 1
        self._lead = lead


def _bring_back(connection: sa.Connection, now: int) -> None:
    """Have what seems to have happened in the future happen now. Doing so twice changes nothing."""
    at = sa.literal(now, sa.BigInteger)
    waiting = DELIVERIES.update().where(_ROW.state == WAITING, _ROW.due > at + _ROW.wait)
    connection.execute(waiting.values(due=at + _ROW.wait))
    reminders = DELIVERIES.update().where(_ROW.state == SENT, _ROW.due < LATEST, _ROW.last_sent > at)
    connection.execute(reminders.values(due=_ROW.due - (_ROW.last_sent - at), last_sent=at))
    connection.execute(LETTERS.update().where(LETTERS.c.state == WAITING, LETTERS.c.due > at).values(due=at))
    for column in (FAULTS.c.quiet_until, ACTIONS.c.time, DIGESTS.c.reported_at):
        connection.execute(column.table.update().where(column > at).values({column: at}))
