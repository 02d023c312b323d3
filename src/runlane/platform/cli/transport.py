"""The commands that concern the transport."""

import typer

commands = typer.Typer()
