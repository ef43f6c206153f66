"""The rows of a SQL query. No message holds the database's password."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
import sqlalchemy as sa

from askew.data.frames import from_columns
from askew.errors import AskewError, InvalidInput, Unavailable

PIECE_ROWS = 50_000
_SECRET_KEYS = ("pass", "pwd", "secret", "token", "key", "odbc_connect")
_URL_EXAMPLE = "Write it like postgresql://user@host/name or sqlite:///file.db."


def query_pieces(query: str, database: str | None) -> Iterator[pl.DataFrame]:
    url = _url(database)
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    except ImportError as error:
        raise InvalidInput(f"The driver for {url.drivername} is not installed. Install {error.name}.") from None
    except (sa.exc.ArgumentError, ValueError, TypeError):
        raise InvalidInput(
            f"Cannot use this URL for a database of the kind {url.drivername!r}. {_URL_EXAMPLE}"
        ) from None
    try:
        connection = engine.connect()
    except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
        raise _explained(Unavailable, "Cannot connect to the database", error, url) from None
    try:
        # It is never committed.
        with connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            # Without parameters, a colon or a percent sign means nothing to the driver.
            reader = connection.execution_options(stream_results=True, no_parameters=True, postgresql_readonly=True)
            result = reader.exec_driver_sql(query)
            if not result.returns_rows:
                raise InvalidInput("The query returns no table. Write one SELECT statement.")
            names = list(result.keys())
            yield _frame(names, result.fetchmany(PIECE_ROWS))
            while rows := result.fetchmany(PIECE_ROWS):
                yield _frame(names, rows)
    except sa.exc.SQLAlchemyError as error:
        raise _explained(InvalidInput, "The query failed", error, url) from None


def _url(database: str | None) -> sa.URL:
    if not database:
        raise InvalidInput("A query needs a database. Set ASKEW_SOURCE_DATABASE to its URL, or pass --database URL.")
    try:
        url = sa.make_url(database)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput(f"The database's URL cannot be read. {_URL_EXAMPLE}") from None
    if url.get_backend_name() == "sqlite":
        # SQLite would create it.
        if url.database and url.database != ":memory:" and "uri" not in url.query and not Path(url.database).is_file():
            raise InvalidInput(f"There is no database file {url.database}. An absolute path follows four slashes.")
    # The rest of the password would be taken for a name, which a driver's message repeats.
    elif "@" in f"{url.host}{url.database}":
        raise InvalidInput("The database's URL has an @ out of place. In a password, write @ as %40 and / as %2F.")
    return url


def _explained(kind: type[AskewError], what: str, error: Exception, url: sa.URL) -> AskewError:
    detail = " ".join(str(getattr(error, "orig", None) or error).split("\n")[0].split())
    given = url.normalized_query.items()
    secrets = [url.password, *(one for key, all in given if any(map(key.lower().count, _SECRET_KEYS)) for one in all)]
    for secret in filter(None, secrets):
        detail = detail.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return kind(f"{what}: {detail}")


def _frame(names: Sequence[str], rows: Sequence[Any]) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return from_columns([(name, _plain(cells)) for name, cells in zip(names, columns, strict=True)])


def _plain(cells: Sequence[Any]) -> Sequence[Any]:
    """Polars would scale each piece's decimals alike, and has no type for ids and addresses."""
    kinds = set(map(type, cells))
    if Decimal in kinds:
        return [
            (int(one) if one.is_finite() and one == int(one) else float(one)) if isinstance(one, Decimal) else one
            for one in cells
        ]
    if any(kind.__module__ not in ("builtins", "datetime") for kind in kinds):
        return [None if one is None else str(one) for one in cells]
    return cells
