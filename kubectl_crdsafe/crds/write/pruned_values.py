"""Puts pruned values back into a release's own object, and changes no value that it has."""

from kubectl_crdsafe.clients.cluster import Patch
from kubectl_crdsafe.clients.conflicts import retry_on_conflict
from kubectl_crdsafe.core.write.run import Run, perform
from kubectl_crdsafe.crds.decide.pruned_values import absent_values
from kubectl_crdsafe.crds.model.installed import PutValuesBack
from kubectl_crdsafe.kube.paths import ObjectPath


@perform.register
def _put_back(step: PutValuesBack, run: Run) -> None:
    def write() -> None:
        live = run.cluster.get(step.resource, step.name.name, step.name.namespace)
        if live is None or live["metadata"]["uid"] != step.uid:
            return
        if due := {path: value for path, value in absent_values(step.manifest, live) if path in step.paths}:
            due["metadata", "resourceVersion"] = live["metadata"]["resourceVersion"]
            patch = [{"op": "add", "path": _pointer(path), "value": value} for path, value in due.items()]
            # Strict, so that a server with the old schema refuses the values and does not drop them.
            run.cluster.patch(step.resource, step.name, Patch.JSON, patch, manager="helm", strict=True)

    retry_on_conflict(write)


def _pointer(path: ObjectPath) -> str:
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)
