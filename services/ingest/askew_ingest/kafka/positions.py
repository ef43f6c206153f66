"""kafka.db: how far into each partition this installation has stored.

The group's offsets lie with the brokers, so a restore does not take them back. These are restored with the rows.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property

import sqlalchemy as sa

from askew.runtime import database
from askew_ingest.kafka.backlog import Place

POSITIONS = sa.Table(
    "positions",
    sa.MetaData(),
    sa.Column("topic", sa.Text, primary_key=True),
    sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("next_offset", sa.BigInteger, nullable=False),
)
MIGRATIONS: list[database.Migration] = [POSITIONS.create]
_KEY = sa.tuple_(POSITIONS.c.topic, POSITIONS.c.partition)


class Positions:
    def __init__(self, store: Callable[[], database.Place]) -> None:
        """The store is opened at its first use, since ingest starts while PostgreSQL is away."""
        self._store, self._opened = store, ExitStack()
        self.close = self._opened.close

    def load(self) -> dict[Place, int]:
        with self._database.read() as connection:
            return {(row.topic, row.partition): row.next_offset for row in connection.execute(POSITIONS.select())}

    def save(self, offsets: Mapping[Place, int]) -> None:
        rows = [{"topic": topic, "partition": number, "next_offset": at} for (topic, number), at in offsets.items()]
        with self._database.write() as connection:
            connection.execute(POSITIONS.delete().where(_KEY.in_(list(offsets))))
            connection.execute(POSITIONS.insert(), rows)

    @cached_property
    def _database(self) -> database.Database:
        opened = database.Database(self._store(), MIGRATIONS)
        self._opened.callback(opened.close)
        return opened
