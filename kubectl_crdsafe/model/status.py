"""The state of a cluster's CRDs, and what could go wrong with each."""

from dataclasses import dataclass

from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.findings import Finding, Unchecked
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.plan import Heading


@dataclass(frozen=True)
class Templated:
    """A CRD's place in the manifest of a release, which is what makes Helm delete it."""

    release: ObjectName
    # Whether the manifest's own copy says to keep it.
    kept: bool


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
