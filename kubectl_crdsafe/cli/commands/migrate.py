"""`migrate`."""

from typing import Any

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from


@click.command(
    cls=ClusterCommand,
    epilog="migrate widgets.example.com --dry-run\nmigrate widgets.example.com --rate 50 --yes",
)
@click.argument("crds", nargs=-1, required=True, metavar="CRD...")
@options.rate
@options.allow
@options.writing
@options.output
def migrate(crds: tuple[str, ...], rate: int, **values: Any) -> int:
    """Rewrite every object at its storage version, then trim storedVersions."""
    from kubectl_crdsafe.workflows import migrate as workflow

    invocation, _ = invocation_from(values)
    return workflow.migrate(invocation, crds, rate).exit_code()
