"""`unstick`."""

from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli import options
from kubectl_crdsafe.cli.command import ClusterCommand, invocation_from
from kubectl_crdsafe.model.durations import parse_duration
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.finalizers import NEVER_FORCED

if TYPE_CHECKING:
    from kubectl_crdsafe.model.unstick import Assessment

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
    help="Accept dead-webhook, dead-apiservice or external-resource. Repeatable.",
)
@options.writing
@options.output
def unstick(targets: tuple[str, ...], release: str, finalizers: tuple[str, ...], **values: Any) -> int:
    """Explain a deletion that hangs, and clear it with the least force.

    Without a target, it takes everything that is stuck in the namespace. Exits 3 while something is.
    """
    from kubectl_crdsafe.model.stuck import Scope
    from kubectl_crdsafe.model.unstick import Consent
    from kubectl_crdsafe.report.markdown_status import unstick_page
    from kubectl_crdsafe.report.stuck import assessment_text, ending_text
    from kubectl_crdsafe.report.stuck_data import unstick_data
    from kubectl_crdsafe.workflows import unstick as workflow

    _check(targets, release, finalizers, values["all_namespaces"])
    invocation, terminal = invocation_from(values)
    # A person who is shown the age can weigh it themselves.
    asks = terminal.interactive and not (invocation.yes or invocation.dry_run)
    min_age = parse_duration(("0" if asks else "1m") if values["min_age"] is None else values["min_age"])
    timeout = parse_duration(values["timeout"])
    scope = Scope(targets, release, "" if values["all_namespaces"] else invocation.namespace)
    headings = iter([invocation.heading(release and f"{scope.namespace}/{release}")])

    def show(assessment: "Assessment") -> None:
        heading = next(headings, None)
        terminal.preview(lambda style: assessment_text(assessment, heading, style))

    request = workflow.Request(scope, Consent(invocation.policy, finalizers, min_age), timeout)
    ended = workflow.unstick(request, invocation, show)
    # Helm takes -n out of the arguments.
    values["namespace"] = scope.namespace and invocation.connection.namespace
    again = invocation.command("unstick", *_arguments(targets, release, finalizers, values), "--yes")
    terminal.show(
        lambda style: ending_text(ended, again, style),
        lambda: unstick_data(ended),
        lambda style: unstick_page(ended, again, style),
    )
    if ended.outcome.error:
        raise ended.outcome.error
    return ended.exit_code


def _check(targets: tuple[str, ...], release: str, finalizers: tuple[str, ...], everywhere: bool) -> None:
    if bool(targets) + bool(release) + everywhere > 1:
        raise click.UsageError("Give targets, --release or -A, but only one of them.")
    for target in targets:
        if target.count("/") != 1 or not all(target.split("/")):
            raise InputError(
                f"{target!r} is not TYPE/NAME", "Write it like namespace/shop or widget/cart -n shop."
            )
    for finalizer in set(finalizers).intersection(NEVER_FORCED):
        raise InputError(
            f"{finalizer} is never removed: that would leave objects in etcd, to come back later",
            "Run unstick without it, to clear the objects that it waits for.",
        )


def _arguments(
    targets: tuple[str, ...], release: str, finalizers: tuple[str, ...], values: dict[str, Any]
) -> list[str]:
    flags = [
        ("--release", release),
        ("-n", values["namespace"]),
        *(("--finalizer", name) for name in finalizers),
        *(("--allow", waiver) for waiver in values["allow"]),
        ("--min-age", values["min_age"]),
        ("--backup-dir", values["backup_dir"] and str(values["backup_dir"])),
    ]
    everywhere = ["-A"] if values["all_namespaces"] else []
    return [*targets, *everywhere, *(word for flag in flags if flag[1] for word in flag)]
