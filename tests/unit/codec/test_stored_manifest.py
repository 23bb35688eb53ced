import json

from kubectl_crdsafe.codec.stored_manifest import keeping, spared_crds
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
