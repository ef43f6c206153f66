"""An askew.yml for what has arrived, with comments that say why."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from askew.client import Client
from askew.client.source_results import Metric
from askew.data.selector import NAME_LABEL, SeriesSelector
from askew.data.time import DAY, format_duration, nanoseconds
from askew.data.words import counted
from askew.errors import NotReady
from askew.sources.drafts import Draft, drafts_of
from askew.sources.drivers import add_drivers
from askew.specs.inputs import BUCKET_LABELS

_HEAD = """\
# Proposed by `askew init` from the data that had arrived. Remove what you would not want to be woken for, then see
# what the rest would have found with `askew apply --dry-run`, and put it in force with `askew apply`.
# Add `timezone` to a monitor whose days follow a local clock.
"""
_TAIL = """\
# Nobody is told until there is a receiver. Without `routes`, it gets every critical incident:
# receivers:
#   - name: chat
#     slack: {webhook_url: "${SLACK_WEBHOOK_URL}"}
"""
_FAMILIES_NAMED = 8


@dataclass(frozen=True)
class Proposal:
    text: str
    monitors: int
    with_drivers: int


def propose(client: Client, selector: str, most: int) -> Proposal:
    """Only what the selector takes gets a monitor, but all that is stored may be a driver."""
    selection, metrics, streams = (
        SeriesSelector.parse(selector),
        client.metrics(detailed=True),
        client.streams(detailed=True),
    )
    everything = drafts_of(metrics, streams)
    if selection.tests_labels:
        metrics, streams = client.metrics(selector, detailed=True), []
    taken = [one for one in drafts_of(metrics, streams) if selection.takes_name(one.source.name)]
    offered = sum(map(selection.takes_name, [one.name for one in metrics] + [one.name for one in streams]))
    if not taken:
        cause = "Nothing has arrived" if not offered else "Only metrics that never change have arrived"
        raise NotReady(
            f"{cause}{f' under {selector!r}' * (selector != '*')}. Send data first, or load the past with "
            "`askew import` or `askew backfill`."
        )
    chosen = taken[:most]
    for draft in chosen if selection.tests_labels else ():
        narrowed = SeriesSelector.parse(draft.reading["metric"])
        draft.reading["metric"] = str(narrowed.having(one for one in selection.matchers if one.label != NAME_LABEL))
    add_drivers(client.connection, chosen, everything)
    monitors = ("\n".join(_monitor(draft, name)) + "\n" for draft, name in zip(chosen, _names(chosen), strict=True))
    parts = [_HEAD, "monitors:\n" + "\n".join(monitors), "".join(_omissions(taken[most:], offered - len(taken))), _TAIL]
    return Proposal("\n".join(filter(None, parts)), len(chosen), sum(bool(draft.drivers) for draft in chosen))


def _names(drafts: Sequence[Draft]) -> Iterator[str]:
    taken: set[str] = set()
    for draft in drafts:
        name = re.sub(r"(?<=.)_total$", "", re.sub(r"(?<=.)_bucket$", "_p95", draft.source.name))
        name = stem = re.sub(r"[^\w.-]+", "_", name).strip("_.-")[:90] or "monitor"
        number = 1
        while name in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(name)
        yield name


def _monitor(draft: Draft, name: str) -> Iterator[str]:
    yield from (f"  {_comment(line)}" for line in (_about(draft), *draft.remarks))
    yield f"  - name: {_scalar(name)}"
    for key, value in (draft.reading | draft.keys).items():
        yield f"    {key}: {_scalar(value) if isinstance(value, str) else _listed(value)}"
    if draft.drivers:
        yield "    drivers:"
    for driver in draft.drivers:
        yield f"      - {{{', '.join(f'{key}: {_scalar(value)}' for key, value in driver.reading.items())}}}"
    if draft.window >= DAY:
        yield "    # close: writer  # if one job uploads each window, and says so with --complete-until"


def _about(draft: Draft) -> str:
    source = draft.source
    if not isinstance(source, Metric):
        return f"A stream of {counted(source.events, 'event')}."
    pace = f", every {format_duration(nanoseconds(source.interval))}" if source.interval else ""
    unused = [
        one.name for one in source.labels or () if one.distinct > 1 and one.name not in (*draft.by, *BUCKET_LABELS)
    ]
    return f"A {source.type} with {source.series:,} series{pace}.{f' Combined over {_some(unused)}.' * bool(unused)}"


def _omissions(beyond: Sequence[Draft], dull: int) -> Iterator[str]:
    if beyond:
        families = Counter(re.split(r"[_.]", draft.source.name)[0] for draft in beyond)
        largest = _some([f"{start}* ({count:,})" for start, count in families.most_common()])
        yield _comment(f"Left out for brevity: {largest}. Ask for them with --only or --most.") + "\n"
    if dull:
        yield f"# Left out as constant, as bookkeeping or as part of a histogram: {counted(dull, 'metric')}.\n"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_FAMILIES_NAMED]) + " and more" * (len(names) > _FAMILIES_NAMED)


def _comment(text: str) -> str:
    return f"# {_printable(text)}"


def _listed(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_scalar, texts))}]"


def _scalar(text: str) -> str:
    """Write text that askew.yml reads back as it is."""
    if re.fullmatch(r"\w[\w.-]*", text) and text.lower() != "null":
        return text
    escaped = re.sub(r'["\\]', r"\\\g<0>", re.sub(r"\$\{\w+\}", r"$\g<0>", text))
    return f'"{_printable(escaped)}"'


def _printable(text: str) -> str:
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in text)
