"""What the server and its controllers put into built-in objects, and a restore must not copy or fight."""

from copy import deepcopy

from kubectl_crdsafe.kube.objects import Json, Resource, annotations_of, dig, labels_of

SERVICE_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount", True)
# They would hold the objects around them to limits that came later, or that are not worked out yet.
CREATED_LAST = ("resourcequotas", "limitranges")
_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_ACCOUNT_UID = "kubernetes.io/service-account.uid"
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_CA_BUNDLES = ("kube-root-ca.crt", "openshift-service-ca.crt")


def is_token(manifest: Json) -> bool:
    return _is(manifest, "Secret") and manifest.get("type") == "kubernetes.io/service-account-token"


def account_of(manifest: Json) -> str:
    """Without its ServiceAccount, a Pod is refused and a token is deleted."""
    if is_token(manifest):
        return annotations_of(manifest).get(_ACCOUNT_NAME, "")
    return (dig(manifest, "spec", "serviceAccountName") or "") if _is(manifest, "Pod") else ""


def is_clusters_own(live: Json) -> bool:
    """Whether the cluster fills it in, so that the saved content is out of date."""
    return is_token(live) or (_is(live, "ConfigMap") and live["metadata"]["name"] in _CA_BUNDLES)


def is_blank_account(live: Json) -> bool:
    """The ServiceAccount that a new namespace gets, before anybody has set anything on it."""
    is_default = _is(live, "ServiceAccount") and live["metadata"]["name"] == "default"
    is_bare = live.keys() == {"apiVersion", "kind", "metadata"}
    return is_default and is_bare and not (labels_of(live) or annotations_of(live))


def for_account(token: Json, account: Json | None) -> Json:
    """A token of an account that was made anew is void. Without it, the token controller issues another."""
    if annotations_of(token).get(_ACCOUNT_UID) == dig(account, "metadata", "uid"):
        return token
    token = deepcopy(token)
    annotations_of(token).pop(_ACCOUNT_UID, None)
    (token.get("data") or {}).pop("token", None)
    return token


def without_generated(manifest: Json) -> Json:
    """Without what the server derives from the uid, or refuses in a new object."""
    if _is(manifest, "Job", "batch/v1") and not dig(manifest, "spec", "manualSelector"):
        manifest = deepcopy(manifest)
        manifest["spec"].pop("selector", None)
        for labels in labels_of(manifest), labels_of(manifest["spec"]["template"]):
            for key in _JOB_LABELS:
                labels.pop(key, None)
    elif _is(manifest, "Pod"):
        manifest = deepcopy(manifest)
        manifest["spec"].pop("ephemeralContainers", None)
    return manifest


def without_allocated(manifest: Json, refusal: str) -> Json | None:
    """A Service without the address or node ports that the server refused. None if that was not it."""
    if not _is(manifest, "Service"):
        return None
    service = deepcopy(manifest)
    spec = service["spec"]
    if "spec.clusterIP" in refusal and spec.get("clusterIP") != "None":
        spec.pop("clusterIP", None)
        spec.pop("clusterIPs", None)
    if "nodeport" in refusal.lower():
        spec.pop("healthCheckNodePort", None)
        for port in spec.get("ports") or ():
            port.pop("nodePort", None)
    return None if service == manifest else service


def _is(manifest: Json, kind: str, api_version: str = "v1") -> bool:
    return (manifest.get("apiVersion"), manifest.get("kind")) == (api_version, kind)
