"""Manifests in which there was less to check than their user may think."""

from collections.abc import Iterator, Sequence

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.objects import Document, ObjectName, group_version_of
from kubectl_crdsafe.words import counted, some_of

NO_CRDS = rule(
    "no-crds",
    Severity.WARN,
    "The manifests hold no CRD",
    "Other kinds are ignored, so nothing was checked. The path may be wrong.",
)
RELEASE_NOT_RENDERED = rule(
    "release-not-rendered",
    Severity.WARN,
    "The manifests hold a Flux or Argo CD release, which `-f` does not render",
    "The CRDs of its chart were not checked. `diff --gitops` renders each release as its deployer would.",
)
_RELEASE_KINDS = {
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
}


def input_findings(documents: Sequence[Document]) -> Iterator[Finding]:
    manifests = [document.manifest for document in documents]
    if not any(map(is_crd, manifests)):
        message = f"there is no CRD in {counted(len(manifests), 'manifest')}, so nothing was checked"
        yield Finding(NO_CRDS, Severity.WARN, "", message)
    releases = [m for m in manifests if (group_version_of(m)[0], m["kind"]) in _RELEASE_KINDS]
    if names := [f"{release['kind']} {ObjectName.of(release)}" for release in releases]:
        remedy = "To render and check what Flux and Argo CD deploy, use diff with --gitops in place of -f."
        yield Finding(RELEASE_NOT_RENDERED, Severity.WARN, "", f"not checked: {some_of(names)}", remedy)
