"""The labels and annotations by which Helm, Argo CD and Flux own and spare objects, and crdsafe's own.

crdsafe notes unfinished work on the objects themselves, so that any later run can finish or undo it.
"""

import re
from collections.abc import Iterable, Mapping

from kubectl_crdsafe.kube.objects import Json, annotations_of

MANAGED_BY = "app.kubernetes.io/managed-by"
RELEASE_NAME = "meta.helm.sh/release-name"
RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
HELM_HOOK = "helm.sh/hook"
RESOURCE_POLICY = "helm.sh/resource-policy"
KEEP = {RESOURCE_POLICY: "keep"}
ARGO_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
ARGO_GUARDS = ("Prune=false", "Delete=false")
ARGO_HOOK = "argocd.argoproj.io/hook"
ARGO_SYNC_WAVE = "argocd.argoproj.io/sync-wave"
FLUX_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
_SYNC_PHASES = {"PreSync", "Sync", "PostSync", "SyncFail"}
_HELM_SYNC_PHASES = {"pre-install", "pre-upgrade", "post-install", "post-upgrade"}

# The field manager of what crdsafe adds. Owning a guard under this name keeps Helm's apply from dropping it.
OWN_MANAGER = "crdsafe"
# Beside a keep that crdsafe set unasked. An uninstall honours any other keep, but not this one.
KEPT_BY_DEFAULT = "crdsafe/kept-by-default"
DEFAULT_KEEP = {**KEEP, KEPT_BY_DEFAULT: "true"}
# On a CRD from the start of an uninstall until crdsafe deletes it, so that a second try can finish the job.
AWAITING_DELETION = "crdsafe/awaiting-deletion"
# On a CRD while it lacks rules that would refuse the values that come back. The value is the backup's ID.
RULES_LIFTED = "crdsafe/rules-lifted"
# A bypass carries this name, as a webhook's match condition or a CRD's label, so that any run can undo it.
BYPASS_MARK = "crdsafe-unstick-bypass"
# On a CRD while it holds both shapes of a rewrite. The value names the workloads that Helm is replacing.
BOTH_SHAPES = "crdsafe/both-shapes"
# On an object while it has both: where the new shape was added, each with a digest of what was put there.
ADDED = "crdsafe/added"
# On a dependent while a restore creates its owners. The value is its references to them, as JSON.
AWAITING_OWNERS = "crdsafe/awaiting-owners"


def is_kept(manifest: Json) -> bool:
    return annotations_of(manifest).get(RESOURCE_POLICY) == "keep"


def is_kept_on_purpose(manifest: Json) -> bool:
    return is_kept(manifest) and KEPT_BY_DEFAULT not in annotations_of(manifest)


def refuses_keep(manifest: Json) -> bool:
    """Whether it states another policy, as `resource-policy: {{ .Values.policy }}` may."""
    return RESOURCE_POLICY in annotations_of(manifest) and not is_kept(manifest)


def sync_options(annotations: Mapping[str, str]) -> list[str]:
    return [option.strip() for option in annotations.get(ARGO_SYNC_OPTIONS, "").split(",") if option.strip()]


def with_sync_options(annotations: Mapping[str, str], *options: str) -> str:
    """Argo CD's option list with `options` set, each replacing any other value of the same option."""
    merged = {option.partition("=")[0]: option for option in (*sync_options(annotations), *options)}
    return ",".join(merged.values())


def options_in(texts: Iterable[str]) -> dict[str, str]:
    """Of two with one name, the first counts."""
    pairs = [text.strip().partition("=") for text in texts if text.strip()]
    return {name: value or "true" for name, _, value in reversed(pairs)}


def sync_options_of(manifest: Json) -> dict[str, str]:
    return options_in(listed(manifest, ARGO_SYNC_OPTIONS))


def is_spared_by_argo(manifest: Json) -> bool:
    return sync_options_of(manifest).get("Prune") == "false"


def is_applied_client_side(manifest: Json, application: Mapping[str, str]) -> bool:
    """By an Application that has those sync options."""
    return not (is_replaced_by_argo(manifest, application) or is_applied_server_side(manifest, application))


def is_applied_server_side(manifest: Json, application: Mapping[str, str]) -> bool:
    options = {**application, **sync_options_of(manifest)}
    return options.get("ServerSideApply") == "true" and not is_replaced_by_argo(manifest, application)


def is_replaced_by_argo(manifest: Json, application: Mapping[str, str]) -> bool:
    """For a CRD, Argo CD makes that a plain update."""
    return "true" in (sync_options_of(manifest).get("Replace"), application.get("Replace"))


def is_argo_hook(manifest: Json) -> bool:
    """Argo CD takes Helm's hooks for its own."""
    if ARGO_HOOK in annotations_of(manifest):
        return listed(manifest, ARGO_HOOK) != ["Skip"]
    return annotations_of(manifest).get(HELM_HOOK, "crd-install") != "crd-install"


def runs_in_argo_sync(hook: Json) -> bool:
    phases = _SYNC_PHASES & {*listed(hook, ARGO_HOOK)}
    return bool(phases or _HELM_SYNC_PHASES & {*listed(hook, HELM_HOOK)})


def is_skipped_by_argo(manifest: Json) -> bool:
    is_idle = is_argo_hook(manifest) and not runs_in_argo_sync(manifest)
    return is_idle or listed(manifest, ARGO_HOOK) == ["Skip"]


def listed(manifest: Json, key: str) -> list[str]:
    return [word.strip() for word in str(annotations_of(manifest).get(key) or "").split(",") if word.strip()]


def is_argos_own_cluster(destination: str) -> bool:
    """`destination` is the server or the name that an Application gives."""
    address = r"https://kubernetes\.default(\.svc(\.cluster\.local)?)?(:443)?/?"
    return destination == "in-cluster" or bool(re.fullmatch(address, destination))
