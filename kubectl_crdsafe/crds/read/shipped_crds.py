"""The CRDs that installed releases ship, each beside the live one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.model.findings import Unchecked
from kubectl_crdsafe.crds.decide.standing import standing_of
from kubectl_crdsafe.crds.model.installed import InstalledRelease, ShippedCrd, Standing
from kubectl_crdsafe.crds.model.source import ChartVersion
from kubectl_crdsafe.crds.read.installed_charts import whole_crds_folders
from kubectl_crdsafe.crds.read.releases import disowned, possibly_existing
from kubectl_crdsafe.crds.read.render import chart_of, crds_folder_of, source_of
from kubectl_crdsafe.crds.rules.provenance import KnownReleases, winning_copy
from kubectl_crdsafe.errors import ClusterError, InputError
from kubectl_crdsafe.kube.crd import Crd, is_crd
from kubectl_crdsafe.kube.objects import Document, ObjectName, labels_of
from kubectl_crdsafe.kube.release import Release, owning_release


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
        self._copies: list[tuple[InstalledRelease, dict[str, list[Document]]]] = []
        # Nothing is due to a release that is on its way out.
        staying = [each for each in releases if each.history[-1].status != "uninstalling"]
        folders = whole_crds_folders(helm, cluster, [each.record for each in staying], charts)
        for each in staying:
            copies = defaultdict(list)
            for document in (*self._folder(each.record, folders.get(each.record.stored_as)), *each.documents):
                if is_crd(document.manifest) and wanted(name := ObjectName.of(document.manifest).name):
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
        self.gaps += (
            Unchecked(each.copy.name, each.standing) for each in found if each.standing is Standing.UNDECIDED
        )
        return found

    def _judged(
        self, release: InstalledRelease, documents: list[Document], live: Crd | None, history: "_History"
    ) -> ShippedCrd:
        record = release.record
        if live and all(_is_plainly_same(Crd(document.manifest), live) for document in documents):
            return ShippedCrd(record, live, Standing.CURRENT)
        copy = _with_flux_labels(winning_copy(source_of(documents, None).crds), release)
        if live is None:
            return ShippedCrd(record, copy, Standing.MISSING)
        owner = owning_release(live.manifest)
        others = possibly_existing(self._cluster, [owner] if owner and owner != record.name else [])
        owners = KnownReleases(record.name, others, disowned(self._cluster, [live], others))
        return ShippedCrd(
            record, copy, standing_of(copy, live, record, owners, partial(history.copies_of, live.name))
        )


def _with_flux_labels(copy: Crd, release: InstalledRelease) -> Crd:
    """Flux labels a release's CRDs like its other objects, and by default never updates them."""
    labels = labels_of(release.documents[0].manifest) if release.documents else {}
    if not (
        origin := {key: value for key, value in labels.items() if key.startswith("helm.toolkit.fluxcd.io/")}
    ):
        return copy
    return replace(
        copy, manifest=copy.manifest | {"metadata": copy.metadata | {"labels": copy.labels | origin}}
    )


def _is_plainly_same(copy: Crd, live: Crd) -> bool:
    """Spares most CRDs the full comparison. The server adds names and a conversion strategy of its own."""
    spec = copy.manifest.get("spec")
    if not (isinstance(spec, dict) and isinstance(spec.get("names"), dict)):
        return False
    return live.spec == {
        "conversion": {"strategy": "None"},
        **spec,
        "names": live.spec["names"] | spec["names"],
    }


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
                record = (
                    current
                    if revision.number == current.revision
                    else self._store.read(revision.release, revision.number)
                )
                if record.record.get("chart") not in seen:
                    seen.append(record.record.get("chart"))
                    copies += (
                        (chart_of(record), crd) for crd in source_of(crds_folder_of(record), None).crds
                    )
        return copies
