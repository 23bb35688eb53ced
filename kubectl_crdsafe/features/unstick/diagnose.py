"""Follows a deletion from what the user named down to what holds it.

A namespace waits for its contents, a CRD for its objects, and an owner that is deleted in the foreground for
the dependents that block it. Objects and even kinds go between two looks, so each starts from a new scan.
"""

import difflib
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.discovery import Discovery
from kubectl_crdsafe.clients.withholding import without_values
from kubectl_crdsafe.core.cascade import Deletion, owner_graph
from kubectl_crdsafe.core.controllers import Surroundings, read_surroundings
from kubectl_crdsafe.core.findings import Suggest, Unchecked
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.crds.guard import read_guard
from kubectl_crdsafe.errors import ApiError, InputError
from kubectl_crdsafe.features.unstick import obstacles
from kubectl_crdsafe.features.unstick.namespaces import contents_of, missing_namespaces, spec_finalizers
from kubectl_crdsafe.features.unstick.stuck import Diagnosis, Scope
from kubectl_crdsafe.kube.live_object import FOREGROUND, LiveObject, epoch, is_kubernetes_own
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, ObjectName, Resource, dig
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.words import some_of


class Targets:
    """Follows a scope from one scan to the next, while its objects and even their kinds go."""

    def __init__(self, scope: Scope, suggest: Suggest) -> None:
        self._scope, self._suggest = scope, suggest
        self._kinds: dict[str, str] = {}
        # What each target was at first: a later object of that name is someone else's.
        self._first: dict[str, LiveObject | None] = {}
        self._members: set[str] = set()
        self._forced_away: set[str] = set()
        self.notes: list[str] = []

    def find(self, scan: Scan) -> list[LiveObject]:
        scope = self._scope
        if scope.targets:
            named = [found for target in scope.targets if (found := self._named(scan, target))]
            return [*named, *self._left_behind(scan)]
        if scope.release:
            return self._of_release(scan, ObjectName(scope.namespace, scope.release))
        if scope.namespace:
            self._read_namespace(scan, scope.namespace)
        scan.everything(scope.namespace)
        _require_something_read(scan)
        return [*(found for found in scan.objects.values() if found.deleting), *self._left_behind(scan)]

    def _named(self, scan: Scan, target: str) -> LiveObject | None:
        spelled, _, name = target.partition("/")
        if target not in self._kinds:
            self._kinds[target] = resolve_type(scan.discovery, spelled).qualified_name
        found = scan.get(self._kinds[target], name, self._scope.namespace)
        if target not in self._first:
            self._first[target] = found if found and found.deleting else None
            if found is None and self._kinds[target] == NAMESPACES.qualified_name:
                self._note_missing(scan, name, target)
            elif found is None:
                namespaced = any(r.namespaced for r in scan.versions(self._kinds[target]))
                where = f" in namespace {self._scope.namespace}" if namespaced else ""
                self.notes.append(f"{target} does not exist{where}.")
            elif not found.deleting:
                hint = f" To look inside it: -n {name}" if found.is_namespace else ""
                if _guarded(scan, [found]):
                    allow = self._suggest("crdsafe", "guard", "allow", name)
                    hint = f" crdsafe's guard refuses that. To let it go with all its objects: {allow}"
                self.notes.append(f"{found} is not being deleted.{hint}")
        return found if found == self._first[target] else None

    def _read_namespace(self, scan: Scan, name: str) -> None:
        try:
            found = scan.get(NAMESPACES.qualified_name, name, "")
        except ApiError as error:
            scan.failures[NAMESPACES.qualified_name, name] = error
            return
        if name not in self._first:
            self._first[name] = found
            if found is None:
                self._note_missing(scan, name, f"namespace/{name}")

    def _note_missing(self, scan: Scan, namespace: str, spelled: str) -> None:
        if contents_of(scan, namespace):
            self._forced_away.add(namespace)
        else:
            self.notes.append(f"{spelled} does not exist.")

    def _left_behind(self, scan: Scan) -> Iterator[LiveObject]:
        """What a namespace that was forced away still holds, or itself once it is being deleted again."""
        for name in sorted(self._forced_away):
            if (namespace := scan.get(NAMESPACES.qualified_name, name, "")) is None:
                yield from contents_of(scan, name)
            elif namespace.deleting:
                yield namespace

    def _of_release(self, scan: Scan, release: ObjectName) -> list[LiveObject]:
        """Helm marks each object with its release, and those marks outlive the release's record."""
        scan.everything()
        # For an account that may list in that namespace only.
        scan.everything(release.namespace)
        _require_something_read(scan)
        first_look = not self._members
        self._members |= {uid for uid, found in scan.objects.items() if _belongs_to(release, found)}
        if first_look and not self._members:
            self.notes.append(f"No object belongs to release {release}.")
        if first_look and (guarded := _guarded(scan, [scan.objects[uid] for uid in self._members])):
            words = "crdsafe", "uninstall", release.name, "-n", release.namespace, "--keep-crds"
            self.notes.append(
                f"crdsafe's guard refuses the deletion of {some_of(guarded)}. "
                f"If an uninstall stopped there, finish it with: {self._suggest('helm', *words)}"
            )
        self._adopt_dependents(scan)

        def awaits_collection(found: LiveObject) -> bool:
            owners = {owner["uid"] for owner in found.owners}
            return bool(owners) and owners <= self._members and owners.isdisjoint(scan.objects)

        members = (found for uid, found in scan.objects.items() if uid in self._members)
        return [found for found in members if found.deleting or awaits_collection(found)]

    def _adopt_dependents(self, scan: Scan) -> None:
        dependents = defaultdict(set)
        for found in scan.objects.values():
            for owner in found.owners:
                dependents[owner["uid"]].add(found.uid)
        new = set(self._members)
        while new := {uid for owner in new for uid in dependents[owner]} - self._members:
            self._members |= new


def resolve_type(discovery: Discovery, spelled: str) -> Resource:
    """As kubectl does: a plural, singular, kind or short name, then perhaps a version and a group."""
    word, _, suffix = spelled.lower().partition(".")
    in_group = [
        r
        for r in discovery.resources
        if not suffix or f"{r.group}.".startswith(f"{suffix}.") or suffix == f"{r.version}.{r.group}"
    ]
    by_name = [r for r in in_group if word in (r.plural, r.singular or r.plural, r.kind.lower())]
    if matches := by_name or [r for r in in_group if word in r.short_names]:
        return matches[0]
    close = difflib.get_close_matches(word, {r.plural for r in discovery.resources}, n=1)
    hint = f"Did you mean {close[0]}?" if close else "List the types with: kubectl api-resources"
    raise InputError(f"the cluster has no resource type {spelled!r}", hint)


def _guarded(scan: Scan, objects: list[LiveObject]) -> list[str]:
    """The names of the CRDs among these whose deletion the guard refuses."""
    if not (crds := [found for found in objects if found.is_crd]):
        return []
    guard = read_guard(scan.cluster)
    return sorted(crd.name.name for crd in crds if guard.refuses({"metadata": crd.metadata}))


def _belongs_to(release: ObjectName, found: LiveObject) -> bool:
    if owner := owning_release({"metadata": found.metadata}):
        return owner == release
    # Hooks, and what a chart's controller made, have only the conventional label.
    instance = (found.metadata.get("labels") or {}).get("app.kubernetes.io/instance", "")
    return ObjectName(found.name.namespace, instance) == release


def _require_something_read(scan: Scan) -> None:
    if len(scan.failures) > 1 and not scan.objects:
        errors = list(scan.failures.values())
        if all(isinstance(error, ApiError) and error.status == 403 for error in errors):
            raise errors[0]


class Examiner:
    """Diagnoses one scope, again and again."""

    def __init__(self, cluster: Cluster, scope: Scope, suggest: Suggest) -> None:
        self._cluster = cluster
        self._targets = Targets(scope, suggest)
        self._sweeps = not (scope.targets or scope.release)
        self._last: list[LiveObject] = []

    def diagnose(self) -> Diagnosis:
        cluster, scan = self._cluster, Scan(self._cluster)
        tops = [found for found in self._targets.find(scan) if not (self._sweeps and self._in_grace(found))]
        waits_for = _follow(scan, tops)
        self._keep_in_sight(scan, waits_for)
        notes = tuple(self._targets.notes)
        if not waits_for:
            return Diagnosis(time.time(), unchecked=_unchecked(scan), notes=notes)
        holders = [found for found in waits_for if found.is_namespace or found.is_crd]
        manifests = dict(zip(holders, concurrently(self._read, holders), strict=True))
        conditions = {found: tuple(_conditions(manifest)) for found, manifest in manifests.items()}
        conversions = obstacles.dead_conversions(scan, waits_for)
        for dead in conversions:
            scan.readdress(dead.crd.name, dead.stored_as or dead.crd.storage_version)
        waits_for = {
            scan.objects[found.uid]: tuple(scan.objects[child.uid] for child in children)
            for found, children in waits_for.items()
        }
        unconverted = {found for dead in conversions if not dead.writable for found in dead.holds}
        webhooks, refusals = obstacles.try_admission(cluster, waits_for, skipped=unconverted)
        policies = obstacles.missing_parameters(cluster, refusals)
        refusals = {f: said for f, said in refusals.items() if not any(f in p.holds for p in policies)}
        in_the_way = (
            *missing_namespaces(cluster, waits_for),
            *obstacles.dead_api_services(scan, holders),
            *obstacles.missing_versions(scan, holders),
            *conversions,
            *webhooks,
            *policies,
            *spec_finalizers(manifests),
        )
        deletion = _deletion_of_held(scan, waits_for, is_obstructed=bool(in_the_way))
        now = time.monotonic() + self._clock_offset
        held = [found for found in waits_for if not all(map(is_kubernetes_own, found.finalizers))]
        around = read_surroundings(cluster, held, now) if held else Surroundings()
        unchecked = _unchecked(scan)
        return Diagnosis(now, waits_for, in_the_way, refusals, conditions, around, unchecked, notes, deletion)

    def _in_grace(self, found: LiveObject) -> bool:
        """A pod's deletion timestamp is when its grace period ends, and a busy cluster always has some."""
        if found.resource.qualified_name != "pods" or not all(map(is_kubernetes_own, found.finalizers)):
            return False
        return (found.deleting_since or 0) > time.monotonic() + self._clock_offset

    def _read(self, found: LiveObject) -> Json:
        with suppress(ApiError):
            return self._cluster.get(found.resource, found.name.name) or {}
        return {}

    def _keep_in_sight(self, scan: Scan, waits_for: dict[LiveObject, tuple[LiveObject, ...]]) -> None:
        """An object whose kind can no longer be listed is not thereby gone."""
        for found in () if waits_for else self._last:
            kind, namespace = found.resource.qualified_name, found.name.namespace
            unlisted = (kind, namespace) in scan.failures or (kind, "") in scan.failures
            if unlisted and scan.get(kind, found.name.name, namespace) == found:
                waits_for[found] = ()
        self._last = list(waits_for)

    @cached_property
    def _clock_offset(self) -> float:
        """Ages and Leases are judged by the cluster's clock, which stamps even a review that it forgets."""
        with suppress(ApiError):
            path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
            review = self._cluster.request("POST", path, doing="read the cluster's clock", body={})
            if stamp := dig(review, "metadata", "creationTimestamp"):
                return epoch(stamp) - time.monotonic()
        return time.time() - time.monotonic()


def _follow(scan: Scan, tops: list[LiveObject]) -> dict[LiveObject, tuple[LiveObject, ...]]:
    waits_for: dict[LiveObject, tuple[LiveObject, ...]] = {}
    while tops := [found for found in dict.fromkeys(tops) if found not in waits_for]:
        scan.list(found.name.name for found in tops if found.is_crd and found.deleting)
        places = {found.name.name for found in tops if found.is_namespace and found.deleting}
        places |= {found.name.namespace for found in tops if FOREGROUND in found.finalizers}
        for namespace in sorted(places):
            scan.everything(namespace)
        awaited = _awaited(scan)
        for found in tops:
            keys = [found.uid] if FOREGROUND in found.finalizers else []
            keys += [found.type_and_name] if found.deleting and (found.is_namespace or found.is_crd) else []
            waits_for[found] = tuple(dict.fromkeys(child for key in keys for child in awaited[key]))
        tops = [child for found in tops for child in waits_for[found]]
    return waits_for


def _awaited(scan: Scan) -> dict[str, list[LiveObject]]:
    """Each object under whatever would wait for it: its namespace, its CRD, and the owners that it blocks."""
    awaited = defaultdict(list)
    for found in scan.objects.values():
        blocked = (owner["uid"] for owner in found.owners if owner.get("blockOwnerDeletion"))
        for key in f"namespace/{found.name.namespace}", f"crd/{found.resource.qualified_name}", *blocked:
            awaited[key].append(found)
    return awaited


def _conditions(manifest: Json) -> Iterator[str]:
    for condition in dig(manifest, "status", "conditions") or []:
        if condition["status"] == "True" and condition["type"].startswith(("Namespace", "Terminating")):
            yield without_values(condition.get("message", ""))


def _deletion_of_held(scan: Scan, doomed: Collection[LiveObject], *, is_obstructed: bool) -> Deletion:
    """Those among `doomed` are left out of what goes, since they go whether or not a held object does."""
    is_held = is_obstructed or any(set(found.finalizers) - {FOREGROUND} for found in doomed)
    # What waits for a held object goes with it, and may own things too.
    held = tuple(doomed) if is_held else ()
    return Deletion(held, owner_graph(scan, held), expendable=frozenset(found.uid for found in doomed))


def _unchecked(scan: Scan) -> tuple[Unchecked, ...]:
    reasons = dict.fromkeys(scan.discovery.stale, "its API server does not answer")
    for (kind, _), error in sorted(scan.failures.items()):
        forbidden = isinstance(error, ApiError) and error.status == 403
        reasons[kind] = "this account may not list them" if forbidden else error.problem
    return tuple(Unchecked(kind, reason) for kind, reason in reasons.items())
