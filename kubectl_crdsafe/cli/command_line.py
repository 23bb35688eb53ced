"""The user's own command line, to offer again with more flags."""

import os
import re
import shlex
from collections.abc import Sequence

# What may be secret, what can be read only once, and what no flag may follow.
_NOT_TO_REPEAT = re.compile(
    r"--(set|token|kube-token|username|password|post-renderer-args|description)|.*://.*[@?]"
    r"|(.*[=,]|-f)?(--?$|-,|/dev/|/proc/)"
)
# Helm hands these flags to a plugin as variables, and so they are missing from its arguments.
_HELM_FLAGS = {"HELM_NAMESPACE": "-n", "HELM_KUBECONTEXT": "--kube-context", "KUBECONFIG": "--kubeconfig"}
_HELM_SPELLING = re.compile("-n|--namespace|--kube")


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
    return "" if any(map(_NOT_TO_REPEAT.match, words)) else f"{program} {shlex.join(words)}"
