"""`migrate`: stores every object at its CRD's storage version, so that older versions can be removed."""

from collections.abc import Sequence

from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Outcome
from kubectl_crdsafe.crds.live import crd_metadata
from kubectl_crdsafe.crds.migration_plan import migration_plan
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import ObjectName, dig
from kubectl_crdsafe.releases.records import release_crds


def migrate(invocation: Invocation, names: Sequence[str], rate: float, *, always: bool = False) -> Outcome:
    """With `always`, objects are taken to be stored at any version, whatever `storedVersions` says."""
    plan = migration_plan(invocation, names, rate, always)
    return carry_out(plan, invocation, lambda tried, _: migration_plan(tried, names, rate, always))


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
