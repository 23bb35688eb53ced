"""What goes with the objects that Helm deletes: their dependents, a Namespace's contents, a CRD's objects."""

import pytest

from tests.support.charts import KEEP, config_map, hook, when
from tests.support.plane import wait_for
from tests.support.shop import on_both_helms
from tests.support.stored import owned_by

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


def undo(shop, result):
    shop.sh.helm_crdsafe(*result.err.rpartition("To undo: helm crdsafe ")[2].splitlines()[0].split(), "--yes")


def cluster_role(name):
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}


def namespace_named(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def leave(shop, verb):
    """The arguments with which each verb takes away what the second revision brought."""
    return {"upgrade": (verb, shop.chart()), "rollback": (verb, "1"), "uninstall": (verb, "--keep-crds")}[
        verb
    ]


@pytest.mark.parametrize("verb", ["upgrade", "rollback", "uninstall"])
def test_an_owner_of_a_crd_with_objects_blocks_until_that_crd_is_named(shop, verb):
    shop.helm("install", shop.chart())
    shop.helm("upgrade", shop.chart(templates=[cluster_role(shop.namespace)]))
    owner = shop.sh.plane.api("GET", f"{ROLES}/{shop.namespace}")
    shop.sh.apply(shop.crd(metadata={"ownerReferences": [owned_by(owner)]}))
    cart, command = shop.create(spec={"size": 7}), leave(shop, verb)

    blocked = shop.guarded(*command, expect=3)
    assert f"--allow deletion-cascades:{shop.name}" in blocked.err
    assert f"{shop.namespace}/cart" in blocked.err
    assert shop.still_has(cart)

    done = shop.guarded(*command, "--allow", f"deletion-cascades:{shop.name}")
    shop.wait_deleted()
    undo(shop, done)
    assert shop.get()["spec"] == {"size": 7}


def test_a_namespace_with_other_peoples_custom_resources_blocks_and_comes_back(shop):
    plane, place = shop.sh.plane, f"{shop.namespace}-apps"
    shop.sh.apply(shop.crd())
    shop.helm("install", shop.chart(templates=[namespace_named(place)]))
    widgets, secrets = (
        path.replace(shop.namespace, place)
        for path in (shop.path(), f"/api/v1/namespaces/{shop.namespace}/secrets")
    )
    plane.api("POST", widgets, {**shop.widget(), "metadata": {"name": "theirs"}})
    plane.api("POST", secrets, {"metadata": {"name": "key"}, "data": {"key": "b25seQ=="}})
    as_hook = shop.chart(templates=[hook(namespace_named(place), "pre-upgrade")])

    found = shop.guarded("diff", shop.chart(), "-o", "json", expect=3).findings()
    assert [o["name"] for o in found["deletion-cascades"]["objects"]] == ["theirs"]
    assert (found["dependents-deleted"]["crd"], found["dependents-deleted"]["objectCount"]) == ("secrets", 1)
    shop.sh.kubectl("annotate", "namespace", place, "helm.sh/resource-policy=keep")
    assert shop.guarded("diff", shop.chart(), "-o", "json").json()["findings"] == []
    assert "deletion-cascades" in shop.guarded("diff", as_hook, "-o", "json", expect=3).findings()
    assert "must name" in shop.guarded("uninstall", "--allow", "deletion-cascades", expect=1).err

    done = shop.guarded("uninstall", "--allow", f"deletion-cascades:{shop.name}")
    wait_for(lambda: plane.request("GET", f"/api/v1/namespaces/{place}").status == 404, "the namespace", 240)
    undo(shop, done)
    assert plane.api("GET", f"{widgets}/theirs")["spec"] == {"size": 1}
    assert plane.api("GET", f"{secrets}/key")["data"] == {"key": "b25seQ=="}


def test_dependents_are_named_and_saved_and_come_back(shop):
    plane, here = shop.sh.plane, f"/api/v1/namespaces/{shop.namespace}"
    shop.helm("install", shop.chart(templates=[config_map("owner")]))
    owner, stays = (plane.api("GET", f"{here}/configmaps/{name}") for name in ("owner", "shop-shop"))
    for name, owners in ("key", [owner]), ("shared", [owner, stays]):
        metadata = {"name": name, "ownerReferences": list(map(owned_by, owners))}
        plane.api("POST", f"{here}/secrets", {"metadata": metadata, "data": {"key": "b25seQ=="}})

    done = shop.guarded("upgrade", shop.chart())
    wait_for(lambda: plane.request("GET", f"{here}/secrets/key").status == 404, "the garbage collector", 240)
    undo(shop, done)

    assert f"1 object of this kind too: {shop.namespace}/key\n" in done.err
    assert plane.api("GET", f"{here}/secrets/key")["data"] == {"key": "b25seQ=="}


def test_a_namespace_that_leaves_only_once_a_crd_is_served_stops_the_run(shop):
    place = f"{shop.namespace}-apps"
    guarded = when(f'not (.Capabilities.APIVersions.Has "{shop.group}/v1/Widget")', namespace_named(place))
    shop.helm("install", shop.chart(templates=[guarded]))
    shop.sh.kubectl("create", "secret", "generic", "key", "-n", place)
    chart = shop.chart(crds=[shop.crd()], templates=[guarded])

    assert f"would also drop namespace/{place}" in shop.guarded("upgrade", chart, expect=1).err
    assert "dependents-deleted" in shop.guarded("diff", chart, "-o", "json").findings()


def test_with_only_helms_rights_a_chart_without_crds_just_upgrades(helm_shop):
    shop, here = helm_shop, ("-n", helm_shop.namespace)
    shop.sh.kubectl("create", "role", "helm", "--verb=*", "--resource=secrets,configmaps", *here)
    shop.sh.kubectl("create", "rolebinding", "helm", "--role=helm", "--user=deployer", *here)
    shop.helm("install", shop.chart(templates=[config_map("old")]))

    upgraded = shop.guarded("upgrade", shop.chart(), "--kube-as-user", "deployer")
    removed = shop.guarded("uninstall", "--kube-as-user", "deployer")

    assert (upgraded.err, removed.err) == ("", "")


@on_both_helms
def test_a_lists_keep_outlives_crdsafes_post_renderer(helm_shop):
    shop, name = helm_shop, f"{helm_shop.namespace}-data"
    listed = {"apiVersion": "v1", "kind": "List", "metadata": KEEP, "items": [namespace_named(name)]}
    shop.guarded("install", shop.chart(templates=[listed, shop.crd()]), "--atomic")

    shop.helm("uninstall")

    assert "deletionTimestamp" not in shop.sh.plane.api("GET", f"/api/v1/namespaces/{name}")["metadata"]


def test_a_charts_keep_does_not_save_what_helm_adopts_and_never_gets_to_write(shop):
    data = namespace_named(f"{shop.namespace}-data")
    shop.helm("install", shop.chart())
    shop.sh.apply(data, shop.crd())
    shop.sh.apply(shop.widget() | {"metadata": {"name": "cart", "namespace": data["metadata"]["name"]}})
    chart = shop.chart(templates=[data | {"metadata": data["metadata"] | KEEP}])

    assert "deletion-cascades" in shop.guarded("upgrade", chart, "--atomic", "--take-ownership", expect=3).err
