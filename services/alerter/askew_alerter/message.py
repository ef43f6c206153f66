"""What a message says. It is plain text throughout, and each notifier keeps it so in its own medium."""

import hashlib
import math
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from askew.data.enums import word
from askew.data.time import to_datetime, zone_named
from askew.data.words import counted
from askew.v1.alerter_pb2 import AlertState
from askew.v1.finding_pb2 import FINDING_KIND_ESCALATED, Cause, Finding
from askew.v1.receiver_pb2 import Receiver
from askew.v1.spec_pb2 import Severity
from askew_alerter.incidents import Incident
from askew_alerter.parcels import SHOWN, Owed, Tally
from askew_alerter.schema import ACKNOWLEDGED, FIRING, MATCH, RESOLVED

# Flags what ended during a receiver's outage.
MISSED = "missed"
LONGEST_TITLE = 150
_LONGEST_SUMMARY, _LONGEST_LABEL = 1200, 60
_NAMES_SHOWN = 10
_NUMBERS = ("value", "expected", "lower_bound", "upper_bound", "score")
# Control characters, line breaks, and the marks that reverse the text after them.
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]+")


@dataclass(frozen=True)
class Item:
    """One incident, or in a digest one monitor."""

    heading: str
    text: str
    details: str = ""
    link: str = ""


@dataclass(frozen=True)
class Message:
    # The same for the same news, however often it is sent.
    id: str
    # "critical", "warning", "acknowledged", "resolved" or "report".
    tone: str
    title: str
    intro: str = ""
    items: list[Item] = field(default_factory=list)
    footer: str = ""

    @property
    def body(self) -> str:
        items = ("\n".join(filter(None, [item.heading, item.text, item.details, item.link])) for item in self.items)
        return "\n\n".join(filter(None, [self.intro, *items, self.footer]))


class Composer:
    """Words incidents for one receiver, with its time zone and templates."""

    def __init__(self, receiver: Receiver, console_url: str) -> None:
        self._template, self._zone, self._console_url = receiver.template, zone_named(receiver.timezone), console_url

    def compose(self, tally: Tally, *, flag: str = "", overview: bool = False) -> Message:
        """Give the worst few and a count.

        `flag` heads the title in place of the tone; an `overview` stands for a thread.
        """
        shown, count = tally.worst[:SHOWN], tally.states.total()
        worst = shown[0].incident
        tone = (
            word(Severity, worst.latest.severity) if worst.state in (FIRING, MATCH) else word(AlertState, worst.state)
        )
        reminder = worst.state == FIRING and not (overview or tally.untold or any(one.news for one in shown))
        flag = flag or (f"still {tone}" if reminder else tone)
        title = f"[{flag.upper()}] " + (subject_of(worst.latest) if count == 1 else _headline(tally))
        title = self._fill(self._template.title, worst, title, count=count, title=title)
        return Message(
            id=digest_of(flag, tally.revision, sorted(tally.states.items()), [one.incident.latest.id for one in shown]),
            tone=tone,
            title=shorten(one_line(title), LONGEST_TITLE),
            intro="These came and went while messages could not be delivered." if flag == MISSED else "",
            items=[self.item(one, whole_story=overview, headed=count > 1) for one in shown],
            footer=_footer(tally, len(shown)),
        )

    def item(self, owed: Owed, *, whole_story: bool = False, headed: bool = False) -> Item:
        incident = owed.incident
        latest, alarm = incident.latest, incident.latest_alarm
        # An incident that began and ended before it could be sent is still told in full.
        told = [alarm, latest] if alarm.id != latest.id and (whole_story or alarm in owed.news) else [latest]
        text = "\n".join(shorten(one_line(finding.summary), _LONGEST_SUMMARY) for finding in told)
        text = self._fill(self._template.text, incident, text or subject_of(latest))
        if incident.state == ACKNOWLEDGED:
            taken = incident.record.acknowledgement
            by, note = f" by {taken.by}" if taken.by else "", f": {taken.note.rstrip('.')}" if taken.note else ""
            text = f"{one_line(f'Acknowledged{by}{note}.')}\n{text}"
        heading = f"{_standing(incident)} · {shorten(one_line(subject_of(latest)), LONGEST_TITLE)}"
        return Item(heading if headed else "", text, self._details(incident), self.link(incident))

    def link(self, incident: Incident) -> str:
        return f"{self._console_url}/incidents/{quote(incident.id, safe='')}" if self._console_url else ""

    def clock(self, time: int) -> str:
        return to_datetime(time, self._zone).strftime("%Y-%m-%d %H:%M:%S %Z")

    def _details(self, incident: Incident) -> str:
        latest = incident.latest
        start, time = self.clock(latest.start.ToNanoseconds()), self.clock(latest.time.ToNanoseconds())
        if incident.state in (MATCH, RESOLVED):
            when = f"At {time}" if start == time else f"From {start} to {time}"
        else:
            when = f"Since {start}"
        version = f", version {latest.version}" if latest.version else ""
        return one_line(f"{when} · {latest.name}{version} · incident {incident.id[:8]}")

    def _fill(self, source: str, incident: Incident, usual: str, **extra: object) -> str:
        if not source:
            return usual
        from askew.specs.templates import render

        latest = incident.latest
        variables = {
            **{key: one_line(getattr(latest, key)) for key in ("name", "metric", "summary")},
            **{key: self.clock(getattr(latest, key).ToNanoseconds()) for key in ("start", "time")},
            **dict.fromkeys(_NUMBERS),
            **numbers_of(latest),
            "labels": {one_line(name): one_line(value) for name, value in sorted(latest.labels.items())},
            "state": word(AlertState, incident.state),
            "severity": word(Severity, latest.severity),
            "cause": word(Cause, latest.cause),
            "version": latest.version,
            "incident": incident.id,
            "link": self.link(incident),
            "title": subject_of(latest),
            "count": 1,
        }
        try:
            text = render(source, variables | extra)
        except Exception as error:
            # A message in the usual words is better than none.
            return f"{usual} (The template failed with {type(error).__name__}.)"
        return "\n".join(map(one_line, text.splitlines())) or usual


def subject_of(finding: Finding) -> str:
    labels = (f"{name}={shorten(value, _LONGEST_LABEL)}" for name, value in sorted(finding.labels.items()))
    return ": ".join(filter(None, [finding.name, " ".join(filter(None, [finding.metric, *labels]))]))


def numbers_of(finding: Finding) -> dict[str, float]:
    """Give what was seen and expected, where a window was judged."""
    numbers = {key: getattr(finding.judgement, key) for key in _NUMBERS if finding.judgement.HasField("value")}
    return {key: number for key, number in numbers.items() if math.isfinite(number)}


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def one_line(text: str) -> str:
    """Keep a label from starting a line, or a header, of its own."""
    return _STEERING.sub(" ", text)


def shorten(text: str, length: int) -> str:
    """Cut out the middle, since a long label comes before the numbers.

    >>> shorten("cpu for aaaaaaaaaaaaaaaaaaaa is 97", 19)
    'cpu for a…aaa is 97'
    """
    kept = (length - 1) // 2
    return text if len(text) <= length else f"{text[:kept]}…{text[-kept:]}"


def count_states(states: dict[int, int]) -> str:
    def said(state: int, count: int) -> str:
        return f"{count:,} {'matches' if state == MATCH and count > 1 else word(AlertState, state)}"

    return ", ".join(said(*entry) for entry in sorted(states.items(), reverse=True))


def _standing(incident: Incident) -> str:
    if incident.state not in (FIRING, MATCH):
        return word(AlertState, incident.state).capitalize()
    severity = word(Severity, incident.latest.severity)
    return f"Now {severity}" if incident.latest.kind == FINDING_KIND_ESCALATED else severity.capitalize()


def _headline(tally: Tally) -> str:
    names = ", ".join(sorted(tally.names)) if len(tally.names) <= 2 else counted(len(tally.names), "monitor")
    return f"{names}: {count_states(tally.states)}"


def _footer(tally: Tally, shown: int) -> str:
    hidden, worst = tally.states.total() - shown, tally.worst[0].incident
    alone = f" --monitor {worst.latest.name}" if len(tally.names) == 1 else ""
    lines = []
    if hidden:
        ended = " --all" if tally.states[RESOLVED] or tally.states[MATCH] else ""
        lines.append(f"And {hidden:,} more. See them with: askew alerts{ended}{alone}")
        if not alone:
            most = ", ".join(f"{name} {count:,}" for name, count in tally.names.most_common(_NAMES_SHOWN))
            lines.append(f"By monitor: {most}{', …' * (len(tally.names) > _NAMES_SHOWN)}")
    if tally.states[FIRING] == 1 or (tally.states[FIRING] and alone):
        lines.append(f"To stop reminders: askew alerts ack{f' {worst.id[:8]}' if tally.states[FIRING] == 1 else alone}")
    return "\n".join(map(one_line, lines))
