"""`askew train` and `askew jobs`."""

from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import Address, Json, Monitor, connect, pairs, progress_bar, say, saying_if_slow, short_time, show
from askew.data.words import counted

if TYPE_CHECKING:
    from askew.client import Client, Job

Id = Annotated[int, typer.Argument(metavar="JOB")]

jobs = typer.Typer(help="Look at training jobs, follow one, or cancel one.", no_args_is_help=True)


def train(
    monitor: Monitor,
    option: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A key of askew.yml, for this version alone. Repeatable."),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Without it, print the job's number and return.")] = True,
    address: Address = None,
) -> None:
    """Train a monitor now, and wait. The first version for its spec goes live; any other is a candidate."""
    options = pairs("--set", option, "history=7d")
    with connect(address, retry_seconds=5) as client:
        job = client.start_training(monitor, options=options)
        if wait:
            _follow(client, job.id)
        else:
            show(str(job.id))


@jobs.command("list")
def list_jobs(
    monitor: Annotated[str, typer.Argument(metavar="[MONITOR]")] = "",
    most: Annotated[int, typer.Option(min=1, help="How many of the newest.")] = 20,
    json: Json = False,
    address: Address = None,
) -> None:
    """List training jobs, newest first."""
    from askew.client.results import to_json

    with connect(address) as client:
        found = client.jobs(monitor, most=most)
    for job in found:
        line = f"{job.id:>5}  {job.state:<9} {short_time(job.created)}  {job.monitor} ({job.cause})  {_news(job)}"
        show(to_json(job) if json else line.rstrip())
    if not found:
        say("There are no training jobs.")


@jobs.command()
def follow(job: Id, address: Address = None) -> None:
    """Wait for a job, and show its progress."""
    with connect(address, retry_seconds=30) as client:
        _follow(client, job)


@jobs.command()
def cancel(job: Id, address: Address = None) -> None:
    """Stop a job, so that it stores no version."""
    with connect(address) as client:
        found = client.cancel_job(job)
    pause = " Scheduled training goes on in an hour." * (found.cause == "schedule")
    say(f"Job {job}, of {found.monitor}, is cancelled.{pause}")


def _follow(client: "Client", job: int) -> None:
    slow = "Still training. The first training on a machine also compiles the models, which may take a minute."
    with progress_bar(f"Training (job {job})") as progress, saying_if_slow(slow):
        version = client.follow_job(job, progress=lambda done, total: progress(done / total))
    states = {"pending": "will go live when the detector is back", "candidate": "is a candidate"}
    monitor, state = version.monitor, states.get(version.state, f"is {version.state}")
    say(f"Version {version.version} of {monitor} {state}. {counted(version.groups, 'group')}: {version.summary}.")
    if version.state == "candidate":
        say(f"Try it with `askew rollout shadow {monitor} {version.version}`, or put it in force with `promote`.")


def _news(job: "Job") -> str:
    if job.cancelled_by:
        return f"cancelled by {job.cancelled_by}"
    if job.state == "running":
        return f"{job.groups_done:,} of {counted(job.groups_total, 'group')}" if job.groups_total else "planning"
    return f"version {job.version}" if job.version else job.error
