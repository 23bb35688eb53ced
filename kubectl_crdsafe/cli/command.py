"""The frame of a command: how its words are read, what its function is given, and how its help looks.

A function names only the parameters that it needs: its own options, or things such as the `Invocation` that
are made from several flags. The connection flags are the host's, so one command serves kubectl and Helm.
"""

import inspect
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli import options, sources
from kubectl_crdsafe.cli.fleet import Fleet, is_fleet
from kubectl_crdsafe.cli.host import host_of
from kubectl_crdsafe.cli.invocation import invocation_from

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.core.policy import Policy
    from kubectl_crdsafe.features.gitops.diff import ReleasesRequest
    from kubectl_crdsafe.releases.request import SourceRequest

# kubectl and Helm take a value on a switch, as in `--yes=true` and `--dry-run=server`; click does not.
_SWITCH_VALUES = {"true": True, "client": True, "server": True, "false": False, "none": False}
# A shell glob puts several paths after one of these.
_TAKE_SEVERAL = ("-f", "--filename", "--objects", "--crds")


class Parameters:
    """A command names a property of this class, or one of its own options, as a parameter of its function."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def named(self, name: str) -> object:
        return getattr(self, name) if name in vars(Parameters) else self._values[name]

    @property
    def invocation(self) -> "Invocation":
        # A rehearsal brings its own.
        return self._values.get("invocation") or self._invocation_and_terminal[0]

    @property
    def terminal(self) -> "Terminal":
        return self._invocation_and_terminal[1]

    @property
    def policy(self) -> "Policy":
        return options.policy_from(self._values)

    @property
    def source(self) -> "SourceRequest":
        return sources.source_request(self._values)

    @property
    def releases_or_source(self) -> "ReleasesRequest | SourceRequest":
        return sources.releases_request(self._values) or self.source

    @property
    def baseline(self) -> "SourceRequest | None":
        return sources.baseline_request(self._values)

    @property
    def fleet(self) -> Fleet | None:
        return Fleet(self._values, *self._invocation_and_terminal) if is_fleet(self._values) else None

    @cached_property
    def _invocation_and_terminal(self) -> tuple["Invocation", "Terminal"]:
        return invocation_from({**self._values, "contexts": ()} if is_fleet(self._values) else self._values)


class Command(click.Command):
    """A command whose `epilog` holds examples, one to a line, without the program's name."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = {name for p in self.get_params(ctx) if getattr(p, "is_flag", False) for name in p.opts}
        spelled: list[str] = []
        for argument in args:
            name, _, value = argument.partition("=")
            if name in switches and value in _SWITCH_VALUES:
                spelled += [name] if _SWITCH_VALUES[value] else []
            elif len(spelled) > 1 and spelled[-2] in _TAKE_SEVERAL and _is_manifest(argument):
                spelled += [spelled[-2], argument]
            else:
                spelled.append(argument)
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: click.Context) -> Any:
        """The callback gets the parameters that it names, and no others."""
        assert self.callback
        given, wanted = Parameters(ctx.params), inspect.signature(self.callback).parameters
        return ctx.invoke(self.callback, **{name: given.named(name) for name in wanted})

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(self.epilog or "", ctx, formatter)


class ClusterCommand(Command):
    """A command that also takes its host's connection flags."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *host_of(ctx).connection_options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own, connection = super().get_params(ctx), host_of(ctx).connection_options
        for title, parameters in ("Options", own), ("Connection", connection):
            with formatter.section(title):
                formatter.write_dl([row for p in parameters if (row := p.get_help_record(ctx))])


class Group(click.Group):
    """Its examples are the first of each of its commands."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        firsts = ((command.epilog or "").partition("\n")[0] for command in self.commands.values())
        _write_examples("\n".join(firsts), ctx, formatter)


def _is_manifest(word: str) -> bool:
    if word.startswith("-"):
        return False
    path = Path(word)
    return word.endswith((".yaml", ".yml", ".json")) or (path.is_dir() and not (path / "Chart.yaml").exists())


def _write_examples(lines: str, context: click.Context, formatter: click.HelpFormatter) -> None:
    with formatter.section("Examples"):
        for example in lines.splitlines():
            formatter.write(f"  {host_of(context).program} {example}\n")
