"""Every rule by ID. A rule is declared beside the function that applies it."""

import difflib
import importlib
import pkgutil
from inspect import cleandoc

from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.findings import Rule, Severity
from kubectl_crdsafe.model.policy import Waiver

_RULES: dict[str, Rule] = {}


def rule(rule_id: str, severity: Severity, summary: str, explanation: str, *, waivable: bool = True) -> Rule:
    if rule_id in _RULES:
        raise ValueError(f"rule {rule_id} is declared twice")
    _RULES[rule_id] = Rule(rule_id, severity, summary, " ".join(cleandoc(explanation).split()), waivable)
    return _RULES[rule_id]


def all_rules() -> list[Rule]:
    package = importlib.import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return sorted(_RULES.values(), key=lambda found: found.id)


def rule_named(rule_id: str) -> Rule:
    rules = {found.id: found for found in all_rules()}
    if rule_id not in rules:
        close = difflib.get_close_matches(rule_id, rules, n=1)
        hint = f"Did you mean {close[0]}?" if close else "The `explain` command lists the rules."
        raise InputError(f"there is no rule named {rule_id!r}", hint)
    return rules[rule_id]


def parse_waiver(text: str) -> Waiver:
    rule_id, colon, crd = text.partition(":")
    rule_named(rule_id)
    if colon and (not crd or any(mark in crd for mark in "*?[, ")):
        raise InputError(
            f"--allow {text} does not name one CRD", "Write RULE, or RULE:CRD with the CRD's full name."
        )
    if not crd and rule_id == "helm-deletes-crd":
        # Left in a pipeline, a blanket waiver would one day delete a CRD that nobody had in mind.
        raise InputError(
            f"--allow {text} must name the CRD that may go", f"Write {rule_id}:CRD, once for each."
        )
    return Waiver(rule_id, crd or None)
