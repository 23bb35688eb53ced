"""`restore`: the saved CRDs first, planned like any other change to them, then the saved objects."""

from dataclasses import replace

from kubectl_crdsafe.clients.backups.store import backup_root, verify
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.identity import identity_of
from kubectl_crdsafe.gather.backups import choose, crds_saved_since, read_shelf, saved_crds
from kubectl_crdsafe.gather.restore_survey import survey
from kubectl_crdsafe.gather.saved_objects import KindComparison
from kubectl_crdsafe.model.backup import Backup, BackupFile, Shelf
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.plan import Outcome, Plan
from kubectl_crdsafe.model.policy import Waiver
from kubectl_crdsafe.model.restore import RestoreOptions, SavedKind
from kubectl_crdsafe.model.source import Source
from kubectl_crdsafe.plan.restore import left_in_backup, restore_steps
from kubectl_crdsafe.plan.rules.provenance import FOREIGN_OWNER
from kubectl_crdsafe.plan.rules.restoring import (
    crd_left_out,
    object_findings,
    other_cluster,
    owner_may_revert,
)
from kubectl_crdsafe.workflows.carry_out import carry_out
from kubectl_crdsafe.workflows.crd_plan import plan_crds, with_server_verdict
from kubectl_crdsafe.workflows.invocation import Invocation


def restore(invocation: Invocation, wanted: str, options: RestoreOptions) -> Outcome:
    shelf, here = read_shelf(backup_root(invocation.backup_dir)), identity_of(invocation.cluster)
    backup = choose(shelf, wanted, here)
    verify(backup)
    heading = invocation.heading(after=f"backup {backup.id} ({backup.command})")
    plan = Plan(heading, findings=invocation.policy.judge(other_cluster(backup, here)))
    if not plan.blockers:
        found = _plan(invocation, backup, shelf, options)
        plan = replace(found, heading=heading, findings=(*plan.findings, *found.findings))
    return carry_out(with_server_verdict(invocation, plan), invocation)


def _plan(invocation: Invocation, backup: Backup, shelf: Shelf, options: RestoreOptions) -> Plan:
    cluster, policy = invocation.cluster, invocation.policy
    crds = saved_crds(backup)
    going = [crd for crd in crds.values() if crd.terminating and not options.revive]
    crds = {name: crd for name, crd in crds.items() if crd not in going}
    left_out = {crd.name for crd in going}
    files = [
        file
        for file in backup.object_files
        if file.count and (name := file.resource.qualified_name) not in left_out and not policy.excludes(name)
    ]
    since = crds_saved_since(backup, shelf)
    kinds = concurrently(lambda file: _comparison(cluster, backup, file, crds, since, options), files)

    views = {kind.kind.resource.qualified_name: kind.as_restored for kind in kinds}
    source = Source(tuple(crds.values()), going_back=True, as_left=views)
    # The backup holds what this cluster had, so an owner of the CRD is a reason to warn and no more.
    lenient = replace(policy, waivers=(*policy.waivers, Waiver(FOREIGN_OWNER.id)))
    plan = plan_crds(replace(invocation, policy=lenient), source, migrate=options.migrate)

    invocation.console.progress("Comparing the saved objects with the cluster")
    found = survey(cluster, backup, kinds, policy)
    findings = (*map(owner_may_revert, plan.findings), *map(crd_left_out, going), *object_findings(found))
    unchecked = (*left_in_backup(backup, policy), *plan.unchecked, *found.unchecked)
    plan = replace(plan, findings=policy.judge(findings), unchecked=unchecked)
    return replace(plan, steps=() if plan.blockers else restore_steps(plan.steps, backup, found, options))


def _comparison(
    cluster: Cluster,
    backup: Backup,
    file: BackupFile,
    saved: dict[str, Crd],
    since: dict[str, list[Crd]],
    options: RestoreOptions,
) -> KindComparison:
    name = file.resource.qualified_name
    live = cluster.crd(name)
    if name not in saved:
        return KindComparison(backup, SavedKind(file, live), live, options)
    # One copy of each schema that the CRD has had since.
    copies = {_revision(crd): crd for crd in (*since.get(name, ()), live) if crd}
    copies.pop(_revision(saved[name]), None)
    return KindComparison(backup, SavedKind(file, saved[name], tuple(copies.values())), live, options)


def _revision(crd: Crd) -> tuple[object, object]:
    return crd.metadata["uid"], crd.metadata.get("generation")
