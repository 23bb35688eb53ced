"""`restore`: the saved CRDs first, planned like any other change to them, then the saved objects."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.backups.store import backup_root, verify
from kubectl_crdsafe.clients.backups.writer import close
from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.identity import identity_of
from kubectl_crdsafe.core.carry_out import carry_out
from kubectl_crdsafe.core.in_parts import carry_out_parts
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.plan import Outcome, Plan
from kubectl_crdsafe.core.model.policy import Waiver
from kubectl_crdsafe.core.read.backups import choose, crds_saved_since, read_listing, saved_crds
from kubectl_crdsafe.core.rules.registry import all_rules
from kubectl_crdsafe.crds.guard_releases import revoked_releases
from kubectl_crdsafe.crds.model.source import Source
from kubectl_crdsafe.crds.planning import plan_crds, with_server_verdict
from kubectl_crdsafe.crds.rules.provenance import FOREIGN_OWNER
from kubectl_crdsafe.features.restore.decide.lifted_rules import is_left_lifted, with_rules_lifted
from kubectl_crdsafe.features.restore.decide.restore import left_in_backup, restore_steps
from kubectl_crdsafe.features.restore.decide.unlistable import listing_plan, put_off
from kubectl_crdsafe.features.restore.model.restore import RestoreOptions, SavedKind, Unlistable
from kubectl_crdsafe.features.restore.read.saved_objects import KindComparison
from kubectl_crdsafe.features.restore.read.survey import survey
from kubectl_crdsafe.features.restore.read.unlistable import unlistable
from kubectl_crdsafe.features.restore.rules.restoring import (
    crd_left_out,
    object_findings,
    other_cluster,
    owner_may_revert,
)
from kubectl_crdsafe.kube.backup import Backup, BackupFile, BackupListing
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json


def restore(invocation: Invocation, wanted: str, options: RestoreOptions) -> Outcome:
    listing, here = read_listing(backup_root(invocation.backup_dir)), identity_of(invocation.cluster)
    backup, options = _with_later_tries(invocation, listing, choose(listing, wanted, here), options)
    verify(backup)
    planner = _Planner(invocation, backup, options, invocation.policy.judge(other_cluster(backup, here)))
    if planner.bare.blockers:
        return carry_out(planner.bare, invocation)
    outcome = carry_out_parts((planner.listing, planner.unlistable_crds), planner.whole, invocation)
    if not (outcome.exit_code() or invocation.dry_run or invocation.policy.exclude):
        # What was undone is no try for the next run of that command to continue.
        close(backup)
    return outcome


def _with_later_tries(
    invocation: Invocation, listing: BackupListing, named: Backup, options: RestoreOptions
) -> tuple[Backup, RestoreOptions]:
    """The command that an early try printed lacks the flags that only later tries came to need."""
    last = listing.last_try(named)
    added = [flag for flag in last.attempt.restore_flags if flag not in named.attempt.restore_flags]
    if last is not named:
        also = f" Undoing them needs {' and '.join(added)}, so that is added." if added else ""
        invocation.console.note(
            f"That command was tried again. {last.id} holds what all its tries saved.{also}"
        )
    return last, replace(
        options,
        overwrite=options.overwrite or "--overwrite" in added,
        revive=options.revive or "--revive" in added,
        migrate=options.migrate or "--migrate" in added,
    )


class _Planner:
    """Each plan is made from the cluster as it is at that moment."""

    def __init__(
        self, invocation: Invocation, backup: Backup, options: RestoreOptions, findings: tuple[Finding, ...]
    ) -> None:
        self._invocation, self._backup, self._options = invocation, backup, options
        self._cluster, self._policy = invocation.cluster, invocation.policy
        self.bare = Plan(
            invocation.heading(after=f"backup {backup.id} ({backup.command})"), findings=findings
        )
        crds = saved_crds(backup)
        self._going = {name: crd for name, crd in crds.items() if crd.terminating and not options.revive}
        self._crds = {name: crd for name, crd in crds.items() if name not in self._going}
        self._listable: set[str] = set()

    def listing(self) -> Plan:
        """Where the live CRD is why lists fail."""
        return self._finished(listing_plan(self.bare.heading, self._unlistable(), self._policy))

    def unlistable_crds(self) -> Plan:
        """Where they fail regardless. The CRD comes back all the same, judged without evidence."""
        if not (kinds := self._unlistable()):
            return self.bare
        plan = self._crd_plan(Source(tuple(kind.saved for kind in kinds), going_back=True), {})
        return self._finished(replace(plan, unchecked=(*plan.unchecked, *map(put_off, kinds))))

    def whole(self) -> Plan:
        cluster, policy, backup, crds = self._cluster, self._policy, self._backup, self._crds
        lives, kinds = self._lives(), self._comparisons()
        files = defaultdict(list)
        for kind in kinds:
            files[kind.kind.resource.qualified_name].append(kind)
        views = {name: partial(_as_restored, of_kind) for name, of_kind in files.items()}
        plan = self._crd_plan(Source(tuple(crds.values()), going_back=True, pending_edits=views), lives)

        self._invocation.console.progress("Comparing the saved objects with the cluster")
        pairs = [(crd, lives.get(name)) for name, crd in crds.items() if not policy.excludes(name)]
        found = survey(cluster, backup, kinds, policy, pairs)
        findings = (*plan.findings, *map(crd_left_out, self._going.values()), *object_findings(found))
        unchecked = (*left_in_backup(backup, policy), *plan.unchecked, *found.unchecked)
        plan = replace(plan, findings=policy.judge(findings), unchecked=unchecked)
        steps = () if plan.blockers else restore_steps(plan.steps, backup, found, self._options)
        revoked = () if plan.blockers else revoked_releases(crds, lives)
        return self._finished(replace(plan, steps=(*with_rules_lifted(steps, crds, lives), *revoked)))

    def _finished(self, plan: Plan) -> Plan:
        plan = replace(plan, heading=self.bare.heading, findings=(*self.bare.findings, *plan.findings))
        return with_server_verdict(self._invocation, plan)

    def _crd_plan(self, source: Source, lives: dict[str, Crd]) -> Plan:
        # The backup holds what this cluster had, so an owner of the CRD is a reason to warn and no more.
        waivers = [*self._policy.waivers, Waiver(FOREIGN_OWNER.id)]
        # Whatever the objects make of the rules that a killed restore lifted, those must return.
        lifted = {name for name, live in lives.items() if is_left_lifted(live, self._crds[name])}
        waivers += (Waiver(rule.id, name) for name in lifted for rule in all_rules())
        lenient = replace(self._invocation, policy=replace(self._policy, waivers=tuple(waivers)))
        plan = plan_crds(lenient, source, migrate=self._options.migrate)
        findings = (
            replace(found, severity=Severity.WARN, waived=False)
            if found.waived and found.crd in lifted
            else found
            for found in map(owner_may_revert, plan.findings)
        )
        plan = replace(plan, findings=self._policy.judge(findings))
        return replace(plan, steps=()) if plan.blockers else plan

    def _lives(self) -> dict[str, Crd]:
        names = (name for name in self._crds if not self._policy.excludes(name))
        return {live.name: live for live in concurrently(self._cluster.crd, names) if live}

    def _unlistable(self) -> list[Unlistable]:
        if self._listable >= self._crds.keys():
            return []
        lives = [live for name, live in self._lives().items() if name not in self._listable]
        answers = concurrently(lambda live: unlistable(self._cluster, self._crds[live.name], live), lives)
        kinds = list(filter(None, answers))
        self._listable = self._crds.keys() - {kind.live.name for kind in kinds}
        return kinds

    def _comparisons(self) -> list[KindComparison]:
        backup = self._backup
        files = [
            file
            for file in backup.object_files
            if file.count
            and (name := file.resource.qualified_name) not in self._going
            and not self._policy.excludes(name)
        ]
        since = crds_saved_since(backup, read_listing(backup.folder.parent))
        compare = partial(
            _comparison, self._cluster, backup, saved=self._crds, since=since, options=self._options
        )
        return concurrently(compare, files)


def _as_restored(files: list[KindComparison], live: Json) -> Json:
    """A kind has several files if the tries of a command read it at different versions."""
    for file in files:
        live = file.as_restored(live)
    return live


def _comparison(
    cluster: Cluster,
    backup: Backup,
    file: BackupFile,
    saved: dict[str, Crd],
    since: dict[str, list[Crd]],
    options: RestoreOptions,
) -> KindComparison:
    name = file.resource.qualified_name
    live = cluster.crd(name)
    if name not in saved:
        return KindComparison(backup, SavedKind(file, live), live, options)
    # One copy of each schema that the CRD has had since.
    copies = {crd.revision: crd for crd in (*since.get(name, ()), live) if crd}
    copies.pop(saved[name].revision, None)
    return KindComparison(backup, SavedKind(file, saved[name], tuple(copies.values())), live, options)
