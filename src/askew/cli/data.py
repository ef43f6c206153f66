"""`askew import` and `askew export`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from askew.cli.common import Address, DateOrder, TimeColumn, Timezone, connect, say
from askew.data.words import counted
from askew.errors import InvalidInput


def import_(
    file: Annotated[Path, typer.Argument(help="With the columns timestamp, metric and value. Others are labels.")],
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="For a file with no metric column.")] = None,
    time: TimeColumn = None,
    value: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column of values. Repeatable.")] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column that is no label. Repeatable.")
    ] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
    live: Annotated[bool, typer.Option("--live", help="Judge the rows too, and alert on them.")] = False,
    complete_until: Annotated[
        str | None, typer.Option(metavar="TIME|today", help="With --live: close windows up to here.")
    ] = None,
    address: Address = None,
) -> None:
    """Store a file's samples as history. Importing it again changes nothing."""
    from dataclasses import replace

    from askew.client import RefusedRowsWarning
    from askew.data.columns import narrow_samples
    from askew.data.files import read_table

    if complete_until and not live:
        raise InvalidInput("--complete-until closes live windows. Add --live, or leave it out.")
    table = read_table(file)
    samples, file_rows = narrow_samples(
        table,
        time=time,
        metric=metric,
        values=value or [],
        ignored=ignore or [],
        timezone=timezone,
        date_order=date_order,
    )
    if samples.is_empty():
        raise InvalidInput(f"{file} holds no samples.")
    with (
        connect(address, retry_seconds=5) as client,
        warnings.catch_warnings(action="ignore", category=RefusedRowsWarning),
    ):
        result = client.write_samples(samples, backfill=not live, complete_until=complete_until, timezone=timezone)
    say(f"Stored {counted(result.stored, 'sample')}; {result.repeated:,} stored before; {result.refused:,} refused.")
    if empty := len(table) * max(len(value or []), 1) - len(samples):
        say(f"Skipped {counted(empty, 'empty value')}.")
    if live and result.repeated:
        say("Samples that were stored before are not judged again.")
    if result.refusals:
        result.refusals = [replace(one, rows=sorted(set(file_rows[one.rows].tolist()))) for one in result.refusals]
        say(result.explain_refusals(first_row=1))
        raise typer.Exit(InvalidInput.exit_status)


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help=".csv, .parquet or .jsonl.")],
    metric: Annotated[str | None, typer.Argument(help="The metric whose samples to write.")] = None,
    scores: Annotated[str | None, typer.Option(metavar="MONITOR", help="Write a monitor's windows instead.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    address: Address = None,
) -> None:
    """Write stored samples, or a monitor's scores, to a file."""
    from askew.data.files import write_table

    if bool(metric) == bool(scores):
        raise InvalidInput("Name either a metric or --scores MONITOR.")
    with connect(address) as client:
        read = client.read_samples if metric else client.read_scores
        rows = write_table(read(metric or scores or "", start=since, end=until), out)
    say(f"Wrote {counted(rows, 'row')} to {out}.")
