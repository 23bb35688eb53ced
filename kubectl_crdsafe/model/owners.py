"""Recognises the tools that manage a CRD by the marks that they leave on it."""

from fnmatch import fnmatchcase

from kubectl_crdsafe.model.crd import Crd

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


def _marks(crd: Crd) -> set[str]:
    marks = {f"{key}={value}" for key, value in (*crd.labels.items(), *crd.annotations.items())}
    return marks | {f"manager={manager}" for manager in crd.managers_of("versions")}
