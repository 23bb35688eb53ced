"""Options that several commands share.

One that is added to `policy` reaches every command that plans CRDs, under both hosts, as a key of
`PolicyOptions`.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND

if TYPE_CHECKING:
    from kubectl_crdsafe.core.policy import Policy

Callback = TypeVar("Callback", bound=Callable[..., Any])

FORMATS = ("text", "json", "markdown")


def together(*decorators: Callable[[Any], Any]) -> Callable[[Callback], Callback]:
    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def output_in(*formats: str) -> Callable[[Callback], Callback]:
    choice = click.Choice(formats)
    return together(
        click.option("-o", "--output", type=choice, default="text", help="The report's format."),
        click.option("-v", "--verbose", is_flag=True, help="List every finding and step."),
    )


output: Callable[[Any], Any] = output_in(*FORMATS)
allow = click.option(
    "--allow", multiple=True, metavar="RULE[:CRD[:PATH]]", help="Accept a rule's findings. Repeatable."
)
policy_file = click.option(
    "--policy",
    envvar="CRDSAFE_POLICY",
    metavar="FILE",
    help="Waivers, exclusions and rewrites, to which flags add (default: $CRDSAFE_POLICY).",
)
expect_plan = click.option("--expect-plan", metavar="DIGEST", help="Block unless the plan has this digest.")
exclude = click.option("--exclude", multiple=True, metavar="CRD", help="Leave these CRDs alone (a glob).")
policy = together(
    policy_file,
    allow,
    exclude,
    click.option(
        "--fail-on", type=click.Choice(["block", "warn"]), default="block", help="The severity that blocks."
    ),
)
rewrite = click.option(
    "--rewrite",
    multiple=True,
    metavar="CRD=JQ",
    help="Fix the objects that the change would hurt with a jq program, or CRD=@FILE. Repeatable.",
)
copy_rewrite = click.option(
    "--rewrite", "programs", multiple=True, metavar="JQ", help="Change each copy with a jq program, or @FILE."
)
backup_dir = click.option(
    "--backup-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where backups go (default: $XDG_STATE_HOME/crdsafe/backups).",
)
backup_scope = click.option(
    "--backup",
    "backup_scope",
    type=click.Choice(["all", "needed"]),
    default="all",
    help="Save the objects of every CRD that may be written, or only those that the plan finds at risk.",
)
writing = together(
    click.option("--dry-run", is_flag=True, help="Show the plan, and write nothing."),
    click.option("-y", "--yes", is_flag=True, help="Do not ask."),
    backup_dir,
)
rate = click.option(
    "--rate",
    type=click.IntRange(min=1),
    default=OBJECTS_PER_SECOND,
    metavar="N",
    help=f"Write at most N objects a second (default {OBJECTS_PER_SECOND}).",
)
all_contexts = click.option("--all-contexts", is_flag=True, help="Every context of the kubeconfig, at once.")
detailed_exitcode = click.option(
    "--detailed-exitcode", is_flag=True, help="Exit 2 when there are changes and nothing blocks."
)


def policy_from(values: Mapping[str, Any]) -> "Policy":
    from kubectl_crdsafe.core.options import PolicyOptions, policy_of

    return policy_of(cast(PolicyOptions, values))
