"""A kind that a release's stored manifest names at a version that the cluster does not serve."""

from dataclasses import dataclass

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName, Resource


@dataclass(frozen=True)
class UnservedKind:
    api_version: str
    kind: str
    objects: tuple[ObjectName, ...]
    # Where the cluster serves the kind now, if it does.
    served_as: Resource | None
    crd: Crd | None

    @property
    def is_gone(self) -> bool:
        """A CRD that serves no version still has its objects."""
        return self.served_as is None and self.crd is None
