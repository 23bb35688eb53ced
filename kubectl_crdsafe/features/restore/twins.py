"""What becomes of each object in a move, worked out before anything is written.

An original is the old CRD's object, its copy is the manifest made from it for the new CRD, and its twin is
whatever the cluster holds under the copy's name. A copy is checked against the new schema here, and by a dry
run where the new CRD is served already.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from kubectl_crdsafe.clients.backups.store import manifests
from kubectl_crdsafe.clients.cluster import OBJECTS_AT_ONCE, Cluster, concurrently
from kubectl_crdsafe.core.owners import OwnerLookup
from kubectl_crdsafe.crds.accounting import Account, Drop, DropKind, Program, by_kind
from kubectl_crdsafe.crds.evidence import Tally
from kubectl_crdsafe.crds.rewriter import harmful, result_of, without_new_nulls
from kubectl_crdsafe.crds.rules.changes import failed_check
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Backup
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.managing_tools import applied_from
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import (
    Json,
    ObjectName,
    Resource,
    SchemaPath,
    annotations_of,
    dig,
    format_path,
    group_version_of,
    owners_of,
)
from kubectl_crdsafe.kube.values import ABSENT, contains, content, is_blank, values_of, with_value
from kubectl_crdsafe.schema.defaulting import differences
from kubectl_crdsafe.schema.hits import Effect, Hit, Undecided
from kubectl_crdsafe.schema.node import Node
from kubectl_crdsafe.schema.replay import Admission
from kubectl_crdsafe.schema.round_trip import RoundTrip
from kubectl_crdsafe.schema.transition import Version
from kubectl_crdsafe.words import some_of

# On a copy until its owners and field managers are set. The value is the original's uid.
MOVING = "crdsafe/moving"
NAME_TAKEN = "another copy takes the same name"
_BATCH = 100
_STATUS = Hit(Effect.LOSES_DATA, "", ("status",), ("status",), "properties")


@frozen
class Copy:
    """What is to be created in an original's place."""

    manifest: Json
    # What the new CRD would drop or refuse, and the checks that cannot be evaluated.
    hits: tuple[Hit, ...] = ()
    undecided: tuple[Undecided, ...] = ()
    # Why the rewrite gives no copy, in words that follow `the program`.
    fault: str = ""
    # The values that the rewrite does not carry over.
    dropped: tuple[Drop, ...] = ()


class Copier:
    def __init__(
        self,
        old_schema: Json,
        new: Crd,
        target: Resource,
        program: Program | None,
        namespace: str,
        server_minor: int,
    ) -> None:
        """`namespace` is for objects that have had none."""
        self._new, self._target, self._program = new, target, program
        self._namespace, self._minor = namespace, server_minor
        self._old, self._admission = Node(old_schema), Admission(new)
        # Without a webhook, the storage version prunes too.
        names = [target.version, *([new.storage_version] if new.conversion_webhook is None else [])]
        self._versions = [Version(new, name) for name in dict.fromkeys(names)]

    def __call__(self, original: Json) -> Copy:
        target, was = self._target, original["metadata"]
        metadata = {key: was[key] for key in ("name", "namespace", "labels", "annotations") if key in was}
        if target.namespaced:
            metadata.setdefault("namespace", self._namespace)
        head: Json = {"apiVersion": target.api_version, "kind": target.kind, "metadata": metadata}
        manifest: Json = head | {key: value for key, value in content(original).items() if key != "status"}
        dropped: tuple[Drop, ...] = ()
        if self._program:
            # A change of scope can make names collide, and leaves open where an object belongs.
            free = ("name", "namespace") if target.namespaced != ("namespace" in was) else ()
            result = result_of(self._program, manifest, free)
            if isinstance(result, str):
                return Copy(manifest, fault=result)
            account = Account(self._program, manifest, result, self._old, self._versions[0].root)
            hurts = self._checked(manifest).hits
            if fault := account.null_fault(hurts):
                return Copy(manifest, fault=fault)
            manifest, dropped = without_new_nulls(manifest, result), account.drops(hurts)
        if not target.namespaced:
            manifest["metadata"].pop("namespace", None)
        return replace(self._checked(manifest), dropped=dropped)

    def _checked(self, manifest: Json) -> Copy:
        prediction = self._admission.predict(manifest)
        hits: list[Hit] = [hit for hit in prediction.hits if hit.effect is Effect.INVALID]
        for version in self._versions:
            manifest, losses, _, _ = version.decode(manifest)
            hits += (version.lost(loss, expendable=loss.value is None) for loss in losses)
        pruned = {**manifest, "apiVersion": self._target.api_version}
        return Copy(pruned, tuple(harmful(hits, self._new, self._minor)), prediction.undecided)


@dataclass(frozen=True, eq=False)
class MovedKind:
    old: Crd
    new: Crd
    # The versions that objects are read at and written at.
    source: Resource
    target: Resource
    copy: Copier
    accepts_loss: bool
    # A status describes one object. It goes along only where the copy replaces an original that is gone.
    carries_status: bool = False
    # Whether the originals go, or have gone, so that a twin is all there will be.
    replaces: bool = False
    # Where the originals are, if they are no longer in the cluster.
    backup: Backup | None = None

    def originals(self, cluster: Cluster) -> Iterator[Json]:
        if self.backup is None:
            yield from cluster.list(self.source)
            return
        for file in self.backup.object_files:
            if file.resource.qualified_name == self.old.name:
                yield from manifests(self.backup, file)

    def holds(self, twin: Json, copy: Copy) -> bool:
        """Admission may have added to the twin, spelled its values anew, and left out blank ones."""
        found = differences(self._root, content(copy.manifest), twin)
        return all(there is ABSENT and is_blank(value) for _, value, there in found)

    def what_it_lacks(self, copy: Copy, created: Json) -> str:
        """A converter or an admission webhook may drop what the schema has a place for."""
        dropped = [format_path(hit.path) for hit in self._trip.dropped(copy.manifest, created)]
        return f"a webhook drops {some_of(dropped)} from the copy" if dropped else ""

    @cached_property
    def _root(self) -> Node:
        return Node(self.new.schema(self.target.version))

    @cached_property
    def _trip(self) -> RoundTrip:
        return RoundTrip(self.new, self.target.version)


@dataclass
class MoveSurvey:
    """What becomes of one kind's originals. It holds names and counts, never the objects."""

    kind: MovedKind
    count: int = 0
    to_copy: list[ObjectName] = field(default_factory=list)
    # The metadata of those that have their twin, or will have.
    with_twin: list[Json] = field(default_factory=list)
    with_status: Tally = field(default_factory=Tally)
    differing: Tally = field(default_factory=Tally)
    lost: dict[SchemaPath, Tally] = field(default_factory=dict)
    dropped: dict[DropKind, Tally] = field(default_factory=dict)
    undecided: dict[Undecided, Tally] = field(default_factory=dict)
    # Each by the words that say why, or by where the objects are applied from.
    refused: dict[str, Tally] = field(default_factory=dict)
    faults: dict[str, Tally] = field(default_factory=dict)
    sources: dict[str, Tally] = field(default_factory=dict)
    without_owner: Tally = field(default_factory=Tally)
    owner_left_behind: Tally = field(default_factory=Tally)


class TwinSurveyor:
    def __init__(self, cluster: Cluster, kind: MovedKind, kinds: Sequence[MovedKind]) -> None:
        self._cluster, self._kind, self._kinds = cluster, kind, kinds
        self._owners, self._found = OwnerLookup(cluster), MoveSurvey(kind)
        self._is_served = "uid" in kind.new.metadata
        self._taken: set[ObjectName] = set()

    def survey(self) -> MoveSurvey:
        listed = self._kind.originals(self._cluster)
        originals = (original for original in listed if not dig(original, "metadata", "deletionTimestamp"))
        while batch := [(original, self._kind.copy(original)) for original in islice(originals, _BATCH)]:
            answers = concurrently(self._ask, (copy for _, copy in batch), OBJECTS_AT_ONCE)
            for (original, copy), (twin, refusal) in zip(batch, answers, strict=True):
                self._judge(original, copy, twin, refusal)
        return self._found

    def _ask(self, copy: Copy) -> tuple[Json | None, str]:
        """The twin, or where there is none, the server's reason to refuse one."""
        target, name = self._kind.target, ObjectName.of(copy.manifest)
        if not self._is_served or copy.fault:
            return None, ""
        if (twin := self._cluster.get(target, name.name, name.namespace)) or copy.hits:
            return twin, ""
        try:
            created = self._cluster.create(target, copy.manifest, dry_run=True, strict=True)
            return None, self._kind.what_it_lacks(copy, created)
        except ApiError as error:
            if error.is_outage:
                raise
            if error.status != 409 and "dry run" not in error.message:
                return None, "the server says: " + error.message.replace(f' "{name.name}"', "", 1)
        return None, ""

    def _judge(self, original: Json, copy: Copy, twin: Json | None, refusal: str) -> None:
        found, name, place = self._found, ObjectName.of(original), ObjectName.of(copy.manifest)
        found.count += 1
        if copy.fault:
            found.faults.setdefault(copy.fault, Tally()).add(name)
            return
        if place in self._taken:
            refusal, twin = NAME_TAKEN, None
        self._taken.add(place)
        unfinished = twin and annotations_of(twin).get(MOVING) == original["metadata"]["uid"]
        holds_copy = twin and self._kind.holds(twin, copy)
        if twin and not (holds_copy and (unfinished or self._stands_in(twin, original, copy))):
            found.differing.add(name)
            return
        found.with_twin.append(original["metadata"] | {"managedFields": None, "annotations": None})
        if not is_blank(original.get("status")):
            found.with_status.add(name, _STATUS)
        # Even where a twin is there, since the original may be deleted.
        for path, hit in {h.schema_path: h for h in copy.hits if h.effect is Effect.LOSES_DATA}.items():
            found.lost.setdefault(path, Tally()).add(name, hit)
        for kind, hits in by_kind(copy.dropped).items():
            found.dropped.setdefault(kind, Tally()).add_all(name, hits)
        if twin and not unfinished:
            return
        found.to_copy.append(name)
        invalid = (hit for hit in copy.hits if hit.effect is Effect.INVALID)
        failed = {f"{format_path(hit.schema_path)} fails {failed_check(hit)}" for hit in invalid}
        for why in failed | ({refusal} - {""}):
            found.refused.setdefault(why, Tally()).add(name)
        for check in () if self._is_served else set(copy.undecided):
            found.undecided.setdefault(check, Tally()).add(name)
        if source := applied_from(original):
            found.sources.setdefault(source, Tally()).add(name)
        self._judge_owners(original, place)

    def _stands_in(self, twin: Json, original: Json, copy: Copy) -> bool:
        lacks_status = self._kind.carries_status and original.get("status") and not twin.get("status")
        return not self._kind.replaces or (has_its_marks(twin, copy) and not lacks_status)

    def _judge_owners(self, original: Json, place: ObjectName) -> None:
        moving = {(kind.old.group, kind.old.kind) for kind in self._kinds}
        others = [r for r in owners_of(original) if (group_version_of(r)[0], r["kind"]) not in moving]
        twinless = [r for r in others if not self._owners.for_place(twin_reference(r, self._kinds), place)]
        if not all(self._owners.for_place(reference, place) for reference in twinless):
            self._found.without_owner.add(ObjectName.of(original))
        elif twinless:
            self._found.owner_left_behind.add(ObjectName.of(original))


def twin_reference(reference: Json, kinds: Iterable[MovedKind]) -> Json:
    """A reference to what takes the owner's place, if the owner is in a group that is moving."""
    group = group_version_of(reference)[0]
    moving = sorted((k for k in kinds if k.old.group == group), key=lambda k: k.old.kind != reference["kind"])
    if not moving:
        return reference
    kind = moving[0].new.kind if moving[0].old.kind == reference["kind"] else reference["kind"]
    return {**reference, "apiVersion": moving[0].target.api_version, "kind": kind}


def has_its_marks(twin: Json, copy: Copy) -> bool:
    """Labels and annotations, such as an external ID."""
    marks = values_of(copy.manifest)["metadata"]
    return contains(values_of(twin)["metadata"], with_value(marks, ("annotations", LAST_APPLIED), ABSENT))
