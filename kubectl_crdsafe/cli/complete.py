"""Shell completion, with the names of rules, CRDs, contexts, releases and backups.

kubectl runs `kubectl_complete-crdsafe` with the words typed so far. It reads the choices, one to a line,
and then a directive that says whether to offer files.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem, ShellComplete

from kubectl_crdsafe.cli.host import KUBECTL, Host, host_of
from kubectl_crdsafe.cli.main import commands
from kubectl_crdsafe.clients.client_library import import_sparingly
from kubectl_crdsafe.errors import CrdsafeError

if TYPE_CHECKING:
    from kubectl_crdsafe.clients.cluster import Cluster
    from kubectl_crdsafe.kube.connection import Connection

# A person is waiting at the prompt.
_TIMEOUT = 2.0
_OFFER_FILES, _OFFER_NO_FILES = ":0", ":4"

Names = Callable[[click.Context, str], Iterable[str]]


def main() -> None:
    import_sparingly()
    print(*completions(sys.argv[1:]), sep="\n")


def completions(words: list[str], group: click.Group = commands, host: Host = KUBECTL) -> list[str]:
    *typed, unfinished = words or [""]
    _offer_names(group, host.connection_options)
    completer = ShellComplete(group, {"obj": host}, host.program, complete_var="")
    choices = [
        f"{choice.value}\t{choice.help.splitlines()[0]}" if choice.help else choice.value
        for choice in completer.get_completions(typed, unfinished)
        if choice.type == "plain"
    ]
    return [*choices, _OFFER_NO_FILES if choices else _OFFER_FILES]


def _offer_names(command: click.Command, shared: Iterable[click.Parameter] = ()) -> None:
    """A parameter gets its choices by its name, so a new command needs nothing of its own."""
    for parameter in *command.params, *shared:
        is_path = isinstance(parameter, click.Option) and parameter.name == "crds"
        if (names := _BY_PARAMETER.get(parameter.name or "")) and not is_path:
            vars(parameter)["shell_complete"] = partial(_matching, names)
    for subcommand in command.commands.values() if isinstance(command, click.Group) else ():
        _offer_names(subcommand)


def _matching(names: Names, context: click.Context, unfinished: str) -> list[CompletionItem]:
    try:
        return [CompletionItem(name) for name in names(context, unfinished) if name.startswith(unfinished)]
    except (CrdsafeError, click.ClickException):
        return []


def _rules(_context: click.Context, _unfinished: str) -> Iterable[str]:
    from kubectl_crdsafe.core.findings import all_rules

    return (rule.id for rule in all_rules())


def _waivers(context: click.Context, unfinished: str) -> Iterable[str]:
    rule, colon, _ = unfinished.partition(":")
    return (f"{rule}:{crd}" for crd in _crds(context, "")) if colon else _rules(context, unfinished)


def _crds(context: click.Context, _unfinished: str) -> Iterable[str]:
    from kubectl_crdsafe.crds.live import crd_metadata

    return crd_metadata(_cluster(context))


def _contexts(context: click.Context, _unfinished: str) -> Iterable[str]:
    from kubectl_crdsafe.clients.kubeconfig import context_names

    return context_names(_connection(context))


def _releases(context: click.Context, _unfinished: str) -> Iterable[str]:
    from kubectl_crdsafe.clients.release_store import ReleaseStore

    cluster = _cluster(context)
    return (release.name for release in ReleaseStore(cluster).histories(cluster.target.namespace))


def _backups(context: click.Context, _unfinished: str) -> Iterable[str]:
    from kubectl_crdsafe.clients.backups.store import backup_root, read_listing

    backups = read_listing(backup_root(context.params.get("backup_dir"))).backups
    return ["latest", *(backup.id for backup in reversed(backups))]


def _connection(context: click.Context) -> "Connection":
    host = host_of(context)
    values = {o.name: context.params.get(o.name) for o in host.connection_options if o.name}
    if contexts := values.get("contexts"):
        values["contexts"] = contexts[:1]
    return replace(host.connect(values), request_timeout=_TIMEOUT)


def _cluster(context: click.Context) -> "Cluster":
    from kubectl_crdsafe.clients.cluster import Cluster

    return Cluster(_connection(context))


_BY_PARAMETER: dict[str, Names] = {
    "rule": _rules,
    "allow": _waivers,
    "contexts": _contexts,
    "release": _releases,
    "backup": _backups,
    **dict.fromkeys(("crds", "exclude", "old_crd", "new_crd", "into"), _crds),
}
