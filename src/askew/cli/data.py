"""`askew import` and `askew export`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli import common
from askew.cli.common import Address, DateOrder, TimeColumn, Timezone, connect, progress_bar, say
from askew.data.words import counted
from askew.errors import AskewError, InvalidInput

if TYPE_CHECKING:
    from askew.client.importing import Tally

# Once ingest has answered, a restart or a pause for compaction is worth waiting out.
_PATIENCE_SECONDS = 60


def import_(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help=common.SOURCES)],
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="For a file with no metric column.")] = None,
    events: Annotated[
        str | None, typer.Option(metavar="STREAM", help="The rows are events, with a time and any fields.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="COL", help="With --events: count an event once for each value of this.")
    ] = None,
    time: TimeColumn = None,
    value: common.ValueColumns = None,
    wide: common.Wide = False,
    id: common.NumericLabels = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
    time_unit: common.TimeUnit = None,
    repeated_hour: common.RepeatedHour = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    encoding: common.Encoding = "utf-8",
    database: common.Database = None,
    live: Annotated[bool, typer.Option("--live", help="Judge the rows too, and alert on them.")] = False,
    complete_until: Annotated[
        str | None, typer.Option(metavar="TIME|today", help="With --live: close windows up to here.")
    ] = None,
    address: Address = None,
) -> None:
    """Store a file's samples or events as history. Importing it again changes nothing.

    Samples have the columns timestamp, metric and value, or one for each metric. Other columns are labels.
    """
    from askew.client.importing import EventImport, SampleImport
    from askew.data.columns import Choices
    from askew.data.time import parse_time

    if complete_until and not live:
        raise InvalidInput("--complete-until closes live windows. Add --live, or leave it out.")
    if key and events is None:
        raise InvalidInput("--key is for events. Add --events STREAM, or leave it out.")
    if events is not None and (metric or value or wide or id):
        raise InvalidInput("--metric, --value, --wide and --id are for samples. With --events every column is a field.")
    until = parse_time(complete_until, timezone) if complete_until else None
    table, choices = common.table_at(file, context.params), common.picked(Choices, context.params)
    job = SampleImport(table, choices) if events is None else EventImport(table, choices, events, key)
    tally, noun = job.tally, "sample" if events is None else "event"
    with closing(job):
        try:
            with progress_bar("Reading") as progress:
                for pieces, _ in enumerate(job.read()):
                    progress(table.share_read())
                    if pieces == 1:  # Before a long read is wasted.
                        _require_ingest(address)
            if not tally.read and not (events and until is not None):
                raise InvalidInput(f"There are no {noun}s in {table.name}.")
            _require_ingest(address)
        except AskewError as error:
            raise type(error)(f"{error}\nNothing was stored.") from None
        if tally.read:
            say(f"Read {job.describe()}.")
        try:
            with connect(address, _PATIENCE_SECONDS) as client, progress_bar("Storing") as progress:
                for _ in job.send(client.connection, live=live, complete_until=until):
                    progress(tally.answered / max(tally.read, 1))
        except (AskewError, KeyboardInterrupt):
            say(
                f"Stopped after {tally.answered:,} of {counted(tally.read, noun)}. "
                "Run the same import again for the rest; nothing will count twice."
            )
            raise
        finally:
            _report(tally, noun, live=live)
    if tally.refusals:
        raise typer.Exit(InvalidInput.exit_status)


def _require_ingest(address: str | None) -> None:
    with connect(address, retry_seconds=5) as client:
        client.connection.patiently("ingest", client.connection.peers["ingest"].require_ready)


def _report(tally: "Tally", noun: str, *, live: bool) -> None:
    say(f"Stored {counted(tally.stored, noun)}; {tally.repeated:,} stored before; {tally.refused:,} refused.")
    if tally.empty_values:
        say(f"Skipped {counted(tally.empty_values, 'empty value')}.")
    if live and tally.repeated:
        say(f"{noun.capitalize()}s that were stored before are not judged again.")
    for message, refused in tally.refusals.items():
        listed, more = ", ".join(str(row + 1) for row in refused.first_rows), refused.count - len(refused.first_rows)
        say(f"Refused row{'s' * (len(refused.first_rows) > 1)} {listed}{f' and {more:,} more' * (more > 0)}: {message}")


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help=".csv, .parquet or .jsonl.")],
    metric: Annotated[str | None, typer.Argument(help="The metric, or a selector, whose samples to write.")] = None,
    scores: Annotated[str | None, typer.Option(metavar="MONITOR", help="Write a monitor's windows instead.")] = None,
    events: Annotated[str | None, typer.Option(metavar="STREAM", help="Write a stream's events instead.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    address: Address = None,
) -> None:
    """Write stored samples, events or scores to a file."""
    from askew.data.saving import write_table

    if sum(map(bool, (metric, scores, events))) != 1:
        raise InvalidInput("Name either a metric or --scores MONITOR or --events STREAM.")
    with connect(address) as client:
        read = client.read_samples if metric else client.read_scores if scores else client.read_events
        rows = write_table(read(metric or scores or events or "", start=since, end=until), out)
    say(f"Wrote {counted(rows, 'row')} to {out}.")
