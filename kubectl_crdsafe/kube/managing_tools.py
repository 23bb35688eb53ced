"""Recognises the tools that manage a CRD by the marks that they leave on it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, annotations_of, labels_of
from kubectl_crdsafe.kube.release import owning_release

FLUX_HELM_RELEASE = ("helm.toolkit.fluxcd.io", "HelmRelease")
# Patterns over `key=value` for each label and annotation, and `manager=NAME` for each owner of the spec.
_MARKS = {
    "OLM": (
        "olm.managed=true",
        "operators.coreos.com/*",
        "operatorframework.io/installed-alongside-*",
        "olm.operatorframework.io/owner-name=*",
    ),
    "Argo CD": (
        "argocd.argoproj.io/tracking-id=*",
        "argocd.argoproj.io/instance=*",
        "manager=argocd-*controller",
    ),
    "Flux": ("kustomize.toolkit.fluxcd.io/name=*", "helm.toolkit.fluxcd.io/name=*"),
    # The field manager of `kubernetes_manifest`. The Helm provider writes under another name.
    "Terraform": ("manager=Terraform",),
    "the cluster's add-on manager": (
        "addonmanager.kubernetes.io/mode=*",
        "components.gke.io/component-name=*",
        "eks.amazonaws.com/component=*",
        "app.kubernetes.io/managed-by=[Ee][Kk][Ss]",
        "manager=eks",
        "kubernetes.azure.com/managedby=*",
        "doks.digitalocean.com/managed=true",
        "c3.doks.digitalocean.com/component=*",
        "ingress.operator.openshift.io/owned=*",
    ),
}


def managing_tool(live: Crd, source: Crd | None = None) -> str | None:
    """A mark that the source carries too proves nothing, since any installer would have left it."""
    marks = _marks(live) - (_marks(source) if source else set())
    for tool, patterns in _MARKS.items():
        if any(fnmatchcase(mark, pattern) for mark in marks for pattern in patterns):
            return tool
    return None


def applied_from(manifest: Json) -> str:
    """Where a live object's manifest is kept, as far as its marks tell."""
    marks = {**labels_of(manifest), **annotations_of(manifest)}
    for controller, kind in ("helm", "HelmRelease"), ("kustomize", "Kustomization"):
        if name := marks.get(f"{controller}.toolkit.fluxcd.io/name"):
            return f"Flux {kind} {marks.get(f'{controller}.toolkit.fluxcd.io/namespace', '')}/{name}"
    if tracked := marks.get("argocd.argoproj.io/tracking-id") or marks.get("argocd.argoproj.io/instance"):
        return f"Argo CD application {tracked.partition(':')[0]}"
    if release := owning_release(manifest):
        return f"Helm release {release}"
    managers = {entry.get("manager") for entry in manifest["metadata"].get("managedFields") or ()}
    if "argocd-controller" in managers:
        return f"Argo CD application {marks.get('app.kubernetes.io/instance', '')}".strip()
    return "the input of `kubectl apply`" if LAST_APPLIED in marks or "kubectl" in managers else ""


def flux_helm_release(documents: Sequence[Document]) -> ObjectName | None:
    """The HelmRelease that made a revision. Flux labels each of its manifests."""
    labels = labels_of(documents[0].manifest) if documents else {}
    name, namespace = (labels.get(f"helm.toolkit.fluxcd.io/{key}", "") for key in ("name", "namespace"))
    return ObjectName(namespace, name) if name else None


def _marks(crd: Crd) -> set[str]:
    marks = {f"{key}={value}" for key, value in (*crd.labels.items(), *crd.annotations.items())}
    return marks | {f"manager={manager}" for manager in crd.managers_of("versions")}
