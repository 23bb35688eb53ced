"""The commands that bring CRDs up to date, and `repair`, for a release that such a change has wedged.

Under Helm, `apply` takes only the charts that are installed, and `diff` is the Helm plugin's own.
"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand, Command
from kubectl_crdsafe.cli.fleet import Fleet

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.core.plan import Plan
    from kubectl_crdsafe.core.policy import Policy
    from kubectl_crdsafe.features.gitops.diff import ReleasesRequest
    from kubectl_crdsafe.releases.request import SourceRequest

_DIFF_EXAMPLES = """\
diff -f crds/
diff ./chart --release shop -n shop
diff --gitops clusters/prod --base origin/main -o github
diff --rendered output/target --base output/base --deployer argocd
diff --terraform-plan plan.json
diff ./chart --context staging --context prod -o markdown
diff repo/widgets --version 2.0.0 --from repo/widgets --from-version 1.4.0 --objects gitops/"""
_APPLY_EXAMPLES = "apply -f crds/\napply ./chart --release shop -n shop --yes\napply --all-releases"
_APPLY_INSTALLED_EXAMPLES = "apply --release shop -n shop\napply --all-releases --dry-run"
_MIGRATE_EXAMPLES = """\
migrate widgets.example.com
migrate --release shop -n shop
migrate --all --rate 50 --yes"""
_EXPORT_EXAMPLES = """\
export ./chart > crds.yaml
export repo/widgets --version 2.0.0 --release widgets -n shop --for argocd --output-dir gitops/crds"""


@click.command(cls=ClusterCommand, epilog=_DIFF_EXAMPLES)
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
@options.all_contexts
@sources.migrate
@options.rewrite
@click.option(
    "--output-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the --objects files that --rewrite fixes here.",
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
    fleet: Fleet | None,
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Say what new CRDs would change, and which objects they would hurt."""
    from kubectl_crdsafe.core.plan import Outcome
    from kubectl_crdsafe.features.apply import apply as workflow
    from kubectl_crdsafe.releases.request import SourceRequest

    if not isinstance(source := releases_or_source, SourceRequest):
        if fleet:
            raise click.UsageError(
                "A checkout's folder, a render or a Terraform plan is for one context at a time."
            )
        plan = _show_releases(source, objects, invocation, terminal)
        return Outcome(plan).exit_code(detailed=detailed_exitcode)
    if baseline and (source.release or dry_run == "server"):
        raise click.UsageError("--from uses no cluster, so it cannot go with --release or --dry-run=server.")
    if baseline and fleet:
        raise click.UsageError("--from uses no cluster, so it cannot go with several contexts.")
    request = workflow.DiffRequest(source, baseline, objects, migrate, dry_run == "server", output_dir)
    if fleet:
        if output_dir:
            raise click.UsageError("--output-dir cannot go with several contexts.")
        from kubectl_crdsafe.core.fleet import outcome_report

        exit_code = partial(Outcome.exit_code, detailed=detailed_exitcode)
        return fleet.ask(lambda: workflow.for_any_cluster(request), outcome_report, exit_code)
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


@click.command(cls=ClusterCommand, epilog=_APPLY_EXAMPLES)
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


@click.command("apply", cls=ClusterCommand, epilog=_APPLY_INSTALLED_EXAMPLES)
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


@click.command(cls=ClusterCommand, epilog=_MIGRATE_EXAMPLES)
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@click.option("--release", default="", metavar="NAME", help="Migrate the CRDs of this Helm release.")
@click.option("--all", "all_crds", is_flag=True, help="Migrate every CRD that needs it.")
@options.exclude
@click.option("--always", is_flag=True, help="Rewrite the objects whatever status.storedVersions says.")
@options.rate
@options.policy_file
@options.allow
@options.writing
@options.output
def migrate(
    crds: tuple[str, ...], release: str, all_crds: bool, always: bool, rate: int, invocation: "Invocation"
) -> int:
    """Rewrite every object at its storage version, then trim storedVersions."""
    from kubectl_crdsafe.features.apply import migrate as workflow

    if bool(crds) + bool(release) + all_crds != 1:
        raise click.UsageError("Give one of: CRD names, --release or --all.")
    names = workflow.crds_to_migrate(invocation, crds, release, all_crds=all_crds)
    return workflow.migrate(invocation, names, rate, always=always).exit_code()


@click.command(cls=Command, epilog=_EXPORT_EXAMPLES)
@sources.source
@sources.release
@click.option("-n", "--namespace", default="", metavar="NAME", help="The namespace of that release.")
@click.option("--kube-version", metavar="VERSION", help="The Kubernetes version to render the chart for.")
@click.option(
    "--api-versions", multiple=True, metavar="API", help="An API that the chart should find. Repeatable."
)
@click.option(
    "--for",
    "tool",
    type=click.Choice(["argocd", "flux"]),
    help="Have this tool apply them first, on the server, and never prune them.",
)
@click.option(
    "--output-dir", type=click.Path(path_type=Path), metavar="DIR", help="Write a file for each CRD there."
)
@options.exclude
def export(
    source: "SourceRequest",
    policy: "Policy",
    namespace: str,
    kube_version: str | None,
    api_versions: tuple[str, ...],
    tool: str | None,
    output_dir: Path | None,
) -> None:
    """Write the CRDs of a chart as clean, ordered YAML. It uses no cluster."""
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.features.gitops.export import ExportRequest, export_files, export_stream

    capabilities = [f"--api-versions={api}" for api in api_versions]
    if kube_version:
        capabilities.append(f"--kube-version={kube_version}")
    request = ExportRequest(source, policy, namespace, tuple(capabilities), tool)
    if output_dir:
        export_files(request, output_dir, Terminal().note)
    else:
        click.echo(export_stream(request, Terminal().note).encode(), nl=False)


@click.command(cls=ClusterCommand, epilog="repair shop -n shop\nrepair shop -n shop --mark-failed --yes")
@click.argument("release")
@click.option(
    "--mark-failed", is_flag=True, help="End a revision that a dead Helm left pending or uninstalling."
)
@click.option(
    "--revision", type=click.IntRange(min=1), metavar="N", help="Also fix this one, for a rollback."
)
@click.option(
    "--away-from",
    multiple=True,
    metavar="GROUP/VERSION",
    help="Also leave this version, which is about to go.",
)
@options.allow
@options.writing
@options.output
def repair(
    release: str,
    mark_failed: bool,
    revision: int | None,
    away_from: tuple[str, ...],
    invocation: "Invocation",
) -> int:
    """Fix a release that Helm can no longer upgrade, roll back or uninstall."""
    from kubectl_crdsafe.features.helm import repair as workflow

    request = workflow.RepairRequest(release, mark_failed, revision, away_from)
    return workflow.repair(invocation, request).exit_code()
