"""`status`."""

from functools import partial
from typing import Any

import click

from kubectl_crdsafe.cli import fleet, options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from


@click.command(cls=ClusterCommand, epilog="status\nstatus widgets.example.com -o json\nstatus --all-contexts")
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@fleet.all_contexts
@options.exclude
@options.output
def status(crds: tuple[str, ...], **values: Any) -> int:
    """List the cluster's CRDs, with their risks and what mends each."""
    from kubectl_crdsafe.report.fleet import status_report
    from kubectl_crdsafe.report.markdown_status import status_page
    from kubectl_crdsafe.report.status import status_data, status_text
    from kubectl_crdsafe.workflows.status import read_status

    if fleet.is_wanted(values):
        return fleet.run(values, lambda: partial(read_status, names=crds), status_report, lambda _: 0)
    invocation, terminal = invocation_from(values)
    found = read_status(invocation, crds)
    terminal.show(
        lambda style: status_text(found, style),
        lambda: status_data(found),
        lambda style: status_page(found, style),
    )
    return 0
