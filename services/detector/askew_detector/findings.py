"""findings.db: each finding once, in the order in which it was made."""

import threading
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from askew.data.time import EARLIEST
from askew.runtime.database import Database, Serial
from askew.v1.finding_pb2 import Finding

_TABLES = sa.MetaData()
FINDINGS = sa.Table(
    "findings",
    _TABLES,
    sa.Column("sequence", Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
    sa.Column("log_offset", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)
_KNOWN = sa.select(FINDINGS.c.id).where(FINDINGS.c.id.in_(sa.bindparam("ids", expanding=True)))
_INSERT = FINDINGS.insert()
_AFTER = (
    sa.select(FINDINGS.c.sequence, FINDINGS.c.data)
    .where(FINDINGS.c.sequence > sa.bindparam("after"), FINDINGS.c.time >= sa.bindparam("since"))
    .order_by(FINDINGS.c.sequence)
    .limit(sa.bindparam("most"))
)
_AFTER_IN_MONITOR = _AFTER.where(FINDINGS.c.monitor == sa.bindparam("monitor"))
_LAST = sa.select(FINDINGS.c.sequence, FINDINGS.c.log_offset).order_by(FINDINGS.c.sequence.desc()).limit(1)
_IDS_AT_ONCE = 10_000


class FindingStore:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, [_TABLES.create_all])
        self.id, self.close = self._database.id, self._database.close
        self._grown = threading.Condition()
        with self._database.read() as connection:
            last = connection.execute(_LAST).first()
        self.last_sequence: int = last.sequence if last else 0
        self.last_log_offset: int = last.log_offset if last else 0

    def add(self, findings: Sequence[Finding], log_offset: int, now: int) -> None:
        """Store those that are new. A replay makes the others again."""
        new = {finding.id: finding for finding in findings}
        with self._database.write() as connection:
            ids = list(new)
            for first in range(0, len(ids), _IDS_AT_ONCE):
                for known in connection.scalars(_KNOWN, {"ids": ids[first : first + _IDS_AT_ONCE]}):
                    del new[known]
            if not new:
                return
            shared = {"written": now, "log_offset": log_offset}
            rows = [
                {"id": one.id, "monitor": one.name, "time": one.time.ToNanoseconds(), "data": one.SerializeToString()}
                | shared
                for one in new.values()
            ]
            connection.execute(_INSERT, rows)
            last = connection.execute(_LAST).one()
        with self._grown:
            self.last_sequence, self.last_log_offset = last
            self._grown.notify_all()

    def after(self, sequence: int, most: int, monitor: str = "", since: int = EARLIEST) -> dict[int, Finding]:
        """Return the next findings that match, by sequence number."""
        with self._database.read() as connection:
            bounds = {"after": sequence, "since": since, "most": most, "monitor": monitor}
            rows = connection.execute(_AFTER_IN_MONITOR if monitor else _AFTER, bounds)
            return {row.sequence: Finding.FromString(row.data) for row in rows}

    def wait(self, after: int, seconds: float) -> bool:
        with self._grown:
            return self._grown.wait_for(lambda: self.last_sequence > after, seconds)

    def expire(self, written_before: int) -> None:
        with self._database.write() as connection:
            connection.execute(FINDINGS.delete().where(FINDINGS.c.written < written_before))
