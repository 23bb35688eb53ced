import json

import pytest

from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.protect.protect import protected
from kubectl_crdsafe.kube.objects import Document, annotations_of
from tests.support.builders import crd, widget
from tests.support.stuck import CLEANUP, manifest

OPTIONS, WAVE = "argocd.argoproj.io/sync-options", "argocd.argoproj.io/sync-wave"


def filtered(*manifests):
    return protected([Document(each, "the test") for each in manifests])


def secret(finalizer=CLEANUP, **annotations):
    made = manifest("v1", "Secret", "token", finalizers=[finalizer])
    made["metadata"]["annotations"] = annotations
    return made


def test_a_crd_is_marked_and_keeps_its_annotations():
    (marked,) = filtered(crd(metadata={"annotations": {"a": "b", OPTIONS: "Replace=true, Prune=confirm"}}))
    assert annotations_of(marked) == {
        "a": "b",
        OPTIONS: "Replace=true,Prune=false,Delete=false",
        "helm.sh/resource-policy": "keep",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }


def test_held_objects_are_left_to_the_controller_whose_resource_goes_first():
    once = filtered(secret(**{WAVE: "3"}), widget("shop.acme.io"), widget("other.io"))
    assert [annotations_of(m) for m in once] == [{WAVE: "3", OPTIONS: "Delete=false"}, {WAVE: "4"}, {}]
    assert filtered(*once) == once


def test_every_custom_resource_goes_first_where_the_finalizer_names_none():
    assert annotations_of(filtered(secret(), widget("other.io"))[1]) == {WAVE: "1"}


@pytest.mark.parametrize(
    "manifests",
    [
        [widget("acme.io", finalizers=[CLEANUP])],
        [secret("kubernetes.io/pvc-protection"), widget("acme.io")],
        [secret(**{OPTIONS: "Delete=false"}), widget("acme.io", annotations={WAVE: "9"})],
    ],
)
def test_what_needs_no_mark_passes_through(manifests):
    assert filtered(*manifests) == manifests


@pytest.mark.parametrize(
    "metadata",
    ["text", {"annotations": ["a"]}, {"finalizers": "x"}, {"finalizers": [1]}, {"annotations": {WAVE: "x"}}],
)
def test_malformed_metadata_is_one_error(metadata):
    with pytest.raises(InputError, match="the test"):
        filtered(secret(), widget("acme.io") | {"metadata": metadata})


def test_an_item_takes_over_what_its_list_told_helm(tmp_path):
    keep = {"helm.sh/resource-policy": "keep"}
    holder = {"apiVersion": "v1", "kind": "List", "metadata": {"annotations": keep | {"a": "b"}}}
    (tmp_path / "list.json").write_text(json.dumps(holder | {"items": [manifest("v1", "Secret", "key")]}))
    (item,) = protected(read_manifests([str(tmp_path / "list.json")]))
    assert annotations_of(item) == keep
