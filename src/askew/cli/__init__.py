"""The `askew` command. Commands import what they need when they run, so that `--help` and `status` start fast."""

import atexit
import gc
import io
import sys

import typer

from askew.cli import (
    alerts,
    backup,
    data,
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
from askew.cli.common import say
from askew.errors import AskewError

app = typer.Typer(
    help="Anomaly detection for live metrics. Try `askew demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    services.demo,
    detect.detect,
    forecast.forecast,
    rules.replay,
    services.serve,
    services.status,
    services.tokens,
    monitors.check,
    monitors.apply,
    jobs.train,
    versions.backtest,
    monitors.findings,
    data.export,
    backup.backup,
    backup.restore,
):
    app.command()(command)
app.command("test")(rules.run_tests)
app.command("import")(data.import_)
app.add_typer(sources.commands)
app.add_typer(move.commands)
app.add_typer(alerts.commands)
app.add_typer(jobs.jobs, name="jobs")
app.add_typer(versions.models, name="models")
app.add_typer(versions.rollout, name="rollout")
app.add_typer(feedback.feedback, name="feedback")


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
