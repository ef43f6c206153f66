"""What keeps an incident from being told: silences, maintenance times and inhibitions."""

import re
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from askew.data.time import LATEST, SECOND, format_time, stamp, time_or
from askew.errors import InvalidInput, NotFound
from askew.specs.problems import inside
from askew.specs.schedules import latest_start
from askew.specs.selectors import Matcher, check_selector, describe
from askew.v1.alerter_pb2 import Silence
from askew.v1.finding_pb2 import FINDING_KIND_MATCH, Finding
from askew.v1.routing_pb2 import Inhibition
from askew_alerter import incidents
from askew_alerter.incidents import Incident
from askew_alerter.schema import DELIVERIES, HELD, OPEN, SILENCES
from askew_alerter.store import Store

_MOST_SILENCES = 1000


class Hold(NamedTuple):
    reason: str
    until: int


class _Inhibitor:
    """One inhibition, and the open incidents that set it off."""

    def __init__(self, inhibition: Inhibition) -> None:
        self._when, self._mute, self._equal = Matcher(inhibition.when), Matcher(inhibition.mute), list(inhibition.equal)
        self._lock = threading.Lock()
        # The names of incidents, by the values of the `equal` labels and by id.
        self.sources: dict[tuple[str, ...], dict[str, str]] = {}
        # The revision at which it was last set off.
        self.since = 0

    def follow(self, incident: Incident) -> bool:
        """Take an incident's latest state, and say whether that lets others go."""
        finding = incident.latest
        # One that lacks an `equal` label would mute all others that lack it.
        if finding.kind == FINDING_KIND_MATCH or not all(key := self._key(finding)):
            return False
        with self._lock:
            sources = self.sources.setdefault(key, {})
            if incident.state in OPEN and self._when(finding):
                sources[incident.id] = finding.name
                self.since = max(self.since, incident.record.taken_unix_nano[-1])
                return False
            sources.pop(incident.id, None)
            if not sources:
                del self.sources[key]
            # Judged by its findings, so that the answer is the same when a commit is tried again.
            return not sources and any(map(self._when, incident.record.findings))

    def hold(self, finding: Finding) -> Hold | None:
        # An incident that could set the inhibition off is never muted by it, or two would mute each other.
        if not self._mute(finding) or self._when(finding):
            return None
        with self._lock:
            source = next(iter(self.sources.get(self._key(finding), {}).items()), None)
        return Hold(f"Inhibited by the incident {source[0][:8]} of {source[1]}.", LATEST) if source else None

    def _key(self, finding: Finding) -> tuple[str, ...]:
        return tuple(finding.labels.get(name, "") for name in self._equal)


class Screen:
    """The holds in force at one time. It is false when there are none."""

    def __init__(
        self, timed: list[tuple[Matcher, Hold]], inhibitors: Sequence[_Inhibitor], releases: int, since: int
    ) -> None:
        """A match that came after the revision `since` has passed all of these holds already."""
        self.timed, self.releases, self.since = timed, releases, since
        self._inhibitors = [one for one in inhibitors if one.sources]

    def __bool__(self) -> bool:
        return bool(self.timed or self._inhibitors)

    def hold(self, finding: Finding) -> Hold | None:
        for matcher, hold in self.timed:
            if matcher(finding):
                return hold
        return next(filter(None, (inhibitor.hold(finding) for inhibitor in self._inhibitors)), None)


class Holds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._editing = threading.Lock()
        # Counts up whenever a hold ends before its time, which puts any earlier Screen out of date.
        self.releases = 0
        # The revision at which silences or routes last changed.
        self._edited = 0
        with store.read() as connection:
            stored = map(Silence.FromString, connection.scalars(sa.select(SILENCES.c.silence)))
            self._silences = {silence.id: (silence, Matcher(silence.match)) for silence in stored}
        self.load_routing()

    def load_routing(self) -> None:
        """Also at the start, in case a crash came between the end of a hold and its release."""
        config = self._store.router.config
        inhibitors = [_Inhibitor(inhibition) for inhibition in config.inhibitions]
        with self._store.read() as connection:
            for incident in incidents.read_open(connection) if inhibitors else ():
                for inhibitor in inhibitors:
                    inhibitor.follow(incident)
        self._inhibitors = inhibitors
        self._maintenance = [(maintenance, Matcher(maintenance.match)) for maintenance in config.maintenance]
        self._release_now()

    def screen(self, now: int) -> Screen:
        releases, timed = self.releases, []
        starts = [self._edited, *(inhibitor.since for inhibitor in self._inhibitors)]
        for silence, matcher in self._silences.values():
            if (start := silence.start.ToNanoseconds()) <= now < (end := silence.end.ToNanoseconds()):
                starts.append(start)
                about = ", ".join(filter(None, [describe(silence.match), silence.by and f"by {silence.by}"]))
                note = f": {silence.note.rstrip('.')}" if silence.note else ""
                timed.append((matcher, Hold(f"Silence {silence.id} ({about}) until {_clock(end)}{note}.", end)))
        for maintenance, matcher in self._maintenance:
            start = latest_start(maintenance, now)
            if now < (end := start + maintenance.lasts.ToNanoseconds()):
                starts.append(start)
                timed.append((matcher, Hold(f"Maintenance {maintenance.name} until {_clock(end)}.", end)))
        return Screen(timed, self._inhibitors, releases, max(starts))

    def follow(self, connection: sa.Connection, changed: Iterable[Incident]) -> None:
        if self._inhibitors and sum(one.follow(incident) for incident in changed for one in self._inhibitors):
            self._release(connection)

    def _release(self, connection: sa.Connection) -> None:
        """Have all that is held looked at again, after a group wait in which it may yet end along with its cause."""
        self.releases += 1
        again = self._store.clock() + DELIVERIES.c.wait
        held = DELIVERIES.c.receiver.in_(self._store.router.receivers), DELIVERIES.c.state == HELD
        connection.execute(DELIVERIES.update().where(*held, DELIVERIES.c.due > again).values(due=again))

    def silences(self) -> list[Silence]:
        now = self._store.clock()
        current = [silence for silence, _ in self._silences.values() if silence.end.ToNanoseconds() > now]
        return sorted(current, key=lambda silence: silence.end.ToNanoseconds())

    def add_silence(self, silence: Silence) -> None:
        _complete_silence(silence, self._store.clock())
        with self._editing:
            others = [one for one in self.silences() if one.id != silence.id]
            if len(others) >= _MOST_SILENCES:
                raise InvalidInput(f"There are {_MOST_SILENCES:,} silences already. Remove some, or use patterns.")
            self._keep([*others, silence])

    def remove_silence(self, id: str) -> None:
        with self._editing:
            # One that has ended stays known until the next is added, so that this call can be repeated.
            if id not in self._silences:
                raise NotFound(f"There is no silence {id!r}. `askew silence list` shows them.")
            silences = [silence for silence, _ in self._silences.values() if silence.id != id]
            self._keep([*silences, Silence(id=id)])

    def _keep(self, silences: Sequence[Silence]) -> None:
        before = self._silences
        after = {
            one.id: before[one.id] if before.get(one.id, (None,))[0] is one else (one, Matcher(one.match))
            for one in silences
        }
        with self._store.change() as (connection, _):
            connection.execute(SILENCES.delete())
            connection.execute(
                SILENCES.insert(), [{"id": one.id, "silence": one.SerializeToString()} for one in silences]
            )
        self._silences = after
        self._release_now()

    def _release_now(self) -> None:
        with self._store.change() as (connection, revision):
            self._edited = revision
            self._release(connection)


def check_signature(by: str, note: str) -> None:
    if len(by) > 100 or len(note) > 500:
        raise InvalidInput("A name may have at most 100 characters, and a note 500.")


def _complete_silence(silence: Silence, now: int) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]{1,32}", silence.id):
        raise InvalidInput("A silence needs an id of up to 32 letters and digits.")
    check_signature(silence.by, silence.note)
    with inside("match"):
        check_selector(silence.match)
    start, end = time_or(silence, "start", now), time_or(silence, "end", now)
    if end <= max(start, now):
        raise InvalidInput("A silence must end after it starts, and in the future.")
    silence.start.CopyFrom(stamp(start))
    silence.end.CopyFrom(stamp(end))


def _clock(time: int) -> str:
    return format_time(time // SECOND * SECOND)
