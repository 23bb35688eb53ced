"""An upgrade that jumps over API versions, and the chart versions to stop at on the way."""

from collections.abc import Mapping
from dataclasses import dataclass

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName


@dataclass(frozen=True)
class Gap:
    live: Crd
    desired: Crd
    # Whether the objects do not fit the new version, which has no webhook to convert them.
    needs_converter: bool
    # The other releases whose manifests use each version.
    users: Mapping[str, list[ObjectName]]

    @property
    def shares_a_version(self) -> bool:
        return not set(self.live.served_versions).isdisjoint(self.desired.served_versions)


@dataclass(frozen=True)
class Stop:
    chart_version: str
    crds: Mapping[str, Crd]
