"""Plans migrations, with what would stop them half way, and what they would erase.

A migration cannot be undone. It is judged by the CRD and the objects as the steps before it will leave them.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import missing_version
from kubectl_crdsafe.core.plan import Action, CrdEntry, Plan
from kubectl_crdsafe.crds import hidden_values, migration_rehearsal, round_trip
from kubectl_crdsafe.crds.live import may_have_objects, named_crds
from kubectl_crdsafe.crds.migrate import MigrateObjects, WidenStoredVersions
from kubectl_crdsafe.crds.migration_rehearsal import EarlierSteps, Rehearser
from kubectl_crdsafe.crds.old_entries import refused_applies, unserved_versions, versions_named
from kubectl_crdsafe.crds.replacements import Redeployment, Replacements
from kubectl_crdsafe.crds.retirement import missing_version_findings
from kubectl_crdsafe.crds.rewrite import RewriteObjects
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd, instances
from kubectl_crdsafe.kube.objects import ObjectName

_LISTED_IN_FULL = 10


def migration_plan(
    invocation: Invocation, names: Sequence[str], rate: float = OBJECTS_PER_SECOND, always: bool = False
) -> Plan:
    """`status.storedVersions` can be wrong, so objects are listed even where the CRD looks finished."""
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
    try:
        listed = cluster.list(crd.resource(crd.storage_version), metadata_only=True)
        named = {version for item in listed for version in versions_named(item)}
        if refused := refused_applies(cluster, crd, named):
            return refused.cause
    except ApiError as error:
        if not (version := missing_version(error.message)):
            raise
        return f"stored as {version} too"
    # These do no harm yet, but a version that is not served is the next to go.
    unserved = unserved_versions(crd, named)
    return f"managedFields still name {min(unserved)}" if unserved else ""


def with_migration_checks(
    invocation: Invocation, plan: Plan, redeployment: Redeployment | None = None
) -> Plan:
    """Adds what would stop the plan's migrations half way, and what they would erase."""
    findings: list[Finding] = []
    gaps: list[Unchecked] = []
    for step, live in _migrations(invocation.cluster, plan):
        if obstacles := list(migration_rehearsal.migration_obstacles(step.crd)):
            findings += obstacles
            continue
        earlier = _earlier_steps(plan, step, redeployment or Redeployment())
        rehearsal = Rehearser(invocation.cluster, step, live, earlier).rehearse(invocation.console.progress)
        findings += migration_rehearsal.rehearsal_findings(live, step.crd, rehearsal, invocation.suggest)
        gaps += (Unchecked(live.name, reason) for reason in sorted(rehearsal.gaps))
        # Where the plan moves storage, a step of it rehearses the conversion.
        if round_trip.converted_from(live, step.crd) and live.storage_version == step.crd.storage_version:
            losses, is_settled = _conversion_losses(invocation, step, live, earlier)
            findings += losses
            if not is_settled:
                plan = round_trip.with_rehearsal_before(plan, step, live, invocation.policy)
    if unlisted := list(missing_version_findings(gaps, invocation.suggest, Severity.BLOCK)):
        return _with(invocation, plan, [*findings, *unlisted], gaps)
    return _with(invocation, with_stranded_values(invocation, plan, redeployment), findings, gaps)


def _conversion_losses(
    invocation: Invocation, step: MigrateObjects, live: Crd, earlier: EarlierSteps
) -> tuple[list[Finding], bool]:
    """What today's webhook loses, and whether that is all there is to know before the migration."""
    if earlier.edit or not migration_rehearsal.validates_alike(live, step.crd):
        return [], False
    versions = round_trip.converted_from(live, step.crd)
    served = [name for name in versions if name in live.served_versions]
    trips = round_trip.round_trips(invocation.cluster, live, served, step.rate, invocation.console.progress)
    is_settled = not (trips.gaps or earlier.helm_has_run) and len(served) == len(versions)
    # What could not be tried now is tried again when the plan runs.
    known = trips if is_settled else round_trip.RoundTrips(trips.lost)
    return list(round_trip.round_trip_findings(live, known, migrates=True)), is_settled


def with_stranded_values(
    invocation: Invocation, plan: Plan, redeployment: Redeployment | None = None
) -> Plan:
    """Adds what the plan's migrations would erase, beyond what a read at the storage version shows."""
    cluster = invocation.cluster
    findings: list[Finding] = []
    gaps: list[Unchecked] = []
    for step, live in _migrations(cluster, plan):
        # The status may have been trimmed by hand, and a version that is served can simply be read.
        readable = live.with_stored_versions(name for name in step.retiring if name in live.served_versions)
        by_helm = Replacements(step.crd, redeployment)
        losses = hidden_values.stranded_losses(cluster, readable, step.crd, by_helm)
        findings += hidden_values.stranded_findings(step.crd, losses)
        if (hidden := list(hidden_values.out_of_sight(live, step.crd))) and may_have_objects(cluster, live):
            findings += hidden_values.out_of_sight_findings(live, hidden, invocation.suggest)
            gaps += hidden
    return _with(invocation, plan, findings, gaps)


def _with(invocation: Invocation, plan: Plan, findings: list[Finding], gaps: list[Unchecked]) -> Plan:
    new_gaps = (gap for gap in dict.fromkeys(gaps) if gap not in plan.unchecked)
    return plan.adding(invocation.policy, findings, new_gaps)


def _migrations(cluster: Cluster, plan: Plan) -> Iterator[tuple[MigrateObjects, Crd]]:
    """Each with the live CRD, whose `storedVersions` is as the plan takes it to be."""
    steps = plan.steps or plan.withheld
    widened = {step.target for step in steps if isinstance(step, WidenStoredVersions)}
    for step in steps:
        if isinstance(step, MigrateObjects) and (live := cluster.crd(step.target)):
            yield step, live.with_stored_versions(live.versions) if live.name in widened else live


def _earlier_steps(plan: Plan, step: MigrateObjects, redeployment: Redeployment) -> EarlierSteps:
    earlier = list(takewhile(lambda other: other is not step, plan.steps))
    rewrites = (s.of for s in earlier if isinstance(s, RewriteObjects) and s.target == step.target)
    edit = next(rewrites, redeployment.edits.get(step.target))
    if not any(other.deploys for other in earlier):
        return EarlierSteps(edit)
    home = redeployment.namespace if step.crd.resource("").namespaced else ""
    # Helm need not write an object that it already holds just so.
    before = [document.manifest for document in instances(redeployment.before, step.crd)]
    after = [document.manifest for document in instances(redeployment.after, step.crd)]
    changed = (manifest for manifest in (*before, *after) if (manifest in before) != (manifest in after))
    names = {ObjectName.of(found, home) for found in changed}
    return EarlierSteps(edit, helm_has_run=True, helms_objects=names)
