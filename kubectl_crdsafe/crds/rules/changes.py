"""How one CRD differs from another, and what each difference could do to objects.

Each schema keyword has one classifier, which `fields` or `constraints` registers on import. A keyword that
has none counts as a risk that cannot be predicted.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from os.path import commonprefix

from kubectl_crdsafe.core.findings import Rule, Severity, rule
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import SchemaPath, format_path
from kubectl_crdsafe.schema.diff import Difference
from kubectl_crdsafe.schema.hits import Hit

_LONGEST_VALUE = 70
_LEAD_IN = 15


class Risk(Enum):
    HARMLESS = auto()
    # Worth a warning, but about clients and not stored objects.
    NOTABLE = auto()
    # Objects may gain a value.
    DEFAULTS = auto()
    # Objects may be hurt, and replaying them tells which.
    NARROWS = auto()
    # Objects may be hurt, and nothing tells which.
    OPAQUE = auto()


_RISKS = {Severity.BLOCK: Risk.NARROWS, Severity.WARN: Risk.NOTABLE, Severity.INFO: Risk.HARMLESS}


@frozen
class Change:
    """A difference that a rule has classified."""

    rule: Rule
    risk: Risk
    message: str
    version: str = ""
    # As reports spell it: a path into objects or, for a change outside the schema, into the CRD.
    path: str = ""
    # For a schema change: where it is, and the keyword and CEL text by which hits are traced to it.
    schema_path: SchemaPath = ()
    keyword: str = ""
    cel: str = ""
    # Most messages leave the version out, so that a report can state once what all versions share.
    names_version: bool = False

    def with_version_named(self, role: str = "") -> "Change":
        if self.names_version:
            return self
        message = ", ".join(filter(None, (f"in {self.version}", role, self.message)))
        return replace(self, message=message, names_version=True)

    @property
    def needs_evidence(self) -> bool:
        return self.risk in (Risk.DEFAULTS, Risk.NARROWS, Risk.OPAQUE)


Classifier = Callable[[Difference], Iterator[Change]]

_CLASSIFIERS: dict[str, Classifier] = {}
RELAXED = rule(
    "constraint-relaxed",
    Severity.INFO,
    "The schema accepts more than before",
    "A bound, enum, pattern, type, requirement or CEL rule was widened or removed.",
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


UNKNOWN_CHANGE = rule(
    "unknown-change",
    Severity.BLOCK,
    "Something changed that no rule knows",
    "crdsafe cannot predict what it does, so it blocks if the CRD has objects and warns if it has none.",
)


def _unknown(difference: Difference) -> Iterator[Change]:
    what = f"changes `{difference.keyword}` {from_to(difference.old, difference.new)}"
    yield change(UNKNOWN_CHANGE, difference, what, Risk.OPAQUE)


def change(named: Rule, difference: Difference, what: str, risk: Risk | None = None, cel: str = "") -> Change:
    """A schema change. `what` continues a sentence whose subject is the path."""
    path = format_path(difference.path)
    message = f"{path if difference.path else 'the object'} {what}"
    risk = risk or _RISKS[named.severity]
    return Change(named, risk, message, "", path, difference.path, difference.keyword, cel)


def crd_change(
    named: Rule, message: str, version: str = "", risk: Risk | None = None, path: str = ""
) -> Change:
    """A change outside the schemas."""
    return Change(named, risk or _RISKS[named.severity], message, version, path)


def shown(value: object, unlike: Iterable[object] = ()) -> str:
    """A long value is cut to where it first differs from the others that a report shows."""
    if isinstance(value, str):
        # Inside its quotes, by which a reader and the Markdown report see where it ends.
        return _as_text(_cut(value, (other for other in unlike if isinstance(other, str))))
    return _cut(_as_text(value), map(_as_text, unlike))


def failed_check(hit: Hit) -> str:
    """The CEL rule or the keyword."""
    return shown(hit.rule) if hit.rule else f"`{hit.keyword}`"


def _cut(text: str, unlike: Iterable[str]) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    others = set(unlike) - {text}
    shared = (len(commonprefix([text, other])) for other in others)  # noqa: RUF071 (these are no paths)
    start = max(shared, default=0) - _LEAD_IN
    text = f"...{text[start:]}" if start > _LEAD_IN else text
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def from_to(old: object, new: object) -> str:
    return f"from {shown(old, [new])} to {shown(new, [old])}"


def _as_text(value: object) -> str:
    return "nothing" if value is None else json.dumps(value, ensure_ascii=False)
