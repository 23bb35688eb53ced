"""Versions that go away: what is stored in them, who writes at them, and which dependents name them.

The garbage collector looks an owner up at the version in `ownerReferences`, and may delete a dependent whose
owner it cannot find. So the references are first pointed at a version that stays.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.cluster import Cluster, paced
from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.cascade import OwnerGraph, is_made_again
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, Unchecked, rule
from kubectl_crdsafe.core.listing import Scan, missing_version, missing_version_advice, missing_version_harm
from kubectl_crdsafe.core.owners import patch_owners
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import CrdStep, Permission, Scope
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.object_writes import AdmissionDrops
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, group_version_of, owners_of
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted, refusals, some_of


def with_dependents(
    cluster: Cluster,
    assessments: tuple[Assessment, ...],
    may_not: Callable[[set[Permission]], set[Permission]] | None,
) -> tuple[Assessment, ...]:
    """A dependent can be of any kind, so this scans the cluster, but only if an owner could be affected."""
    if not any(map(_could_have_some, assessments)):
        return assessments
    scan = Scan(cluster)
    scan.everything()
    graph = OwnerGraph(scan.objects, {(r.group, r.kind): r.namespaced for r in scan.discovery.resources})
    unlisted = tuple(sorted(kind for kind, _ in scan.failures))

    def completed(assessment: Assessment) -> Assessment:
        crd, retiring = assessment.comparison.desired, assessment.comparison.retiring
        dependents = _dependents_at(scan.objects.values(), crd, retiring)
        needed = {Permission.to("patch", f.resource, f.name.namespace): f.resource for f in dependents}
        refused = may_not(set(needed)) if may_not else set()
        return replace(
            assessment,
            dependents=tuple(dependents),
            unlisted_dependents=unlisted,
            below_dependents=tuple(graph.going_with(dependents)),
            unpatchable_kinds=tuple(sorted({needed[permission].qualified_name for permission in refused})),
        )

    return tuple(completed(each) if _could_have_some(each) else each for each in assessments)


def _could_have_some(assessment: Assessment) -> bool:
    comparison = assessment.comparison
    return bool(comparison.retiring and comparison.desired.served_versions and assessment.may_have_objects)


OWNER_USES_VERSION = rule(
    "owner-uses-version",
    Severity.BLOCK,
    "Objects name their owner at a version that stops being served",
    """The garbage collector looks an owner up at the version in `ownerReferences`. Until it next reads
    discovery, within half a minute, it can take that owner for gone and delete the dependent. After that it
    never collects the dependent at all. crdsafe saves the dependents and repoints them first, and then only
    warns. It blocks where this account may not patch them.""",
)


def _dependent_findings(assessment: Assessment, version: str) -> Iterator[Finding]:
    crd = assessment.comparison.desired
    if names := sorted(map(str, _dependents_at(assessment.dependents, crd, [version]))):
        message = f"{version} is in the ownerReferences of {counted(len(names), 'object')}: {some_of(names)}"
        found = Finding(OWNER_USES_VERSION, Severity.WARN, crd.name, message, version=version)
        if kinds := assessment.unpatchable_kinds:
            remedy = (
                f"Kubernetes may delete them, and this account may not repoint them. Get permission to patch "
                f"{some_of(kinds)}, or have the references changed to {crd.preferred_version}."
            )
            found = replace(found, severity=Severity.BLOCK, remedy=remedy)
        yield found


def unseen_dependents(assessments: Iterable[Assessment]) -> Iterator[Unchecked]:
    for kinds in {assessment.unlisted_dependents for assessment in assessments} - {()}:
        unlisted = f"{counted(len(kinds), 'kind')} that cannot be listed"
        reason = f"the ownerReferences of {unlisted} may name a version that goes: {some_of(kinds)}"
        yield Unchecked("", reason)


@frozen
class RepointDependents(CrdStep):
    """Runs while the old versions and the new one are all served, so that no owner is ever out of reach."""

    action = "repoint-dependents"
    retiring: tuple[str, ...]
    staying: str
    # Those that the plan found. Their kinds are listed afresh, since controllers go on making dependents.
    dependents: tuple[LiveObject, ...]
    # What would go with them, should the garbage collector take one.
    below: tuple[LiveObject, ...] = ()

    @property
    def scope(self) -> Scope:
        saved = (found for found in (*self.dependents, *self.below) if not is_made_again(found))
        return Scope(patched=tuple(saved))

    def describe(self) -> str:
        return f"point ownerReferences to a {self.crd.kind} at {self.staying}"


@perform.register
def _repoint_all(step: RepointDependents, run: Run) -> None:
    scan = Scan(run.cluster, as_stored=True, wanted=lambda o: _repointed(step, o.owners) != o.owners)
    scan.list(sorted({found.resource.qualified_name for found in step.dependents}))
    due = list(scan.objects.values())
    if late := [found for found in due if found not in step.dependents]:
        perform(SaveBackup(replace(step, dependents=tuple(late), below=()).scope), run)
    failures = {kind: error.problem for (kind, _), error in scan.failures.items()}
    drops = {kind: AdmissionDrops(kind, run) for kind in {found.resource.qualified_name for found in due}}
    answers = paced(partial(_repoint, run.cluster, step, drops), due, OBJECTS_PER_SECOND)
    failures |= {str(found): failure for found, failure in answers if failure}
    for of_kind in drops.values():
        of_kind.report()
    if not failures:
        return
    problem = f"some ownerReferences still name a {step.crd.kind} at {', '.join(step.retiring)}"
    if not run.policy.allows(OWNER_USES_VERSION, step.target):
        raise ClusterError(
            f"{problem}, so that stays served:{refusals(failures)}",
            f"Have them changed to {step.staying}, then run the same command again. To accept that "
            f"Kubernetes may delete them, add: --allow {OWNER_USES_VERSION.id}:{step.target}",
        )
    run.console.note(f"Warning: {problem}. Have them changed to {step.staying}:{refusals(failures)}")


def _repoint(
    cluster: Cluster, step: RepointDependents, drops: dict[str, AdmissionDrops], found: LiveObject
) -> str:
    """Why it could not be done, if so."""

    def objection(live: Json, rehearsed: Json) -> str:
        dropped = RoundTrip(None, found.resource.version).dropped(live, rehearsed)
        return drops[found.resource.qualified_name].refusal(live, dropped)

    return patch_owners(
        cluster, found, lambda live: {"ownerReferences": _repointed(step, owners_of(live))}, objection
    )


def _repointed(step: RepointDependents, owners: list[Json]) -> list[Json]:
    staying = {"apiVersion": f"{step.crd.group}/{step.staying}"}
    return [owner | staying if _names_owner_at(owner, step.crd, step.retiring) else owner for owner in owners]


def _dependents_at(objects: Iterable[LiveObject], crd: Crd, versions: Collection[str]) -> list[LiveObject]:
    return [found for found in objects if any(_names_owner_at(ref, crd, versions) for ref in found.owners)]


def _names_owner_at(reference: Json, crd: Crd, versions: Collection[str]) -> bool:
    group, version = group_version_of(reference)
    return (group, reference["kind"]) == (crd.group, crd.kind) and version in versions


STORED_VERSION_REMOVED = rule(
    "stored-version-removed",
    Severity.BLOCK,
    "A version that etcd may still hold is removed",
    """The server refuses this while `status.storedVersions` lists it, and trimming that list by hand can
    make every object unreadable. With `--migrate`, crdsafe rewrites the objects first, and only warns that
    this cannot be undone.""",
    waivable=False,
)
MIGRATION_PLANNED = rule(
    "migration-planned",
    Severity.WARN,
    "Every object will be rewritten at the new storage version",
    "That cannot be undone by going back to the old CRD. The objects are saved first.",
)
NO_VERSION_SERVED = rule(
    "no-version-served",
    Severity.BLOCK,
    "The CRD has objects and would serve no version",
    "Nothing could read, back up or delete them, and their namespaces could not finish terminating.",
)


def retirement_findings(
    assessment: Assessment, *, migrate: bool, stopping_helm: Collection[str]
) -> Iterator[Finding]:
    """`stopping_helm` are the versions whose entries would fail the run of Helm that is planned."""
    comparison, name = assessment.comparison, assessment.comparison.name
    for version in comparison.dropped_stored:
        if migrate:
            storage = comparison.desired.storage_version
            message = f"objects move from {version} to {storage}, which cannot be undone"
            yield Finding(MIGRATION_PLANNED, Severity.WARN, name, message, version=version)
        else:
            message = f"{version} is removed, but status.storedVersions lists it, so the server would refuse"
            remedy = "Add --migrate to rewrite the objects first."
            found = Finding(STORED_VERSION_REMOVED, Severity.BLOCK, name, message, remedy, version)
            yield replace(found, go_on_with=spell("--migrate"), needs_apply=True)
    if comparison.retiring and not comparison.desired.served_versions and assessment.may_have_objects:
        message = "no version would be served, so its objects would be out of reach"
        yield Finding(NO_VERSION_SERVED, Severity.BLOCK, name, message, "Delete the objects first.")
    for version in dict.fromkeys((*comparison.retiring, *comparison.removed)):
        yield from _managers(assessment, version, migrate, version in stopping_helm)
        yield from _dependent_findings(assessment, version)


MANAGER_USES_VERSION = rule(
    "manager-uses-version",
    Severity.BLOCK,
    "Objects were last written at a version that stops being served",
    """The writers named in `managedFields` may still use it. Once the version is removed, those entries
    also make server-side apply fail; `--migrate` fixes them. It blocks where Helm would fail half way, and
    on a route while someone still applies that version. Otherwise it warns.""",
)


def _managers(assessment: Assessment, version: str, migrate: bool, stops_helm: bool) -> Iterator[Finding]:
    name = assessment.comparison.name
    written = assessment.evidence.managers if assessment.evidence else {}
    if managers := sorted(manager for at, manager in written if at == version):
        message = f"objects were last written at {version} by {some_of(managers, limit=6)}"
        remedy = "Move those writers to a version that stays."
        remedy += "" if migrate else " Add --migrate to keep server-side apply working on the objects."
        found = Finding(
            MANAGER_USES_VERSION, Severity.WARN, name, message, remedy, version, needs_apply=not migrate
        )
        if stops_helm and not migrate:
            message += ", which would fail Helm's server-side apply"
            found = replace(found, severity=Severity.BLOCK, message=message, go_on_with=spell("--migrate"))
        yield found


def breaking_entries(assessment: Assessment) -> set[str]:
    """The versions that go while `managedFields` name them. Every server-side apply then fails."""
    written = assessment.evidence.managers if assessment.evidence else {}
    return {version for version, _ in written}.intersection(assessment.comparison.removed)


STORED_VERSION_MISSING = rule(
    "stored-version-missing",
    Severity.BLOCK,
    "etcd holds objects at a version that the CRD lacks",
    """`status.storedVersions` was trimmed by hand, or the objects outlived a forced deletion of their CRD.
    Lists fail, and with them garbage collection and the deletion of namespaces, until the version is put
    back. It blocks `migrate` and `unstick`, and elsewhere warns.""",
    waivable=False,
)


def missing_version_findings(
    gaps: Iterable[Unchecked], suggest: Suggest, severity: Severity = Severity.WARN
) -> Iterator[Finding]:
    """Explains each failed list that the server puts down to a version which the CRD lacks."""
    for crd, version in dict.fromkeys((gap.crd, missing_version(gap.reason)) for gap in gaps):
        if version:
            harm, advice = missing_version_harm(version), missing_version_advice(crd, version, suggest)
            yield Finding(STORED_VERSION_MISSING, severity, crd, harm, advice, version)
