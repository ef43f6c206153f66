"""Stores in PostgreSQL, a schema each, and the claims that keep an earlier owner from writing to them."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.types.numeric import IntLoader
from psycopg.types.string import StrDumperUnknown
from sqlalchemy.dialects.postgresql import insert

from askew.errors import InvalidInput, Unavailable
from askew.runtime.cluster_settings import Cluster

# A writer that is silent for this long, because its process is frozen, loses its transaction and its locks.
_SILENT_WRITER_SECONDS = 10
_LINK: dict[str, Any] = {
    "connect_timeout": 3,
    "application_name": "askew",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# Faults of the server or its settings, and not of a request.
_PASSING = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.InternalError,
    psycopg.errors.InsufficientPrivilege,
)
_NOW = sa.select(sa.cast(sa.extract("epoch", sa.func.clock_timestamp()) * 1_000_000, sa.BigInteger))
_TAKE_TURN = sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtextextended(sa.bindparam("name", type_=sa.Text), 0)))


class Postgres:
    """Nothing is asked of the server until it is needed."""

    def __init__(self, cluster: Cluster) -> None:
        self.name, self._url = cluster.name, cluster.postgres
        try:
            parts = psycopg.conninfo.conninfo_to_dict(self._url)
        except psycopg.Error:
            raise InvalidInput("ASKEW_POSTGRES_URL cannot be read. Write special characters as %XX.") from None
        self._where = f"PostgreSQL at {parts.get('host', 'its socket')}:{parts.get('port', 5432)}"
        self.readers = self._pool(isolation_level="REPEATABLE READ")
        self.writers = self._pool(f"SET idle_in_transaction_session_timeout = '{_SILENT_WRITER_SECONDS}s'")
        self.claims = sa.Table(
            "claims",
            sa.MetaData(schema=self.name),
            sa.Column("name", sa.Text, primary_key=True),
            sa.Column("epoch", sa.BigInteger, nullable=False),
            sa.Column("address", sa.Text, nullable=False),
        )
        self._facts = sa.Table(
            "facts",
            self.claims.metadata,
            sa.Column("name", sa.Text, primary_key=True),
            sa.Column("value", sa.BigInteger, nullable=False),
        )
        self._schemas: set[str] = set()

    def connect(self, setting: str = "") -> psycopg.Connection[Any]:
        connection = psycopg.connect(self._url, autocommit=True, **_LINK)
        connection.adapters.register_dumper(str, _Text)
        # The only such numbers are sums of integers.
        connection.adapters.register_loader("numeric", IntLoader)
        if setting:
            connection.execute(setting)
        return connection

    def now(self) -> int:
        """Give the one time that all replicas agree on, in microseconds."""
        with self.errors(), self.readers.connect() as connection:
            return int(connection.execute(_NOW).scalar_one())

    def fact(self, name: str, proposal: int) -> int:
        """Give the value that was proposed first."""
        self._make(self.name)
        with self.errors(), self.writers.begin() as connection:
            connection.execute(insert(self._facts).values(name=name, value=proposal).on_conflict_do_nothing())
            return int(connection.execute(sa.select(self._facts.c.value).filter_by(name=name)).scalar_one())

    def begin_receiving(self, origin: int) -> None:
        """Keep replicas out while the data folder that has this number, which is not 0, is moved in."""
        if self.fact("origin", origin) != origin or self._is_whole():
            raise InvalidInput(f"The cluster {self.name} is in use already. Choose a new ASKEW_CLUSTER_NAME.")

    def end_receiving(self) -> None:
        self.fact("whole", 1)

    def require_whole(self) -> None:
        if self.fact("origin", 0) and not self._is_whole():
            raise Unavailable(
                "A data folder is being moved into the cluster. If `askew move` has failed, run it again."
            )

    def _is_whole(self) -> bool:
        with self.errors(), self.readers.connect() as connection:
            return connection.execute(self._facts.select().filter_by(name="whole")).first() is not None

    def store(self, name: str, claim: "Claim | None" = None, *, in_turn: bool = True) -> "Schema":
        """Without `in_turn`, writers that hold different claims do not wait for each other."""
        self._make(schema := f"{self.name}_{name}")
        return Schema(self, schema, claim, in_turn)

    def claim(self, name: str, epoch: int, address: str) -> "Claim":
        """Wait for any write under an earlier claim, and forbid all later ones."""
        self._make(self.name)
        row = insert(self.claims).values(name=name, epoch=epoch, address=address)
        newer = row.on_conflict_do_update(
            index_elements=["name"], set_={"epoch": epoch, "address": address}, where=self.claims.c.epoch < epoch
        )
        with self.errors(), self.writers.begin() as connection:
            if connection.execute(newer.returning(self.claims.c.name)).first() is None:
                raise Unavailable(f"Another replica has taken over {name}.")
        return Claim(self.claims, name, epoch)

    def next_epoch(self, name: str) -> int:
        self._make(self.name)
        with self.errors(), self.readers.connect() as connection:
            return int(connection.scalar(sa.select(self.claims.c.epoch).filter_by(name=name)) or 0) + 1

    def claimant(self, name: str) -> str | None:
        """Give the address of the replica that made the last claim."""
        self._make(self.name)
        with self.errors(), self.readers.connect() as connection:
            address = connection.scalar(sa.select(self.claims.c.address).filter_by(name=name))
        return str(address) if address else None

    def listen(self, store: str, look: Callable[[], object], stopping: threading.Event) -> None:
        """Call `look` at the start, and after each write to a store that calls `notify`."""
        with self.errors(), self.connect(f"LISTEN {self.name}_{store}") as session:
            look()
            while not stopping.is_set():
                if list(session.notifies(timeout=0.5, stop_after=1)):
                    look()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            cause = getattr(error, "orig", error)
            words = str(cause).partition("\n")[0].rpartition(" failed: ")[2].removeprefix("FATAL:").strip(" .")
            if isinstance(cause, _PASSING):
                raise Unavailable(f"Cannot use {self._where}: {words}. The call can be repeated.") from error
            if isinstance(cause, psycopg.DataError):
                raise InvalidInput(f"{self._where} refused the request: {words}.") from error
            raise

    def close(self) -> None:
        self.readers.dispose()
        self.writers.dispose()

    def _pool(self, setting: str = "", **options: Any) -> sa.Engine:
        def connect() -> psycopg.Connection[Any]:
            connection = self.connect(setting)
            connection.autocommit = False
            return connection

        return sa.create_engine("postgresql+psycopg://", creator=connect, pool_size=3, max_overflow=-1, **options)

    def _make(self, schema: str) -> None:
        if schema not in self._schemas:
            with self.errors(), self.writers.begin() as connection:
                connection.execute(_TAKE_TURN, {"name": schema})
                connection.execute(sa.schema.CreateSchema(schema, if_not_exists=True))
                if schema == self.name:
                    self.claims.metadata.create_all(connection)
            self._schemas.add(schema)


def schema_of(connection: sa.Connection) -> str:
    return str(connection.get_execution_options()["schema_translate_map"][None])


def notify(connection: sa.Connection) -> None:
    connection.execute(sa.select(sa.func.pg_notify(schema_of(connection), "")))


class Claim:
    """The right to write. Once `lost` is set, its holder must start again from what is stored."""

    def __init__(self, claims: sa.Table, name: str, epoch: int) -> None:
        self._name, self.lost = name, threading.Event()
        # By the monotonic clock. A process that wakes from a pause must not act on what it knew.
        self.sure_until = math.inf
        self._held = sa.select(claims.c.name).filter_by(name=name, epoch=epoch).with_for_update(read=True)

    def require(self, connection: sa.Connection | None = None) -> None:
        """With a connection, keep any new owner waiting until its transaction ends."""
        if connection is not None and connection.execute(self._held).first() is None:
            self.lost.set()
        if self.lost.is_set() or time.monotonic() > self.sure_until:
            raise Unavailable(f"This replica is handing over {self._name}. The call can be repeated.")


class Schema:
    """A backend for `Database`."""

    def __init__(self, postgres: Postgres, name: str, claim: Claim | None, in_turn: bool) -> None:
        self._postgres, self._name, self._claim, self._in_turn = postgres, name, claim, in_turn
        within = partial(sa.Engine.execution_options, schema_translate_map={None: name})
        self._readers, self._writers = within(postgres.readers), within(postgres.writers)

    def __str__(self) -> str:
        return f"The schema {self._name}"

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        if self._claim:
            self._claim.require()
        with self._postgres.errors(), self._readers.begin() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self._postgres.errors(), self._writers.connect() as connection, ExitStack() as on_failure:
            if self._in_turn:
                connection.execute(_TAKE_TURN, {"name": self._name})
            if self._claim:
                self._claim.require(connection)
            yield connection
            if self._claim:
                # A commit that gets no answer may have happened, so memory can no longer be trusted.
                on_failure.callback(self._claim.lost.set)
            connection.commit()
            on_failure.pop_all()

    def close(self) -> None:
        """The connections belong to the whole process."""


class _Text(StrDumperUnknown):
    """PostgreSQL's text cannot hold U+0000. Names with it are refused on the way in; a remark may still have one."""

    def dump(self, obj: str) -> Any:
        return super().dump(obj.replace("\0", "\ufffd"))
