"""Finds the parts that register themselves, so that nothing has to list the features."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules, walk_packages
from typing import Literal

_PACKAGE = "kubectl_crdsafe"


@cache
def import_every(part: Literal["rules", "write"]) -> None:
    """Import this part of every folder that has one, whether it is a file or a folder of them."""
    features = iter_modules(import_module(f"{_PACKAGE}.features").__path__, "features.")
    for folder in "core", "crds", *(feature.name for feature in features):
        if spec := find_spec(f"{_PACKAGE}.{folder}.{part}"):
            import_module(spec.name)
            for module in walk_packages(spec.submodule_search_locations or [], f"{spec.name}."):
                import_module(module.name)
