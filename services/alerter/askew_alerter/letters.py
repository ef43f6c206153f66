"""Finished messages that wait: digests, and emails that one recipient still lacks. Each recipient's go in order."""

from dataclasses import asdict
from typing import NamedTuple

import sqlalchemy as sa

from askew_alerter.failures import GIVE_UP_AFTER, back_off
from askew_alerter.message import Item, Message
from askew_alerter.notifiers import DeliveryError
from askew_alerter.schema import FAILED, LETTERS, WAITING

_ROW = LETTERS.c
_WAITS = (_ROW.receiver == sa.bindparam("to")) & (_ROW.state == WAITING)
_FIRSTS = sa.select(sa.func.min(_ROW.number)).where(_WAITS).group_by(_ROW.recipient)
_NEXT = LETTERS.select().where(_ROW.number.in_(_FIRSTS)).order_by(_ROW.due).limit(1)
_BEHIND = sa.select(_ROW.recipient).where(_WAITS).distinct()


class Letter(NamedTuple):
    number: int
    recipient: str
    thread: str
    message: Message
    queued: int
    due: int
    attempts: int


def post(
    connection: sa.Connection,
    receiver: str,
    message: Message,
    now: int,
    *,
    recipient: str = "",
    thread: str = "",
    error: DeliveryError | None = None,
) -> None:
    """Queue a message. `error` is what came of a first attempt, if there was one."""
    row = {"receiver": receiver, "recipient": recipient, "thread": thread, "message": asdict(message), "queued": now}
    connection.execute(
        LETTERS.insert(), row | (_after(error, now, now, 0) if error else {"state": WAITING, "due": now})
    )


def next_letter(connection: sa.Connection, receiver: str) -> Letter | None:
    if (row := connection.execute(_NEXT, {"to": receiver}).first()) is None:
        return None
    message = Message(**row.message | {"items": [Item(**item) for item in row.message["items"]]})
    return Letter(row.number, row.recipient, row.thread, message, row.queued, row.due, row.attempts)


def recipients_behind(connection: sa.Connection, receiver: str) -> set[str]:
    return set(connection.scalars(_BEHIND, {"to": receiver}))


def record(connection: sa.Connection, letter: Letter, now: int, error: DeliveryError | None) -> None:
    this = _ROW.number == letter.number
    if error is None:
        connection.execute(LETTERS.delete().where(this))
    else:
        connection.execute(LETTERS.update().where(this).values(_after(error, now, letter.queued, letter.attempts)))


def _after(error: DeliveryError, now: int, queued: int, attempts: int) -> dict[str, object]:
    state = WAITING if error.retryable and now - queued <= GIVE_UP_AFTER else FAILED
    return {"state": state, "due": now + back_off(attempts, error), "attempts": attempts + 1, "reason": str(error)}
