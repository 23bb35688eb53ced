"""Replays objects and manifests through an incoming CRD, to learn which of them a change hurts.

A kind can have more objects than fit in memory. They pass a page at a time, and the evidence holds only
counts and names.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding
from kubectl_crdsafe.core.steps import Edit
from kubectl_crdsafe.crds.accounting import Drop, DropKind, by_kind
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.relabelling import Relabelling, relabelling
from kubectl_crdsafe.crds.replacements import Replacements
from kubectl_crdsafe.crds.rewriter import Rewriter
from kubectl_crdsafe.crds.rules.changes import Change
from kubectl_crdsafe.crds.rules.fields import FIELD_REMOVED
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.managing_tools import applied_from
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, ObjectPath, format_path, group_version_of
from kubectl_crdsafe.kube.values import ABSENT, value_at
from kubectl_crdsafe.schema.consequences import is_enforced
from kubectl_crdsafe.schema.hits import Effect, Hit, Prediction, Undecided
from kubectl_crdsafe.schema.node import Node, identity
from kubectl_crdsafe.schema.pruning import Stranded
from kubectl_crdsafe.schema.replay import Admission, Replay
from kubectl_crdsafe.schema.transition import Version
from kubectl_crdsafe.words import counted

_REPORT_EVERY = 2000


class Harm(Enum):
    HURT = auto()
    # Loses only what is under `.status`, null, or equal to the old default.
    EXPENDABLE = auto()
    DEFAULTED = auto()
    # Would be hurt, but the same Helm upgrade fixes or removes it.
    REPLACED = auto()
    # Loses only what a webhook shows, under another name, of a value that is judged where it is stored.
    CONVERTED = auto()


@dataclass
class Tally:
    count: int = 0
    objects: list[AffectedObject] = field(default_factory=list)
    # The first hit of each effect, from which the message is worded.
    samples: dict[str, Hit] = field(default_factory=dict)
    # How many objects have each effect.
    effects: Counter[Effect] = field(default_factory=Counter)
    # Whether every hit is the loss of a blank value.
    is_blank: bool = True

    def add(self, name: ObjectName, hit: Hit | None = None, origin: str = "") -> None:
        self.add_all(name, [hit] if hit else [], origin)

    def add_all(self, name: ObjectName, hits: Sequence[Hit], origin: str = "") -> None:
        """Counts the object once, and lists it with the first hit of each effect."""
        self.count += 1
        firsts: dict[Effect, Hit] = {}
        for hit in hits:
            firsts.setdefault(hit.effect, hit)
            self.samples.setdefault(hit.effect, hit)
        self.effects.update(firsts.keys())
        self.is_blank = self.is_blank and bool(hits) and all(hit.is_blank for hit in hits)
        if (room := MAX_LISTED_OBJECTS - len(self.objects)) > 0:
            listed = [AffectedObject(name, format_path(h.path), h.effect, origin) for h in firsts.values()]
            self.objects += listed[:room] or [AffectedObject(name, origin=origin)]


def with_objects(finding: Finding, tally: Tally) -> Finding:
    return replace(finding, object_count=tally.count, objects=tuple(tally.objects))


@dataclass
class Evidence:
    object_count: int = 0
    tallies: defaultdict[tuple[Change, Harm], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # The checks that reach objects and cannot be evaluated.
    undecided: defaultdict[Undecided, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # All checks that cannot be evaluated, whether or not they reach an object.
    unevaluable: tuple[Undecided, ...] = ()
    # How many objects each (version, field manager) has written.
    managers: Counter[tuple[str, str]] = field(default_factory=Counter)
    # The versions that the `managedFields` of the objects name which the deployer is about to apply.
    named_by_own: set[str] = field(default_factory=set)
    # Why some objects could not be read. While it is set, an empty tally proves nothing.
    gap: str = ""
    gap_remedy: str = ""
    # Whether only a change that erases values blocks for that gap, as in a checkout with no cluster.
    is_lenient: bool = False
    # Whether every object was read at one version at least, which is all that a backup needs.
    listed: bool = False
    # The resourceVersion of that list. An object that is written later has not been checked.
    as_of: int = 0
    # Where the conversion webhook is switched off: what it has been doing for the objects.
    relabelling: Relabelling = field(default_factory=Relabelling)
    # Under `--rewrite`: the live objects that it fixes, and by the fault, whatever it fails on.
    rewritten: Tally = field(default_factory=Tally)
    rewrite_faults: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # The objects and manifests from which it drops a value.
    dropped: defaultdict[DropKind, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # The fixed objects by where they are applied from, and the fixed manifests.
    outdated_sources: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    outdated_files: Tally = field(default_factory=Tally)
    # In words, what replaces the objects that are tallied as replaced.
    replaced_by: str = ""

    @property
    def may_have_objects(self) -> bool:
        return bool(self.object_count or self.gap)


@frozen
class ManifestCheck:
    """What creating one manifest under the incoming CRD would do."""

    name: ObjectName
    origin: str
    version: str
    # From `--objects`, as against the chart's own render.
    from_files: bool
    served: bool
    # The hits that the old CRD has too, or all of them where there is no old CRD.
    standing: tuple[Hit, ...] = ()
    # A rendered object that the release already holds just so: Helm need not write it.
    settled: bool = False


class EvidenceCollector:
    """Collects the evidence for one CRD. `blame` names the change behind a hit."""

    def __init__(
        self,
        comparison: Comparison,
        blame: Callable[[Hit], Change],
        replacements: Replacements,
        server_minor: int | None,
        rewriter: Rewriter | None = None,
    ) -> None:
        self._comparison, self._blame, self._replacements = comparison, blame, replacements
        self._server_minor, self._rewriter = server_minor, rewriter
        self._stranded_hits: set[tuple[ObjectName, Hit]] = set()
        self._renames = _Renames(comparison)
        self.evidence = Evidence(replaced_by=replacements.called)

    def replay_live_objects(
        self,
        list_objects: Callable[..., Iterable[Json]],
        live: Crd,
        progress: Callable[[str], None],
        pending_edits: Edit | None,
        pending_deletions: Collection[str] = (),
    ) -> None:
        def listed_at(revision: int) -> None:
            self.evidence.as_of = self.evidence.as_of or revision

        def objects_at(version: str) -> Iterator[Json]:
            for seen, manifest in enumerate(list_objects(live.resource(version), as_of=listed_at)):
                if seen and seen % _REPORT_EVERY == 0:
                    progress(f"Checking {live.name}: {counted(seen, 'object')}")
                if manifest["metadata"].get("uid") not in pending_deletions:
                    yield pending_edits.leaves(manifest) if pending_edits else manifest

        evidence = self.evidence
        try:
            self.replay_objects(live, map(objects_at, self._versions_to_read(live)))
        except ClusterError as error:
            evidence.gap = error.problem
            evidence.gap_remedy = f"Run the same command again once this works: kubectl get {live.name} -A\n"
            if isinstance(error, ApiError) and error.status == 403:
                evidence.gap_remedy = f"Get permission to list {live.name} in all namespaces."
            return
        if not evidence.object_count:
            return
        if self._comparison.drops_converter:
            # The webhook may be dead, which is often why it is being switched off.
            evidence.relabelling = relabelling(
                live, self._comparison.desired, lambda at: list_objects(live.resource(at), retry=False)
            )
        evidence.gap = self._out_of_sight(live)

    def replay_objects(self, live: Crd, listings: Iterable[Iterable[Json]]) -> None:
        """Each listing is all the objects, at one version. The first is at the CRD's readable version."""
        desired = self._comparison.desired
        replay, stranded = Replay(live, desired), Stranded(live)
        converted = live.conversion_webhook is not None or desired.conversion_webhook is not None
        rewritten: set[ObjectName] = set()
        for position, listing in enumerate(listings):
            for manifest in listing:
                if position == 0:
                    self._count(manifest)
                    self._renames.note(replay, manifest)
                    if self._is_rewritten(replay, manifest):
                        rewritten.update([ObjectName.of(manifest)] if converted else ())
                        continue
                if position and ObjectName.of(manifest) in rewritten:
                    self._replay_rewritten_view(replay, manifest)
                elif position == 0 or converted:
                    self._weigh(replay, manifest, replay.predict(manifest))
                else:
                    self._replay_stranded(replay, live, manifest, stranded.paths(manifest))
            self.evidence.listed = True
        if self.evidence.object_count:
            self.evidence.unevaluable = replay.unevaluable()

    def _versions_to_read(self, live: Crd) -> list[str]:
        first = live.readable_version
        if first is None:
            raise ClusterError(f"{live.name} serves no version, so its objects cannot be read")
        if self._comparison.desired.conversion_webhook is not None:
            others = self._narrowed_versions
        elif live.conversion_webhook is not None or live.stored_versions == [first]:
            # This one list shows all that etcd holds, or all that can be known of it.
            others = set()
        else:
            bears_on_all = live.storage_version != first and self._narrowed_versions
            others = set(live.versions) if bears_on_all else self._narrowed_versions
            others = {name for name in others & set(live.versions) if live.schema(name) != live.schema(first)}
        return [first, *sorted(others.intersection(live.served_versions) - {first})]

    def _out_of_sight(self, live: Crd) -> str:
        """Why the lists did not show all that the change acts on."""
        desired, stored = self._comparison.desired, set(live.stored_versions)
        if desired.conversion_webhook is not None:
            in_use = {*desired.served_versions, *stored}
            if hidden := (self._narrowed_versions & in_use) - set(live.served_versions):
                return f"only the webhook knows the objects at {min(hidden)}, which is not served"
        elif unlike := self.evidence.relabelling.unlike_stored:
            return f"objects may be stored as {unlike[0]}, and will no longer be converted from it"
        return ""

    @property
    def _narrowed_versions(self) -> set[str]:
        return {c.version for c in self._comparison.changes if c.needs_evidence and c.keyword}

    def _count(self, manifest: Json) -> None:
        self.evidence.object_count += 1
        is_own = self._replacements.applies(manifest)
        for entry in manifest["metadata"].get("managedFields") or ():
            version = group_version_of(entry)[1]
            self.evidence.managers[version, entry.get("manager", "")] += 1
            if is_own:
                self.evidence.named_by_own.add(version)

    def _is_rewritten(self, replay: Replay, manifest: Json) -> bool:
        """If so, it is the result that counts."""
        if not (self._rewriter and (found := self._rewriter.weigh_live(manifest))):
            return False
        name, evidence = ObjectName.of(manifest), self.evidence
        self._record_drops(name, found.dropped)
        if found.manifest is manifest and not found.fault:
            return False
        (evidence.rewrite_faults[found.fault] if found.fault else evidence.rewritten).add(name)
        if not found.fault and (source := applied_from(manifest)):
            evidence.outdated_sources[source].add(name)
        self._weigh(replay, manifest, found.prediction)
        return True

    def _replay_rewritten_view(self, replay: Replay, view: Json) -> None:
        """Only the webhook knows the result at another version. What the program fixes there too is gone."""
        found = self._rewriter.of_live(view) if self._rewriter else None
        self._weigh(replay, view, found.prediction if found and not found.fault else replay.predict(view))

    def rewrite_file(self, document: Document) -> Document:
        """The same document, unless the rewrite fixes it."""
        if not (self._rewriter and (found := self._rewriter.of_file(document.manifest))):
            return document
        tally = self.evidence.rewrite_faults[found.fault] if found.fault else self.evidence.outdated_files
        tally.add(ObjectName.of(document.manifest), origin=document.origin)
        self._record_drops(ObjectName.of(document.manifest), found.dropped, document.origin)
        return document if found.fault else replace(document, manifest=found.manifest)

    def _record_drops(self, name: ObjectName, drops: Iterable[Drop], origin: str = "") -> None:
        for kind, hits in by_kind(drops).items():
            self.evidence.dropped[kind].add_all(name, hits, origin)

    def _weigh(self, replay: Replay, manifest: Json, prediction: Prediction) -> None:
        if prediction.hits or prediction.undecided:
            prediction = self._enforced(prediction, self._comparison.desired)
            fixed = self._replacements.fixed(manifest, prediction.hits, replay)
            harms = dict.fromkeys(fixed, Harm.REPLACED)
            harms |= dict.fromkeys(self._renames.among(prediction.hits, manifest), Harm.CONVERTED)
            self._record(ObjectName.of(manifest), prediction, harms)

    def _replay_stranded(self, replay: Replay, live: Crd, manifest: Json, hidden: set[ObjectPath]) -> None:
        """Without a webhook, a further list adds only the values that the first one's schema hides."""
        name, version = ObjectName.of(manifest), group_version_of(manifest)[1]
        # What the storage version lacks goes at the next write anyway, so then only hiding it is news.
        doomed = live.readable_version == live.storage_version
        hits = tuple(
            hit
            for hit in (replay.predict(manifest).hits if hidden else ())
            if hit.effect is Effect.LOSES_DATA
            and any(hit.path[: len(path)] == path for path in hidden)
            and (hit.version == version or not doomed)
            and (name, hit) not in self._stranded_hits
        )
        self._stranded_hits.update((name, hit) for hit in hits)
        self._record(name, Prediction(hits))

    def _enforced(self, prediction: Prediction, crd: Crd) -> Prediction:
        hits = tuple(hit for hit in prediction.hits if is_enforced(hit, crd, self._server_minor))
        return Prediction(hits, prediction.undecided)

    def _record(
        self,
        name: ObjectName,
        prediction: Prediction,
        lesser: Mapping[Hit, Harm] | None = None,
        origin: str = "",
    ) -> None:
        blamed: defaultdict[tuple[Change, Harm], list[Hit]] = defaultdict(list)
        for hit in prediction.hits:
            blamed[self._blame(hit), _harm(hit, lesser or {})].append(hit)
        for key, hits in blamed.items():
            self.evidence.tallies[key].add_all(name, hits, origin)
        for check in dict.fromkeys(prediction.undecided):
            self.evidence.undecided[check].add(name, origin=origin)

    def replay_files_as_stored(self, documents: list[Document]) -> None:
        """With no cluster, files stand for stored objects. `replay_manifests` judges their own version."""
        old, new = self._comparison.live, self._comparison.desired
        self.evidence.object_count = len(documents)
        if old is None or not self._comparison.needs_evidence:
            return
        replay, versions = Replay(old, new), {name: Version(old, name) for name in old.versions}
        for document in documents:
            if (version := group_version_of(document.manifest)[1]) not in versions:
                continue
            judged = version if version in new.served_versions else None
            prediction = replay.predict(versions[version].decode(document.manifest).value)
            hits = tuple(hit for hit in prediction.hits if hit.version != judged)
            undecided = tuple(check for check in prediction.undecided if check.version != judged)
            name = self._replacements.name_of(document.manifest, from_files=True)
            self._record(name, Prediction(hits, undecided), origin=document.origin)

    def replay_manifests(self, documents: list[Document], *, from_files: bool) -> list[ManifestCheck]:
        """What the change does to a manifest joins the evidence. What is wrong with it anyway is returned."""
        comparison = self._comparison
        old = comparison.live
        new = comparison.desired if comparison.writes or old is None else old
        before, after = Admission(old) if old and old is not new else None, Admission(new)
        checks = []
        for document in documents:
            manifest, origin = document.manifest, document.origin
            version = group_version_of(manifest)[1]
            name, served = self._replacements.name_of(manifest, from_files), version in new.served_versions
            prediction = self._enforced(after.predict(manifest), new) if served else Prediction()
            standing = prediction.hits
            if before and old and served and version in old.versions:
                earlier = before.predict(manifest)
                known = {(hit.effect, hit.path, hit.keyword, hit.rule) for hit in earlier.hits}
                standing = tuple(h for h in standing if (h.effect, h.path, h.keyword, h.rule) in known)
                newly_undecided = set(prediction.undecided) - set(earlier.undecided)
                prediction = Prediction(prediction.hits, tuple(newly_undecided))
            caused = tuple(hit for hit in prediction.hits if hit not in standing)
            undecided = prediction.undecided if comparison.writes else ()
            self._record(name, Prediction(caused, undecided), origin=origin)
            self.evidence.unevaluable += tuple(set(prediction.undecided) - set(self.evidence.unevaluable))
            settled = not from_files and self._replacements.holds(manifest)
            checks.append(ManifestCheck(name, origin, version, from_files, served, standing, settled))
        return checks


class _Renames:
    """Knows a stored value again where a webhook shows it at another version, under another name.

    Only what goes from the stored shape is noted, and only as a hash. A boolean would match by chance.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._going: dict[ObjectName, list[tuple[ObjectPath, int]]] = {}
        self._stored: Node | None = None
        live, desired = comparison.live, comparison.desired
        converts = live and live.conversion_webhook is not None and desired.conversion_webhook is not None
        if live and converts and live.stored_versions == [live.readable_version]:
            removed_at = {change.version for change in comparison.changes if change.rule is FIELD_REMOVED}
            if {live.storage_version} < removed_at:
                self._stored = Node(live.schema(live.storage_version))

    def note(self, replay: Replay, stored: Json) -> None:
        if self._stored and (lost := _lost_values(replay.predict(stored).hits, stored)):
            self._going[ObjectName.of(stored)] = [(hit.path, value) for hit, value in lost]

    def among(self, hits: Sequence[Hit], view: Json) -> Iterator[Hit]:
        """Each stored value stands for one value of the view at most."""
        going = self._going.get(ObjectName.of(view), ())
        moved = [value for path, value in going if value_at(view, path) is ABSENT]
        for hit, value in _lost_values(hits, view) if moved else ():
            if value in moved and self._stored and self._stored.at(hit.schema_path) is None:
                moved.remove(value)
                yield hit


def _lost_values(hits: Iterable[Hit], manifest: Json) -> list[tuple[Hit, int]]:
    lost = (hit for hit in hits if hit.keyword == "properties" and not hit.expendable)
    values = ((hit, value_at(manifest, hit.path, None)) for hit in lost)
    return [(hit, hash(identity(value))) for hit, value in values if not isinstance(value, bool | None)]


def _harm(hit: Hit, lesser: Mapping[Hit, Harm]) -> Harm:
    if hit.effect is Effect.GAINS_DEFAULT:
        return Harm.DEFAULTED
    if hit.expendable:
        return Harm.EXPENDABLE
    return lesser.get(hit, Harm.HURT)
