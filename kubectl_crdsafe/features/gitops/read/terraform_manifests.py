"""The Kubernetes object that a resource of a Terraform plan stands for."""

from collections.abc import Iterator
from contextlib import suppress

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.decide.values import parse_values
from kubectl_crdsafe.features.gitops.model.fields import Fields
from kubectl_crdsafe.kube.crd import is_crd
from kubectl_crdsafe.kube.finalizers import is_built_in
from kubectl_crdsafe.kube.objects import Json, group_version_of

# By the type of the resource, the argument that describes the object.
ARGUMENTS = {
    "kubernetes_manifest": "manifest",
    "kubectl_manifest": "yaml_body",
    "kubernetes_namespace": "metadata",
    "kubernetes_namespace_v1": "metadata",
}


def manifest_of(resource: Fields, side: str) -> Json:
    """Empty where nothing of it is known."""
    state, argument = resource["change"][side], ARGUMENTS[resource.text("type")]
    if argument == "metadata":
        name = next((each.text("name") for each in state.each(argument)), "")
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    if argument == "manifest":
        return state[argument].data
    manifest = Fields(parse_values(state.text(argument), argument))
    if namespace := state.text("override_namespace"):
        return manifest.data | {"metadata": manifest["metadata"].data | {"namespace": namespace}}
    return manifest.data


def may_matter(resource: Fields) -> bool:
    """A CRD, a custom resource, a Namespace that is deleted, or an object of unknown kind."""
    manifest = next((each for each in _manifests(resource) if each.get("apiVersion")), None)
    if manifest and manifest.get("kind") == "Namespace":
        return "delete" in resource["change"].texts("actions")
    return not manifest or is_crd(manifest) or not is_built_in(group_version_of(manifest)[0])


def _manifests(resource: Fields) -> Iterator[Json]:
    for side in "after", "before":
        with suppress(InputError):
            yield manifest_of(resource, side)
