"""What a message says. It is plain text throughout, and each notifier keeps it so in its own medium."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from askew.data.enums import word
from askew.data.time import SECOND, format_time
from askew.v1.finding_pb2 import FINDING_KIND_RESOLVED, Finding
from askew.v1.spec_pb2 import Severity

_INCIDENTS_SHOWN = 5
_LONGEST_TITLE = 150


@dataclass(frozen=True)
class Item:
    text: str
    details: str


@dataclass(frozen=True)
class Message:
    id: str  # the same for the same findings, however often they are sent
    title: str
    items: list[Item]
    footer: str

    @property
    def body(self) -> str:
        return "\n\n".join(filter(None, [*(f"{item.text}\n{item.details}" for item in self.items), self.footer]))


def compose(findings: Sequence[Finding]) -> Message:
    """Put one monitor's findings, given in order, into one message: the worst few incidents, and a count."""
    by_incident = defaultdict(list)
    for finding in findings:
        by_incident[finding.incident].append(finding)
    incidents = sorted(by_incident.values(), key=_urgency, reverse=True)
    firing = [incident for incident in incidents if not _is_over(incident)]
    worst = incidents[0][-1]
    state = word(Severity, worst.severity).upper() if firing else "RESOLVED"
    if len(incidents) == 1:
        subject = " ".join([worst.metric, *(f"{name}={value}" for name, value in sorted(worst.labels.items()))])
    else:
        counts = {"firing": len(firing), "resolved": len(incidents) - len(firing)}
        subject = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    hidden = len(incidents) - _INCIDENTS_SHOWN
    return Message(
        id=hashlib.sha256(" ".join(finding.id for finding in findings).encode()).hexdigest()[:32],
        title=shorten(_one_line(f"[{state}] {worst.name}: {subject}"), _LONGEST_TITLE),
        items=[_item(incident) for incident in incidents[:_INCIDENTS_SHOWN]],
        footer=f"And {hidden:,} more. See them all with: askew findings --monitor {worst.name}" if hidden > 0 else "",
    )


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _is_over(incident: Sequence[Finding]) -> bool:
    return incident[-1].kind == FINDING_KIND_RESOLVED


def _urgency(incident: Sequence[Finding]) -> tuple[bool, int, float]:
    return not _is_over(incident), incident[-1].severity, max(finding.judgement.score for finding in incident)


def _item(incident: Sequence[Finding]) -> Item:
    # An incident that began and ended before it could be sent is still told in full.
    told = incident[-2:] if _is_over(incident) else incident[-1:]
    last = incident[-1]
    details = [f"Since {_clock_time(last.start.ToNanoseconds())}"]
    if _is_over(incident):
        details.append(f"until {_clock_time(last.time.ToNanoseconds())}")
    details.append(f"monitor {last.name}" + (f", version {last.version}" if last.version else ""))
    details.append(f"incident {last.incident[:8]}")
    return Item("\n".join(_one_line(finding.summary) for finding in told), ", ".join(details))


def _clock_time(time: int) -> str:
    return format_time(time // SECOND * SECOND)


def _one_line(text: str) -> str:
    """Keep a label from starting a line, or a header, of its own."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)
