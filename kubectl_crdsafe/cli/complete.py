"""`kubectl_complete-crdsafe`: kubectl passes the words typed so far, and reads choices and a directive."""

import sys

import click
from click.shell_completion import ShellComplete

from kubectl_crdsafe.cli.complete_names import offer_names
from kubectl_crdsafe.cli.host import KUBECTL, Host
from kubectl_crdsafe.cli.main import commands
from kubectl_crdsafe.clients.client_library import import_sparingly

_OFFER_FILES, _OFFER_NO_FILES = ":0", ":4"


def completions(words: list[str], group: click.Group = commands, host: Host = KUBECTL) -> list[str]:
    *typed, unfinished = words or [""]
    offer_names(group, host.connection_options)
    completer = ShellComplete(group, {"obj": host}, host.program, complete_var="")
    choices = [
        f"{choice.value}\t{choice.help.splitlines()[0]}" if choice.help else choice.value
        for choice in completer.get_completions(typed, unfinished)
        if choice.type == "plain"
    ]
    return [*choices, _OFFER_NO_FILES if choices else _OFFER_FILES]


def main() -> None:
    import_sparingly()
    print(*completions(sys.argv[1:]), sep="\n")
