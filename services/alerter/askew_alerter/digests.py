"""Scheduled reports of a period's incidents, warnings included, for people who are not on call."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from askew.data.words import counted
from askew.specs.schedules import latest_start
from askew.specs.selectors import Matcher
from askew.v1.routing_pb2 import Digest
from askew.v1.spec_pb2 import SEVERITY_CRITICAL
from askew_alerter import incidents, letters
from askew_alerter.incidents import Incident
from askew_alerter.message import Composer, Item, Message, digest_of, one_line
from askew_alerter.parcels import Owed
from askew_alerter.schema import DIGESTS, INCIDENTS, MATCH, OPEN, RESOLVED
from askew_alerter.store import REVISION, Store

_MONITORS_SHOWN = 15


@dataclass
class _Section:
    """The incidents of one monitor or rule."""

    counts: Counter[str] = field(default_factory=Counter)
    rank: tuple[int, bool, float] = (-1, False, 0)
    worst: Incident | None = None

    def add(self, incident: Incident) -> None:
        severity, is_open = incident.latest.severity, incident.state in OPEN
        self.counts["critical" if severity == SEVERITY_CRITICAL else "warning"] += 1
        self.counts["open"] += is_open
        if (rank := (severity, is_open, incident.latest_alarm.judgement.score)) > self.rank:
            self.rank, self.worst = rank, incident


def post_due_digests(store: Store) -> None:
    """A digest that was missed while the alerter was down is sent once, and covers the whole time."""
    router, now = store.router, store.clock()
    for digest in router.config.digests:
        this = DIGESTS.c.name == digest.name
        with store.read() as connection:
            last, revision = connection.execute(DIGESTS.select().where(this)).first(), connection.scalar(REVISION)
            if last and latest_start(digest, now) <= last.reported_at:
                continue
            sections: dict[str, _Section] = {}
            if last:
                ended = INCIDENTS.c.state.in_((RESOLVED, MATCH)), INCIDENTS.c.updated > last.revision
                sections = _sections(digest, chain(incidents.read_open(connection), incidents.read(connection, *ended)))
        with store.change() as (connection, _):
            connection.execute(DIGESTS.delete().where(this))
            connection.execute(DIGESTS.insert().values(name=digest.name, reported_at=now, revision=revision))
            if last:
                for name in digest.to:
                    composer = Composer(router.receivers[name], router.config.console_url)
                    letters.post(connection, name, _report(digest, sections, composer, last.reported_at, now), now)


def _sections(digest: Digest, period: Iterable[Incident]) -> dict[str, _Section]:
    picks, sections = Matcher(digest.match), defaultdict[str, _Section](_Section)
    for incident in period:
        if picks(incident.latest):
            sections[incident.latest.name].add(incident)
    return sections


def _report(digest: Digest, sections: dict[str, _Section], composer: Composer, since: int, now: int) -> Message:
    def weight(name: str) -> tuple[int, int, str]:
        return -sections[name].counts["critical"], -sections[name].counts["warning"], name

    items = []
    for name in sorted(sections, key=weight)[:_MONITORS_SHOWN]:
        counts, worst = sections[name].counts, sections[name].worst
        if worst:
            story = composer.item(Owed(worst), whole_story=True)
            lead = "The worst: " if counts["critical"] + counts["warning"] > 1 else ""
            items.append(Item(one_line(f"{name}: {_count(counts)}"), lead + story.text, story.details, story.link))
    hidden = len(sections) - len(items)
    return Message(
        id=digest_of(digest.name, since, now),
        tone="report",
        title=f"[DIGEST] {digest.name}: {_count(sum((one.counts for one in sections.values()), Counter()))}",
        intro=f"From {composer.clock(since)} to {composer.clock(now)}.",
        items=items,
        footer=f"And {counted(hidden, 'other monitor')}. See them with: askew alerts --all" if hidden else "",
    )


def _count(counts: Counter[str]) -> str:
    parts = {
        "critical": f"{counts['critical']:,} critical",
        "warning": counted(counts["warning"], "warning"),
        "open": f"{counts['open']:,} still open",
    }
    return ", ".join(text for key, text in parts.items() if counts[key]) or "no incidents"
