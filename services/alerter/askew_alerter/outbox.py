"""One receiver's deliveries: what is next, and what became of each attempt."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa

from askew.data.time import LATEST, MINUTE
from askew_alerter.failures import GIVE_UP_AFTER, back_off
from askew_alerter.holds import Hold, Screen
from askew_alerter.notifiers import DeliveryError
from askew_alerter.parcels import INCIDENT_STATE, LISTED, NOW, OWN, SEEN, Owed, Parcel, Selection
from askew_alerter.schema import (
    ACKNOWLEDGED,
    DELIVERIES,
    FAILED,
    FIRING,
    HELD,
    INCIDENTS,
    LARGEST_BUNDLE,
    OPEN,
    RESOLVED,
    SENT,
    SKIPPED,
    WAITING,
    unindexed,
)
from askew_alerter.store import Store, in_parts

# Alertmanager asks for a resolved alert to be posted again for this long.
_RESOLVED_REPEATED_FOR = 5 * MINUTE

_ROW = DELIVERIES.c
_ASLEEP = (SENT, FAILED, HELD)
HEADS = sa.select(_ROW.incident, _ROW.batch, _ROW.thread, _ROW.due, _ROW.attempts, _ROW.spacing)
_UPCOMING = HEADS.where(OWN, _ROW.state == WAITING).order_by(_ROW.due).limit(sa.bindparam("most"))
_WAKING = sa.select(
    *(sa.select(sa.func.min(_ROW.due)).where(OWN, _ROW.state == state).scalar_subquery() for state in _ASLEEP)
)
_POSTPONE = (
    DELIVERIES.update()
    .where(
        OWN, _ROW.batch == sa.bindparam("of_batch"), _ROW.state == WAITING, unindexed(_ROW.due) < sa.bindparam("until")
    )
    .values(due=sa.bindparam("until"))
)
_SET_ASIDE = DELIVERIES.update().where(LISTED.condition, _ROW.revision <= SEEN)
_HOLD = _SET_ASIDE.values(state=HELD, due=sa.bindparam("until"), reason=sa.bindparam("why"))
_SKIP = _SET_ASIDE.values(state=sa.case((_ROW.told > 0, SENT), else_=SKIPPED), due=LATEST, reason=sa.bindparam("why"))


class Head(NamedTuple):
    """A waiting row, as HEADS reads it."""

    incident: int
    batch: str
    thread: str
    due: int
    attempts: int
    spacing: int


class Outbox:
    def __init__(self, store: Store, receiver: str, *, keeps_posting: bool) -> None:
        """With `keeps_posting`, repeats are what keeps an alert alive, and nothing stops them."""
        self._store, self._own, self._keeps_posting = store, {"to": receiver}, keeps_posting

    def upcoming(self, connection: sa.Connection, most: int) -> list[Head]:
        return [Head(*row) for row in connection.execute(_UPCOMING, self._own | {"most": most})]

    def next_waking(self, connection: sa.Connection) -> int:
        """Say when a reminder is next due, or a hold ends."""
        return min((due for due in connection.execute(_WAKING, self._own).one() if due is not None), default=LATEST)

    def wake(self, now: int) -> None:
        due = DELIVERIES.update().where(OWN, _ROW.state.in_(_ASLEEP), _ROW.due <= NOW)
        with self._store.change() as (connection, revision):
            values = self._own | {"now": now}
            # An incident may have been acknowledged since its reminder was planned.
            needless = due.where(_ROW.state != HELD, ~_is_repeated(self._keeps_posting))
            connection.execute(needless.values(due=LATEST), values)
            connection.execute(due.values(state=WAITING, queued=revision, revision=revision, attempts=0), values)

    def postpone(self, batch: str, until: int) -> None:
        with self._store.write() as connection:
            connection.execute(_POSTPONE, self._own | {"of_batch": batch, "until": until})

    def holds_for(self, owed: Iterable[Owed], screen: Screen) -> dict[tuple[Hold, bool], list[int]]:
        """Sort the incidents that must not be told by their hold, and by whether they are open."""
        held = defaultdict(list)
        for one in owed:
            state = one.incident.state
            # Whoever was told must learn that it is over or in hand, or their page stays open.
            if (one.told or one.thread) and (state in (RESOLVED, ACKNOWLEDGED) or self._keeps_posting):
                continue
            if hold := screen.hold(one.incident.latest_alarm):
                held[hold, state in OPEN].append(one.incident.number)
        return held

    def set_aside(self, connection: sa.Connection, parcel: Parcel, reason: str, until: int | None = None) -> None:
        """Hold the parcel's listed incidents until some time, or else skip them for good."""
        values = {"why": reason} if until is None else {"why": reason, "until": until}
        self._cut_bundles(connection, parcel.numbers)
        for numbers in in_parts(parcel.numbers):
            connection.execute(_SKIP if until is None else _HOLD, replace(parcel, numbers=numbers).values | values)

    def _cut_bundles(self, connection: sa.Connection, numbers: Sequence[int]) -> None:
        """See that none of these incidents shares a row with one that is not among them."""
        listed, near = set(numbers), _ROW.incident.between(min(numbers) - LARGEST_BUNDLE, max(numbers))
        bundles = DELIVERIES.select().where(OWN, near, _ROW.size > 1, _ROW.state == WAITING)
        for row in connection.execute(bundles, self._own).all():
            runs = [list(run) for _, run in groupby(range(row.incident, row.incident + row.size), listed.__contains__)]
            if len(runs) > 1:
                connection.execute(DELIVERIES.delete().where(OWN, _ROW.incident == row.incident), self._own)
                pieces = [row._asdict() | {"incident": run[0], "size": len(run)} for run in runs]
                connection.execute(DELIVERIES.insert(), pieces)

    def record_sent(self, connection: sa.Connection, parcel: Parcel, now: int, thread: str, remark: str) -> None:
        values = parcel.values | {"now": now, "in_thread": thread, "why": remark}
        connection.execute(_sent(parcel.selection, self._keeps_posting), values)

    def record_failure(
        self, connection: sa.Connection, parcel: Parcel, now: int, error: DeliveryError, attempts: int
    ) -> None:
        """Rows that will be tried again go behind the others, so that one bad message cannot block the rest."""
        oldest_retried = now - GIVE_UP_AFTER if error.retryable else LATEST
        values = {"now": now, "why": str(error), "in_thread": error.thread, "oldest": oldest_retried}
        values["again"] = now + back_off(attempts, error)
        connection.execute(_failed(parcel.selection, self._keeps_posting), parcel.values | values)


def _is_repeated(keeps_posting: bool) -> sa.ColumnElement[bool]:
    if not keeps_posting:
        return INCIDENT_STATE == FIRING
    just_resolved = (INCIDENTS.c.state == RESOLVED) & (INCIDENTS.c.updated > NOW - _RESOLVED_REPEATED_FOR)
    alive = (INCIDENTS.c.state == FIRING) | (INCIDENTS.c.state == ACKNOWLEDGED) | just_resolved
    return sa.exists().where(INCIDENTS.c.number == _ROW.incident, alive)


def _next_repeat(keeps_posting: bool) -> sa.ColumnElement[int]:
    return sa.case((_is_repeated(keeps_posting), NOW + _ROW.repeat), else_=LATEST)


def _threaded() -> dict[str, Any]:
    thread = sa.bindparam("in_thread", type_=sa.Text)
    return {key: sa.case((thread == "", _ROW[key]), else_=thread) for key in ("thread", "batch")}


@cache
def _sent(selection: Selection, keeps_posting: bool) -> sa.Update:
    has_news = _ROW.revision > SEEN
    return (
        DELIVERIES.update()
        .where(selection.condition)
        .values(
            state=sa.case((has_news, WAITING), else_=SENT),
            due=sa.case((has_news, NOW + _ROW.wait), else_=_next_repeat(keeps_posting)),
            queued=_ROW.revision,
            told=SEEN,
            first_sent=sa.case((_ROW.first_sent == 0, NOW), else_=_ROW.first_sent),
            last_sent=NOW,
            attempts=0,
            reason=sa.bindparam("why"),
            **_threaded(),
        )
    )


@cache
def _failed(selection: Selection, keeps_posting: bool) -> sa.Update:
    retried = (_ROW.queued >= sa.bindparam("oldest")) | (_ROW.revision > SEEN)
    return (
        DELIVERIES.update()
        .where(selection.condition)
        .values(
            state=sa.case((retried, WAITING), else_=FAILED),
            due=sa.case((retried, sa.bindparam("again", type_=sa.BigInteger)), else_=_next_repeat(keeps_posting)),
            attempts=_ROW.attempts + 1,
            reason=sa.bindparam("why"),
            **_threaded(),
        )
    )
