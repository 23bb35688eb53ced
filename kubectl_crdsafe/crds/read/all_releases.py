"""The installed releases, and which of them template which CRDs, by Helm's own records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect, in_use
from kubectl_crdsafe.crds.model.installed import InstalledRelease
from kubectl_crdsafe.crds.read.render import documents_of
from kubectl_crdsafe.crds.rules.state import Templated
from kubectl_crdsafe.errors import ClusterError, CrdsafeError, UnreachableError
from kubectl_crdsafe.kube.crd import Crd, is_crd
from kubectl_crdsafe.kube.markers import RESOURCE_POLICY
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.release import Release, Revision, owning_release


class Releases:
    """Helm deletes by its own records, whatever a CRD's labels say, so every release's record is read."""

    def __init__(self, cluster: Cluster, crds: Iterable[Crd], only: ObjectName | None = None) -> None:
        """`crds` say where to look, for an account that may not look everywhere. `only` must exist."""
        self._store = ReleaseStore(cluster)
        self.installed: list[InstalledRelease] = []
        self.templated: dict[str, list[Templated]] = defaultdict(list)
        self.unread: list[str] = []
        self._listed: set[str] = set()
        histories = [self._store.existing_history(only)] if only else self._everywhere(crds)
        self._existing = {history[0].release for history in histories}
        records = dict(self._store.read_each([revision for each in histories for revision in in_use(each)]))
        for history in histories:
            if isinstance(found := _installed(history, records), str):
                self.unread.append(found)
            else:
                self._add(found)

    def is_gone(self, crd: Crd) -> bool:
        owner = owning_release(crd.manifest)
        return (
            owner is not None and owner not in self._existing and bool({"", owner.namespace} & self._listed)
        )

    def _add(self, found: InstalledRelease) -> None:
        record = found.record
        self.installed.append(found)
        # Flux may store a record outside the release's namespace.
        self._existing.add(record.name)
        current, last = (
            {ObjectName.of(d.manifest).name: d for d in documents if is_crd(d.manifest)}
            for documents in (found.documents, found.last_documents)
        )
        for name in current | last:
            kept = name not in last or RESOURCE_POLICY in last[name].helm_annotations
            self.templated[name].append(Templated(record.name, kept, record.stored_in))

    def _everywhere(self, crds: Iterable[Crd]) -> list[list[Revision]]:
        histories = self._histories("")
        if "" in self._listed:
            return histories
        homes = {owner.namespace for crd in crds if (owner := owning_release(crd.manifest))} - {""}
        return [history for home in sorted(homes) for history in self._histories(home)]

    def _histories(self, namespace: str) -> list[list[Revision]]:
        try:
            histories = self._store.histories(namespace)
        except UnreachableError:
            raise
        except CrdsafeError as error:
            self.unread.append(f"Helm's releases in {namespace or 'all namespaces'}: {error.problem}")
            return []
        self._listed.add(namespace)
        return [history for _, history in sorted(histories.items()) if in_effect(history)]


def _installed(
    history: list[Revision], read: Mapping[Revision, Release | ClusterError]
) -> InstalledRelease | str:
    records = []
    for record in (read[revision] for revision in in_use(history)):
        if isinstance(record, ClusterError):
            return record.problem
        records.append(record)
    try:
        manifests = [documents_of(record.manifest, f"release {record.name}") for record in records]
    except CrdsafeError as error:
        return error.problem
    return InstalledRelease(tuple(history), records[0], manifests[0], manifests[-1])
