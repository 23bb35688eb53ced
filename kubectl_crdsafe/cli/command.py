"""The frame of a command: its host's connection flags, its help layout, and its `Invocation`."""

import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubectl_crdsafe.cli.command_line import repeatable
from kubectl_crdsafe.cli.host import Host

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation


# kubectl and Helm take a value on a switch, as in `--yes=true` and `--dry-run=server`; click does not.
_SWITCH_VALUES = {"true": True, "client": True, "server": True, "false": False, "none": False}
# A shell glob puts several paths after one of these.
_TAKE_SEVERAL = ("-f", "--filename", "--objects", "--crds")


def _is_manifest(word: str) -> bool:
    path = Path(word)
    return word.endswith((".yaml", ".yml", ".json")) or (path.is_dir() and not (path / "Chart.yaml").exists())


def host_of(context: click.Context) -> Host:
    host: Host = context.find_root().obj
    return host


class Command(click.Command):
    """A command whose `epilog` holds examples, one to a line, without the program's name."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = {name for p in self.get_params(ctx) if getattr(p, "is_flag", False) for name in p.opts}
        spelled: list[str] = []
        for argument in args:
            name, _, value = argument.partition("=")
            if name in switches and value in _SWITCH_VALUES:
                spelled += [name] if _SWITCH_VALUES[value] else []
            elif (
                spelled[-2:-1]
                and spelled[-2] in _TAKE_SEVERAL
                and not argument.startswith("-")
                and _is_manifest(argument)
            ):
                spelled += [spelled[-2], argument]
            else:
                spelled.append(argument)
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: click.Context) -> Any:
        """The callback gets the parameters that it names, and no others."""
        from kubectl_crdsafe.cli.parameters import Parameters

        assert self.callback
        given, wanted = Parameters(ctx.params), inspect.signature(self.callback).parameters
        return ctx.invoke(self.callback, **{name: given.named(name) for name in wanted})

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(self.epilog or "", ctx, formatter)


class Group(click.Group):
    """Its examples are the first of each of its commands."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        firsts = ((command.epilog or "").partition("\n")[0] for command in self.commands.values())
        _write_examples("\n".join(firsts), ctx, formatter)


def _write_examples(lines: str, context: click.Context, formatter: click.HelpFormatter) -> None:
    with formatter.section("Examples"):
        for example in lines.splitlines():
            formatter.write(f"  {host_of(context).program} {example}\n")


class ClusterCommand(Command):
    """A command that also takes its host's connection flags."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *host_of(ctx).connection_options]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own, connection = super().get_params(ctx), host_of(ctx).connection_options
        for title, parameters in ("Options", own), ("Connection", connection):
            with formatter.section(title):
                formatter.write_dl([row for p in parameters if (row := p.get_help_record(ctx))])


def invocation_from(values: Mapping[str, Any]) -> tuple["Invocation", "Terminal"]:
    """Build what a workflow needs from the values of the shared options."""
    # Imported late, like every workflow, so that `--help` and completion stay quick.
    from kubectl_crdsafe.cli.options import policy_from
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation

    context = click.get_current_context()
    host = host_of(context)
    terminal = Terminal(
        values.get("output", "text"),
        verbose=values.get("verbose", False),
        command_line=repeatable(host.program, sys.argv[1:]),
    )
    invocation = Invocation(
        program=host.program,
        verb=context.command_path.removeprefix(f"{host.program} "),
        connection=host.connect({o.name: values[o.name] for o in host.connection_options if o.name}),
        console=terminal,
        policy=policy_from(values),
        backup_dir=values.get("backup_dir"),
        dry_run=bool(values.get("dry_run")),
        yes=values.get("yes", False),
    )
    return invocation, terminal
