"""How a release stands before an upgrade or install.

None of it depends on the chart, so it can be read while Helm renders. The live CRDs are not read until
afterwards: a stale one would pass for unchanged.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.clients.transport import in_background
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.release import Revision
from kubectl_crdsafe.releases.records import marked_owners, release_target
from kubectl_crdsafe.releases.render import crds_folder_of
from kubectl_crdsafe.releases.source import ReleaseTarget


class Standing(NamedTuple):
    name: ObjectName
    history: list[Revision]
    # With the revision that an upgrade starts from, and no render.
    release: ReleaseTarget


def standing_of(cluster: Cluster, verb: str, name: ObjectName) -> Standing:
    # The server decodes every CRD to answer, which in a large cluster takes longer than the render.
    owners = in_background(partial(marked_owners, cluster))
    store = ReleaseStore(cluster)
    history = store.history(name)
    revision = in_effect(history) if verb == "upgrade" else None
    release = release_target(name, store.read(name, revision.number) if revision else None, None)
    marked = frozenset(crd for crd, owner in owners.result().items() if owner == release.name)
    return Standing(name, history, replace(release, marked=marked))


class ReadAhead:
    """Begins to read at once. It serves the plan that follows the render, and no later one."""

    def __init__(self, cluster: Cluster, verb: str, release: str) -> None:
        self._cluster = cluster
        name = ObjectName(cluster.target.namespace, release)
        self._reading = in_background(partial(self._read, verb, name))
        # Every plan's heading needs these, and a failure comes up again there.
        in_background(lambda: (cluster.minor, cluster.uid))

    def _read(self, verb: str, name: ObjectName) -> Standing:
        standing = standing_of(self._cluster, verb, name)
        if record := standing.release.record:
            # The chart most likely has the same `crds/`, which is then parsed already.
            crds_folder_of(record)
        return standing

    def if_still_true(self, name: ObjectName) -> Standing | None:
        """Helm may have made up the name, and someone else may have deployed meanwhile."""
        if self._reading.exception():
            return None
        found = self._reading.result()
        is_true = found.name == name and found.history == ReleaseStore(self._cluster).history(name)
        return found if is_true else None
