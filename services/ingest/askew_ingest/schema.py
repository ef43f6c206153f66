"""The tables of history.db."""

import sqlalchemy as sa

from askew.runtime.checksums import CHECKSUM
from askew.runtime.damage import DAMAGE
from askew.runtime.database import Migration, Serial
from askew.runtime.retention import CLOCK

_TABLES = sa.MetaData()

# Ranges of handles that follow each other without a gap, and the series that are left of each, compressed by zlib,
# which has its own checksum. History could not be read if a row were lost, so each holds them twice.
SERIES = sa.Table(
    "series",
    _TABLES,
    sa.Column("last_handle", Serial, primary_key=True, autoincrement=False),
    sa.Column("first_handle", sa.BigInteger, nullable=False),
    # The number of the deletion that wrote the row, or 0.
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Column("spare", sa.LargeBinary, nullable=False),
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
    # A bit for each seat of the block, set if its series has samples here.
    sa.Column("seats", sa.LargeBinary, nullable=False),
    sa.Column(CHECKSUM, sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Index("chunks_by_block", "metric", "block", "newest"),
)

# One row: the chunks hold every sample of the log up to this offset.
COMPACTED = sa.Table("compacted", _TABLES, sa.Column("log_offset", sa.BigInteger, nullable=False))

EVENT_CHUNKS = sa.Table(
    "event_chunks",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("stream", sa.Text, nullable=False),
    sa.Column("oldest", sa.BigInteger, nullable=False),
    sa.Column("newest", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
    sa.Column("row_count", sa.Integer, nullable=False),
    sa.Column("fields", sa.JSON, nullable=False),
    sa.Column(CHECKSUM, sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Index("event_chunks_by_stream", "stream", "newest"),
)

# What has been stored once: values of a key field, and request ids, whose `field` is empty.
EVENT_KEYS = sa.Table(
    "event_keys",
    _TABLES,
    sa.Column("stream", sa.Text, primary_key=True),
    sa.Column("field", sa.Text, primary_key=True),
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)

# The highest offset stored from each of the sources that writes have named. It outlives the events.
EVENT_SOURCES = sa.Table(
    "event_sources",
    _TABLES,
    sa.Column("stream", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("highest", sa.BigInteger, nullable=False),
)

# One row: the three tables above hold every event of the log up to this offset.
EVENTS_COMPACTED = sa.Table("events_compacted", _TABLES, sa.Column("log_offset", sa.BigInteger, nullable=False))


def _create(connection: sa.Connection) -> None:
    _TABLES.create_all(connection)
    DAMAGE.create(connection)
    CLOCK.create(connection)
    for table in (COMPACTED, EVENTS_COMPACTED):
        connection.execute(table.insert().values(log_offset=0))


MIGRATIONS: list[Migration] = [_create]
