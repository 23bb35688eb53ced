"""CRDs as they belong in Git: free of any release or cluster, and marked for the tool that applies them."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.admission_guard import DELETION_ALLOWED
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json

_EARLY_WAVE = -1
# Patterns over `key=value`: what says who installed one copy, or when Helm should.
_OF_ONE_INSTALLATION = (
    *(f"{markers.MANAGED_BY}=Helm", "app.kubernetes.io/instance=*", "heritage=Helm", "release=*"),
    *("meta.helm.sh/*", "helm.sh/hook*", "helm.toolkit.fluxcd.io/*", "kustomize.toolkit.fluxcd.io/name*"),
    *("argocd.argoproj.io/tracking-id=*", "argocd.argoproj.io/instance=*", f"{DELETION_ALLOWED}=*"),
)
_CA_INJECTORS = ("cert-manager.io/inject-", "service.beta.openshift.io/inject-cabundle")


def exported(crd: Crd, rendered_again: Crd, tool: str | None) -> Json:
    """A label or annotation that differs in a second render is a time or a random value, and is left out."""
    if crd.conversion_webhook and has_ca_injector(crd):
        crd = crd.with_ca_bundle(None)
    annotations = _lasting(crd.annotations, rendered_again.annotations)
    labels = _lasting(crd.labels, rendered_again.labels)
    if tool == "argocd":
        annotations |= _for_argo(annotations)
    elif tool == "flux":
        # Flux always applies on the server, and CRDs before all else.
        annotations[markers.FLUX_PRUNE] = "disabled"
        for marks in labels, annotations:
            # With it, Flux deletes a CRD whose change is refused, to create it again.
            marks.pop("kustomize.toolkit.fluxcd.io/force", None)
    metadata = crd.metadata | {"labels": labels, "annotations": annotations}
    manifest: Json = _ordered(crd.manifest | {"metadata": {k: v for k, v in metadata.items() if v}})
    return manifest


def has_ca_injector(crd: Crd) -> bool:
    return any(key.startswith(_CA_INJECTORS) for key in crd.annotations)


def _lasting(marks: Mapping[str, str], again: Mapping[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in marks.items()
        if again.get(key) == value and not any(fnmatchcase(f"{key}={value}", p) for p in _OF_ONE_INSTALLATION)
    }


def _for_argo(annotations: Mapping[str, str]) -> dict[str, str]:
    options = markers.with_sync_options(annotations, "ServerSideApply=true", *markers.ARGO_GUARDS).split(",")
    wave = annotations.get(markers.ARGO_SYNC_WAVE, "")
    is_early = wave.startswith("-") and wave[1:].isdecimal() and int(wave) <= _EARLY_WAVE
    return {
        # Replace wins over server-side apply, and Force deletes the CRD to re-create it.
        markers.ARGO_SYNC_OPTIONS: ",".join(o for o in options if not o.startswith(("Replace=", "Force="))),
        markers.ARGO_SYNC_WAVE: wave if is_early else str(_EARLY_WAVE),
    }


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value
