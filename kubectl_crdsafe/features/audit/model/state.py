"""The state of a cluster's CRDs and releases, and what could go wrong with each."""

from dataclasses import dataclass, field

from kubectl_crdsafe.core.model.findings import Finding, Unchecked
from kubectl_crdsafe.core.model.plan import Heading
from kubectl_crdsafe.crds.model.evidence import Tally
from kubectl_crdsafe.crds.rules.state import Templated
from kubectl_crdsafe.kube.admission_guard import AdmissionGuard
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject


@dataclass(frozen=True)
class AuditOptions:
    release: str = ""
    check_objects: bool = False
    # Installed charts that are in no Helm repository.
    charts: tuple[str, ...] = ()


@dataclass
class HeldObjects:
    """The objects of one kind that one finalizer holds in one namespace."""

    tally: Tally = field(default_factory=Tally)
    # Enough of them to judge the controller by.
    samples: list[LiveObject] = field(default_factory=list)
    any_deleting: bool = False


@dataclass(frozen=True)
class CrdFacts:
    crd: Crd
    # None where they could not be listed.
    objects: int | None
    templated: tuple[Templated, ...] = ()
    # Whether the release that its annotations name is known not to exist.
    release_gone: bool = False
    # Why its conversion webhook does not answer.
    webhook_fault: str | None = None
    # A version that etcd holds objects at, and that the CRD lacks.
    missing_version: str | None = None
    # What the server says to a list that fails for another reason.
    list_fault: str | None = None
    # By finalizer whose controller is absent.
    abandoned: dict[str, list[HeldObjects]] = field(default_factory=dict)
    # The objects that fail their own CRD, by the check and what follows from that.
    invalid: dict[str, Tally] = field(default_factory=dict)
    # Whether the guard refuses its deletion.
    guarded: bool = False


@dataclass(frozen=True)
class CrdStatus:
    name: str
    owner: str
    served: tuple[str, ...]
    stored: tuple[str, ...]
    objects: int | None
    # The remedy of each is the command that mends it.
    risks: tuple[Finding, ...]


@dataclass(frozen=True)
class Status:
    heading: Heading
    crds: tuple[CrdStatus, ...]
    unchecked: tuple[Unchecked, ...] = ()
    # The risks that are about no live CRD: a CRD that is missing, or the state of a release.
    other_risks: tuple[Finding, ...] = ()
    guard: AdmissionGuard = field(default_factory=AdmissionGuard)
    # How many risks waivers have taken out.
    accepted: int = 0

    @property
    def risks(self) -> list[Finding]:
        """All of them, worst first."""
        found = (*(risk for crd in self.crds for risk in crd.risks), *self.other_risks)
        rank = {rule_id: position for position, rule_id in enumerate(_WORST_FIRST)}
        return sorted(found, key=lambda risk: rank.get(risk.rule.id, len(rank)))


# What is lost or broken already, then what the next command will trip over, then what only a mistake would.
_WORST_FIRST = (
    *("terminating", "stored-version-missing", "unlistable", "dead-webhook", "not-established"),
    *("stale-crd", "values-pruned", "release-wedged", "release-unfinished", "object-invalid"),
    *("rule-lifted", "bypass-left", "controller-absent", "upgrade-deletes", "uninstall-deletes"),
)
