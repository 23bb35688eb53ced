"""Keeps live objects attached to owners that a restore creates anew.

The garbage collector spares a dependent for as long as its owner's kind is unknown. Once the CRD is back it
would find the old uid gone and delete the dependent, so the reference waits in an annotation meanwhile.
"""

import time
from collections.abc import Callable
from functools import partial

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.clients.owners import OwnerLookup
from kubectl_crdsafe.core.write.pacing import paced
from kubectl_crdsafe.core.write.run import Run, perform, recover
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.features.restore.model.restore import (
    AWAITING_OWNERS,
    AwaitCollector,
    Dependent,
    DependentsStep,
    DetachDependents,
    RelinkDependents,
    with_owners,
)
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.objects import Json, owners_of
from kubectl_crdsafe.words import counted, refusals

# Takes one of a dependent's old references and its namespace, and gives the new reference if there is one.
Resolve = Callable[[Json, str], Json | None]


@perform.register
def _await_collector(step: AwaitCollector, run: Run) -> None:
    time.sleep(step.seconds_left())


@perform.register
def _detach(step: DetachDependents, run: Run) -> None:
    _link_all(step, run.cluster, lambda reference, namespace: None)


@perform.register
def _relink(step: RelinkDependents, run: Run) -> None:
    _link_all(step, run.cluster, OwnerLookup(run.cluster).current)


@recover.register
def _relink_what_came_back(step: RelinkDependents, run: Run) -> None:
    # Without a backup, the failure came before any write.
    if run.backups:
        _relink(step, run)
        run.console.note("Dependents whose owners are back were linked to them all the same.")


def _link_all(step: DependentsStep, cluster: Cluster, resolve: Resolve) -> None:
    answers = paced(partial(_link, cluster, resolve), step.dependents, OBJECTS_PER_SECOND)
    if failures := {str(dependent): failure for dependent, failure in answers if failure}:
        raise ClusterError(
            f"cannot change the owners of {counted(len(failures), 'dependent')}:{refusals(failures)}",
            "Mend the cause, then run the same command again.",
        )


def _link(cluster: Cluster, resolve: Resolve, dependent: Dependent) -> str | None:
    """Why it could not be done, if so."""
    resource, name = dependent.resource, dependent.name

    def link() -> None:
        live = cluster.get(resource, name.name, name.namespace)
        if live and dependent.uid in ("", live["metadata"]["uid"]):
            cluster.patch(resource, name, Patch.MERGE, _linking(dependent, live, resolve))

    try:
        retry_on_conflict(link, statuses=(404, 409))
    except ApiError as error:
        return error.message
    return None


def _linking(dependent: Dependent, live: Json, resolve: Resolve) -> Json:
    resolved = [(old, resolve(old, dependent.name.namespace)) for old in dependent.owners]
    stale, awaited = {old["uid"] for old in dependent.owners}, [old for old, new in resolved if not new]
    others = [reference for reference in owners_of(live) if reference["uid"] not in stale]
    return {
        "metadata": {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "ownerReferences": with_owners(others, [new for _, new in resolved if new]) or None,
            "annotations": {AWAITING_OWNERS: orjson.dumps(awaited).decode() if awaited else None},
        }
    }
