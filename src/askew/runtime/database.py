"""The seam for history, the registry, findings and alert state: SQLAlchemy Core, here on SQLite."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from askew.runtime.migrations import connect_sqlite, pending, storage_errors

Migration = Callable[[sa.Connection], None]
# Numbers itself on SQLite, which does so only for INTEGER, and holds 64 bits everywhere.
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

_STORE = sa.Table(
    "store",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("format", sa.Integer, nullable=False),
)


class Database:
    """One service's store, migrated to the newest format. `id` tells it from any other."""

    def __init__(self, path: Path, migrations: Sequence[Migration], *, bulky: bool = False) -> None:
        self._path = path
        self._engine = sa.create_engine(
            "sqlite://", creator=lambda: connect_sqlite(path, bulky=bulky), poolclass=sa.QueuePool, max_overflow=-1
        )
        # Left to itself the driver begins no transaction for reads or DDL.
        sa.event.listen(self._engine, "begin", lambda connection: connection.connection.execute("BEGIN"))
        self._writing = threading.Lock()
        # Kept open, since a commit may be on the live path.
        with storage_errors(path):
            self._writer = self._engine.connect()
        with self.write() as connection:
            _STORE.create(connection, checkfirst=True)
            if connection.execute(_STORE.select()).first() is None:
                connection.execute(_STORE.insert().values(id=uuid.uuid4().hex, format=0))
            store = connection.execute(_STORE.select()).one()
        self.id: str = store.id
        for number, migrate in pending(path, store.format, migrations):
            with self.write() as connection:
                migrate(connection)
                connection.execute(_STORE.update().values(format=number))

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """See the store as it is at the first query, whatever is written meanwhile."""
        with storage_errors(self._path), self._engine.begin() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Make changes that are durable, all or none, when the block ends."""
        with self._writing, storage_errors(self._path), self._writer.begin():
            yield self._writer

    def close(self) -> None:
        with self._writing:
            self._writer.close()
        self._engine.dispose()
