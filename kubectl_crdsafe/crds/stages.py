"""The states that a CRD passes through, where one write cannot safely take it to the final one.

A new webhook is tried before storage moves. A version stays until its objects are migrated, their dependents
are repointed, and the release has left it.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.apply import ApplyCrd
from kubectl_crdsafe.crds.conversion import SwitchConversion
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.migrate import FixManagedFields, MigrateObjects
from kubectl_crdsafe.crds.retirement import RepointDependents, breaking_entries
from kubectl_crdsafe.crds.serving import AwaitCrds
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd

_RETRY = "Get the controller that serves it running, then run the same command again."


@frozen
class Stage:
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


class Way:
    """The states between a live CRD and the final one, whoever applies them and whenever."""

    def __init__(
        self, assessment: Assessment, final: ApplyCrd, live: Crd, in_release: set[str], migrate: bool
    ) -> None:
        comparison = assessment.comparison
        self.assessment, self.final, self._live = assessment, final, live
        self._removed = comparison.removed
        self.migrates = migrate and bool(comparison.dropped_stored or breaking_entries(assessment))
        # The versions that must stay served until Helm has moved the release off them.
        self.pinned = in_release & set(comparison.retiring)
        self._repoints = bool(assessment.dependents)
        self._kept = self.pinned | set(self._removed if self.migrates else ())
        self._kept |= set(comparison.retiring if self._repoints else ())

    def stages(self, trial_timeout: float | None, *, finish: bool, if_dead: str = _RETRY) -> Iterator[Stage]:
        """With no timeout, a webhook is not tried. Without `finish`, the kept versions are still there."""
        if self.assessment.relies_on_webhook and trial_timeout is not None:
            yield self._trial(trial_timeout, if_dead)
        if self._kept:
            yield self._with_kept_versions()
        if finish or not self._kept:
            yield self.last_stage

    @property
    def last_stage(self) -> Stage:
        return Stage(self.final, (FixManagedFields(self.final.crd),) if self.migrates else ())

    def _trial(self, timeout: float, if_dead: str) -> Stage:
        crd, manager = self.with_old_storage(), self.final.manager
        trial = SwitchConversion(crd, self.final.live, manager, "storage as before", timeout, if_dead)
        return Stage(replace(trial, may_hurt=True, checked_up_to=self.final.checked_up_to))

    def _with_kept_versions(self) -> Stage:
        crd = _keeping(self.final.crd, self._live, self._kept)
        apply = replace(self.final, crd=crd, note=f"still with {', '.join(sorted(self._kept))}")
        migration = (MigrateObjects(crd, tuple(self._removed)),) if self.migrates else ()
        return Stage(apply, (*migration, self.repointing(crd)) if self._repoints else migration)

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
