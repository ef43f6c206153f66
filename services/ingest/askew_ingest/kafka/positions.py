"""kafka.db: how far into each partition this installation has stored.

The group's offsets lie with the brokers, so a restore does not take them back. These are restored with the rows.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from askew.errors import Unavailable
from askew.runtime.database import Database, Migration, Place
from askew.runtime.disks import note_failure
from askew.runtime.migrations import DamagedStore
from askew_ingest.kafka.backlog import Partition

POSITIONS = sa.Table(
    "positions",
    sa.MetaData(),
    sa.Column("topic", sa.Text, primary_key=True),
    sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("next_offset", sa.BigInteger, nullable=False),
)
MIGRATIONS: list[Migration] = [POSITIONS.create]
_KEY = sa.tuple_(POSITIONS.c.topic, POSITIONS.c.partition)


class Positions:
    def __init__(self, store: Callable[[], Place]) -> None:
        """The store is opened at its first use, since ingest starts while PostgreSQL is away."""
        self._store = store
        self._database: Database | None = None

    def load(self) -> dict[Partition, int]:
        with self._opened() as database, database.read() as connection:
            return {(row.topic, row.partition): row.next_offset for row in connection.execute(POSITIONS.select())}

    def save(self, offsets: Mapping[Partition, int]) -> None:
        rows = [{"topic": topic, "partition": number, "next_offset": at} for (topic, number), at in offsets.items()]
        with self._opened() as database, database.write() as connection:
            connection.execute(POSITIONS.delete().where(_KEY.in_(list(offsets))))
            connection.execute(POSITIONS.insert(), rows)

    def close(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()

    @contextmanager
    def _opened(self) -> Iterator[Database]:
        try:
            self._database = self._database or Database(self._store(), MIGRATIONS)
            yield self._database
        except DamagedStore as error:
            # The file may be deleted while ingest runs.
            self.close()
            note_failure(Path(error.store), problem := f"{error.finding} Delete it, and Kafka is read again.")
            raise Unavailable(problem) from error
