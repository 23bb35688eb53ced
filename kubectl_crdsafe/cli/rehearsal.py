"""Plans one of the plugin's own commands from its words, as if it had been typed, and goes no further."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import click

from kubectl_crdsafe.cli.options import policy_from
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.console import SilentConsole

if TYPE_CHECKING:
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.core.plan import Plan

# These show one plan before they do anything.
_PLANNED = ("apply", "backup", "migrate", "move", "protect", "repair", "restore")


class _Shown(BaseException):
    def __init__(self, plan: "Plan") -> None:
        self.plan = plan


class _StoppingConsole(SilentConsole):
    def show_plan(self, plan: "Plan") -> NoReturn:
        raise _Shown(plan)


def rehearse(root: click.Context, invocation: "Invocation", words: Sequence[str]) -> "Plan | None":
    verb, *arguments = words
    assert isinstance(root.command, click.Group)
    if verb not in _PLANNED:
        return None
    command = root.command.commands[verb]
    with command.make_context(verb, arguments, parent=root) as context:
        values = context.params
        cluster = ForeseenCluster.of(invocation.cluster).in_namespace(values["namespace"])
        values["invocation"] = replace(
            invocation.on(cluster),
            verb=verb,
            console=_StoppingConsole(),
            policy=policy_from(values),
            backup_dir=values.get("backup_dir"),
            dry_run=False,
            rehearse=None,
        )
        try:
            command.invoke(context)
        except _Shown as shown:
            return shown.plan
    return None
