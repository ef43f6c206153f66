"""`askew replay` and `askew test`."""

from pathlib import Path
from typing import Annotated

import typer

from askew.cli import common
from askew.cli.common import DateOrder, TimeColumn, Timezone, say, show
from askew.data.words import counted
from askew.errors import InvalidInput

Config = Annotated[Path, typer.Option(metavar="FILE", help="The monitors and rules.")]
_DIFFERENCES_SHOWN = 10


def replay(
    context: typer.Context,
    config: Config = Path("askew.yml"),
    samples: Annotated[
        str | None, typer.Option(metavar="FILE", help=f"Samples, as for import: {common.SOURCES}")
    ] = None,
    events: Annotated[
        list[str] | None, typer.Option(metavar="STREAM=FILE", help="A stream's events. Repeatable.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME|today", help="Where the data is complete. [default: its newest row]")
    ] = None,
    time: TimeColumn = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="For samples with no metric column.")] = None,
    value: common.ValueColumns = None,
    wide: common.Wide = False,
    id: common.NumericLabels = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Leave this column out of each file that has it. Repeatable."),
    ] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
    time_unit: common.TimeUnit = None,
    repeated_hour: common.RepeatedHour = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    encoding: common.Encoding = "utf-8",
    database: common.Database = None,
) -> None:
    """Try a configuration on files, with no server.

    It prints the findings as JSON Lines, and sends nothing.
    """
    import polars as pl

    from askew.cli.compiling import announcing_compilation
    from askew.cli.status import monitor_line, rule_line
    from askew.client.results import Finding, to_json
    from askew.data.columns import Choices
    from askew.data.events import Events
    from askew.data.intake import Intake
    from askew.data.time import parse_time
    from askew.offline.playback import play_config, split_metrics
    from askew.specs.load import load_config

    if not (samples or events):
        raise InvalidInput("There is nothing to replay. Add --samples FILE or --events STREAM=FILE.")
    files = [given.partition("=")[::2] for given in events or ()]
    if not all(map(all, files)):
        raise InvalidInput("--events needs a stream and a file, such as logins=logins.csv.")
    if [samples, *(file for _, file in files)].count("-") > 1:
        raise InvalidInput("Standard input can be read only once. Name a file for the others.")
    specs, end = load_config(config, routing=False), None if until is None else parse_time(until, timezone)
    choices = common.picked(Choices, context.params)
    parts: dict[str, list[Events]] = {}
    for stream, file in files:
        table, own, untimed = common.table_at(file, context.params), parts.setdefault(stream, []), 0
        for piece, _ in Intake(table, choices, lenient=True).events():
            times, *fields = piece.drop_nulls("timestamp").get_columns()
            own.append(Events.of(times.to_numpy(), fields))
            untimed += len(piece) - len(times)
        if untimed:
            say(f"{table.name}: left out {counted(untimed, 'row')} with no time.")
    metrics = {}
    if samples:
        table = common.table_at(samples, context.params)
        pieces = [piece for piece, _ in Intake(table, choices, lenient=True).samples()]
        metrics = split_metrics(pl.concat(pieces, how="diagonal")) if pieces else {}
        if refused := sum(map(len, pieces)) - sum(len(rows.samples) for rows in metrics.values()):
            say(f"{table.name}: left out {counted(refused, 'sample')} that repeat a series' time, or are not valid.")
    with announcing_compilation():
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
    from askew.cli.compiling import announcing_compilation
    from askew.cli.status import rule_line
    from askew.offline.cases import run_cases
    from askew.specs.load import load_config

    rules, passed, failed = load_config(config, routing=False).rules, 0, 0
    for file in files:
        with announcing_compilation():
            results = list(run_cases(file, rules))
        for name, differences, status in results:
            show(f"{'FAIL' if differences else 'ok  '} {name}")
            for line in [*differences[:_DIFFERENCES_SHOWN], rule_line(status, live=False)] if differences else ():
                show(f"       {line}")
            passed, failed = passed + (not differences), failed + bool(differences)
    say(f"{passed:,} passed, {failed:,} failed.")
    if failed:
        raise typer.Exit(1)
