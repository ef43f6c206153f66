"""`askew import` and `askew export`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from askew.cli.common import Address, DateOrder, TimeColumn, Timezone, connect, say
from askew.data.words import counted
from askew.errors import InvalidInput


def import_(
    file: Annotated[Path, typer.Argument(help="With the columns timestamp, metric and value. Others are labels.")],
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="For a file with no metric column.")] = None,
    events: Annotated[
        str | None, typer.Option(metavar="STREAM", help="The rows are events, with a time and any fields.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="COL", help="With --events: count an event once for each value of this.")
    ] = None,
    time: TimeColumn = None,
    value: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of values. Repeatable.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
    live: Annotated[bool, typer.Option("--live", help="Judge the rows too, and alert on them.")] = False,
    complete_until: Annotated[
        str | None, typer.Option(metavar="TIME|today", help="With --live: close windows up to here.")
    ] = None,
    address: Address = None,
) -> None:
    """Store a file's samples or events as history. Importing it again changes nothing."""
    from dataclasses import replace

    from askew.client import RefusedRowsWarning
    from askew.data.columns import event_table, narrow_samples
    from askew.data.files import file_digest, read_table

    if complete_until and not live:
        raise InvalidInput("--complete-until closes live windows. Add --live, or leave it out.")
    if key and events is None:
        raise InvalidInput("--key is for events. Add --events STREAM, or leave it out.")
    if events is not None and (metric or value):
        raise InvalidInput("--metric and --value are for samples. With --events every column is a field.")
    table, noun = read_table(file), "sample" if events is None else "event"
    reading: dict[str, Any] = {"time": time, "ignored": ignore or [], "timezone": timezone, "date_order": date_order}
    writing: dict[str, Any] = {"backfill": not live, "complete_until": complete_until, "timezone": timezone}
    if events is None:
        rows, file_rows = narrow_samples(table, metric=metric, values=value or [], **reading)
    else:
        rows, file_rows = event_table(table, **reading), None
    if rows.is_empty() and not (events and complete_until):
        raise InvalidInput(f"{file} holds no {noun}s.")
    with (
        connect(address, retry_seconds=5) as client,
        warnings.catch_warnings(action="ignore", category=RefusedRowsWarning),
    ):
        if events is None:
            result = client.write_samples(rows, **writing)
        else:
            result = client.write_events(
                events, rows, key=key, request_id=None if key else file_digest(file), **writing
            )
    say(f"Stored {counted(result.stored, noun)}; {result.repeated:,} stored before; {result.refused:,} refused.")
    if empty := len(table) * max(len(value or []), 1) - len(rows):
        say(f"Skipped {counted(empty, 'empty value')}.")
    if live and result.repeated:
        say(f"{noun.capitalize()}s that were stored before are not judged again.")
    if result.refusals:
        if file_rows is not None:
            result.refusals = [replace(one, rows=sorted(set(file_rows[one.rows].tolist()))) for one in result.refusals]
        say(result.explain_refusals(first_row=1))
        raise typer.Exit(InvalidInput.exit_status)


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help=".csv, .parquet or .jsonl.")],
    metric: Annotated[str | None, typer.Argument(help="The metric whose samples to write.")] = None,
    scores: Annotated[str | None, typer.Option(metavar="MONITOR", help="Write a monitor's windows instead.")] = None,
    events: Annotated[str | None, typer.Option(metavar="STREAM", help="Write a stream's events instead.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    address: Address = None,
) -> None:
    """Write stored samples or events, or a monitor's scores, to a file."""
    from askew.data.files import write_table

    if sum(map(bool, (metric, scores, events))) != 1:
        raise InvalidInput("Name either a metric or --scores MONITOR or --events STREAM.")
    with connect(address) as client:
        read = client.read_samples if metric else client.read_scores if scores else client.read_events
        rows = write_table(read(metric or scores or events or "", start=since, end=until), out)
    say(f"Wrote {counted(rows, 'row')} to {out}.")
