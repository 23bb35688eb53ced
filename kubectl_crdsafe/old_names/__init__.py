"""Keeps the import paths and names of earlier releases working. Nothing in crdsafe itself uses them."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from kubectl_crdsafe.old_names.table import FOLDERS, MODULES, NAMES

PACKAGE = "kubectl_crdsafe."


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        old = name.removeprefix(PACKAGE) if name.startswith(PACKAGE) else ""
        loader: Any
        if old in MODULES or old in FOLDERS:
            from kubectl_crdsafe.old_names.forwarding import MovedModuleLoader

            loader = MovedModuleLoader(old)
            return ModuleSpec(name, loader, is_package=old in FOLDERS)
        if old in NAMES and (spec := PathFinder.find_spec(name, path, target)):
            loader = _OldNamesLoader(spec.loader, old)
            spec.loader = loader
            return spec
        return None


class _OldNamesLoader:
    """Loads a module that is still in its place, and has it answer to the names that have left it."""

    def __init__(self, loader: object, old: str) -> None:
        self._loader, self._old = loader, old

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        def old_name(name: str) -> object:
            if name not in NAMES[self._old]:
                raise AttributeError(f"module {spec.name!r} has no attribute {name!r}")
            from kubectl_crdsafe.old_names.forwarding import found_at

            return found_at(NAMES[self._old][name])

        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = old_name
        return module
