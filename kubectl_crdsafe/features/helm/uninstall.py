"""`helm crdsafe uninstall`: what is saved, what goes while its controller runs, and what goes after Helm.

Each templated CRD is kept or hidden in the stored manifest, and crdsafe deletes the hidden ones itself,
last. They are marked first, so that a second try can finish although the release is gone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from kubectl_crdsafe.clients.release_store import ReleaseStore, record_resource
from kubectl_crdsafe.codec.stored_manifest import hiding, keeping, spared_crds, without_hiding
from kubectl_crdsafe.core.cascade import Deletion, cascade_findings, cascade_gaps, deletion_of
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import (
    MAX_LISTED_OBJECTS,
    AffectedObject,
    Finding,
    Severity,
    Unchecked,
    rule,
)
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Scope, Step
from kubectl_crdsafe.crds.apply import AnnotateCrd
from kubectl_crdsafe.crds.guard import passing_the_guard
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds, visible_crd_metadata
from kubectl_crdsafe.features.helm import teardown
from kubectl_crdsafe.features.helm.commands import ReleaseCommand, run_with_helm
from kubectl_crdsafe.features.helm.teardown import Inventory, Population, TearDown
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import AWAITING_DELETION, is_kept_on_purpose
from kubectl_crdsafe.kube.objects import CRDS, ObjectName, Resource, annotations_of
from kubectl_crdsafe.kube.release import Release, is_marked_for, owning_release, record_name
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD, DeleteCrds, uninstall_deletes
from kubectl_crdsafe.releases.hooks import list_hook_finding
from kubectl_crdsafe.releases.keep import harm_of_copies
from kubectl_crdsafe.releases.render import manifests_of, source_of
from kubectl_crdsafe.releases.source import HelmOptions
from kubectl_crdsafe.releases.steps import EditRelease, RevertRelease, RunHelm
from kubectl_crdsafe.releases.verify import VerifyCrds
from kubectl_crdsafe.releases.wedged import wedge_findings
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted


def uninstall(
    invocation: Invocation, names: Sequence[str], command: ReleaseCommand, *, keep_crds: bool
) -> int:
    releases = [ObjectName(invocation.namespace, name) for name in dict.fromkeys(names)]
    plan, helm = uninstall_plan(invocation, releases, command, keep_crds=keep_crds)

    def replan(tried: Invocation, flags: Sequence[str]) -> Plan:
        return uninstall_plan(tried, releases, command, keep_crds=keep_crds or "--keep-crds" in flags)[0]

    return run_with_helm(invocation, plan, helm, replan)


def uninstall_plan(
    invocation: Invocation, releases: Sequence[ObjectName], command: ReleaseCommand, *, keep_crds: bool
) -> tuple[Plan, RunHelm]:
    options = command.options
    invocation.helm.output(command.rehearsal, "uninstall")
    cluster, store = invocation.cluster, ReleaseStore(invocation.cluster)
    checks_ownership = invocation.helm.version.uninstall_checks_ownership
    planner = UninstallPlanner(options, invocation.policy, keep_crds, record_resource(), checks_ownership)
    unfinished = 0
    added: list[tuple[Inventory, frozenset[str]]] = []
    for release in releases:
        history = store.history(release)
        if history and history[-1].status != "uninstalled":
            last = store.read(release, history[-1].number)
            gone = planner.torn_down
            found = teardown.inventory(cluster, last, options, gone, checks_ownership=checks_ownership)
            unstick = invocation.command("unstick", "--release", last.name.name, "-n", last.name.namespace)
            if_stuck = f"Helm has not been run. See what holds the objects with: {unstick}"
            planner.add(found, if_stuck, list(_hook_harm(invocation, found)))
            # Uninstall passes over whatever has a resource policy.
            looked_up = (*filter(uninstall_deletes, manifests_of(last)), *found.hooks)
            planner.note(wedge_findings(invocation, release, looked_up))
            added.append((found, planner.going))
        elif crds := _awaiting_deletion(invocation, release):
            planner.add_unfinished(release, crds, deletion_of(cluster, crds))
            unfinished += 1
        # For any other, Helm deletes nothing, and its own message is the right one.
    for found, going in added:
        planner.note(*teardown.controller_findings(invocation, found, going | planner.torn_down))
    label = ", ".join(map(str, releases))
    deeds = tuple(Deed(Aim.UNINSTALL, str(found.release.name)) for found, _ in added)
    helm = RunHelm(command.arguments, label, deeds=deeds)
    released = passing_the_guard(cluster, planner.collected)
    plan = planner.plan(invocation.heading(label), None if unfinished == len(releases) else helm, released)
    return plan, helm


def _hook_harm(invocation: Invocation, found: Inventory) -> Iterator[Finding]:
    """What the delete hooks that are CRDs would do to those on the cluster."""
    lives = {crd.name: crd for crd in (*found.other_crds, *(p.crd for p in found.populations))}
    copies = [crd for crd in source_of(found.hooks, None).crds if crd.name in lives]
    for crd in copies:
        if crd.is_hook_in_list and may_have_objects(invocation.cluster, lives[crd.name]):
            yield list_hook_finding(crd.name)
    yield from harm_of_copies(invocation, (crd for crd in copies if not crd.is_hook_in_list), lives.values())


def _awaiting_deletion(invocation: Invocation, release: ObjectName) -> list[Crd]:
    listed = visible_crd_metadata(invocation.cluster).items()
    names = (name for name, item in listed if annotations_of(item).get(AWAITING_DELETION) == str(release))
    return readable_crds(invocation.cluster, names)


TEARDOWN_BY_HELM = rule(
    "teardown-left-to-helm",
    Severity.WARN,
    "The release has pre-delete hooks, so its custom resources are not deleted first",
    """The hooks must run before anything is deleted. If the controller then goes before the finalizers clear,
    `unstick --release NAME` finishes the job.""",
)


@dataclass
class UninstallPlanner:
    options: HelmOptions
    policy: Policy
    keep_crds: bool
    # Where Helm stores releases.
    holder: Resource
    # Whether this Helm leaves what lacks the release's ownership marks.
    checks_ownership: bool
    _entries: list[CrdEntry] = field(default_factory=list)
    _findings: list[Finding] = field(default_factory=list)
    _unchecked: list[Unchecked] = field(default_factory=list)
    _steps: list[Step] = field(default_factory=list)
    _staying: list[Crd] = field(default_factory=list)
    _doomed: list[Population] = field(default_factory=list)
    _scopes: list[Scope] = field(default_factory=list)
    _after_helm: list[Step] = field(default_factory=list)
    # The CRDs that a hook could change or delete, and those that one is known to.
    _open_to_hooks: list[Crd] = field(default_factory=list)
    _hit_by_hooks: set[str] = field(default_factory=set)
    # The uids of all the objects that go.
    _going: set[str] = field(default_factory=set)
    # The CRDs that go with an owner.
    collected: set[str] = field(default_factory=set, init=False)

    def add(self, inventory: Inventory, if_stuck: str, hook_harm: Sequence[Finding]) -> None:
        release = inventory.release
        manifest = without_hiding(release.manifest)
        spared = spared_crds(manifest)
        unspared = (population for population in inventory.populations if population.crd.name not in spared)
        doomed = [population for population in unspared if not self._keeps(population, release)]
        staying = [population.crd for population in inventory.populations if population not in doomed]
        for population in doomed:
            self._judge(population)
        self._entries += (CrdEntry(crd.name, Action.UNCHANGED, note="kept") for crd in staying)
        self._findings += hook_harm
        self._hit_by_hooks.update(finding.crd for finding in hook_harm)
        self._open_to_hooks += (*staying, *inventory.other_crds) if inventory.hooks else ()
        collected = self._add_cascade(inventory, doomed)
        self.collected |= collected - {population.crd.name for population in doomed}
        self._staying += (crd for crd in (*staying, *inventory.other_crds) if crd.name not in collected)
        self._keep_from_helm(release, [crd for crd in staying if crd.name not in spared], doomed)
        self._doomed += doomed
        self._tear_down(inventory, doomed, if_stuck)

    def add_unfinished(self, release: ObjectName, crds: Sequence[Crd], deletion: Deletion) -> None:
        """For a release that Helm has uninstalled, in a run that ended before it had deleted these CRDs."""
        due = [crd for crd in crds if not self._told_to_keep(crd.name)]
        self._entries += (CrdEntry(crd.name, Action.DELETE, note="left by an earlier try") for crd in due)
        self._doomed += (Population(crd, (), (), "") for crd in due)
        self._steps += (_deletion_mark(crd, None) for crd in crds if crd not in due)
        self._after_helm.append(RevertRelease(release))
        names = {crd.name for crd in due}
        deletion = replace(deletion, objects=tuple(o for o in deletion.objects if o.name.name in names))
        # Without a waiver, a CRD that has objects stays, and so does all that they own.
        waived = (o for o in deletion.objects if self.policy.allows(HELM_DELETES_CRD, o.name.name))
        self._findings += cascade_findings(replace(deletion, objects=tuple(waived)))
        self._scopes.append(Scope(deletions=(deletion,)))

    def note(self, findings: Iterable[Finding], gaps: Iterable[Unchecked] = ()) -> None:
        self._findings += findings
        self._unchecked += gaps

    @property
    def going(self) -> frozenset[str]:
        """The uids of all that goes with the releases so far."""
        return frozenset(self._going)

    @property
    def torn_down(self) -> set[str]:
        """The uids of the objects that the releases so far have had deleted."""
        steps = (step for step in self._steps if isinstance(step, TearDown))
        return {found.uid for step in steps for found in (*step.objects, *step.dependents)}

    def plan(self, heading: Heading, helm: RunHelm | None, first: Sequence[Step]) -> Plan:
        findings = self.policy.judge(dict.fromkeys(self._findings))
        doomed = tuple(population.crd for population in self._doomed)
        waived = frozenset(crd.name for crd in doomed if self.policy.allows(HELM_DELETES_CRD, crd.name))
        watched = tuple(crd for crd in self._staying if crd.name not in self._hit_by_hooks)
        verify = VerifyCrds(watched) if watched else None
        delete = DeleteCrds(doomed, waived, frozenset(self._going)) if doomed else None
        steps = (*first, *self._steps, helm, *self._after_helm, verify, delete)
        entries, gaps = tuple(self._entries), tuple(dict.fromkeys(self._unchecked))
        return Plan(heading, entries, findings, gaps, tuple(filter(None, steps)), leads_to=self._scope())

    def _scope(self) -> Scope:
        open_to_hooks = [crd.name for crd in self._open_to_hooks]
        written = tuple(name for name in open_to_hooks if not self.policy.excludes(name))
        at_risk = tuple(name for name in open_to_hooks if name in self._hit_by_hooks)
        return Scope.of([Scope(written=written, at_risk=at_risk), *self._scopes])

    def _told_to_keep(self, name: str) -> bool:
        policy = self.policy
        return policy.excludes(name) or (self.keep_crds and not policy.allows(HELM_DELETES_CRD, name))

    def _keeps(self, population: Population, release: Release) -> bool:
        crd = population.crd
        helm_spares = self.checks_ownership and not is_marked_for(crd.manifest, release.name)
        if self._told_to_keep(crd.name) or helm_spares:
            return True
        if self.policy.allows(HELM_DELETES_CRD, crd.name):
            return False
        # Helm ignores a live keep and another release's claim. Honour both, unless it blocks anyway.
        claimed = is_kept_on_purpose(crd.manifest) or owning_release(crd.manifest) not in (None, release.name)
        return claimed and not (population.outside or population.gap)

    def _keep_from_helm(self, release: Release, kept: Sequence[Crd], doomed: Sequence[Population]) -> None:
        """Uninstall goes by the stored manifest alone. A CRD that is to go is hidden from it until then."""
        hidden = [population.crd.name for population in doomed]
        manifest = keeping(without_hiding(release.manifest), [crd.name for crd in kept])
        self._steps += (_deletion_mark(crd, None) for crd in kept if AWAITING_DELETION in crd.annotations)
        self._steps += (_deletion_mark(population.crd, release.stored_as) for population in doomed)
        if (manifest := hiding(manifest, hidden)) != release.manifest:
            purpose = f"keep {counted(len(kept) + len(hidden), 'CRD')} from Helm"
            self._steps.append(EditRelease(release, manifest, purpose, self.holder, never_undone=True))
        if hidden:
            self._after_helm.append(RevertRelease(release.stored_as))

    def _add_cascade(self, inventory: Inventory, doomed: Sequence[Population]) -> set[str]:
        """Judges and saves what goes with the release. Returns the CRDs that go with an owner."""
        crds = (LiveObject.of(CRDS, population.crd.manifest) for population in doomed)
        deletion = replace(inventory.deletion, objects=(*inventory.deletion.objects, *crds))
        self._findings += cascade_findings(deletion)
        self._unchecked += cascade_gaps(deletion)
        release = inventory.release
        name, revision = release.stored_as, release.revision
        before = ReleaseBefore(name, revision, revision, release.installed, uninstalls=True)
        from_hooks = tuple(found for population in doomed for found in population.from_hooks)
        deletions = deletion, Deletion(from_hooks)
        record = LiveObject.named(self.holder, record_name(name, revision))
        hooks = tuple(hook.origin for hook in inventory.hooks)
        self._scopes.append(Scope(deletions=deletions, releases=(before,), records=(record,), hooks=hooks))
        self._going.update(found.uid for found in (*deletion.objects, *inventory.deletion.dependents))
        self._going.update(found.uid for p in doomed for found in (*p.outside, *p.from_hooks))
        return {found.name.name for found in deletion.going if found.is_crd}

    def _judge(self, population: Population) -> None:
        name, outside = population.crd.name, population.outside
        self._entries.append(CrdEntry(name, Action.DELETE, note="goes with the release"))
        remedy = "Add --keep-crds to leave the CRDs, or delete the objects first."
        block = Finding(
            HELM_DELETES_CRD,
            Severity.BLOCK,
            name,
            "",
            remedy,
            go_on_with=spell("--keep-crds"),
            loses_all=True,
        )
        if population.gap:
            self._unchecked.append(Unchecked(name, population.gap))
            message = "Helm would delete it, and its objects could not be listed"
            self._findings.append(replace(block, message=message))
        elif outside:
            message = f"Helm would delete it with {counted(len(outside), 'object')} from outside the release"
            listed = (AffectedObject(o.name, effect=Effect.LOSES_DATA) for o in outside[:MAX_LISTED_OBJECTS])
            found = replace(block, message=message, object_count=len(outside), objects=tuple(listed))
            self._findings.append(found)

    def _tear_down(self, inventory: Inventory, doomed: Sequence[Population], if_stuck: str) -> None:
        # What a doomed CRD still holds is lost either way, and its finalizers need the controller too.
        objects = (*inventory.own, *(found for p in doomed for found in (*p.from_hooks, *p.outside)))
        if not objects:
            return
        hooks = (hook for hook in inventory.release.hooks if "pre-delete" in (hook.get("events") or ()))
        if not self.options.no_hooks and any(hooks):
            message = f"release {inventory.release.name} has pre-delete hooks, so the order is left to Helm"
            self._findings.append(Finding(TEARDOWN_BY_HELM, Severity.WARN, "", message))
        else:
            self._steps.append(TearDown(objects, inventory.dependents, self.options, if_stuck))


def _deletion_mark(crd: Crd, release: ObjectName | None) -> AnnotateCrd:
    purpose = "mark for deletion" if release else "call off the deletion of"
    return AnnotateCrd(crd, {AWAITING_DELETION: str(release) if release else None}, purpose)
