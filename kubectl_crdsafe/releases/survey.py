"""Compares a source with the cluster or a baseline, gathers evidence, and makes a plan of the result.

Only the survey reads. The findings and the ordered steps are drawn from it alone, with or without a cluster.
A step on one CRD's way comes from `around_helm`, and one that every run of Helm needs from `keep`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from difflib import get_close_matches
from itertools import count

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.core.console import Progress
from kubectl_crdsafe.core.findings import Finding, Suggest, Unchecked, in_current_context
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Plan, digest_of, spec_digest
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Scope, Step
from kubectl_crdsafe.crds.apply import manager_for
from kubectl_crdsafe.crds.compare import CompareOptions, Comparison, compare
from kubectl_crdsafe.crds.evidence import EvidenceCollector
from kubectl_crdsafe.crds.harm import (
    Assessment,
    Blame,
    harm_findings,
    manifest_findings,
    unchecked,
    with_missing_converter,
)
from kubectl_crdsafe.crds.live import name_holders
from kubectl_crdsafe.crds.refusals import Redeployed, predicted_refusals
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.retirement import retirement_findings, unseen_dependents
from kubectl_crdsafe.crds.rewrite_check import drop_findings, planned_rewrite, rewrite_findings, rewriter_for
from kubectl_crdsafe.crds.rewrite_offers import with_offers
from kubectl_crdsafe.crds.rules.definition import NAMES_CHANGED
from kubectl_crdsafe.crds.rules.provenance import KnownReleases, NameHolders, winning_copy
from kubectl_crdsafe.crds.serving import AwaitCrds
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.objects import Document, Resource
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.around_helm import stages, stopping_helm
from kubectl_crdsafe.releases.conversion import missing_webhook_findings, with_conversion_cause
from kubectl_crdsafe.releases.hooks import hook_job_findings
from kubectl_crdsafe.releases.record_size import record_size_findings
from kubectl_crdsafe.releases.records import disowned, possibly_existing
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, redeployment
from kubectl_crdsafe.releases.steps import RunHelm
from kubectl_crdsafe.releases.wedged import VersionUsers, user_findings, version_users
from kubectl_crdsafe.releases.writers import rollback_findings, writer_findings


@frozen
class Survey:
    """Everything that was gathered for one source."""

    source: Source
    release: ReleaseTarget | None
    assessments: tuple[Assessment, ...]
    # None without a cluster.
    server_minor: int | None = None
    users: VersionUsers = field(default_factory=VersionUsers)
    # What the cluster serves, where a new name could conflict with it.
    served: tuple[Resource | Crd, ...] = ()
    # Where a deployer applies the CRDs and crdsafe does not: whether it fails on a key that is unknown.
    deployer_is_strict: bool | None = None
    # Whether the server is about to judge the CRDs that are written, so that its refusals need no predicting.
    dry_run_follows: bool = False
    suggest: Suggest = field(default=in_current_context, repr=False, compare=False, kw_only=True)


def require_rewritten_crds(policy: Policy, source: Source) -> None:
    """A policy file may serve many charts, but a flag that matches nothing is a slip."""
    names = [crd.name for crd in source.crds]
    for rewrite in policy.rewrites:
        if rewrite.one_off and rewrite.crd not in names:
            close = get_close_matches(rewrite.crd, names, cutoff=0.4)
            remedy = f"Did you mean {close[0]}?" if close else "Give the CRD's full name before the first =."
            raise InputError(f"--rewrite names {rewrite.crd}, and the source has no such CRD", remedy)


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
    charts = release.chart if release else None, source.chart
    replacing = bool(release and release.options.force)
    given = CompareOptions(invocation.policy, owners, charts, source.going_back, replacing=replacing)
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
    users = version_users(invocation, comparisons, release.stored_as if release else None)
    return Survey(source, release, assessments, minor, users, served, suggest=invocation.suggest)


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
    charts = baseline.chart, source.chart
    given = CompareOptions(invocation.policy, KnownReleases(), charts, going_back=False)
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
    is_renamed = any(change.rule is NAMES_CHANGED for change in comparison.changes)
    return comparison.writes and (not comparison.live or is_renamed)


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
        progress = invocation.console.progress
        edit = source.pending_edits.get(desired.name)
        collector.replay_live_objects(cluster.list, comparison.live, progress, edit, source.pending_deletions)
    of_chart = tuple(collector.replay_manifests(rendered, from_files=False))
    checks = (*of_chart, *collector.replay_manifests(files, from_files=True))
    if not cluster:
        collector.replay_files_as_stored(files)
    evidence = collector.evidence
    rewrite = planned_rewrite(comparison, evidence, rewriter, replacements) if rewriter else None
    fixed = tuple(now for was, now in zip(given, files, strict=True) if now is not was)
    assessment = Assessment(comparison, evidence, checks, programs=programs, rewrite=rewrite, fixed=fixed)
    if assessment.relies_on_webhook and comparison.changes_converter:
        return replace(assessment, webhook_absence=_webhook_absence(cluster, desired))
    return assessment


def programs_for(policy: Policy, source: Source, crd: Crd) -> tuple[str, ...]:
    due = (rewrite for rewrite in policy.rewrites if rewrite.one_off or not source.going_back)
    return tuple(dict.fromkeys(rewrite.jq for rewrite in due if rewrite.crd == crd.name))


def _webhook_absence(cluster: Cluster | None, crd: Crd) -> str | None:
    if cluster is None:
        return "there is no cluster to look for it in"
    try:
        return why_absent(cluster, crd.conversion_webhook or {})
    except ClusterError as error:
        return error.problem


@frozen
class HelmPart:
    """What a Helm command adds to the plan."""

    entries: tuple[CrdEntry, ...] = ()
    findings: tuple[Finding, ...] = ()
    scope: Scope = field(default_factory=Scope)
    # Run before any CRD is applied, after all are, and last.
    opening: tuple[Step, ...] = ()
    helm: tuple[Step, ...] = ()
    closing: tuple[Step, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()


def crd_plan(heading: Heading, survey: Survey, policy: Policy, helm: HelmPart, *, migrate: bool) -> Plan:
    """Without a cluster, a plan has no steps."""
    writing = [assessment for assessment in survey.assessments if assessment.comparison.writes]
    staged = [stages(a, manager_for(a.comparison), survey.release, policy, migrate) for a in writing]
    firsts = [each.first for each in staged if each.first]
    stand_ins = tuple(each.stand_in for each in staged if each.stand_in)
    steps = [*helm.opening, *firsts]
    steps += [AwaitCrds(tuple(step.target for step in firsts))] if firsts else []
    steps += (step for each in staged for step in each.before_helm)
    for step in helm.helm:
        steps.append(replace(step, stand_ins=stand_ins) if stand_ins and isinstance(step, RunHelm) else step)
    steps += (step for each in staged for step in each.after_helm)
    steps += helm.closing
    names = NameHolders(survey.served, [assessment.comparison.desired for assessment in writing])
    findings: list[Finding] = []
    for assessment in survey.assessments:
        of_crd = _findings(assessment, survey, names, policy, migrate)
        findings += with_conversion_cause(of_crd, assessment, survey.release, policy, survey.suggest)
    findings += (found for each in staged for found in each.findings)
    findings += (*hook_job_findings(survey.source), *survey.source.findings, *helm.findings)
    findings += record_size_findings(survey.source, survey.release)
    gaps = [gap for assessment in survey.assessments for gap in unchecked(assessment)]
    gaps += [Unchecked("", reason) for reason in survey.users.unreadable]
    gaps += unseen_dependents(survey.assessments)
    gaps += (Unchecked(a.comparison.name, gap) for a in writing for gap in a.writers.gaps)
    entries = (*(_entry(a, policy, migrate) for a in survey.assessments), *helm.entries)
    fixed = tuple(document for assessment in survey.assessments for document in assessment.fixed)
    plan = Plan(heading, entries, policy.judge(findings), (*gaps, *helm.unchecked), fixed=fixed)
    return plan if survey.server_minor is None else replace(plan, steps=tuple(steps), leads_to=helm.scope)


def _entry(assessment: Assessment, policy: Policy, migrate: bool) -> CrdEntry:
    comparison, evidence = assessment.comparison, assessment.evidence
    counted = evidence and not evidence.gap and (comparison.needs_evidence or evidence.object_count)
    checked = evidence.object_count if evidence and counted else None
    descriptions = comparison.descriptions_changed if comparison.writes else 0
    rewrites = [rewrite.jq for rewrite in policy.rewrites if rewrite.crd == comparison.name]
    digest = digest_of(spec_digest(comparison.live), spec_digest(comparison.desired), rewrites, migrate)
    note = comparison.note or comparison.repointing
    return CrdEntry(comparison.name, comparison.action, checked, descriptions, note, digest)


def _redeployed(comparison: Comparison, survey: Survey) -> Redeployed | None:
    release, strict, sent = survey.release, survey.deployer_is_strict, survey.source.crds
    if strict is None and release and release.rendered:
        strict, sent = release.server_side, tuple(survey.source.written_by_helm)
    copies = [crd for crd in sent if crd.name == comparison.name]
    if strict is None or not copies or comparison.action is Action.SKIP:
        return None
    return Redeployed(winning_copy(copies), strict)


def _findings(
    assessment: Assessment, survey: Survey, names: NameHolders, policy: Policy, migrate: bool
) -> Iterator[Finding]:
    comparison, release = assessment.comparison, survey.release
    yield from comparison.findings
    yield from predicted_refusals(
        comparison,
        applied=comparison.writes and survey.deployer_is_strict is None,
        redeployed=_redeployed(comparison, survey),
        dry_run_follows=survey.dry_run_follows,
    )
    if comparison.writes:
        yield from filter(None, [names.conflict(comparison.desired, comparison.live)])
    yield from retirement_findings(
        assessment, migrate=migrate, stopping_helm=stopping_helm(assessment, release)
    )
    yield from user_findings(comparison, survey.users)
    yield from missing_webhook_findings(assessment, survey.source, release, migrate=migrate)
    harm = harm_findings(assessment, survey.server_minor)
    # `restore` takes no rewrite.
    if survey.source.going_back and not (release and release.rendered):
        yield from harm
    else:
        charts_own = instances(survey.source.objects, comparison.desired)
        yield from with_missing_converter(with_offers(harm, assessment, charts_own), assessment)
    yield from rollback_findings(assessment, release)
    rendered = f"Helm release {release.name}" if release and release.rendered else ""
    yield from rewrite_findings(assessment, rendered)
    yield from drop_findings(assessment, policy)
    yield from writer_findings(assessment, release)
    yield from manifest_findings(assessment, server_side=bool(release and release.server_side))
