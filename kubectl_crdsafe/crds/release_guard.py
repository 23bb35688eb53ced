"""Gathers what the release guard decides by, and adds what Helm's other deletions take with them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.cascade import Deletion
from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.model.scope import Scope
from kubectl_crdsafe.core.model.steps import Permission, Step
from kubectl_crdsafe.core.rules.cascade import cascade_findings, cascade_gaps, naming_objects
from kubectl_crdsafe.core.write.permissions import denied
from kubectl_crdsafe.crds.decide.crd_plan import HelmPart, Survey
from kubectl_crdsafe.crds.decide.release_guard import ReleaseGuard, leaving_names, unprotectable
from kubectl_crdsafe.crds.guard_releases import guard_releases
from kubectl_crdsafe.crds.model.helm_command import RunHelm
from kubectl_crdsafe.crds.model.source import ReleaseTarget, Source
from kubectl_crdsafe.crds.own_objects import OwnObjects
from kubectl_crdsafe.crds.read.helm_deletions import helm_deletions
from kubectl_crdsafe.crds.read.live_crds import (
    marked_names,
    may_have_objects,
    read_crds,
    readable_crds,
    visible_crd_metadata,
)
from kubectl_crdsafe.crds.read.render import source_of
from kubectl_crdsafe.crds.rules.harm import harm_findings
from kubectl_crdsafe.crds.rules.hook_jobs import hook_job_findings
from kubectl_crdsafe.crds.survey import survey_cluster
from kubectl_crdsafe.kube.crd import Crd, Placement, crd_names
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import CRDS, group_version_of
from kubectl_crdsafe.schema.normalise import same_spec


def guard_release(
    invocation: Invocation, survey: Survey, release: ReleaseTarget, helm: tuple[Step, ...]
) -> HelmPart:
    cluster, source = invocation.cluster, survey.source
    guard = _guard(invocation, survey, release, runs=any(isinstance(step, RunHelm) for step in helm))
    in_lists = {crd.name for crd in source.crds if crd.placement is Placement.HOOK and crd.in_list}
    undone = [crd for crd in guard.may_be_deleted if crd not in guard.released and crd.name not in in_lists]
    certain, possible = helm_deletions(cluster, release, source, guard.released, undone)
    collected = frozenset(found.name.name for found in certain.going if found.is_crd)
    part = replace(guard, collected=collected).part(helm)
    own = OwnObjects(cluster, release, source, survey.assessments)
    return replace(
        part,
        guards=(*part.guards, *guard_releases(cluster, collected | guard.left_to_helm)),
        findings=(
            *(naming_objects(finding, certain) for finding in part.findings),
            *deletion_findings(certain, possible),
            *own.findings(),
        ),
        scope=Scope.of([part.scope, Scope(deletions=(certain, possible)), own.scope]),
        unchecked=tuple(cascade_gaps(certain)),
    )


def deletion_findings(certain: Deletion, possible: Deletion) -> Iterator[Finding]:
    yield from cascade_findings(
        certain,
        "To leave the cause in place, keep it in the chart as an ordinary template, or if it is not a hook, "
        "annotate it with helm.sh/resource-policy=keep.",
    )
    for finding in cascade_findings(possible, "Run it once without --atomic."):
        yield replace(finding, message=f"if Helm fails and --atomic undoes its work, {finding.message}")


def harm_of_copies(invocation: Invocation, copies: Iterable[Crd], known: Iterable[Crd]) -> Iterator[Finding]:
    """Nothing can check a hook or an automatic rollback as it happens, so each is checked beforehand."""
    checked = list(known)
    for copy in copies:
        if any(crd.name == copy.name and same_spec(crd, copy) for crd in checked):
            continue
        if copy.placement is Placement.HOOK and invocation.helm.version.hooks_must_be_new:
            continue
        checked.append(copy)
        # The copy is written whoever owns the CRD, and whether or not it is excluded.
        source = Source((replace(copy, placement=Placement.FILE),), going_back=True)
        survey = survey_cluster(
            replace(invocation, policy=replace(invocation.policy, exclude=(), rewrites=())), source, None
        )
        # The server refuses a CRD that lacks a stored version, and then nothing is hurt.
        for assessment in (a for a in survey.assessments if not a.comparison.dropped_stored):
            for found in harm_findings(assessment, survey.server_minor):
                if found.blocks:
                    yield replace(found, message=f"in {copy.origin}, {found.message}")


def _guard(invocation: Invocation, survey: Survey, release: ReleaseTarget, *, runs: bool) -> ReleaseGuard:
    cluster, source = invocation.cluster, survey.source
    comparisons = [assessment.comparison for assessment in survey.assessments]
    leaving = [crd for crd in read_crds(cluster, leaving_names(release, source)) if not crd.terminating]
    lives = {crd.name: crd for crd in (*(c.live for c in comparisons if c.live), *leaving)}
    names = marked_names(cluster, release.name) | crd_names(release.after_failure)
    names -= {crd.name for crd in leaving}
    lives |= {crd.name: crd for crd in readable_crds(cluster, names - lives.keys())}
    written = [crd for crd in source.crds if crd.placement in (Placement.TEMPLATE, Placement.HOOK)]
    rewritten = source_of(release.after_failure, release.chart).crds
    at_risk = {c.name for c in comparisons if unprotectable(c, release)}
    at_risk |= {crd.name for crd in (*written, *rewritten) if crd.in_list}
    known = [*lives.values(), *(comparison.desired for comparison in comparisons)]
    copy_harm = harm_of_copies(invocation, (crd for crd in written if crd.name in lives), known)
    rollback_harm = harm_of_copies(
        invocation, (crd for crd in rewritten if crd.name in lives), lives.values()
    )
    helm = invocation.helm
    return ReleaseGuard(
        release,
        comparisons,
        leaving,
        {name for name in at_risk & lives.keys() if may_have_objects(cluster, lives[name])},
        invocation.policy,
        bool(leaving) and release.options.atomic and helm.version.rollback_refuses_kept_objects,
        source.looks_up_crds,
        {finding.crd: finding for finding in rollback_harm},
        source,
        tuple(crd for name, crd in lives.items() if name in names),
        tuple(readable_crds(cluster, _open_to_hook_jobs(invocation, source) - lives.keys())) if runs else (),
        tuple(copy_harm),
        _out_of_reach(cluster, lives.values()) if runs else frozenset(),
    )


def _open_to_hook_jobs(invocation: Invocation, source: Source) -> set[str]:
    """A Job that installs CRDs unseen may write any in the chart's own API groups, or if it has none, any."""
    if not any(hook_job_findings(source)):
        return set()
    groups = {crd.group for crd in source.crds} | {group_version_of(d.manifest)[0] for d in source.objects}
    names = {
        name for name in visible_crd_metadata(invocation.cluster) if not invocation.policy.excludes(name)
    }
    related = {name for name in names if name.partition(".")[2] in groups}
    return related if source.crds else names


def _out_of_reach(cluster: Cluster, crds: Iterable[Crd]) -> frozenset[str]:
    """An account that cannot delete a CRD needs no mark on it, and so no right to set one."""
    unmarked = {crd.name for crd in crds if not is_kept(crd.manifest)}
    for verb in "patch", "delete":
        unmarked = {p.name for p in denied(cluster, {Permission.to(verb, CRDS, name=n) for n in unmarked})}
    return frozenset(unmarked)
