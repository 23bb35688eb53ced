"""Sends each object through the conversion webhook and back, before any is stored as the webhook gives it.

A read at the version that an object is stored at does not call the webhook. A dry-run patch there goes to the
storage version and back, and so shows what a real write would drop. That works only once storage has moved,
so in a plan it comes right after the move, and before any rewrite.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from kubectl_crdsafe.clients.backups.store import as_found, manifests
from kubectl_crdsafe.clients.cluster import Cluster, Patch, paced, retry_on_conflict
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.core.steps import CrdStep, Permission, Scope, Step, denied
from kubectl_crdsafe.crds.apply import ApplyCrd, applying, write_crd
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.migrate import MigrateObjects, await_storage, is_gone
from kubectl_crdsafe.crds.migration_rehearsal import MIGRATION_UNCHECKED
from kubectl_crdsafe.crds.object_writes import rewritten_as_it_is, to_values_of
from kubectl_crdsafe.crds.serving import await_served, deleted_meanwhile
from kubectl_crdsafe.errors import ApiError, ClusterError, CrdsafeError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import last_seen, standing_promises
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, SchemaPath, format_path
from kubectl_crdsafe.kube.values import value_at, with_each
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.schema.hits import Hit
from kubectl_crdsafe.schema.pruning import Pruner
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.words import counted, some_of

# Seconds to go on naming objects after the first loss. Until storage is back, any write erases a value.
_LOOK_FURTHER = 3


@dataclass
class RoundTrips:
    """What became of the objects on their way through the conversion webhook and back."""

    # By the version that they set out from, and the place that they lost a value at.
    lost: defaultdict[tuple[str, SchemaPath], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # By version, those for which the server refused the dry run.
    untried: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # By version, why its objects could not be gone through.
    gaps: dict[str, str] = field(default_factory=dict)

    def note_losses(self, name: ObjectName, hits: Sequence[Hit]) -> None:
        for place, hit in {hit.schema_path: hit for hit in reversed(hits)}.items():
            self.lost[hit.version, place].add(name, hit)


def round_trips(
    cluster: Cluster,
    crd: Crd,
    versions: Collection[str],
    rate: float,
    progress: Callable[[str], None],
    is_enough: Callable[[RoundTrips], bool] = lambda _: False,
) -> RoundTrips:
    found = RoundTrips()
    for version in versions:
        resource, trip = crd.resource(version), RoundTrip(crd, version)
        if denied(cluster, {Permission.to("patch", resource)}):
            found.gaps[version] = "this account may not dry-run a patch of them"
            continue
        answers = paced(partial(_losses, cluster, resource, trip), cluster.list(resource), rate)
        try:
            for count, (manifest, hits) in enumerate(answers, 1):
                progress(f"Rehearsing the conversion of {crd.name}: {counted(count, 'object')}")
                if hits is None:
                    found.untried[version].add(ObjectName.of(manifest))
                found.note_losses(ObjectName.of(manifest), hits or ())
                if is_enough(found):
                    return found
        except ApiError as error:
            if error.is_outage:
                raise
            found.gaps[version] = error.problem
    return found


def _losses(cluster: Cluster, resource: Resource, trip: RoundTrip, sent: Json) -> list[Hit] | None:
    """None if the object could not be tried."""
    try:
        return rewritten_as_it_is(cluster, resource, sent, trip.losses)[1]
    except ApiError as error:
        if error.is_outage:
            raise
        return [] if is_gone(error, resource, ObjectName.of(sent)) else None


CONVERSION_LOSES_VALUES = rule(
    "conversion-loses-values",
    Severity.BLOCK,
    "The conversion webhook drops or changes values on the way to the storage version and back",
    """Any write stores an object as the webhook gives it, so a migration would erase those values for good.
    This shows only once storage has moved. A command that moves it checks at once, and on a loss moves it
    back and exits 1. A lost status only warns. Zero values, nulls and defaults that are left out do not
    count.""",
)


def round_trip_findings(crd: Crd, trips: RoundTrips, *, migrates: bool) -> Iterator[Finding]:
    doing = "migrating" if migrates else "the next write"
    for (version, place), tally in trips.lost.items():
        path, is_status = format_path(place), all(hit.expendable for hit in tally.samples.values())
        message = (
            f"the conversion webhook does not bring {path} back from {crd.storage_version} to {version}, "
            f"so {doing} erases it from {counted(tally.count, 'object')}"
        )
        remedy = "Deploy a webhook that keeps the value, or move the value. Then run the same command again."
        severity = Severity.WARN if is_status else Severity.BLOCK
        found = Finding(CONVERSION_LOSES_VALUES, severity, crd.name, message, remedy, version, path)
        yield with_objects(found, tally)

    def unchecked(version: str, objects: str, why: str) -> Finding:
        message = f"what the conversion webhook drops from {objects} at {version} could not be checked: {why}"
        remedy = (
            f"Make `kubectl patch --dry-run=server` work on them at {version}, then run the command again."
        )
        severity = Severity.BLOCK if migrates else Severity.WARN
        return Finding(MIGRATION_UNCHECKED, severity, crd.name, message, remedy, version)

    for version, tally in trips.untried.items():
        yield with_objects(unchecked(version, counted(tally.count, "object"), "a dry run failed"), tally)
    for version, why in trips.gaps.items():
        yield unchecked(version, "the objects", why)


@frozen
class RehearseConversion(CrdStep):
    """Stop if the webhook drops values on the way to the storage version of `crd`, which is live by now."""

    action = "rehearse-conversion"
    may_edit = False
    # The versions that etcd may hold objects at. One that is not served is served for the while.
    versions: tuple[str, ...]
    policy: Policy
    # Whether a migration follows, so that what cannot be tried must stop it too.
    migrates: bool
    # The storage version to go back to, where this plan has switched it.
    stored_before: str = ""

    def describe(self) -> str:
        trial = f"check that the conversion webhook of {self.crd.name} loses no value"
        return trial + (self.stored_before and f", and go back to storing {self.stored_before} if it does")

    @property
    def scope(self) -> Scope:
        return Scope((self.target,), (self.target,))

    @property
    def permissions(self) -> tuple[Permission, ...]:
        writes = self.stored_before or set(self.versions) - set(self.crd.served_versions)
        return super().permissions if writes else ()


@perform.register
def _rehearse(step: RehearseConversion, run: Run) -> None:
    try:
        findings = _findings(step, run)
    except (CrdsafeError, KeyboardInterrupt):
        _store_as_before(step, run)
        raise
    run.findings += findings
    for finding in findings:
        if not finding.blocks:
            run.console.note(f"{'Waived' if finding.waived else 'Warning'}: {_in_words(finding)}")
    if blockers := [finding for finding in findings if finding.blocks]:
        if step.stored_before:
            run.erased_by_writes += blockers
        _store_as_before(step, run)
        advice = "\n".join(dict.fromkeys(found.advice for found in blockers))
        raise ClusterError("\n".join(map(_in_words, blockers)), advice)


@recover.register
def _store_as_before(step: RehearseConversion, run: Run) -> None:
    """Left switched, the CRD would look finished to the next run, which would rehearse nothing."""
    written = run.crds.get(step.target)
    is_ours = run.helm.has_run or (written and written.storage_version == step.crd.storage_version)
    live = run.cluster.crd(step.target) if step.stored_before and is_ours else None
    if live and live.storage_version == step.crd.storage_version and step.stored_before in live.versions:
        old, storing = step.stored_before, {"storage": True, "served": True}
        versions = [v | (storing if name == old else {"storage": False}) for name, v in live.versions.items()]
        _set_versions(live, versions, run)
        await_storage(run.crds[step.target], run)
        run.console.note(f"{step.target} is stored as {old} again, so that writes keep their values.")


def _findings(step: RehearseConversion, run: Run) -> tuple[Finding, ...]:
    deadline = None

    def judged(found: RoundTrips) -> tuple[Finding, ...]:
        return step.policy.judge(round_trip_findings(step.crd, found, migrates=step.migrates))

    def is_enough(found: RoundTrips) -> bool:
        nonlocal deadline
        if step.stored_before and found.lost and not deadline and any(f.blocks for f in judged(found)):
            deadline = time.monotonic() + _LOOK_FURTHER
        return deadline is not None and time.monotonic() > deadline

    await_served([step.target], run)
    with _temporarily_served(step, run) as live:
        await_storage(live, run)
        versions = [name for name in step.versions if name in live.versions]
        found = round_trips(run.cluster, live, versions, OBJECTS_PER_SECOND, run.console.progress, is_enough)
        if step.stored_before in set(versions) - found.gaps.keys() and deadline is None:
            for name, hits in _erased_meanwhile(live, step.stored_before, run):
                found.note_losses(name, hits)
        return judged(found)


def _erased_meanwhile(crd: Crd, version: str, run: Run) -> Iterator[tuple[ObjectName, list[Hit]]]:
    """A write since the switch may have erased the very value that would show the loss, so that is tried."""
    resource, trip, pruner = crd.resource(version), RoundTrip(crd, version), Pruner(crd, version)

    def losses(saved: Json) -> list[Hit]:
        name = ObjectName.of(saved)
        if (live := run.cluster.get(resource, name.name, name.namespace)) is None:
            return []
        gone = {hit.path for hit in trip.dropped(saved, live)} - pruner.paths(saved)
        if not gone:
            return []
        whole = with_each(live, ((path, value_at(saved, path)) for path in gone))
        returned = run.cluster.patch(resource, name, Patch.JSON, to_values_of(whole, live), dry_run=True)
        return [hit for hit in trip.dropped(whole, returned) if hit.path in gone]

    for saved in _saved_and_written_since(resource, run):
        try:
            yield ObjectName.of(saved), retry_on_conflict(partial(losses, saved))
        except ApiError as error:
            # A value that the server refuses back did not fit the object as someone has edited it.
            if error.is_outage:
                raise


def _saved_and_written_since(resource: Resource, run: Run) -> Iterator[Json]:
    """Each as the run last saw it, or meant to leave it."""
    if not (run.saved and (saved_at := run.saved_at.get(resource.qualified_name))):
        return
    listed = run.cluster.list(resource, metadata_only=True)
    written = {found["metadata"]["uid"] for found in listed if written_at(found) > saved_at}
    backup = as_found(run.saved.backup)
    files = (file for file in backup.files if written and file.resource == resource)
    for saved in (manifest for file in files for manifest in manifests(backup, file)):
        if (uid := saved["metadata"]["uid"]) in written:
            noted = run.saved.journal.changes(uid)
            changes = [change for change in noted if change.before["apiVersion"] == saved["apiVersion"]]
            promised = (each.after for each in reversed(standing_promises(changes)) if each.after)
            yield next(promised, last_seen(changes) or saved)


@contextmanager
def _temporarily_served(step: RehearseConversion, run: Run) -> Iterator[Crd]:
    expected, live = run.crds.get(step.target, step.crd), _live(step, run)
    hidden = live.versions.keys() & set(step.versions) - set(live.served_versions)
    if not hidden:
        yield live
        return

    def serve(served: bool) -> None:
        now = _live(step, run)
        versions = [v | {"served": served} if name in hidden else v for name, v in now.versions.items()]
        _set_versions(now, versions, run)
        await_served([step.target], run)

    try:
        serve(True)
        yield run.crds[step.target]
    finally:
        serve(False)
        if not same_spec(run.crds[step.target], expected):
            # A later step must still notice what someone else has changed.
            run.crds[step.target] = expected


def _live(step: RehearseConversion, run: Run) -> Crd:
    if (live := run.cluster.crd(step.target)) is None:
        raise deleted_meanwhile(step.target)
    return live


def _set_versions(live: Crd, versions: list[Json], run: Run) -> None:
    run.crds[live.name] = live
    write_crd(applying(live.with_spec(versions=versions), live), run)


def _in_words(finding: Finding) -> str:
    names = some_of([found.name for found in finding.objects], finding.object_count, limit=10)
    return f"{finding.crd}: {finding.message}" + (names and f": {names}")


def converted_from(live: Crd, coming: Crd) -> tuple[str, ...]:
    """The stored versions whose objects a write under `coming` takes through a webhook."""
    others = (name for name in live.stored_versions if name != coming.storage_version)
    return tuple(name for name in others if name in coming.versions and coming.conversion_webhook is not None)


def with_storage_rehearsals(plan: Plan, assessments: Iterable[Assessment], policy: Policy) -> Plan:
    steps = list(plan.steps)
    for assessment in assessments:
        live, desired = assessment.comparison.live, assessment.comparison.desired
        if not (live and assessment.comparison.moves_storage and assessment.relies_on_webhook):
            continue
        if (at := _switch_among(steps, desired)) is None:
            continue
        switch = steps[at]
        crd = switch.crd if isinstance(switch, ApplyCrd) else desired
        migrates = any(isinstance(step, MigrateObjects) and step.target == crd.name for step in steps)
        rehearsal = RehearseConversion(crd, converted_from(live, crd), policy, migrates, live.storage_version)
        steps.insert(at + 1, rehearsal)
    return replace(plan, steps=tuple(steps))


def _switch_among(steps: Sequence[Step], desired: Crd) -> int | None:
    """The position of the step that moves storage. Where no write of crdsafe's does, Helm's does."""
    wanted = desired.name, desired.storage_version
    for at, step in enumerate(steps):
        if isinstance(step, ApplyCrd) and (step.target, step.crd.storage_version) == wanted:
            return at
    return next((at for at, step in enumerate(steps) if step.deploys), None)


def with_rehearsal_before(plan: Plan, migration: MigrateObjects, live: Crd, policy: Policy) -> Plan:
    rehearsal = RehearseConversion(migration.crd, converted_from(live, migration.crd), policy, migrates=True)
    at = plan.steps.index(migration)
    return replace(plan, steps=(*plan.steps[:at], rehearsal, *plan.steps[at:]))
