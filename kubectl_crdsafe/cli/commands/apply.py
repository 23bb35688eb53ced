"""`apply`."""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.releases.request import SourceRequest


@click.command(
    cls=ClusterCommand,
    epilog="apply -f crds/\napply ./chart --release shop -n shop --yes\napply --all-releases",
)
@sources.source
@sources.release
@sources.migrate
@options.rewrite
@options.policy
@options.expect_plan
@options.writing
@options.backup_scope
@options.detailed_exitcode
@options.output
def apply(source: "SourceRequest", invocation: "Invocation", migrate: bool, detailed_exitcode: bool) -> int:
    """Check new CRDs, back up the old ones, and apply them."""
    from kubectl_crdsafe.features.apply import apply as workflow

    return workflow.apply(invocation, source, migrate=migrate).exit_code(detailed=detailed_exitcode)


@click.command(
    "apply", cls=ClusterCommand, epilog="apply --release shop -n shop\napply --all-releases --dry-run"
)
@sources.release
@sources.migrate
@options.rewrite
@options.policy
@options.expect_plan
@options.writing
@options.backup_scope
@options.output
def apply_installed(source: "SourceRequest", invocation: "Invocation", migrate: bool) -> int:
    """Bring CRDs up to the charts that are installed."""
    from kubectl_crdsafe.features.apply import apply as workflow

    return workflow.apply(invocation, source, migrate=migrate).exit_code()
