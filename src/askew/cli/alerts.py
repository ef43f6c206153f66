"""Commands that talk to the alerter."""

import typer

commands = typer.Typer()
