"""The gate asks of a Namespace with custom resources in it what the deployer will ask."""

import pytest

from tests.support.charts import KEEP, config_map
from tests.support.gitops import flux_kustomization, helm_release, helm_repository

BASE = "--base", "main"


@pytest.fixture
def data(shop, repo, charts):
    """A Namespace that is not there yet."""
    repo.write("source.yaml", helm_repository(charts.url, shop.namespace))
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{shop.namespace}-data"}}


def kept(manifest):
    return manifest | {"metadata": manifest["metadata"] | KEEP}


def fill(shop, data):
    shop.sh.apply(shop.crd())
    shop.sh.apply(shop.widget() | {"metadata": {"name": "cart", "namespace": data["metadata"]["name"]}})


def blocks(repo, *flags, **options):
    return set(repo.gate(*flags, expect=None, **options).findings("block"))


@pytest.mark.parametrize(("in_chart", "expected"), [(False, {"deletion-cascades"}), (True, set())])
def test_a_removed_release_heeds_only_its_manifest(shop, repo, charts, data, in_chart, expected):
    shop.helm("install", charts.create("1.0.0", templates=[kept(data) if in_chart else data]))
    shop.sh.kubectl("annotate", "namespace", data["metadata"]["name"], "helm.sh/resource-policy=keep")
    fill(shop, data)
    file = repo.write("shop.yaml", helm_release(shop.namespace))
    repo.commit()
    file.unlink()

    assert blocks(repo, *BASE) == expected


def test_an_upgrade_heeds_only_the_live_mark(shop, repo, charts, data):
    shop.helm("install", charts.create("1.0.0", templates=[kept(data)]))
    fill(shop, data)
    charts.create("2.0.0")
    repo.write("shop.yaml", helm_release(shop.namespace, "2.0.0"))
    assert blocks(repo) == set()

    shop.sh.kubectl("annotate", "namespace", data["metadata"]["name"], "helm.sh/resource-policy-")
    assert blocks(repo) == {"deletion-cascades"}


def test_a_kustomization_does_not_heed_helms_mark(shop, repo, data):
    shop.sh.apply(kept(data))
    fill(shop, data)
    repo.write("cluster/apps.yaml", flux_kustomization("apps", "apps"))
    repo.write("apps/settings.yaml", config_map(namespace=shop.namespace))
    file = repo.write("apps/data.yaml", kept(data))
    repo.commit()
    file.unlink()

    assert blocks(repo, *BASE, start="cluster") == {"deletion-cascades"}


def test_a_remediation_takes_an_adopted_namespace_with_it(shop, repo, charts, data):
    shop.helm("install", charts.create("1.0.0"))
    shop.sh.apply(data)
    fill(shop, data)
    charts.create("2.0.0", templates=[data])
    repo.write("shop.yaml", helm_release(shop.namespace, "2.0.0"))
    assert blocks(repo) == set()

    repo.write("shop.yaml", helm_release(shop.namespace, "2.0.0", upgrade={"remediation": {"retries": 1}}))
    assert blocks(repo) == {"deletion-cascades"}


@pytest.mark.parametrize(("force", "expected"), [(False, set()), (True, {"helm-deletes-crd"})])
def test_force_wipes_the_mark_that_protect_has_set(shop, repo, charts, data, force, expected):
    shop.helm("install", charts.create("1.0.0"))
    charts.create("2.0.0", templates=[shop.crd()])
    shop.sh.apply(shop.crd())
    shop.create()
    shop.sh.crdsafe("protect", shop.name, "--yes")
    upgrade = {"force": force, "serverSideApply": "disabled", "remediation": {"retries": 1}}
    repo.write("shop.yaml", helm_release(shop.namespace, "2.0.0", upgrade=upgrade))

    assert blocks(repo) == expected
