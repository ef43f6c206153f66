"""`askew serve`, `status` and `demo`."""

import os
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from askew.cli.common import Address, connect, say, saying_if_slow, show
from askew.errors import InvalidInput, Unavailable, suggest

Only = Annotated[
    list[str] | None,
    typer.Option(metavar="SERVICE", help="Only ingest, modeler, detector, alerter or console. Repeatable."),
]


def serve(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this askew.yml at the start.")] = None,
    data: Annotated[Path, typer.Option(metavar="DIR", help="Where everything is stored.")] = Path("askew-data"),
    port: Annotated[int, typer.Option(min=1, max=65530, help="Ingest's port. The others follow it.")] = 7700,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, see `askew tokens`.")
    ] = "127.0.0.1",
    only: Only = None,
) -> None:
    """Run the services and the console, and restart any that dies."""
    from askew.runtime.logs import set_up_logs
    from askew.runtime.settings import CONSOLE, Settings
    from askew.runtime.supervisor import Supervisor
    from askew.specs.load import load_config

    # Checked here, so that a mistake is reported once and not by each service.
    Settings(folder=data, listen="")
    if config:
        load_config(config)
    set_up_logs("serve")
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    with Supervisor(data, host, port, config, _services(only) if only else ()) as supervisor:
        with saying_if_slow("Starting the services. The first start compiles them, which may take a minute."):
            while not (signals or supervisor.tend()):
                time.sleep(0.1)
        if not signals:
            say(f"Askew is ready at {supervisor.address}, with its data in {data}. Stop it with Ctrl-C.")
            if not only or CONSOLE in only:
                say(f"The console is at {supervisor.console_url}")
            if supervisor.gate.tokens:
                say("Every call needs a token. Clients take theirs from ASKEW_TOKEN.")
        while not signals:
            supervisor.tend()
            time.sleep(0.1)


def status(only: Only = None, address: Address = None) -> None:
    """Show the state of the services, monitors and receivers. Exits 0 once every service is ready."""
    from askew.cli.status import report
    from askew.runtime.settings import CONSOLE, SERVICES
    from askew.runtime.web import WebPeer

    names = _services(only) if only else SERVICES
    with connect(address, retry_seconds=0) as client:
        lines, problems = report(client.connection, [name for name in names if name != CONSOLE])
    # Nothing depends on the console, so it counts only when it is asked about.
    if CONSOLE in names:
        console = WebPeer(CONSOLE, address)
        console.require_ready()
        lines.append(f"{CONSOLE:<9}{console.address}  ready")
    show("\n".join(lines))
    if problems:
        raise Unavailable(problems[0])


def tokens(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file, or - for standard output.")],
) -> None:
    """Make a token for each role. They go to a file that only you can read."""
    from askew.runtime.tokens import Role, new_token

    text = "\n".join(f"{role.variable}={new_token(role)}" for role in Role)
    if str(file) == "-":
        return show(text)
    try:
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            print(text, file=out)
    except FileExistsError:
        raise InvalidInput(f"{file} exists, and is left as it is. Choose another name, or - to print them.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}.") from None
    return say(
        f"Wrote {file}. Set ASKEW_SECRETS_FILE to it for `askew serve`, and give each client one as ASKEW_TOKEN."
    )


def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Then go on sending data, with the console up.")] = False,
) -> None:
    """Play the whole story on generated data, with no set-up."""
    import sys

    from askew.demo import run_demo

    # Those are for a real install, whose cluster, topics and credentials are none of the demo's business.
    for name in [name for name in os.environ if name.startswith("ASKEW_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    run_demo(say, show, stay=stay)


def _services(only: list[str]) -> list[str]:
    from askew.runtime.settings import PROCESSES

    for name in only:
        if name not in PROCESSES:
            raise InvalidInput(f"There is no service {name!r}. {suggest(name, PROCESSES)}")
    return only
