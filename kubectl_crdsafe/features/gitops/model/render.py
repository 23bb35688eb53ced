"""A changed deployment, rendered, with what it replaces."""

from dataclasses import dataclass, field

from kubectl_crdsafe.crds.model.source import ChartVersion, Source
from kubectl_crdsafe.features.gitops.model.deployment import Deployment, DeploymentChange, HelmAction
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Document


@dataclass(frozen=True)
class Rendered:
    change: DeploymentChange
    source: Source = field(default_factory=lambda: Source(()))
    # What is deployed now: a Helm release's stored manifest, or else the earlier render. None if unknown.
    installed: tuple[Document, ...] | None = None
    installed_chart: ChartVersion | None = None
    # Without a cluster, the earlier render's CRDs stand for the live ones.
    earlier_crds: tuple[Crd, ...] = ()
    # Why all that is installed gets deleted first, if it does.
    teardown: str = ""
    server_side: bool = False

    @property
    def deployment(self) -> Deployment:
        return self.change.latest

    @property
    def installs(self) -> bool:
        return self.installed is None or bool(self.teardown)

    @property
    def action(self) -> HelmAction | None:
        helm = self.deployment.helm
        return (helm.install if self.installs else helm.upgrade) if helm else None
