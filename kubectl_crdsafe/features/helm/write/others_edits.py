"""Sets again, in their managers' names, the values that the rollback of an undo had no cause to change."""

from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.core.write.run import Run, perform, recover
from kubectl_crdsafe.crds.write.object_patch import to_values_of
from kubectl_crdsafe.features.helm.model.others_edits import KeepEdits, Overwritten
from kubectl_crdsafe.kube.field_owners import others_values
from kubectl_crdsafe.kube.values import same_json, with_value


@perform.register(KeepEdits)
@recover.register(KeepEdits)
def _keep_edits(step: KeepEdits, run: Run) -> None:
    for each in step.objects:
        managers = (theirs.manager for theirs in others_values(each.live) if theirs.path in each.kept)
        for manager in dict.fromkeys(managers):
            retry_on_conflict(partial(_set_again, run.cluster, each, manager))


def _set_again(cluster: Cluster, each: Overwritten, manager: str) -> None:
    resource, name = each.found.resource, each.found.name
    if (now := cluster.get(resource, name.name, name.namespace)) is None:
        return
    # Their owner may have been quicker. Having one is no sign of that, as `stringData` takes nothing over.
    earlier = {(theirs.manager, theirs.time) for theirs in others_values(each.live) if theirs.time}
    newer = {theirs.path for theirs in others_values(now) if (theirs.manager, theirs.time) not in earlier}
    wanted = now
    for theirs in others_values(each.live, now):
        (place,) = theirs.places
        is_due = theirs.manager == manager and theirs.path in each.kept and place not in newer
        if is_due and len(place) == len(theirs.path):
            wanted = with_value(wanted, place, theirs.value)
    if not same_json(wanted, now):
        cluster.patch(resource, name, Patch.JSON, to_values_of(wanted, now), manager=manager)
