"""`migrate`: leave each CRD's objects stored at its storage version alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.gather.live_crds import named_crds
from kubectl_crdsafe.gather.stranded import stranded_losses
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.findings import Unchecked
from kubectl_crdsafe.model.objects import dig
from kubectl_crdsafe.model.paths import format_path
from kubectl_crdsafe.model.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.model.steps import MigrateObjects, SaveBackup
from kubectl_crdsafe.plan.rules.migration import migration_obstacles, stranded_findings
from kubectl_crdsafe.schema.diff import diff_schemas
from kubectl_crdsafe.workflows.carry_out import carry_out
from kubectl_crdsafe.workflows.invocation import Invocation


def migrate(invocation: Invocation, names: Sequence[str], rate: float) -> Outcome:
    crds = named_crds(invocation.cluster, names)
    reasons = {crd.name: _why_due(invocation.cluster, crd) for crd in crds}
    due = tuple(crd for crd in crds if reasons[crd.name])
    entries = [
        CrdEntry(crd.name, Action.UPDATE, note=reasons[crd.name])
        if reasons[crd.name]
        else CrdEntry(crd.name, Action.UNCHANGED, note=f"stored as {crd.storage_version} only")
        for crd in crds
    ]
    findings = invocation.policy.judge(finding for crd in due for finding in migration_obstacles(crd))
    migrations = [MigrateObjects(crd, _retiring(crd), rate) for crd in due]
    steps = (SaveBackup(due, objects_of=due), *migrations) if due else ()
    plan = Plan(invocation.heading(), tuple(entries), findings, steps=steps)
    return carry_out(with_stranded_values(invocation, plan), invocation)


def with_stranded_values(invocation: Invocation, plan: Plan) -> Plan:
    """Adds what the plan's migrations would erase, beyond what a read at the storage version shows."""
    cluster = invocation.cluster
    findings, unchecked = list(plan.findings), list(plan.unchecked)
    for step in plan.steps:
        if isinstance(step, MigrateObjects) and (live := cluster.crd(step.crd.name)):
            findings += stranded_findings(step.crd, stranded_losses(cluster, live, step.crd))
            unchecked += _out_of_sight(live, step.crd)
    plan = replace(plan, findings=invocation.policy.judge(findings), unchecked=tuple(unchecked))
    return replace(plan, steps=()) if plan.blockers else plan


def _out_of_sight(live: Crd, migrated: Crd) -> Iterator[Unchecked]:
    """The fields that a migration erases, and that only a stored version which is not served could show."""
    if live.conversion_webhook is not None or migrated.conversion_webhook is not None:
        return
    for version in live.stored_versions:
        if version in live.served_versions or version not in live.versions:
            continue
        reason = (
            f"migrating erases any value still stored as {version}; serve {version} to check and save them"
        )
        for found in diff_schemas(live.schema(version), migrated.schema(migrated.storage_version)):
            if found.keyword == "properties" and found.new is None and not found.preserved:
                yield Unchecked(live.name, reason, version, format_path(found.path))


def _retiring(crd: Crd) -> tuple[str, ...]:
    return tuple(version for version in crd.stored_versions if version != crd.storage_version)


def _why_due(cluster: Cluster, crd: Crd) -> str:
    if _retiring(crd):
        return f"stored as {', '.join(crd.stored_versions)} -> {crd.storage_version}"
    if crd.storage_version not in crd.served_versions:
        return ""
    # A migration by other means leaves these behind, and they break server-side apply.
    served = {f"{crd.group}/{version}" for version in crd.served_versions}
    for item in cluster.list(crd.resource(crd.storage_version), metadata_only=True):
        for entry in dig(item, "metadata", "managedFields") or []:
            if entry["apiVersion"] not in served:
                return f"managedFields still name {entry['apiVersion']}"
    return ""
