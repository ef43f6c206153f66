"""The seam for history, the registry, findings and alert state: SQLAlchemy Core, on SQLite or PostgreSQL."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from askew.runtime.migrations import connect_sqlite, pending, storage_errors

Migration = Callable[[sa.Connection], None]
# Numbers itself on SQLite, which does so only for INTEGER, and holds 64 bits everywhere.
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

STORE = sa.Table(
    "store",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("format", sa.Integer, nullable=False),
)


class Backend(Protocol):
    def read(self) -> AbstractContextManager[sa.Connection]:
        """See the store as it is at the first query, whatever is written meanwhile."""

    def write(self) -> AbstractContextManager[sa.Connection]:
        """Make changes that are durable, all or none, when the block ends. Writers take turns."""

    def close(self) -> None: ...


# Where a store lies. A path is that of a SQLite file.
Place = Path | Backend


class Database:
    """One service's store, migrated to the newest format. `id` tells it from any other."""

    def __init__(self, place: Place, migrations: Sequence[Migration], *, bulky: bool = False) -> None:
        backend = _Sqlite(place, bulky) if isinstance(place, Path) else place
        self.read, self.write, self.close = backend.read, backend.write, backend.close
        try:
            self.id: str = place.id if isinstance(place, Database) else self._migrate(place, migrations)
        except Exception:
            if backend is not place:
                backend.close()
            raise

    def through(self, backend: Backend) -> "Database":
        """Give another way to the same store, which needs no migrating."""
        other = copy(self)
        other.read, other.write, other.close = backend.read, backend.write, backend.close
        return other

    def _migrate(self, place: Place, migrations: Sequence[Migration]) -> str:
        while True:
            # One step at a time, and each after a fresh look, since replicas start together.
            with self.write() as connection:
                STORE.create(connection, checkfirst=True)
                if connection.execute(STORE.select()).first() is None:
                    connection.execute(STORE.insert().values(id=uuid.uuid4().hex, format=0))
                store = connection.execute(STORE.select()).one()
                if not (steps := pending(place, store.format, migrations)):
                    return str(store.id)
                number, migrate = steps[0]
                migrate(connection)
                connection.execute(STORE.update().values(format=number))


class _Sqlite:
    def __init__(self, path: Path, bulky: bool) -> None:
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

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        # It ends with a rollback, as SQLite refuses the commit of a reader that has passed over damage.
        with storage_errors(self._path), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self._writing, storage_errors(self._path), self._writer.begin():
            yield self._writer

    def close(self) -> None:
        with self._writing:
            self._writer.close()
        self._engine.dispose()
