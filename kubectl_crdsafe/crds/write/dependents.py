"""Points `ownerReferences` at a version that stays served."""

from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.core.model.steps import SaveBackup
from kubectl_crdsafe.core.read.scan import Scan
from kubectl_crdsafe.core.write.pacing import paced
from kubectl_crdsafe.core.write.run import Run, perform
from kubectl_crdsafe.crds.model.dependents import RepointDependents, names_owner_at
from kubectl_crdsafe.crds.rules.retirement import OWNER_USES_VERSION
from kubectl_crdsafe.crds.write.dry_runs import AdmissionDrops
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, owners_of
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import refusals


@perform.register
def _repoint_all(step: RepointDependents, run: Run) -> None:
    scan = Scan(run.cluster)
    scan.list(step.kinds)
    for kind in step.kinds:
        _address_as_stored(scan, kind)
    due = [found for found in scan.objects.values() if _repointed(step, found.owners) != found.owners]
    if late := [found for found in due if found not in step.dependents]:
        perform(SaveBackup(replace(step, dependents=tuple(late), below=()).scope), run)
    failures = {kind: error.problem for (kind, _), error in scan.failures.items()}
    drops = {kind: AdmissionDrops(kind, run) for kind in {found.resource.qualified_name for found in due}}
    answers = paced(partial(_repoint, run.cluster, step, drops), due, OBJECTS_PER_SECOND)
    failures |= {str(found): failure for found, failure in answers if failure}
    for of_kind in drops.values():
        of_kind.report()
    if not failures:
        return
    problem = f"some ownerReferences still name a {step.crd.kind} at {', '.join(step.retiring)}"
    if not run.policy.allows(OWNER_USES_VERSION, step.target):
        raise ClusterError(
            f"{problem}, so that stays served:{refusals(failures)}",
            f"Have them changed to {step.staying}, then run the same command again. To accept that "
            f"Kubernetes may delete them, add: --allow {OWNER_USES_VERSION.id}:{step.target}",
        )
    run.console.note(f"Warning: {problem}. Have them changed to {step.staying}:{refusals(failures)}")


def _address_as_stored(scan: Scan, kind: str) -> None:
    """A write through another version could drop what that schema lacks."""
    if is_built_in(kind.partition(".")[2]) or len(scan.versions(kind)) < 2:
        return
    crd = scan.cluster.crd(kind)
    if crd and crd.storage_version in crd.served_versions:
        scan.readdress(kind, crd.storage_version)


def _repoint(
    cluster: Cluster, step: RepointDependents, drops: dict[str, AdmissionDrops], found: LiveObject
) -> str:
    """Why it could not be done, if so."""

    def write() -> str:
        if not (live := cluster.get(found.resource, found.name.name, found.name.namespace)):
            return ""
        metadata = {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "ownerReferences": _repointed(step, owners_of(live)),
        }
        send = partial(cluster.patch, found.resource, found.name, Patch.MERGE, {"metadata": metadata})
        dropped = RoundTrip(None, found.resource.version).dropped(live, send(dry_run=True))
        if not (refusal := drops[found.resource.qualified_name].refusal(live, dropped)):
            send()
        return refusal

    try:
        return retry_on_conflict(write, statuses=(404, 409))
    except ApiError as error:
        if error.is_outage:
            raise
        return error.message


def _repointed(step: RepointDependents, owners: list[Json]) -> list[Json]:
    staying = {"apiVersion": f"{step.crd.group}/{step.staying}"}
    return [owner | staying if names_owner_at(owner, step.crd, step.retiring) else owner for owner in owners]
