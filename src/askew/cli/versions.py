"""`askew models`, `rollout` and `backtest`."""

import json as json_text
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import Address, Json, Monitor, connect, say, short_time, show
from askew.cli.comparisons import backtest_lines, outcome_lines, verdict_text
from askew.errors import Unavailable

if TYPE_CHECKING:
    from askew.client import Client, Rollout, Version

Number = Annotated[int, typer.Argument(metavar="VERSION")]
Hold = Annotated[
    str | None, typer.Option(metavar="DURATION", help="How long no scheduled training replaces it. [default: 1d]")
]
Guard = Annotated[bool, typer.Option(help="Undo it if its alerts flood beyond those of the version before.")]

models = typer.Typer(help="Look at stored versions, and move them between servers.", no_args_is_help=True)
rollout = typer.Typer(help="Try a version, put it in force, or take it back.", no_args_is_help=True)


@models.command("list")
def list_versions(monitor: Monitor, json: Json = False, address: Address = None) -> None:
    """List a monitor's or rule's versions, oldest first."""
    from askew.client.results import to_json

    with connect(address) as client:
        versions = client.versions(monitor)
    for one in versions:
        span = f"applied {short_time(one.created)}" if one.is_rule else _training_range(one)
        show(to_json(one) if json else f"{one.version:>4}  {one.state:<9} {span}  {one.refusal or one.summary}")
    if not versions:
        say(f"{monitor} has no version yet. `askew status` says what it lacks.")


@models.command("show")
def show_version(monitor: Monitor, version: Number, json: Json = False, address: Address = None) -> None:
    """Show a version's record and spec."""
    from askew.client.results import to_json

    with connect(address) as client:
        found = client.version(monitor, version)
    show(to_json(found) if json else "\n".join(f"{key}: {text}" for key, text in _record(found).items()))


@models.command()
def diff(monitor: Monitor, old: int, new: int, address: Address = None) -> None:
    """Show where two versions' records and specs differ."""
    with connect(address) as client:
        before, after = (_record(client.version(monitor, number)) for number in (old, new))
    for key in before | after:
        if before.get(key) != after.get(key):
            show(f"{key}: {before.get(key, '(none)')} -> {after.get(key, '(none)')}")


@models.command()
def history(monitor: Monitor, json: Json = False, address: Address = None) -> None:
    """List who changed a monitor or rule, and when."""
    from askew.client.results import to_json

    with connect(address) as client:
        changes = client.history(monitor)
    for one in changes:
        what = f"{one.kind} {one.version}" if one.version else one.kind
        show(to_json(one) if json else f"{short_time(one.time)}  {one.actor or 'unknown':<12} {what:<12} {one.detail}")


@models.command("export")
def export_version(
    monitor: Monitor, version: Number, out: Annotated[Path, typer.Option(metavar="FILE")], address: Address = None
) -> None:
    """Write a version to a file."""
    with connect(address) as client:
        client.export_version(monitor, version, out)
    say(f"Wrote version {version} of {monitor} to {out}.")


@models.command("import")
def import_version(
    monitor: Monitor, file: Annotated[Path, typer.Argument(metavar="FILE")], address: Address = None
) -> None:
    """Store an exported version as a candidate."""
    with connect(address) as client:
        version = client.import_version(monitor, file)
    say(f"{file} is version {version.version} of {monitor} ({version.state}).")


@rollout.command()
def shadow(monitor: Monitor, version: Number, address: Address = None) -> None:
    """Have a version judge live data beside the live one, and tell nobody."""
    with connect(address) as client:
        say(_standing(client.shadow(monitor, version)))


@rollout.command()
def canary(
    monitor: Monitor,
    version: Number,
    share: Annotated[float, typer.Option(help="Of the groups or actors: above 0, and up to 1.")] = 0.1,
    guard: Guard = True,
    address: Address = None,
) -> None:
    """Give a version a share of the groups or actors."""
    with connect(address) as client:
        say(_standing(client.canary(monitor, version, share, guard=guard)))


@rollout.command()
def promote(monitor: Monitor, version: Number, hold: Hold = None, guard: Guard = True, address: Address = None) -> None:
    """Put a version in force."""
    with connect(address) as client:
        say(_standing(client.promote(monitor, version, hold=hold, guard=guard)))


@rollout.command()
def rollback(monitor: Monitor, hold: Hold = None, address: Address = None) -> None:
    """End a shadow or canary or, if there is none, go back to the version before."""
    with connect(address) as client:
        say(_standing(client.rollback(monitor, hold=hold)))


@rollout.command()
def status(monitor: Monitor, json: Json = False, address: Address = None) -> None:
    """Say which versions run, how they fare, and which a rollback would bring back."""
    from askew.client.results import to_json

    with connect(address) as client:
        found = client.rollout(monitor)
        replicas = [] if json else _replica_lines(client, monitor)
    verdicts = (f"  Version {one.version}, {one.stage}: {verdict_text(one)}" for one in found.verdicts)
    show(to_json(found) if json else "\n".join([_standing(found), *verdicts, *replicas]))


@rollout.command()
def compare(monitor: Monitor, json: Json = False, address: Address = None) -> None:
    """Compare the incidents of a shadow or canary with those of the live version."""
    from askew.client.results import to_json

    with connect(address) as client:
        found = client.compare(monitor)
    if json:
        show(to_json(found))
    elif found.since is None:
        say(f"Version {found.version} of {monitor} has judged nothing yet.")
    else:
        show(f"Incidents of version {found.version} of {monitor} since {short_time(found.since)}:")
        show("\n".join(outcome_lines(found)))
        if found.verdict:
            show(f"Verdict: {verdict_text(found.verdict)}")
        if found.verdict and found.verdict.recorded_until:
            say(f"From {short_time(found.verdict.recorded_until)} on there were too many to list.")


def backtest(
    monitor: Monitor,
    version: Annotated[int | None, typer.Argument(metavar="[VERSION]")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Where to start. [default: a week back at most]")
    ] = None,
    json: Json = False,
    address: Address = None,
) -> None:
    """Show what a version would have found in stored history.

    Its incidents are compared with those of the live version.
    """
    from askew.client.results import to_json

    with connect(address) as client:
        found = client.backtest(monitor, version, since=since)
    show(to_json(found) if json else "\n".join(backtest_lines(found)))


def _replica_lines(client: "Client", name: str) -> list[str]:
    from askew.cli.replica_status import version_lines
    from askew.v1.detector_pb2 import GetDetectorStatusRequest

    link = client.connection
    with suppress(Unavailable), link.peers["detector"].errors():
        answer = link.detector.GetDetectorStatus(GetDetectorStatusRequest(brief=True), timeout=2)
        return list(version_lines(answer.replicas, name))
    return []


def _standing(found: "Rollout") -> str:
    if not found.version:
        return f"{found.monitor} has no version in force."
    state = "is waiting for the detector" if found.pending else "is live"
    sentences = [f"Version {found.version} of {found.monitor} {state}."]
    if found.withdrawal:
        sentences.append(f"Version {found.withdrawal.version} was withdrawn, because it flooded.")
    is_trial = found.role in ("shadow", "canary") and found.companion != found.candidate
    if found.warm_until:
        guard = ", and a flood brings it back" * found.guarded
        sentences.append(f"Version {found.companion} stays warm until {short_time(found.warm_until)}{guard}.")
    elif is_trial:
        share = f", for {100 * found.share:g}% of the groups or actors" if found.share else ""
        sentences.append(f"Version {found.companion} is its {found.role}{share}. A rollback ends that.")
    if found.candidate:
        passed = any(one.stage == "shadow" and one.outcome == "pass" for one in found.verdicts)
        shadowing = found.decide_time and found.decide_time > datetime.now(UTC) and not passed
        until = f"is a shadow until {short_time(found.decide_time)} at most" if shadowing and found.decide_time else ""
        sentences.append(f"Version {found.candidate}, a scheduled one, {until or 'waits for the hours of promotion'}.")
    if found.earlier and not is_trial:
        sentences.append(f"A rollback brings back version {found.earlier[0]}.")
    if found.held_until and found.held_until > datetime.now(UTC):
        sentences.append(f"Scheduled training is on hold until {short_time(found.held_until)}.")
    return " ".join(sentences)


def _record(version: "Version") -> dict[str, str]:
    record = {"version": str(version.version), "state": version.state, "created": short_time(version.created)}
    if not version.is_rule:
        record |= {"trained on": _training_range(version), "groups": f"{version.groups:,}", "models": version.summary}
    record |= {"sha256": version.sha256} | ({"refusal": version.refusal} if version.refusal else {})
    record |= {f"validation.{name}": f"{figure:.4g}" for name, figure in version.validation.items()}
    record |= {f"verdict.{one.stage}": verdict_text(one) for one in version.verdicts}
    record |= {f"library.{name}": release for name, release in version.libraries.items()}
    for key, value in version.spec.items():
        record[f"spec.{key}"] = value if isinstance(value, str) else json_text.dumps(value, ensure_ascii=False)
    return record


def _training_range(version: "Version") -> str:
    return f"{short_time(version.trained_from)} to {short_time(version.trained_until)}"
