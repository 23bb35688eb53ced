"""The states that one CRD passes through on its way to the desired one.

Most go straight there. A CRD takes a detour when it must keep a version for a while (until the objects are
migrated, or until Helm has moved its own), or must not depend on a webhook before that has answered.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from kubectl_crdsafe.model.assessment import Assessment
from kubectl_crdsafe.model.crd import Crd, Placement
from kubectl_crdsafe.model.findings import Finding, Severity
from kubectl_crdsafe.model.helm_command import RecordVersions
from kubectl_crdsafe.model.objects import group_version_of
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.source import ReleaseTarget, instances
from kubectl_crdsafe.model.steps import ApplyCrd, AwaitCrds, MigrateObjects, Step, SwitchConversion
from kubectl_crdsafe.plan.rules.conversion import IN_TWO_STEPS, WEBHOOK_MISSING, needs_stand_in
from kubectl_crdsafe.plan.rules.retirement import VERSION_KEPT

_PROBE_TIMEOUT = 15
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


def stages(
    assessment: Assessment, manager: str, release: ReleaseTarget | None, policy: Policy, migrate: bool
) -> Stages:
    comparison = assessment.comparison
    live, desired = comparison.live, comparison.desired
    final = ApplyCrd(desired, live, manager)
    if live is None:
        left_to_helm = release and release.hooks_must_be_new and desired.placement is Placement.HOOK
        return Stages(None if left_to_helm else final)

    pinned = _used_by_release(live, release) & set(comparison.retiring)
    route = _Route(assessment, final, live, pinned, migrate)
    if not (release and release.runs_helm):
        skip_trial = policy.allows(WEBHOOK_MISSING, live.name)
        steps = route.steps(trial_timeout=None if skip_trial else _PROBE_TIMEOUT, finish=not pinned)
        message = "{} stays served, as the release's stored manifest uses it"
        remedy = "Run this again after Helm has upgraded the release."
        kept = (
            Finding(VERSION_KEPT, Severity.WARN, live.name, message.format(v), remedy, v)
            for v in sorted(pinned)
        )
        return _before_helm(steps, tuple(kept))
    if needs_stand_in(assessment, release, migrate=migrate):
        steps = (*route.steps(release.options.timeout, finish=True), RecordVersions(release.name, desired))
        return Stages(route.held_back(), after_helm=steps, stand_in=route.with_old_storage())
    if desired.placement in (Placement.TEMPLATE, Placement.HOOK):
        # Helm applies the final CRD itself, so whatever must precede that happens before Helm.
        untried = route.migrates or (
            comparison.changes_converter and not policy.allows(WEBHOOK_MISSING, live.name)
        )
        if assessment.relies_on_webhook and not untried:
            return Stages(route.held_back())
        patience = min(_PROBE_TIMEOUT, release.options.timeout or _PROBE_TIMEOUT)
        return _before_helm(route.steps(trial_timeout=patience, finish=not pinned, if_dead=_TOO_EARLY))
    steps = route.steps(trial_timeout=release.options.timeout, finish=True)
    if assessment.relies_on_webhook:
        return Stages(route.held_back(), after_helm=steps)
    return replace(_before_helm(steps[:2]), after_helm=steps[2:])


def _used_by_release(live: Crd, release: ReleaseTarget | None) -> set[str]:
    return {group_version_of(d.manifest)[1] for d in instances(release.installed if release else (), live)}


def _before_helm(steps: tuple[Step, ...], findings: tuple[Finding, ...] = ()) -> Stages:
    first = steps[0]
    if type(first) is ApplyCrd:
        # Its own wait gives way to the one for all.
        return Stages(first, steps[2:], findings=findings)
    return Stages(None, steps, findings=findings)


class _Route:
    def __init__(
        self, assessment: Assessment, final: ApplyCrd, live: Crd, pinned: set[str], migrate: bool
    ) -> None:
        comparison, evidence = assessment.comparison, assessment.evidence
        self._assessment, self._final, self._live = assessment, final, live
        self._removed = [name for name in live.versions if name not in final.crd.versions]
        written_at = {version for version, _ in evidence.managers} if evidence else set()
        self.migrates = migrate and bool(comparison.dropped_stored or written_at.intersection(self._removed))
        self._kept = pinned | set(self._removed if self.migrates else ())

    def steps(self, trial_timeout: float | None, *, finish: bool, if_dead: str = _RETRY) -> tuple[Step, ...]:
        final, wait = self._final, AwaitCrds((self._live.name,))
        steps: list[Step] = []
        if self._assessment.relies_on_webhook and trial_timeout is not None:
            trial = self.with_old_storage()
            steps.append(
                SwitchConversion(
                    trial, self._live, final.manager, "storage as before", trial_timeout, if_dead
                )
            )
        bridge = _keeping(final.crd, self._live, self._kept)
        note = f"still with {', '.join(sorted(self._kept))}" if self._kept else ""
        steps += replace(final, crd=bridge, note=note), wait
        if self.migrates:
            steps.append(MigrateObjects(bridge, tuple(self._removed)))
        if self._kept and finish:
            steps += final, wait
        return tuple(steps)

    def held_back(self) -> ApplyCrd:
        """The new schemas, with nothing that needs the new controller."""
        crd, live = self.with_old_storage(), self._live
        if not self._assessment.comparison.changes_converter:
            return replace(self._final, crd=crd, note="storage as before")
        versions = [
            {**crd.versions.get(name, version), "served": version["served"], "storage": version["storage"]}
            for name, version in live.versions.items()
        ]
        crd = crd.with_spec(versions=versions, conversion=live.spec.get("conversion"))
        return replace(self._final, crd=crd, note="versions and conversion as before")

    def with_old_storage(self) -> Crd:
        storage, desired = self._live.storage_version, self._final.crd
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
