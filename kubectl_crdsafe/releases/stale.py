"""The CRDs that installed releases ship, and whether each live one is behind its release's copy.

Most CRDs carry no version, so the release's history and the two schemas have to tell. A record holds no
subchart's `crds/`, so for those the chart that the release was installed from is looked for.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.findings import Severity, Unchecked, rule
from kubectl_crdsafe.crds.compare import desired_crd, spec_changes
from kubectl_crdsafe.crds.rules import provenance
from kubectl_crdsafe.crds.rules.changes import Change
from kubectl_crdsafe.crds.rules.definition import VERSION_ADDED, VERSION_REMOVED
from kubectl_crdsafe.crds.rules.fields import FIELD_ADDED, FIELD_REMOVED
from kubectl_crdsafe.crds.rules.provenance import ChartVersion, KnownReleases
from kubectl_crdsafe.errors import ClusterError, HelmError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.live_object import last_spec_write
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, dig, labels_of
from kubectl_crdsafe.kube.release import Release, owning_release
from kubectl_crdsafe.releases.chart import chart_version
from kubectl_crdsafe.releases.chart_request import ChartRequest, pinned
from kubectl_crdsafe.releases.records import InstalledRelease, disowned, possibly_existing
from kubectl_crdsafe.releases.render import chart_of, crds_folder_of, crds_folders, source_of
from kubectl_crdsafe.releases.webhook_service import own_service, repointed

# The copies of the CRD in the release's earlier revisions, each with its chart.
EarlierCopies = Callable[[], Iterable[tuple[ChartVersion, Crd]]]

_NOT_FOUND = (
    "the CRDs of its subcharts, as the installed chart is in none of your Helm repositories. "
    "Add or update the repository, or give --chart"
)


class Standing(StrEnum):
    """Of the live CRD, beside a release's copy. The words are those of a plan's note."""

    MISSING = "missing"
    BEHIND = "behind"
    # Only its descriptions differ, and nothing shows that it is newer.
    REWORDED = "reworded"
    CURRENT = "current"
    NEWER = "the cluster's copy is newer"
    FOREIGN = "someone else manages it"
    UNDECIDED = "it differs from the chart's copy, and nothing shows which is newer"


@frozen
class ShippedCrd:
    release: Release
    copy: Crd
    standing: Standing

    @property
    def is_due(self) -> bool:
        return self.standing in (Standing.MISSING, Standing.BEHIND, Standing.REWORDED)


def standing_of(
    copy: Crd, live: Crd, release: Release, owners: KnownReleases, earlier: EarlierCopies
) -> Standing:
    """Version markers decide, then the release's history, then what each copy has that the other lacks."""
    desired = desired_crd(copy, live, None)
    changes, reworded = spec_changes(live, desired)
    if not (changes or reworded):
        return Standing.CURRENT
    if provenance.foreign_owner(live, copy, owners):
        return Standing.FOREIGN
    written_since = last_spec_write(live.metadata) > release.deployed_at
    came_with = next((chart for chart, old in earlier() if _stems_from(live, old, desired, changes)), None)
    installed = chart_of(release)
    if provenance.downgrade(live, desired, (came_with, installed)):
        return Standing.NEWER
    if provenance.downgrade(desired, live, (installed, came_with)) or came_with:
        return Standing.BEHIND
    if not changes:
        return Standing.CURRENT if written_since else Standing.REWORDED
    standing = _by_content(changes, desired, written_since)
    # Helm has written a template itself, so any other difference is someone's edit.
    if standing is Standing.UNDECIDED and copy.placement is Placement.TEMPLATE:
        return Standing.CURRENT
    return standing


def _stems_from(live: Crd, old: Crd, desired: Crd, changes: list[Change]) -> bool:
    """Whether it is that copy, or has only leftovers of it, as after a rewrite that was killed."""
    if not any(spec_changes(live, desired_crd(old, live, None))):
        return True
    extra = _extra(changes)
    return bool(extra) and extra <= _extra(spec_changes(old, desired)[0])


def _extra(changes: list[Change]) -> set[tuple[str, str]]:
    removals = (change for change in changes if change.rule in (FIELD_REMOVED, VERSION_REMOVED))
    return {(change.version, change.path) for change in removals}


def _by_content(changes: list[Change], desired: Crd, written_since: bool) -> Standing:
    """APIs mostly grow. But a copy that someone applied after the release may be newer though it has less."""
    latest = max(map(release_order, desired.versions))
    removed = (change.version for change in changes if change.rule is VERSION_REMOVED)
    retired = sum(release_order(version) < latest for version in removed)
    certain = retired + sum(change.rule is FIELD_ADDED for change in changes)
    lacking = certain + sum(change.rule is VERSION_ADDED for change in changes)
    extra = len(_extra(changes)) - retired
    if lacking > extra and (not written_since or (certain and not extra)):
        return Standing.BEHIND
    return Standing.NEWER if written_since or (extra and not lacking) else Standing.UNDECIDED


def release_order(version: str) -> tuple[int, str, int]:
    """Sorts as versions come out: v1alpha1, v1beta1, v1, v2alpha1."""
    found = re.fullmatch(r"v(\d+)(?:(alpha|beta)(\d+))?", version)
    return (int(found[1]), found[2] or "stable", int(found[3] or 0)) if found else (0, "", 0)


class ShippedCrds:
    """`wanted` picks CRDs by name. `charts` are what `--chart` gives."""

    def __init__(
        self,
        cluster: Cluster,
        helm: Helm,
        releases: Sequence[InstalledRelease],
        charts: Sequence[str],
        wanted: Callable[[str], bool],
    ) -> None:
        self._cluster = cluster
        self.gaps: list[Unchecked] = []
        # By the name of each CRD, wanted or not, a release that ships it.
        self.shippers: dict[str, InstalledRelease] = {}
        self._copies: list[tuple[InstalledRelease, dict[str, list[Document]]]] = []
        # Nothing is due to a release that is on its way out.
        staying = [each for each in releases if each.history[-1].status != "uninstalling"]
        folders = _whole_crds_folders(helm, cluster, [each.record for each in staying], charts)
        for each in staying:
            copies = defaultdict(list)
            for document in (*self._folder(each.record, folders.get(each.record.stored_as)), *each.documents):
                if is_crd(document.manifest):
                    self.shippers[name := ObjectName.of(document.manifest).name] = each
                    if wanted(name):
                        copies[name].append(document)
            self._copies.append((each, copies))

    def _folder(self, record: Release, whole: list[Document] | str | None) -> list[Document]:
        if isinstance(whole, list):
            return whole
        if whole:
            self.gaps.append(Unchecked(f"release {record.stored_as}", whole))
        try:
            return crds_folder_of(record)
        except (InputError, ValueError) as error:
            self.gaps.append(Unchecked(f"release {record.stored_as}", str(error)))
            return []

    @property
    def names(self) -> set[str]:
        return {name for _, copies in self._copies for name in copies}

    def beside(self, lives: Sequence[Crd]) -> list[ShippedCrd]:
        """`lives` has every one of `names` that exists."""
        by_name, found = {crd.name: crd for crd in lives}, []
        for release, copies in self._copies:
            history = _History(self._cluster, release)
            for name, documents in sorted(copies.items()):
                try:
                    found.append(self._judged(release, documents, by_name.get(name), history))
                except InputError as error:
                    self.gaps.append(Unchecked(name, error.problem))
        undecided = (each for each in found if each.standing is Standing.UNDECIDED)
        self.gaps += (Unchecked(each.copy.name, each.standing) for each in undecided)
        return found

    def _judged(
        self, release: InstalledRelease, documents: list[Document], live: Crd | None, history: "_History"
    ) -> ShippedCrd:
        record = release.record
        if live and all(_is_plainly_same(Crd(document.manifest), live) for document in documents):
            return ShippedCrd(record, live, Standing.CURRENT)
        copy = _with_flux_labels(provenance.winning_copy(source_of(documents, None).crds), release)
        own = own_service(copy, record, release.documents)
        if live is None:
            return self._to_write(ShippedCrd(record, copy, Standing.MISSING), own, live)
        owner = owning_release(live.manifest)
        others = possibly_existing(self._cluster, [owner] if owner and owner != record.name else [])
        owners = KnownReleases(record.name, others, disowned(self._cluster, [live], others))

        def like_live(crd: Crd) -> Crd:
            """Whether the webhook has been pointed at the release's Service says nothing of a CRD's age."""
            is_pointed = crd.webhook_service and live.webhook_service == own
            return crd.with_webhook_service(own) if own and is_pointed else crd

        def earlier() -> Iterator[tuple[ChartVersion, Crd]]:
            return ((chart, like_live(crd)) for chart, crd in history.copies_of(live.name))

        standing = standing_of(like_live(copy), live, record, owners, earlier)
        return self._to_write(ShippedCrd(record, copy, standing), own, live)

    def _to_write(self, shipped: ShippedCrd, own: ObjectName | None, live: Crd | None) -> ShippedCrd:
        return replace(shipped, copy=repointed(self._cluster, shipped.copy, own, live)) if own else shipped


def _with_flux_labels(copy: Crd, release: InstalledRelease) -> Crd:
    """Flux labels a release's CRDs like its other objects, and by default never updates them."""
    labels = labels_of(release.documents[0].manifest) if release.documents else {}
    origin = {key: value for key, value in labels.items() if key.startswith("helm.toolkit.fluxcd.io/")}
    if not origin:
        return copy
    metadata = copy.metadata | {"labels": copy.labels | origin}
    return replace(copy, manifest=copy.manifest | {"metadata": metadata})


def _is_plainly_same(copy: Crd, live: Crd) -> bool:
    """Spares most CRDs the full comparison. The server adds names and a conversion strategy of its own."""
    spec = copy.manifest.get("spec")
    if not (isinstance(spec, dict) and isinstance(spec.get("names"), dict)):
        return False
    names = live.spec["names"] | spec["names"]
    return live.spec == {"conversion": {"strategy": "None"}, **spec, "names": names}


class _History:
    """The `crds/` of a release's earlier revisions, read only if a CRD differs, and once for each chart."""

    def __init__(self, cluster: Cluster, release: InstalledRelease) -> None:
        self._store, self._release = ReleaseStore(cluster), release

    def copies_of(self, name: str) -> Iterator[tuple[ChartVersion, Crd]]:
        return ((chart, crd) for chart, crd in self._copies if crd.name == name)

    @cached_property
    def _copies(self) -> list[tuple[ChartVersion, Crd]]:
        current = self._release.record
        copies: list[tuple[ChartVersion, Crd]] = []
        seen = [current.record.get("chart")]
        for revision in reversed(self._release.history):
            with suppress(ClusterError, InputError, ValueError):
                is_current = revision.number == current.revision
                record = current if is_current else self._store.read(revision.release, revision.number)
                if record.record.get("chart") not in seen:
                    seen.append(record.record.get("chart"))
                    crds = source_of(crds_folder_of(record), None).crds
                    copies += ((chart_of(record), crd) for crd in crds)
        return copies


def _whole_crds_folders(
    helm: Helm, cluster: Cluster, releases: Sequence[Release], given: Sequence[str]
) -> dict[ObjectName, list[Document] | str]:
    """For each release that has subcharts or whose chart is given: all of `crds/`, or why that is unknown."""
    references = {release.stored_as: found for release in releases if (found := given_chart(release, given))}
    if unused := [reference for reference in given if reference not in references.values()]:
        problem = f"--chart {unused[0]} is not the installed chart of any release that was read"
        raise InputError(problem, "Give the same name and version as `helm list` shows.")
    sought = [each for each in releases if each.subcharts and each.stored_as not in references]
    listed = _search(helm, {release.chart_name for release in sought}) if sought else []
    references |= {release.stored_as: found for release in sought if (found := _listed_for(release, listed))}
    due = [release for release in releases if release.stored_as in references]

    def pull(wanted: tuple[str, str]) -> Path | str:
        try:
            return Path(pinned(helm, ChartRequest.located(*wanted, None, False, ())).reference)
        except HelmError as error:
            return f"the CRDs of its subcharts: {error.problem}"

    def read(release: Release) -> list[Document] | str:
        chart = charts[references[release.stored_as], release.chart_version]
        try:
            return chart if isinstance(chart, str) else crds_folders(helm, chart, release, cluster)
        except (HelmError, InputError) as error:
            return f"the CRDs of its subcharts: {error.problem}"

    wanted = list({(references[release.stored_as], release.chart_version) for release in due})
    charts = dict(zip(wanted, concurrently(pull, wanted), strict=True))
    folders = zip((release.stored_as for release in due), concurrently(read, due), strict=True)
    return {**dict.fromkeys((release.stored_as for release in sought), _NOT_FOUND), **dict(folders)}


def given_chart(release: Release, given: Iterable[str]) -> str | None:
    def fits(reference: str) -> bool:
        if Path(reference).exists():
            chart = chart_version(Path(reference))
            return chart in (chart_of(release), ChartVersion(release.chart_name, release.published_version))
        return not reference.startswith((".", "/")) and reference.endswith(f"/{release.chart_name}")

    return next(filter(fits, given), None)


def _search(helm: Helm, names: Iterable[str]) -> list[Json]:
    """One search for all, since Helm reads every repository's index for each."""
    pattern = f"/({'|'.join(map(re.escape, sorted(names)))})"
    arguments = ["search", "repo", "--regexp", pattern, "--versions", "--devel", "--output=json"]
    try:
        return list(orjson.loads(helm.output(arguments, "search your Helm repositories")))
    except (HelmError, ValueError):
        # There is no repository, or no Helm.
        return []


def _listed_for(release: Release, listed: Iterable[Json]) -> str | None:
    """Unrelated charts share names, and now and then a version too."""
    described = [dig(release.record, "chart", "metadata", key) or "" for key in ("appVersion", "description")]
    wanted = [release.chart_name, release.chart_version, *described]
    for entry in listed:
        name = entry["name"].partition("/")[2]
        if [name, entry["version"], entry["app_version"], entry["description"]] == wanted:
            return str(entry["name"])
    return None


STALE_CRD = rule(
    "stale-crd",
    Severity.WARN,
    "A chart has a newer CRD than the cluster, or one that the cluster lacks",
    """Plain `helm upgrade` never touches `crds/`, and by default nor do Flux and Terraform, so the server
    prunes the fields that the new controller reads. A newer or foreign live copy is not stale.
    `apply --release NAME` brings the CRDs up to date.""",
)
