"""How one CRD differs from another."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from kubectl_crdsafe.core.model.findings import Rule
from kubectl_crdsafe.kube.paths import SchemaPath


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
