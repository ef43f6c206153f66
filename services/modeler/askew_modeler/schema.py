"""The tables of registry.db."""

import sqlalchemy as sa

from askew.runtime.database import Migration, Serial

_TABLES = sa.MetaData()

MONITORS = sa.Table(
    "monitors",
    _TABLES,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("spec", sa.LargeBinary, nullable=False),
)

# As last applied. After a rollout's step, another version may be in force.
RULES = sa.Table(
    "rules",
    _TABLES,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("spec", sa.LargeBinary, nullable=False),
)

VERSIONS = sa.Table(
    "versions",
    _TABLES,
    sa.Column("monitor", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("state", sa.Integer, nullable=False, index=True),
    sa.Column("refusal", sa.Text, nullable=False),
    sa.Column("info", sa.LargeBinary, nullable=False),
)

# A version's bytes never change. They lie in pieces, each small enough for one reply.
PIECES = sa.Table(
    "pieces",
    _TABLES,
    sa.Column("monitor", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

ROLLOUTS = sa.Table(
    "rollouts",
    _TABLES,
    sa.Column("monitor", sa.Text, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

VERDICTS = sa.Table(
    "verdicts",
    _TABLES,
    sa.Column("monitor", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("stage", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

CHANGES = sa.Table(
    "changes",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("request_id", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

JOBS = sa.Table(
    "jobs",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("state", sa.Integer, nullable=False, index=True),
    sa.Column("version", sa.Integer, nullable=False, default=0),
    sa.Column("error", sa.Text, nullable=False, default=""),
    sa.Column("cause", sa.Integer, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    # Empty unless it trains with other settings than the monitor's.
    sa.Column("spec", sa.LargeBinary, nullable=False),
    sa.Column("groups_done", sa.Integer, nullable=False, default=0),
    sa.Column("groups_total", sa.Integer, nullable=False, default=0),
    sa.Column("cancelled_by", sa.Text, nullable=False, default=""),
    sa.Column("create_time", sa.BigInteger, nullable=False),
    sa.Column("start_time", sa.BigInteger, nullable=False, default=0),
    sa.Column("end_time", sa.BigInteger, nullable=False, default=0),
    sa.Column("tries", sa.Integer, nullable=False, default=0),
    sqlite_autoincrement=True,
)

FEEDBACK = sa.Table(
    "feedback",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("incident", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

MIGRATIONS: list[Migration] = [_TABLES.create_all]
