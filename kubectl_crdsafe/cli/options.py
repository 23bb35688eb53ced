"""Options that several commands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubectl_crdsafe.model.pace import OBJECTS_PER_SECOND

if TYPE_CHECKING:
    from kubectl_crdsafe.model.policy import Policy

Callback = TypeVar("Callback", bound=Callable[..., Any])

FORMATS = ("text", "json", "markdown")


def together(*decorators: Callable[[Any], Any]) -> Callable[[Callback], Callback]:
    def decorate(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


output = together(
    click.option("-o", "--output", type=click.Choice(FORMATS), default="text", help="The report's format."),
    click.option("-v", "--verbose", is_flag=True, help="List every finding and step."),
)
allow = click.option(
    "--allow", multiple=True, metavar="RULE[:CRD]", help="Accept a rule's findings. Repeatable."
)
exclude = click.option("--exclude", multiple=True, metavar="CRD", help="Leave these CRDs alone (a glob).")
policy = together(
    allow,
    exclude,
    click.option(
        "--fail-on", type=click.Choice(["block", "warn"]), default="block", help="The severity that blocks."
    ),
)
backup_dir = click.option(
    "--backup-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where backups go (default: $XDG_STATE_HOME/crdsafe/backups).",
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
detailed_exitcode = click.option(
    "--detailed-exitcode", is_flag=True, help="Exit 2 when there are changes and nothing blocks."
)


def policy_from(values: Mapping[str, Any]) -> "Policy":
    from kubectl_crdsafe.model.findings import Severity
    from kubectl_crdsafe.model.policy import Policy
    from kubectl_crdsafe.plan.rules.registry import parse_waiver

    waivers = tuple(map(parse_waiver, values.get("allow", ())))
    return Policy(waivers, tuple(values.get("exclude", ())), Severity(values.get("fail_on", "block")))
