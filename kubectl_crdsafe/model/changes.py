"""How one CRD differs from another."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from kubectl_crdsafe.model.findings import Rule
from kubectl_crdsafe.model.paths import SchemaPath


@dataclass(frozen=True)
class Difference:
    """One keyword that differs at one place in a schema. None stands for absent."""

    path: SchemaPath
    keyword: str
    old: Any
    new: Any
    # For a field that comes or goes: the side that lacks it stores it all the same, unchecked.
    preserved: bool = False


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


@dataclass(frozen=True)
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

    @property
    def needs_evidence(self) -> bool:
        return self.risk in (Risk.DEFAULTS, Risk.NARROWS, Risk.OPAQUE)
