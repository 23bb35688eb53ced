"""Keeps live objects, of any kind, attached to owners that a restore creates anew.

The garbage collector spares a dependent for as long as its owner's kind is unknown. Once the CRD is back it
would find the old uid gone and delete the dependent, so the reference waits in an annotation meanwhile.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, concurrently, paced
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.core.listing import Scan, is_conversion_failure
from kubectl_crdsafe.core.owners import OwnerLookup, patch_owners
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.core.steps import CrdStep, Permission, Scope, Step
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.features.restore.saved import Dependent, SavedObject, lacks_owner, owner_key, with_owners
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.live_object import LiveObject, epoch
from kubectl_crdsafe.kube.markers import AWAITING_OWNERS
from kubectl_crdsafe.kube.objects import Json, ObjectName, annotations_of, dig, owners_of
from kubectl_crdsafe.words import counted, refusals, some_of

# The garbage collector reads discovery every 30 seconds.
_COLLECTOR_LEARNS = 35
_NOT_SEARCHED = "not searched for dependents, which the garbage collector may delete"
# Takes one of a dependent's old references and its namespace, and gives the new reference if there is one.
Resolve = Callable[[Json, str], Json | None]


@frozen
class DependentsStep(Step):
    target = "dependents"
    dependents: tuple[Dependent, ...]

    @property
    def permissions(self) -> tuple[Permission, ...]:
        places = {(dependent.resource, dependent.name.namespace) for dependent in self.dependents}
        return tuple(Permission.to(verb, *place) for place in places for verb in ("get", "patch"))

    @property
    def scope(self) -> Scope:
        existing = (LiveObject.named(d.resource, d.name, d.uid) for d in self.dependents if d.uid)
        return Scope(patched=tuple(existing))


@frozen
class DetachDependents(DependentsStep):
    """Put stale owner references aside, before the garbage collector can look their owners up."""

    action = "detach-dependents"

    def describe(self) -> str:
        return f"shield {counted(len(self.dependents), 'dependent')} from the garbage collector"


@perform.register
def _detach(step: DetachDependents, run: Run) -> None:
    _link_all(step, run.cluster, lambda reference, namespace: None)


@frozen
class RelinkDependents(DependentsStep):
    action = "relink-dependents"

    @property
    def deeds(self) -> tuple[Deed, ...]:
        return tuple(
            Deed(Aim.RELINK, f"{each.resource.qualified_name}/{each.name}") for each in self.dependents
        )

    def describe(self) -> str:
        return f"re-link {counted(len(self.dependents), 'dependent')}: {some_of(self.dependents)}"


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
    def link(each: Dependent) -> str:
        found = LiveObject.named(each.resource, each.name, each.uid)
        return patch_owners(cluster, found, partial(_linking, each, resolve))

    answers = paced(link, step.dependents, OBJECTS_PER_SECOND)
    if failures := {str(dependent): failure for dependent, failure in answers if failure}:
        raise ClusterError(
            f"cannot change the owners of {counted(len(failures), 'dependent')}:{refusals(failures)}",
            "Fix the cause, then run the same command again.",
        )


def _linking(dependent: Dependent, resolve: Resolve, live: Json) -> Json:
    resolved = [(old, resolve(old, dependent.name.namespace)) for old in dependent.owners]
    stale, awaited = {old["uid"] for old in dependent.owners}, [old for old, new in resolved if not new]
    others = [reference for reference in owners_of(live) if reference["uid"] not in stale]
    return {
        "ownerReferences": with_owners(others, [new for _, new in resolved if new]) or None,
        "annotations": {AWAITING_OWNERS: orjson.dumps(awaited).decode() if awaited else None},
    }


@frozen
class AwaitCollector(CrdStep):
    """Until it reads discovery again, it looks for owners in the old scope, and deletes their dependents."""

    action = "await-collector"
    may_edit = False
    permissions = ()

    def describe(self) -> str:
        return f"wait for the garbage collector to learn the new scope of {self.crd.name}"

    def seconds_left(self) -> float:
        age = time.time() - epoch(self.crd.metadata["creationTimestamp"])
        return _COLLECTOR_LEARNS - min(max(age, 0), _COLLECTOR_LEARNS)


@perform.register
def _await_collector(step: AwaitCollector, run: Run) -> None:
    time.sleep(step.seconds_left())


def find_dependents(
    cluster: Cluster, objects: Sequence[SavedObject], policy: Policy
) -> tuple[list[Dependent], list[Unchecked]]:
    owners = _RenewedOwners(objects)
    if not owners:
        return [], []
    scan = Scan(cluster, as_stored=True, wanted=owners.dependent)

    def search(kind: str) -> Unchecked | None:
        try:
            scan.list([kind])
            failure = scan.failures.get((kind, "")) or scan.gone.get((kind, ""))
        except ClusterError as error:
            failure = error
        if failure and not (_will_last(failure) or policy.excludes(kind)):
            raise ClusterError(
                f"cannot search {kind} for dependents, so nothing was changed: {failure.problem}",
                "Run the same command again once they can be listed. To go on, although the garbage "
                f"collector may then delete some of them: --exclude {kind}",
            ) from failure
        return Unchecked(kind, f"{_NOT_SEARCHED}: {failure.problem}") if failure else None

    # The objects of a CRD that is being deleted cannot be patched, and go anyway.
    kinds = [kind for kind in scan.kinds() if "patch" in scan.versions(kind)[0].verbs]
    unchecked = list(filter(None, concurrently(search, kinds)))
    unchecked += [Unchecked(api, f"{_NOT_SEARCHED}: its server is down") for api in scan.discovery.stale]
    return sorted(filter(None, map(owners.dependent, scan.objects.values())), key=str), unchecked


class _RenewedOwners:
    def __init__(self, objects: Sequence[SavedObject]) -> None:
        renewed = (saved for saved in objects if saved.exists_afterwards and saved.live_uid != saved.uid)
        self._live_uids = {
            (s.name.namespace, s.kind.resource.group, s.kind.resource.kind, s.name.name): s.live_uid
            for s in renewed
        }
        self._saved_references = {saved.uid: saved.owners for saved in objects if saved.live_uid == saved.uid}

    def __bool__(self) -> bool:
        return bool(self._live_uids)

    def dependent(self, found: LiveObject) -> Dependent | None:
        name, uid, references = found.name, found.uid, found.owners
        dangling = [reference for reference in references if self._is_stale(reference, name)]
        # The garbage collector strips the reference from an orphan, and from what has other owners.
        stale = (ref for ref in self._saved_references.get(uid, ()) if self._is_stale(ref, name))
        stripped = [reference for reference in stale if lacks_owner(references, reference)]
        awaited = _awaited({"metadata": found.metadata})
        if found.deleting or not (dangling or stripped or any(self._is_stale(ref, name) for ref in awaited)):
            return None
        owners = {owner_key(reference): reference for reference in (*awaited, *stripped, *dangling)}
        return Dependent(found.resource, name, uid, tuple(owners.values()), bool(dangling))

    def _is_stale(self, reference: Json, holder: ObjectName) -> bool:
        """By name, since the owner may have had another uid between the backup and now."""
        keys = ((namespace, *owner_key(reference)) for namespace in (holder.namespace, ""))
        return any(key in self._live_uids and self._live_uids[key] != reference["uid"] for key in keys)


def _will_last(error: ClusterError) -> bool:
    """Whether another run would meet it too."""
    refused = isinstance(error, ApiError) and error.status in (400, 403, 404, 405, 406)
    return refused or is_conversion_failure(error)


def _awaited(item: Json) -> list[Json]:
    try:
        references = list(orjson.loads(annotations_of(item).get(AWAITING_OWNERS, "[]")))
    except (orjson.JSONDecodeError, TypeError):
        return []
    parts = ("apiVersion", "kind", "name", "uid")
    return [found for found in references if all(isinstance(dig(found, part), str) for part in parts)]
