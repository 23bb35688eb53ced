"""A CRD or a controller passes from one release to another, or goes before those that need it."""

import json

from tests.support.builders import INTEGER, obj, version
from tests.support.charts import config_map, hook, own, write_chart
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.releases import follow
from tests.support.shop import WIDE, on_both_helms
from tests.support.stuck import CLEANUP, access, deploy, manifest, may


@on_both_helms
def test_a_crd_is_adopted_once_its_release_no_longer_holds_it(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    cart = shop.create()
    crds = write_chart(shop.sh.home / "crds", name="shop-crds", templates=[shop.crd(WIDE)])
    adopt = ("install", "shop-crds", crds, "-n", shop.namespace)
    assert "foreign-owner" in shop.sh.helm_crdsafe(*adopt, expect=3).err
    shop.guarded("upgrade", shop.chart())

    shop.sh.helm_crdsafe(*adopt)
    shop.helm("uninstall")

    assert shop.still_has(cart)
    assert (shop.annotations["meta.helm.sh/release-name"], shop.fields) == ("shop-crds", {"size", "colour"})


def test_crds_takes_a_chart(shop):
    app = shop.chart(templates=[own(shop.widget())])
    assert "that chart has no CRD" in shop.guarded("install", app, "--crds", app, expect=1).err

    crds = write_chart(shop.sh.home / "crds", name="shop-crds", templates=[shop.crd()])
    shop.guarded("install", app, "--crds", "crds")

    assert shop.get()
    shop.sh.crdsafe("diff", app, "--crds", crds, "--detailed-exitcode")


@on_both_helms
def test_a_templated_crd_gains_a_webhook_that_only_the_new_controller_serves(helm_shop):
    shop, plane, rename = helm_shop, helm_shop.sh.plane, renaming({"v1": "size", "v2": "replicas"})
    shop.guarded("install", shop.chart(templates=[shop.crd(), own(shop.widget("own"))]))
    cart, works = shop.create(), []

    def convert(*arguments):
        assert plane.request("GET", f"/api/v1/namespaces/{shop.namespace}/configmaps/new").status == 200
        if not works:
            raise ValueError("not ready")
        rename(*arguments)

    with ConversionWebhook(convert) as webhook:
        versions = [version(storage=False), version("v2", obj(replicas=INTEGER))]
        # Trailing newlines make the CA differ between renders, as a generated one does.
        fresh = (
            f'{{{{ print {json.dumps(webhook.ca_pem.decode())} (repeat (randInt 1 20000) "\\n") | b64enc }}}}'
        )
        template = json.dumps(shop.crd(versions=versions, conversion=webhook.conversion), indent=1)
        template = template.replace(webhook.client_config["caBundle"], fresh)
        chart = shop.chart(templates=[template, own(shop.widget("own")), config_map("new")])

        assert (
            "not ready"
            in shop.guarded(
                "upgrade", chart, "--timeout=1s", expect=1, env={"CRDSAFE_SHOW_WEBHOOK_WORDS": "1"}
            ).err
        )
        assert shop.live["spec"]["conversion"] == {"strategy": "None"}
        works.append(True)
        shop.guarded("upgrade", chart)

        assert shop.still_has(cart, "v2")
        assert shop.get("cart", "v2")["spec"] == {"replicas": 1}
        assert webhook.url in shop.sh.helm("get", "manifest", "shop", "-n", shop.namespace).out
        shop.helm("upgrade", chart)
        plane.api("DELETE", shop.path())


def install_crew(shop):
    chart = write_chart(shop.sh.home / "crew", templates=[own(shop.widget("night", finalizers=[CLEANUP]))])
    shop.sh.wait_established(shop.name)
    shop.sh.helm("install", "crew", chart, "-n", shop.namespace)


def test_the_release_that_ships_a_crd_waits_for_those_whose_objects_have_finalizers(shop):
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    install_crew(shop)

    blocked = shop.guarded("uninstall", expect=3).err
    assert f"--allow controller-removed:{shop.name}" in blocked
    shop.guarded("uninstall", "--allow", f"controller-removed:{shop.name}")

    stuck = shop.sh.helm_crdsafe("uninstall", "crew", "-n", shop.namespace, "--timeout=1s", expect=1).err
    assert "still installed" not in stuck
    shop.sh.crdsafe("unstick", "--release", "crew", "-n", shop.namespace, "--yes", "--min-age=0")


def test_the_release_with_the_workload_is_the_controller_and_not_the_one_with_the_crd(shop):
    sh, account = shop.sh, f"{shop.namespace}/operator"
    sh.helm("install", "crds", write_chart(sh.home / "crds", crds=[shop.crd()]), "-n", shop.namespace)
    deploy(sh, account)
    live = sh.plane.api("GET", f"/apis/apps/v1/namespaces/{shop.namespace}/deployments/operator")
    workload = manifest("apps/v1", "Deployment", "operator", spec=live["spec"])
    roles = access(shop.group, account, [may("update", shop.group, "widgets")])
    shop.helm("install", shop.chart(templates=[workload, *roles]), "--take-ownership")
    install_crew(shop)

    sh.helm_crdsafe("uninstall", "crds", "-n", shop.namespace, "--fail-on=warn")
    blocked = shop.guarded("uninstall", expect=3).err
    assert f"Deployment {account}, goes with release" in blocked

    sh.kubectl(
        "patch",
        shop.name,
        "night",
        "-n",
        shop.namespace,
        "--type=merge",
        '-p={"metadata":{"finalizers":null}}',
    )
    follow(sh, blocked, "uninstall")
    shop.guarded("uninstall")


def test_an_uninstall_says_what_it_leaves_terminating(shop):
    shop.helm(
        "install",
        shop.chart(
            templates=[config_map("held", finalizers=[CLEANUP]), hook(config_map("bye"), "post-delete")]
        ),
    )

    said = shop.guarded("uninstall", "--timeout=5s").err

    assert f"Still terminating: configmap/held in {shop.namespace} (held by {CLEANUP})" in said
    assert f"unstick --release shop -n {shop.namespace}" in said
    shop.sh.crdsafe(
        "unstick", "--release", "shop", "-n", shop.namespace, "--yes", "--min-age=0", f"--finalizer={CLEANUP}"
    )
