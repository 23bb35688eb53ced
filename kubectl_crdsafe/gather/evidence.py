"""Replays objects through an incoming CRD, a page at a time, and keeps only what they show."""

from collections.abc import Callable, Iterable, Iterator

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.long_lists import every_object
from kubectl_crdsafe.gather.replacements import Replacements
from kubectl_crdsafe.model.assessment import Comparison
from kubectl_crdsafe.model.changes import Change
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ApiError, ClusterError
from kubectl_crdsafe.model.evidence import Evidence, Harm, ManifestCheck
from kubectl_crdsafe.model.hits import Effect, Hit, Prediction
from kubectl_crdsafe.model.objects import Document, Json, ObjectName, group_version_of
from kubectl_crdsafe.schema.engine.consequences import is_enforced
from kubectl_crdsafe.schema.engine.replay import Admission, Replay

_REPORT_EVERY = 2000


class Witness:
    """Collects the evidence for one CRD. `blame` names the change behind a hit."""

    def __init__(
        self,
        comparison: Comparison,
        blame: Callable[[Hit], Change],
        replacements: Replacements,
        server_minor: int | None,
    ) -> None:
        self._comparison, self._blame, self._replacements = comparison, blame, replacements
        self._server_minor = server_minor
        self.evidence = Evidence()

    def hear_cluster(
        self,
        cluster: Cluster,
        live: Crd,
        progress: Callable[[str], None],
        as_left: Callable[[Json], Json] | None,
    ) -> None:
        def objects_at(version: str) -> Iterator[Json]:
            for seen, manifest in enumerate(every_object(cluster, live.resource(version))):
                if seen % _REPORT_EVERY == 0:
                    progress(f"Checking {live.name}" + (f": {seen:,} objects" if seen else ""))
                yield as_left(manifest) if as_left else manifest

        evidence = self.evidence
        try:
            self.hear_objects(live, map(objects_at, self._versions_to_read(live)))
        except ClusterError as error:
            evidence.gap, evidence.gap_remedy = error.problem, "Mend that, then run the command again."
            if isinstance(error, ApiError) and error.status == 403:
                evidence.gap_remedy = f"Get permission to list {live.name} in all namespaces."
            return
        if evidence.object_count and (hidden := self._unreadable_versions(live)):
            evidence.gap = f"only the webhook knows the objects at {min(hidden)}, which is not served"

    def hear_objects(self, live: Crd, listings: Iterable[Iterable[Json]]) -> None:
        """Each listing is all the objects, at one version."""
        replay = Replay(live, self._comparison.desired)
        for position, listing in enumerate(listings):
            for manifest in listing:
                if position == 0:
                    self._count(manifest)
                self._replay(replay, manifest)
        if self.evidence.object_count:
            self.evidence.unevaluable = replay.unevaluable()

    def _versions_to_read(self, live: Crd) -> list[str]:
        first = live.readable_version
        if first is None:
            raise ClusterError(f"{live.name} serves no version, so its objects cannot be read")
        return [
            first,
            *sorted(self._converted_and_changed(live).intersection(live.served_versions) - {first}),
        ]

    def _unreadable_versions(self, live: Crd) -> set[str]:
        in_use = {*self._comparison.desired.served_versions, *live.stored_versions}
        return (self._converted_and_changed(live) & in_use) - set(live.served_versions)

    def _converted_and_changed(self, live: Crd) -> set[str]:
        """One list shows every version, unless a webhook converts between them."""
        if live.conversion_webhook is None and self._comparison.desired.conversion_webhook is None:
            return set()
        return {c.version for c in self._comparison.changes if c.needs_evidence and c.keyword}

    def _count(self, manifest: Json) -> None:
        self.evidence.object_count += 1
        for entry in manifest["metadata"].get("managedFields") or ():
            self.evidence.managers[group_version_of(entry)[1], entry.get("manager", "")] += 1

    def _replay(self, replay: Replay, manifest: Json) -> None:
        prediction = replay.predict(manifest)
        if prediction.hits or prediction.undecided:
            prediction = self._enforced(prediction, self._comparison.desired)
            mended = self._replacements.mended(manifest, prediction.hits, replay)
            self._record(ObjectName.of(manifest), prediction, mended)

    def _enforced(self, prediction: Prediction, crd: Crd) -> Prediction:
        hits = tuple(hit for hit in prediction.hits if is_enforced(hit, crd, self._server_minor))
        return Prediction(hits, prediction.undecided)

    def _record(
        self, name: ObjectName, prediction: Prediction, mended: Iterable[Hit] = (), origin: str = ""
    ) -> None:
        first_hits: dict[tuple[Change, Harm], Hit] = {}
        for hit in prediction.hits:
            first_hits.setdefault((self._blame(hit), _harm(hit, hit in mended)), hit)
        for key, hit in first_hits.items():
            self.evidence.tallies[key].add(name, hit, origin)
        for check in dict.fromkeys(prediction.undecided):
            self.evidence.undecided[check].add(name, origin=origin)

    def hear_manifests(self, documents: list[Document], *, from_files: bool) -> list[ManifestCheck]:
        """What the change does to a manifest joins the evidence. What is wrong with it anyway is returned."""
        comparison = self._comparison
        old = comparison.live
        new = comparison.desired if comparison.writes or old is None else old
        before, after = Admission(old) if old and old is not new else None, Admission(new)
        checks = []
        for document in documents:
            manifest, version = document.manifest, group_version_of(document.manifest)[1]
            name, served = self._replacements.name_of(manifest, from_files), version in new.served_versions
            prediction = self._enforced(after.predict(manifest), new) if served else Prediction()
            standing = prediction.hits
            if before and old and served and version in old.versions:
                earlier = before.predict(manifest)
                known = {(hit.effect, hit.path, hit.keyword, hit.rule) for hit in earlier.hits}
                standing = tuple(h for h in standing if (h.effect, h.path, h.keyword, h.rule) in known)
                prediction = Prediction(
                    prediction.hits, tuple(set(prediction.undecided) - set(earlier.undecided))
                )
            caused = tuple(hit for hit in prediction.hits if hit not in standing)
            undecided = prediction.undecided if comparison.writes else ()
            self._record(name, Prediction(caused, undecided), origin=document.origin)
            self.evidence.unevaluable += tuple(set(prediction.undecided) - set(self.evidence.unevaluable))
            settled = not from_files and self._replacements.holds(manifest)
            checks.append(
                ManifestCheck(name, document.origin, version, from_files, served, standing, settled)
            )
        return checks


def _harm(hit: Hit, mended: bool) -> Harm:
    if hit.effect is Effect.GAINS_DEFAULT:
        return Harm.DEFAULTED
    if hit.expendable:
        return Harm.EXPENDABLE
    return Harm.REPLACED if mended else Harm.HURT
