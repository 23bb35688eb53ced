"""The commands that only tell: of a cluster's risks and outdated charts, of a rule, or of the version."""

from functools import partial
from typing import TYPE_CHECKING

import click

from kubectl_crdsafe import __version__
from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.command import ClusterCommand, Command
from kubectl_crdsafe.cli.fleet import Fleet

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation

_STATUS_EXAMPLES = """\
status
status --release shop -n shop --check-objects
status widgets.example.com -o json
status --all-contexts --fail-on warn"""
_OUTDATED_EXAMPLES = """\
outdated
outdated --release shop/widgets --objects gitops/
outdated --source widgets=oci://registry.example.com/charts/widgets
outdated --all-contexts -o markdown"""


@click.command(cls=ClusterCommand, epilog=_STATUS_EXAMPLES)
@click.argument("crds", nargs=-1, metavar="[CRD]...")
@click.option(
    "--release", default="", metavar="NAME", help="Only this Helm release, and the CRDs that it uses."
)
@click.option("--check-objects", is_flag=True, help="Also read every object, to find the invalid ones.")
@sources.installed_charts
@options.all_contexts
@options.policy
@options.output
def status(
    crds: tuple[str, ...],
    fleet: Fleet | None,
    invocation: "Invocation",
    terminal: "Terminal",
    release: str,
    check_objects: bool,
    installed_charts: tuple[str, ...],
) -> int:
    """Audit CRDs and Helm releases, and say what fixes each risk. With --fail-on warn, a risk exits 3."""
    from kubectl_crdsafe.features.audit.report import status_data, status_page, status_report, status_text
    from kubectl_crdsafe.features.audit.state import AuditOptions
    from kubectl_crdsafe.features.audit.status import exit_code_of, read_status

    audit = partial(read_status, names=crds, options=AuditOptions(release, check_objects, installed_charts))
    exit_code = partial(exit_code_of, fail_on=invocation.policy.fail_on)
    if fleet:
        return fleet.ask(lambda: audit, status_report, exit_code)
    found = audit(invocation)
    terminal.show(
        lambda style: status_text(found, style),
        lambda: status_data(found),
        lambda style: status_page(found, style),
    )
    return exit_code(found)


@click.command(cls=ClusterCommand, epilog=_OUTDATED_EXAMPLES)
@click.option("--release", default="", metavar="NAME", help="Only this release, with its commands.")
@click.option(
    "--source",
    "published",
    multiple=True,
    metavar="RELEASE=CHART",
    help="Where a release's chart is: REPO/NAME, an oci:// reference or a repository's URL. Repeatable.",
)
@click.option("--plain-http", is_flag=True, help="Reach the registry of a --source without TLS.")
@click.option("--objects", multiple=True, metavar="PATH", help="Name the manifests here that must move.")
@options.all_contexts
@options.policy
@options.output
def outdated(
    release: str,
    published: tuple[str, ...],
    plain_http: bool,
    objects: tuple[str, ...],
    fleet: Fleet | None,
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Say which charts with CRDs are behind, and how far each can go. With --fail-on warn, any exits 3."""
    from kubectl_crdsafe.features.outdated import report
    from kubectl_crdsafe.features.outdated.outdated import Outdated, OutdatedRequest, for_any_cluster

    sources = dict(each.partition("=")[::2] for each in published)
    if not all((*sources, *sources.values())):
        raise click.UsageError("--source takes RELEASE=CHART, such as: --source shop/widgets=acme/widgets")
    prepare = partial(for_any_cluster, invocation, OutdatedRequest(release, sources, objects, plain_http))
    exit_code = partial(Outdated.exit_code, fail_on=invocation.policy.fail_on)
    if fleet:
        return fleet.ask(prepare, report.outdated_report, exit_code)
    found = prepare()(invocation)
    terminal.show(
        lambda style: report.outdated_text(found, style),
        lambda: report.outdated_data(found),
        lambda style: report.outdated_page(found, style),
    )
    return exit_code(found)


@click.command(cls=Command, epilog="explain\nexplain field-removed")
@click.argument("rule", required=False)
@options.output
def explain(rule: str | None, output: str, verbose: bool) -> None:
    """Say what a rule means, or list the rules."""
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.findings import all_rules, rule_named
    from kubectl_crdsafe.core.report.rules import rules_data, rules_page, rules_text

    rules = [rule_named(rule)] if rule else all_rules()
    terminal = Terminal(output, verbose=verbose or bool(rule))
    terminal.show(
        lambda style: rules_text(rules, style),
        lambda: rules_data(rules),
        lambda style: rules_page(rules, style),
    )


@click.command(cls=Command, epilog="version")
def version() -> None:
    """Print crdsafe's version."""
    click.echo(f"crdsafe {__version__}")
