"""The objects of a release, CRDs aside, before and after a change."""

from collections.abc import Iterable
from dataclasses import replace

from kubectl_crdsafe.features.gitops.decide.application_sets import FINALIZER
from kubectl_crdsafe.features.gitops.model.declaration import APPLICATION
from kubectl_crdsafe.features.gitops.model.deployment import Deployment
from kubectl_crdsafe.features.gitops.model.render import Rendered
from kubectl_crdsafe.features.gitops.rules.marks import is_spared
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.markers import HELM_HOOK, is_kept
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, dig, group_version_of


def without_hooks(documents: tuple[Document, ...]) -> tuple[Document, ...]:
    return tuple(document for document in documents if HELM_HOOK not in document.helm_annotations)


def custom_resources(documents: tuple[Document, ...], deployment: Deployment) -> tuple[Document, ...]:
    """Each with its namespace, so that those of several releases can be told apart. No encrypted one."""

    def placed(document: Document) -> Document:
        metadata = document.manifest.get("metadata") or {}
        namespace = {"namespace": deployment.namespace} if deployment.namespace else {}
        return replace(document, manifest=document.manifest | {"metadata": namespace | metadata})

    custom = (d for d in documents if not is_built_in(group_version_of(d.manifest)[0]))
    return tuple(placed(d) for d in custom if "sops" not in d.manifest and ObjectName.of(d.manifest).name)


def objects_after(rendered: Rendered) -> tuple[Document, ...]:
    return custom_resources(rendered.source.objects, rendered.deployment)


def objects_before(rendered: Rendered) -> tuple[Document, ...]:
    """Those that the change rewrites or deletes."""
    deployment, after = rendered.deployment, objects_after(rendered)
    if rendered.installed is None:
        # What the old manifests set is unknown, so no field counts as dropped.
        bare = ({key: d.manifest.get(key) for key in ("apiVersion", "kind", "metadata")} for d in after)
        return () if deployment.helm else tuple(Document(manifest, "") for manifest in bare)
    staying = {_identity(d) for d in (*after, *custom_resources(deleted_objects(rendered), deployment))}
    return tuple(d for d in custom_resources(rendered.installed, deployment) if _identity(d) in staying)


def deleted_objects(rendered: Rendered) -> tuple[Document, ...]:
    deployment, teardown = rendered.deployment, bool(rendered.teardown)
    if not (teardown or (deployment.prunes and rendered.change.after)):
        return ()
    staying = set() if teardown else set(map(_identity, rendered.source.objects))

    def is_deleted(document: Document) -> bool:
        if deployment.helm:
            return not is_kept(document.manifest)
        return not is_spared(document.manifest, deployment.deployer, on_removal=teardown)

    installed = (d for d in rendered.installed or () if not is_crd(d.manifest))
    return tuple(d for d in installed if _identity(d) not in staying and is_deleted(d))


def leaves_all_behind(manifest: Json) -> bool:
    """Whether it is an Application whose deletion touches nothing that it deployed."""
    return manifest.get("kind") == APPLICATION and FINALIZER not in str(
        dig(manifest, "metadata", "finalizers")
    )


def namespaces(documents: Iterable[Document]) -> set[str]:
    return {ObjectName.of(d.manifest).name for d in documents if d.manifest.get("kind") == "Namespace"}


def _identity(document: Document) -> object:
    manifest = document.manifest
    return group_version_of(manifest)[0], str(manifest.get("kind")), ObjectName.of(manifest)
