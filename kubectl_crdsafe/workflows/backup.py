"""`backup`: save CRDs and their objects, or list the backups."""

from collections.abc import Sequence

from kubectl_crdsafe.clients.backups.store import backup_root
from kubectl_crdsafe.execute.runner import execute
from kubectl_crdsafe.gather.backups import read_shelf
from kubectl_crdsafe.gather.live_crds import named_crds, release_crds
from kubectl_crdsafe.model.backup import Shelf
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import ObjectName
from kubectl_crdsafe.model.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.model.steps import SaveBackup
from kubectl_crdsafe.workflows.invocation import Invocation


def take_backup(invocation: Invocation, names: Sequence[str], release: str) -> Outcome:
    """It writes nothing to the cluster, so it does not ask."""
    cluster = invocation.cluster
    owner = ObjectName(invocation.namespace, release)
    found = release_crds(cluster, owner) if release else named_crds(cluster, names)
    crds = tuple(crd for crd in found if not invocation.policy.excludes(crd.name))
    if not crds:
        problem = (
            "--exclude leaves no CRD to back up" if found else f"release {owner} has no CRD on the cluster"
        )
        raise InputError(problem, "Name the CRDs to back up.")
    entries = tuple(CrdEntry(crd.name, Action.UNCHANGED, note="with its objects") for crd in crds)
    heading = invocation.heading(str(owner) if release else "")
    plan = Plan(heading, entries, steps=(SaveBackup(crds, objects_of=crds),))
    invocation.console.show_plan(plan)
    outcome = execute(plan, invocation.start_run())
    invocation.console.show_outcome(outcome)
    return outcome


def list_backups(invocation: Invocation) -> Shelf:
    """Of every cluster, and without reaching any."""
    return read_shelf(backup_root(invocation.backup_dir))
