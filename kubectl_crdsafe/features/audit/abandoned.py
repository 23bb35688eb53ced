"""CRDs that a release has left behind, because its chart now has their kinds in another API group.

A shared kind proves nothing: many projects have a Certificate or a Cluster, and forks copy whole groups. So
the release must be shown to have brought the old CRD, by its history or by the CRD's marks. Helm forgets old
revisions and puts no mark on `crds/`, so failing those it takes a group that Helm installed no later than the
new one, with several kinds whose fields the new one has too.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import cache, partial

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.findings import Finding, Severity, Suggest, Unchecked, rule
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.crds.live import readable_crds, visible_crd_metadata
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, crd_names, instances
from kubectl_crdsafe.kube.managing_tools import managing_tool
from kubectl_crdsafe.kube.objects import ObjectName, SchemaPath
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.records import InstalledRelease, Releases, shipped
from kubectl_crdsafe.releases.stale import ShippedCrds
from kubectl_crdsafe.schema.embedded import RESOURCE_FIELDS
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.words import some_of

# The share of the old CRD's fields that the new one must have, with other evidence and without.
_RELATED, _NEAR_EQUAL = 0.5, 0.8
# Fewer fields than this are alike by chance.
_TELLING_FIELDS = 10
_HELMS = ("helm", "terraform-provider-helm")
_FLUX_RELEASE = "helm.toolkit.fluxcd.io/"

CRD_ABANDONED = rule(
    "crd-abandoned",
    Severity.WARN,
    "A chart has moved a kind to another API group, and the old CRD is still there",
    """No release ships the old CRD any more, and the new controller does not see its objects. `move` copies
    them. Once each has a twin, `move --delete-source` saves and deletes the originals. The CRD can go when
    it is empty and no release uses it.""",
)


@frozen
class Abandoned:
    old: Crd
    new: Crd
    # The release that ships `new`.
    release: InstalledRelease
    objects: int = 0
    # Those of them that have no namesake in `new`.
    alone: Tally | None = None
    # A release that still states objects of the old CRD, or has rights on its group.
    user: ObjectName | None = None


def abandoned_crds(
    cluster: Cluster,
    crds: Sequence[Crd],
    shippers: Mapping[str, InstalledRelease],
    every_release: Callable[[], tuple[Releases, ShippedCrds]],
) -> tuple[list[Abandoned], list[Unchecked]]:
    """Among `crds`. `shippers` gives, by name, the release of each CRD that one ships."""
    namesakes = defaultdict(list)
    for name in shippers:
        namesakes[name.partition(".")[0]].append(name)
    evidence, found, gaps = _Evidence(cluster, crds, shippers), [], []
    for old in crds:
        if old.name in shippers or old.terminating:
            continue
        news = evidence.live(namesakes[old.name.partition(".")[0]])
        moves = [Abandoned(old, new, shippers[new.name]) for new in news if new.kind == old.kind]
        if not (moves := list(filter(evidence.shows, moves))):
            continue
        releases, everything = every_release()
        if old.name in everything.shippers or any(
            old.name in evidence.shipped_at(each, each.record.revision) for each in releases.installed
        ):
            continue
        move = max(moves, key=lambda each: SequenceMatcher(a=old.name, b=each.new.name).ratio())
        try:
            move = _with_objects(cluster, replace(move, user=_user_of(old, releases.installed)))
        except ApiError as error:
            gaps.append(Unchecked(old.name, f"whether its objects are in {move.new.group}: {error.problem}"))
            continue
        if (doubt := _unseen_shipper(releases, everything)) and not (move.alone or move.user):
            reason = f"whether it can go, now that {move.new.group} has its kind: {doubt}"
            gaps.append(Unchecked(old.name, reason))
        else:
            found.append(move)
    return found, gaps


def _unseen_shipper(releases: Releases, everything: ShippedCrds) -> str:
    """Why some release may ship a CRD although none is seen to."""
    if releases.unread:
        return "a release could not be read"
    if unseen := [gap.crd for gap in everything.gaps]:
        return f"{some_of(unseen)} may still ship it. Run status for the whole cluster, with --chart for each"
    return ""


class _Evidence:
    """Reads only what a suspect calls for, and each thing once."""

    def __init__(self, cluster: Cluster, crds: Iterable[Crd], shippers: Collection[str]) -> None:
        self._cluster, self._shipped = cluster, shippers
        self._crds = {crd.name: crd for crd in crds}
        self._names = cache(lambda: list(visible_crd_metadata(cluster)))
        self._revisions: dict[tuple[ObjectName, int], set[str]] = {}
        self._is_mirrored = cache(self._compare_groups)

    def live(self, names: Collection[str]) -> list[Crd]:
        if unread := set(names) - self._crds.keys():
            self._crds |= {crd.name: crd for crd in readable_crds(self._cluster, unread)}
        return [crd for name in names if (crd := self._crds.get(name)) and not crd.terminating]

    def shipped_at(self, release: InstalledRelease, revision: int) -> set[str]:
        record = release.record
        if (key := (record.stored_as, revision)) not in self._revisions:
            self._revisions[key] = set()
            # A revision that cannot be read is no evidence.
            with suppress(ClusterError, InputError, ValueError):
                then = record if revision == record.revision else ReleaseStore(self._cluster).read(*key)
                self._revisions[key] = crd_names(shipped(then))
        return self._revisions[key]

    def shows(self, move: Abandoned) -> bool:
        old, new, release = move.old, move.new, move.release
        # Flux labels a CRD with its HelmRelease, so the new one's labels name this release.
        flux = {key: value for key, value in new.labels.items() if key.startswith(_FLUX_RELEASE)}
        owner = owning_release(old.manifest)
        if owner not in (None, release.record.name) or managing_tool(
            old, Crd({"metadata": {"labels": flux}})
        ):
            return False
        fields = _fields(old)
        if len(fields & _fields(new)) < _RELATED * len(fields) or _has_rights_on(release, old.group):
            return False
        if owner or (flux and flux.items() <= old.labels.items()) or self._is_mirrored(old.group, new.group):
            return True
        earlier = (each.number for each in release.history if each.number < release.record.revision)
        return any(old.name in self.shipped_at(release, number) for number in earlier)

    def _compare_groups(self, old_group: str, new_group: str) -> bool:
        olds, news = (
            self.live([n for n in self._names() if _group_of(n) == g]) for g in (old_group, new_group)
        )
        if any(old.name in self._shipped for old in olds):
            return False
        return mirrors(olds, [new for new in news if new.name in self._shipped])


def mirrors(olds: Sequence[Crd], news: Sequence[Crd]) -> bool:
    """Whether the first group is an earlier copy of the second, by nothing but the live CRDs."""
    by_kind = {new.kind: new for new in news}
    pairs = [(old, by_kind[old.kind]) for old in olds if old.kind in by_kind]
    if len(pairs) < max(2, _NEAR_EQUAL * len(olds)):
        return False
    if not all(any(manager.startswith(_HELMS) for manager in old.managers_of()) for old, _ in pairs):
        return False
    old_since, new_since = (min(crd.metadata["creationTimestamp"] for crd in side) for side in (olds, news))
    shared = sum(len(_fields(old) & _fields(new)) for old, new in pairs)
    needed = max(_TELLING_FIELDS, _NEAR_EQUAL * sum(len(_fields(old)) for old, _ in pairs))
    return old_since <= new_since and shared >= needed


def _group_of(crd: str) -> str:
    return crd.partition(".")[2]


def _fields(crd: Crd) -> set[SchemaPath]:
    """At any version. The rest of a schema looks the same in most CRDs."""
    paths = (node.path for version in crd.versions for node in Node(crd.schema(version)).walk())
    return {path for path in paths if len(path) > 1 and path[0] not in (*RESOURCE_FIELDS, "status")}


def _user_of(old: Crd, releases: Iterable[InstalledRelease]) -> ObjectName | None:
    users = (each for each in releases if instances(each.documents, old) or _has_rights_on(each, old.group))
    return next((each.record.stored_as for each in users), None)


def _has_rights_on(release: InstalledRelease, group: str) -> bool:
    """If so, something that the release runs still reads the group."""
    roles = (d.manifest for d in release.documents if d.manifest.get("kind") in ("Role", "ClusterRole"))
    return any(
        group in ((each or {}).get("apiGroups") or ()) for role in roles for each in role.get("rules") or ()
    )


def _with_objects(cluster: Cluster, move: Abandoned) -> Abandoned:
    def names(crd: Crd) -> Iterator[ObjectName]:
        resource = crd.resource(crd.readable_version or crd.storage_version)
        return map(ObjectName.of, cluster.list(resource, metadata_only=True))

    same_scope = move.old.spec["scope"] == move.new.spec["scope"]
    twins = {name if same_scope else name.name for name in names(move.new)}
    alone, count = Tally(), 0
    for name in names(move.old):
        count += 1
        if (name if same_scope else name.name) not in twins:
            alone.add(name)
    return replace(move, objects=count, alone=alone if alone.count else None)


def abandoned_risk(move: Abandoned, suggest: Suggest, *, guarded: bool) -> Finding:
    """Its remedy is the next of the steps that retire the CRD. `guarded` says whether the guard holds it."""
    old, record = move.old.name, move.release.record
    copy = partial(suggest, "crdsafe", "move", old, move.new.name)
    if move.alone:
        state, command = "its controller does not see the objects that are only in the old group", copy()
    elif user := move.user:
        state = f"release {user} must stop using {move.old.group} before the old CRD can go"
        command = suggest("helm", "get", "manifest", user.name, "-n", user.namespace)
    elif move.objects:
        state = "every object has a twin there. Delete the originals, and then the old CRD can go"
        command = copy("--delete-source")
    elif guarded:
        state = "the old CRD is empty. It can go once the guard lets it"
        command = suggest("crdsafe", "guard", "allow", old)
    else:
        state, command = "the old CRD is empty, so it can go", suggest("kubectl", "delete", "crd", old)
    message = f"chart {record.chart_name} {record.chart_version} has moved to {move.new.group}, and {state}"
    finding = Finding(CRD_ABANDONED, Severity.WARN, old, message, command, release=str(record.stored_as))
    return with_objects(finding, move.alone or Tally())
