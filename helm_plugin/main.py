"""`helm crdsafe`."""

import sys

import click

from helm_plugin.host import HELM
from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli.entry import HELP_SETTINGS, run_plugin
from kubectl_crdsafe.cli.main import SHARED_COMMANDS


@click.group(commands=[*SHARED_COMMANDS], context_settings=HELP_SETTINGS)
@click.version_option(__version__, message="crdsafe %(version)s")
def commands() -> None:
    """Helm's upgrade, install, rollback and uninstall, with CRDs handled safely."""


def main() -> None:
    run_plugin(commands, HELM, sys.argv[1:])
