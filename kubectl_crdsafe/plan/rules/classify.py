"""Routes each schema difference to the rule function for its keyword."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace

from kubectl_crdsafe.model.changes import Change, Difference, Risk
from kubectl_crdsafe.model.findings import Rule, Severity
from kubectl_crdsafe.model.paths import format_path
from kubectl_crdsafe.plan.rules.registry import rule

Classifier = Callable[[Difference], Iterator[Change]]

_CLASSIFIERS: dict[str, Classifier] = {}
_RISKS = {Severity.BLOCK: Risk.NARROWS, Severity.WARN: Risk.NOTABLE, Severity.INFO: Risk.HARMLESS}
_LONGEST_VALUE = 70

RELAXED = rule(
    "constraint-relaxed",
    Severity.INFO,
    "The schema accepts more than before",
    "A bound, enum, pattern, type, requirement or CEL rule was widened or removed.",
)
UNKNOWN_CHANGE = rule(
    "unknown-change",
    Severity.BLOCK,
    "Something changed that no rule knows",
    "crdsafe cannot predict what it does, so it blocks if the CRD has objects and warns if it has none.",
)


def classifies(*keywords: str) -> Callable[[Classifier], Classifier]:
    def register(classifier: Classifier) -> Classifier:
        _CLASSIFIERS.update(dict.fromkeys(keywords, classifier))
        return classifier

    return register


def classify(difference: Difference, version: str) -> list[Change]:
    """No change at all means that only wording differs."""
    classifier = _CLASSIFIERS.get(difference.keyword, _unknown)
    return [replace(found, version=version) for found in classifier(difference)]


@classifies("description", "title", "example", "externalDocs")
def _wording(_: Difference) -> Iterator[Change]:
    yield from ()


def _unknown(difference: Difference) -> Iterator[Change]:
    what = f"changes `{difference.keyword}` {from_to(difference.old, difference.new)}"
    yield change(UNKNOWN_CHANGE, difference, what, Risk.OPAQUE)


def change(named: Rule, difference: Difference, what: str, risk: Risk | None = None, cel: str = "") -> Change:
    """A schema change. `what` continues a sentence whose subject is the path."""
    path = format_path(difference.path)
    message = f"{path if difference.path else 'the object'} {what}"
    return Change(
        named, risk or _RISKS[named.severity], message, "", path, difference.path, difference.keyword, cel
    )


def crd_change(named: Rule, path: str, message: str, version: str = "", risk: Risk | None = None) -> Change:
    """A change outside the schemas."""
    return Change(named, risk or _RISKS[named.severity], message, version, path)


def shown(value: object) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def from_to(old: object, new: object) -> str:
    return f"from {shown(old)} to {shown(new)}"
