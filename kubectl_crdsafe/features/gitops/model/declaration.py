"""A manifest that tells a deployer what to deploy, and where it stands in a checkout."""

from collections.abc import Iterator
from dataclasses import dataclass

from kubectl_crdsafe.features.gitops.model.deployment import Citation, Identity
from kubectl_crdsafe.features.gitops.model.fields import Fields
from kubectl_crdsafe.kube.objects import Document, ObjectName, group_version_of

HELM_RELEASE, KUSTOMIZATION = "HelmRelease", "Kustomization"
APPLICATION, APPLICATION_SET = "Application", "ApplicationSet"
# A file or a kustomization that nothing in the checkout points to.
MANIFESTS = "Manifests"
GROUPS = {
    HELM_RELEASE: "helm.toolkit.fluxcd.io",
    KUSTOMIZATION: "kustomize.toolkit.fluxcd.io",
    APPLICATION: "argoproj.io",
    APPLICATION_SET: "argoproj.io",
}


def declares(document: Document) -> bool:
    return GROUPS.get(str(document.manifest.get("kind"))) == group_version_of(document.manifest)[0]


@dataclass(frozen=True, eq=False)
class Declaration:
    identity: Identity
    document: Document
    # What deploys this manifest.
    parent: "Declaration | None" = None

    @classmethod
    def of(cls, document: Document, parent: "Declaration", namespace: str) -> "Declaration":
        return cls(
            Identity(document.manifest["kind"], ObjectName.of(document.manifest, namespace)), document, parent
        )

    @property
    def spec(self) -> Fields:
        return Fields(self.document.manifest)["spec"]

    @property
    def ancestors(self) -> Iterator["Declaration"]:
        """The nearest first."""
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors

    @property
    def root(self) -> "Declaration":
        return self.parent.root if self.parent else self


def citation(document: Document, *keys: str) -> Citation:
    manifest = document.manifest
    return Citation(document.origin, str(manifest.get("kind", "")), ObjectName.of(manifest).name, keys)
