"""Keeps Helm from deleting a CRD in an upgrade, install or rollback."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kubectl_crdsafe.model.assessment import Comparison
from kubectl_crdsafe.model.crd import Crd, Placement, is_crd
from kubectl_crdsafe.model.findings import Finding, Rule, Severity
from kubectl_crdsafe.model.helm_command import RecheckRender, VerifyCrds
from kubectl_crdsafe.model.markers import KEEP, RESOURCE_POLICY, is_kept, refuses_keep
from kubectl_crdsafe.model.objects import Json, ObjectName
from kubectl_crdsafe.model.plan import Action, CrdEntry
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.source import ReleaseTarget, Source
from kubectl_crdsafe.model.steps import AnnotateCrd, SaveBackup, Step
from kubectl_crdsafe.plan.crd_plan import HelmPart
from kubectl_crdsafe.plan.rules.deletion import (
    HELM_DELETES_CRD,
    HELM_WRITES_EXCLUDED,
    HOOK_CRD_EXISTS,
    ROLLBACK_HURTS,
    ROLLBACK_WOULD_FAIL,
)


def installed_crds(release: ReleaseTarget) -> dict[str, Json]:
    return {ObjectName.of(d.manifest).name: d.manifest for d in release.installed if is_crd(d.manifest)}


def leaving_names(release: ReleaseTarget, source: Source) -> list[str]:
    templated = {crd.name for crd in source.crds if crd.placement is Placement.TEMPLATE}
    return sorted(installed_crds(release).keys() - templated)


def unprotectable(comparison: Comparison, release: ReleaseTarget) -> str | None:
    """Why Helm could delete this existing CRD in spite of a live keep annotation."""
    desired, options = comparison.desired, release.options
    if comparison.live and desired.placement is Placement.HOOK and desired.in_list:
        return "Helm deletes a hook that is a List before it creates it again"
    chart_keeps = is_kept(desired.manifest) and RESOURCE_POLICY not in desired.carried
    if not (options.atomic and comparison.live and desired.placement is Placement.TEMPLATE) or chart_keeps:
        return None
    if release.chart is None:
        return (
            "if the install fails, --atomic uninstalls it, and that ignores a keep annotation on the live CRD"
        )
    if (options.force or refuses_keep(desired.manifest)) and desired.name not in installed_crds(release):
        culprit = "--force" if options.force else f"the chart's own {RESOURCE_POLICY}"
        return f"{culprit} wipes its keep annotation, so that the rollback of --atomic would delete it"
    return None


@dataclass(frozen=True)
class ReleaseGuard:
    release: ReleaseTarget
    comparisons: list[Comparison]
    # The live CRDs that leave the release's manifest.
    leaving: list[Crd]
    # The unprotectable CRDs that have objects, or may have.
    exposed: set[str]
    policy: Policy
    # Whether an automatic rollback would trip over a kept CRD, as on Helm 3.
    cannot_take_back: bool
    looks_up_crds: bool
    # By CRD, what the automatic rollback's older schema would do to today's objects.
    rollback_harm: dict[str, Finding]

    def part(self, helm: tuple[Step, ...]) -> HelmPart:
        """`helm` is the steps that run Helm; without them the plan is only shown."""
        if not self._render_may_change:
            helm = tuple(step for step in helm if not isinstance(step, RecheckRender))
        released = [crd for crd in self.leaving if self._is_released(crd)]
        guards = [*map(_unkeep, filter(_has_keep, released)), *self._keep_leaving(released)]
        staying = [c for c in self.comparisons if c.desired.placement is Placement.TEMPLATE]
        guards += [_keep(c.live) for c in staying if c.live and self._needs_keep(c)]
        new_ones = [_keep(c.desired) for c in staying if not c.live and self._needs_keep(c)]
        restores = [_keep(c.live or c.desired, restores=True) for c in staying if self._may_lose_keep(c)]
        findings = (
            *self._leaving_findings(released),
            *(f for c in self.comparisons for f in self._objections(c)),
            *map(_rollback_hurts, self.rollback_harm.values()),
        )
        lives = (*(c.live for c in self.comparisons if c.live), *self.leaving)
        at_stake = [crd for crd in lives if crd.name in {*self.exposed, *self.rollback_harm}]
        known = {comparison.name for comparison in self.comparisons}
        entries = [_leaving_entry(crd, crd in released) for crd in self.leaving if crd.name not in known]
        return HelmPart(
            tuple(entries),
            findings,
            SaveBackup(tuple(step.crd for step in guards), (*released, *at_stake)),
            tuple(guards),
            (*new_ones, *helm),
            (*restores, *self._verify(released)) if helm else (),
        )

    def _is_released(self, crd: Crd) -> bool:
        return self.policy.allows(HELM_DELETES_CRD, crd.name) and not is_kept(
            installed_crds(self.release)[crd.name]
        )

    def _keep_leaving(self, released: list[Crd]) -> list[AnnotateCrd]:
        return [_keep(crd) for crd in self.leaving if crd not in released and not _has_keep(crd)]

    def _needs_keep(self, comparison: Comparison) -> bool:
        if RESOURCE_POLICY in comparison.desired.annotations or self.release.chart is None:
            return False
        # A rollback would take out a CRD that enters now.
        return comparison.name not in installed_crds(self.release) or self._render_may_change

    @property
    def _render_may_change(self) -> bool:
        """Once CRDs are written, a `lookup` or capability guard may answer Helm's real render otherwise."""
        return any(_serves_more(c) or (c.writes and self.looks_up_crds) for c in self.comparisons)

    def _may_lose_keep(self, comparison: Comparison) -> bool:
        if RESOURCE_POLICY not in comparison.desired.carried:
            return self.release.options.force and self._needs_keep(comparison)
        was_the_charts = is_kept(installed_crds(self.release).get(comparison.name, {}))
        return _has_keep(comparison.desired) and (self.release.options.force or was_the_charts)

    def _leaving_findings(self, released: list[Crd]) -> Iterator[Finding]:
        for crd in self.leaving:
            if crd in released:
                message = "it leaves the release, and Helm will delete it with all its objects"
                yield Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message)
                continue
            if not _has_keep(crd):
                message = (
                    "it leaves the release, and Helm would delete it with all its objects; it is kept instead"
                )
                remedy = f"To let it go: --allow {HELM_DELETES_CRD.id}:{crd.name}"
                yield Finding(HELM_DELETES_CRD, Severity.WARN, crd.name, message, remedy)
            if self.cannot_take_back:
                yield _rollback_warning(crd.name, "Helm 3 cannot take a kept CRD back")

    def _objections(self, comparison: Comparison) -> Iterator[Finding]:
        def block(rule: Rule, message: str, remedy: str) -> Finding:
            return Finding(rule, Severity.BLOCK, comparison.name, message, remedy)

        placement = comparison.desired.placement
        if comparison.name in self.exposed and (why := unprotectable(comparison, self.release)):
            remedy = "Turn that hook off." if placement is Placement.HOOK else "Run it once without --atomic."
            yield block(HELM_DELETES_CRD, f"it has objects, and {why}", remedy)
        if comparison.withheld and placement in (Placement.TEMPLATE, Placement.HOOK):
            remedy = "Turn it off in the chart's values, or drop --exclude."
            yield block(
                HELM_WRITES_EXCLUDED,
                "it is excluded, but the chart templates it, so Helm would write it",
                remedy,
            )
        lone_hook = placement is Placement.HOOK and not comparison.desired.in_list
        if lone_hook and comparison.live and self.release.hooks_must_be_new:
            remedy = "Turn that hook off, or use --no-hooks or Helm 4."
            yield block(HOOK_CRD_EXISTS, "it is a hook and exists already, so Helm 3 would fail", remedy)
        if self.release.options.atomic and placement is Placement.TEMPLATE and comparison.moves_storage:
            yield _rollback_warning(comparison.name, "the storage version changes")

    def _verify(self, released: list[Crd]) -> list[VerifyCrds]:
        crds = {c.name: c.live or c.desired for c in self.comparisons if c.live or c.writes}
        crds |= {crd.name: crd for crd in self.leaving}
        remaining = tuple(crd for name, crd in crds.items() if name not in {gone.name for gone in released})
        return [VerifyCrds(remaining)] if remaining else []


def _leaving_entry(crd: Crd, released: bool) -> CrdEntry:
    if released:
        return CrdEntry(crd.name, Action.DELETE, note="Helm deletes it")
    return CrdEntry(crd.name, Action.SKIP, note="leaves the release, and is kept")


def _serves_more(comparison: Comparison) -> bool:
    served = comparison.live.served_versions if comparison.live else ()
    return comparison.writes and not set(comparison.desired.served_versions) <= set(served)


def _has_keep(crd: Crd) -> bool:
    return is_kept(crd.manifest)


def _keep(crd: Crd, *, restores: bool = False) -> AnnotateCrd:
    return AnnotateCrd(crd, dict(KEEP), "put keep back on" if restores else "tell Helm to keep", restores)


def _unkeep(crd: Crd) -> AnnotateCrd:
    return AnnotateCrd(crd, {RESOURCE_POLICY: None}, "let Helm delete")


def _rollback_hurts(harm: Finding) -> Finding:
    message = f"if the upgrade fails, --atomic puts the last revision's CRD back: {harm.message}"
    return replace(harm, rule=ROLLBACK_HURTS, message=message, remedy="Run it once without --atomic.")


def _rollback_warning(crd: str, why: str) -> Finding:
    message = f"{why}, so an automatic rollback would fail"
    return Finding(ROLLBACK_WOULD_FAIL, Severity.WARN, crd, message, "If it does, use helm crdsafe rollback.")
