"""The tables of history.db."""

import sqlalchemy as sa

from askew.runtime.database import Migration, Serial

_TABLES = sa.MetaData()

SERIES = sa.Table(
    "series",
    _TABLES,
    sa.Column("handle", Serial, primary_key=True, autoincrement=False),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("labels", sa.JSON, nullable=False),
)

CHUNKS = sa.Table(
    "chunks",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("block", sa.Integer, nullable=False),
    sa.Column("oldest", sa.BigInteger, nullable=False),
    sa.Column("newest", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
    sa.Column("row_count", sa.Integer, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Index("chunks_by_block", "metric", "block", "newest"),
)

# One row: the chunks hold every sample of the log up to this offset.
COMPACTED = sa.Table("compacted", _TABLES, sa.Column("log_offset", sa.BigInteger, nullable=False))


def _create(connection: sa.Connection) -> None:
    _TABLES.create_all(connection)
    connection.execute(COMPACTED.insert().values(log_offset=0))


MIGRATIONS: list[Migration] = [_create]
