"""The labels and annotations by which Helm, Argo CD and Flux own and spare objects."""

from collections.abc import Mapping

from kubectl_crdsafe.model.objects import Json, annotations_of

MANAGED_BY = "app.kubernetes.io/managed-by"
RELEASE_NAME = "meta.helm.sh/release-name"
RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
HELM_HOOK = "helm.sh/hook"
RESOURCE_POLICY = "helm.sh/resource-policy"
KEEP = {RESOURCE_POLICY: "keep"}
ARGO_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
ARGO_GUARDS = ("Prune=false", "Delete=false")
ARGO_SYNC_WAVE = "argocd.argoproj.io/sync-wave"
FLUX_PRUNE = "kustomize.toolkit.fluxcd.io/prune"

# The field manager of what crdsafe adds. Owning a guard under this name keeps Helm's apply from dropping it.
OWN_MANAGER = "crdsafe"


def is_kept(manifest: Json) -> bool:
    return annotations_of(manifest).get(RESOURCE_POLICY) == "keep"


def refuses_keep(manifest: Json) -> bool:
    """Whether it states another policy, as `resource-policy: {{ .Values.policy }}` may."""
    return RESOURCE_POLICY in annotations_of(manifest) and not is_kept(manifest)


def sync_options(annotations: Mapping[str, str]) -> list[str]:
    return [option.strip() for option in annotations.get(ARGO_SYNC_OPTIONS, "").split(",") if option.strip()]


def with_sync_options(annotations: Mapping[str, str], *options: str) -> str:
    """Argo CD's option list with `options` set, each replacing any other value of the same option."""
    merged = {option.partition("=")[0]: option for option in (*sync_options(annotations), *options)}
    return ",".join(merged.values())
