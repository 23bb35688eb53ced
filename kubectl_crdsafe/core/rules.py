"""Every rule by ID.

A rule is declared beside the function that applies it, and nothing lists them. So they are found by importing
the package's modules.
"""

import difflib
from collections.abc import Iterator
from importlib import import_module
from inspect import cleandoc
from pkgutil import walk_packages

from kubectl_crdsafe.core.findings import Rule, Severity
from kubectl_crdsafe.errors import InputError

_PACKAGE = "kubectl_crdsafe"
_RULES: dict[str, Rule] = {}


def rule(rule_id: str, severity: Severity, summary: str, explanation: str, *, waivable: bool = True) -> Rule:
    new = Rule(rule_id, severity, summary, " ".join(cleandoc(explanation).split()), waivable)
    if new.id in _RULES:
        raise ValueError(f"rule {new.id} is declared twice")
    _RULES[new.id] = new
    return new


def all_rules() -> list[Rule]:
    list(_importing())
    return sorted(_RULES.values(), key=lambda found: found.id)


def rule_named(rule_id: str) -> Rule:
    if not (rule_id in _RULES or any(rule_id in _RULES for _ in _importing())):
        close = difflib.get_close_matches(rule_id, _RULES, n=1)
        hint = f"Did you mean {close[0]}?" if close else "The `explain` command lists the rules."
        raise InputError(f"there is no rule named {rule_id!r}", hint)
    return _RULES[rule_id]


def _importing() -> Iterator[str]:
    """Yields each module's name once it is imported, lowest layer first, so that a search can stop early."""
    for layer in "core", "crds", "releases", "features":
        package = import_module(f"{_PACKAGE}.{layer}")
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            yield import_module(module.name).__name__
