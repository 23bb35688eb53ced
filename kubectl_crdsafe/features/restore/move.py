"""`move` and `restore --into`: copy the objects of one CRD to another, from the cluster or from a backup.

Kubernetes cannot change an object's group, kind or scope, so each gets a twin with a new uid. After `restore
--into`, what the originals owned comes back too, under those twins.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.backups import store
from kubectl_crdsafe.clients.cluster import identity_of
from kubectl_crdsafe.clients.jq_program import JqProgram
from kubectl_crdsafe.core.advice import values_of
from kubectl_crdsafe.core.carry_out import carry_out, carry_out_parts
from kubectl_crdsafe.core.cascade import Deletion, cascade_gaps, is_made_again, owner_graph
from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.options import jq_text
from kubectl_crdsafe.core.plan import Action, CrdEntry, Outcome, Plan
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.crds.hidden_values import with_hidden_values
from kubectl_crdsafe.crds.live import crd_metadata, may_have_objects, named_crds
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.crds.rules.provenance import terminating
from kubectl_crdsafe.crds.server_verdict import with_server_verdict
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.restore.copies import CopyObjects, DeleteOriginals
from kubectl_crdsafe.features.restore.dependents import AwaitCollector, RelinkDependents
from kubectl_crdsafe.features.restore.findings import other_cluster
from kubectl_crdsafe.features.restore.move_checks import conversion_losses, deletion_findings, move_findings
from kubectl_crdsafe.features.restore.planner import RestorePlanner
from kubectl_crdsafe.features.restore.saved import Dependent, RestoreOptions
from kubectl_crdsafe.features.restore.twins import Copier, MovedKind, MoveSurvey, TwinSurveyor
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Backup, Holds
from kubectl_crdsafe.kube.connection import OBJECTS_PER_SECOND
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import Json, ObjectName, owners_of
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.request import SourceRequest, load_source
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.shell import Spelled
from kubectl_crdsafe.words import some_of


@frozen
class MoveOptions:
    # jq programs, or with `@` their files.
    programs: tuple[str, ...] = ()
    delete_source: bool = False
    # Where to get a new CRD that the cluster does not have yet.
    chart: ChartRequest | None = None
    rate: float = OBJECTS_PER_SECOND
    # The release whose values the chart is rendered with.
    release: str = ""


def move(invocation: Invocation, old: str, new: str, options: MoveOptions) -> Outcome:
    """`old` and `new` are two CRDs, or two API groups whose CRDs are paired by kind."""
    if old == new:
        raise InputError(f"cannot move {old} to itself", "Name the old CRD first, and then the new one.")
    request = SourceRequest(options.chart, release=options.release)
    shipped = load_source(invocation, request)[0].crds if options.chart else ()

    def plan(invocation: Invocation, flags: Sequence[Spelled] = ()) -> Plan:
        programs = (*options.programs, *values_of(flags, "--rewrite"))
        kinds = []
        for before, after in _pairs(invocation, old, new, shipped):
            version = _source_version(before, after)
            kinds.append(_moved_kind(invocation, before, after, version, replace(options, programs=programs)))
        absent = Source(tuple(kind.new for kind in kinds if "uid" not in kind.new.metadata))
        crds = plan_crds(invocation, absent)
        unconverted = (found for kind in kinds for found in conversion_losses(invocation, kind, options.rate))
        crds = crds.adding(invocation.policy, unconverted)
        for kind in kinds if options.delete_source else ():
            crds = with_hidden_values(invocation, crds, kind.old, kind.old, "deleting the originals", None)
        return _with_copies(invocation, crds, kinds, options)

    return carry_out(plan(invocation), invocation, plan)


def restore_into(invocation: Invocation, wanted: str, crd: str, options: MoveOptions) -> Outcome:
    (new,) = named_crds(invocation.cluster, [crd])
    backup, old = _saved_predecessor(invocation, wanted, new)
    store.verify(backup)
    files = [file for file in backup.object_files if file.resource.qualified_name == old.name]
    kind = _moved_kind(invocation, old, new, files[0].resource.version, options)
    heading = invocation.heading(after=f"backup {backup.id} ({backup.command})")
    bare = Plan(heading).adding(invocation.policy, other_cluster(backup, identity_of(invocation.cluster)))
    from_backup = replace(kind, backup=backup, carries_status=True, replaces=True)
    plan = partial(_with_copies, invocation, bare, [from_backup], options)
    *first, last = plan, *_dependents_plans(invocation, backup, kind, options.rate)
    return carry_out_parts(first, last, invocation)


def _pairs(invocation: Invocation, old: str, new: str, shipped: Sequence[Crd]) -> list[tuple[Crd, Crd]]:
    cluster, names = invocation.cluster, list(crd_metadata(invocation.cluster))

    def live(word: str) -> list[Crd]:
        meant = [word] if word in names else sorted(n for n in names if n.partition(".")[2] == word)
        return list(cluster.crds(meant).values())

    olds = live(old) or named_crds(cluster, [old])
    coming = [crd for crd in shipped if new in (crd.name, crd.group)]
    news = list({crd.name: crd for crd in (*coming, *live(new))}.values())
    if olds[0].name == old and len(news) == 1 and news[0].name == new:
        return [(olds[0], news[0])]
    by_kind = {crd.kind: crd for crd in news if crd.group != olds[0].group}
    if by_kind.keys().isdisjoint(crd.kind for crd in olds):
        raise InputError(
            f"there is no CRD in {new!r} for the objects of {old}",
            "Check the name. If a new chart brings the CRD, add: --chart CHART",
        )
    due = [crd for crd in olds if not invocation.policy.excludes(crd.name) and may_have_objects(cluster, crd)]
    if homeless := [crd.name for crd in due if crd.kind not in by_kind]:
        invocation.console.note(f"warning: {new} has no kind for the objects of {some_of(homeless)}.")
    return [(crd, by_kind[crd.kind]) for crd in due if crd.kind in by_kind]


def _saved_predecessor(invocation: Invocation, wanted: str, new: Crd) -> tuple[Backup, Crd]:
    """`latest` is the newest backup of the closest CRD, since other backups may have been taken since."""
    listing = store.read_listing(store.backup_root(invocation.backup_dir))
    here = identity_of(invocation.cluster)
    named = listing.last_try(store.choose(listing, wanted, here))
    ours = (b for b in reversed(listing.backups) if b.cluster.is_same(here))
    found: list[tuple[Backup, Crd]] = []
    for backup in ours if wanted == store.LATEST else [named]:
        saved, filled = store.saved_crds(backup), {f.resource.qualified_name for f in backup.object_files}
        crds = [crd for name, crd in saved.items() if name in filled and not invocation.policy.excludes(name)]
        only = crds[0] if wanted != store.LATEST and len(crds) == 1 else None
        if old := _predecessor(new, crds) or only:
            found.append((backup, old))
    if found:
        closest = _predecessor(new, (old for _, old in found))
        return next((pair for pair in found if pair[1] is closest), found[0])
    raise InputError(
        f"cannot tell which objects in backup {wanted} belong in {new.name}",
        "Give the ID of a backup that holds the old CRD with its objects, and --exclude its other CRDs.",
    )


def _predecessor(new: Crd, candidates: Iterable[Crd]) -> Crd | None:
    """The CRD that `new` has replaced: by another scope or kind, else by another plural, else group."""

    def closeness(old: Crd) -> int:
        if old.name == new.name:
            return 3 if (old.kind, old.spec["scope"]) != (new.kind, new.spec["scope"]) else 0
        if old.kind != new.kind:
            return 0
        return 2 if old.group == new.group else 1

    return max(filter(closeness, candidates), key=closeness, default=None)


def _source_version(old: Crd, new: Crd) -> str:
    """One that both have is likeliest to fit, but without a webhook only the stored one is whole."""
    shared = [version for version in old.served_versions if version in new.served_versions]
    is_converted = shared and old.conversion_webhook is not None and old.storage_version not in shared
    return shared[0] if is_converted else _readable(old)


def _readable(crd: Crd) -> str:
    if crd.readable_version is None:
        raise InputError(f"{crd.name} serves no version", f"Set `served: true` on {crd.storage_version}.")
    return crd.readable_version


def _moved_kind(invocation: Invocation, old: Crd, new: Crd, version: str, options: MoveOptions) -> MovedKind:
    target = new.resource(version if version in new.served_versions else _readable(new))
    program = JqProgram(list(map(jq_text, options.programs)), old.name) if options.programs else None
    copier = Copier(old.schema(version), new, target, program, invocation.namespace, invocation.cluster.minor)
    waived = any(waiver.rule_id == FIELD_REMOVED.id for waiver in invocation.policy.waivers)
    return MovedKind(old, new, old.resource(version), target, copier, waived, replaces=options.delete_source)


def _with_copies(invocation: Invocation, plan: Plan, kinds: list[MovedKind], options: MoveOptions) -> Plan:
    invocation.console.progress("Comparing the objects with the new CRD")
    surveys = [TwinSurveyor(invocation.cluster, kind, kinds).survey() for kind in kinds]
    findings = [found for survey in surveys for found in move_findings(survey)]
    findings += filter(None, (terminating(kind.new) for kind in kinds))
    copy = CopyObjects(tuple((survey.kind, tuple(survey.to_copy)) for survey in surveys), options.rate)
    steps: tuple[Step, ...] = (*plan.steps, *([copy] if copy.target else []))
    if options.delete_source and any(survey.with_twin for survey in surveys):
        delete, more = _deleting(invocation, surveys, options.rate)
        steps, findings = (*steps, delete), [*findings, *more]
        plan = replace(plan, unchecked=(*plan.unchecked, *cascade_gaps(delete.deletion)))
    plan = replace(plan, crds=(*plan.crds, *map(_entry, surveys)), steps=steps)
    return with_server_verdict(invocation, plan.adding(invocation.policy, findings))


def _deleting(
    invocation: Invocation, surveys: list[MoveSurvey], rate: float
) -> tuple[DeleteOriginals, list[Finding]]:
    originals = tuple(LiveObject(meta["uid"], s.kind.source, meta) for s in surveys for meta in s.with_twin)
    graph = owner_graph(Scan(invocation.cluster), originals)
    uids = frozenset(found.uid for found in originals)
    others = (found for found in graph.objects.values() if found.uid not in uids)
    orphaned = [found for found in others if any(owner["uid"] in uids for owner in found.owners)]
    owning = uids.intersection(owner["uid"] for found in orphaned for owner in found.owners)
    kinds = tuple(survey.kind for survey in surveys if survey.with_twin)
    deletion = Deletion(originals, graph, orphaning=True)
    lasting = tuple(found for found in orphaned if not is_made_again(found))
    step = DeleteOriginals(kinds, uids if graph.unlisted else owning, rate, deletion, lasting)
    return step, [found for survey in surveys for found in deletion_findings(survey, owning)]


def _entry(survey: MoveSurvey) -> CrdEntry:
    old, new = survey.kind.old, survey.kind.new
    note = f"to {new.group if old.kind == new.kind and old.group != new.group else new.name}"
    return CrdEntry(old.name, Action.UNCHANGED, survey.count, note=note)


def _dependents_plans(
    invocation: Invocation, backup: Backup, kind: MovedKind, rate: float
) -> list[Callable[[], Plan]]:
    owned: defaultdict[str, list[LiveObject]] = defaultdict(list)
    crd_uids = {name: crd.metadata["uid"] for name, crd in store.saved_crds(backup).items()}
    # By uid, how a reference names each one's copy.
    originals: dict[str, Json] = {}
    new_kind = {"apiVersion": kind.target.api_version, "kind": kind.new.kind}
    for file in backup.files:
        name = file.resource.qualified_name
        for manifest in store.manifests(backup, file) if file.holds is not Holds.OLDER_VERSION else ():
            found = LiveObject.of(file.resource, manifest)
            if name == kind.old.name:
                originals[found.uid] = new_kind | {"name": ObjectName.of(kind.copy(manifest).manifest).name}
                continue
            # A CRD that goes takes its objects.
            for uid in (*(owner["uid"] for owner in found.owners), crd_uids.get(name, "")):
                owned[uid].append(found)
    direct = {found for uid in originals for found in owned[uid]}
    reached, level = set[LiveObject](), direct
    while level:
        reached |= level
        level = {child for found in level for child in owned[found.uid]} - reached
    if not reached:
        return []
    options = RestoreOptions(rate=rate, only=frozenset(found.uid for found in reached), copies=originals)
    planner = RestorePlanner(invocation, backup, store.read_listing(backup.folder.parent), options)

    def survivors() -> Plan:
        """The garbage collector has yet to come for them."""
        due = []
        for found in direct:
            live = invocation.cluster.get(found.resource, found.name.name, found.name.namespace) or {}
            if owners := tuple(options.new_owner(r) for r in owners_of(live) if r["uid"] in originals):
                due.append(Dependent(found.resource, found.name, found.uid, owners, dangling=True))
        return replace(planner.bare, steps=(RelinkDependents(tuple(due)),) if due else ())

    def patience() -> Plan:
        crd = invocation.cluster.crd(kind.new.name)
        if crd is None or kind.source.namespaced == kind.target.namespaced:
            return planner.bare
        step = AwaitCollector(crd)
        is_due = step.seconds_left() and not invocation.dry_run
        return replace(planner.bare, steps=(step,)) if is_due else planner.bare

    return [survivors, patience, planner.whole]
