"""Rules, and what they find."""

from dataclasses import dataclass
from enum import StrEnum

from kubectl_crdsafe.model.hits import Effect
from kubectl_crdsafe.model.objects import ObjectName

MAX_LISTED_OBJECTS = 1000


class Severity(StrEnum):
    BLOCK = "block"
    WARN = "warn"
    INFO = "info"

    @property
    def rank(self) -> int:
        """Sorts the worst first."""
        return list(Severity).index(self)


@dataclass(frozen=True)
class Rule:
    id: str
    # The worst that it reports; the explanation says when it reports less.
    severity: Severity
    summary: str
    explanation: str
    # False where going on cannot work, such as when the server would refuse.
    waivable: bool = True


@dataclass(frozen=True)
class AffectedObject:
    name: ObjectName
    path: str = ""
    effect: Effect | None = None
    # The file or chart that holds it; empty for a live object.
    origin: str = ""


@dataclass(frozen=True)
class Finding:
    rule: Rule
    severity: Severity
    # What `--allow RULE:SUBJECT` names: a CRD, or for a finding about no CRD, the object at fault.
    crd: str
    # The harm. The advice goes in `remedy`; reports add the waiver themselves.
    message: str
    remedy: str = ""
    version: str = ""
    path: str = ""
    # Exact, while `objects` stops at MAX_LISTED_OBJECTS.
    object_count: int = 0
    objects: tuple[AffectedObject, ...] = ()
    waived: bool = False
    # A narrowing change that every object was checked against, and that hurts none.
    cleared: bool = False

    @property
    def advice(self) -> str:
        return "" if self.waived else " ".join(filter(None, (self.remedy, self._waiver_hint)))

    @property
    def blocks(self) -> bool:
        return self.severity is Severity.BLOCK and not self.waived

    @property
    def _waiver_hint(self) -> str:
        if not (self.blocks and self.rule.waivable):
            return ""
        return f"To accept it: --allow {self.rule.id}" + (self.crd and f":{self.crd}")


@dataclass(frozen=True)
class Unchecked:
    """Something that could not be read or evaluated. It never counts as safe."""

    crd: str
    reason: str
    version: str = ""
    path: str = ""
