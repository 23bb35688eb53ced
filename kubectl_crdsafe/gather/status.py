"""Reads what `status` reports: each CRD's objects, its conversion webhook and its Helm release."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.gather.render import documents_of
from kubectl_crdsafe.gather.stuck.scan import is_conversion_failure
from kubectl_crdsafe.model.crd import Crd, is_crd
from kubectl_crdsafe.model.errors import ApiError, CrdsafeError, UnreachableError
from kubectl_crdsafe.model.findings import Unchecked
from kubectl_crdsafe.model.markers import is_kept
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName
from kubectl_crdsafe.model.release import Revision, owning_release
from kubectl_crdsafe.model.status import CrdFacts, Templated

_WORKERS = 16


def all_crds(cluster: Cluster) -> list[Crd]:
    # A single CRD can run to megabytes.
    return [Crd(item) for item in cluster.list(CRDS, page_size=50)]


def crd_facts(cluster: Cluster, crds: Sequence[Crd]) -> tuple[list[CrdFacts], list[Unchecked]]:
    releases = Releases(cluster, crds)
    unchecked = [Unchecked("", problem) for problem in releases.unread]

    def facts(crd: Crd) -> CrdFacts:
        count, fault = None, None
        try:
            count, sample = _count(cluster, crd)
            fault = _webhook_fault(cluster, crd, sample)
        except ApiError as error:
            if is_conversion_failure(error):
                fault = error.message
            else:
                unchecked.append(Unchecked(crd.name, "forbidden" if error.status == 403 else error.problem))
        return CrdFacts(crd, count, tuple(releases.templated[crd.name]), releases.is_gone(crd), fault)

    found = concurrently(facts, crds, _WORKERS)
    return found, sorted(unchecked, key=lambda entry: entry.crd)


def _count(cluster: Cluster, crd: Crd) -> tuple[int | None, ObjectName | None]:
    """How many objects there are, and one of them."""
    if crd.readable_version is None or crd.condition("Established").get("status") != "True":
        return None, None
    count, first = cluster.count(crd.resource(crd.readable_version))
    return count, ObjectName.of(first) if first else None


def _webhook_fault(cluster: Cluster, crd: Crd, sample: ObjectName | None) -> str | None:
    if crd.conversion_webhook is None:
        return None
    if sample is None or len(crd.served_versions) < 2:
        return why_absent(cluster, crd.conversion_webhook)
    # An object is stored in one version, so one of these reads has the server call the webhook.
    for version in crd.served_versions[:2]:
        cluster.get(crd.resource(version), sample.name, sample.namespace)
    return None


class Releases:
    """Helm deletes by its own records, whatever a CRD's labels say, so every release's record is read."""

    def __init__(self, cluster: Cluster, crds: Iterable[Crd]) -> None:
        self._store = ReleaseStore(cluster)
        self.templated: dict[str, list[Templated]] = defaultdict(list)
        self.unread: list[str] = []
        self._existing: set[ObjectName] = set()
        self._listed: set[str] = set()
        revisions = self._revisions("")
        if "" not in self._listed:
            homes = {owner.namespace for crd in crds if (owner := owning_release(crd.manifest))} - {""}
            revisions = [revision for home in sorted(homes) for revision in self._revisions(home)]
        self._existing.update(revision.release for revision in revisions)
        for release, manifests in concurrently(self._read, revisions):
            # Flux may store a record outside the release's namespace.
            self._existing.add(release)
            for manifest in manifests:
                self.templated[ObjectName.of(manifest).name].append(Templated(release, is_kept(manifest)))

    def is_gone(self, crd: Crd) -> bool:
        owner = owning_release(crd.manifest)
        return (
            owner is not None and owner not in self._existing and bool({"", owner.namespace} & self._listed)
        )

    def _revisions(self, namespace: str) -> list[Revision]:
        try:
            histories = self._store.histories(namespace)
        except UnreachableError:
            raise
        except CrdsafeError as error:
            self.unread.append(f"Helm's releases in {namespace or 'all namespaces'}: {error.problem}")
            return []
        self._listed.add(namespace)
        return [revision for _, history in sorted(histories.items()) if (revision := in_effect(history))]

    def _read(self, revision: Revision) -> tuple[ObjectName, list[Json]]:
        try:
            release = self._store.read(revision.release, revision.number)
            text = release.manifest if CRDS.kind in release.manifest else ""
            documents = documents_of(text, f"release {release.name}")
        except CrdsafeError as error:
            self.unread.append(error.problem)
            return revision.release, []
        return release.name, [document.manifest for document in documents if is_crd(document.manifest)]
