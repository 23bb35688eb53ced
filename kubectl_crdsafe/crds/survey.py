"""Compares a source with the cluster or a baseline, and gathers the evidence that the changes call for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.messages import Progress
from kubectl_crdsafe.crds.decide.blame import Blame
from kubectl_crdsafe.crds.decide.compare import CompareOptions, compare
from kubectl_crdsafe.crds.decide.crd_plan import Survey
from kubectl_crdsafe.crds.decide.evidence import EvidenceCollector
from kubectl_crdsafe.crds.decide.replacements import Redeployment, Replacements
from kubectl_crdsafe.crds.model.assessment import Assessment, Comparison
from kubectl_crdsafe.crds.model.source import ReleaseTarget, Source
from kubectl_crdsafe.crds.read.name_holders import name_holders
from kubectl_crdsafe.crds.read.releases import disowned, possibly_existing, version_users
from kubectl_crdsafe.crds.rewriting import planned_rewrite, programs_for, rewriter_for
from kubectl_crdsafe.crds.rules.definition import NAMES_CHANGED
from kubectl_crdsafe.crds.rules.provenance import KnownReleases, winning_copy
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.kube.release import owning_release


def survey_cluster(
    invocation: Invocation,
    source: Source,
    release: ReleaseTarget | None,
    manifests: tuple[Document, ...] = (),
) -> Survey:
    cluster, copies = invocation.cluster, _copies_by_name(source)
    invocation.console.progress("Reading the cluster's CRDs")
    minor, own = cluster.minor, release.name if release else None

    # Every plan's heading needs it, and a failure comes up again there.
    in_background(lambda: cluster.uid)
    lives = _live_crds(invocation, copies)
    named = {owner for live in lives if live and (owner := owning_release(live.manifest)) and owner != own}
    existing = possibly_existing(cluster, named)
    owners = KnownReleases(own, existing, disowned(cluster, filter(None, lives), existing))
    given = CompareOptions(
        invocation.policy,
        owners,
        (release.chart if release else None, source.chart),
        source.going_back,
        replacing=bool(release and release.options.force),
    )
    comparisons = [
        compare(found, live, replace(given, owners=replace(owners, own=source.releases.get(name, own))))
        for (name, found), live in zip(copies.items(), lives, strict=True)
    ]
    checked = count(1)

    def assess(comparison: Comparison) -> Assessment:
        assessment = assess_crd(invocation, cluster, comparison, source, release, manifests)
        invocation.console.progress(Progress("Checking the CRDs' objects", next(checked), len(comparisons)))
        return assessment

    assessments = tuple(concurrently(assess, comparisons))
    served = name_holders(cluster, {c.desired.group for c in comparisons if _takes_new_names(c)})
    users = version_users(cluster, comparisons, release.stored_as if release else None)
    users = replace(users, suggest=invocation.suggest)
    return Survey(source, release, assessments, minor, users, served)


def _live_crds(invocation: Invocation, copies: dict[str, list[Crd]]) -> list[Crd | None]:
    """An excluded CRD is read only if Helm would write it, so that excluding needs no permission."""
    templated = {name for name in copies if any(c.placement is Placement.TEMPLATE for c in copies[name])}
    wanted = [name for name in copies if name in templated or not invocation.policy.excludes(name)]
    try:
        return list(map(invocation.cluster.crds(wanted).get, copies))
    except ApiError as error:
        if error.status == 403 and not templated:
            error.next_step += " If someone else looks after the CRDs, add: --exclude '*'"
        raise


def survey_offline(
    invocation: Invocation, source: Source, baseline: Source, manifests: tuple[Document, ...] | None
) -> Survey:
    """Compare with another source. `manifests`, if given, are all the objects there are."""
    old = {name: winning_copy(copies) for name, copies in _copies_by_name(baseline).items()}
    given = CompareOptions(
        invocation.policy, KnownReleases(), (baseline.chart, source.chart), going_back=False
    )
    assessments = []
    for name, copies in _copies_by_name(source).items():
        comparison = compare(copies, old.get(name), given)
        assessment = assess_crd(invocation, None, comparison, source, None, manifests or ())
        if assessment.evidence and manifests is None and comparison.needs_evidence:
            assessment.evidence.gap = "--from reads no cluster, so there are no objects to check"
            assessment.evidence.gap_remedy = "Add --objects PATH, or compare with a cluster."
        assessments.append(assessment)
    return Survey(source, None, tuple(assessments))


def _copies_by_name(source: Source) -> dict[str, list[Crd]]:
    copies = defaultdict(list)
    for crd in sorted(source.crds, key=lambda crd: crd.name):
        copies[crd.name].append(crd)
    return copies


def _takes_new_names(comparison: Comparison) -> bool:
    return comparison.writes and (
        not comparison.live or any(c.rule is NAMES_CHANGED for c in comparison.changes)
    )


def assess_crd(
    invocation: Invocation,
    cluster: Cluster | None,
    comparison: Comparison,
    source: Source,
    release: ReleaseTarget | None,
    manifests: Sequence[Document],
) -> Assessment:
    desired = comparison.desired
    rendered, files = instances(source.objects, desired), instances(tuple(manifests), desired)
    if invocation.policy.excludes(desired.name) or not (comparison.needs_evidence or rendered or files):
        return Assessment(comparison)
    replacements = Replacements(desired, redeployment(source, release))
    minor, programs = cluster.minor if cluster else None, programs_for(invocation.policy, source, desired)
    rewriter = rewriter_for(comparison, programs, minor, replacements)
    collector = EvidenceCollector(comparison, Blame(comparison.changes), replacements, minor, rewriter)
    given, files = files, [collector.rewrite_file(document) for document in files]
    if cluster and comparison.live and comparison.needs_evidence:
        collector.replay_live_objects(
            cluster.list,
            comparison.live,
            invocation.console.progress,
            source.pending_edits.get(desired.name),
            source.pending_deletions,
        )
    checks = (
        *collector.replay_manifests(rendered, from_files=False),
        *collector.replay_manifests(files, from_files=True),
    )
    if not cluster:
        collector.replay_files_as_stored(files)
    assessment = Assessment(
        comparison,
        collector.evidence,
        checks,
        programs=programs,
        rewrite=planned_rewrite(comparison, collector.evidence, rewriter, replacements) if rewriter else None,
        mended=tuple(now for was, now in zip(given, files, strict=True) if now is not was),
    )
    if assessment.relies_on_webhook and comparison.changes_converter:
        return replace(assessment, webhook_absence=_webhook_absence(cluster, desired))
    return assessment


def _webhook_absence(cluster: Cluster | None, crd: Crd) -> str | None:
    try:
        return (
            why_absent(cluster, crd.conversion_webhook or {})
            if cluster
            else "there is no cluster to look for it in"
        )
    except ClusterError as error:
        return error.problem


def redeployment(source: Source, release: ReleaseTarget | None) -> Redeployment:
    if release is None:
        return Redeployment(edits=source.pending_edits)
    before, after = (release.installed, source.objects) if release.rendered else ((), ())
    return Redeployment(
        before,
        after,
        release.default_namespace,
        release.server_side,
        release.applies_as,
        source.pending_edits,
    )
