"""Adds the objects of a backup to the plan for its CRDs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.model.steps import ApplyCrd, MigrateObjects, SaveBackup, SaveBeforeOverwriting, Step
from kubectl_crdsafe.features.restore.model.built_ins import CREATED_LAST, SERVICE_ACCOUNTS
from kubectl_crdsafe.features.restore.model.restore import (
    BackupComparison,
    Dependent,
    DetachDependents,
    RelinkDependents,
    RestoreAction,
    RestoreObjects,
    RestoreOptions,
    SavedObject,
)
from kubectl_crdsafe.kube.backup import Backup, Holds
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, ObjectName, Resource
from kubectl_crdsafe.words import counted


def restore_steps(
    crd_steps: Sequence[Step], backup: Backup, survey: BackupComparison, options: RestoreOptions
) -> tuple[Step, ...]:
    due = [saved for saved in survey.objects if saved.action.writes]
    dangling = tuple(dependent for dependent in survey.dependents if dependent.dangling)
    save = _saving_too(next((s for s in crd_steps if isinstance(s, SaveBackup)), SaveBackup()), survey)
    changes, migrations = _split_at_migration([s for s in crd_steps if not isinstance(s, SaveBackup)])
    early, late = _split_by_need(due, {step.target for step in migrations})
    steps = [
        save if save.crds or save.objects_of or save.objects else None,
        DetachDependents(dangling) if dangling else None,
        *changes,
        RestoreObjects(backup, owners_first(early), options) if early else None,
        *(replace(s, rate=options.rate) if isinstance(s, MigrateObjects) else s for s in migrations),
        RestoreObjects(backup, owners_first(late), options) if late else None,
        RelinkDependents(_readdressed(survey.dependents, crd_steps)) if survey.dependents else None,
    ]
    return tuple(filter(None, steps))


def left_in_backup(backup: Backup, policy: Policy) -> Iterator[Unchecked]:
    for file in backup.files:
        kind, version = file.resource.qualified_name, file.resource.version
        if file.holds is Holds.OLDER_VERSION and file.count and not policy.excludes(kind):
            values = f"values of {counted(file.count, 'object')} that only {version} showed"
            yield Unchecked(
                kind, f"{values} are not restored; they are in {backup.folder / file.path}", version
            )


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


def _saving_too(save: SaveBackup, survey: BackupComparison) -> SaveBackup:
    """The backup step, with the live objects that the restore changes."""
    changed = [saved for saved in survey.objects if saved.action.writes and saved.live_uid]
    # Where the CRD changes too, the saved version may not be served yet, so the whole kind is saved.
    replaced = {crd.name: crd for crd in save.crds}
    whole = {crd.name: crd for crd in save.objects_of}
    single: list[tuple[Resource, Json]] = []
    for resource, name in (
        *((saved.kind.resource, saved.name) for saved in changed),
        *((dependent.resource, dependent.name) for dependent in survey.dependents if dependent.uid),
    ):
        if crd := replaced.get(resource.qualified_name):
            whole[crd.name] = crd
        else:
            single.append((resource, {"metadata": vars(name)}))
    overwrites = any(saved.action is RestoreAction.OVERWRITE for saved in changed)
    step = SaveBeforeOverwriting if overwrites else SaveBackup
    others = tuple(crd for crd in save.as_precaution if crd.name not in whole)
    return step(save.crds, tuple(whole.values()), tuple(single), save.undo_migrates, others)


def owners_first(objects: Sequence[SavedObject]) -> tuple[tuple[SavedObject, ...], ...]:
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
                wave += [] if waiting[saved.uid] else [saved]
    ring = tuple(saved for saved in objects if waiting[saved.uid])
    last = {
        s.uid for s in objects if s.kind.resource.qualified_name in CREATED_LAST and not dependents[s.uid]
    }
    earlier = (tuple(saved for saved in wave if saved.uid not in last) for wave in (*waves, ring))
    return tuple(filter(None, (*earlier, tuple(saved for saved in objects if saved.uid in last))))
