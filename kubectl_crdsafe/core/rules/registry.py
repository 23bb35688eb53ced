"""Every rule by ID. A rule is declared beside the function that applies it."""

import difflib
from inspect import cleandoc

from kubectl_crdsafe.core.loading import importing
from kubectl_crdsafe.core.model.findings import Rule, Severity
from kubectl_crdsafe.core.model.policy import Waiver
from kubectl_crdsafe.errors import InputError

_RULES: dict[str, Rule] = {}


def rule(rule_id: str, severity: Severity, summary: str, explanation: str, *, waivable: bool = True) -> Rule:
    new = Rule(rule_id, severity, summary, " ".join(cleandoc(explanation).split()), waivable)
    if new.id in _RULES:
        raise ValueError(f"rule {new.id} is declared twice")
    _RULES[new.id] = new
    return new


def all_rules() -> list[Rule]:
    list(importing())
    return sorted(_RULES.values(), key=lambda found: found.id)


def rule_named(rule_id: str) -> Rule:
    if not (rule_id in _RULES or any(rule_id in _RULES for _ in importing())):
        close = difflib.get_close_matches(rule_id, _RULES, n=1)
        hint = f"Did you mean {close[0]}?" if close else "The `explain` command lists the rules."
        raise InputError(f"there is no rule named {rule_id!r}", hint)
    return _RULES[rule_id]


def parse_waiver(text: str) -> Waiver:
    rule_id, *parts = text.split(":", 2)
    crd, path, *_ = *parts, None, None
    return checked_waiver(Waiver(rule_id, crd, path))


def checked_waiver(waiver: Waiver) -> Waiver:
    rule_id, crd = rule_named(waiver.rule_id).id, waiver.crd
    if crd is not None and (not crd or any(mark in crd for mark in "*?[, ")):
        raise InputError(
            f"the waiver {rule_id}:{crd} does not name one CRD",
            "Give a CRD's full name, or none for every CRD, as in RULE, RULE:CRD or RULE:CRD:PATH.",
        )
    if waiver.path is not None and not waiver.path.startswith((".", "[")):
        raise InputError(
            f"the waiver {waiver} does not name a path", "Write it as the finding does, such as .spec.size."
        )
    if not crd and rule_id in ("helm-deletes-crd", "deletion-cascades", "crd-pruned"):
        # Left in a pipeline, a blanket waiver would one day delete objects that nobody had in mind.
        raise InputError(
            f"the waiver {waiver} must name the CRD that may go", f"Write {rule_id}:CRD, once for each."
        )
    return waiver
