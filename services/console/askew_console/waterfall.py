"""A beacon's timers, beside what they usually are."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import polars as pl

from askew.data.cells import to_labels
from askew.data.events import Events
from askew.data.time import DAY, MINUTE, stamp
from askew.expr import Node
from askew.specs.inputs import PERCENTILES, condition_of
from askew.v1.finding_pb2 import Finding
from askew.v1.ingest_pb2 import DescribeStreamRequest, ReadEventsRequest
from askew.v1.spec_pb2 import MonitorSpec
from askew_console.link import ask, link

PREFIX = "timers_"
# The phases of a page's load, which follow each other. Any other timer runs from the start.
_PHASES = (
    *("redirect", "dns", "tcp", "connect", "tls", "ssl", "request", "backend", "wait", "response", "download"),
    *("dom", "frontend", "render"),
)
_MOST_EVENTS, _MOST_TIMERS = 200_000, 30
_ENOUGH_OF_AN_ACTOR = 20
_READ_SECONDS = 20


@dataclass(frozen=True)
class Bar:
    start: float
    length: float


@dataclass(frozen=True)
class Timer:
    name: str
    seen: Bar
    usual: Bar | None


@dataclass(frozen=True)
class Waterfall:
    timers: list[Timer]
    # What each side is made of, for people.
    seen: str
    usual: str

    @property
    def end(self) -> float:
        return max(bar.start + bar.length for one in self.timers for bar in (one.seen, one.usual) if bar) or 1.0


def lay_out(seen: Mapping[str, float], usual: Mapping[str, float]) -> list[Timer]:
    """Take lengths by the timer's name.

    >>> [(one.name, one.seen.start) for one in lay_out({"load": 90, "backend": 50, "dns": 5}, {})]
    [('dns', 0.0), ('backend', 5.0), ('load', 0.0)]
    """
    phases = [name for name in _PHASES if name in seen]
    names = [*phases, *sorted(seen.keys() - phases, key=lambda name: (usual.get(name, seen[name]), name))]

    def bar(name: str, lengths: Mapping[str, float]) -> Bar:
        before = phases[: phases.index(name)] if name in phases else []
        return Bar(float(sum(lengths.get(one, 0) for one in before)), lengths[name])

    return [Timer(name, bar(name, seen), bar(name, usual) if name in usual else None) for name in names[:_MOST_TIMERS]]


def of_match(finding: Finding) -> Waterfall | None:
    """Set the last matched event that has timers beside its actor's earlier ones, or else everyone's."""
    for event in reversed(finding.match.events):
        if seen := _lengths(pl.DataFrame([pl.Series(name, [text]) for name, text in event.fields.items()]), 0.5):
            earlier = _before(event.stream, event.time.ToNanoseconds())
            own = _of_group(earlier, finding.labels, None, "")
            usual, whose = (own, "this actor's") if len(own) >= _ENOUGH_OF_AN_ACTOR else (earlier, "the stream's")
            whose = whose if finding.labels else "the stream's"
            timers = lay_out(seen, _lengths(usual, 0.5))
            return Waterfall(timers, "This event", f"Median of {whose} {len(usual):,} events before")
    return None


def of_incident(group: Mapping[str, str], spec: MonitorSpec, start: int, end: int) -> Waterfall | None:
    """Set the group's events in the incident beside those before it, at the percentile that the monitor watches."""
    share, where = PERCENTILES.get(spec.aggregate, 0.5), condition_of(spec)
    during = _of_group(_read(spec.events, start, end), group, where, spec.timezone)
    if not (seen := _lengths(during, share)):
        return None
    before = _of_group(_before(spec.events, start), group, where, spec.timezone)
    measure = "Median" if share == 0.5 else f"p{100 * share:g}"
    return Waterfall(
        lay_out(seen, _lengths(before, share)),
        f"{measure} of {len(during):,} events in the incident",
        f"{measure} of {len(before):,} events before",
    )


def has_timers(fields: Iterable[str]) -> bool:
    return any(name.startswith(PREFIX) for name in fields)


def _before(stream: str, end: int) -> pl.DataFrame:
    """Read the day before, or less of a busy stream."""
    stored = ask("ingest", "DescribeStream", DescribeStreamRequest(stream=stream))
    per_event = (stored.newest.ToNanoseconds() - stored.oldest.ToNanoseconds()) // max(stored.event_count, 1)
    return _read(stream, end - min(max(per_event * _MOST_EVENTS // 2, MINUTE), DAY), end)


def _read(stream: str, start: int, end: int) -> pl.DataFrame:
    own, parts = link(), list[Events]()
    request = ReadEventsRequest(stream=stream, start=stamp(start), end=stamp(end))
    with closing(own.stream("ingest", own.ingest.ReadEvents, request, _READ_SECONDS)) as replies:
        for reply in replies:
            parts.append(Events.decode(reply.events))
            if sum(map(len, parts)) >= _MOST_EVENTS:
                break
    return Events.join(parts).frame


def _of_group(events: pl.DataFrame, labels: Mapping[str, str], where: Node | None, timezone: str) -> pl.DataFrame:
    for name, value in labels.items():
        if name in events.columns:
            events = events.filter(to_labels(events[name]) == value)
        elif value:
            events = events.clear()
    if where is None or events.is_empty():
        return events
    # It loads numba, which nothing else in the console needs.
    from askew.expr.rows import Rows

    return events.filter(pl.Series(Rows(events, timezone).holds(where)))


def _lengths(events: pl.DataFrame, share: float) -> dict[str, float]:
    lengths = {}
    for column in events.iter_columns():
        if has_timers([column.name]):
            numbers = column.cast(pl.Float64, strict=False).to_numpy()
            if len(numbers := numbers[(numbers >= 0) & (numbers < 1e100)]):
                lengths[column.name.removeprefix(PREFIX)] = float(np.quantile(numbers, share))
    return lengths
