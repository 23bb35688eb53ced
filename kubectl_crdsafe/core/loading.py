"""Loads the modules that declare rules, so that nothing has to list them."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import walk_packages

_PACKAGE = "kubectl_crdsafe"


def importing() -> Iterator[str]:
    """Yields each module's name once it is imported, lowest layer first, so that a search can stop early."""
    for layer in "core", "crds", "releases", "features":
        package = import_module(f"{_PACKAGE}.{layer}")
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            yield import_module(module.name).__name__
