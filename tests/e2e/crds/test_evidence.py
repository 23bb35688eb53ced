import shlex

import pytest

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import own
from tests.support.plane import wait_for
from tests.support.shop import SMALL, WIDE


def may_read_only_crds(shop):
    role = f"crd-reader-{shop.namespace}"
    shop.sh.kubectl("create", "clusterrole", role, "--verb=get", "--resource=customresourcedefinitions")
    shop.sh.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", f"--group={role}")
    return ["--as", "reader", "--as-group", role]


def test_objects_in_every_namespace_count_and_so_do_those_being_deleted(shop):
    shop.sh.apply(shop.crd(WIDE))
    shop.create("plain")
    shop.create("leaving", {"colour": "red"}, finalizers=["example.com/hold"])
    shop.sh.plane.api("DELETE", shop.path("leaving"))

    report = shop.crdsafe("diff", shop.crd(SMALL), flags=["-n", "kube-system"], expect=3)

    hurt = {"namespace": shop.namespace, "name": "leaving", "path": ".spec.colour", "effect": "loses-data"}
    assert report.findings("block")["field-removed"]["objects"] == [hurt]
    assert report.json()["crds"][0]["objectsChecked"] == 2


def test_a_forbidden_list_is_missing_evidence_and_not_zero_objects(shop):
    shop.sh.apply(shop.crd(WIDE))
    flags = may_read_only_crds(shop)

    widened = shop.crdsafe("diff", shop.crd(obj(size=INTEGER, colour=STRING, more=STRING)), flags=flags)
    narrowed = shop.crdsafe("diff", shop.crd(SMALL), flags=flags, expect=3)

    assert widened.json()["unchecked"] == []
    assert f"permission to list {shop.name}" in narrowed.findings("block")["field-removed"]["remedy"]
    assert 'cannot list resource "widgets"' in narrowed.json()["unchecked"][0]["reason"]


def test_who_still_uses_a_version_is_named(shop):
    shop.sh.apply(shop.crd(versions=[version("v1"), version("v1beta1", storage=False)]))
    shop.create()
    shop.sh.helm(
        "install",
        "app",
        shop.chart(templates=[own(shop.widget("old", version="v1beta1"))]),
        "-n",
        shop.namespace,
    )

    report = shop.crdsafe("diff", shop.crd(), expect=3)
    unreadable = shop.crdsafe("diff", shop.crd(), flags=may_read_only_crds(shop))

    assert f"{shop.namespace}/app" in report.findings("block")["release-uses-version"]["message"]
    assert "by helm" in report.findings("warn")["manager-uses-version"]["message"]
    assert "cannot list secrets" in unreadable.findings("warn")["release-uses-version"]["message"]


def test_a_version_that_the_named_release_uses_stays_until_helm_has_run(shop):
    both = shop.crd(versions=[version("v1"), version("v1beta1", storage=False)])
    shop.helm("install", shop.chart(crds=[both], templates=[own(shop.widget(version="v1beta1"))]))
    chart = shop.chart(crds=[shop.crd()], templates=[own(shop.widget())])
    apply = ["apply", chart, "--release", "shop", "-n", shop.namespace, "--yes", "--migrate"]

    assert "version-kept" in shop.sh.crdsafe(*apply).out
    shop.helm("upgrade", chart)
    shop.sh.crdsafe(*apply)

    assert [served["name"] for served in shop.live["spec"]["versions"]] == ["v1"]


@pytest.fixture
def offline(shop):
    def diff(old, new, *objects, expect):
        flags = ["--from", shop.sh.write("old.yaml", old), *(["--objects", "-"] if objects else [])]
        stdin = shop.sh.write("objects.yaml", *objects).read_text()
        return shop.crdsafe(
            "diff", new, flags=flags, stdin=stdin, env={"KUBECONFIG": "/dev/null"}, expect=expect
        )

    return diff


def test_without_a_cluster_manifests_are_the_evidence(shop, offline):
    wide, small = shop.crd(WIDE), shop.crd(SMALL)

    blind = offline(wide, small, expect=3)
    cleared = offline(wide, small, shop.widget(), expect=0)
    hurt = offline(wide, small, shop.widget(), shop.widget("red", {"colour": "red"}), expect=3)

    assert "--objects" in blind.findings("block")["field-removed"]["remedy"]
    assert list(cleared.findings("warn")) == ["field-removed"]
    assert [found["name"] for found in hurt.findings("block")["field-removed"]["objects"]] == ["red"]


def test_a_manifest_that_was_already_wrong_is_named_but_not_blamed_on_the_change(shop, offline):
    wrong = shop.widget(spec={"size": "L", "szie": 1})

    upgraded = offline(shop.crd(SMALL), shop.crd(WIDE), wrong, expect=0)
    unchanged = offline(shop.crd(SMALL), shop.crd(SMALL), wrong, shop.widget(version="v9"), expect=3)

    assert upgraded.findings("warn").keys() == {"manifest-invalid", "unknown-field"}
    assert upgraded.findings()["unknown-field"]["path"] == ".spec.szie"
    assert unchanged.findings("block").keys() == {
        "manifest-invalid",
        "unknown-field",
        "manifest-version-unserved",
    }


def test_manifests_are_checked_along_with_the_clusters_objects(shop):
    shop.sh.apply(shop.crd(WIDE))
    in_git = shop.sh.write("git/cart.yaml", shop.widget(spec={"colour": "red"}))

    report = shop.crdsafe("diff", shop.crd(SMALL), flags=["--objects", in_git.parent], expect=3)

    assert report.findings("block")["field-removed"]["objects"][0]["origin"] == str(in_git)


def test_a_format_that_this_server_ignores_is_no_alarm(shop):
    shop.sh.apply(shop.crd(WIDE))
    spec = {"size": 2**31, "colour": "Not A Name"}
    shop.create(spec=spec)
    formatted = obj(size={**INTEGER, "format": "int32"}, colour={**STRING, "format": "k8s-short-name"})

    shop.crdsafe("apply", shop.crd(formatted))

    assert shop.create("again", spec)["spec"] == spec


def test_what_a_new_preferred_version_lacks_blocks_and_comes_back_after_a_waiver(shop):
    shop.sh.apply(shop.crd(WIDE))
    spec = shop.create(spec={"size": 1, "colour": "red"})["spec"]
    incoming = shop.crd(versions=[version("v1", WIDE), version("v2", SMALL, storage=False)])

    blocked = shop.crdsafe("apply", incoming, expect=3).findings("block")["field-removed"]
    waived = shop.crdsafe("apply", incoming, flags=["--allow", "field-removed", "--backup=needed"])
    wait_for(lambda: shop.sh.plane.api("GET", f"/apis/{shop.group}")["versions"][1:], "v2 to be discovered")
    fresh = f"--cache-dir={shop.sh.home / 'fresh'}"
    shop.sh.kubectl("label", shop.name, "cart", "team=x", "-n", shop.namespace, fresh)
    erased = shop.get()["spec"]
    shop.sh.crdsafe(*shlex.split(waived.json()["backups"][0]["undo"])[2:], "--yes")

    assert (blocked["version"], blocked["objectCount"], erased) == ("v2", 1, {"size": 1})
    assert shop.get()["spec"] == spec
