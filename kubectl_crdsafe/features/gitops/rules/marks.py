"""The marks by which Flux and Argo CD know an object for their own, and those that make them spare it."""

from kubectl_crdsafe.features.gitops.model.deployment import Deployer, Deployment
from kubectl_crdsafe.kube.markers import FLUX_PRUNE, sync_options
from kubectl_crdsafe.kube.objects import Json, annotations_of, labels_of


def is_spared(manifest: Json, deployer: Deployer, *, on_removal: bool = False) -> bool:
    """From pruning, or from the deletion of all that a removed Application held."""
    annotations = annotations_of(manifest)
    by_flux = "disabled" in (annotations.get(FLUX_PRUNE), labels_of(manifest).get(FLUX_PRUNE))
    options = sync_options({key: str(value) for key, value in annotations.items()})
    by_argo = ("Delete=false" if on_removal else "Prune=false") in options
    return {Deployer.FLUX: by_flux, Deployer.ARGO: by_argo, Deployer.UNKNOWN: by_flux or by_argo}.get(
        deployer, False
    )


def is_tracked_by(manifest: Json, deployment: Deployment) -> bool:
    labels, name = labels_of(manifest), deployment.identity.name
    if deployment.deployer is Deployer.FLUX:
        owner = (labels.get(f"kustomize.toolkit.fluxcd.io/{key}") for key in ("namespace", "name"))
        return tuple(owner) == (name.namespace, name.name)
    tracked = annotations_of(manifest).get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    # Before version 3, Argo CD went by the label that many charts put on their CRDs themselves.
    marks = {tracked, labels.get("argocd.argoproj.io/instance"), labels.get("app.kubernetes.io/instance")}
    return deployment.deployer is Deployer.ARGO and bool(marks & {name.name, f"{name.namespace}_{name.name}"})
