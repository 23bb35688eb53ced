"""`status`."""

from typing import Any

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from


@click.command(cls=ClusterCommand, epilog="status\nstatus widgets.example.com -o json")
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@options.exclude
@options.output
def status(crds: tuple[str, ...], **values: Any) -> int:
    """List the cluster's CRDs, with their risks and what mends each."""
    from kubectl_crdsafe.report.status import status_data, status_text
    from kubectl_crdsafe.workflows.status import read_status

    invocation, terminal = invocation_from(values)
    found = read_status(invocation, crds)
    terminal.show(lambda style: status_text(found, style), lambda: status_data(found))
    return 0
