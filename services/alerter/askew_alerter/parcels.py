"""Reading what a receiver is owed. The database counts, so a message about a flood costs little more than any other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from askew.data.time import MINUTE
from askew.v1.finding_pb2 import Finding
from askew_alerter import incidents
from askew_alerter.incidents import Incident
from askew_alerter.schema import DELIVERIES, INCIDENTS, MATCH, RESOLVED, WAITING, unindexed

SHOWN = 5

_ROW = DELIVERIES.c
_JOINED = DELIVERIES.join(INCIDENTS, INCIDENTS.c.number == _ROW.incident)
_WORST_FIRST = (INCIDENTS.c.state.desc(), INCIDENTS.c.severity.desc(), INCIDENTS.c.score.desc(), _ROW.incident)
NOW = sa.bindparam("now", type_=sa.BigInteger)
# The revision at which the rows were read.
SEEN = sa.bindparam("seen", type_=sa.BigInteger)
OWN = _ROW.receiver == sa.bindparam("to")
INCIDENT_STATE = (
    sa.select(INCIDENTS.c.state).where(INCIDENTS.c.number == _ROW.incident).correlate(DELIVERIES).scalar_subquery()
)
_ENDED_UNTOLD = (_ROW.thread == "") & INCIDENT_STATE.in_((RESOLVED, MATCH))
_MISSED = _ENDED_UNTOLD & (_ROW.queued + _ROW.wait + _ROW.spacing + MINUTE < NOW)


class Owed(NamedTuple):
    incident: Incident
    # The revision up to which the receiver has been told of it, and when it first was. Both are 0 until then.
    told: int = 0
    first_sent: int = 0
    # One that is untold has a thread if an attempt that failed may have arrived.
    thread: str = ""

    @property
    def news(self) -> list[Finding]:
        return self.incident.news_since(self.told)


@dataclass
class Tally:
    """Some incidents: how many there are in each AlertState and of each name, and the worst few."""

    worst: list[Owed] = field(default_factory=list)
    states: Counter[int] = field(default_factory=Counter)
    names: Counter[str] = field(default_factory=Counter)
    untold: int = 0
    # Those that ended long ago, while the receiver could not be told.
    missed: int = 0
    first_number: int = 0
    revision: int = 0

    @classmethod
    def of(cls, owed: Sequence[Owed]) -> "Tally":
        states, names = Counter(one.incident.state for one in owed), Counter(one.incident.latest.name for one in owed)
        return cls(list(owed), Counter[int](states), names, sum(not one.told for one in owed))


class Selection:
    """A condition on deliveries, with the statements that read them."""

    def __init__(self, *conditions: sa.ColumnElement[bool]) -> None:
        self.condition = sa.and_(OWN, *conditions)

        def total(of: sa.ColumnElement[bool]) -> sa.ColumnElement[Any]:
            return sa.func.sum(sa.case((of, _ROW.size), else_=0))

        def select(*columns: sa.ColumnElement[Any]) -> Any:
            return sa.select(*columns).select_from(_JOINED).where(self.condition)

        kind = INCIDENTS.c.name, INCIDENTS.c.state
        totals = sa.func.sum(_ROW.size), total(_ROW.told == 0), total(_MISSED)
        self.counts = select(*kind, *totals, sa.func.min(_ROW.incident), sa.func.max(_ROW.revision)).group_by(*kind)
        self.worst = select(_ROW.incident, _ROW.size, _ROW.told, _ROW.first_sent).order_by(*_WORST_FIRST).limit(SHOWN)
        progress = _ROW.told, _ROW.first_sent, _ROW.thread
        self.singles = select(*incidents.STORIES.selected_columns, *progress).where(_ROW.size == 1)
        self.bundles = select(_ROW.incident, _ROW.size).where(_ROW.size > 1, INCIDENTS.c.updated <= sa.bindparam("by"))


_WAITS = _ROW.state == WAITING
_IN_BATCH = _ROW.batch == sa.bindparam("of_batch")
BATCH = Selection(_IN_BATCH, _WAITS, _ROW.queued <= SEEN)
BACKLOG = Selection(_WAITS, _ENDED_UNTOLD, _ROW.revision <= SEEN)
LISTED = Selection(_ROW.incident.in_(sa.bindparam("numbers", expanding=True)), unindexed(_ROW.state) == WAITING)
THREAD = Selection(_IN_BATCH)


@dataclass(frozen=True)
class Parcel:
    """The deliveries that one attempt is about. Whatever changes after `seen` is left for another."""

    selection: Selection
    receiver: str
    seen: int
    now: int
    batch: str = ""
    numbers: Sequence[int] = ()

    @property
    def values(self) -> dict[str, Any]:
        return {
            "to": self.receiver,
            "seen": self.seen,
            "now": self.now,
            "of_batch": self.batch,
            "numbers": self.numbers,
        }

    def tally(self, connection: sa.Connection) -> Tally:
        tally = Tally(self.worst(connection))
        for name, state, count, untold, missed, first, revision in connection.execute(
            self.selection.counts, self.values
        ):
            tally.states[state] += count
            tally.names[name] += count
            tally.untold, tally.missed = tally.untold + untold, tally.missed + missed
            tally.first_number, tally.revision = min(tally.first_number or first, first), max(tally.revision, revision)
        return tally

    def worst(self, connection: sa.Connection) -> list[Owed]:
        rows = connection.execute(self.selection.worst, self.values).all()
        members = ((number, progress) for first, size, *progress in rows for number in range(first, first + size))
        shown = dict(islice(members, SHOWN))
        return [Owed(one, *shown[one.number]) for one in incidents.by_number(connection, list(shown))]

    def singles(self, connection: sa.Connection) -> Iterator[Owed]:
        """Give those that have a row of their own, which is all but the matches of a flood."""
        for number, id, record, *progress in connection.execute(self.selection.singles, self.values).all():
            yield Owed(incidents.decode(number, id, record), *progress)

    def bundled(self, connection: sa.Connection, by: int) -> Iterator[Owed]:
        """Give the matches that share rows, and had come by some revision."""
        for first, size in connection.execute(self.selection.bundles, self.values | {"by": by}).all():
            yield from map(Owed, incidents.read(connection, INCIDENTS.c.number.between(first, first + size - 1)))
