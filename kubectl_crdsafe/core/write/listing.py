"""Whether a kind still lists after a write to its CRD, and whether that write is to blame if not.

No read shows which version an object is stored at, and `status.storedVersions` can be wrong. So only a list
that decodes every object proves that a removed version, or a changed conversion, was not needed.
"""

from dataclasses import dataclass

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.model.list_failures import is_conversion_failure, missing_version
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.schema.normalise import normalise_spec


@dataclass(frozen=True)
class CrdWrite:
    crd: Crd
    manager: str
    # None where the write creates the CRD.
    previous: Crd | None
    listed_before: bool
    webhook_may_be_down: bool

    def is_to_blame_for(self, failure: ApiError) -> bool:
        if self.previous is None or failure.status == 403:
            return False
        if is_conversion_failure(failure) and self.webhook_may_be_down:
            return False
        return self.listed_before or missing_version(failure.message) in self.previous.versions


def may_break_lists(previous: Crd | None, crd: Crd) -> bool:
    """A new CRD may too: it inherits the objects that outlived a forced deletion."""
    if previous is None or previous.versions.keys() - crd.versions.keys():
        return True
    was, now = (normalise_spec(side.spec).get("conversion") for side in (previous, crd))
    return bool(was != now)


def list_failure(cluster: Cluster, crd: Crd) -> ApiError | None:
    if crd.readable_version is None:
        return None
    failure = None
    # Retries keep a broken CRD in place for seconds, so a fault that will not pass gets none.
    for retry in False, True:
        try:
            for _ in cluster.list(crd.resource(crd.readable_version), metadata_only=True, retry=retry):
                pass
        except ApiError as error:
            failure = error
            if error.status == 403 or missing_version(error.message):
                break
        else:
            return None
    return failure
