"""Schema changes that decide what is valid."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kubectl_crdsafe.core.findings import Severity, rule
from kubectl_crdsafe.crds.rules.changes import RELAXED, Change, change, classifies, from_to, shown
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.schema import diff
from kubectl_crdsafe.schema.diff import Difference
from kubectl_crdsafe.schema.openapi import LIST_TYPE
from kubectl_crdsafe.words import some_of

_LOWER_COUNTS = ("minLength", "minItems", "minProperties")
_WIDER_FORMATS = (("int32", "int64"), ("float", "double"))
_QUOTED_OR_SPACE = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//.*\n)|\s+""")

REQUIRED_ADDED = rule(
    "required-added",
    Severity.BLOCK,
    "A field is now required",
    "An object that lacks it becomes invalid, unless the field has a default.",
)


@classifies("required")
def _required_changes(difference: Difference) -> Iterator[Change]:
    old, new = set(difference.old or ()), set(difference.new or ())
    for name in sorted(old ^ new):
        field = replace(difference, path=(*difference.path, name))
        if name in new:
            yield change(REQUIRED_ADDED, field, "is now required")
        else:
            yield change(RELAXED, field, "is no longer required")


ENUM_NARROWED = rule(
    "enum-narrowed",
    Severity.BLOCK,
    "A field takes fewer values",
    "An enum is new, or has lost a value. An object that holds such a value becomes invalid.",
)


@classifies("enum")
def _enum_changes(difference: Difference) -> Iterator[Change]:
    old = {diff.canonical(value): shown(value) for value in difference.old or ()}
    new = {diff.canonical(value): shown(value) for value in difference.new or ()}
    if not new:
        yield change(RELAXED, difference, "is no longer limited to a list of values")
    elif not old:
        yield change(ENUM_NARROWED, difference, f"now takes only {some_of(list(new.values()))}")
    elif lost := [text for key, text in old.items() if key not in new]:
        yield change(ENUM_NARROWED, difference, f"no longer takes {some_of(lost)}")
    elif gained := [text for key, text in new.items() if key not in old]:
        yield change(RELAXED, difference, f"now also takes {some_of(gained)}")


BOUND_TIGHTENED = rule(
    "bound-tightened",
    Severity.BLOCK,
    "A limit on a number, length or count is new or stricter",
    "That covers minimums and maximums of every kind, their exclusive forms, and `multipleOf`.",
)


@classifies("minimum", "maximum", *_LOWER_COUNTS, "maxLength", "maxItems", "maxProperties", "multipleOf")
def _bound_changes(difference: Difference) -> Iterator[Change]:
    keyword, new = difference.keyword, difference.new
    old = difference.old or 0 if keyword in _LOWER_COUNTS else difference.old
    if old is None or new is None:
        tighter = new is not None
    elif keyword == "multipleOf":
        tighter = not new or old % new != 0
    else:
        tighter = new > old if keyword.startswith("min") else new < old
    yield change(BOUND_TIGHTENED if tighter else RELAXED, difference, _setting(difference))


@classifies("exclusiveMinimum", "exclusiveMaximum")
def _exclusiveness_changes(difference: Difference) -> Iterator[Change]:
    bound = replace(difference, keyword=difference.keyword.removeprefix("exclusive").lower())
    if difference.new:
        yield change(BOUND_TIGHTENED, bound, f"no longer takes its {bound.keyword} itself")
    else:
        yield change(RELAXED, bound, f"now takes its {bound.keyword} itself")


PATTERN_CHANGED = rule(
    "pattern-changed",
    Severity.BLOCK,
    "A pattern is new or different",
    "Any other pattern may match less, so the objects decide.",
)


@classifies("pattern")
def _pattern_changes(difference: Difference) -> Iterator[Change]:
    yield change(PATTERN_CHANGED if difference.new else RELAXED, difference, _setting(difference))


FORMAT_CHANGED = rule(
    "format-changed",
    Severity.BLOCK,
    "A format is new or different",
    """The server checks the formats that it knows, such as `date-time` and `ipv4`, and ignores the others.
    From Kubernetes 1.36 on it checks the range of `int32` and `float`, and refuses every value of a field
    whose own bound does not fit its type.""",
)


@classifies("format")
def _format_changes(difference: Difference) -> Iterator[Change]:
    wider = not difference.new or (difference.old, difference.new) in _WIDER_FORMATS
    yield change(RELAXED if wider else FORMAT_CHANGED, difference, _setting(difference))


@classifies(diff.UNFIT_BOUND)
def _bound_stops_fitting(difference: Difference) -> Iterator[Change]:
    what = f"has a `{difference.new}` that its type cannot hold, so from Kubernetes 1.36 on no value passes"
    yield change(FORMAT_CHANGED, replace(difference, keyword="format"), what)


EMBEDDING_CHANGED = rule(
    "embedded-resource-changed",
    Severity.BLOCK,
    "A field starts or stops being an embedded resource",
    "An embedded resource must have `apiVersion` and `kind`, and keeps them and its `metadata` unasked.",
)


@classifies(diff.EMBEDDED)
def _embedding_changes(difference: Difference) -> Iterator[Change]:
    what = f"is {'now' if difference.new else 'no longer'} an embedded resource"
    yield change(EMBEDDING_CHANGED, difference, what)


COMBINATOR_CHANGED = rule(
    "combinator-changed",
    Severity.BLOCK,
    "An `allOf`, `anyOf`, `oneOf` or `not` is new or different",
    "Only removing one, dropping an `allOf` branch or adding an `anyOf` branch is sure to accept more.",
)


@classifies(*diff.COMBINATORS, "not")
def _combinator_changes(difference: Difference) -> Iterator[Change]:
    keyword, wider = difference.keyword, difference.new is None
    if keyword in ("allOf", "anyOf") and difference.old and difference.new:
        old = {diff.canonical(diff.normalise_schema(branch)) for branch in difference.old}
        new = {diff.canonical(diff.normalise_schema(branch)) for branch in difference.new}
        wider = new <= old if keyword == "allOf" else new >= old
    what = "loses its" if difference.new is None else "has a new" if difference.old is None else "changes its"
    yield change(RELAXED if wider else COMBINATOR_CHANGED, difference, f"{what} `{keyword}`")


LIST_TYPE_CHANGED = rule(
    "list-type-changed",
    Severity.BLOCK,
    "A list must now have unique items or keys",
    """It became a set or a map list, or its keys changed. Duplicates, and items without a key, become
    invalid.""",
)
MERGING_CHANGED = rule(
    "merging-changed",
    Severity.INFO,
    "Server-side apply merges a list or map differently",
    "Stored objects are unaffected, but field managers may now share or own it whole.",
)


@classifies(LIST_TYPE, "x-kubernetes-list-map-keys", "x-kubernetes-map-type")
def _topology_changes(difference: Difference) -> Iterator[Change]:
    keyed = difference.keyword.endswith("keys") and difference.old and difference.new
    if keyed or difference.new in ("set", "map"):
        yield change(LIST_TYPE_CHANGED, replace(difference, keyword=LIST_TYPE), _setting(difference))
    else:
        yield change(MERGING_CHANGED, difference, _setting(difference))


CEL_RULE_ADDED = rule(
    "cel-rule-added",
    Severity.BLOCK,
    "A CEL validation rule is new or different",
    """Each object is evaluated against it. A rule that uses `oldSelf` is judged as an update that changes
    nothing.""",
)


@classifies(diff.CEL_RULES)
def _cel_changes(difference: Difference) -> Iterator[Change]:
    old, new = ({_meaning(r): r["rule"] for r in side or ()} for side in (difference.old, difference.new))
    changed = [text for meaning, text in (old | new).items() if (meaning in old) != (meaning in new)]
    for meaning, text in new.items():
        if meaning not in old:
            yield change(CEL_RULE_ADDED, difference, f"must now satisfy {_quoted(text, changed)}", cel=text)
    for meaning, text in old.items():
        if meaning not in new:
            yield change(RELAXED, difference, f"need no longer satisfy {_quoted(text, changed)}")


def _meaning(validation: Json) -> tuple[str, bool]:
    compact = _QUOTED_OR_SPACE.sub(lambda match: match[1] or "", validation["rule"])
    return compact, bool(validation.get("optionalOldSelf"))


def _quoted(expression: str, others: list[str]) -> str:
    return shown(" ".join(expression.split()), (" ".join(other.split()) for other in others))


def _setting(difference: Difference) -> str:
    keyword = difference.keyword.removeprefix("x-kubernetes-")
    if difference.old is None:
        return f"now has {keyword} {shown(difference.new)}"
    if difference.new is None:
        return f"no longer has {keyword} {shown(difference.old)}"
    return f"changes {keyword} {from_to(difference.old, difference.new)}"
