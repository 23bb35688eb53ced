"""Dry-runs a plan's CRD writes on the server."""

from collections.abc import Iterable

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently
from kubectl_crdsafe.core.model.steps import ApplyCrd, MigrateObjects, Step
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.objects import CRDS, ObjectName


def refusals(cluster: Cluster, steps: Iterable[Step]) -> dict[str, str]:
    """The server's words for each CRD that it would refuse."""
    applies, migrated = [], set()
    for step in steps:
        if isinstance(step, MigrateObjects):
            migrated.add(step.target)
        elif isinstance(step, ApplyCrd) and step.target not in migrated:
            # What follows a migration is refused until that has run, and is a subset of what precedes it.
            applies.append(step)
    answers = concurrently(lambda step: _refusal(cluster, step), applies)
    return {step.target: words for step, words in zip(applies, answers, strict=True) if words}


def _refusal(cluster: Cluster, step: ApplyCrd) -> str | None:
    name, desired, live = ObjectName("", step.target), step.crd, step.live
    try:
        if live and live.conversion_webhook is not None:
            # Until ownership is folded, which is a write, an apply would leave the old webhook behind.
            values = {
                "/spec": desired.spec,
                "/metadata/labels": live.labels | desired.labels,
                "/metadata/annotations": live.annotations | desired.annotations,
            }
            patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
            cluster.patch(CRDS, name, Patch.JSON, patch, dry_run=True)
        else:
            cluster.patch(CRDS, name, Patch.APPLY, desired.manifest, manager=step.manager, dry_run=True)
    except ApiError as error:
        if error.status in (400, 403, 413, 422) or "failed to create typed" in error.message:
            return error.message
        raise
    return None
