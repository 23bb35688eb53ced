"""The command that clears a deletion which hangs, and spells out the command line that would go on."""

from typing import TYPE_CHECKING

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand
from kubectl_crdsafe.kube.durations import parse_duration

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.features.unstick.decisions import Decisions

_EXAMPLES = """\
unstick -A --dry-run
unstick namespace/arc-runners
unstick crd/widgets.example.com --allow dead-webhook --yes
unstick --release widgets -n shop
unstick widget/cart -n shop --finalizer example.com/cleanup"""


@click.command(cls=ClusterCommand, epilog=_EXAMPLES)
@click.argument("targets", nargs=-1, metavar="[TYPE/NAME]...")
@click.option("-A", "--all-namespaces", is_flag=True, help="Everything that is stuck, in the whole cluster.")
@click.option(
    "--release", default="", metavar="NAME", help="What a Helm release left, even once uninstalled."
)
@click.option(
    "--finalizer",
    "finalizers",
    multiple=True,
    metavar="NAME",
    help="Remove only this finalizer, even if its controller may be there. Repeatable.",
)
@click.option(
    "--min-age", metavar="DURATION", help="Leave deletions younger than this (default 1m, or 0 when asked)."
)
@click.option(
    "--timeout", default="2m", metavar="DURATION", help="How long to wait for it to go (default 2m)."
)
@click.option(
    "--allow",
    multiple=True,
    metavar="RULE[:NAME]",
    help="Accept a rule's findings, such as dead-webhook or external-resource. Repeatable.",
)
@options.writing
@options.output
def unstick(
    targets: tuple[str, ...],
    all_namespaces: bool,
    release: str,
    finalizers: tuple[str, ...],
    min_age: str | None,
    timeout: str,
    allow: tuple[str, ...],
    invocation: "Invocation",
    terminal: "Terminal",
) -> int:
    """Explain a deletion that hangs, and clear it with the least force.

    Without a target, it takes everything that is stuck in the namespace. Exits 3 while something is.
    """
    from kubectl_crdsafe.features.unstick import report
    from kubectl_crdsafe.features.unstick import unstick as workflow
    from kubectl_crdsafe.features.unstick.decisions import Consent
    from kubectl_crdsafe.features.unstick.stuck import Scope

    if bool(targets) + bool(release) + all_namespaces > 1:
        raise click.UsageError("Give targets, --release or -A, but only one of them.")
    workflow.check_request(targets, finalizers)
    # A person who is shown the age can weigh it themselves.
    asks = terminal.interactive and not (invocation.yes or invocation.dry_run)
    age = parse_duration(("0" if asks else "1m") if min_age is None else min_age)
    patience = parse_duration(timeout)
    scope = Scope(targets, release, "" if all_namespaces else invocation.namespace)
    headings = iter([invocation.heading(release and f"{scope.namespace}/{release}")])

    def show(assessment: "Decisions") -> None:
        heading = next(headings, None)
        terminal.preview(lambda style: report.assessment_text(assessment, heading, style))

    request = workflow.Request(scope, Consent(invocation.policy, finalizers, age), patience)
    ended = workflow.unstick(request, invocation, show)
    flags = [
        ("--release", release),
        ("-n", scope.namespace and invocation.connection.namespace),
        *(("--finalizer", name) for name in finalizers),
        *(("--allow", waiver) for waiver in allow),
        ("--min-age", min_age),
        ("--backup-dir", invocation.backup_dir),
    ]
    spelled = (word for flag, value in flags if value for word in (flag, str(value)))
    again = invocation.command("unstick", *targets, *(["-A"] if all_namespaces else []), *spelled, "--yes")
    terminal.show(
        lambda style: report.ending_text(ended, again, style),
        lambda: report.unstick_data(ended),
        lambda style: report.unstick_page(ended, again, style),
    )
    if ended.outcome.error:
        raise ended.outcome.error
    return ended.exit_code
