"""`kubectl crdsafe`."""

import sys

import click

from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli.commands import guard
from kubectl_crdsafe.cli.commands.apply import apply
from kubectl_crdsafe.cli.commands.backup import backup
from kubectl_crdsafe.cli.commands.diff import diff
from kubectl_crdsafe.cli.commands.explain import explain
from kubectl_crdsafe.cli.commands.export import export
from kubectl_crdsafe.cli.commands.migrate import migrate
from kubectl_crdsafe.cli.commands.move import move
from kubectl_crdsafe.cli.commands.protect import protect, protect_or_filter
from kubectl_crdsafe.cli.commands.repair import repair
from kubectl_crdsafe.cli.commands.restore import restore
from kubectl_crdsafe.cli.commands.status import status
from kubectl_crdsafe.cli.commands.unstick import unstick
from kubectl_crdsafe.cli.commands.version import version
from kubectl_crdsafe.cli.entry import HELP_SETTINGS, run_plugin
from kubectl_crdsafe.cli.host import KUBECTL

# The commands that are the same under both hosts.
SHARED_COMMANDS: list[click.Command] = [
    backup,
    explain,
    guard.guard,
    migrate,
    move,
    repair,
    restore,
    protect,
    status,
    unstick,
    version,
]


# The last takes the place of the shared `protect`.
@click.group(
    commands=[diff, apply, export, *SHARED_COMMANDS, protect_or_filter], context_settings=HELP_SETTINGS
)
@click.version_option(__version__, message="crdsafe %(version)s")
def commands() -> None:
    """Upgrade CustomResourceDefinitions without losing data."""


def main() -> None:
    run_plugin(commands, KUBECTL, sys.argv[1:])
