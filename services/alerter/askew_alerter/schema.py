"""The tables of alerts.db. Times are nanoseconds of the alerter's clock."""

from typing import Any

import sqlalchemy as sa

from askew.runtime.database import Migration, Serial
from askew.runtime.retention import CLOCK
from askew.v1 import alerter_pb2 as pb

FIRING, MATCH = pb.ALERT_STATE_FIRING, pb.ALERT_STATE_MATCH
ACKNOWLEDGED, RESOLVED = pb.ALERT_STATE_ACKNOWLEDGED, pb.ALERT_STATE_RESOLVED
OPEN = (FIRING, ACKNOWLEDGED)

WAITING, SENT, FAILED = pb.DELIVERY_STATE_WAITING, pb.DELIVERY_STATE_SENT, pb.DELIVERY_STATE_FAILED
HELD, SKIPPED = pb.DELIVERY_STATE_HELD, pb.DELIVERY_STATE_SKIPPED

# The most matches that share one row of DELIVERIES.
LARGEST_BUNDLE = 5000

_TABLES = sa.MetaData()


def _number(name: str, **options: bool) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0", **options)  # type: ignore[arg-type]


def _text(name: str, **options: bool) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=False, server_default="", **options)  # type: ignore[arg-type]


# One row.
STATE = sa.Table(
    "state",
    _TABLES,
    sa.Column("routing", sa.LargeBinary, nullable=False),
    _text("findings_store"),
    _number("sequence"),
    # The time of the last change to what receivers are owed. It always rises, and so orders the changes.
    _number("revision"),
    _number("last_incident"),
)
INCIDENTS = sa.Table(
    "incidents",
    _TABLES,
    sa.Column("number", Serial, primary_key=True, autoincrement=False),
    _text("id"),
    # A match's time, and 0 for the incidents that last. Indexed by their random ids alone, each match of a flood would
    # rewrite a page of its own.
    _number("shelf"),
    _text("name"),
    _number("state"),
    _number("severity"),
    sa.Column("score", sa.Double, nullable=False),
    _number("updated"),
    # An IncidentRecord.
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index("incidents_by_id", "shelf", "id", unique=True),
    sa.Index("incidents_by_state", "state", "updated"),
    sa.Index("incidents_by_name", "name", "number"),
)
# Where a receiver stands with an incident. It is told the story so far, so findings cannot overtake each other.
DELIVERIES = sa.Table(
    "deliveries",
    _TABLES,
    _number("incident", primary_key=True),
    _text("receiver", primary_key=True),
    # In a flood, one row stands for this many matches with numbers in a row.
    _number("size"),
    _number("state"),
    # Rows that wait in one batch share a message. It is the group at first, and then the thread if there is one.
    _text("batch"),
    _text("thread"),
    # From the route.
    _number("wait"),
    _number("spacing"),
    _number("repeat"),
    # Revisions: when it began to wait, its latest news, and how far the receiver has been told.
    _number("queued"),
    _number("revision"),
    _number("told"),
    # When a waiting row is sent, and when any other begins to wait again.
    _number("due"),
    _number("attempts"),
    _number("first_sent"),
    _number("last_sent"),
    _text("reason"),
    sa.Index("deliveries_by_due", "receiver", "state", "due", "size"),
    sa.Index("deliveries_by_batch", "receiver", "batch", "state"),
    sqlite_with_rowid=False,
)
# Finished messages: digests, and emails that one recipient still lacks.
LETTERS = sa.Table(
    "letters",
    _TABLES,
    sa.Column("number", Serial, primary_key=True),
    _text("receiver"),
    _text("recipient"),
    _text("thread"),
    sa.Column("message", sa.JSON, nullable=False),
    _number("state"),
    _number("queued"),
    _number("due"),
    _number("attempts"),
    _text("reason"),
    sa.Index("letters_in_order", "receiver", "state", "recipient", "number"),
)
# Only receivers whose last attempt failed.
FAULTS = sa.Table(
    "faults",
    _TABLES,
    _text("receiver", primary_key=True),
    _text("reason"),
    _number("since"),
    _number("failures"),
    _number("quiet_until"),
)
# What counts towards a webhook's rate limit.
ACTIONS = sa.Table(
    "actions",
    _TABLES,
    _text("receiver", primary_key=True),
    _text("finding", primary_key=True),
    _number("incident"),
    _number("time"),
    sa.Index("actions_by_time", "receiver", "time"),
)
SILENCES = sa.Table(
    "silences", _TABLES, _text("id", primary_key=True), sa.Column("silence", sa.LargeBinary, nullable=False)
)
DIGESTS = sa.Table("digests", _TABLES, _text("name", primary_key=True), _number("reported_at"), _number("revision"))


def unindexed(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Keep the query planner from choosing an index for this column's sake, where another is far narrower."""
    return column.concat("") if isinstance(column.type, sa.Text) else column + 0


def _create(connection: sa.Connection) -> None:
    _TABLES.create_all(connection)
    CLOCK.create(connection)
    connection.execute(STATE.insert().values(routing=b""))


MIGRATIONS: list[Migration] = [_create]
