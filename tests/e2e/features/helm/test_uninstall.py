import threading
from contextlib import contextmanager

from tests.support.charts import KEEP, config_map, hook, own
from tests.support.plane import wait_for
from tests.support.shop import on_both_helms

FINALIZER = {"finalizers": ["example.com/cleanup"]}


@contextmanager
def controller(shop):
    """Clears finalizers, but only while the release's ConfigMap, which stands for its Deployment, exists."""
    stop, plane = threading.Event(), shop.sh.plane

    def reconcile():
        while not stop.wait(0.3):
            listed = plane.request("GET", shop.path())
            running = (
                plane.request("GET", f"/api/v1/namespaces/{shop.namespace}/configmaps/shop-shop").status
                == 200
            )
            for found in listed.json()["items"] if running and listed.status == 200 else ():
                if "deletionTimestamp" in found["metadata"]:
                    patch = {"metadata": {"finalizers": None}}
                    plane.request(
                        "PATCH", shop.path(found["metadata"]["name"]), patch, "application/merge-patch+json"
                    )

    thread = threading.Thread(target=reconcile)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@on_both_helms
def test_custom_resources_go_while_their_controller_still_runs(helm_shop):
    shop = helm_shop
    objects = [own(shop.widget(**FINALIZER)), hook(own(shop.widget("welcome", **FINALIZER)), "post-install")]
    shop.guarded("install", shop.chart(templates=[shop.crd(), *objects]))

    with controller(shop):
        done = shop.guarded("uninstall")

    shop.wait_deleted()
    assert done.out == 'release "shop" uninstalled\n'


def test_finalizers_that_do_not_clear_stop_it_with_the_controller_still_there(helm_shop):
    shop = helm_shop
    shop.guarded("install", shop.chart(crds=[shop.crd()], templates=[own(shop.widget(**FINALIZER))]))

    stopped = shop.guarded("uninstall", "--timeout", "1s", expect=1)

    assert "example.com/cleanup" in stopped.err
    assert "helm crdsafe unstick --release shop" in stopped.err
    shop.sh.kubectl("get", "configmap", "shop-shop", "-n", shop.namespace)
    with controller(shop):
        shop.guarded("uninstall")
    assert shop.get() is None


@on_both_helms
def test_objects_from_outside_block_it_until_keep_crds_is_given(helm_shop):
    shop = helm_shop
    shop.guarded(
        "install",
        shop.chart(templates=[shop.crd(), own(shop.widget("ours")), own(shop.widget("kept", **KEEP))]),
    )
    cart = shop.create()

    blocked = shop.guarded("uninstall", expect=3)
    assert "2 objects from outside the release" in blocked.err
    assert "unknown flag" in shop.guarded("uninstall", "--keep-crds", "--mistyped", expect=1).err
    shop.guarded("uninstall", "--keep-crds", "--dry-run")
    assert shop.get("ours")
    shop.guarded("uninstall", "--keep-crds")

    shop.helm("status", expect=1)
    assert shop.still_has(cart)
    assert shop.get("kept")
    assert shop.get("ours") is None


def test_a_keep_on_the_live_crd_is_honoured(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.sh.kubectl("annotate", "crd", shop.name, "helm.sh/resource-policy=keep")

    shop.guarded("uninstall")

    assert "deletionTimestamp" not in shop.live["metadata"]


def test_pre_delete_hooks_leave_the_order_to_helm(helm_shop):
    shop = helm_shop
    farewell = hook(config_map("farewell"), "pre-delete")
    shop.guarded("install", shop.chart(crds=[shop.crd()], templates=[own(shop.widget()), farewell]))

    done = shop.guarded("uninstall")

    assert "teardown-left-to-helm" in done.err
    assert "the order is left to Helm" in done.err
    assert "custom resource, and wait" not in done.err
    assert shop.get() is None


def test_a_missing_release_gets_helms_own_answer(helm_shop):
    assert "not found" in helm_shop.guarded("uninstall", expect=1).err
    helm_shop.guarded("uninstall", "--ignore-not-found")


def test_objects_of_a_release_named_earlier_are_not_from_outside(shop):
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.sh.wait_established(shop.name)
    shop.sh.helm(
        "install", "app", shop.chart(templates=[own(shop.widget(**FINALIZER))]), "-n", shop.namespace
    )

    # Helm could not uninstall the second once the first had taken its kind away.
    shop.guarded("uninstall", "app", expect=3)
    with controller(shop):
        done = shop.sh.helm_crdsafe("uninstall", "app", "shop", "-n", shop.namespace)

    shop.wait_deleted()
    assert done.out.count("uninstalled") == 2


def test_any_resource_policy_spares_a_crd_even_under_a_waiver(helm_shop):
    shop = helm_shop
    shop.helm(
        "install", shop.chart(templates=[shop.crd(metadata={"annotations": {"helm.sh/resource-policy": ""}})])
    )
    cart = shop.create()

    shop.guarded("uninstall", "--allow", f"helm-deletes-crd:{shop.name}")

    assert shop.still_has(cart)


def test_an_object_without_the_releases_marks_is_left_to_helm(shop):
    shop.helm("install", shop.chart(crds=[shop.crd()], templates=[own(shop.widget())]))
    shop.sh.kubectl("label", shop.name, "cart", "app.kubernetes.io/managed-by-", "-n", shop.namespace)

    done = shop.guarded("uninstall", "--verbose")

    assert "back up 1 object" in done.err
    assert "custom resource, and wait" not in done.err


def test_protect_makes_crdsafes_own_keep_the_users(shop):
    shop.guarded("install", shop.chart(templates=[shop.crd(), shop.crd(kind="Gadget")]))
    shop.sh.crdsafe("protect", shop.name, "--yes")

    shop.guarded("uninstall")

    assert "deletionTimestamp" not in shop.live["metadata"]
    wait_for(lambda: shop.sh.crd(f"gadgets.{shop.group}") is None, "the other CRD to go")


def test_a_history_that_is_kept_still_has_the_crd(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    manifest = shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out

    shop.guarded("uninstall", "--keep-history")

    shop.wait_deleted()
    assert shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out == manifest


def test_a_second_try_deletes_the_crds_that_the_first_left(shop):
    shop.helm("install", shop.chart(templates=[shop.crd(), hook(config_map("Not_A_Name"), "post-delete")]))

    shop.guarded("uninstall", expect=1)
    assert "deletionTimestamp" not in shop.live["metadata"]
    shop.guarded("uninstall")

    shop.wait_deleted()
