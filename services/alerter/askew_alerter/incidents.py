"""An incident's story so far, and the ways to look one up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter

import sqlalchemy as sa

from askew.errors import InvalidInput, NotFound
from askew.v1.alerter_pb2 import AlertState, IncidentRecord
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, FINDING_KIND_RESOLVED, Finding
from askew_alerter.schema import ACKNOWLEDGED, FIRING, INCIDENTS, MATCH, OPEN, RESOLVED
from askew_alerter.store import in_parts

STORIES = sa.select(INCIDENTS.c.number, INCIDENTS.c.id, INCIDENTS.c.record)
_BY_ID = STORIES.where(
    INCIDENTS.c.shelf == sa.bindparam("shelf"), INCIDENTS.c.id.in_(sa.bindparam("keys", expanding=True))
)
_BY_NUMBER = STORIES.where(INCIDENTS.c.number.in_(sa.bindparam("keys", expanding=True)))
_ENDINGS = {FINDING_KIND_RESOLVED: RESOLVED, FINDING_KIND_MATCH: MATCH}
_SHORTEST_ID = 4


@dataclass(slots=True)
class Incident:
    number: int
    id: str
    record: IncidentRecord

    @property
    def latest(self) -> Finding:
        return self.record.findings[-1]

    @property
    def latest_alarm(self) -> Finding:
        """The last finding that says what is wrong, where `latest` may say that it is over."""
        return next((one for one in reversed(self.record.findings) if one.kind != FINDING_KIND_RESOLVED), self.latest)

    @property
    def state(self) -> AlertState.ValueType:
        return state_after(self.latest, acknowledged=self.record.HasField("acknowledgement"))

    def news_since(self, revision: int) -> list[Finding]:
        record = self.record
        return [one for one, taken in zip(record.findings, record.taken_unix_nano, strict=True) if taken > revision]


def state_after(finding: Finding, *, acknowledged: bool = False) -> AlertState.ValueType:
    return _ENDINGS.get(finding.kind) or (ACKNOWLEDGED if acknowledged else FIRING)


def decode(number: int, id: str, record: bytes) -> Incident:
    return Incident(number, id, IncidentRecord.FromString(record))


def read(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterator[Incident]:
    with connection.execute(STORIES.where(*conditions)) as rows:
        for row in rows:
            yield decode(*row)


def read_open(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Iterator[Incident]:
    return read(connection, INCIDENTS.c.state.in_(OPEN), *conditions)


def shelf_of(finding: Finding) -> int:
    return finding.time.ToNanoseconds() if finding.kind == FINDING_KIND_MATCH else 0


def by_id(connection: sa.Connection, shelf: int, ids: Sequence[str]) -> list[Incident]:
    """Return them by number, which is the quickest order in which to write them back."""
    parts = (connection.execute(_BY_ID, {"shelf": shelf, "keys": part}).all() for part in in_parts(ids))
    return [decode(*row) for row in sorted(chain.from_iterable(parts), key=itemgetter(0))]


def by_number(connection: sa.Connection, numbers: Sequence[int]) -> list[Incident]:
    """Return them in the order asked for."""
    found = {row[0]: row for part in in_parts(numbers) for row in connection.execute(_BY_NUMBER, {"keys": part})}
    return [decode(*found[number]) for number in numbers if number in found]


def find(connection: sa.Connection, id: str) -> Incident:
    """Look one up by the start of its id, or of the id of one of its findings."""
    if len(id) < _SHORTEST_ID:
        raise InvalidInput(f"{id!r} is too short. Give at least {_SHORTEST_ID} characters of the id.")
    alike = sa.select(INCIDENTS.c.number).where(INCIDENTS.c.id >= id, INCIDENTS.c.id < f"{id}\U0010ffff").limit(2)
    numbers = connection.scalars(alike.where(INCIDENTS.c.shelf == 0)).all() or connection.scalars(alike).all()
    found = by_number(connection, numbers) or _holding_finding(connection, id)
    if not found:
        raise NotFound(f"The alerter has no incident or finding whose id starts with {id!r}. Try `askew alerts --all`.")
    if len(found) > 1:
        raise InvalidInput(f"More than one id starts with {id!r}. Give more of it.")
    return found[0]


def _holding_finding(connection: sa.Connection, id: str) -> list[Incident]:
    # A scan, since an index of random ids would slow every finding down for the sake of a rare question.
    # It skips matches, whose findings have their incidents' ids.
    found = []
    with connection.execute(STORIES.where(INCIDENTS.c.shelf == 0).order_by(INCIDENTS.c.number.desc())) as rows:
        for incident in (decode(*row) for row in rows if id.encode() in row[2]):
            ids = [finding.id for finding in incident.record.findings]
            if id in ids:
                return [incident]
            found += [incident] * any(one.startswith(id) for one in ids)
    return found
