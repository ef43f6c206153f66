"""findings.db: each finding once, in the order in which it was made. Matches lie in blocks of columns."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from askew.data.time import EARLIEST, LATEST
from askew.runtime import telemetry
from askew.runtime.checksums import CHECKSUM, checksummed, is_intact
from askew.runtime.damage import delete_around_damage
from askew.runtime.database import Database, Migration, Place, Serial
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, FINDING_KIND_RESOLVED, Finding

if TYPE_CHECKING:
    from askew.rules.matches import Matches

_TABLES = sa.MetaData()
# The row of a block has the sequence number and the time of its last match.
FINDINGS = sa.Table(
    "findings",
    _TABLES,
    sa.Column("sequence", Serial, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("monitor", sa.Text, nullable=False, index=True),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("written", sa.BigInteger, nullable=False),
    sa.Column("log_offset", sa.BigInteger, nullable=False),
    sa.Column("matches", sa.Integer, nullable=False),
    sa.Column("traceparent", sa.Text, nullable=False),
    sa.Column(CHECKSUM, sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
MIGRATIONS: list[Migration] = [_TABLES.create_all]
_KNOWN = sa.select(FINDINGS.c.id).where(FINDINGS.c.id.in_(sa.bindparam("ids", expanding=True)))
_LAST = sa.select(FINDINGS.c.sequence, FINDINGS.c.log_offset).order_by(FINDINGS.c.sequence.desc()).limit(1)
_INSERT = FINDINGS.insert()
_SINGLE = sa.case((FINDINGS.c.matches == 0, FINDINGS.c.data)).label("data")
_AFTER = (
    sa.select(FINDINGS.c.sequence, FINDINGS.c.traceparent, FINDINGS.c.monitor, FINDINGS.c.checksum, _SINGLE)
    .where(FINDINGS.c.sequence > sa.bindparam("after"), FINDINGS.c.time >= sa.bindparam("since"))
    .where(FINDINGS.c.log_offset <= sa.bindparam("through"))
    .order_by(FINDINGS.c.sequence)
    .limit(sa.bindparam("most"))
)
_AFTER_IN_MONITOR = _AFTER.where(FINDINGS.c.monitor == sa.bindparam("monitor"))
_IDS_AT_ONCE = 10_000
_FINDINGS_IN_MEMORY = 1000
_NAMED_IN_A_SPAN = 10

ById = dict[str, "Finding | Matches"]


class FindingStore:
    """One thread at a time adds. Sequence numbers count up from 1."""

    def __init__(self, place: Place, for_writing: Callable[[int], int] = int) -> None:
        """`for_writing` gives the time that retention counts from, for a time of the log."""
        self._database, self.for_writing = Database(place, MIGRATIONS), for_writing
        self.id, self.close = self._database.id, self._database.close
        self.tell_of_damage: Callable[[str], None] = logging.getLogger(__name__).error
        self._grown = threading.Condition()
        # A subscriber that keeps up is served from here, as long as there are no matches.
        self._latest: deque[Finding] = deque(maxlen=_FINDINGS_IN_MEMORY)
        # A large block is read a page at a time.
        self._last_block: tuple[int, Matches] | None = None
        self.last_sequence, self.last_log_offset = self._last_stored()

    def add(self, findings: Sequence["Finding | Matches"], log_offset: int, now: int) -> None:
        """Store those that are new. A replay makes the others again."""
        with telemetry.span("store findings", _described(findings)):
            new = {one.id if isinstance(one, Finding) else self._id_of(one, log_offset, now): one for one in findings}
            written = self.for_writing(now)
            self._add(new, {"written": written, "log_offset": log_offset, "traceparent": telemetry.traceparent()})

    def newest(self) -> int:
        return self.last_sequence

    def _id_of(self, matches: "Matches", log_offset: int, now: int) -> str:
        return f"{matches.deployment.spec.name} {matches.deployment.version} {log_offset} {now}"

    def _last_stored(self) -> tuple[int, int]:
        with self._database.read() as connection:
            return last_in(connection)

    def _add(self, findings: ById, shared: dict[str, Any]) -> None:
        try:
            with self._database.write() as connection:
                rows = insert(connection, findings, self.last_sequence, shared)
        except sa.exc.IntegrityError:
            with self._database.write() as connection:
                findings = unknown_in(connection, findings)
                rows = insert(connection, findings, self.last_sequence, shared)
        with self._grown:
            trace = shared["traceparent"]
            for one, row in zip(findings.values(), rows, strict=True):
                if isinstance(one, Finding):
                    # A copy, as the engine's own must not learn of the trace.
                    self._latest.append(_in_trace(Finding.FromString(row["data"]), trace) if trace else one)
                else:
                    self._latest.clear()
                self.last_sequence, self.last_log_offset = row["sequence"], shared["log_offset"]
            self._grown.notify_all()

    def after(
        self, sequence: int, most: int, monitor: str = "", since: int = EARLIEST, through_offset: int = LATEST
    ) -> dict[int, Finding]:
        """Return the next findings that match, by sequence number."""
        with self._database.read() as connection:
            bounds = {"after": sequence, "since": since, "most": most, "monitor": monitor, "through": through_offset}
            while rows := connection.execute(_AFTER_IN_MONITOR if monitor else _AFTER, bounds).all():
                if found := dict(islice(self._unpacked(connection, rows, sequence, since), most)):
                    return found
                bounds["after"] = rows[-1].sequence
        return {}

    def _unpacked(
        self, connection: sa.Connection, rows: Sequence[Any], after: int, since: int
    ) -> Iterator[tuple[int, Finding]]:
        for row in rows:
            if row.data is not None:
                if self._is_sound(row):
                    yield row.sequence, _in_trace(Finding.FromString(row.data), row.traceparent)
                continue
            if (block := self._block(connection, row.sequence)) is None:
                continue
            start = row.sequence - len(block) + 1
            first = max(after + 1 - start, block.first_since(since))
            yield from enumerate((_in_trace(one, row.traceparent) for one in block.findings(first)), start + first)

    def _block(self, connection: sa.Connection, sequence: int) -> "Matches | None":
        from askew.rules.matches import Matches

        if (last := self._last_block) is None or last[0] != sequence:
            if not self._is_sound(row := connection.execute(FINDINGS.select().filter_by(sequence=sequence)).one()):
                return None
            last = self._last_block = sequence, Matches.decode(row.data)
        return last[1]

    def _is_sound(self, row: Any) -> bool:
        if not (is_sound := is_intact(row._mapping)):
            self.tell_of_damage(f"Finding {row.sequence}, of {row.monitor}, was damaged, and is left out.")
        return is_sound

    def wait(self, after: int, seconds: float, monitor: str = "") -> tuple[dict[int, Finding], int]:
        """Wait for more findings. Return the next of this monitor or of any, and how far there are no others."""
        with self._grown:
            self._grown.wait_for(lambda: self.last_sequence > after, seconds)
            last = self.last_sequence
            if last - after <= len(self._latest):
                latest = {last + 1 + back: self._latest[back] for back in range(after - last, 0)}
                return {number: one for number, one in latest.items() if monitor in ("", one.name)}, last
        found = self.after(after, _FINDINGS_IN_MEMORY, monitor)
        return found, max(found, default=last)

    def last_of_open_incidents(self) -> list[Finding]:
        """Go through all that are kept."""
        last: dict[str, Finding] = {}
        with self._database.read() as connection:
            singles = connection.execute(FINDINGS.select().filter_by(matches=0).order_by(FINDINGS.c.sequence))
            for finding in (Finding.FromString(row.data) for row in singles if self._is_sound(row)):
                last[finding.incident] = finding
                if finding.kind in (FINDING_KIND_RESOLVED, FINDING_KIND_MATCH):
                    del last[finding.incident]
        return list(last.values())

    def expire(self, written_before: int, now: int = LATEST) -> None:
        """One that was written after `now`, by a wrong clock, keeps no others from going."""
        kept = sa.select(FINDINGS.c.sequence).where(FINDINGS.c.written.between(written_before, now))
        # The last one stays, to say where the sequence stands.
        last = self.last_sequence
        with self._database.read() as connection:
            first_kept = connection.scalar(kept.order_by(FINDINGS.c.sequence).limit(1)) or last
        old = FINDINGS.c.sequence < first_kept, FINDINGS.c.written < written_before
        delete_around_damage(self._database, FINDINGS.c.sequence, old, self.tell_of_damage)


def last_in(connection: sa.Connection) -> tuple[int, int]:
    """Give the last sequence number, and its offset."""
    last = connection.execute(_LAST).first()
    return (last.sequence, last.log_offset) if last else (0, 0)


def unknown_in(connection: sa.Connection, findings: ById) -> ById:
    ids, known = list(findings), set[str]()
    for first in range(0, len(ids), _IDS_AT_ONCE):
        known.update(connection.scalars(_KNOWN, {"ids": ids[first : first + _IDS_AT_ONCE]}))
    return {id: one for id, one in findings.items() if id not in known}


def insert(connection: sa.Connection, findings: ById, sequence: int, shared: dict[str, Any]) -> list[dict[str, Any]]:
    """Number them on from `sequence`, and return their rows."""
    rows = []
    for id, one in findings.items():
        row = checksummed(_row_of(one))
        sequence += row["matches"] or 1
        rows.append(row | shared | {"sequence": sequence, "id": id})
    if rows:
        connection.execute(_INSERT, rows)
    return rows


def _in_trace(finding: Finding, traceparent: str) -> Finding:
    finding.traceparent = traceparent
    return finding


def _described(findings: Sequence["Finding | Matches"]) -> telemetry.Attributes:
    some = findings[:_NAMED_IN_A_SPAN]
    return {
        "askew.findings": sum(1 if isinstance(one, Finding) else len(one) for one in findings),
        "askew.finding.ids": [one.id for one in some if isinstance(one, Finding)],
        "askew.names": sorted({one.name if isinstance(one, Finding) else one.deployment.spec.name for one in some}),
    }


def _row_of(one: "Finding | Matches") -> dict[str, Any]:
    if isinstance(one, Finding):
        return {"monitor": one.name, "time": one.time.ToNanoseconds(), "matches": 0, "data": one.SerializeToString()}
    return {"monitor": one.deployment.spec.name, "time": int(one.times[-1]), "matches": len(one), "data": one.encode()}
