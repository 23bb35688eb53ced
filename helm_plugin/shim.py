"""`crdsafe-helm`: stands in for Helm where a tool takes one executable, as helmfile's `helmBinary` does.

The verbs that can lose a CRD are guarded, and `diff upgrade` gains the CRD plan. All else goes to Helm,
before anything heavy is imported.
"""

import os
import sys

from kubectl_crdsafe.clients.helm_program import become_helm, find_helm
from kubectl_crdsafe.errors import CrdsafeError, HelmError

_GUARDED = ("upgrade", "install", "rollback", "uninstall", "un", "del", "delete")
# Before the verb, Helm gives the next word to any flag but these. Its help hides the logging ones.
_SWITCHES = {
    *("--debug", "--kube-insecure-skip-tls-verify"),
    *("--add-dir-header", "--alsologtostderr", "--logtostderr", "--one-output"),
    *("--skip-headers", "--skip-log-headers", "--legacy-stderr-threshold-behavior"),
}
_DEPTH = "CRDSAFE_HELM_DEPTH"
_DEEPEST = 4


def main() -> None:
    guarded, diffed = guarded_arguments(sys.argv[1:]), _diff_arguments(sys.argv[1:])
    try:
        helm = find_helm()
        _count_depth(helm)
        if guarded is None and diffed is None:
            become_helm(helm, sys.argv[1:])
    except CrdsafeError as error:
        from kubectl_crdsafe.core.report.text import error_text

        sys.stderr.write(error_text(error))
        sys.exit(error.exit_code)

    if guarded is None:
        from helm_plugin.helm_diff import diff_upgrade
        from helm_plugin.host import HELM
        from kubectl_crdsafe.cli.host import run_plugin

        run_plugin(diff_upgrade, HELM, diffed or [])

    from helm_plugin import main as plugin

    sys.argv[1:] = guarded
    plugin.main()


def guarded_arguments(arguments: list[str]) -> list[str] | None:
    """The same command for `helm crdsafe`, with its verb first, or None if it needs no guard."""
    verb, rest = _split_verb(arguments)
    return [verb, *rest] if verb in _GUARDED else None


def _diff_arguments(arguments: list[str]) -> list[str] | None:
    """The arguments of the helm-diff plugin's `diff upgrade`, or None for any other command."""
    plugin, rest = _split_verb(arguments)
    verb, rest = _split_verb(rest)
    return rest if (plugin, verb) == ("diff", "upgrade") else None


def _split_verb(arguments: list[str]) -> tuple[str, list[str]]:
    words = enumerate(arguments)
    for index, word in words:
        if word == "--":
            break
        if word and not word.startswith("-"):
            return word, arguments[:index] + arguments[index + 1 :]
        if _takes_next_word(word):
            next(words, None)
    return "", arguments


def _takes_next_word(flag: str) -> bool:
    spelled_alone = "=" not in flag and (flag.startswith("--") or len(flag) == 2)
    return spelled_alone and flag not in _SWITCHES


def _count_depth(helm: str) -> None:
    """Stop a loop through something that `find_helm` cannot see into, such as a version manager."""
    above = os.environ.get(_DEPTH, "")
    depth = int(above) + 1 if above.isdecimal() else 1
    if depth > _DEEPEST:
        raise HelmError(f"{helm} keeps calling crdsafe-helm back", "Set HELM_BIN to the real Helm.")
    os.environ[_DEPTH] = str(depth)
