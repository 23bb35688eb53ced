"""A CRD that is too large for a deployer to apply client-side."""

import orjson

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.kube.crd import Crd

_ANNOTATIONS_LIMIT = 256 << 10
ARGO_SERVER_SIDE = "Add under spec.syncPolicy: `syncOptions: [ServerSideApply=true]`"

TOO_LARGE = rule(
    "too-large-to-apply",
    Severity.BLOCK,
    "Argo CD or `kubectl_manifest` would fail to apply the CRD client-side",
    "It keeps a copy of the manifest in an annotation, and the server takes 256 KiB of annotations at most.",
)


def too_large(crd: Crd, remedy: str) -> Finding | None:
    """For a client-side apply."""
    copy = orjson.dumps(crd.manifest)
    # Go writes each of these as a six-byte escape.
    size = len(copy) + 5 * sum(map(copy.count, b"<>&")) + len(orjson.dumps(crd.annotations))
    if size <= _ANNOTATIONS_LIMIT:
        return None
    message = f"it takes {size >> 10} KiB, so the sync would fail with `metadata.annotations: Too long`"
    return Finding(TOO_LARGE, Severity.BLOCK, crd.name, message, remedy)
