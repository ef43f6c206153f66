"""Stored rows that fail their checksum. Readers pass over them, upkeep takes them out, and status names them."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
# If these do not get around the damage, it is more than a few pages.
_MOST_DELETES = 2000


def span_of(chunk: Any) -> str:
    return f"from {format_time(chunk.oldest // SECOND * SECOND)} to {format_time(chunk.newest // SECOND * SECOND)}"


def delete_around_damage(
    database: Database, key: sa.Column[int], which: Sequence[sa.ColumnElement[bool]], tell: Callable[[str], None]
) -> int:
    """Count the rows that went. One that SQLite cannot delete fails a whole statement, so the keys are halved."""
    statement, deleted = key.table.delete().where(*which), 0
    spans: list[range | None] = [None]
    for _ in range(_MOST_DELETES):
        span = spans.pop()
        try:
            with database.write() as connection:
                within = statement if span is None else statement.where(key.between(span[0], span[-1]))
                count = connection.execute(within).rowcount
            deleted += count
        except DamagedStore as error:
            tell(str(error))
            span = span or _keys_in(database, key)
            spans += [span[len(span) // 2 :], span[: len(span) // 2]] if len(span) > 1 else []
        if not spans:
            break
    return deleted


def _keys_in(database: Database, key: sa.Column[int]) -> range:
    with database.read() as connection:
        return range((connection.scalar(sa.select(sa.func.max(key))) or 0) + 1)


class DamageReports:
    """What has been lost of late. `owner` tells apart those that share a store."""

    def __init__(self, database: Database, owner: str = "") -> None:
        self._database, self._owner = database, owner
        with database.read() as connection:
            own = sa.select(DAMAGE.c.report, DAMAGE.c.noticed).filter_by(owner=owner).order_by(DAMAGE.c.id)
            self._noticed: dict[str, int] = {row.report: row.noticed for row in connection.execute(own)}
        self._stored = set(self._noticed)

    def tell(self, report: str) -> None:
        """Any thread may, whatever transaction it is in. A report that recurs stays fresh."""
        if report not in self._noticed:
            log.error("%s", report)
        self._noticed[report] = time.time_ns()

    @contextmanager
    def passed_over(self) -> Iterator[None]:
        """For upkeep that the service can do without. Starting again would only meet the same damage."""
        try:
            yield
        except DamagedStore as error:
            self.tell(str(error))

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
        # Where SQLite's own links are broken, it cannot even delete the row. Readers go on passing over these.
        self.stuck: set[int] = set()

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
        removed = 0
        for id in self.damaged.copy() - self.stuck:
            self.damaged.discard(id)
            try:
                with self._database.write() as connection:
                    # A second look, as the id may be another chunk's by now.
                    if self._intact(connection, id) is None:
                        removed += connection.execute(self._table.delete().filter_by(id=id)).rowcount
            except DamagedStore:
                self.stuck.add(id)
        return removed > 0

    def delete(self, *which: sa.ColumnElement[bool]) -> bool:
        """Say whether any went."""
        return delete_around_damage(self._database, self._table.c.id, which, self._reports.tell) > 0

    def _intact(self, connection: sa.Connection, id: int) -> Any:
        try:
            row = connection.execute(self._by_id, {"wanted": id}).first()
        except sa.exc.DatabaseError as error:
            if not is_damage(error):
                raise
            return None
        return row if row is not None and is_intact(row._mapping) else None
