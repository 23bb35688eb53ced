"""The first parts of a restore, where the live CRD must change before its objects can be judged.

Where lists fail, the least of the saved CRD that lets them work comes back first. That narrows no schema, so
it needs no evidence. Where the command brought the CRD its first conversion webhook, that webhook converts
the objects back before it goes. The rest is then planned with the objects in view.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import is_conversion_failure
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.apply import ApplyCrd, applying
from kubectl_crdsafe.crds.migrate import MigrateObjects
from kubectl_crdsafe.crds.migration_plan import with_migration_checks
from kubectl_crdsafe.crds.serving import AwaitCrds
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.releases.conversion import CONVERSION_DISABLED
from kubectl_crdsafe.schema.diff import same_spec

_PURPOSE = "so that its objects can be listed"


@frozen
class Unlistable:
    """A kind whose objects cannot be listed under its live CRD, which differs from the saved one."""

    saved: Crd
    live: Crd
    problem: str
    converter_is_dead: bool = False
    # Whether they do list at the saved storage version. Without a converter, that shows them all to be there.
    stored_as_saved: bool = False


def unlistable(cluster: Cluster, saved: Crd, live: Crd) -> Unlistable | None:
    if live.terminating or same_spec(saved, live):
        return None
    if live.readable_version is None:
        return Unlistable(saved, live, f"{live.name} serves no version") if saved.served_versions else None
    readable = dict.fromkeys((live.readable_version, saved.readable_version))
    versions = [version for version in readable if version in live.served_versions]
    failures = {version: _failure(cluster, live, str(version)) for version in versions}
    if (error := next(filter(None, failures.values()), None)) is None:
        return None
    stored_as_saved = saved.storage_version in failures and not failures[saved.storage_version]
    return Unlistable(saved, live, error.problem, is_conversion_failure(error), stored_as_saved)


def _failure(cluster: Cluster, crd: Crd, version: str) -> ApiError | None:
    try:
        # To the end, since one object on any page is enough to break a list.
        deque(cluster.list(crd.resource(version), metadata_only=True), maxlen=0)
    except ApiError as error:
        if error.status == 401:
            raise
        return error
    return None


def listing_plan(heading: Heading, kinds: Sequence[Unlistable], policy: Policy) -> Plan:
    due = [kind for kind in kinds if not same_spec(_listable(kind), kind.live)]
    applies = [replace(applying(_listable(kind), kind.live), note=_PURPOSE) for kind in due]
    names = tuple(step.target for step in applies)
    entries = tuple(CrdEntry(name, Action.UPDATE, note=_PURPOSE) for name in names)
    findings = policy.judge(finding for kind in due for finding in _findings(kind))
    steps = (*applies, AwaitCrds(names)) if due else ()
    return Plan(heading, entries, findings, tuple(map(put_off, due)), steps=steps)


def _listable(kind: Unlistable) -> Crd:
    saved, live = kind.saved, kind.live
    # A version that etcd holds need only be declared. To read it may also take the saved way of serving it.
    model = saved if kind.converter_is_dead or not live.served_versions else live
    versions = [
        {**version, "served": name in model.served_versions, "storage": name == model.storage_version}
        for name, version in (saved.versions | live.versions).items()
    ]
    return live.with_spec(conversion=model.spec.get("conversion"), versions=versions)


def _findings(kind: Unlistable) -> Iterator[Finding]:
    switches_off = kind.live.conversion_webhook is not None and _listable(kind).conversion_webhook is None
    if switches_off and not kind.stored_as_saved:
        harm = "webhook conversion is switched off, and some objects may be stored in another version's shape"
        remedy = "Get the webhook running, so that they can be checked and saved first."
        yield Finding(CONVERSION_DISABLED, Severity.BLOCK, kind.live.name, harm, remedy)


def put_off(kind: Unlistable) -> Unchecked:
    reason = f"the rest of the restore is planned after this, as for now: {kind.problem}"
    return Unchecked(kind.live.name, reason)


def needs_converting_back(saved: Crd, live: Crd) -> bool:
    has_come = saved.conversion_webhook is None and live.conversion_webhook is not None
    return has_come and not live.terminating and live.stored_versions != [saved.storage_version]


def storing_as_saved(saved: Crd, live: Crd) -> Crd:
    """The live CRD, webhook and all, with the saved storage version."""
    storage = saved.storage_version
    versions = [
        {**version, "served": version["served"] or name == storage, "storage": name == storage}
        for name, version in ({storage: saved.versions[storage]} | live.versions).items()
    ]
    return live.with_spec(versions=versions)


def with_migrations(invocation: Invocation, plan: Plan, crds: list[Crd], rate: float) -> Plan:
    """`plan` applies these CRDs."""
    applied = {crd.name: crd for crd in crds}
    applied |= {step.target: step.crd for step in plan.steps if isinstance(step, ApplyCrd)}
    migrations = (
        MigrateObjects(crd, tuple(name for name in crd.versions if name != crd.storage_version), rate)
        for crd in applied.values()
    )
    rest = "the rest of the restore is planned once its objects are converted back"
    unchecked = (*plan.unchecked, *(Unchecked(name, rest) for name in applied))
    plan = replace(plan, unchecked=unchecked, steps=(*plan.steps, *migrations))
    return plan if plan.blockers else with_migration_checks(invocation, plan)
