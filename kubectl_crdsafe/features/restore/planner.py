"""The plans of a restore: the saved CRDs first, planned like any other change to them, then the objects.

One plan can change what the next is able to read, so each is made from the cluster as it is at that moment.
An object is created after its namespace, its ServiceAccount and its owners.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.backups.store import crds_saved_since, left_alone, saved_crds
from kubectl_crdsafe.clients.backups.writer import Journal
from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.core.cascade import Deletion
from kubectl_crdsafe.core.findings import Finding, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.policy import Allowance, Policy
from kubectl_crdsafe.core.steps import Scope, Step
from kubectl_crdsafe.crds.apply import ApplyCrd
from kubectl_crdsafe.crds.guard import revoked_releases
from kubectl_crdsafe.crds.migrate import MigrateObjects
from kubectl_crdsafe.crds.rules.provenance import FOREIGN_OWNER
from kubectl_crdsafe.crds.server_verdict import with_server_verdict
from kubectl_crdsafe.features.restore.built_ins import CREATED_LAST, SERVICE_ACCOUNTS
from kubectl_crdsafe.features.restore.compare import KindComparison, survey
from kubectl_crdsafe.features.restore.dependents import DetachDependents, RelinkDependents
from kubectl_crdsafe.features.restore.findings import crd_left_out, object_findings, owner_may_revert
from kubectl_crdsafe.features.restore.lifted_rules import is_left_lifted, with_rules_lifted
from kubectl_crdsafe.features.restore.objects import RestoreObjects
from kubectl_crdsafe.features.restore.saved import (
    BackupComparison,
    Dependent,
    RestoreAction,
    RestoreOptions,
    SavedKind,
    SavedObject,
)
from kubectl_crdsafe.features.restore.unlistable import (
    Unlistable,
    listing_plan,
    needs_converting_back,
    put_off,
    storing_as_saved,
    unlistable,
    with_migrations,
)
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Backup, BackupFile, BackupListing, Holds
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, ObjectName
from kubectl_crdsafe.releases.around_helm import VERSION_KEPT
from kubectl_crdsafe.releases.conversion import CONVERSION_DISABLED, WEBHOOK_MISSING
from kubectl_crdsafe.releases.plan import ReleaseUndo, plan_crds
from kubectl_crdsafe.releases.source import ReleaseTarget, Source
from kubectl_crdsafe.releases.takeover import given_back
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.words import counted

_NO_RELEASE = ReleaseUndo()
_LEFT = "it stays as it is, since that command did not change it. --overwrite brings the saved one back"


class RestorePlanner:
    def __init__(
        self,
        invocation: Invocation,
        backup: Backup,
        listing: BackupListing,
        options: RestoreOptions,
        findings: tuple[Finding, ...] = (),
        objects_from: Backup | None = None,
    ) -> None:
        self._invocation, self._backup, self._options = invocation, backup, options
        self._listing = listing
        self._objects_from, self._journal = objects_from or backup, Journal.of(backup.folder)
        self._cluster, self._policy = invocation.cluster, invocation.policy
        heading = invocation.heading(after=f"backup {backup.id} ({backup.command})")
        self.bare = Plan(heading, findings=findings)
        crds = saved_crds(backup)
        if options.only is not None:
            crds = {name: crd for name, crd in crds.items() if crd.metadata["uid"] in options.only}
        self._going = {name: crd for name, crd in crds.items() if crd.terminating and not options.revive}
        self._saved = {name: crd for name, crd in crds.items() if name not in self._going}
        self._left = {} if options.overwrite else self._changed_by_others()
        # Those that the restore brings back.
        self._crds = {name: crd for name, crd in self._saved.items() if name not in self._left}
        self._listable: set[str] = set()
        self._recreated: frozenset[str] = frozenset()
        self._races_collector = False

    def _changed_by_others(self) -> dict[str, Crd]:
        """Those among the CRDs that the command did not write, as they are now."""
        untouched = left_alone(self._backup, self._listing)
        lives = self._lives(self._saved) if untouched else {}
        pairs = ((self._saved[name], live) for name, live in lives.items() if live.name in untouched)
        kept = ((saved, live) for saved, live in pairs if live.metadata["uid"] == saved.metadata["uid"])
        return {live.name: live for saved, live in kept if not same_spec(live, saved)}

    def listing(self) -> Plan:
        """Where the live CRD is why lists fail, as it may be again once Helm has taken its webhook away."""
        self._listable = set()
        return self._finished(listing_plan(self.bare.heading, self._unlistable(), self._policy))

    def unlistable_crds(self) -> Plan:
        """Where they fail regardless. The CRD comes back all the same, judged without evidence."""
        if not (kinds := self._unlistable()):
            return self.bare
        plan = self._crd_plan(Source(tuple(kind.saved for kind in kinds), going_back=True), {})
        return self._finished(replace(plan, unchecked=(*plan.unchecked, *map(put_off, kinds))))

    def converting_back(self) -> Plan:
        saved = {name: crd for name, crd in self._crds.items() if crd.conversion_webhook is None}
        lives = self._lives(self._crds).values() if saved and self._options.migrate else ()
        pairs = ((saved[live.name], live) for live in lives if live.name in saved)
        if not (crds := [storing_as_saved(*pair) for pair in pairs if needs_converting_back(*pair)]):
            return self.bare
        plan = self._crd_plan(Source(tuple(crds), going_back=True), {})
        return self._finished(with_migrations(self._invocation, plan, crds, self._options.rate))

    def whole(self, undo: ReleaseUndo = _NO_RELEASE, *, is_first_pass: bool = False) -> Plan:
        """`undo` is still to come, or has failed."""
        cluster, policy, backup, crds = self._cluster, self._policy, self._objects_from, self._crds
        lives, kinds = self._lives(self._crds), self._comparisons()
        files = defaultdict(list)
        for kind in kinds:
            files[kind.kind.resource.qualified_name].append(kind)
        views = {name: _Restored(of_kind) for name, of_kind in files.items()}
        leaving = frozenset(found.uid for found in undo.leaving)
        as_now = (_converted_as_now(crd, lives.get(name)) for name, crd in crds.items())
        coming = as_now if undo.to_come else crds.values()
        source = Source(tuple(coming), going_back=True, pending_edits=views, pending_deletions=leaving)
        plan = self._crd_plan(source, lives, undo.current, undo.services)

        self._invocation.console.progress("Comparing the saved objects with the cluster")
        pairs = [(crd, lives.get(name)) for name, crd in crds.items() if not policy.excludes(name)]
        found = survey(cluster, kinds, policy, pairs)
        self._races_collector = any(dependent.dangling for dependent in found.dependents)
        if undo.plans:
            self._recreated = frozenset(s.uid for s in found.objects if s.action is RestoreAction.CREATE)
        findings = (*plan.findings, *map(crd_left_out, self._going.values()), *object_findings(found))
        left_crds = (Unchecked(name, _LEFT) for name in self._left)
        left_values = _left_in_backup(backup, crds, found, policy)
        unchecked = (*undo.to_come, *left_crds, *left_values, *plan.unchecked, *found.unchecked)
        plan = replace(plan, findings=policy.judge(findings), unchecked=unchecked)
        if plan.blockers:
            return self._finished(plan)
        passing = undo.hooks if is_first_pass else frozenset()
        options = replace(self._options, is_provisional=is_first_pass, passing_owners=passing)
        steps = (
            *with_rules_lifted(restore_steps(plan.steps, backup, found, options), crds, lives),
            *revoked_releases(self._saved, lives | self._left),
            *given_back(cluster, crds, lives),
        )
        scope = Scope(edits=tuple(views.items()), deletions=(Deletion(undo.leaving),), releases=undo.befores)
        return self._finished(replace(plan, steps=steps, leads_to=scope if steps else Scope()))

    def collected_meanwhile(self) -> Plan:
        """The garbage collector may have reached a dependent before the last plan could shield it."""
        plan = self.whole() if self._races_collector else self.bare
        return plan if any(isinstance(step, RestoreObjects) for step in plan.steps) else self.bare

    def _finished(self, plan: Plan) -> Plan:
        plan = replace(plan, heading=self.bare.heading, findings=(*self.bare.findings, *plan.findings))
        return with_server_verdict(self._invocation, plan)

    def _crd_plan(
        self,
        source: Source,
        lives: dict[str, Crd],
        release: ReleaseTarget | None = None,
        returning: frozenset[ObjectName] = frozenset(),
    ) -> Plan:
        # The backup holds what this cluster had, so an owner of the CRD is a reason to warn and no more.
        allowances = [Allowance(FOREIGN_OWNER), Allowance(VERSION_KEPT, silent=True)]
        for name, live in lives.items():
            # Whatever the objects make of the rules that a killed restore lifted, those must return.
            if is_left_lifted(live, self._crds[name]):
                allowances.append(Allowance(None, name))
            # The objects are stored as they were, so the saved CRD converts them no worse than it did.
            if live.stored_versions == [self._crds[name].storage_version]:
                allowances.append(Allowance(CONVERSION_DISABLED, name, silent=True))
                # Nor do they need its webhook before Helm has brought that back.
                if self._crds[name].webhook_service in returning:
                    allowances.append(Allowance(WEBHOOK_MISSING, name, silent=True))
        invocation = replace(self._invocation, policy=self._policy.allowing(*allowances))
        plan = plan_crds(invocation, source, release=release, migrate=self._options.migrate)
        return replace(plan, findings=tuple(map(owner_may_revert, plan.findings)))

    def _lives(self, names: Iterable[str]) -> dict[str, Crd]:
        return self._cluster.crds(name for name in names if not self._policy.excludes(name))

    def _unlistable(self) -> list[Unlistable]:
        if self._listable >= self._crds.keys():
            return []
        lives = [live for name, live in self._lives(self._crds).items() if name not in self._listable]
        answers = concurrently(lambda live: unlistable(self._cluster, self._crds[live.name], live), lives)
        kinds = list(filter(None, answers))
        self._listable = self._crds.keys() - {kind.live.name for kind in kinds}
        return kinds

    def _comparisons(self) -> list[KindComparison]:
        backup = self._objects_from
        converted = {name for name, crd in self._saved.items() if crd.conversion_webhook is not None}
        older = (file for file in backup.files if file.holds is Holds.OLDER_VERSION)
        seconds = (file for file in older if file.resource.qualified_name in converted)
        filled = [(f, f.resource.qualified_name) for f in (*backup.object_files, *seconds) if f.count]
        files = [file for file, name in filled if name not in self._going and not self._policy.excludes(name)]
        since = crds_saved_since(self._backup, self._listing)
        return concurrently(partial(self._comparison, since), files)

    def _comparison(self, since: dict[str, list[Crd]], file: BackupFile) -> KindComparison:
        name = file.resource.qualified_name
        live, saved = self._cluster.crd(name), self._crds.get(name)
        # One copy of each schema that the CRD has had since.
        copies = {crd.revision: crd for crd in (*since.get(name, ()), live) if crd and saved}
        copies.pop(saved.revision if saved else (None, None), None)
        kind = SavedKind(
            file,
            saved or live,
            tuple(copies.values()),
            self._journal,
            self._options.overwrite,
            bool(saved),
            self._recreated,
            self._options.rollbacks,
        )
        return KindComparison(self._objects_from, kind, live, self._options)


def _converted_as_now(saved: Crd, live: Crd | None) -> Crd:
    """The saved webhook may be at an address that only the old release serves."""
    both_convert = live and live.conversion_webhook is not None and saved.conversion_webhook is not None
    return saved.with_spec(conversion=live.spec["conversion"]) if live and both_convert else saved


@frozen
class _Restored:
    """A kind has several files if the tries of a command read it at different versions."""

    files: Sequence[KindComparison]

    def leaves(self, live: Json) -> Json:
        for file in self.files:
            live = file.as_restored(live)
        return live


def _left_in_backup(
    backup: Backup, crds: Mapping[str, Crd], survey: BackupComparison, policy: Policy
) -> Iterator[Unchecked]:
    created = {s.kind.resource.qualified_name for s in survey.objects if s.action is RestoreAction.CREATE}
    for file in backup.files:
        kind, version = file.resource.qualified_name, file.resource.version
        if file.holds is not Holds.OLDER_VERSION or not file.count or policy.excludes(kind):
            continue
        place = backup.folder / file.path
        if kind not in crds or crds[kind].conversion_webhook is None:
            values = f"values of {counted(file.count, 'object')} that only {version} showed"
            yield Unchecked(kind, f"{values} are not restored; they are in {place}", version)
        elif kind in created:
            reason = f"objects come back as the webhook converted them; as {version} they are in {place}"
            yield Unchecked(kind, reason, version)


def restore_steps(
    crd_steps: Sequence[Step], backup: Backup, survey: BackupComparison, options: RestoreOptions
) -> tuple[Step, ...]:
    due = [saved for saved in survey.objects if saved.action.writes]
    dangling = tuple(dependent for dependent in survey.dependents if dependent.dangling)
    linkable = [each for each in survey.dependents if not any(map(options.is_passing, each.owners))]
    changes, migrations = _split_at_migration(crd_steps)
    early, late = _split_by_need(due, {step.target for step in migrations})
    steps = [
        DetachDependents(dangling) if dangling else None,
        *changes,
        RestoreObjects(backup, _owners_first(early), options) if early else None,
        *(replace(s, rate=options.rate) if isinstance(s, MigrateObjects) else s for s in migrations),
        RestoreObjects(backup, _owners_first(late), options) if late else None,
        RelinkDependents(_readdressed(linkable, crd_steps)) if linkable else None,
    ]
    return tuple(filter(None, steps))


def _split_at_migration(steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """The steps before each CRD's migration, and those from there on."""
    before: list[Step] = []
    after: list[Step] = []
    migrating = set()
    for step in steps:
        if isinstance(step, MigrateObjects):
            migrating.add(step.target)
        (after if step.target in migrating else before).append(step)
    return before, after


def _split_by_need(
    due: Sequence[SavedObject], migrating: set[str]
) -> tuple[list[SavedObject], list[SavedObject]]:
    """The objects to restore before they migrate, and the rest.

    The saved schema may require the very values that come back, and then refuses a rewrite without them.
    """
    created = {saved.uid for saved in due if saved.action is RestoreAction.CREATE}
    early: list[SavedObject] = []
    late: list[SavedObject] = []
    for saved in due:
        awaits_owner = saved.live_uid != saved.uid and any(ref["uid"] in created for ref in saved.owners)
        migrates = saved.live_uid and saved.kind.resource.qualified_name in migrating
        (early if migrates and not awaits_owner else late).append(saved)
    return early, late


def _readdressed(dependents: Sequence[Dependent], crd_steps: Sequence[Step]) -> tuple[Dependent, ...]:
    """At the storage version that the restore leaves, since it may remove the one that they were found at."""
    versions = {step.crd.name: step.crd.readable_version for step in crd_steps if isinstance(step, ApplyCrd)}
    return tuple(
        replace(dependent, resource=replace(dependent.resource, version=version))
        if (version := versions.get(dependent.resource.qualified_name))
        else dependent
        for dependent in dependents
    )


def _owners_first(objects: Sequence[SavedObject]) -> tuple[tuple[SavedObject, ...], ...]:
    """Waves of objects. Those that own each other in a ring, and their dependents, come last."""
    created = {saved.uid for saved in objects if saved.action is RestoreAction.CREATE}
    uids = {(s.kind.resource, s.name): s.uid for s in objects if s.uid in created}
    waiting, dependents = {}, defaultdict(list)
    for saved in objects:
        needs = {
            uids.get((NAMESPACES, ObjectName("", saved.name.namespace))),
            uids.get((SERVICE_ACCOUNTS, ObjectName(saved.name.namespace, saved.account))),
            *(reference["uid"] for reference in saved.owners),
        }
        waiting[saved.uid] = needs & created
        for uid in waiting[saved.uid]:
            dependents[uid].append(saved)
    waves, wave = [], [saved for saved in objects if not waiting[saved.uid]]
    while wave:
        waves.append(tuple(wave))
        wave = []
        for owner in waves[-1]:
            for saved in dependents[owner.uid]:
                waiting[saved.uid].remove(owner.uid)
                if not waiting[saved.uid]:
                    wave.append(saved)
    ring = tuple(saved for saved in objects if waiting[saved.uid])
    limits = (saved for saved in objects if saved.kind.resource.qualified_name in CREATED_LAST)
    last = {saved.uid for saved in limits if not dependents[saved.uid]}
    earlier = (tuple(saved for saved in wave if saved.uid not in last) for wave in (*waves, ring))
    return tuple(filter(None, (*earlier, tuple(saved for saved in objects if saved.uid in last))))
