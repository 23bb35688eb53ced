"""Helm's completion.yaml, drawn from the commands."""

import click
import yaml

from helm_plugin.main import commands

_HEADER = "# Written by `make completion`.\n"


def helm_completion() -> str:
    document = _entry("crdsafe", commands)
    return _HEADER + yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=110)


def _entry(name: str, command: click.Command) -> dict[str, object]:
    verbs = sorted(command.commands.items()) if isinstance(command, click.Group) else []
    listed = [_entry(verb, each) for verb, each in verbs if not each.hidden]
    return {"name": name, "flags": _flags(command)} | ({"commands": listed} if listed else {})


def _flags(command: click.Command) -> list[str]:
    # Long names only: Helm pairs short flags with long ones by position, and panics on a letter it uses.
    options = (option for option in command.params if isinstance(option, click.Option) and not option.hidden)
    names = (name for option in options for name in (*option.opts, *option.secondary_opts))
    return sorted(name.removeprefix("--") for name in names if name.startswith("--"))
