"""`version`."""

import click

from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli.command import Command


@click.command(cls=Command, epilog="version")
def version() -> None:
    """Print crdsafe's version."""
    click.echo(f"crdsafe {__version__}")
