"""findings.db: each finding once, in the order in which it was made."""

import threading
from collections import deque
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
    sa.Column("sequence", Serial, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False),
    sa.Column("log_offset", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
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
_IDS_AT_ONCE = 10_000
_FINDINGS_IN_MEMORY = 1000


class FindingStore:
    """One thread at a time adds. Sequence numbers count up from 1."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, [_TABLES.create_all])
        self.id, self.close = self._database.id, self._database.close
        self._grown = threading.Condition()
        # A subscriber that keeps up is served from here.
        self._latest: deque[Finding] = deque(maxlen=_FINDINGS_IN_MEMORY)
        with self._database.read() as connection:
            last = connection.execute(FINDINGS.select().order_by(FINDINGS.c.sequence.desc()).limit(1)).first()
        self.last_sequence: int = last.sequence if last else 0
        self.last_log_offset: int = last.log_offset if last else 0

    def add(self, findings: Sequence[Finding], log_offset: int, now: int) -> None:
        """Store those that are new. A replay makes the others again."""
        try:
            self._insert(findings, log_offset, now)
        except sa.exc.IntegrityError:
            new = {finding.id: finding for finding in findings}
            ids = list(new)
            with self._database.read() as connection:
                for first in range(0, len(ids), _IDS_AT_ONCE):
                    for known in connection.scalars(_KNOWN, {"ids": ids[first : first + _IDS_AT_ONCE]}):
                        del new[known]
            if new:
                self._insert(list(new.values()), log_offset, now)

    def _insert(self, findings: Sequence[Finding], log_offset: int, now: int) -> None:
        rows = [
            {
                "sequence": sequence,
                "id": finding.id,
                "monitor": finding.name,
                "time": finding.time.ToNanoseconds(),
                "written": now,
                "log_offset": log_offset,
                "data": finding.SerializeToString(),
            }
            for sequence, finding in enumerate(findings, self.last_sequence + 1)
        ]
        with self._database.write() as connection:
            connection.execute(_INSERT, rows)
        with self._grown:
            self._latest.extend(findings)
            self.last_sequence, self.last_log_offset = self.last_sequence + len(findings), log_offset
            self._grown.notify_all()

    def after(self, sequence: int, most: int, monitor: str = "", since: int = EARLIEST) -> dict[int, Finding]:
        """Return the next findings that match, by sequence number."""
        with self._database.read() as connection:
            bounds = {"after": sequence, "since": since, "most": most, "monitor": monitor}
            rows = connection.execute(_AFTER_IN_MONITOR if monitor else _AFTER, bounds)
            return {row.sequence: Finding.FromString(row.data) for row in rows}

    def wait(self, after: int, seconds: float) -> dict[int, Finding]:
        """Return the next findings of any monitor, waiting for some if there are none."""
        with self._grown:
            self._grown.wait_for(lambda: self.last_sequence > after, seconds)
            last = self.last_sequence
            if last - after <= len(self._latest):
                return {last + 1 + back: self._latest[back] for back in range(after - last, 0)}
        return self.after(after, _FINDINGS_IN_MEMORY)

    def expire(self, written_before: int) -> None:
        # The last one stays, to say where the sequence stands.
        kept = sa.select(FINDINGS.c.sequence).where(FINDINGS.c.written >= written_before).order_by(FINDINGS.c.sequence)
        with self._database.write() as connection:
            first_kept = connection.scalar(kept.limit(1)) or self.last_sequence
            connection.execute(FINDINGS.delete().where(FINDINGS.c.sequence < first_kept))
