"""`restore --rollback`: takes a release back to what a command found, through crdsafe's own Helm commands.

An upgrade or rollback is undone by a rollback, an install by an uninstall that keeps the CRDs, and an
uninstall by a rollback to the saved record. An undo that would take back more than its command blocks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from datetime import UTC
from functools import cached_property, partial

from kubectl_crdsafe.clients.backups.store import saved_crds
from kubectl_crdsafe.clients.backups.writer import Journal
from kubectl_crdsafe.clients.release_store import ReleaseStore, record_resource, release_before, unpacked
from kubectl_crdsafe.codec.stored_manifest import with_stand_ins, without_stand_ins
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.core.policy import Allowance, Waiver
from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.core.steps import Permission, Scope, Step
from kubectl_crdsafe.core.tries import Lineage
from kubectl_crdsafe.crds.harm import Writers
from kubectl_crdsafe.crds.server_verdict import with_server_verdict
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.helm.commands import ReleaseCommand
from kubectl_crdsafe.features.helm.held_objects import (
    HeldObjects,
    RollbackNeeds,
    held_by,
    key_of,
    release_documents,
)
from kubectl_crdsafe.features.helm.rollback import rollback_plan
from kubectl_crdsafe.features.helm.uninstall import uninstall_plan
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Backup, ReleaseBefore, Why
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.live_object import LiveObject, is_built_in
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, Resource, group_version_of
from kubectl_crdsafe.kube.release import Release, is_marked_for, record_name
from kubectl_crdsafe.kube.workloads import replaced_workloads
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING
from kubectl_crdsafe.releases.deletions import deleted_between, dropped_manifests, helm_deletes
from kubectl_crdsafe.releases.own_objects import HELM_OVERWRITES_EDIT
from kubectl_crdsafe.releases.plan import ReleaseUndo, Rollbacks
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.render import firing_hooks
from kubectl_crdsafe.releases.source import HelmOptions, ReleaseTarget
from kubectl_crdsafe.releases.steps import EditRelease, ReleaseStep, RunHelm
from kubectl_crdsafe.releases.webhook_service import rendered_services
from kubectl_crdsafe.releases.writers import AwaitRollouts, has_old_pods
from kubectl_crdsafe.words import some_of


@frozen
class ReturnRecord(ReleaseStep):
    """Create the saved record of a release again, as that of one which was uninstalled with its history."""

    action = "return-record"
    revision: int
    holder: Resource
    saved: Json = field(repr=False, hash=False)

    def describe(self) -> str:
        return f"bring back the record of release {self.release}"

    @property
    def permissions(self) -> tuple[Permission, ...]:
        return (Permission.to("create", self.holder, self.release.namespace),)


@perform.register
def _return_record(step: ReturnRecord, run: Run) -> None:
    ReleaseStore(run.cluster).create_uninstalled(step.saved, step.release, step.revision)


@frozen
class ReturnManifests(ReleaseStep):
    """Take the stand-ins out of the revision that an undo went back to, and out of Helm's copies of that."""

    action = "edit-release"
    minor = True
    revision: int
    # The copies come after this one.
    last: int

    def describe(self) -> str:
        return f"put the chart's own manifests back into the records of release {self.release}"

    def holds(self, number: int) -> bool:
        return number == self.revision or number > self.last


@perform.register(ReturnManifests)
@recover.register(ReturnManifests)
def _return_manifests(step: ReturnManifests, run: Run) -> None:
    store = ReleaseStore(run.cluster)
    for number in filter(step.holds, (revision.number for revision in store.history(step.release))):
        stored = store.read(step.release, number)
        if (manifest := without_stand_ins(stored.manifest)) != stored.manifest:
            store.replace_manifest(stored, manifest)


def release_undo(invocation: Invocation, backup: Backup, *, no_hooks: bool = False) -> ReleaseUndo:
    if not backup.attempt.releases:
        remedy = "Leave out --rollback. To roll a release back, use: helm crdsafe rollback"
        raise InputError(f"backup {backup.id} names no Helm release to take back", remedy)
    journal = [change.before for change in Journal.of(backup.folder) if change.why is Why.RELEASE]
    # The earliest is the one that no try has edited.
    records = {ObjectName.of(record): record for record in reversed(journal)}
    each = [
        _Undo(invocation, backup, before, records.get(record_name(before.name, before.revision)), no_hooks)
        # What went last comes back first, since it may be what the others need.
        for before in reversed(backup.attempt.releases)
    ]
    due = [undo for undo in each if not undo.is_back]
    return ReleaseUndo(
        invocation.policy.judge(finding for undo in due for finding in undo.findings()),
        tuple(Unchecked("", f"{undo.outline}, which is planned after this") for undo in due),
        due[0].current if len(due) == 1 else None,
        tuple(found for undo in due for found in undo.leaving),
        tuple(plan for undo in each for plan in undo.plans),
        frozenset(key for undo in due for key in undo.hooks),
        Rollbacks(tuple(each)),
        frozenset(name for undo in due for name in undo.services),
        tuple(undo.as_it_stands for undo in due),
    )


class _Undo:
    def __init__(
        self,
        invocation: Invocation,
        backup: Backup,
        before: ReleaseBefore,
        record: Json | None,
        no_hooks: bool,
    ) -> None:
        self._invocation, self._backup, self._before, self._record = invocation, backup, before, record
        self._name, self._cluster = before.name, invocation.cluster
        self._store = ReleaseStore(self._cluster)
        self._lineage = lineage = Lineage(self._store, before)
        self.is_back, self._last, self._target = lineage.is_back, lineage.standing, self._read_target()
        self._options = HelmOptions(no_hooks=no_hooks or self._has_crd_as_hook)
        starts = [*lineage.own, *(() if self.is_back else (self._last,))]
        self._held = HeldObjects(self._cluster, self._name.namespace, self._target, starts)
        self._began = self._first_creation()
        # The objects of the command's own revisions that the one to go back to lacks.
        later = (*lineage.own, self._last)
        self._added = {key for revision in later for key in held_by(revision, self._name.namespace)}
        self._added -= held_by(self._target, self._name.namespace).keys()

    @cached_property
    def _has_crd_as_hook(self) -> bool:
        """Helm would delete that CRD, and so its objects, or write it over the one that has come back."""
        return any(is_crd(hook.manifest) for hook in self._firing(HelmOptions()))

    @property
    def hooks(self) -> list[tuple[str, str, str]]:
        manifests = (hook.manifest for hook in self._firing(self._options))
        return [(group_version_of(m)[0], str(m.get("kind")), ObjectName.of(m).name) for m in manifests]

    @property
    def services(self) -> list[ObjectName]:
        return list(rendered_services(release_documents(self._target), self._name.namespace))

    def _firing(self, options: HelmOptions) -> tuple[Document, ...]:
        release, verb = (self._target, "rollback") if self._target else (self._last, "delete")
        return firing_hooks(release, options, verb) if release else ()

    def _read_target(self) -> Release | None:
        number, lineage = self._before.revision, self._lineage
        if lineage.target or not number:
            return lineage.target
        if self._record and not lineage.history:
            return unpacked(self._record, self._name, number)
        is_anew = lineage.last and lineage.last.installed != self._before.installed
        why = "has been installed anew since" if is_anew else f"no longer has revision {number}"
        remedy = "Leave out --rollback to restore the CRDs and objects alone, then upgrade to the old chart."
        raise InputError(f"release {self._name} {why}, so it cannot be taken back", remedy)

    @property
    def outline(self) -> str:
        how = " (without hooks, as one is a CRD)" if self._has_crd_as_hook else ""
        if self._target is None:
            return f"Helm then uninstalls release {self._name}{how}"
        return f"Helm then takes release {self._name} back to revision {self._target.revision}{how}"

    @property
    def current(self) -> ReleaseTarget | None:
        return release_target(self._name, self._last, None) if self._last else None

    @property
    def as_it_stands(self) -> ReleaseBefore:
        found = release_before(self._name, self._lineage.history, self._lineage.last)
        return replace(found, uninstalls=self._target is None)

    @cached_property
    def _dropped(self) -> list[LiveObject]:
        change = release_documents(self._last), release_documents(self._target), self._name.namespace
        goes = partial(helm_deletes, uninstalls=self._target is None)
        return list(deleted_between(Scan(self._cluster), *change, goes)) if dropped_manifests(*change) else []

    @property
    def leaving(self) -> list[LiveObject]:
        return [found for found in self._dropped if not is_built_in(found.resource.group)]

    def findings(self) -> Iterator[Finding]:
        if self._lineage.has_moved_on:
            yield _moved_on(self._name)
        if edited := list(self._held.losing_edits(self._backup, self._began)):
            yield _overwrites_edits(self._name, edited)
        if adopted := [found for found in self._dropped if not self._is_made_by_helm(found)]:
            yield _deletes_adopted(self._name, adopted)

    def _is_made_by_helm(self, found: LiveObject) -> bool:
        """Helm deletes whatever has the name, even what it adopted or never got to create."""
        is_marked = self._last is not None and is_marked_for({"metadata": found.metadata}, self._last.name)
        return is_marked and found.metadata["creationTimestamp"] >= self._began

    def _first_creation(self) -> str:
        """When the command first created anything of the release, by the server's clock if that is known."""
        noted, own = self._before.began, self._lineage.own
        # One that was killed did not get to note it.
        stored = [self._store.stored_at(self._name, first.revision) for first in own[:1]]
        # An undo creates objects before Helm runs.
        created = self._backup.created
        restored = f"{created.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if self._backup.taken_by_restore else ""
        return min(filter(None, (noted, *stored, restored)), default="")

    def is_newcomer(self, saved: Json) -> bool:
        return key_of(saved) in self._added and "" < self._began <= saved["metadata"]["creationTimestamp"]

    def rolled_back(self, saved: Json) -> Json:
        return self._held.rolled_back(saved)

    @property
    def plans(self) -> tuple[Callable[[], Plan], ...]:
        return self._record_plan, self._tidying_plan, self._resuming_plan, self._helm_plan, self._rollout_plan

    def _plan_of(self, *steps: Step) -> Plan:
        return Plan(self._invocation.heading(str(self._name)), steps=steps)

    def _record_plan(self) -> Plan:
        """Helm can bring back an uninstalled release, as long as it has a record of it."""
        if self._record is None or self._store.history(self._name):
            return self._plan_of()
        return self._plan_of(ReturnRecord(self._name, self._before.revision, record_resource(), self._record))

    @property
    def _returning_manifests(self) -> ReturnManifests:
        return ReturnManifests(self._name, self._target.revision if self._target else 0, self._before.last)

    def _tidying_plan(self) -> Plan:
        """After an undo that was killed while Helm ran."""
        step = self._returning_manifests
        numbers = filter(step.holds, (revision.number for revision in self._lineage.history))
        texts = (self._store.read(self._name, number).manifest for number in numbers)
        is_due = any(without_stand_ins(text) != text for text in texts)
        return self._plan_of(step) if is_due else self._plan_of()

    def _resuming_plan(self) -> Plan:
        """A failed rollback has the old manifest already, so Helm would find nothing left to take away."""
        now = Lineage(self._store, self._before)
        last, standing = now.last, now.standing
        if self.is_back or not (last and standing) or last.manifest == standing.manifest:
            return Plan(Heading())
        purpose = "list what the failed rollback left"
        edit = EditRelease(last, standing.manifest, purpose, record_resource(), never_undone=True)
        return self._plan_of(edit)

    def _helm_plan(self) -> Plan:
        invocation, name, before = self._for_going_back(), self._name, self._before
        if self.is_back:
            return Plan(Heading())
        revision = self._target.revision if self._target else 0
        verb, *words = ("rollback", str(revision)) if revision else ("uninstall",)
        words += ["--keep-history"] if before.last and not revision else []
        words += ["--no-hooks"] if self._options.no_hooks else []
        # The next pass returns what was saved, and the loss of any later edit has been accepted by now.
        needs = self._held.needs(self._began)
        options = replace(self._options, force_conflicts=needs.forcing)
        words += ["--force-conflicts"] if options.force_conflicts else []
        arguments = (verb, name.name, *words, f"--namespace={name.namespace}")
        command = ReleaseCommand(arguments, (*arguments, "--help"), options)
        if revision:
            plan, _ = rollback_plan(invocation, name, revision, command, migrate=True)
        else:
            plan, _ = uninstall_plan(invocation, [name], command, keep_crds=True)
        return with_server_verdict(invocation, self._as_part_of_undo(plan, needs))

    def _as_part_of_undo(self, plan: Plan, needs: RollbackNeeds) -> Plan:
        def around(step: Step) -> tuple[Step, ...]:
            if not isinstance(step, RunHelm):
                return (step,)
            step = replace(step, quiet=True, again="run the same command again.")
            if not (self._target and needs.stand_ins):
                return (step,)
            target = self._store.read(self._name, self._target.revision)
            edited = with_stand_ins(target.manifest, needs.stand_ins)
            purpose = "spare what others have set"
            edit = EditRelease(target, edited, purpose, record_resource(), never_undone=True)
            return edit, step, self._returning_manifests

        steps = tuple(each for step in plan.steps for each in around(step))
        return replace(plan, steps=steps, leads_to=Scope.of([plan.leads_to, Scope(replaced=needs.shared)]))

    def _for_going_back(self) -> Invocation:
        """That revision served the saved webhooks, though Helm applies a CRD before its controller."""
        policy = self._invocation.policy
        saved = saved_crds(self._backup)
        converted = (name for name, crd in saved.items() if crd.conversion_webhook is not None)
        waivers = (*policy.waivers, *(Waiver(WEBHOOK_MISSING.id, name) for name in converted))
        # The undo has findings of its own about others' edits.
        policy = replace(policy, waivers=waivers).allowing(Allowance(HELM_OVERWRITES_EDIT, silent=True))
        return replace(self._invocation, policy=policy)

    def _rollout_plan(self) -> Plan:
        """Until the newer controller has gone, it may erase the values that come back."""
        newer = self._lineage.own[-1] if self._lineage.own and self._target else self._last
        before, after = release_documents(newer), release_documents(self._target)
        replaced = replaced_workloads(before, after, self._name.namespace).items()
        due = {name: pods for name, pods in replaced if has_old_pods(self._cluster, name, pods, False)}
        if_late = "Run the same command again once the rollout has finished, to check the objects once more."
        wait = AwaitRollouts(Writers(due), self._options.timeout, if_late)
        return self._plan_of(wait) if due else self._plan_of()


UNDO_EXCEEDS = rule(
    "undo-exceeds-command",
    Severity.BLOCK,
    "`restore --rollback` would take back more than the command did",
    """The release has been deployed again or uninstalled since, or Helm would overwrite edits to its
    objects, or delete objects that the command only adopted or never got to create.""",
)


def _moved_on(release: ObjectName) -> Finding:
    message = f"release {release} has been deployed again since, or uninstalled, and that would be undone too"
    remedy = "Undo the later commands first, or leave out --rollback."
    return Finding(UNDO_EXCEEDS, Severity.BLOCK, "", message, remedy)


def _overwrites_edits(release: ObjectName, edited: Sequence[LiveObject]) -> Finding:
    names = some_of(sorted(edited, key=str))
    message = f"Helm would overwrite later edits to what release {release} holds: {names}"
    remedy = "Leave out --rollback, or accept it: the objects are saved first."
    return Finding(UNDO_EXCEEDS, Severity.BLOCK, "", message, remedy)


def _deletes_adopted(release: ObjectName, adopted: Sequence[LiveObject]) -> Finding:
    names = some_of(sorted(adopted, key=str))
    message = f"Helm would delete what release {release} only adopted, or never created: {names}"
    remedy = "Leave out --rollback, and take the release back in a way that keeps them."
    return Finding(UNDO_EXCEEDS, Severity.BLOCK, "", message, remedy)
