"""`restore --into` brings back what the objects of a replaced CRD owned."""

import time

import pytest

from tests.support.charts import own
from tests.support.stored import owned_by

# Each restore waits half a minute for the garbage collector.
pytestmark = pytest.mark.early


def secrets_path(namespace):
    return f"/api/v1/namespaces/{namespace}/secrets"


def make_secret(shop, owner, namespace=None):
    body = {"metadata": {"name": "key", "ownerReferences": [owned_by(owner)]}, "stringData": {"a": "b"}}
    shop.sh.plane.api("POST", secrets_path(namespace or shop.namespace), body)


def secret_owners(shop, namespace=None):
    """None if the Secret is gone."""
    found = shop.sh.plane.request("GET", f"{secrets_path(namespace or shop.namespace)}/key")
    if found.status != 200:
        return None
    return [owner["uid"] for owner in found.json()["metadata"].get("ownerReferences", [])]


def replace_crd(shop, new, *collected, pause=0):
    shop.sh.crdsafe("backup", shop.name, "--dependents")
    shop.sh.kubectl("delete", "crd", shop.name)
    for namespace in collected:
        shop.sh.plane.request("DELETE", f"{secrets_path(namespace)}/key")
    time.sleep(pause)
    shop.sh.apply(new)


def uids(shop, name=None):
    items = shop.sh.kubectl("get", name or shop.name, "-A", "-o", "json").json()["items"]
    return {item["metadata"]["name"]: item["metadata"]["uid"] for item in items}


def test_restore_into_brings_back_dependents(shop, widgets):
    shop.sh.apply(shop.crd())
    make_secret(shop, widgets.apply("cart"))
    # So that the garbage collector knows the kind with its old scope.
    shop.sh.plane.restart_controllers()
    time.sleep(2)
    # Meanwhile its watch on that kind backs off, so that it has to look the owner up.
    replace_crd(shop, shop.crd(scope="Cluster"), shop.namespace, pause=11)

    (shop.sh.crdsafe("restore", "latest", "--into", shop.name, "--yes"))

    time.sleep(2)
    assert secret_owners(shop) == [uids(shop)["cart"]]


def test_restore_into_links_dependents_to_renamed_copies(shop, widgets):
    shop.sh.apply(shop.crd())
    make_secret(shop, widgets.apply("cart"))
    replace_crd(shop, shop.crd(scope="Cluster"), shop.namespace)
    program = '.metadata.name = .metadata.namespace + "-" + .metadata.name'

    (shop.sh.crdsafe("restore", "latest", "--into", shop.name, "--yes", "--rewrite", program))

    assert secret_owners(shop) == [uids(shop)[f"{shop.namespace}-cart"]]


def test_restore_into_keeps_a_dependent_outside_its_owners_new_namespace(shop):
    shop.sh.apply(shop.crd(scope="Cluster"))
    shop.sh.apply(own(shop.widget()))
    make_secret(shop, shop.sh.kubectl("get", shop.name, "cart", "-o", "json").json())
    replace_crd(shop, shop.crd())

    (shop.sh.crdsafe("restore", "latest", "--into", shop.name, "--yes", "-n", "default"))

    assert secret_owners(shop) == []
