"""`move`."""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.core.invocation import Invocation

_EXAMPLES = """\
move widgets.old.example.com widgets.example.com
move old.example.com example.com --chart repo/widgets --version 2.0.0 --delete-source"""


@click.command(cls=ClusterCommand, epilog=_EXAMPLES)
@click.argument("old", metavar="OLD_CRD")
@click.argument("new", metavar="NEW_CRD")
@options.copy_rewrite
@click.option("--delete-source", is_flag=True, help="Delete each original once it has its twin.")
@click.option("--chart", metavar="CHART", help="Create the new CRD from this chart, if it is missing.")
@sources.chart_flags
@options.rate
@options.policy
@options.writing
@options.output
def move(
    old: str,
    new: str,
    programs: tuple[str, ...],
    delete_source: bool,
    chart: str | None,
    rate: int,
    invocation: "Invocation",
) -> int:
    """Copy a CRD's objects to another CRD, or those of one API group to another."""
    from kubectl_crdsafe.features.restore import move as workflow

    values = click.get_current_context().params
    request = sources.chart_request(chart, values["version"], values) if chart else None
    wanted = workflow.MoveOptions(programs, delete_source, request, rate)
    return workflow.move(invocation, old, new, wanted).exit_code()
