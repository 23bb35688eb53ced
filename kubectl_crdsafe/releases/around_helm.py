"""On which side of Helm each state of a CRD falls, on its way to the desired one.

Most CRDs go straight there. One takes a detour when it must keep a version for a while (until the objects are
migrated, or Helm has moved its own), or must not depend on a webhook before that has answered.
`crds.stages.Way` says which states there are. Helm writes a templated CRD itself, so there they come before
Helm, or Helm gets a stand-in.
"""

from collections.abc import Iterable
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.apply import ApplyCrd
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.rewrite import AddNewShape, CarryLastValues, MarkRewrite, RewriteObjects
from kubectl_crdsafe.crds.rewriter import PlannedRewrite
from kubectl_crdsafe.crds.serving import ConfirmListing
from kubectl_crdsafe.crds.stages import Stage, Way
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.markers import BOTH_SHAPES
from kubectl_crdsafe.kube.objects import group_version_of
from kubectl_crdsafe.releases.conversion import (
    IN_TWO_STEPS,
    WEBHOOK_MISSING,
    can_hold_converter_back,
    needs_stand_in,
)
from kubectl_crdsafe.releases.source import ReleaseTarget
from kubectl_crdsafe.releases.steps import RecordVersions
from kubectl_crdsafe.releases.writers import CONTROLLER_OVERWRITES, AwaitRollouts, keeps_both_shapes
from kubectl_crdsafe.schema.both_shapes import with_both_shapes, with_new_versions

_PROBE_TIMEOUT = 15
# How long to go on adding a new shape that something erases although the rollout is over.
_LONGEST_ERASING = 60
_TOO_EARLY = f"Helm applies a templated CRD before the new controller can convert for it. {IN_TWO_STEPS}"


@frozen
class Stages:
    # Done for all CRDs first, and followed by one wait.
    first: ApplyCrd | None = None
    before_helm: tuple[Step, ...] = ()
    after_helm: tuple[Step, ...] = ()
    findings: tuple[Finding, ...] = ()
    # What Helm applies in place of a templated CRD.
    stand_in: Crd | None = None


def stages(
    assessment: Assessment, manager: str, release: ReleaseTarget | None, policy: Policy, migrate: bool
) -> Stages:
    live, desired, evidence = assessment.comparison.live, assessment.comparison.desired, assessment.evidence
    trusts_webhook = policy.allows(WEBHOOK_MISSING, desired.name)
    runs_helm = bool(release and release.runs_helm)
    final = ApplyCrd(
        desired,
        live,
        manager,
        assessment.comparison.repointing,
        webhook_may_be_down=trusts_webhook or runs_helm,
        may_hurt=assessment.may_hurt,
        checked_up_to=evidence.as_of if evidence and evidence.listed else 0,
    )
    if live is None:
        left_to_helm = release and release.hooks_must_be_new and desired.placement is Placement.HOOK
        return Stages(None if left_to_helm else final)

    in_release, rewrite = _used_by_release(live, release), assessment.rewrite
    if rewrite is None:
        server_side = release and _applies_server_side(release)
        kept = _open_to_helm(live, final.crd, in_release) if server_side else live
        return _placed(Way(assessment, final, kept, in_release, migrate), release, trusts_webhook, migrate)
    if release and keeps_both_shapes(assessment, release):
        return _rewrite_around_helm(assessment, rewrite, final, release, policy, migrate)
    # Once objects are rewritten, a version that is kept for a while must go on holding their new shape.
    way = Way(assessment, final, rewrite.crd, in_release, migrate)
    onward = _placed(way, release, trusts_webhook, migrate)
    opening = Stage(onward.first).steps if onward.first else ()
    rewriting = (
        _mark(live, ""),
        RewriteObjects(rewrite.crd, replace(rewrite, helms={})),
        *opening,
        CarryLastValues(rewrite.crd, rewrite),
        _mark(live, None),
    )
    return replace(onward, first=_holding(rewrite.crd, final), before_helm=(*rewriting, *onward.before_helm))


def _rewrite_around_helm(
    assessment: Assessment,
    rewrite: PlannedRewrite,
    final: ApplyCrd,
    release: ReleaseTarget,
    policy: Policy,
    migrate: bool,
) -> Stages:
    """Both shapes stay until Helm has replaced the controller. Only then does the CRD go on its way."""
    comparison, writers, timeout = assessment.comparison, assessment.writers, release.options.timeout
    both = rewrite.crd if comparison.changes_converter else with_new_versions(rewrite.crd, final.crd)
    first, live = _holding(both, final), comparison.live or both
    if_late = (
        "The objects keep both shapes for now. Run the same command again once the rollout has finished. "
        f"To go on without that, add: --allow {CONTROLLER_OVERWRITES.id}:{final.target}"
    )
    accepted = policy.allows(CONTROLLER_OVERWRITES, final.target)
    wait = [AwaitRollouts(writers, timeout, "" if accepted else if_late)] if writers.replaced else []
    trial = None if policy.allows(WEBHOOK_MISSING, final.target) else timeout
    states = _steps(Way(assessment, final, both, set(), migrate).stages(trial, finish=True))
    templated = final.crd.placement is Placement.TEMPLATE
    carried = ("conversion",) if comparison.changes_converter else ()
    before = _mark(live, ",".join(map(str, writers.replaced))), AddNewShape(both, replace(rewrite, helms={}))
    rewriting = RewriteObjects(rewrite.crd, rewrite, patience=min(timeout, _LONGEST_ERASING))
    recording = [RecordVersions(release.stored_as, final.crd)] if templated else []
    after = (*wait, rewriting, *states, CarryLastValues(both, rewrite), *recording, _mark(live, None))
    return Stages(first, before, after, stand_in=replace(first.crd, carried=carried) if templated else None)


def _holding(both: Crd, final: ApplyCrd) -> ApplyCrd:
    crd = final.crd.with_spec(**{key: both.spec.get(key) for key in ("versions", "conversion")})
    return replace(final, crd=crd, note="holding both shapes", checked_up_to=0)


def _mark(live: Crd, replaced: str | None) -> MarkRewrite:
    """It tells a later run that a rewrite has begun, and that Helm has been replacing these workloads."""
    purpose = "note the end of the rewrite of" if replaced is None else "note the start of the rewrite of"
    return MarkRewrite(live, {BOTH_SHAPES: replaced}, purpose)


def _placed(way: Way, release: ReleaseTarget | None, trusts_webhook: bool, migrate: bool) -> Stages:
    assessment, desired = way.assessment, way.final.crd
    if not (release and release.runs_helm):
        return _without_helm(way, trusts_webhook)
    # A webhook that is taken on trust may be out of this machine's reach, so no trial can wait for it.
    if needs_stand_in(assessment, release, migrate=migrate) and (way.migrates or not trusts_webhook):
        return _behind_stand_in(way, release)
    if desired.placement in (Placement.TEMPLATE, Placement.HOOK):
        return _finished_by_helm(way, release, trusts_webhook)
    return _around_helm(way, release)


VERSION_KEPT = rule(
    "version-kept",
    Severity.WARN,
    "A version stays served until Helm has upgraded the release",
    """The release's stored manifest uses it, and Helm cannot upgrade from a manifest that the server no
    longer understands. Run the same command again after Helm to finish.""",
)


def _without_helm(way: Way, trusts_webhook: bool) -> Stages:
    """Everything happens now, except that a version stays while a release depends on it."""
    message = "{} stays served, as the release's stored manifest uses it"
    remedy = "Run this again after Helm has upgraded the release."
    kept = tuple(
        Finding(VERSION_KEPT, Severity.WARN, way.final.target, message.format(version), remedy, version)
        for version in sorted(way.pinned)
    )
    states = way.stages(None if trusts_webhook else _PROBE_TIMEOUT, finish=not way.pinned)
    return replace(_all_before_helm(*states), findings=kept)


def _behind_stand_in(way: Way, release: ReleaseTarget) -> Stages:
    """Helm applies the template with what needs no new controller, and the rest follows that controller."""
    states = way.stages(release.options.timeout, finish=True)
    steps, first = (*_steps(states), RecordVersions(release.stored_as, way.final.crd)), way.held_back()
    if can_hold_converter_back(way.assessment):
        return Stages(first, after_helm=steps, stand_in=replace(first.crd, carried=("conversion",)))
    return Stages(first, after_helm=steps, stand_in=way.with_old_storage())


def _finished_by_helm(way: Way, release: ReleaseTarget, trusts_webhook: bool) -> Stages:
    """Helm applies the final CRD itself, so whatever must precede that happens before Helm."""
    assessment = way.assessment
    needs_trial = way.migrates or (assessment.comparison.changes_converter and not trusts_webhook)
    if assessment.relies_on_webhook and not needs_trial:
        first = way.held_back()
        return Stages(first, (way.repointing(first.crd),) if assessment.dependents else ())
    patience = min(_PROBE_TIMEOUT, release.options.timeout or _PROBE_TIMEOUT)
    early = _all_before_helm(*way.stages(patience, finish=not way.pinned, if_dead=_TOO_EARLY))
    if not way.pinned:
        return early
    confirm = ConfirmListing(way.final.crd, way.final.manager)
    return replace(early, after_helm=(confirm, *way.last_stage.work))


def _around_helm(way: Way, release: ReleaseTarget) -> Stages:
    """Helm leaves the CRD alone. It needs the new schemas first, and all else can wait until it is done."""
    opening, *later = way.stages(release.options.timeout, finish=True)
    if way.assessment.relies_on_webhook:
        return Stages(way.held_back(), after_helm=_steps([opening, *later]))
    return Stages(opening.apply, after_helm=(*opening.work, *_steps(later)))


def _all_before_helm(opening: Stage, *later: Stage) -> Stages:
    if opening.is_trial:
        return Stages(before_helm=_steps([opening, *later]))
    return Stages(opening.apply, before_helm=(*opening.work, *_steps(later)))


def _steps(states: Iterable[Stage]) -> tuple[Step, ...]:
    return tuple(step for stage in states for step in stage.steps)


def _used_by_release(live: Crd, release: ReleaseTarget | None) -> set[str]:
    return {group_version_of(d.manifest)[1] for d in instances(release.installed if release else (), live)}


def stopping_helm(assessment: Assessment, release: ReleaseTarget | None) -> set[str]:
    """The versions that are gone by the time that Helm applies, server-side, an object which names them."""
    comparison, evidence = assessment.comparison, assessment.evidence
    if not (release and release.runs_helm and release.server_side and comparison.live and evidence):
        return set()
    is_templated = comparison.desired.placement is Placement.TEMPLATE
    kept = set() if is_templated else _used_by_release(comparison.live, release)
    return evidence.named_by_own.intersection(comparison.removed) - kept


def _applies_server_side(release: ReleaseTarget) -> bool:
    return release.server_side or bool(release.record and release.record.server_side)


def _open_to_helm(live: Crd, desired: Crd, in_release: set[str]) -> Crd:
    """A server-side apply fails unless its result also fits the version that was last applied."""
    going = in_release & (live.versions.keys() - desired.versions.keys())
    if not going or live.conversion_webhook is not None or desired.conversion_webhook is not None:
        return live
    both = with_both_shapes(live, desired).versions
    return live.with_spec(versions=[both[name] if name in going else v for name, v in live.versions.items()])
