"""From what the user named to the objects whose deletion has begun."""

import difflib
from collections import defaultdict
from collections.abc import Iterator

from kubectl_crdsafe.clients.discovery import Discovery
from kubectl_crdsafe.core.model.suggestions import Suggest, in_current_context
from kubectl_crdsafe.core.read.admission_guard import read_guard
from kubectl_crdsafe.core.read.scan import Scan
from kubectl_crdsafe.errors import ApiError, InputError
from kubectl_crdsafe.features.unstick.model.stuck import Scope
from kubectl_crdsafe.features.unstick.read.namespaces import contents_of
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import NAMESPACES, ObjectName, Resource
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.words import some_of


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


class Targets:
    """Follows a scope from one scan to the next, while its objects and even their kinds go."""

    def __init__(self, scope: Scope, suggest: Suggest = in_current_context) -> None:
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
    if scan.failures and not scan.objects and len(scan.failures) > 1:
        errors = list(scan.failures.values())
        if all(isinstance(error, ApiError) and error.status == 403 for error in errors):
            raise errors[0]
