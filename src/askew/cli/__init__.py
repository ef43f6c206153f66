"""The `askew` command. Commands import what they need when they run, so that `--help` and `status` start fast."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from askew.cli import (
    alerts,
    backup,
    data,
    describe,
    detect,
    feedback,
    forecast,
    jobs,
    monitors,
    move,
    rules,
    services,
    sources,
    versions,
)
from askew.cli.common import say, show
from askew.errors import AskewError

app = typer.Typer(
    help="Anomaly detection for live metrics. Try `askew demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_NAMES = {"import_": "import", "run_tests": "test"}
# In the order in which a new user needs them.
for command in (
    services.demo,
    detect.detect,
    forecast.forecast,
    services.serve,
    services.status,
    data.import_,
    sources.backfill,
    describe.describe,
    sources.init,
    monitors.check,
    rules.replay,
    rules.run_tests,
    monitors.apply,
    jobs.train,
    versions.backtest,
    monitors.findings,
    data.export,
    services.tokens,
    backup.backup,
    backup.restore,
    move.move,
):
    app.command(_NAMES.get(command.__name__))(command)
app.add_typer(alerts.alerts, name="alerts")
app.add_typer(alerts.silence, name="silence")
app.add_typer(feedback.feedback, name="feedback")
app.add_typer(jobs.jobs, name="jobs")
app.add_typer(versions.models, name="models")
app.add_typer(versions.rollout, name="rollout")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"askew {version('askew')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Loading numba and polars makes many objects and no garbage. Searching them, then and at exit, takes 0.4 s.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # A label must not be able to crash a command in a terminal that cannot show it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="askew")
    except AskewError as error:
        say(f"askew: {error}")
        sys.exit(error.exit_status)
    except UnicodeError:
        say("askew: An argument is not valid text. Check the terminal's encoding.")
        sys.exit(AskewError.exit_status)
