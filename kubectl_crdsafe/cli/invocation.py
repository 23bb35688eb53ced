"""The user's own command line: as the `Invocation` that a feature needs, and as text to offer again."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli.host import host_of
from kubectl_crdsafe.cli.options import policy_from
from kubectl_crdsafe.shell import spell

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation

# Helm hands these flags to a plugin as variables, and so they are missing from its arguments.
_HELM_FLAGS = {"HELM_NAMESPACE": "-n", "HELM_KUBECONTEXT": "--kube-context", "KUBECONFIG": "--kubeconfig"}
_HELM_SPELLING = re.compile("-n|--namespace|--kube")


def invocation_from(values: Mapping[str, Any]) -> tuple["Invocation", "Terminal"]:
    """Build what a workflow needs from the values of the shared options."""
    # Imported late, like every workflow, so that `--help` and completion stay quick.
    from kubectl_crdsafe.cli.rehearsal import rehearse
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation

    context = click.get_current_context()
    host = host_of(context)
    output, verbose = values.get("output", "text"), values.get("verbose", False)
    terminal = Terminal(output, verbose=verbose, command_line=repeatable(host.program, sys.argv[1:]))
    invocation = Invocation(
        program=host.program,
        verb=context.command_path.removeprefix(f"{host.program} "),
        connection=host.connect({o.name: values[o.name] for o in host.connection_options if o.name}),
        console=terminal,
        policy=policy_from(values),
        backup_dir=values.get("backup_dir"),
        dry_run=bool(values.get("dry_run")),
        yes=values.get("yes", False),
        rehearse=partial(rehearse, context.find_root()),
    )
    return invocation, terminal


def repeatable(program: str, arguments: Sequence[str]) -> str:
    """Empty if pasting it would do something else, or if printing it could give a secret away."""
    added: list[str] = []
    if program.startswith("helm"):
        others = (value for name, value in os.environ.items() if re.match("HELM_KUBE(?!CONTEXT)", name))
        if any(value not in ("", "false") for value in others):
            return ""
        for variable, flag in _HELM_FLAGS.items():
            # A list of kubeconfigs cannot have come from the flag.
            if (value := os.environ.get(variable)) and os.pathsep not in value:
                added += flag, value
    # Helm leaves some spellings of its flags in the arguments, and the last one counts.
    words = [*added, *arguments] if any(map(_HELM_SPELLING.match, arguments)) else [*arguments, *added]
    # Imported late, so that `--help` stays quick.
    from kubectl_crdsafe.core.invocation import is_repeatable

    return f"{program} {spell(*words)}" if all(map(is_repeatable, words)) else ""
