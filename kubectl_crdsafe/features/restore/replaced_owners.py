"""The end of `restore --into`: what the replaced CRD's objects owned comes back, under their copies."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from kubectl_crdsafe.clients.backups.store import manifests
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.plan import Plan
from kubectl_crdsafe.core.read.backups import saved_crds
from kubectl_crdsafe.features.restore.model.move import MovedKind, twin_reference
from kubectl_crdsafe.features.restore.model.restore import (
    AwaitCollector,
    Dependent,
    RelinkDependents,
    RestoreOptions,
)
from kubectl_crdsafe.features.restore.planner import RestorePlanner
from kubectl_crdsafe.kube.backup import Backup, Holds
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, owners_of


def dependents_plans(
    invocation: Invocation, backup: Backup, kind: MovedKind, rate: float
) -> list[Callable[[], Plan]]:
    owned: defaultdict[str, list[LiveObject]] = defaultdict(list)
    crd_uids = {name: crd.metadata["uid"] for name, crd in saved_crds(backup).items()}
    # By uid, the name of each one's copy.
    originals: dict[str, str] = {}
    for file in backup.files:
        name = file.resource.qualified_name
        for manifest in manifests(backup, file) if file.holds is not Holds.OLDER_VERSION else ():
            found = LiveObject.of(file.resource, manifest)
            if name == kind.old.name:
                originals[found.uid] = ObjectName.of(kind.copy(manifest).manifest).name
                continue
            # A CRD that goes takes its objects.
            for uid in (*(owner["uid"] for owner in found.owners), crd_uids.get(name, "")):
                owned[uid].append(found)
    direct = {found for uid in originals for found in owned[uid]}
    reached, level = set[LiveObject](), direct
    while level:
        reached |= level
        level = {child for found in level for child in owned[found.uid]} - reached
    if not reached:
        return []

    def new_owner(reference: Json) -> Json:
        name = originals.get(reference["uid"])
        return twin_reference(reference, [kind]) | {"name": name} if name else reference

    options = RestoreOptions(rate=rate, only=frozenset(found.uid for found in reached), new_owner=new_owner)
    planner = RestorePlanner(invocation, backup, options)

    def survivors() -> Plan:
        """The garbage collector has yet to come for them."""
        lives = (
            (found, invocation.cluster.get(found.resource, found.name.name, found.name.namespace))
            for found in direct
        )
        stale = ((f, [r for r in owners_of(live) if r["uid"] in originals]) for f, live in lives if live)
        due = tuple(
            Dependent(f.resource, f.name, f.uid, tuple(map(new_owner, refs)), True)
            for f, refs in stale
            if refs
        )
        return replace(planner.bare, steps=(RelinkDependents(due),) if due else ())

    def patience() -> Plan:
        crd = invocation.cluster.crd(kind.new.name)
        if crd is None or kind.source.namespaced == kind.target.namespaced:
            return planner.bare
        step = AwaitCollector(crd)
        return (
            replace(planner.bare, steps=(step,))
            if step.seconds_left() and not invocation.dry_run
            else planner.bare
        )

    return [survivors, patience, planner.whole]
