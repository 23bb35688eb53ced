"""What a CRD does to one object: the values that it loses or gains, and the checks that it fails.

A validator gives a `Failure`. Tied to a version, that becomes a `Hit`, or `Undecided` if it is in doubt.
"""

from collections.abc import Iterable
from dataclasses import field
from enum import StrEnum
from typing import NamedTuple

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import ObjectPath, SchemaPath


class Effect(StrEnum):
    LOSES_DATA = "loses-data"
    INVALID = "invalid"
    GAINS_DEFAULT = "gains-default"


@frozen
class Hit:
    """One effect at one place. It never holds the value, which can be secret."""

    effect: Effect
    # The version whose schema has the effect.
    version: str
    # The value that is lost, gained or wrong; for `required`, the field that is missing.
    path: ObjectPath
    # The schema node that has the effect. For a pruned or missing field: its parent's node, then its name.
    schema_path: SchemaPath
    # "properties" (pruned), "nullable" (null dropped), "default", or the keyword that failed.
    keyword: str
    # The text of the CEL rule that failed.
    rule: str = ""
    # A lost value that is under `.status`, null, or equal to the old default.
    expendable: bool = False
    # The CEL rule ended in an error, not in false. The server never overlooks that on an update.
    erred: bool = False
    # A lost value that is empty, zero or false, as Go writes a field that nobody has set.
    is_blank: bool = field(default=False, compare=False)


@frozen
class Undecided:
    """A check that reaches an object and that crdsafe cannot evaluate."""

    version: str
    schema_path: SchemaPath
    keyword: str
    # The text of the CEL rule or pattern.
    rule: str
    reason: str


@frozen
class Prediction:
    hits: tuple[Hit, ...] = ()
    undecided: tuple[Undecided, ...] = ()

    @classmethod
    def of(cls, outcomes: Iterable[Hit | Undecided]) -> "Prediction":
        distinct = dict.fromkeys(outcomes)
        hits = tuple(outcome for outcome in distinct if isinstance(outcome, Hit))
        return cls(hits, tuple(outcome for outcome in distinct if isinstance(outcome, Undecided)))


class Failure(NamedTuple):
    path: ObjectPath
    schema_path: SchemaPath
    keyword: str
    # The text of a CEL rule, or of a pattern that cannot be compiled.
    rule: str = ""
    # Why the check could not be evaluated. Empty if it was, and failed.
    doubt: str = ""
    # The CEL rule ended in an error.
    erred: bool = False
