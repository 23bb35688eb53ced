"""Plans an uninstall: which CRDs stay, what is saved, and what goes while its controller still runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubectl_crdsafe.codec.stored_manifest import keeping, spared_crds
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity, Unchecked
from kubectl_crdsafe.model.helm_command import (
    EditRelease,
    Inventory,
    LiveObject,
    Population,
    RunHelm,
    TearDown,
    VerifyCrds,
)
from kubectl_crdsafe.model.hits import Effect
from kubectl_crdsafe.model.markers import is_kept
from kubectl_crdsafe.model.objects import Resource
from kubectl_crdsafe.model.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.model.policy import Policy
from kubectl_crdsafe.model.release import Release, owning_release
from kubectl_crdsafe.model.source import HelmOptions
from kubectl_crdsafe.model.steps import SaveBackup, Step
from kubectl_crdsafe.model.words import counted
from kubectl_crdsafe.plan.rules.deletion import HELM_DELETES_CRD, TEARDOWN_BY_HELM


@dataclass
class UninstallPlanner:
    options: HelmOptions
    policy: Policy
    keep_crds: bool
    # Where Helm stores releases.
    holder: Resource
    _entries: list[CrdEntry] = field(default_factory=list)
    _findings: list[Finding] = field(default_factory=list)
    _unchecked: list[Unchecked] = field(default_factory=list)
    _steps: list[Step] = field(default_factory=list)
    _staying: list[Crd] = field(default_factory=list)
    _doomed: list[Crd] = field(default_factory=list)
    _saved: list[LiveObject] = field(default_factory=list)

    def add(self, inventory: Inventory, if_stuck: str) -> None:
        release = inventory.release
        spared = spared_crds(release.manifest)
        marked, doomed = [], []
        for population in inventory.populations:
            crd = population.crd
            if crd.name in spared or self._keeps(population, release):
                self._staying.append(crd)
                self._entries.append(CrdEntry(crd.name, Action.UNCHANGED, note="kept"))
                marked += [] if crd.name in spared else [crd.name]
            else:
                doomed.append(population)
                self._judge(population)
        if marked:
            purpose = f"mark {counted(len(marked), 'CRD')} as kept"
            self._steps.append(EditRelease(release, keeping(release.manifest, marked), purpose, self.holder))
        self._doomed += [population.crd for population in doomed]
        self._saved += inventory.own
        self._tear_down(inventory, doomed, if_stuck)

    @property
    def torn_down(self) -> set[str]:
        """The uids of the objects that the releases so far have had deleted."""
        steps = (step for step in self._steps if isinstance(step, TearDown))
        return {found.uid for step in steps for found in (*step.objects, *step.dependents)}

    def plan(self, heading: Heading, helm: RunHelm) -> Plan:
        findings = self.policy.judge(self._findings)
        whole = {crd.name for crd in self._doomed}
        singles = tuple(
            (found.resource, {"metadata": {**vars(found.name), "uid": found.uid}})
            for found in self._saved
            if found.resource.qualified_name not in whole
        )
        backup = [SaveBackup(tuple(self._doomed), tuple(self._doomed), singles)] if whole or singles else []
        verify = [VerifyCrds(tuple(self._staying))] if self._staying else []
        steps = () if any(finding.blocks for finding in findings) else (*backup, *self._steps, helm, *verify)
        return Plan(heading, tuple(self._entries), findings, tuple(self._unchecked), steps)

    def _keeps(self, population: Population, release: Release) -> bool:
        crd = population.crd
        if self.policy.excludes(crd.name):
            return True
        if self.policy.allows(HELM_DELETES_CRD, crd.name):
            return False
        # Helm ignores a live keep and another release's claim. Honour both, unless it blocks anyway.
        claimed = is_kept(crd.manifest) or owning_release(crd.manifest) not in (None, release.name)
        return self.keep_crds or (claimed and not (population.outside or population.gap))

    def _judge(self, population: Population) -> None:
        name, outside = population.crd.name, population.outside
        self._entries.append(CrdEntry(name, Action.DELETE, note="Helm deletes it"))
        remedy = "Add --keep-crds to leave the CRDs, or delete the objects first."
        if population.gap:
            self._unchecked.append(Unchecked(name, population.gap))
            message = "Helm would delete it, and its objects could not be listed"
            self._findings.append(Finding(HELM_DELETES_CRD, Severity.BLOCK, name, message, remedy))
        elif outside:
            message = f"Helm would delete it with {counted(len(outside), 'object')} from outside the release"
            listed = tuple(
                AffectedObject(o.name, effect=Effect.LOSES_DATA) for o in outside[:MAX_LISTED_OBJECTS]
            )
            self._findings.append(
                Finding(
                    HELM_DELETES_CRD,
                    Severity.BLOCK,
                    name,
                    message,
                    remedy,
                    object_count=len(outside),
                    objects=listed,
                )
            )

    def _tear_down(self, inventory: Inventory, doomed: Sequence[Population], if_stuck: str) -> None:
        # What a doomed CRD still holds is lost either way, and its finalizers need the controller too.
        objects = (*inventory.own, *(found for p in doomed for found in (*p.from_hooks, *p.outside)))
        hooks = (hook for hook in inventory.release.hooks if "pre-delete" in (hook.get("events") or ()))
        if not self.options.no_hooks and any(hooks):
            if objects:
                message = (
                    f"release {inventory.release.name} has pre-delete hooks, so the order is left to Helm"
                )
                self._findings.append(Finding(TEARDOWN_BY_HELM, Severity.WARN, "", message))
        elif objects or doomed:
            emptied = tuple(population.crd for population in doomed)
            self._steps.append(TearDown(objects, inventory.dependents, emptied, self.options, if_stuck))
