"""Parts that register themselves on import are there in a fresh process, whatever other tests have loaded."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import get_args, get_origin, get_type_hints

from kubectl_crdsafe.core.run import perform, recover
from kubectl_crdsafe.core.steps import Step
from tests.support.manual import every_module

EVERYTHING = """
import importlib, pkgutil, kubectl_crdsafe
for module in pkgutil.walk_packages(kubectl_crdsafe.__path__, "kubectl_crdsafe."):
    importlib.import_module(module.name)
"""


def assert_complete(loading, registry):
    program = f"{loading}\nbefore = set({registry})\n{EVERYTHING}\nprint(set({registry}) - before)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_comparing_knows_every_keyword():
    loading = "from kubectl_crdsafe.crds import compare\nfrom kubectl_crdsafe.crds.rules import changes"
    assert_complete(loading, "changes._CLASSIFIERS")


def test_every_step_is_declared_where_it_is_performed():
    every_module()
    verbs = [*perform.registry.items(), *recover.registry.items()]

    apart = [
        step for step, verb in verbs if step not in (object, Step) and step.__module__ != verb.__module__
    ]

    assert apart == []
    assert [step for step in kinds_of(Step) if perform.dispatch(step) is perform.dispatch(Step)] == []


def kinds_of(step):
    """The product's steps that have a name in reports."""
    for kind in step.__subclasses__():
        if hasattr(kind, "action") and kind.__module__.startswith("kubectl_crdsafe"):
            yield kind
        yield from kinds_of(kind)


def test_no_step_holds_a_function():
    def functions_in(kind, path, seen):
        if get_origin(kind) is Callable:
            yield path
        elif is_dataclass(kind) and kind not in seen:
            for name, part in get_type_hints(kind).items():
                yield from functions_in(part, f"{path}.{name}", {*seen, kind})
        else:
            for part in get_args(kind):
                yield from functions_in(part, path, seen)

    every_module()

    assert [path for step in kinds_of(Step) for path in functions_in(step, step.__name__, set())] == []
