"""`askew move`."""

import os
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from askew.cli.common import say
from askew.errors import AskewError, InvalidInput

# With these, ingest would join the cluster or take in new rows.
_NOT_FOR_READING = ("ASKEW_NATS_URL", "ASKEW_POSTGRES_URL", "ASKEW_KAFKA")


def move(data: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a stopped `askew serve`.")]) -> None:
    """Copy a data folder into a new cluster. The environment names the cluster, and the folder stays usable."""
    from askew.runtime.cluster_settings import cluster_from_environment
    from askew.runtime.settings import SERVICES

    if (cluster := cluster_from_environment()) is None:
        raise InvalidInput("Set ASKEW_NATS_URL and ASKEW_POSTGRES_URL to the cluster that is to take the data.")
    if lacking := [name for name in SERVICES if not (data / name / "lock").is_file()]:
        raise InvalidInput(f"{data} is not a whole data folder: it has no {lacking[0]} folder.")
    from askew.cluster.postgres import Postgres

    with closing(Postgres(cluster)) as postgres:
        with _ingest_of(data) as address:
            postgres.begin_receiving(zlib.crc32(bytes(data.resolve())) + 1)
            _move(data, "detector", address)
        for name in ("ingest", "modeler", "alerter"):
            _move(data, name, address)
        postgres.end_receiving()
    say(f"Copied {data} into the cluster {cluster.name}. Start its services, and do not start the folder's again.")


def _move(data: Path, name: str, address: str) -> None:
    say(f"Moving the {name} service's data.")
    arguments = ["--folder", str(data / name), "--listen", address, "--peers", address]
    if status := subprocess.run([sys.executable, "-P", "-m", f"askew_{name}.move", *arguments]).returncode:
        error = AskewError("The move did not finish. Mend the cause, and run it again.")
        error.exit_status = max(status, error.exit_status)
        raise error


@contextmanager
def _ingest_of(data: Path) -> Iterator[str]:
    """Run the folder's own ingest where no client looks for it, so that the detector can finish the log."""
    from askew.runtime.ports import LOOPBACK, free_ports
    from askew.runtime.settings import PORT_COUNT
    from askew.runtime.supervisor import Supervisor

    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(_NOT_FOR_READING)}
    with Supervisor(data, LOOPBACK, free_ports(PORT_COUNT), only=["ingest"]) as supervisor:
        try:
            while not supervisor.tend():
                time.sleep(0.1)
        finally:
            os.environ.update(hidden)
        yield supervisor.address
