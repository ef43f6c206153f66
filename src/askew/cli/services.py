"""`askew serve`, `status` and `demo`."""

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from askew.cli.common import Address, connect, say, show
from askew.errors import InvalidInput, Unavailable, suggest

Only = Annotated[
    list[str] | None, typer.Option(metavar="SERVICE", help="Only ingest, modeler, detector or alerter. Repeatable.")
]


def serve(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this askew.yml at the start.")] = None,
    data: Annotated[Path, typer.Option(metavar="DIR", help="Where everything is stored.")] = Path("askew-data"),
    port: Annotated[int, typer.Option(min=1, max=65530, help="Ingest's port. The others follow it.")] = 7700,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    only: Only = None,
) -> None:
    """Run the services, and restart any that dies."""
    import logging

    from askew.runtime.settings import Settings
    from askew.runtime.supervisor import Supervisor
    from askew.specs.load import load_config

    # Checked here, so that a mistake is reported once and not by each service.
    Settings(folder=data, listen="")
    if config:
        load_config(config)
    if host not in ("localhost", "::1", "[::1]") and not host.startswith("127."):
        say(f"Listening on {host}. Calls are not authenticated, so let only trusted machines reach it.")
    logging.basicConfig(format="%(asctime)s serve: %(message)s", datefmt="%H:%M:%S")
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    with Supervisor(data, host, port, config, _services(only) if only else ()) as supervisor:
        announced = False
        while not signals:
            if supervisor.tend() and not announced:
                say(f"Askew is ready at {supervisor.address}, with its data in {data}. Stop it with Ctrl-C.")
                announced = True
            time.sleep(0.1)


def status(only: Only = None, address: Address = None) -> None:
    """Show the state of the services, monitors and receivers. Exits 0 once every service is ready."""
    from askew.cli.status import report

    with connect(address, retry_seconds=0) as client:
        lines, problems = report(client.connection, _services(only))
    show("\n".join(lines))
    if problems:
        raise Unavailable(problems[0])


def demo() -> None:
    """Play the whole story on generated data, with no set-up."""
    import sys

    from askew.demo import run_demo

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    run_demo(say, show)


def _services(only: list[str] | None) -> list[str]:
    from askew.runtime.settings import SERVICES

    for name in only or ():
        if name not in SERVICES:
            raise InvalidInput(f"There is no service {name!r}. {suggest(name, SERVICES)}")
    return only or list(SERVICES)
