"""Stored rows that fail their checksum. Readers pass over them, upkeep takes them out, and status names them."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from askew.data.time import SECOND, WEEK, format_time
from askew.runtime.checksums import is_intact
from askew.runtime.database import Database, Serial
from askew.runtime.migrations import DamagedStore, is_damage

log = logging.getLogger(__name__)

DAMAGE = sa.Table(
    "damage",
    sa.MetaData(),
    sa.Column("id", Serial, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("noticed", sa.BigInteger, nullable=False),
    sa.Column("report", sa.Text, nullable=False),
)
_TOLD_FOR = WEEK
_MOST_TOLD = 10


def span_of(chunk: Any) -> str:
    return f"from {format_time(chunk.oldest // SECOND * SECOND)} to {format_time(chunk.newest // SECOND * SECOND)}"


class DamageReports:
    """What has been lost of late. `owner` tells apart those that share a store."""

    def __init__(self, database: Database, owner: str = "") -> None:
        self._database, self._owner = database, owner
        with database.read() as connection:
            own = sa.select(DAMAGE.c.report, DAMAGE.c.noticed).filter_by(owner=owner).order_by(DAMAGE.c.id)
            self._noticed: dict[str, int] = {row.report: row.noticed for row in connection.execute(own)}
        self._stored = set(self._noticed)

    def tell(self, report: str) -> None:
        """Any thread may, whatever transaction it is in."""
        if report not in self._noticed:
            self._noticed[report] = time.time_ns()
            log.error("%s", report)

    def store(self) -> None:
        if new := {report: when for report, when in list(self._noticed.items()) if report not in self._stored}:
            with self._database.write() as connection:
                connection.execute(DAMAGE.delete().where(DAMAGE.c.noticed < time.time_ns() - _TOLD_FOR))
                rows = [{"owner": self._owner, "noticed": when, "report": report} for report, when in new.items()]
                connection.execute(DAMAGE.insert(), rows)
            self._stored.update(new)

    def warnings(self) -> list[str]:
        fresh = [report for report, when in list(self._noticed.items()) if when > time.time_ns() - _TOLD_FOR]
        untold = len(fresh) - _MOST_TOLD
        return fresh[:_MOST_TOLD] + [f"The service's log has {untold:,} more reports of damage."] * (untold > 0)


class CheckedChunks:
    """The way to read a table of chunks that have an `id` and a checksum."""

    def __init__(
        self, database: Database, table: sa.Table, reports: DamageReports, describe: Callable[[Any], str]
    ) -> None:
        """`describe` says what a chunk held, from its other columns."""
        self._database, self._table, self._reports, self._describe = database, table, reports, describe
        self._by_id = table.select().where(table.c.id == sa.bindparam("wanted"))
        self._labels = self._by_id.with_only_columns(
            *(column for column in table.c if not isinstance(column.type, sa.LargeBinary))
        )
        self.damaged: set[int] = set()

    def load(self, connection: sa.Connection, id: int) -> Any:
        """Give a chunk's row, or None if it is damaged."""
        if (row := self._intact(connection, id)) is None:
            self.damaged.add(id)
            what = self._describe(connection.execute(self._labels, {"wanted": id}).one())
            self._reports.tell(f"A chunk was damaged, and is left out: {what}. Check the disk.")
        return row

    def remove_damaged(self) -> bool:
        """Only the thread that rewrites chunks may call this. Say whether any went."""
        self._reports.store()
        if not (suspects := list(self.damaged)):
            return False
        # Where SQLite's own links are broken, it cannot even delete the row. Readers go on passing over it.
        with suppress(DamagedStore), self._database.write() as connection:
            self.damaged.difference_update(suspects)
            # A second look, as the id may be another chunk's by now.
            gone = [id for id in suspects if self._intact(connection, id) is None]
            return connection.execute(self._table.delete().where(self._table.c.id.in_(gone))).rowcount > 0
        return False

    def _intact(self, connection: sa.Connection, id: int) -> Any:
        try:
            row = connection.execute(self._by_id, {"wanted": id}).first()
        except sa.exc.DatabaseError as error:
            if not is_damage(error):
                raise
            return None
        return row if row is not None and is_intact(row._mapping) else None
