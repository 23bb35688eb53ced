"""Compares a source with the cluster or a baseline, and gathers the evidence that the changes call for."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.gather.evidence import Witness
from kubectl_crdsafe.gather.releases import possibly_existing, version_users
from kubectl_crdsafe.gather.replacements import Replacements
from kubectl_crdsafe.model.assessment import Assessment, Comparison
from kubectl_crdsafe.model.crd import Crd, Placement
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.objects import Document
from kubectl_crdsafe.model.release import owning_release
from kubectl_crdsafe.model.source import ReleaseTarget, Source, instances
from kubectl_crdsafe.plan.blame import Blame
from kubectl_crdsafe.plan.compare import Circumstances, compare
from kubectl_crdsafe.plan.crd_plan import Survey
from kubectl_crdsafe.plan.rules.definition import NAMES_CHANGED
from kubectl_crdsafe.plan.rules.provenance import Owners, winning_copy
from kubectl_crdsafe.workflows.invocation import Invocation


def survey_cluster(
    invocation: Invocation,
    source: Source,
    release: ReleaseTarget | None,
    manifests: tuple[Document, ...] = (),
) -> Survey:
    cluster, copies = invocation.cluster, _copies_by_name(source)
    invocation.console.progress("Reading the cluster's CRDs")
    minor, own = cluster.minor, release.name if release else None

    def live_crd(name: str) -> Crd | None:
        # An excluded CRD is read only if Helm would write it, so that excluding needs no permission.
        templated = any(copy.placement is Placement.TEMPLATE for copy in copies[name])
        try:
            return cluster.crd(name) if templated or not invocation.policy.excludes(name) else None
        except ApiError as error:
            if error.status == 403 and not templated:
                error.next_step += " If someone else looks after the CRDs, add: --exclude '*'"
            raise

    lives = concurrently(live_crd, copies)
    named = {owner for live in lives if live and (owner := owning_release(live.manifest)) and owner != own}
    owners = Owners(own, possibly_existing(cluster, named))
    given = Circumstances(
        invocation.policy,
        owners,
        (release.chart if release else None, source.chart),
        source.going_back,
        replacing=bool(release and release.options.force),
    )
    comparisons = [compare(found, live, given) for found, live in zip(copies.values(), lives, strict=True)]
    assessments = tuple(_assess(invocation, cluster, c, source, release, manifests) for c in comparisons)
    served = discover(cluster).resources if any(map(_takes_new_names, comparisons)) else ()
    return Survey(source, release, assessments, minor, version_users(cluster, comparisons, own), served)


def survey_offline(
    invocation: Invocation, source: Source, baseline: Source, manifests: tuple[Document, ...] | None
) -> Survey:
    """Compare with another source. `manifests`, if given, are all the objects there are."""
    old = {name: winning_copy(copies) for name, copies in _copies_by_name(baseline).items()}
    given = Circumstances(invocation.policy, Owners(), (baseline.chart, source.chart), going_back=False)
    assessments = []
    for name, copies in _copies_by_name(source).items():
        comparison = compare(copies, old.get(name), given)
        assessment = _assess(invocation, None, comparison, source, None, manifests or ())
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


def _assess(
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
    replacements = Replacements(desired, source, release)
    witness = Witness(comparison, Blame(comparison.changes), replacements, cluster.minor if cluster else None)
    if cluster and comparison.live and comparison.needs_evidence:
        witness.hear_cluster(
            cluster, comparison.live, invocation.console.progress, source.as_left.get(desired.name)
        )
    checks = (
        *witness.hear_manifests(rendered, from_files=False),
        *witness.hear_manifests(files, from_files=True),
    )
    if not cluster:
        witness.evidence.object_count = len(files)
    assessment = Assessment(comparison, witness.evidence, checks)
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
