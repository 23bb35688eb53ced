"""Writes the guard's two objects, and sees that the server acts on them."""

from kubectl_crdsafe.clients.cluster import Cluster, Patch, path_of
from kubectl_crdsafe.core.write.run import Run, perform
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.protect.model.guard import AwaitGuard, PutGuardPart, RemoveGuardPart
from kubectl_crdsafe.kube.admission_guard import GUARD_NAME, is_guards_refusal
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, annotations_of, dig

_NAME = ObjectName("", GUARD_NAME)
_LOADING_TIME = 30


@perform.register
def _put(step: PutGuardPart, run: Run) -> None:
    try:
        if step.live:
            run.cluster.patch(step.resource, _NAME, Patch.JSON, _replacing(step.live, step.manifest))
        else:
            run.cluster.create(step.resource, step.manifest)
    except ApiError as error:
        # After a lost reply, the conflict is with this very write.
        landed = error.resent and run.cluster.get(step.resource, GUARD_NAME)
        if dig(landed, "spec") != step.manifest["spec"]:
            raise


def _replacing(live: Json, manifest: Json) -> list[Json]:
    """An apply would keep what others have added to the spec."""
    return [
        *(
            {"op": "test", "path": f"/metadata/{k}", "value": live["metadata"][k]}
            for k in ("uid", "generation")
        ),
        {
            "op": "add",
            "path": "/metadata/annotations",
            "value": annotations_of(live) | annotations_of(manifest),
        },
        {"op": "add", "path": "/spec", "value": manifest["spec"]},
    ]


@perform.register
def _remove(step: RemoveGuardPart, run: Run) -> None:
    run.cluster.delete(step.resource, _NAME, step.live["metadata"]["uid"])


@perform.register
def await_guard(step: AwaitGuard, run: Run) -> None:
    def pending() -> str | None:
        for name, to_refuse in step.trials:
            if _is_refused(run.cluster, name) != to_refuse:
                return f"the guard to {'refuse' if to_refuse else 'pass'} a dry-run deletion of {name}"
        return None

    advice = "Check that the API server runs the admission plugin ValidatingAdmissionPolicy, and try again."
    run.wait(pending, _LOADING_TIME, advice)


def _is_refused(cluster: Cluster, name: str) -> bool:
    try:
        # In both places: the server reads the query only if there is no body.
        cluster.request(
            "DELETE",
            path_of(CRDS, name=name),
            doing=f"try a dry-run deletion of {name}",
            query={"dryRun": "All"},
            body={"dryRun": ["All"]},
        )
    except ApiError as error:
        if error.is_outage or error.status == 404:
            raise
        return is_guards_refusal(error.message)
    return False
