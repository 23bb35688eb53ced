"""What the gate found, for one release and for all."""

from dataclasses import dataclass

from kubectl_crdsafe.core.model.plan import Plan


@dataclass(frozen=True)
class ReleasePlan:
    # Such as HelmRelease, Application or helm_release, and the name of that resource.
    kind: str
    name: str
    deployer: str
    file: str
    line: int
    plan: Plan


@dataclass(frozen=True)
class ReleasesPlan(Plan):
    """Its own CRDs and findings are those of all its releases."""

    releases: tuple[ReleasePlan, ...] = ()
