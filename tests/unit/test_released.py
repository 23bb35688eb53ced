"""Whatever a release offered keeps working: its flags, and its public functions and classes where they were.

Each file in `released/` records one release: the flags of each command, and for each `module:name` its
parameters as `[name, kind, has a default]`.
"""

import importlib
import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import click
import pytest

from kubectl_crdsafe.crds.model.source import Source
from kubectl_crdsafe.old_names.table import FOLDERS, MODULES
from tests.support.shell import PROJECT

RECORDS = sorted(Path(__file__).with_name("released").glob("*.json"))


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def record(request):
    return json.loads(request.param.read_text())


def why_calls_break(recorded, thing):
    """Why a call that fitted the recorded parameters may not fit `thing`, or None."""
    try:
        now = inspect.signature(thing).parameters
    except ValueError:
        # A class that takes its constructor from a built-in one.
        now = {}
    was_required = {name for name, _, has_default in recorded if not has_default}
    was_positional = [name for name, kind, _ in recorded if kind.startswith("POSITIONAL")]
    positional = [name for name, p in now.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = {
        name
        for name, p in now.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    if lost := [name for name, _, _ in recorded if name not in now]:
        return f"no longer takes {lost}"
    if positional[: len(was_positional)] != was_positional:
        return "takes its parameters in another order"
    return f"now needs {sorted(required - was_required)}" if required - was_required else None


def test_every_function_and_class_is_still_there_and_takes_what_it_took(record):
    problems = {}
    for path, recorded in record["names"].items():
        module, name = path.split(":")
        thing = getattr(import_module(module), name, None)
        problems[path] = why_calls_break(recorded, thing) if thing else "is gone"

    assert problems
    assert {path: problem for path, problem in problems.items() if problem} == {}


def test_every_command_still_has_its_flags(record):
    for module, commands in record["flags"].items():
        group = import_module(module).commands
        for name, flags in commands.items():
            command = group.get_command(click.Context(group), name)

            assert command, f"{module} lost {name}"
            assert set(flags) <= {flag for option in command.params for flag in option.opts}, name


@pytest.mark.parametrize(
    ("now", "breaks"),
    [
        (lambda a, b=1: None, False),
        (lambda a=0, b=1, c=2, *, d=3: None, False),
        (lambda a: None, True),
        (lambda a, renamed=1: None, True),
        (lambda a, b: None, True),
        (lambda a, c=2, b=1: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
    ],
)
def test_the_check_tells_a_break_from_an_addition(now, breaks):
    recorded = [["a", "POSITIONAL_OR_KEYWORD", False], ["b", "POSITIONAL_OR_KEYWORD", True]]

    assert bool(why_calls_break(recorded, now)) == breaks


def test_nothing_in_the_project_uses_an_old_path():
    old = re.compile(rf"\bkubectl_crdsafe\.({'|'.join(map(re.escape, (*FOLDERS, *MODULES)))})\b")
    sources = [path for top in ("kubectl_crdsafe", "helm_plugin") for path in (PROJECT / top).rglob("*.py")]

    assert sources
    assert [path for path in sources if old.search(path.read_text("utf-8"))] == []


def test_an_old_name_is_the_present_class_with_its_old_members():
    old = import_module("kubectl_crdsafe.model.source").Source((), as_left={"a": str})

    assert type(old) is Source
    assert old.as_left == old.pending_edits == {"a": str}


@pytest.mark.parametrize("name", ["kubectl_crdsafe.cli.main", "helm_plugin.main"])
def test_a_plugins_commands_are_the_only_group_in_its_module(name):
    """Programs find them by their type."""
    module = vars(importlib.import_module(name))
    assert [key for key, value in module.items() if isinstance(value, click.Group)] == ["commands"]
