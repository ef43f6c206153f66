"""Commands that look at what has arrived."""

import typer

commands = typer.Typer()
