"""`askew describe`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import Address, Json, connect, say, short_time, show
from askew.data.words import counted
from askew.errors import NotFound, suggest

if TYPE_CHECKING:
    from askew.client import Client
    from askew.client.source_results import Field, Metric, Stream


def describe(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A metric, a stream or a selector. Without one, list all.")
    ] = None,
    json: Json = False,
    address: Address = None,
) -> None:
    """List the metrics and streams that have arrived, or describe one."""
    from askew.client.results import to_json

    with connect(address) as client:
        found: list[Metric | Stream] = _named(client, name) if name else [*client.metrics(), *client.streams()]
    if json:
        for one in found:
            print(to_json(one))
    elif name:
        show("\n\n".join("\n".join(_details(one)) for one in found))
    elif found:
        show("\n".join(_aligned([["NAME", "HOLDS", "RATE", "NEWEST"], *map(_summary, found)])))
    else:
        say("Nothing has arrived yet. Point a producer at Askew, or load the past with `askew import`.")


def _named(client: "Client", name: str) -> "list[Metric | Stream]":
    from askew.data.selector import selector_for, sole_name

    streams = [one.name for one in client.streams()]
    found: list[Metric | Stream] = [*client.metrics(selector_for(name), detailed=True)]
    found += [client.describe_stream(name)] if name in streams else []
    if found := found or [*client.metrics(name, detailed=True)]:
        return found
    metrics, sole = [one.name for one in client.metrics()], sole_name(name)
    if sole in metrics:
        raise NotFound(f"No series of {sole} has such labels. Leave them out to see those that it has.")
    raise NotFound(f"No metric or stream is called {name!r}. {suggest(sole or name, metrics + streams)}")


def _summary(one: "Metric | Stream") -> list[str]:
    return [one.name, _size(one), _rate(one.per_second), short_time(one.newest)]


def _details(one: "Metric | Stream") -> Iterator[str]:
    from askew.client.source_results import Metric
    from askew.data.time import format_duration, nanoseconds

    kind = one.type if isinstance(one, Metric) else "stream"
    yield f"{one.name}: {kind}, {_size(one)} from {short_time(one.oldest)} to {short_time(one.newest)}"
    pace = [f"{_rate(one.per_second)} on average"] if one.per_second else []
    if isinstance(one, Metric):
        if one.interval:
            pace.append(f"every {format_duration(nanoseconds(one.interval))} in a series")
        pace.append(f"recent values from {one.lowest:,.6g} to {one.highest:,.6g}")
        yield f"  {'; '.join(pace)}"
        yield from _fields(["LABEL", "TYPE", "SERIES"], one.labels or [])
    else:
        yield f"  {'; '.join([*pace, f'fields are counted over the newest {one.examined:,}'])}"
        yield from _fields(["FIELD", "TYPE", "EVENTS"], one.fields or [])


def _fields(heads: list[str], fields: "Sequence[Field]") -> Iterator[str]:
    rows = [
        [one.name, one.type or "", f"{one.count:,}", f"{one.distinct:,}", ", ".join(map(_cut, one.examples))]
        for one in fields
    ]
    return (f"  {line}" for line in _aligned([[*heads, "VALUES", "COMMONEST"], *rows]) if rows)


def _size(one: "Metric | Stream") -> str:
    from askew.client.source_results import Metric

    if isinstance(one, Metric):
        return f"{counted(one.samples, 'sample')} in {one.series:,} series"
    return counted(one.events, "event")


def _rate(per_second: float | None) -> str:
    """
    >>> _rate(1234.5), _rate(0.25), _rate(1 / 86_400)
    ('1,234/s', '15/m', '1/d')
    """
    if per_second is None:
        return ""
    unit, seconds = next((one for one in (("s", 1), ("m", 60), ("h", 3600)) if per_second * one[1] >= 1), ("d", 86_400))
    rate = per_second * seconds
    return f"{rate:,.0f}/{unit}" if rate >= 100 else f"{rate:.3g}/{unit}"


def _cut(text: str) -> str:
    return text if len(text) <= 40 else f"{text[:37]}..."


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip().replace("\n", "\\n")
