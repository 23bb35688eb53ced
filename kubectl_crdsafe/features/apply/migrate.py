"""`migrate`: stores every object at its CRD's storage version, so that older versions can be removed.

An object stays at the version that it was last written at, and `status.storedVersions` can be wrong, so
objects are listed even where the CRD looks finished.
"""

from collections.abc import Sequence
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import missing_version
from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.crds.live import crd_metadata, named_crds
from kubectl_crdsafe.crds.migrate import MigrateObjects, WidenStoredVersions
from kubectl_crdsafe.crds.migration_plan import with_migration_checks
from kubectl_crdsafe.errors import ApiError, InputError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName, dig
from kubectl_crdsafe.releases.records import release_crds

_LISTED_IN_FULL = 10


def migrate(invocation: Invocation, names: Sequence[str], rate: float, *, always: bool = False) -> Outcome:
    """With `always`, objects are taken to be stored at any version, whatever `storedVersions` says."""
    plan = partial(_plan, invocation, names, rate, always)
    return carry_out(plan(), invocation, plan_again=plan)


def crds_to_migrate(
    invocation: Invocation, names: Sequence[str], release: str, *, all_crds: bool
) -> list[str]:
    if release:
        crds = release_crds(invocation.cluster, ObjectName(invocation.namespace, release))
        names = [crd.name for crd in crds]
    elif all_crds:
        listed = crd_metadata(invocation.cluster).items()
        names = [name for name, item in listed if not dig(item, "metadata", "deletionTimestamp")]
    chosen = [name for name in names if not invocation.policy.excludes(name)]
    if not (chosen or release or all_crds):
        raise InputError("there is no CRD to migrate", "Name at least one that is not excluded.")
    return chosen


def _plan(invocation: Invocation, names: Sequence[str], rate: float, always: bool) -> Plan:
    crds = named_crds(invocation.cluster, names)
    why = concurrently(lambda crd: _why_due(invocation.cluster, crd, always), crds)
    reasons = {crd.name: reason for crd, reason in zip(crds, why, strict=True)}
    # A report only counts the CRDs that have no note.
    few = len(crds) <= _LISTED_IN_FULL
    due = tuple(crd for crd in crds if reasons[crd.name])
    entries = [
        CrdEntry(crd.name, Action.UPDATE, note=reasons[crd.name])
        if reasons[crd.name]
        else CrdEntry(crd.name, Action.UNCHANGED, note=f"stored as {crd.storage_version} only" if few else "")
        for crd in crds
    ]
    widenings = [WidenStoredVersions(c) for c in due if always and c.versions.keys() - set(c.stored_versions)]
    migrations = [MigrateObjects(crd, _retiring(crd), rate) for crd in due]
    plan = Plan(invocation.heading(), tuple(entries), steps=(*widenings, *migrations))
    return with_migration_checks(invocation, plan)


def _retiring(crd: Crd) -> tuple[str, ...]:
    return tuple(version for version in crd.stored_versions if version != crd.storage_version)


def _why_due(cluster: Cluster, crd: Crd, always: bool) -> str:
    if always:
        return f"stored as any version -> {crd.storage_version}"
    if _retiring(crd):
        return f"stored as {', '.join(crd.stored_versions)} -> {crd.storage_version}"
    if crd.storage_version not in crd.served_versions or crd.condition("Established").get("status") != "True":
        return ""
    # A migration by other means leaves these behind, and they break server-side apply.
    served = {f"{crd.group}/{version}" for version in crd.served_versions}
    try:
        for item in cluster.list(crd.resource(crd.storage_version), metadata_only=True):
            for entry in dig(item, "metadata", "managedFields") or []:
                if entry["apiVersion"] not in served:
                    return f"managedFields still name {entry['apiVersion']}"
    except ApiError as error:
        if not (version := missing_version(error.message)):
            raise
        return f"stored as {version} too"
    return ""
