"""The time that retention goes by. A clock that is set years ahead for a moment must not erase everything."""

import logging
from contextlib import suppress

import sqlalchemy as sa

from askew.data.time import DAY, HOUR, SECOND, format_time
from askew.errors import Unavailable
from askew.runtime.database import Database

log = logging.getLogger(__name__)

# One row: the last time that was believed and, during a doubt, the time to which the clock jumped.
CLOCK = sa.Table(
    "clock",
    sa.MetaData(),
    sa.Column("believed", sa.BigInteger, nullable=False),
    sa.Column("jumped_to", sa.BigInteger),
)
JUMP, DOUBT = DAY, 12 * HOUR


class RetentionClock:
    """After a jump, or a downtime as long, it believes the wall clock only once that has kept its course a while."""

    def __init__(self, database: Database) -> None:
        self._database = database
        with database.read() as connection:
            row = connection.execute(CLOCK.select()).first()
        self._stored: tuple[int, int | None] = (row.believed, row.jumped_to) if row else (0, None)
        self._believed, self._jumped_to = self._stored

    def for_expiring(self, now: int) -> int:
        return min(now, self._see(now))

    def for_writing(self, now: int) -> int:
        """It goes by what `for_expiring` last believed, and touches no disk."""
        return max(now, self._believed)

    def warnings(self) -> list[str]:
        if (jumped_to := self._jumped_to) is None:
            return []
        before, after, until = (
            format_time(t // SECOND * SECOND) for t in (self._believed, jumped_to, jumped_to + DOUBT)
        )
        return [f"The time leapt from {before} to {after}. In case that is wrong, retention waits until {until}."]

    def _see(self, now: int) -> int:
        is_near = not self._believed or abs(now - self._believed) <= JUMP
        if not is_near and (self._jumped_to is None or abs(now - self._jumped_to) > JUMP):
            self._jumped_to = now
            log.warning("%s", *self.warnings())
        elif is_near or now - (self._jumped_to or 0) >= DOUBT:
            self._believed, self._jumped_to = now, None
        if self._jumped_to != self._stored[1] or abs(self._believed - self._stored[0]) > HOUR:
            # On a full disk, retention may be what makes room.
            with suppress(Unavailable):
                with self._database.write() as connection:
                    connection.execute(CLOCK.delete())
                    connection.execute(CLOCK.insert().values(believed=self._believed, jumped_to=self._jumped_to))
                self._stored = self._believed, self._jumped_to
        return self._believed
