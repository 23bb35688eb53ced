"""`kubectl_complete-crdsafe`: kubectl passes the words typed so far, and reads choices and a directive."""

import sys

from click.shell_completion import ShellComplete

from kubectl_crdsafe.cli.host import KUBECTL
from kubectl_crdsafe.cli.main import commands

_OFFER_FILES, _OFFER_NO_FILES = ":0", ":4"


def completions(words: list[str]) -> list[str]:
    *typed, unfinished = words or [""]
    completer = ShellComplete(commands, {"obj": KUBECTL}, KUBECTL.program, complete_var="")
    choices = [
        f"{choice.value}\t{choice.help.splitlines()[0]}" if choice.help else choice.value
        for choice in completer.get_completions(typed, unfinished)
        if choice.type == "plain"
    ]
    return [*choices, _OFFER_NO_FILES if choices else _OFFER_FILES]


def main() -> None:
    print(*completions(sys.argv[1:]), sep="\n")
