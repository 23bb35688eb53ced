"""What the manual of the last release showed still works: commands, flags, rule IDs and the Python API.

`released.json` records each command's flags, and each function's parameters as `[name, kind, has a default]`.
"""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kubectl_crdsafe
from kubectl_crdsafe.core.findings import all_rules

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def why_calls_break(recorded, thing):
    """Why a call that fitted the recorded parameters may not fit `thing`, or None."""
    now = inspect.signature(thing).parameters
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


def test_every_name_is_still_there_and_takes_what_it_took():
    for name, recorded in RELEASED["python"].items():
        thing = getattr(kubectl_crdsafe, name)
        assert not (inspect.isfunction(thing) and why_calls_break(recorded, thing)), name


@pytest.mark.parametrize("line", RELEASED["commands"])
def test_every_command_still_has_its_flags(line):
    program, *verbs = line.split()

    shown = subprocess.check_output([Path(sys.executable).with_name(program), *verbs, "--help"], text=True)

    assert set(RELEASED["commands"][line]) <= set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", shown))


def test_every_rule_is_still_there():
    assert set(RELEASED["rules"]) <= {rule.id for rule in all_rules()}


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
