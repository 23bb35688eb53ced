"""`kubectl crdsafe`."""

import sys

import click

from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli.commands.backups import backup, move, restore
from kubectl_crdsafe.cli.commands.convert import convert
from kubectl_crdsafe.cli.commands.crds import apply, diff, export, migrate, repair
from kubectl_crdsafe.cli.commands.protect import guard, protect_or_filter
from kubectl_crdsafe.cli.commands.reports import explain, outdated, status, version
from kubectl_crdsafe.cli.commands.unstick import unstick
from kubectl_crdsafe.cli.host import HELP_SETTINGS, KUBECTL, run_plugin

_KUBECTL_COMMANDS = (diff, apply, export, protect_or_filter)
# The commands that are the same under both hosts.
SHARED_COMMANDS = (
    *(backup, convert, explain, guard, migrate, move),
    *(outdated, repair, restore, status, unstick, version),
)


@click.group(commands=[*_KUBECTL_COMMANDS, *SHARED_COMMANDS], context_settings=HELP_SETTINGS)
@click.version_option(__version__, message="crdsafe %(version)s")
def commands() -> None:
    """Upgrade CustomResourceDefinitions without losing data."""


def main() -> None:
    run_plugin(commands, KUBECTL, sys.argv[1:])
