"""What a command deleted, and is still there when it ends.

The server accepts a deletion long before it is over. A namespace takes seconds at best, and as long as its
pods do, so being there is no fault. Only a sign that something holds it is.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Leftover, Outcome
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.kube.live_object import NAMESPACE_CLEANUP, LiveObject
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName, Resource, dig
from kubectl_crdsafe.kube.release import owning_release

# In seconds. Kubernetes starts on a namespace after five, and a live controller needs a moment too.
_PATIENCE = 10


def with_leftovers(outcome: Outcome, invocation: Invocation, run: Run) -> Outcome:
    plan = outcome.plan
    begun = plan.steps[: outcome.done + (outcome.unfinished if outcome.error else 0)]
    if not any(step.deletes for step in begun):
        return outcome
    doomed = [ObjectName("", entry.name) for entry in plan.crds if entry.action is Action.DELETE]
    scope = Scope.of([plan.leads_to, run.saved.scope if run.saved else Scope()])
    there: dict[LiveObject, Json] = {}

    def pending() -> str | None:
        nonlocal there
        there = _present(run.cluster, there) if any(map(_is_awaited, there)) else there
        return next((f"{found} to go" for found in there if _is_awaited(found)), None)

    # The work is over, so neither giving up nor Ctrl-C fails the command.
    with suppress(ClusterError, KeyboardInterrupt):
        there = _present(run.cluster, [*_slow_to_go(scope), *(LiveObject.named(CRDS, n) for n in doomed)])
        run.wait(pending, 0 if outcome.error else _PATIENCE, "")
    going = {found: manifest for found, manifest in there.items() if found.deleting}
    holders = _holders(going)
    tops = sorted((found for found in going if not any(_holds(top, found) for top in holders)), key=str)
    return replace(
        outcome,
        leftovers=tuple(Leftover(str(top), tuple(_held_by(top, going[top], there))) for top in tops),
        undeleted_crds=frozenset(found.name.name for found in there if found.is_crd),
        next_command=_unstick(tops, invocation) if tops else outcome.next_command,
    )


def _slow_to_go(scope: Scope) -> Iterator[LiveObject]:
    for deletion in scope.deletions:
        reached = {*deletion.objects, *deletion.going}
        # A namespace or a CRD also waits for what was being deleted before the command.
        reached.update(found for holder in _holders(reached) for found in deletion.graph.contents(holder))
        yield from (f for f in reached if f.metadata.get("finalizers") or f.is_namespace or f.is_crd)


def _present(cluster: Cluster, objects: Iterable[LiveObject]) -> dict[LiveObject, Json]:
    """As they are now. A namesake that has been created since is another object."""
    uids: defaultdict[Resource, dict[ObjectName, str]] = defaultdict(dict)
    for found in objects:
        uids[found.resource][found.name] = uids[found.resource].get(found.name) or found.uid
    present = {}
    for resource, wanted in uids.items():
        with suppress(ClusterError):
            for manifest in cluster.get_each(resource, wanted):
                if wanted[(found := LiveObject.of(resource, manifest)).name] in ("", found.uid):
                    present[found] = manifest if found.is_namespace else {}
    return present


def _is_awaited(found: LiveObject) -> bool:
    """Only where waiting tells a deletion that is held from one that takes its time."""
    return found.deleting and (found.is_namespace or bool(found.add_on_finalizers))


def _holders(objects: Iterable[LiveObject]) -> list[LiveObject]:
    return [found for found in objects if found.is_namespace or found.is_crd]


def _holds(holder: LiveObject, found: LiveObject) -> bool:
    if holder.is_crd:
        return found.resource.qualified_name == holder.name.name
    return holder.is_namespace and found.name.namespace == holder.name.name


def _held_by(top: LiveObject, manifest: Json, there: Collection[LiveObject]) -> Iterator[str]:
    yield from top.add_on_finalizers
    for found in sorted((f for f in (there if _holders([top]) else ()) if _holds(top, f)), key=str):
        # Kubernetes has not come to one that is not being deleted, so its controller has had no chance.
        yield from (f"{name} on {found.type_and_name}" for name in found.add_on_finalizers if found.deleting)
    conditions = (c for c in dig(manifest, "status", "conditions") or () if c.get("status") == "True")
    yield from (c.get("message") or c["type"] for c in conditions if c["type"].endswith("Failure"))
    yield from (name for name in dig(manifest, "spec", "finalizers") or () if name != NAMESPACE_CLEANUP)


def _unstick(left: Iterable[LiveObject], invocation: Invocation) -> str:
    owner, *others = {owning_release({"metadata": found.metadata}) for found in left}
    scope = ("--release", owner.name, "-n", owner.namespace) if owner and not others else ("-A", "--dry-run")
    return invocation.command("unstick", *scope)
