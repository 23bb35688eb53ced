"""Rewrites a CRD's objects at its storage version, and only then trims `status.storedVersions`.

The server takes any trim on trust, and one object left at a removed version breaks every list.
"""

import base64
import hashlib
import time
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.execute.managed_fields import relabelled
from kubectl_crdsafe.execute.pacing import paced
from kubectl_crdsafe.execute.run import Run, perform
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName, Resource, dig
from kubectl_crdsafe.model.steps import MigrateObjects
from kubectl_crdsafe.model.words import counted, refusals
from kubectl_crdsafe.schema.normalise import same_spec

_LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease", True)
_ATTEMPTS = 20
_SWITCH_TIMEOUT = 60
# How long the API server itself gives its peers to notice a change to a CRD.
_PEER_DELAY = 5


@perform.register
def _migrate(step: MigrateObjects, run: Run) -> None:
    expected = run.crds.get(step.crd.name, step.crd)
    crd = _as_planned(run.cluster, expected)
    run.wait(partial(_switch_pending, run.cluster, crd), _SWITCH_TIMEOUT, "Run the same command again.")
    written = _rewrite_all(step, crd, run, skip=set())
    if not _has_one_api_server(run.cluster):
        # A server that had not yet switched may have stored any of them at the old version again.
        time.sleep(_PEER_DELAY)
        written = set()
    _rewrite_all(step, crd, run, skip=written)
    trimmed = _trim(run.cluster, crd)
    # A later apply that carries the old webhook settings must still find its plan stale.
    run.crds[crd.name] = trimmed if same_spec(trimmed, expected) else expected


def _as_planned(cluster: Cluster, expected: Crd) -> Crd:
    """The live CRD. A controller may have filled in its conversion webhook since the plan was made."""
    live = cluster.crd(expected.name)
    if live is None or live.terminating or expected.metadata.get("uid") not in (None, live.metadata["uid"]):
        raise _changed(expected)
    if not same_spec(_without_conversion(live), _without_conversion(expected)):
        raise _changed(expected)
    if live.storage_version not in live.served_versions:
        raise ClusterError(
            f"cannot migrate {live.name}: writing through another version than {live.storage_version}, "
            "which is not served, could drop values",
            f"Set `served: true` on {live.storage_version}, then run the same command again.",
        )
    return live


def _without_conversion(crd: Crd) -> Crd:
    return Crd(
        {**crd.manifest, "spec": {key: value for key, value in crd.spec.items() if key != "conversion"}}
    )


def _changed(crd: Crd) -> ClusterError:
    return ClusterError(
        f"{crd.name} was changed by someone else meanwhile, so storedVersions was not trimmed",
        "Run the command again to plan against what is there now.",
    )


def _switch_pending(cluster: Cluster, crd: Crd) -> str | None:
    """Writes go on being stored at the old version for a moment. Discovery tells when that is over."""
    stored_as = f"{crd.group}/{crd.storage_version}"
    wanted = base64.b64encode(hashlib.sha256(f"{stored_as}/{crd.kind}".encode()).digest()[:8]).decode()
    try:
        listed = cluster.request("GET", f"/apis/{stored_as}", doing=f"discover {stored_as}")["resources"]
    except ApiError as error:
        if error.status != 404:
            raise
        listed = []
    switched = any(resource.get("storageVersionHash") == wanted for resource in listed)
    return None if switched else f"the server to store {crd.name} as {crd.storage_version}"


def _has_one_api_server(cluster: Cluster) -> bool:
    label = "apiserver.kubernetes.io/identity=kube-apiserver"
    try:
        return len(list(cluster.list(_LEASES, "kube-system", labels=label, metadata_only=True))) == 1
    except ApiError:
        return False


def _rewrite_all(step: MigrateObjects, crd: Crd, run: Run, skip: set[str]) -> set[str]:
    """Rewrite each object whose resourceVersion is not in `skip`. Returns those that it left them at."""
    resource = crd.resource(crd.storage_version)
    staying = {f"{crd.group}/{version}" for version in crd.served_versions if version not in step.retiring}
    listed = run.cluster.list(resource, metadata_only=True)
    due = (item for item in listed if item["metadata"]["resourceVersion"] not in skip)
    written, failures = set(), {}
    for item, answer in paced(partial(_rewrite, run.cluster, resource, staying), due, step.rate):
        if isinstance(answer, ApiError):
            failures[str(ObjectName.of(item))] = answer.message
        elif answer:
            written.add(answer["metadata"]["resourceVersion"])
        run.console.progress(f"Migrating {crd.name}: {len(written):,} rewritten")
    if failures:
        raise ClusterError(
            f"{counted(len(failures), 'object')} of {crd.name} could not be rewritten, "
            f"so storedVersions was not trimmed:{refusals(failures)}",
            "Mend or delete them, then run the same command again.",
        )
    return written


def _rewrite(cluster: Cluster, resource: Resource, staying: set[str], item: Json) -> Json | ApiError | None:
    """The object as it was left, or why it could not be written; None if it is gone."""
    name, patch = ObjectName.of(item), _mending(item, resource, staying)
    for _ in range(_ATTEMPTS):
        try:
            # Even an empty patch makes the server store the object afresh, and it conflicts with no edit.
            item = cluster.patch(resource, name, Patch.MERGE, patch)
        except ApiError as error:
            # A version that is not served yet, and a namespace that was forced away, give a 404 too.
            if error.status == 404 and error.message == f'{resource.qualified_name} "{name.name}" not found':
                return None
            if error.is_outage:
                raise
            if error.status != 409:
                return error
            patch = {}
        else:
            if not (patch := _mending(item, resource, staying)):
                return item
    return ApiError(f"rewrite {name}", 409, "Conflict", "it keeps changing")


def _mending(item: Json, resource: Resource, staying: set[str]) -> Json:
    entries = dig(item, "metadata", "managedFields") or []
    mended = relabelled(entries, resource.api_version, staying)
    if mended == entries:
        return {}
    return {"metadata": {"resourceVersion": item["metadata"]["resourceVersion"], "managedFields": mended}}


def _trim(cluster: Cluster, crd: Crd) -> Crd:
    for _ in range(_ATTEMPTS):
        live = cluster.crd(crd.name)
        # The generation also shows a storage version that was changed and changed back.
        if live is None or any(live.metadata[key] != crd.metadata[key] for key in ("uid", "generation")):
            break
        patch = {
            "metadata": {"resourceVersion": live.metadata["resourceVersion"]},
            "status": {"storedVersions": [crd.storage_version]},
        }
        try:
            return Crd(
                cluster.patch(CRDS, ObjectName("", crd.name), Patch.MERGE, patch, subresource="status")
            )
        except ApiError as error:
            if error.status != 409:
                raise
    raise _changed(crd)
