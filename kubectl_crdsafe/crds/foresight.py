"""What a new CRD or an edit would make of a kind and its objects, for planning the command after them.

Without a webhook that is exact. A converter that does not run yet is taken to only relabel an object, and
one that does not then fit counts as guessed: no later plan rests a block on it.
"""

from collections.abc import Callable
from functools import cache

from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.steps import Edit
from kubectl_crdsafe.crds.rewriter import harmful
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import CRDS, Json, ObjectName
from kubectl_crdsafe.schema.replay import Admission
from kubectl_crdsafe.schema.transition import Version


def with_edit(cluster: ForeseenCluster, kind: str, edit: Edit, at: str = "") -> ForeseenCluster:
    """`at` is the version that the edit needs its objects at, if not any."""

    def view(version: str) -> tuple[str, Callable[[Json], Json]]:
        label = {"apiVersion": f"{kind.partition('.')[2]}/{version}"}
        return at or version, lambda manifest: edit.leaves(manifest) | label

    return cluster.with_view(kind, view)


def with_crd(cluster: ForeseenCluster, desired: Crd) -> ForeseenCluster:
    if (old := cluster.crd(desired.name)) is None:
        metadata = desired.metadata | {"uid": desired.name, "resourceVersion": "1", "generation": 1}
        status: Json = {"conditions": [{"type": "Established", "status": "True"}]}
        return cluster.with_new_crd(Crd(desired.manifest | {"metadata": metadata, "status": status}))
    marks = {"labels": old.labels | desired.labels, "annotations": old.annotations | desired.annotations}
    stored = dict.fromkeys(
        v for v in (*old.stored_versions, desired.storage_version) if v in desired.versions
    )
    status = {"conditions": (old.manifest.get("status") or {}).get("conditions"), "storedVersions": [*stored]}
    new = Crd(old.manifest | {"metadata": old.metadata | marks, "spec": desired.spec, "status": status})
    if old.spec == new.spec or not (readable := old.readable_version):
        return cluster.with_object(CRDS, new.manifest)

    guessed: set[ObjectName] = set()

    @cache
    def view(version: str) -> tuple[str, Callable[[Json], Json]]:
        is_converted = new.conversion_webhook is not None
        is_alike = is_converted == (old.conversion_webhook is not None)
        source = version if is_alike and version in old.served_versions else readable
        through = (version,) if is_converted else (source, new.storage_version, version)
        if version == source and version in new.stored_versions:
            through = (version,)
        stages = [Version(new, name) for name in dict.fromkeys(through) if name in new.versions]
        admission = Admission(new) if is_converted and source != version else None

        def change(manifest: Json) -> Json:
            relabelled = manifest | {"apiVersion": new.resource(version).api_version}
            if admission and harmful(admission.predict(relabelled).hits, new, cluster.minor):
                guessed.add(ObjectName.of(manifest))
            for stage in stages:
                manifest = stage.decode(manifest).value
            return manifest | {"apiVersion": relabelled["apiVersion"]}

        return source, change

    return cluster.with_object(CRDS, new.manifest).with_view(new.name, view, guessed)
