"""`askew backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from askew.cli.common import say

_USUAL_DATA = Path("askew-data")


def backup(
    out: Annotated[Path, typer.Argument(metavar="BACKUP", help="A new folder.")],
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="As for `askew serve`. Repeat it if the services have one each."),
    ] = None,
) -> None:
    """Copy all that the services store, while they run. The copy is of one moment."""
    from askew.runtime.backups import back_up

    manifest, warnings = back_up(data or [_USUAL_DATA], out)
    for warning in warnings:
        say(warning)
    size = sum(file.size for file in manifest.files)
    say(f"Backed up {size / 1e6:,.1f} MB to {out}, as of {manifest.taken}. It holds the receivers' secrets.")


def restore(
    source: Annotated[Path, typer.Argument(metavar="BACKUP", help="A folder that `askew backup` made.")],
    data: Annotated[Path, typer.Option(metavar="DIR", help="Where `askew serve` is to find it.")] = _USUAL_DATA,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="SERVICE", help="Where each service has its own DIR: the one that belongs here."),
    ] = None,
) -> None:
    """Make a data folder from a backup. Nothing is overwritten."""
    from askew.runtime import backups
    from askew.runtime.settings import SERVICES

    manifest = backups.restore(source, data, only or SERVICES)
    others = " Restore the other services from the same backup, and start none until then." * bool(only)
    say(f"Restored {data} as of {manifest.taken}.{others}")
