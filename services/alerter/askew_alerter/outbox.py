"""alerts.db: the routing in force, the place in the stream of findings, and what each receiver is owed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from askew.data.time import DAY
from askew.runtime.database import Database, Serial
from askew.v1.alerter_pb2 import ReceiverStatus
from askew.v1.config_pb2 import Config
from askew.v1.finding_pb2 import Finding

WAITING, SENT, FAILED = "waiting", "sent", "failed"
_MOST_PER_MESSAGE = 10_000
_RESENT_AFTER_A_FIX = DAY

_TABLES = sa.MetaData()
# One row.
STATE = sa.Table(
    "state",
    _TABLES,
    sa.Column("routing", sa.LargeBinary, nullable=False),
    sa.Column("findings_store", sa.Text, nullable=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
)
OUTBOX = sa.Table(
    "outbox",
    _TABLES,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("receiver", sa.Text, nullable=False),
    sa.Column("finding", sa.Text, nullable=False, index=True),
    sa.Column("incident", sa.Text, nullable=False, index=True),
    sa.Column("monitor", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False, default=WAITING),
    sa.Column("written", sa.BigInteger, nullable=False, index=True),
    sa.Column("due", sa.BigInteger, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("attempted", sa.BigInteger, nullable=False, default=0),
    # Those who still lack it, separated by commas; empty for everyone.
    sa.Column("recipients", sa.Text, nullable=False, default=""),
    sa.Column("error", sa.Text, nullable=False, default=""),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Index("outbox_by_due", "receiver", "state", "due"),
    sa.Index("outbox_by_attempt", "receiver", "attempted"),
)


def _create(connection: sa.Connection) -> None:
    _TABLES.create_all(connection)
    connection.execute(STATE.insert().values(routing=b"", findings_store="", sequence=0))


@dataclass(frozen=True)
class Parcel:
    """Findings of one monitor that go out as one message."""

    ids: list[int]
    findings: list[Finding]
    recipients: list[str]
    # Those who still lack an earlier finding of the monitor, and must not get these first.
    behind: set[str]
    attempts: int
    newest_written: int


class Outbox:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, [_create])
        self.close = self._database.close
        with self._database.read() as connection:
            state = connection.execute(STATE.select()).one()
        self.routing = Config.FromString(state.routing)
        self.place: tuple[str, int] = (state.findings_store, state.sequence)

    def set_routing(self, routing: Config, now: int) -> None:
        """A receiver whose settings change gets another chance at what recently failed."""
        mended = [receiver.name for receiver in routing.receivers if receiver not in self.routing.receivers]
        names = [receiver.name for receiver in routing.receivers]
        with self._database.write() as connection:
            connection.execute(STATE.update().values(routing=routing.SerializeToString()))
            recently_failed = (OUTBOX.c.state == FAILED) & (OUTBOX.c.written >= now - _RESENT_AFTER_A_FIX)
            later = OUTBOX.alias()
            overtaken = sa.exists().where(
                later.c.incident == OUTBOX.c.incident,
                later.c.receiver == OUTBOX.c.receiver,
                later.c.id > OUTBOX.c.id,
                later.c.state == SENT,
            )
            owed = (recently_failed & ~overtaken) | (OUTBOX.c.state == WAITING)
            again = OUTBOX.update().where(OUTBOX.c.receiver.in_(mended), owed)
            connection.execute(again.values(state=WAITING, attempts=0, due=now, recipients=""))
            orphans = OUTBOX.update().where(OUTBOX.c.receiver.not_in(names), OUTBOX.c.state == WAITING)
            connection.execute(orphans.values(state=FAILED, error="The receiver was removed."))
        self.routing = routing

    def add(self, owed: Iterable[tuple[Finding, str, int]], place: tuple[str, int], now: int) -> None:
        """Queue findings, each with a receiver and a wait, and move the place in the stream in the same commit."""
        rows = {
            (finding.id, receiver): {
                "incident": finding.incident,
                "monitor": finding.name,
                "written": now,
                "due": now + wait,
                "data": finding.SerializeToString(),
            }
            for finding, receiver, wait in owed
        }
        known = sa.select(OUTBOX.c.finding, OUTBOX.c.receiver).where(OUTBOX.c.finding.in_({key[0] for key in rows}))
        with self._database.write() as connection:
            for finding, receiver in connection.execute(known):
                rows.pop((finding, receiver), None)
            if rows:
                connection.execute(
                    OUTBOX.insert(), [{"finding": key[0], "receiver": key[1]} | row for key, row in rows.items()]
                )
            connection.execute(STATE.update().values(findings_store=place[0], sequence=place[1]))
        self.place = place

    def next_due(self, receiver: str, now: int) -> Parcel | int | None:
        """Return what is due; or else when something will be, if anything waits."""
        waiting = OUTBOX.select().filter_by(receiver=receiver, state=WAITING)
        with self._database.read() as connection:
            first = connection.execute(waiting.order_by(OUTBOX.c.due).limit(1)).first()
            if first is None or first.due > now:
                return None if first is None else int(first.due)
            # All of the monitor's findings go together, which keeps each incident in order.
            alike = waiting.filter_by(monitor=first.monitor, recipients=first.recipients)
            rows = connection.execute(alike.order_by(OUTBOX.c.id).limit(_MOST_PER_MESSAGE)).all()
            earlier = waiting.filter_by(monitor=first.monitor)
            lacking = connection.scalars(
                earlier.where(OUTBOX.c.id < rows[0].id).with_only_columns(OUTBOX.c.recipients).distinct()
            )
            behind = {address for addresses in lacking for address in addresses.split(",") if address}
        findings = [Finding.FromString(row.data) for row in rows]
        recipients = first.recipients.split(",") if first.recipients else []
        return Parcel([row.id for row in rows], findings, recipients, behind, rows[0].attempts, rows[-1].written)

    def record(
        self, parcel: Parcel, state: str, now: int, error: str = "", due: int = 0, recipients: Sequence[str] = ()
    ) -> None:
        outcome = {"state": state, "attempts": parcel.attempts + 1, "attempted": now, "error": error, "due": due}
        outcome["recipients"] = ",".join(sorted(recipients or parcel.recipients))
        with self._database.write() as connection:
            connection.execute(OUTBOX.update().where(OUTBOX.c.id.in_(parcel.ids)).values(outcome))

    def status(self, receiver: str) -> ReceiverStatus:
        own = OUTBOX.c.receiver == receiver
        with self._database.read() as connection:
            counts = connection.execute(
                sa.select(OUTBOX.c.state, sa.func.count()).where(own).group_by(OUTBOX.c.state)
            ).all()
            error = connection.scalar(sa.select(OUTBOX.c.error).where(own).order_by(OUTBOX.c.attempted.desc()).limit(1))
        return ReceiverStatus(name=receiver, last_error=error, **{row[0]: row[1] for row in counts})

    def expire(self, written_before: int) -> None:
        with self._database.write() as connection:
            connection.execute(OUTBOX.delete().where(OUTBOX.c.written < written_before, OUTBOX.c.state != WAITING))
