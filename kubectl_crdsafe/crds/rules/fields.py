"""Schema changes that decide what is stored: fields, types, nulls and defaults."""

from collections.abc import Iterator

from kubectl_crdsafe.core.findings import Severity, rule
from kubectl_crdsafe.crds.rules.changes import RELAXED, Change, Risk, change, classifies, shown
from kubectl_crdsafe.schema.diff import ANY_TYPE, EMBEDDED, PRESERVE, Difference

# The keywords whose change can make the server prune.
PRUNING_KEYWORDS = ("properties", "type", "items", "additionalProperties", PRESERVE, EMBEDDED)

FIELD_ADDED = rule(
    "field-added",
    Severity.INFO,
    "The schema has a new field",
    "No stored object can hold it, so the constraints inside it narrow nothing.",
)
FIELD_REMOVED = rule(
    "field-removed",
    Severity.BLOCK,
    "A field is gone from the schema",
    """The server hides the field from every read at once, and erases it at each object's next write,
    without a warning. It only warns if the values are under `.status`, null, or equal to the old default.""",
)
FIELD_CONSTRAINED = rule(
    "field-constrained",
    Severity.BLOCK,
    "A field that was stored unchecked now has a schema",
    "Objects may already hold it, in any shape. What does not fit is pruned or becomes invalid.",
)


@classifies("properties")
def _field_changes(difference: Difference) -> Iterator[Change]:
    if difference.new is None and difference.preserved:
        yield change(RELAXED, difference, "has no schema of its own now, but is still stored")
    elif difference.new is None:
        yield change(FIELD_REMOVED, difference, "is gone")
    elif difference.preserved:
        yield change(FIELD_CONSTRAINED, difference, "was stored unchecked and now has a schema")
    else:
        yield change(FIELD_ADDED, difference, "is new")
    if difference.new and difference.new.get("default") is not None:
        yield from _default_changes(Difference(difference.path, "default", None, difference.new["default"]))


PRUNING_ENABLED = rule(
    "unknown-fields-pruned",
    Severity.BLOCK,
    "A node no longer keeps fields that the schema does not name",
    """It lost `x-kubernetes-preserve-unknown-fields`, or it was a map and now has fixed fields.
    The other keys are erased, as a removed field is.""",
)


@classifies(PRESERVE)
def _preserving_changes(difference: Difference) -> Iterator[Change]:
    if difference.new:
        yield change(RELAXED, difference, "now keeps unknown fields")
    else:
        yield change(PRUNING_ENABLED, difference, "no longer keeps unknown fields")


@classifies("items", "additionalProperties")
def _member_changes(difference: Difference) -> Iterator[Change]:
    old, new = difference.old, difference.new
    if new is None and (difference.preserved or old is False):
        yield change(RELAXED, difference, "no longer checks its members")
    elif new is None or new is False:
        yield change(PRUNING_ENABLED, difference, "no longer takes arbitrary members")
    elif difference.preserved or old is not None or difference.keyword == "additionalProperties":
        yield change(FIELD_CONSTRAINED, difference, "has a new schema for its members")


TYPE_CHANGED = rule(
    "type-changed",
    Severity.BLOCK,
    "A field no longer takes a type that it took",
    """A value of the old type becomes invalid, and every server-side apply of its object fails, even with a
    corrected value. An object where a string or list is now expected reads as empty.""",
)


@classifies("type")
def _type_changes(difference: Difference) -> Iterator[Change]:
    named = RELAXED if difference.old <= difference.new else TYPE_CHANGED
    what = f"was {_type_name(difference.old)} and is now {_type_name(difference.new)}"
    yield change(named, difference, what)


def _type_name(types: frozenset[str]) -> str:
    return "any type" if types == ANY_TYPE else "number" if "number" in types else " or ".join(sorted(types))


NULLABLE_REMOVED = rule(
    "nullable-removed",
    Severity.BLOCK,
    "A field no longer takes null",
    "A null is dropped or replaced by the default, which only warns. In a list it is invalid, which blocks.",
)


@classifies("nullable")
def _nullable_changes(difference: Difference) -> Iterator[Change]:
    if difference.new:
        yield change(RELAXED, difference, "now takes null")
    else:
        yield change(NULLABLE_REMOVED, difference, "no longer takes null")


DEFAULT_CHANGED = rule(
    "default-changed",
    Severity.WARN,
    "A default was added, changed or removed",
    """Defaults apply on read, so every object that lacks the field changes at once, and its controller may
    act on that. Reads cannot tell an old default from a stored value, so a changed or removed default
    always warns. A new default that no object gains is information only.""",
)


@classifies("default")
def _default_changes(difference: Difference) -> Iterator[Change]:
    old, new = difference.old, difference.new
    if old is None:
        yield change(DEFAULT_CHANGED, difference, f"now defaults to {shown(new)}", Risk.DEFAULTS)
    elif new is None:
        yield change(DEFAULT_CHANGED, difference, f"no longer defaults to {shown(old)}")
    else:
        what = f"now defaults to {shown(new, [old])}, not {shown(old, [new])}"
        yield change(DEFAULT_CHANGED, difference, what)
