"""`askew replay` and `askew test`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import DateOrder, TimeColumn, Timezone, say, show
from askew.data.words import counted
from askew.errors import InvalidInput

if TYPE_CHECKING:
    import polars as pl

Config = Annotated[Path, typer.Option(metavar="FILE", help="The monitors and rules.")]
_DIFFERENCES_SHOWN = 10


def replay(
    config: Config = Path("askew.yml"),
    samples: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With the columns timestamp, metric and value.")
    ] = None,
    events: Annotated[
        list[str] | None, typer.Option(metavar="STREAM=FILE", help="A stream's events. Repeatable.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME|today", help="Where the data is complete. [default: its newest row]")
    ] = None,
    time: TimeColumn = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Leave this column out of each file that has it. Repeatable."),
    ] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
) -> None:
    """Print, as JSON Lines, the findings that a configuration would have made of some files. Nothing is sent."""
    from askew.cli.status import monitor_line, rule_line
    from askew.client.results import Finding, to_json
    from askew.data.columns import event_table, narrow_samples
    from askew.data.events import Events
    from askew.data.files import read_table
    from askew.data.frames import find_column
    from askew.data.time import parse_time
    from askew.offline.playback import play_config, split_metrics
    from askew.specs.load import load_config

    def read(path: Path) -> "pl.DataFrame":
        table = read_table(path)
        return table.drop({found for name in ignore or () if (found := find_column(table, [name]))})

    if not (samples or events):
        raise InvalidInput("There is nothing to replay. Add --samples FILE or --events STREAM=FILE.")
    specs, end = load_config(config, routing=False), None if until is None else parse_time(until, timezone)
    parts: dict[str, list[Events]] = {}
    for given in events or ():
        stream, _, file = given.partition("=")
        if not (stream and file):
            raise InvalidInput(f"--events needs a stream and a file, such as logins=logins.csv, not {given!r}.")
        table = event_table(read(Path(file)), time=time, timezone=timezone, date_order=date_order)
        if untimed := table.to_series().null_count():
            say(f"{file}: left out {counted(untimed, 'row')} with no time.")
        times, *fields = table.drop_nulls("timestamp").get_columns()
        parts.setdefault(stream, []).append(Events.of(times.to_physical().to_numpy(), fields))
    metrics = {}
    if samples:
        table, _ = narrow_samples(
            read(samples), time=time, metric=None, values=(), ignored=(), timezone=timezone, date_order=date_order
        )
        metrics = split_metrics(table)
        if refused := len(table) - sum(len(rows.samples) for rows in metrics.values()):
            say(f"{samples}: left out {counted(refused, 'sample')} that repeat a series' time, or are not valid.")
    playback = play_config(specs, metrics, {name: Events.join(own).in_order() for name, own in parts.items()}, end)
    for finding in playback.findings():
        print(to_json(Finding.decode(finding)))
    for line in (
        *playback.notes,
        *map(monitor_line, playback.monitors),
        *(rule_line(rule, live=False) for rule in playback.rules),
    ):
        say(line)


def run_tests(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Timelines, and the matches to expect.")],
    config: Config = Path("askew.yml"),
) -> None:
    """Run your own cases against your rules, with no server. Exits 1 if one fails."""
    from askew.cli.status import rule_line
    from askew.offline.cases import run_cases
    from askew.specs.load import load_config

    rules, passed, failed = load_config(config, routing=False).rules, 0, 0
    for file in files:
        for name, differences, status in run_cases(file, rules):
            show(f"{'FAIL' if differences else 'ok  '} {name}")
            for line in [*differences[:_DIFFERENCES_SHOWN], rule_line(status, live=False)] if differences else ():
                show(f"       {line}")
            passed, failed = passed + (not differences), failed + bool(differences)
    say(f"{passed:,} passed, {failed:,} failed.")
    if failed:
        raise typer.Exit(1)
