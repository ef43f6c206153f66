"""`askew init` and `askew backfill`."""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import Address, connect, pairs, progress_bar, say
from askew.data.words import counted
from askew.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from askew.sources.backfill import Tally


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file, or - to print it.")] = Path("askew.yml"),
    only: Annotated[str, typer.Option(metavar="SELECTOR", help="Such as 'http_*{env=prod}'.")] = "*",
    most: Annotated[int, typer.Option(min=1, max=1000, help="The most monitors to propose.")] = 30,
    address: Address = None,
) -> None:
    """Propose a configuration file for the data that has arrived."""
    from askew.sources.proposal import propose

    if file.exists():
        raise InvalidInput(f"{file} exists, and is left as it is. Name another file, or - to print the proposal.")
    with connect(address) as client:
        proposal = propose(client, only, most)
    if str(file) == "-":
        print(proposal.text, end="")
        return
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(proposal.text)
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None
    say(
        f"Wrote {file}: {counted(proposal.monitors, 'monitor')}, {proposal.with_drivers} with drivers. "
        f"Read it, and then run `askew apply {file}`."
    )


def backfill(
    url: Annotated[str, typer.Argument(metavar="URL", help="Of Prometheus, such as http://127.0.0.1:9090.")],
    selectors: Annotated[
        list[str] | None, typer.Argument(metavar="[SELECTOR]...", help="Without any, what the monitors need.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The monitors. [default: askew.yml]")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION|TIME", help="[default: a monitor's history, or 28d]")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="[default: a minute ago]")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Add it to series that lack it. Repeatable.")
    ] = None,
    address: Address = None,
) -> None:
    """Load the past from Prometheus. Run it again to go on where it stopped."""
    from askew.data.time import MINUTE, parse_time
    from askew.sources.backfill import Backfill
    from askew.sources.prometheus import Prometheus

    labels = pairs("--label", label, "cluster=eu-1")
    if not all(labels.values()):
        raise InvalidInput("--label needs a name and a value, such as cluster=eu-1.")
    # A sample that is stored before remote-write brings it would never be judged.
    end = parse_time(until) if until else time.time_ns() - MINUTE
    with closing(Prometheus(url)) as prometheus, connect(address, retry_seconds=30) as client:
        starts = _starts(selectors or [], config, since, end)
        job = Backfill(client, prometheus, labels)
        if job.added_labels:
            say(f"Adding the labels {', '.join(f'{name}={value}' for name, value in job.added_labels.items())}.")
        if job.may_relabel:
            say("Prometheus has `write_relabel_configs` that change labels. They are not applied here.")
        if job.resumes:
            say("Going on from where an earlier run stopped.")
        try:
            with progress_bar("Backfilling") as advance:
                for share in job.run(starts, end):
                    advance(share)
        finally:
            _report(job.tally)
            for warning in prometheus.warnings:
                say(f"Prometheus warns: {warning}")
    if not (job.tally.metrics or job.resumes):
        raise NotFound(f"{prometheus.url} has no samples for this in that time.")
    if job.tally.refused:
        raise typer.Exit(InvalidInput.exit_status)


def _starts(selectors: list[str], config: Path | None, since: str | None, end: int) -> dict[str, int]:
    from askew.data.selector import SeriesSelector
    from askew.data.time import DAY, parse_duration, parse_time
    from askew.sources.backfill import history_needed
    from askew.specs.load import load_config

    spans = {str(SeriesSelector.parse(text)): 28 * DAY for text in selectors}
    if config or not selectors:
        config = config or Path("askew.yml")
        spans |= history_needed(load_config(config, routing=False).monitors)
    if not spans:
        raise InvalidInput(f"No monitor in {config} is trained on a metric. Name what to load, such as 'http_*'.")
    if since:
        span = parse_duration(since) if since[-1] in "ymowdhs" and since != "today" else end - parse_time(since)
        if span <= 0:
            raise InvalidInput("--since must be before --until, which is a minute ago by default.")
        spans = dict.fromkeys(spans, span)
    return {selector: max(end - span, 0) for selector, span in spans.items()}


def _report(tally: "Tally") -> None:
    if tally.metrics:
        metrics = counted(len(tally.metrics), "metric")
        say(f"Stored {counted(tally.stored, 'sample')} of {metrics}; {tally.repeated:,} stored before.")
    for selector in tally.unmatched:
        say(f"Prometheus has nothing for {selector}.")
    for what, count in (+tally.left_out).items():
        say(f"Left out {counted(count, what)}.")
    for message, count in tally.refused.items():
        say(f"Refused {counted(count, 'sample')}: {message}")
