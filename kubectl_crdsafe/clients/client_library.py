"""Imports the `kubernetes` package, late and no further than a connection needs."""

import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Their `__init__` imports every feature, and with those pydantic, requests and oauthlib.
_EAGER_PACKAGES = ("kubernetes", "kubernetes.config", "kubernetes.utils")
# The package's imports are circular, so they are not safe in threads.
_ONE_AT_A_TIME = threading.Lock()
_sparing = threading.Event()


def import_sparingly() -> None:
    """For a process that is crdsafe's own. In another program, the package is imported as usual."""
    _sparing.set()


@contextmanager
def importing_client() -> Iterator[None]:
    """Every import from `kubernetes` goes inside this."""
    with _ONE_AT_A_TIME:
        if _sparing.is_set() and "kubernetes" not in sys.modules:
            for package in _EAGER_PACKAGES:
                _defer_init(package)
        yield


def _defer_init(name: str) -> None:
    """Let a package's modules be imported, and run its `__init__` only once a name from that is used."""
    spec = importlib.util.find_spec(name)
    if not (spec and (loader := spec.loader)):
        return
    package = sys.modules[name] = importlib.util.module_from_spec(spec)

    def run_init(attribute: str) -> object:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = run_init
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)
