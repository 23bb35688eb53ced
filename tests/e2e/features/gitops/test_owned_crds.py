"""CRDs that a deployer applied. kubectl stands in for each, under its field manager's name."""

import pytest

from tests.support.charts import config_map
from tests.support.shop import SMALL, WIDE, WIDER

FLUX = {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}


def apply_as(shop, manager, manifest):
    shop.sh.kubectl(
        "apply", "--server-side", f"--field-manager={manager}", "-f", shop.sh.write("a.yaml", manifest)
    )


@pytest.mark.parametrize(("manager", "marks"), [("argocd-controller", {}), ("kustomize-controller", FLUX)])
def test_diff_judges_the_entry_that_a_controller_will_apply_and_apply_still_skips_it(shop, manager, marks):
    apply_as(shop, manager, shop.crd(WIDE, metadata=marks))
    shop.create(spec={"colour": "red"})
    harmful = shop.chart(crds=[shop.crd(SMALL)])

    blocked = shop.sh.crdsafe("diff", harmful, "-o", "json", expect=3)
    assert [found["name"] for found in blocked.findings("block")["field-removed"]["objects"]] == ["cart"]
    assert "--rewrite" not in blocked.out
    shop.sh.crdsafe("diff", harmful, "--allow", f"field-removed:{shop.name}")
    shop.sh.crdsafe("diff", harmful, "--exclude", shop.name)
    shop.sh.crdsafe("diff", shop.chart(crds=[shop.crd(WIDER)]))
    shop.sh.crdsafe("apply", harmful, "--yes")
    assert shop.fields == {"size", "colour"}


def test_a_crd_of_a_kubernetes_manifest_is_terraforms(shop):
    apply_as(shop, "Terraform", shop.crd(WIDE))
    found = shop.crdsafe("apply", shop.crd(WIDER), expect=3).findings()
    assert found["foreign-owner"]["message"] == "Terraform manages it"


def test_manifests_with_no_crd_say_so_and_releases_point_to_gitops(shop):
    release = {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "shop"}}
    assert set(shop.crdsafe("diff", config_map()).findings("warn")) == {"no-crds"}
    found = shop.crdsafe("diff", release, shop.crd()).findings("warn")
    assert set(found) == {"release-not-rendered"}
    assert "--gitops" in found["release-not-rendered"]["remedy"]
