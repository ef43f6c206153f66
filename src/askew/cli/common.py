"""Options and output that several commands share."""

import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from askew.data.time import iso_text
from askew.errors import InvalidInput

if TYPE_CHECKING:
    from askew.client import Client, Finding
    from askew.data.columns import Choices
    from askew.data.files import TableSource
    from askew.offline import Options

Chosen = TypeVar("Chosen", "Choices", "Options")

_NOTICEABLE_SECONDS = 3

Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Ingest's address. [default: ASKEW_ADDRESS, or 127.0.0.1:7700]")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Monitor = Annotated[str, typer.Argument(metavar="MONITOR")]
Note = Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever reads this later.")]
Timezone = Annotated[str, typer.Option(metavar="ZONE", help="The zone of times that have no offset.")]
DateOrder = Annotated[str | None, typer.Option(metavar="dmy|mdy", help="How to read dates such as 03/04/2026.")]
Holidays = Annotated[
    list[str] | None, typer.Option(metavar="COUNTRY|DATE", help="Such as US, DE-BY or 2026-12-24. Repeatable.")
]
TimeColumn = Annotated[str | None, typer.Option(metavar="COL", help="The column of times, or DATE+TIME for two.")]
ValueColumns = Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of values. Repeatable.")]
SeriesColumns = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="A column that names the series. Repeatable.")
]
NumericLabels = Annotated[list[str] | None, typer.Option(metavar="COL", help="A label that holds numbers. Repeatable.")]
Window = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Such as 5m or 1d. [default: each series' own interval]")
]
WindowsOut = Annotated[Path | None, typer.Option(metavar="FILE", help="Write every window: .csv, .parquet or .jsonl.")]
Wide = Annotated[bool, typer.Option("--wide", help="Take every column of numbers as a metric.")]
TimeUnit = Annotated[str | None, typer.Option(metavar="s|ms|us|ns|excel", help="What times that are numbers count.")]
RepeatedHour = Annotated[
    str | None,
    typer.Option(metavar="first|second", help="Which pass is meant when clocks go back, if rows do not say."),
]
Decimal = Annotated[str | None, typer.Option(metavar="point|comma", help="How to read numbers such as 1,234.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx workbook.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of a text file, such as cp1252.")]
Database = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="ASKEW_SOURCE_DATABASE",
        help="Where a query runs, as a SQLAlchemy URL. The variable keeps a password off the command line.",
    ),
]
SOURCES = "CSV, TSV, JSON Lines, Parquet or xlsx, gzipped or not; - for standard input; a .sql file or 'sql:SELECT …'."


def picked(kind: type[Chosen], arguments: Mapping[str, Any]) -> Chosen:
    """Fill a dataclass from the command's arguments of the same names."""
    from dataclasses import fields

    return kind(**{one.name: arguments[one.name] for one in fields(kind) if arguments.get(one.name) is not None})


def pairs(option: str, given: list[str] | None, example: str) -> dict[str, str]:
    """Read a repeatable option of the form NAME=VALUE."""
    values: dict[str, str] = {}
    for name, sign, value in (pair.partition("=") for pair in given or ()):
        if not (name and sign):
            raise InvalidInput(f"Write {option} as NAME=VALUE, such as {example}.")
        if name in values:
            raise InvalidInput(f"{option} has {name!r} twice. Give each name once, as in {example}.")
        values[name] = value
    return values


def table_at(source: str | Path, arguments: Mapping[str, Any]) -> "TableSource":
    """Take how to read it from a command's arguments."""
    from askew.data.files import TableSource

    return TableSource(source, **{name: arguments[name] for name in ("sheet", "encoding", "decimal", "database")})


def check_output(out: Path, sources: Iterable[str | Path]) -> None:
    from askew.data.saving import check_writable

    check_writable(out)
    for source in sources:
        with suppress(OSError):
            if out.samefile(source):
                raise InvalidInput(f"--out would overwrite the input, {out}. Choose another name.")


def connect(address: str | None, retry_seconds: float = 2) -> "Client":
    from askew.client import Client

    return Client(address, retry_seconds=retry_seconds)


def say(message: str) -> None:
    print(_printable(message), file=sys.stderr)


def show(text: str) -> None:
    print(_printable(text), flush=True)


def _printable(text: str) -> str:
    """Keep users' labels from steering the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def short_time(when: datetime) -> str:
    return iso_text(when, "seconds")


def lines_joined(text: str) -> str:
    return " ".join(text.splitlines())


def finding_line(finding: "Finding", *, named: bool = True) -> str:
    state = finding.kind if finding.kind == "resolved" else f"{finding.kind} ({finding.severity})"
    name = f" {finding.name} [{finding.incident[:8]}]" if named else ""
    return lines_joined(f"{short_time(finding.time)} {state}{name}: {finding.summary}")


@contextmanager
def saying_if_slow(message: str) -> Iterator[None]:
    """Explain a wait, once it is long enough to wonder at."""
    timer = threading.Timer(_NOTICEABLE_SECONDS, say, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Give a function that takes the share done. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=1)
        yield lambda share: progress.update(task, completed=share)
