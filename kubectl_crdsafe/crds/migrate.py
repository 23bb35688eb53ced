"""Rewrites a CRD's objects at its storage version, and only then trims `status.storedVersions`.

The server takes any trim on trust, and one object left at a removed version breaks every list. So a
second pass takes the objects that changed during the first. Unless the cluster shows that it has one API
server, that pass waits for the others to switch, and takes every object again.
"""

import base64
import hashlib
import time
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch, paced, retry_on_conflict
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.count import count_while_served
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.run import Run, foresee, perform
from kubectl_crdsafe.core.steps import CrdStep, Permission, Scope
from kubectl_crdsafe.crds.managed_fields import relabelled
from kubectl_crdsafe.crds.object_writes import AdmissionDrops, rewritten_as_it_is
from kubectl_crdsafe.crds.old_entries import is_narrower
from kubectl_crdsafe.crds.serving import await_served
from kubectl_crdsafe.errors import ApiError, ClusterError, tolerating
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, LEASES, Json, ObjectName, Resource, dig
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted, refusals

_SWITCH_TIMEOUT = 60
# How long the API server itself gives its peers to notice a change to a CRD.
_PEER_DELAY = 5
_PASSING_CATEGORY = "crdsafe-rereading"


@frozen
class MigrateObjects(CrdStep):
    """Rewrite every object at the storage version, fix `managedFields`, then trim `storedVersions`.

    `crd` is the CRD as earlier steps leave it.
    """

    action = "migrate"
    irreversible = True
    # The versions that a later step removes or stops serving: no `managedFields` entry may still name one.
    retiring: tuple[str, ...] = ()
    rate: float = OBJECTS_PER_SECOND

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return (Deed(Aim.MIGRATE, self.crd.name),)

    def describe(self) -> str:
        return f"rewrite every {self.crd.kind} as {self.crd.storage_version}, then trim storedVersions"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        objects = self.crd.resource(self.crd.storage_version)
        on_objects = (Permission.to(verb, objects) for verb in ("get", "list", "patch"))
        return (*on_objects, _to_patch_status(self.crd))

    @property
    def scope(self) -> Scope:
        return Scope(at_risk=(self.target,))


@perform.register
def _migrate(step: MigrateObjects, run: Run) -> None:
    expected = run.crds.get(step.crd.name, step.crd)
    crd = _as_planned(run.cluster, expected)
    await_storage(crd, run)
    if crd.conversion_webhook is not None:
        _drop_cached_conversions(crd, run)
    _require_rewritable(crd, run.cluster.list(crd.resource(crd.storage_version)), step.rate, run)
    written = _rewrite_all(step, crd, run, skip=set())
    if not _has_one_api_server(run.cluster):
        # A server that had not yet switched may have stored any of them at the old version again.
        time.sleep(_PEER_DELAY)
        written = set()
    _rewrite_all(step, crd, run, skip=written)
    trimmed = _set_stored_versions(run.cluster, crd, [crd.storage_version])
    # A later apply that carries the old webhook settings must still find its plan stale.
    run.crds[crd.name] = trimmed if same_spec(trimmed, expected) else expected
    count_while_served(crd.name, step.retiring, run)


@foresee.register
def _migrated(step: MigrateObjects, cluster: ForeseenCluster) -> ForeseenCluster:
    crd = cluster.crd(step.target) or step.crd
    status = (crd.manifest.get("status") or {}) | {"storedVersions": [crd.storage_version]}
    return cluster.with_object(CRDS, crd.manifest | {"status": status})


@frozen
class FixManagedFields(CrdStep):
    """Fix the entries that writers added during a migration, now that they can add no more."""

    action = "mend-managed-fields"

    def describe(self) -> str:
        return f"fix the managedFields of any {self.crd.kind} that was written meanwhile"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        objects = self.crd.resource(self.crd.storage_version)
        return tuple(Permission.to(verb, objects) for verb in ("get", "list", "patch"))

    @property
    def scope(self) -> Scope:
        return Scope(at_risk=(self.target,))


@perform.register
def _fix_latecomers(step: FixManagedFields, run: Run) -> None:
    crd = step.crd
    if not _has_one_api_server(run.cluster):
        # Another server may still be taking writes at the old version.
        time.sleep(_PEER_DELAY)
    resource, staying = crd.resource(crd.storage_version), _staying(crd)

    def due() -> Iterator[Json]:
        listed = run.cluster.list(resource, metadata_only=True)
        return (item for item in listed if _fixing(item, resource, staying))

    try:
        objects = run.cluster.get_each(resource, map(ObjectName.of, due()))
        _require_rewritable(crd, objects, OBJECTS_PER_SECOND, run)
        answers = paced(partial(_rewrite, run.cluster, resource, staying), due(), OBJECTS_PER_SECOND)
        if failures := {str(ObjectName.of(i)): a.message for i, a in answers if isinstance(a, ApiError)}:
            raise ClusterError(
                f"server-side apply will fail on {counted(len(failures), 'object')} of {crd.name}, "
                f"whose managedFields could not be fixed:{refusals(failures)}"
            )
    except ClusterError as error:
        # The CRD is final by now, so the same command would find nothing to do.
        migrate = run.suggest("crdsafe", "migrate", crd.name)
        error.next_step = f"Fix what keeps the objects from being read or written, then run: {migrate}"
        raise


@frozen
class WidenStoredVersions(CrdStep):
    """List every version in `storedVersions`, so that none can be removed until a migration has finished."""

    action = "widen-stored-versions"

    def describe(self) -> str:
        return f"list every version of {self.crd.name} in storedVersions"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (_to_patch_status(self.crd),)

    @property
    def scope(self) -> Scope:
        return Scope(at_any_version=(self.target,))


@perform.register
def _widen(step: WidenStoredVersions, run: Run) -> None:
    _set_stored_versions(run.cluster, _as_planned(run.cluster, step.crd), list(step.crd.versions))


def _to_patch_status(crd: Crd) -> Permission:
    return Permission("patch", CRDS.group, f"{CRDS.plural}/status", name=crd.name)


def _staying(crd: Crd, but: Collection[str] = ()) -> set[str]:
    """The versions that `managedFields` may go on naming. The rewrite itself may add a default."""
    roomy = (name for name in crd.served_versions if not is_narrower(crd, name, crd.storage_version))
    return {f"{crd.group}/{version}" for version in roomy if version not in but}


def _as_planned(cluster: Cluster, expected: Crd) -> Crd:
    """The live CRD. A controller may have filled in its conversion webhook since the plan was made."""
    live = cluster.crd(expected.name)
    if live is None or live.terminating or expected.metadata.get("uid") not in (None, live.metadata["uid"]):
        raise _changed(expected)
    if not same_spec(live.with_spec(conversion=None), expected.with_spec(conversion=None)):
        raise _changed(expected)
    if live.storage_version not in live.served_versions:
        raise ClusterError(
            f"cannot migrate {live.name}: writing through another version than {live.storage_version}, "
            "which is not served, could drop values",
            f"Set `served: true` on {live.storage_version}, then run the same command again.",
        )
    return live


def _changed(crd: Crd) -> ClusterError:
    problem = f"{crd.name} was changed by someone else meanwhile, so storedVersions was not trimmed"
    return ClusterError(problem, "Run the command again to plan against what is there now.")


def await_storage(crd: Crd, run: Run) -> None:
    run.wait(partial(_switch_pending, run.cluster, crd), _SWITCH_TIMEOUT, "Run the same command again.")


def _switch_pending(cluster: Cluster, crd: Crd) -> str | None:
    """Writes go on being stored at the old version for a moment. Discovery tells when that is over."""
    stored_as, seen_at = f"{crd.group}/{crd.storage_version}", f"{crd.group}/{crd.readable_version}"
    wanted = base64.b64encode(hashlib.sha256(f"{stored_as}/{crd.kind}".encode()).digest()[:8]).decode()
    listed = []
    with tolerating(404):
        listed = cluster.request("GET", f"/apis/{seen_at}", doing=f"discover {seen_at}")["resources"]
    switched = any(resource.get("storageVersionHash") == wanted for resource in listed)
    return None if switched else f"the server to store {crd.name} as {crd.storage_version}"


def _has_one_api_server(cluster: Cluster) -> bool:
    label = "apiserver.kubernetes.io/identity=kube-apiserver"
    try:
        return len(list(cluster.list(LEASES, "kube-system", labels=label, metadata_only=True))) == 1
    except ApiError:
        return False


def _drop_cached_conversions(crd: Crd, run: Run) -> None:
    """A patch starts from the server's cached copy, which an earlier, faulty webhook may have converted.

    Every API server drops its cache when the accepted names change, and Kubernetes itself changes them back.
    That restarts every watch on the kind.
    """

    def pending() -> str | None:
        live = run.cluster.crd(crd.name)
        categories = dig(live and live.manifest, "status", "acceptedNames", "categories") or []
        return f"the server to read {crd.name} afresh" if _PASSING_CATEGORY in categories else None

    categories = [*crd.spec["names"].get("categories", ()), _PASSING_CATEGORY]
    status = {"acceptedNames": {"categories": categories}}
    patch = {"metadata": {"uid": crd.metadata["uid"]}, "status": status}
    run.cluster.patch(CRDS, ObjectName("", crd.name), Patch.MERGE, patch, subresource="status")
    run.wait(pending, _SWITCH_TIMEOUT, "Run the same command again.")
    if not _has_one_api_server(run.cluster):
        time.sleep(_PEER_DELAY)
    await_served([crd.name], run)


def _require_rewritable(crd: Crd, objects: Iterable[Json], rate: float, run: Run) -> None:
    """The plan could not know what the CRD and the webhooks that this run has brought make of the objects."""
    resource, trip = crd.resource(crd.storage_version), RoundTrip(crd, crd.storage_version)
    drops = AdmissionDrops(crd.name, run)

    def refusal(listed: Json) -> str:
        try:
            return drops.refusal(*rewritten_as_it_is(run.cluster, resource, listed, trip.dropped))
        except ApiError as error:
            if error.is_outage:
                raise
            is_outdated = error.status == 409 or is_gone(error, resource, ObjectName.of(listed))
            return "" if is_outdated else error.message

    if failures := {str(ObjectName.of(item)): why for item, why in paced(refusal, objects, rate) if why}:
        raise ClusterError(
            f"{counted(len(failures), 'object')} of {crd.name} cannot be rewritten, "
            f"so the migration did not start:{refusals(failures)}",
            "Correct or delete them, then run the same command again.",
        )
    drops.report()


def _rewrite_all(step: MigrateObjects, crd: Crd, run: Run, skip: set[str]) -> set[str]:
    """Rewrite each object whose resourceVersion is not in `skip`. Returns those that it left them at."""
    resource = crd.resource(crd.storage_version)
    staying = _staying(crd, but=step.retiring)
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
            "Correct or delete them, then run the same command again.",
        )
    return written


def _rewrite(cluster: Cluster, resource: Resource, staying: set[str], item: Json) -> Json | ApiError | None:
    """The object as it was left, or why it could not be written; None if it is gone."""
    name = ObjectName.of(item)
    known: Json | None = item

    def rewrite() -> Json | None:
        nonlocal known
        # After a conflict it is read again, since a write that leaves a bad entry erases them all.
        before, known = known or cluster.get(resource, name.name, name.namespace), None
        if before is None:
            return None
        # Even an empty patch makes the server store the object afresh, and it conflicts with no edit.
        written = cluster.patch(resource, name, Patch.MERGE, _fixing(before, resource, staying))
        if _entries(before) and not _entries(written):
            # A conversion webhook has returned a value that an entry's version has no place for.
            owners = {"managedFields": relabelled(_entries(before), resource.api_version, ())}
            metadata = {"uid": before["metadata"]["uid"], **owners}
            written = cluster.patch(resource, name, Patch.MERGE, {"metadata": metadata})
        if _fixing(written, resource, staying):
            known = written
            raise ApiError(f"rewrite {name}", 409, "Conflict", "it keeps changing")
        return written

    try:
        return retry_on_conflict(rewrite)
    except ApiError as error:
        if error.is_outage:
            raise
        return None if is_gone(error, resource, name) else error


def is_gone(error: ApiError, resource: Resource, name: ObjectName) -> bool:
    """A version that is not served yet, and a namespace that was forced away, give a 404 too."""
    return error.status == 404 and error.message == f'{resource.qualified_name} "{name.name}" not found'


def _entries(item: Json) -> list[Json]:
    return dig(item, "metadata", "managedFields") or []


def _fixing(item: Json, resource: Resource, staying: set[str]) -> Json:
    entries = _entries(item)
    fixed = relabelled(entries, resource.api_version, staying)
    if fixed == entries:
        return {}
    return {"metadata": {"resourceVersion": item["metadata"]["resourceVersion"], "managedFields": fixed}}


def _set_stored_versions(cluster: Cluster, crd: Crd, versions: list[str]) -> Crd:
    def write() -> Crd:
        live = cluster.crd(crd.name)
        # The generation also shows a storage version that was changed and changed back.
        if live is None or any(live.metadata[key] != crd.metadata[key] for key in ("uid", "generation")):
            raise _changed(crd)
        metadata = {"resourceVersion": live.metadata["resourceVersion"]}
        patch = {"metadata": metadata, "status": {"storedVersions": versions}}
        return Crd(cluster.patch(CRDS, ObjectName("", crd.name), Patch.MERGE, patch, subresource="status"))

    return retry_on_conflict(write)
