"""`apply`."""

from typing import Any

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from


@click.command(cls=ClusterCommand, epilog="apply -f crds/\napply ./chart --release shop -n shop --yes")
@sources.source
@sources.release
@sources.migrate
@options.policy
@options.writing
@options.detailed_exitcode
@options.output
def apply(**values: Any) -> int:
    """Check new CRDs, back up the old ones, and apply them."""
    from kubectl_crdsafe.workflows import apply as workflow

    request = sources.source_request(values)
    invocation, _ = invocation_from(values)
    outcome = workflow.apply(invocation, request, migrate=values["migrate"])
    return outcome.exit_code(detailed=values["detailed_exitcode"])
