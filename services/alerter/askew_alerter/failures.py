"""Receivers that are failing, when to try them again, and sending again what was given up on."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from askew.data.time import DAY, EARLIEST, MINUTE, SECOND
from askew_alerter.notifiers import DeliveryError
from askew_alerter.schema import DELIVERIES, FAILED, FAULTS, LARGEST_BUNDLE, LETTERS, WAITING

GIVE_UP_AFTER = 3 * DAY
_LONGEST_BACK_OFF = MINUTE
_OF_RECEIVER = FAULTS.c.receiver == sa.bindparam("name")
_FAULT = FAULTS.select().where(_OF_RECEIVER)
_CLEAR = FAULTS.delete().where(_OF_RECEIVER)


class Fault(NamedTuple):
    receiver: str
    reason: str
    since: int
    failures: int
    quiet_until: int


def back_off(earlier_failures: int, error: DeliveryError) -> int:
    return max(min(SECOND << min(earlier_failures, 16), _LONGEST_BACK_OFF), int(error.retry_after * SECOND))


def fault_of(connection: sa.Connection, receiver: str) -> Fault | None:
    row = connection.execute(_FAULT, {"name": receiver}).first()
    return Fault(*row) if row else None


def note_success(connection: sa.Connection, receiver: str) -> None:
    connection.execute(_CLEAR, {"name": receiver})


def note_failure(connection: sa.Connection, receiver: str, error: DeliveryError, now: int) -> Fault:
    last = fault_of(connection, receiver) or Fault(receiver, "", now, 0, 0)
    quiet_until = now + back_off(last.failures, error) * error.retryable
    fault = Fault(receiver, str(error), last.since, last.failures + 1, quiet_until)
    note_success(connection, receiver)
    connection.execute(FAULTS.insert(), fault._asdict())
    return fault


def covering(number: int) -> sa.ColumnElement[bool]:
    """Pick the deliveries of one incident."""
    row = DELIVERIES.c
    return row.incident.between(number - LARGEST_BUNDLE, number) & (row.incident + row.size > number)


def resend(
    connection: sa.Connection,
    revision: int,
    now: int,
    receivers: Sequence[str],
    *,
    since: int = EARLIEST,
    incident: int | None = None,
) -> int:
    """Queue what failed for good, and return how much that is."""

    def failed(table: sa.Table) -> sa.ColumnElement[bool]:
        return table.c.receiver.in_(receivers) & (table.c.state == FAILED) & (table.c.queued >= since)

    again = {"state": WAITING, "due": now, "attempts": 0, "queued": revision, "reason": ""}
    rows = failed(DELIVERIES) if incident is None else failed(DELIVERIES) & covering(incident)
    count = int(connection.scalar(sa.select(sa.func.sum(DELIVERIES.c.size)).where(rows)) or 0)
    connection.execute(DELIVERIES.update().where(rows).values(again | {"revision": revision}))
    if incident is None:
        count += connection.execute(LETTERS.update().where(failed(LETTERS)).values(again)).rowcount
    return count
