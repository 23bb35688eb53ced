"""The states that one CRD passes through on its way to the desired one.

Most go straight there. A CRD takes a detour when it must keep a version for a while (until the objects are
migrated, or until Helm has moved its own), or must not depend on a webhook before that has answered.

`_Route` says which states there are, in order, and `stages` says on which side of Helm each falls. A new
state is one more `_Stage` in `_Route.stages`.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.steps import (
    ApplyCrd,
    AwaitCrds,
    ConfirmListing,
    MendManagedFields,
    MigrateObjects,
    Step,
    SwitchConversion,
)
from kubectl_crdsafe.crds.decide.rewriter import PlannedRewrite
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.dependents import RepointDependents
from kubectl_crdsafe.crds.model.helm_command import RecordVersions
from kubectl_crdsafe.crds.model.rewrite import AddNewShape, CarryLastValues, MarkRewrite, RewriteObjects
from kubectl_crdsafe.crds.model.rollouts import AwaitRollouts
from kubectl_crdsafe.crds.model.source import ReleaseTarget
from kubectl_crdsafe.crds.rules.conversion import (
    IN_TWO_STEPS,
    WEBHOOK_MISSING,
    can_hold_converter_back,
    needs_stand_in,
)
from kubectl_crdsafe.crds.rules.retirement import VERSION_KEPT
from kubectl_crdsafe.crds.rules.writers import CONTROLLER_OVERWRITES, keeps_both_shapes
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.markers import BOTH_SHAPES
from kubectl_crdsafe.kube.objects import group_version_of
from kubectl_crdsafe.schema.both_shapes import with_both_shapes, with_new_versions

_PROBE_TIMEOUT = 15
# How long to go on adding a new shape that something erases although the rollout is over.
_LONGEST_ERASING = 60
_RETRY = "Get the controller that serves it running, then run the same command again."
_TOO_EARLY = f"Helm applies a templated CRD before the new controller can convert for it. {IN_TWO_STEPS}"


@dataclass(frozen=True)
class Stages:
    # Done for all CRDs first, and followed by one wait.
    first: ApplyCrd | None = None
    before_helm: tuple[Step, ...] = ()
    after_helm: tuple[Step, ...] = ()
    findings: tuple[Finding, ...] = ()
    # What Helm applies in place of a templated CRD.
    stand_in: Crd | None = None


@dataclass(frozen=True)
class _Stage:
    """One state of the CRD, and the work on its objects that needs that state."""

    apply: ApplyCrd
    work: tuple[Step, ...] = ()

    @property
    def is_trial(self) -> bool:
        """A trial does its own waiting, so that it can go back."""
        return isinstance(self.apply, SwitchConversion)

    @property
    def steps(self) -> tuple[Step, ...]:
        wait = () if self.is_trial else (AwaitCrds((self.apply.target,)),)
        return (self.apply, *wait, *self.work)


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
        webhook_may_be_down=trusts_webhook or runs_helm,
        may_hurt=assessment.may_hurt,
        checked_up_to=evidence.as_of if evidence and evidence.listed else 0,
    )
    if live is None:
        left_to_helm = release and release.hooks_must_be_new and desired.placement is Placement.HOOK
        return Stages(None if left_to_helm else final)

    in_release, rewrite = _used_by_release(live, release), assessment.rewrite
    if rewrite is None:
        kept = (
            _open_to_helm(live, final.crd, in_release) if release and _applies_server_side(release) else live
        )
        return _placed(_Route(assessment, final, kept, in_release, migrate), release, trusts_webhook, migrate)
    if release and keeps_both_shapes(assessment, release):
        return _rewrite_around_helm(assessment, rewrite, final, release, policy, migrate)
    # Once objects are rewritten, a version that is kept for a while must go on holding their new shape.
    onward = _placed(
        _Route(assessment, final, rewrite.crd, in_release, migrate), release, trusts_webhook, migrate
    )
    opening = _Stage(onward.first).steps if onward.first else ()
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
    way = _steps(_Route(assessment, final, both, set(), migrate).stages(trial, finish=True))
    templated = final.crd.placement is Placement.TEMPLATE
    carried = ("conversion",) if comparison.changes_converter else ()
    return Stages(
        first,
        (_mark(live, ",".join(map(str, writers.replaced))), AddNewShape(both, replace(rewrite, helms={}))),
        (
            *wait,
            RewriteObjects(rewrite.crd, rewrite, patience=min(timeout, _LONGEST_ERASING)),
            *way,
            CarryLastValues(both, rewrite),
            *([RecordVersions(release.stored_as, final.crd)] if templated else []),
            _mark(live, None),
        ),
        stand_in=replace(first.crd, carried=carried) if templated else None,
    )


def _holding(both: Crd, final: ApplyCrd) -> ApplyCrd:
    crd = final.crd.with_spec(**{key: both.spec.get(key) for key in ("versions", "conversion")})
    return replace(final, crd=crd, note="holding both shapes", checked_up_to=0)


def _mark(live: Crd, replaced: str | None) -> MarkRewrite:
    """It tells a later run that a rewrite has begun, and that Helm has been replacing these workloads."""
    purpose = "note the end of the rewrite of" if replaced is None else "note the start of the rewrite of"
    return MarkRewrite(live, {BOTH_SHAPES: replaced}, purpose)


def _placed(route: "_Route", release: ReleaseTarget | None, trusts_webhook: bool, migrate: bool) -> Stages:
    assessment, desired = route.assessment, route.final.crd
    if not (release and release.runs_helm):
        return _without_helm(route, trusts_webhook)
    # A webhook that is taken on trust may be out of this machine's reach, so no trial can wait for it.
    if needs_stand_in(assessment, release, migrate=migrate) and (route.migrates or not trusts_webhook):
        return _behind_stand_in(route, release)
    if desired.placement in (Placement.TEMPLATE, Placement.HOOK):
        return _finished_by_helm(route, release, trusts_webhook)
    return _around_helm(route, release)


def _without_helm(route: "_Route", trusts_webhook: bool) -> Stages:
    """Everything happens now, except that a version stays while a release depends on it."""
    message = "{} stays served, as the release's stored manifest uses it"
    remedy = "Run this again after Helm has upgraded the release."
    kept = tuple(
        Finding(VERSION_KEPT, Severity.WARN, route.final.target, message.format(version), remedy, version)
        for version in sorted(route.pinned)
    )
    way = route.stages(None if trusts_webhook else _PROBE_TIMEOUT, finish=not route.pinned)
    return replace(_all_before_helm(*way), findings=kept)


def _behind_stand_in(route: "_Route", release: ReleaseTarget) -> Stages:
    """Helm applies the template with what needs no new controller, and the rest follows that controller."""
    way = route.stages(release.options.timeout, finish=True)
    steps, first = (*_steps(way), RecordVersions(release.stored_as, route.final.crd)), route.held_back()
    if can_hold_converter_back(route.assessment):
        return Stages(first, after_helm=steps, stand_in=replace(first.crd, carried=("conversion",)))
    return Stages(first, after_helm=steps, stand_in=route.with_old_storage())


def _finished_by_helm(route: "_Route", release: ReleaseTarget, trusts_webhook: bool) -> Stages:
    """Helm applies the final CRD itself, so whatever must precede that happens before Helm."""
    assessment = route.assessment
    needs_trial = route.migrates or (assessment.comparison.changes_converter and not trusts_webhook)
    if assessment.relies_on_webhook and not needs_trial:
        first = route.held_back()
        return Stages(first, (route.repointing(first.crd),) if assessment.dependents else ())
    patience = min(_PROBE_TIMEOUT, release.options.timeout or _PROBE_TIMEOUT)
    early = _all_before_helm(*route.stages(patience, finish=not route.pinned, if_dead=_TOO_EARLY))
    if not route.pinned:
        return early
    confirm = ConfirmListing(route.final.crd, route.final.manager)
    return replace(early, after_helm=(confirm, *route.last_stage.work))


def _around_helm(route: "_Route", release: ReleaseTarget) -> Stages:
    """Helm leaves the CRD alone. It needs the new schemas first, and all else can wait until it is done."""
    opening, *later = route.stages(release.options.timeout, finish=True)
    if route.assessment.relies_on_webhook:
        return Stages(route.held_back(), after_helm=_steps([opening, *later]))
    return Stages(opening.apply, after_helm=(*opening.work, *_steps(later)))


def _all_before_helm(opening: _Stage, *later: _Stage) -> Stages:
    if opening.is_trial:
        return Stages(before_helm=_steps([opening, *later]))
    return Stages(opening.apply, before_helm=(*opening.work, *_steps(later)))


def _steps(way: Iterable[_Stage]) -> tuple[Step, ...]:
    return tuple(step for stage in way for step in stage.steps)


def _used_by_release(live: Crd, release: ReleaseTarget | None) -> set[str]:
    return {group_version_of(d.manifest)[1] for d in instances(release.installed if release else (), live)}


def _applies_server_side(release: ReleaseTarget) -> bool:
    return release.server_side or bool(release.record and release.record.server_side)


def _open_to_helm(live: Crd, desired: Crd, in_release: set[str]) -> Crd:
    """A server-side apply fails unless its result also fits the version that was last applied."""
    going = in_release & (live.versions.keys() - desired.versions.keys())
    if not going or live.conversion_webhook is not None or desired.conversion_webhook is not None:
        return live
    both = with_both_shapes(live, desired).versions
    return live.with_spec(versions=[both[name] if name in going else v for name, v in live.versions.items()])


class _Route:
    """The states between a live CRD and the final one, whoever applies them and whenever."""

    def __init__(
        self, assessment: Assessment, final: ApplyCrd, live: Crd, in_release: set[str], migrate: bool
    ) -> None:
        comparison, evidence = assessment.comparison, assessment.evidence
        self.assessment, self.final, self._live = assessment, final, live
        self._removed = [name for name in live.versions if name not in final.crd.versions]
        written_at = {version for version, _ in evidence.managers} if evidence else set()
        self.migrates = migrate and bool(comparison.dropped_stored or written_at.intersection(self._removed))
        # The versions that must stay served until Helm has moved the release off them.
        self.pinned = in_release & set(comparison.retiring)
        self._repoints = bool(assessment.dependents)
        self._kept = self.pinned | set(self._removed if self.migrates else ())
        self._kept |= set(comparison.retiring if self._repoints else ())

    def stages(self, trial_timeout: float | None, *, finish: bool, if_dead: str = _RETRY) -> Iterator[_Stage]:
        """With no timeout, a webhook is not tried. Without `finish`, the kept versions are still there."""
        if self.assessment.relies_on_webhook and trial_timeout is not None:
            yield self._trial(trial_timeout, if_dead)
        if self._kept:
            yield self._with_kept_versions()
        if finish or not self._kept:
            yield self.last_stage

    @property
    def last_stage(self) -> _Stage:
        return _Stage(self.final, (MendManagedFields(self.final.crd),) if self.migrates else ())

    def _trial(self, timeout: float, if_dead: str) -> _Stage:
        crd, manager = self.with_old_storage(), self.final.manager
        trial = SwitchConversion(crd, self.final.live, manager, "storage as before", timeout, if_dead)
        return _Stage(replace(trial, may_hurt=True, checked_up_to=self.final.checked_up_to))

    def _with_kept_versions(self) -> _Stage:
        crd = _keeping(self.final.crd, self._live, self._kept)
        apply = replace(self.final, crd=crd, note=f"still with {', '.join(sorted(self._kept))}")
        migration = (MigrateObjects(crd, tuple(self._removed)),) if self.migrates else ()
        return _Stage(apply, (*migration, self.repointing(crd)) if self._repoints else migration)

    def repointing(self, crd: Crd) -> RepointDependents:
        found = self.assessment.dependents, self.assessment.below_dependents
        retiring, staying = self.assessment.comparison.retiring, self.final.crd.preferred_version
        return RepointDependents(crd, tuple(retiring), staying or crd.storage_version, *found)

    def held_back(self) -> ApplyCrd:
        """The new schemas, with nothing that needs the new controller."""
        crd, live = self.with_old_storage(), self._live
        if not self.assessment.comparison.changes_converter:
            return replace(self.final, crd=crd, note="storage as before")
        versions = [
            {**crd.versions.get(name, version), "served": version["served"], "storage": version["storage"]}
            for name, version in live.versions.items()
        ]
        crd = crd.with_spec(versions=versions, conversion=live.spec.get("conversion"))
        return replace(self.final, crd=crd, note="versions and conversion as before")

    def with_old_storage(self) -> Crd:
        storage, desired = self._live.storage_version, self.final.crd
        crd = _keeping(desired, self._live, self._kept | ({storage} - set(desired.served_versions)))
        return crd.with_spec(versions=[{**v, "storage": name == storage} for name, v in crd.versions.items()])


def _keeping(desired: Crd, live: Crd, kept: Collection[str]) -> Crd:
    """`desired`, with these versions of `live` present, and served if they are now."""
    if not kept:
        return desired
    versions = dict(desired.versions)
    for name in sorted(kept):
        old = live.versions[name]
        versions[name] = {**versions.get(name, {**old, "storage": False}), "served": old["served"]}
    return desired.with_spec(versions=list(versions.values()))
