"""`diff`."""

from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli import fleet, options, sources
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from

if TYPE_CHECKING:
    from kubectl_crdsafe.workflows.diff import DiffRequest

_EXAMPLES = """\
diff -f crds/
diff ./chart --release shop -n shop
diff ./chart --context staging --context prod -o markdown
diff repo/widgets --version 2.0.0 --from repo/widgets --from-version 1.4.0 --objects gitops/"""


@click.command(cls=ClusterCommand, epilog=_EXAMPLES)
@sources.source
@sources.release
@click.option("--from", "baseline", metavar="CHART|PATH", help="Compare with this, and use no cluster.")
@click.option("--from-version", metavar="VERSION", help="The version of a remote --from chart.")
@click.option("--objects", multiple=True, metavar="PATH", help="Also check these manifests against the CRDs.")
@click.option(
    "--dry-run",
    type=click.Choice(["client", "server"]),
    default="client",
    help="With server, add the server's own verdict. That needs the right to patch CRDs.",
)
@fleet.all_contexts
@sources.migrate
@options.policy
@options.detailed_exitcode
@options.output
def diff(**values: Any) -> int:
    """Say what new CRDs would change, and which objects they would hurt."""
    from kubectl_crdsafe.model.plan import Outcome
    from kubectl_crdsafe.workflows import diff as workflow

    request = _request(values)
    if fleet.is_wanted(values):
        return _diff_each(request, values)
    invocation, terminal = invocation_from(values)
    plan = workflow.diff(invocation, request)
    outcome = Outcome(
        plan, next_command="" if request.baseline else "the same command with apply in place of diff"
    )
    terminal.show_plan(plan)
    terminal.show_outcome(outcome)
    return outcome.exit_code(detailed=values["detailed_exitcode"])


def _diff_each(request: "DiffRequest", values: dict[str, Any]) -> int:
    from kubectl_crdsafe.report.fleet import outcome_report
    from kubectl_crdsafe.workflows.diff import for_any_cluster

    if request.baseline:
        raise click.UsageError("--from uses no cluster, so it cannot go with several contexts.")
    return fleet.run(
        values,
        lambda: for_any_cluster(request),
        outcome_report,
        lambda outcome: outcome.exit_code(detailed=values["detailed_exitcode"]),
    )


def _request(values: dict[str, Any]) -> "DiffRequest":
    from kubectl_crdsafe.workflows.diff import DiffRequest
    from kubectl_crdsafe.workflows.sources import SourceRequest

    baseline, origin = None, values["baseline"]
    if origin and (values["release"] or values["dry_run"] == "server"):
        raise click.UsageError("--from uses no cluster, so it cannot go with --release or --dry-run=server.")
    if origin and sources.is_chart(origin):
        baseline = SourceRequest(sources.chart_request(origin, values["from_version"], values))
    elif origin:
        baseline = SourceRequest(files=(origin,))
    source = sources.source_request(values)
    return DiffRequest(source, baseline, values["objects"], values["migrate"], values["dry_run"] == "server")
