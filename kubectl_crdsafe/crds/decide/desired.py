"""The CRD to apply: the source's, with what must survive from the live one."""

import base64
from dataclasses import replace

from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import CRDS, ObjectName

_HELM_OWNERSHIP = (markers.RELEASE_NAME, markers.RELEASE_NAMESPACE)
# With any other value these protect nothing, and must not replace a value that does.
_GUARDS = {*markers.KEEP.items(), (markers.FLUX_PRUNE, "disabled")}
# The weakest first.
_ARGO_GUARDS = ("Prune=confirm", "Delete=confirm", *markers.ARGO_GUARDS)
# Field managers that apply manifests. Any other that writes a conversion block is taken for a controller.
_INSTALLERS = {
    *("helm", "kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "Terraform"),
    *("argocd-controller", "argocd-application-controller", "helm-controller", "kustomize-controller"),
}


def desired_crd(source: Crd, live: Crd | None, release: ObjectName | None) -> Crd:
    """`release` is the Helm release that is to own the CRD, if any."""
    labels = {key: value or "" for key, value in source.labels.items()}
    annotations = {
        key: value or "" for key, value in source.annotations.items() if key != markers.LAST_APPLIED
    }
    if source.placement in (Placement.CRDS_FOLDER, Placement.HOOK) and markers.refuses_keep(source.manifest):
        # It means nothing there, and would overwrite the keep on a CRD that has just left the templates.
        del annotations[markers.RESOURCE_POLICY]
    if release:
        labels[markers.MANAGED_BY] = "Helm"
        annotations |= {markers.RELEASE_NAME: release.name, markers.RELEASE_NAMESPACE: release.namespace}
    stated = {*labels, *annotations}
    if live:
        _carry_protection(live, labels, annotations, adopted=release is not None)
    metadata = {"name": source.name, "labels": labels, "annotations": annotations}
    metadata["finalizers"] = [f for f in source.metadata.get("finalizers") or () if "apiextensions" not in f]
    manifest = {
        "apiVersion": CRDS.api_version,
        "kind": CRDS.kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": source.spec,
    }
    carried = tuple(key for key in (*labels, *annotations) if key not in stated)
    return _with_conversion(replace(source, manifest=manifest, carried=carried), live)


def _carry_protection(
    live: Crd, labels: dict[str, str], annotations: dict[str, str], *, adopted: bool
) -> None:
    if adopted:
        # Helm writes a template's own policy over the live one, whatever is applied before.
        prevailing = {key: value for key, value in annotations.items() if key == markers.RESOURCE_POLICY}
    else:
        prevailing = {key: live.annotations[key] for key in _HELM_OWNERSHIP if key in live.annotations}
    annotations |= _guards(live.annotations) | prevailing
    labels |= _guards(live.labels)
    if live.labels.get(markers.MANAGED_BY) == "Helm":
        labels[markers.MANAGED_BY] = "Helm"
    live_options = markers.sync_options(live.annotations)
    stated = markers.sync_options(annotations)
    argo_guards = [option for option in _ARGO_GUARDS if option in live_options]
    if argo_guards and set(stated) <= set(live_options):
        annotations[markers.ARGO_SYNC_OPTIONS] = live.annotations[markers.ARGO_SYNC_OPTIONS]
    elif argo_guards:
        # Of two values for one option, the later prevails.
        in_force = (option for option in _ARGO_GUARDS if option in (*argo_guards, *stated))
        annotations[markers.ARGO_SYNC_OPTIONS] = markers.with_sync_options(annotations, *in_force)


def _guards(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if (key, value.lower()) in _GUARDS}


def _with_conversion(desired: Crd, live: Crd | None) -> Crd:
    running = live.conversion_webhook if live else None
    if live and running is not None and not desired.spec.get("conversion") and _injected(live, "strategy"):
        carried = (*desired.carried, "conversion")
        return replace(desired.with_spec(conversion=live.spec["conversion"]), carried=carried)
    if desired.conversion_webhook is None:
        return desired
    stated = desired.conversion_webhook.get("caBundle")
    bundle = stated if is_certificate(stated) else None
    in_use = (running or {}).get("caBundle")
    if live and in_use and (not bundle or has_injected_ca(live)):
        return replace(desired.with_ca_bundle(in_use), carried=(*desired.carried, "caBundle"))
    return desired.with_ca_bundle(bundle)


def has_injected_ca(live: Crd) -> bool:
    return _injected(live, "webhook", "clientConfig", "caBundle")


def _injected(live: Crd, *keys: str) -> bool:
    managers = live.managers_of("conversion", *keys)
    controllers = {name for name in managers - _INSTALLERS if not name.startswith("terraform-provider-")}
    return bool(controllers) or not live.metadata.get("managedFields")


def is_certificate(bundle: object) -> bool:
    """Charts ship placeholders such as `Cg==`, which the server refuses, or accepts and then fails on."""
    try:
        return b"-----BEGIN CERTIFICATE-----" in base64.b64decode(str(bundle))
    except ValueError:
        return False
