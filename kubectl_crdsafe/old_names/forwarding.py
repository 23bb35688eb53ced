"""Builds what an old path or name stands for. It is loaded only when a program asks for one."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, wraps
from importlib import import_module
from importlib.abc import Loader
from operator import attrgetter
from types import ModuleType
from typing import Any

from kubectl_crdsafe.old_names import PACKAGE
from kubectl_crdsafe.old_names.table import MEMBERS, MODULES, NAMES


class MovedModuleLoader(Loader):
    def __init__(self, old: str) -> None:
        self._old = old

    def exec_module(self, module: ModuleType) -> None:
        if self._old in MODULES:
            present = vars(import_module(PACKAGE + MODULES[self._old]))
            vars(module).update(
                {name: _as_released(thing) for name, thing in present.items() if name[0] != "_"}
            )
        vars(module).update({name: found_at(place) for name, place in NAMES.get(self._old, {}).items()})


def found_at(place: str) -> object:
    module, name = place.split(":")
    return _as_released(getattr(import_module(PACKAGE + module), name))


def _as_released(thing: Any) -> object:
    place = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__name__', '')}".removeprefix(PACKAGE)
    return _with_old_members(thing, place) if place in MEMBERS else thing


@cache
def _with_old_members(thing: Any, place: str) -> object:
    """A class is added to, not subclassed, so that the objects which crdsafe makes have the old names too."""
    renamed = MEMBERS[place]
    if inspect.isfunction(thing):
        return _taking_old_keywords(thing, renamed)
    thing.__init__ = _taking_old_keywords(thing.__init__, renamed)
    for old, new in renamed.items():
        if inspect.isfunction(method := getattr(thing, new, None)):
            setattr(thing, old, _taking_old_keywords(method, renamed))
        else:
            setattr(thing, old, property(attrgetter(new)))
    return thing


def _taking_old_keywords(function: Callable[..., Any], renamed: Mapping[str, str]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        # `dataclasses.replace` passes a field under its present name as well, so the old one wins.
        present = {name: value for name, value in keywords.items() if name not in renamed}
        return function(
            *arguments, **present | {renamed[old]: keywords[old] for old in keywords.keys() & renamed}
        )

    signature, was = inspect.signature(function), {new: old for old, new in renamed.items()}
    parameters = [each.replace(name=was.get(name, name)) for name, each in signature.parameters.items()]
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return call
