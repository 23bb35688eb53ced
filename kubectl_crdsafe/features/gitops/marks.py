"""The labels and annotations by which Flux and Argo CD own, spare, skip, force and re-create an object.

Flux takes a label or an annotation, with its value in any case. Argo CD takes annotations, and an option on
the object goes before the Application's.
"""

import re
from collections.abc import Iterator

from kubectl_crdsafe.features.gitops.declarations import KUSTOMIZATION, RESOURCE_SET
from kubectl_crdsafe.features.gitops.deployment import Deployer, Deployment
from kubectl_crdsafe.features.gitops.unknown import has_unknown
from kubectl_crdsafe.kube.markers import (
    ARGO_SYNC_OPTIONS,
    FLUX_PRUNE,
    is_applied_client_side,
    is_kept,
    is_skipped_by_argo,
    sync_options_of,
)
from kubectl_crdsafe.kube.objects import Json, ObjectName, annotations_of, dig, labels_of

FluxVersion = tuple[int, ...]
ARGO_FINALIZER = "resources-finalizer.argocd.argoproj.io"
_FLUX, _ARGO = "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/"
SYNC_OPTIONS = (
    *("Prune", "Delete", "Replace", "Force", "ServerSideApply"),
    # These order a sync, make it write less, or stop it.
    *("Validate", "PruneLast", "PrunePropagationPolicy", "SkipDryRunOnMissingResource", "CreateNamespace"),
    *("RespectIgnoreDifferences", "ApplyOutOfSyncOnly", "FailOnSharedResource", "ClientSideApplyMigration"),
    "ServerSideDiff",
)
_KNOWN_MARKS = re.compile(
    rf"""{_FLUX}(name|namespace|prune|force|reconcile|substitute|checksum)=.*
    |fluxcd.controlplane.io/(prune|reconcile)=.*
    |{_FLUX}ssa=(?i:ignore|ifnotpresent|merge|override)
    |{_ARGO}(hook|hook-delete-policy|sync-options|sync-wave|compare-options|tracking-id|instance|ignore-.*)=.*""",
    re.VERBOSE | re.DOTALL,
)


def has_argo_finalizer(manifest: Json) -> bool:
    finalizers = dig(manifest, "metadata", "finalizers")
    return isinstance(finalizers, list) and any(
        str(f).partition("/")[0] == ARGO_FINALIZER for f in finalizers
    )


def unknown_marks(manifest: Json, deployer: Deployer) -> Iterator[str]:
    """The deployer's own that crdsafe does not know."""
    prefixes = {Deployer.FLUX: (_FLUX, "fluxcd.controlplane.io/"), Deployer.ARGO: (_ARGO,)}.get(deployer, ())
    for key, value in (labels_of(manifest) | annotations_of(manifest)).items():
        has_odd_option = key == ARGO_SYNC_OPTIONS and sync_options_of(manifest).keys() - SYNC_OPTIONS
        if key.startswith(prefixes) and (has_odd_option or not _KNOWN_MARKS.fullmatch(f"{key}={value}")):
            yield key


def is_spared(live: Json, holder: Deployment, *, on_removal: bool = False, flux: FluxVersion = ()) -> bool:
    """From pruning, or from the deletion of all that a removed deployment held."""
    if holder.identity.kind == RESOURCE_SET:
        return _has(live, "fluxcd.controlplane.io/prune", "disabled")
    by_flux = _has(live, FLUX_PRUNE, "disabled") or _has(live, f"{_FLUX}reconcile", "disabled")
    by_flux |= _has(live, f"{_FLUX}ssa", "ignore") and not () < flux < (2, 8, 7)
    options = {**holder.sync_options, **sync_options_of(live)}
    if on_removal:
        by_argo = options.get("Delete") == "false" or is_kept(live)
    else:
        by_argo = options.get("Prune") == "false"
    spared = {Deployer.FLUX: by_flux, Deployer.ARGO: by_argo, Deployer.UNKNOWN: by_flux or by_argo}
    return spared.get(holder.deployer, False)


def is_tracked_by(live: Json, deployment: Deployment) -> bool:
    labels, name = labels_of(live), deployment.identity.name
    if deployment.deployer is Deployer.FLUX:
        return _flux_owner(live) == name
    # Before version 3, Argo CD went by the label that many charts put on their CRDs themselves.
    marks = {_argo_owner(live), labels.get(f"{_ARGO}instance"), labels.get("app.kubernetes.io/instance")}
    return deployment.deployer is Deployer.ARGO and bool(marks & {name.name, f"{name.namespace}_{name.name}"})


def may_be_tracked(live: Json, deployment: Deployment) -> bool:
    """By an Application that held it. Where that one's name is not known, any mark may be its own."""
    # Argo CD marks a CRD only if its manifest has a namespace, which a live one never shows.
    if is_tracked_by(live, deployment) or ObjectName.of(live).namespace:
        return True
    is_marked = _argo_owner(live) or labels_of(live).keys() & {
        f"{_ARGO}instance",
        "app.kubernetes.io/instance",
    }
    return bool(is_marked and (deployment.is_prerendered or has_unknown(deployment.identity)))


def is_anothers(live: Json, deployment: Deployment) -> bool:
    """Whether another Kustomization has taken it over. Flux prunes only what has its own labels."""
    owner, own = _flux_owner(live), deployment.identity
    if own.kind != KUSTOMIZATION or not owner.name or has_unknown(own):
        return False
    # A manifest that names no namespace may have been given any.
    return owner.name != own.name.name or own.name.namespace not in ("default", owner.namespace)


def is_skipped(manifest: Json, live: Json | None, deployment: Deployment) -> bool:
    """Whether a sync leaves it unwritten."""
    if deployment.deployer is Deployer.ARGO:
        return is_skipped_by_argo(manifest)
    if deployment.deployer is not Deployer.FLUX or deployment.helm:
        return False
    copies = (manifest, live or {})
    ignored = any(
        _has(c, f"{_FLUX}reconcile", "disabled") or _has(c, f"{_FLUX}ssa", "ignore") for c in copies
    )
    return ignored or (live is not None and _has(manifest, f"{_FLUX}ssa", "ifnotpresent"))


def is_forced(manifest: Json, live: Json, deployment: Deployment) -> bool:
    """Whether an update that the server refuses becomes a delete and a create."""
    by_flux = deployment.forces or any(_has(copy, f"{_FLUX}force", "enabled") for copy in (manifest, live))
    # Argo CD reads no Force from the Application, and forces only a client-side apply.
    marked = any(sync_options_of(copy).get("Force") == "true" for copy in (manifest, live))
    by_argo = marked and is_applied_client_side(manifest, deployment.sync_options)
    forced = {Deployer.FLUX: by_flux, Deployer.ARGO: by_argo, Deployer.UNKNOWN: by_flux or by_argo}
    return not deployment.helm and forced.get(deployment.deployer, False)


def _flux_owner(live: Json) -> ObjectName:
    return ObjectName(*(labels_of(live).get(f"{_FLUX}{key}", "") for key in ("namespace", "name")))


def _argo_owner(live: Json) -> str:
    return str(annotations_of(live).get(f"{_ARGO}tracking-id", "")).partition(":")[0]


def _has(manifest: Json, key: str, value: str) -> bool:
    return any(
        str(marks.get(key)).lower() == value for marks in (labels_of(manifest), annotations_of(manifest))
    )
