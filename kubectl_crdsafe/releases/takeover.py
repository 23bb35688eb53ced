"""Before a release adopts a CRD, marks it to be kept in the records of the releases that still template it.

Helm uninstalls by its own record, whoever the CRD's marks name by then. A rollback copies an earlier record,
so every revision is marked. An upgrade or rollback that drops the CRD goes by the live mark.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_use, record_resource
from kubectl_crdsafe.codec.stored_manifest import sparing
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.steps import Step, denied
from kubectl_crdsafe.crds.apply import AnnotateCrd, ApplyCrd
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.rules.provenance import FOREIGN_OWNER
from kubectl_crdsafe.errors import ClusterError, CrdsafeError, UnreachableError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import DEFAULT_KEEP, RELEASE_NAME, RELEASE_NAMESPACE, is_kept
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.keep import keep_mark
from kubectl_crdsafe.releases.records import Releases
from kubectl_crdsafe.releases.steps import EditRelease
from kubectl_crdsafe.words import some_of


def with_takeovers(invocation: Invocation, plan: Plan, assessments: Iterable[Assessment]) -> Plan:
    if not (taken := list(_taken_over(invocation, assessments))):
        return plan
    edits: list[Step] = []
    findings: list[Finding] = []
    for release, names in sorted(_holders(invocation, taken).items()):
        try:
            edits += _record_edits(invocation, release, names)
        except UnreachableError:
            raise
        except CrdsafeError as error:
            for name in names:
                findings.append(_takeover_unprotected(name, release, error.problem, invocation.suggest))
    annotating = (step for step in plan.steps if isinstance(step, AnnotateCrd))
    marked = {step.target for step in annotating if step.annotations.keys() & DEFAULT_KEEP}
    unmarked = (live for live, _ in taken if not (is_kept(live.manifest) or live.name in marked))
    edits += map(keep_mark, unmarked)
    plan = plan.adding(invocation.policy, findings)
    at = next((at for at, step in enumerate(plan.steps) if isinstance(step, ApplyCrd)), None)
    return plan if at is None else replace(plan, steps=(*plan.steps[:at], *edits, *plan.steps[at:]))


def _taken_over(
    invocation: Invocation, assessments: Iterable[Assessment]
) -> Iterator[tuple[Crd, ObjectName]]:
    """Each live CRD that a waiver takes from its release, and the release that adopts it."""
    for comparison in (assessment.comparison for assessment in assessments):
        live, adopter = comparison.live, owning_release(comparison.desired.manifest)
        if not (live and adopter and comparison.writes) or owning_release(live.manifest) in (None, adopter):
            continue
        is_contested = any(finding.rule is FOREIGN_OWNER for finding in comparison.findings)
        if is_contested and invocation.policy.allows(FOREIGN_OWNER, live.name):
            yield live, adopter


def _holders(invocation: Invocation, taken: list[tuple[Crd, ObjectName]]) -> dict[ObjectName, list[str]]:
    """The CRDs by release: the one that the marks name, and any earlier owner that still templates them."""
    releases = Releases(invocation.cluster, (live for live, _ in taken))
    holders = defaultdict(list)
    for live, adopter in taken:
        found = {place.release for place in releases.templated[live.name]} | {owning_release(live.manifest)}
        for release in filter(None, found - {adopter}):
            holders[release].append(live.name)
    return holders


def _record_edits(invocation: Invocation, release: ObjectName, names: Collection[str]) -> list[EditRelease]:
    store = ReleaseStore(invocation.cluster)
    history = store.history(store.stored_as(release))
    if not in_use(history):
        return []
    edits = []
    for revision, record in sorted(store.read_each(history), key=lambda pair: -pair[0].number):
        if isinstance(record, ClusterError):
            # Helm cannot roll back to a damaged record either.
            if revision in in_use(history):
                raise record
        elif (manifest := sparing(record.manifest, names)) != record.manifest:
            purpose = f"mark {some_of(list(names))} to be kept, at revision {revision.number},"
            edits.append(EditRelease(record, manifest, purpose, record_resource(), never_undone=True))
    if edits and history[-1].is_unfinished:
        raise ClusterError(f"the release is {history[-1].status}, so Helm may write over its record")
    only_shown = invocation.dry_run or invocation.verb == "diff"
    if edits and not only_shown and denied(invocation.cluster, set(edits[0].permissions)):
        namespace = history[-1].release.namespace
        raise ClusterError(f"this account may not patch {record_resource().plural} in {namespace}")
    return edits


TAKEOVER_UNPROTECTED = rule(
    "takeover-unprotected",
    Severity.BLOCK,
    "A CRD is taken from a release whose record cannot be marked to keep it",
    """Helm uninstalls whatever a release's stored manifest lists, whoever owns it by then. So before another
    release adopts the CRD, crdsafe marks it to be kept there. That needs the right to read and patch the old
    release's records, and no unfinished run of Helm on it.""",
)


def _takeover_unprotected(crd: str, release: ObjectName, why: str, suggest: Suggest) -> Finding:
    message = (
        f"uninstalling release {release} could still delete it with all its objects, "
        f"and its record cannot be marked to prevent that: {why}"
    )
    protect = suggest("crdsafe", "protect", "--release", release.name, "-n", release.namespace)
    remedy = (
        "Run this with an account that may read and patch that release's records, once no run of Helm on it "
        f"is unfinished. Or have its owner run this, and then accept the finding: {protect}\n"
    )
    return Finding(TAKEOVER_UNPROTECTED, Severity.BLOCK, crd, message, remedy)


def given_back(cluster: Cluster, saved: Mapping[str, Crd], lives: Mapping[str, Crd]) -> Iterator[AnnotateCrd]:
    """For a restore. A CRD returns to the release that had it, once only that one templates it."""
    owners = {name: owning_release(saved[name].manifest) for name in lives}
    taken = [c for c in lives.values() if owners[c.name] and owning_release(c.manifest) != owners[c.name]]
    templated = Releases(cluster, (*taken, *saved.values())).templated if taken else {}
    for live in taken:
        holders, owner = {place.release for place in templated[live.name]}, owners[live.name]
        if owner and owner in holders and owning_release(live.manifest) not in holders:
            marks: dict[str, str | None] = {RELEASE_NAME: owner.name, RELEASE_NAMESPACE: owner.namespace}
            yield AnnotateCrd(live, marks, f"give release {owner} back its CRD")
