"""`askew check`, `apply` and `findings`."""

from pathlib import Path
from typing import Annotated

import typer

from askew.cli.common import Address, Json, connect, finding_line, say, saying_if_slow, show
from askew.cli.comparisons import backtest_lines
from askew.data.words import counted
from askew.errors import InvalidInput

ConfigFile = Annotated[Path, typer.Argument(metavar="FILE")]


def check(file: ConfigFile = Path("askew.yml")) -> None:
    """Check a configuration file, with no server."""
    from askew.specs.load import load_config

    config = load_config(file)
    parts = {noun: len(getattr(config, f"{noun}s")) for noun in ("monitor", "rule", "receiver", "route")}
    present = ", ".join(counted(count, noun) for noun, count in parts.items() if count)
    say(f"{file} is valid: {present or 'it is empty'}.")
    routed = {name for entries in (config.routes, config.digests) for entry in entries for name in entry.to}
    for receiver in config.receivers:
        if receiver.name not in routed:
            say(f"No route leads to the receiver {receiver.name!r}, so it will be told nothing.")


def apply(
    file: ConfigFile = Path("askew.yml"),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Change nothing, and backtest what is new or changed.")
    ] = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Put nothing in force, and run what is changed as shadows.")
    ] = False,
    address: Address = None,
) -> None:
    """Put a configuration file in force, in place of the present one."""
    from askew.cli.advice import advice

    if dry_run and shadow:
        raise InvalidInput("--dry-run starts nothing, so it cannot have --shadow. Leave one of them out.")
    if dry_run or shadow:
        (_preview if dry_run else _shadow)(file, address)
        return
    with connect(address) as client:
        with saying_if_slow("Waiting for the services. The detector compiles its first rule, if there is one, once."):
            changes = client.apply(file)
        say(f"Applied {file}. Monitors and rules: {_described(changes)}.")
        for line in advice(client, {*changes["added"], *changes["changed"]}):
            say(f"  {line}")


def _preview(file: Path, address: str | None) -> None:
    with connect(address) as client:
        preview = client.preview(file)
    say(f"Nothing was applied. Monitors and rules would be: {_described(preview.changes)}.")
    for found in preview.backtests:
        show("\n".join(backtest_lines(found)))
    for name, reason in preview.untested.items():
        show(f"{name} could not be backtested. {reason}")


def _shadow(file: Path, address: str | None) -> None:
    with connect(address, retry_seconds=5) as client:
        shadows = client.shadow_changes(file)
    for one in shadows.started:
        say(f"Version {one.companion} of {one.monitor} is a shadow. See `askew rollout compare {one.monitor}`.")
    for name, reason in shadows.skipped.items():
        say(f"{name} has no shadow. {reason}")
    unchanged = "" if shadows.started or shadows.skipped else "No monitor or rule is changed. "
    say(f"{unchanged}Nothing was applied; `askew apply {file}` does that.")


def _described(changes: dict[str, list[str]]) -> str:
    return "; ".join(f"{change} {', '.join(names)}" for change, names in changes.items() if names) or "none"


def findings(
    monitor: Annotated[str, typer.Option(metavar="NAME", help="Only this monitor's or rule's.")] = "",
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only those from this time on.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Print new findings as they are made, until stopped.")
    ] = False,
    json: Json = False,
    address: Address = None,
) -> None:
    """List findings, oldest first."""
    from askew.client.results import to_json

    if follow and since:
        raise InvalidInput("--follow prints only new findings, so it cannot have --since. Leave one of them out.")
    with connect(address, retry_seconds=30 if follow else 2) as client:
        count = 0
        for finding in client.watch_findings(monitor) if follow else client.findings(monitor, since=since):
            show(to_json(finding) if json else finding_line(finding))
            count += 1
    if not count and not json:
        say("There are no findings.")
