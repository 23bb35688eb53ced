"""Finds out whether a restore can read the objects of a CRD that it is going to replace."""

from collections import deque

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.model.list_failures import is_conversion_failure
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.restore.model.restore import Unlistable
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.schema.normalise import same_spec


def unlistable(cluster: Cluster, saved: Crd, live: Crd) -> Unlistable | None:
    if live.terminating or same_spec(saved, live):
        return None
    if live.readable_version is None:
        return Unlistable(saved, live, f"{live.name} serves no version") if saved.served_versions else None
    versions = [
        v for v in dict.fromkeys((live.readable_version, saved.readable_version)) if v in live.served_versions
    ]
    failures = {version: _failure(cluster, live, str(version)) for version in versions}
    if (error := next(filter(None, failures.values()), None)) is None:
        return None
    stored_as_saved = saved.storage_version in failures and not failures[saved.storage_version]
    return Unlistable(saved, live, error.problem, is_conversion_failure(error), stored_as_saved)


def _failure(cluster: Cluster, crd: Crd, version: str) -> ApiError | None:
    try:
        # To the end, since one object on any page is enough to break a list.
        deque(cluster.list(crd.resource(version), metadata_only=True), maxlen=0)
    except ApiError as error:
        if error.status == 401:
            raise
        return error
    return None
