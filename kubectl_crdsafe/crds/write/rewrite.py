"""Writes what a `--rewrite` makes of each object that the coming CRD would hurt."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.core.model.pace import OBJECTS_PER_SECOND
from kubectl_crdsafe.core.write.pacing import paced
from kubectl_crdsafe.core.write.run import Run, perform
from kubectl_crdsafe.crds.model.rewrite import ON_BEHALF_OF, RewriteObjects
from kubectl_crdsafe.crds.write.managed_fields import handed_over
from kubectl_crdsafe.crds.write.migrate import is_gone
from kubectl_crdsafe.crds.write.object_patch import setting, unless_changed
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.kube.markers import OWN_MANAGER
from kubectl_crdsafe.kube.objects import Json, ObjectName, dig
from kubectl_crdsafe.words import counted, refusals

# A pass must find nothing to do, since others may go on writing the old shape.
_PASSES = 5
# Another API server may take a moment to learn the wider schema.
_PAUSE = 1


@perform.register
def _rewrite_all(step: RewriteObjects, run: Run) -> None:
    written = 0
    for _ in range(_PASSES):
        due = (item for item in run.cluster.list(step.resource) if step.rewrite(item) or _is_on_loan(item))
        left: dict[str, str] = {}
        for item, failure in paced(partial(_rewrite, run.cluster, step), due, OBJECTS_PER_SECOND):
            left[str(ObjectName.of(item))] = failure
            written += not failure
            run.console.progress(f"Rewriting {step.target}: {written:,} objects")
        if not left:
            return
        time.sleep(_PAUSE if any(left.values()) else 0)
    reasons = {name: why or "something keeps writing its old shape" for name, why in left.items()}
    raise ClusterError(
        f"{counted(len(left), 'object')} of {step.target} could not be rewritten:{refusals(reasons)}",
        "The CRD holds both shapes for now. Mend the cause, then run the same command again.",
    )


def _rewrite(cluster: Cluster, step: RewriteObjects, listed: Json) -> str:
    """Why it could not be done, if so."""
    resource, name = step.resource, ObjectName.of(listed)
    known = [listed]

    def write() -> str:
        if (live := known.pop() if known else cluster.get(resource, name.name, name.namespace)) is None:
            return ""
        if found := step.rewrite(live):
            if found.fault:
                return f"the program {found.fault}"
            patch, manager = _patch(live, found.manifest), _manager(live, found.manifest)
            live = cluster.patch(resource, name, Patch.JSON, patch, manager=manager, strict=True)
        if _is_on_loan(live):
            entries = handed_over(live["metadata"]["managedFields"], ON_BEHALF_OF)
            metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}
            cluster.patch(resource, name, Patch.MERGE, {"metadata": metadata})
        return ""

    try:
        return retry_on_conflict(write)
    except ApiError as error:
        if error.is_outage:
            raise
        return "" if is_gone(error, resource, name) else error.message


def _patch(live: Json, wanted: Json) -> list[Json]:
    content = (setting("", key, wanted, live) for key in {**live, **wanted} if key != "metadata")
    marks = (
        setting("/metadata", key, wanted["metadata"], live["metadata"]) for key in ("labels", "annotations")
    )
    return [unless_changed(live), *(operation for part in (*content, *marks) for operation in part)]


def _manager(live: Json, wanted: Json) -> str:
    """Whoever alone owned the old values gets the new ones, or their next apply would meet a conflict."""
    replaced = list(_replaced(live, wanted))
    owners = {
        (entry["manager"], entry["operation"])
        for entry in live["metadata"].get("managedFields") or ()
        if any(dig(entry, "fieldsV1", *path) is not None for path in replaced)
    }
    if len(owners) != 1:
        return OWN_MANAGER
    manager, operation = owners.pop()
    return str(ON_BEHALF_OF + manager if operation == "Apply" else manager)


def _replaced(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from _replaced(value, new.get(key), (*path, f"f:{key}"))
    elif old != new:
        yield path


def _is_on_loan(manifest: Json) -> bool:
    entries = manifest["metadata"].get("managedFields") or ()
    return any(entry.get("manager", "").startswith(ON_BEHALF_OF) for entry in entries)
