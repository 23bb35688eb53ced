import json

from kubectl_crdsafe.codec.stored_manifest import (
    hiding,
    keeping,
    keeping_by_default,
    spared_crds,
    without_default_keep,
    without_hiding,
)
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.kube.markers import is_kept
from kubectl_crdsafe.kube.objects import flattened
from tests.support.builders import crd
from tests.support.charts import KEEP

OTHER = "---\n# Source: shop/templates/a.yaml\nkind: ConfigMap  # as written\ndata: {a: y}\n"


def test_only_the_chosen_crd_is_marked_and_other_documents_stay_to_the_byte():
    manifest = OTHER + "".join(f"---\n{json.dumps(crd(kind=kind))}\n" for kind in ("Widget", "Gadget"))

    edited = keeping(manifest, ["widgets.example.com"])

    assert (spared_crds(manifest), spared_crds(edited)) == (set(), {"widgets.example.com"})
    assert edited.startswith(OTHER)


def test_a_keep_inside_a_list_does_not_count_until_the_list_is_taken_apart():
    manifest = "---\n" + json.dumps({"apiVersion": "v1", "kind": "List", "items": [crd(metadata=KEEP)]})

    assert spared_crds(manifest) == set()
    assert spared_crds(keeping(manifest, ["widgets.example.com"])) == {"widgets.example.com"}


MIXED = """---
# Source: shop/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: a.example.com, annotations: {helm.sh/resource-policy: delete}}
---
kind: List
items:
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: b.example.com}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: note}}
"""


def objects_in(manifest):
    return [item for top in load_documents(manifest, "test") for item in flattened(top)]


def test_hiding_takes_only_the_crds_named_and_loses_nothing():
    hidden = hiding(MIXED, ["a.example.com", "b.example.com"])

    assert [found["kind"] for found in objects_in(hidden)] == ["ConfigMap"]
    assert objects_in(without_hiding(hidden)) == objects_in(MIXED)
    assert without_hiding(hiding(MIXED, ["a.example.com"])) == MIXED


def test_a_default_keep_is_undone_down_to_the_charts_own_policy():
    kept = keeping_by_default(MIXED)

    assert [is_kept(found) for found in objects_in(kept)] == [True, True, False]
    assert objects_in(without_default_keep(kept)) == objects_in(MIXED)
