"""`diff`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import fleet, options, sources
from kubectl_crdsafe.cli.command import ClusterCommand

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.core.plan import Plan
    from kubectl_crdsafe.features.gitops.diff import ReleasesRequest
    from kubectl_crdsafe.releases.request import SourceRequest

_EXAMPLES = """\
diff -f crds/
diff ./chart --release shop -n shop
diff --gitops clusters/prod --base origin/main -o github
diff --terraform-plan plan.json
diff ./chart --context staging --context prod -o markdown
diff repo/widgets --version 2.0.0 --from repo/widgets --from-version 1.4.0 --objects gitops/"""


@click.command(cls=ClusterCommand, epilog=_EXAMPLES)
@sources.source
@sources.release
@sources.releases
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
@options.rewrite
@click.option(
    "--output-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the --objects files that --rewrite mends here.",
)
@options.policy
@options.expect_plan
@options.backup_scope
@options.detailed_exitcode
@options.output_in(*options.FORMATS, "github")
def diff(
    releases_or_source: "ReleasesRequest | SourceRequest",
    baseline: "SourceRequest | None",
    objects: tuple[str, ...],
    dry_run: str,
    migrate: bool,
    output_dir: Path | None,
    detailed_exitcode: bool,
    ask_fleet: fleet.AskFleet | None,
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Say what new CRDs would change, and which objects they would hurt."""
    from kubectl_crdsafe.core.plan import Outcome
    from kubectl_crdsafe.features.apply import apply as workflow
    from kubectl_crdsafe.releases.request import SourceRequest

    if not isinstance(source := releases_or_source, SourceRequest):
        if ask_fleet:
            raise click.UsageError("A checkout's folder or a Terraform plan is for one context at a time.")
        return Outcome(_show_releases(source, objects, invocation, terminal)).exit_code(
            detailed=detailed_exitcode
        )
    if baseline and (source.release or dry_run == "server"):
        raise click.UsageError("--from uses no cluster, so it cannot go with --release or --dry-run=server.")
    if baseline and ask_fleet:
        raise click.UsageError("--from uses no cluster, so it cannot go with several contexts.")
    request = workflow.DiffRequest(source, baseline, objects, migrate, dry_run == "server", output_dir)
    if ask_fleet:
        if output_dir:
            raise click.UsageError("--output-dir cannot go with several contexts.")
        from kubectl_crdsafe.core.fleet import outcome_report

        return ask_fleet(
            lambda: workflow.for_any_cluster(request),
            outcome_report,
            lambda outcome: outcome.exit_code(detailed=detailed_exitcode),
        )
    plan = workflow.diff(invocation, request)
    outcome = Outcome(plan, next_command="" if baseline else "the same command with apply in place of diff")
    terminal.show_plan(plan)
    terminal.show_outcome(outcome)
    return outcome.exit_code(detailed=detailed_exitcode)


def _show_releases(
    request: "ReleasesRequest", objects: tuple[str, ...], invocation: "Invocation", terminal: "Terminal"
) -> "Plan":
    from kubectl_crdsafe.features.gitops.diff import diff_releases
    from kubectl_crdsafe.features.gitops.report import releases_data, releases_page, releases_text

    plan = diff_releases(invocation, request, objects)
    terminal.show(
        lambda style: releases_text(plan, style),
        lambda: releases_data(plan),
        lambda style: releases_page(plan, style),
    )
    return plan
