"""The damage that plain Helm leaves, and the commands that `status` prints for it."""

import json

import pytest

from tests.support.binaries import HELM_VERSIONS
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.chart_repository import ChartRepository
from tests.support.charts import config_map, own, write_chart
from tests.support.plane import CRDS, wait_for
from tests.support.releases import (
    edit_record,
    follow,
    install_sound_releases,
    serving,
    wait_unserved,
    write_record,
)
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE, WIDER, Shop, on_both_helms
from tests.support.stored import Objects
from tests.support.stuck import CLEANUP, access, deploy, may


@pytest.fixture
def helm3(plane, tmp_path, group, namespace):
    """Helm 4 applies server-side, and so refuses the values that Helm 3 lets the server prune."""
    return Shop(Shell(plane, tmp_path / "helm3", HELM_VERSIONS[0]), group, namespace)


def audit(shop, *flags, expect=3):
    release = ("--release", "shop", "-n", shop.namespace)
    return shop.sh.crdsafe("status", *release, "--fail-on=warn", "-o", "json", *flags, expect=expect)


def found(report):
    return [(f["rule"], f["crd"].partition(".")[0]) for f in report.json()["findings"]]


def fix(shop, report, verb):
    return follow(shop.sh, report.json()["findings"][0]["remedy"], verb)


def test_one_apply_fixes_stale_and_missing_crds_and_what_they_pruned(helm3):
    shop = helm3

    def with_ports(**more):
        return shop.crd(obj(size=INTEGER, ports={"type": "array", "items": obj(name=STRING, **more)}, **more))

    spec = {"size": 1, "colour": "red", "ports": [{"name": "web", "colour": "blue"}]}
    shop.helm("install", shop.chart(crds=[with_ports()]))
    crds = [with_ports(colour=STRING), shop.crd(kind="Gadget")]
    shop.helm("upgrade", shop.chart(crds=crds, templates=[own(shop.widget(spec={**spec, "typo": 1}))]))

    report = audit(shop)
    assert found(report) == [("stale-crd", "widgets"), ("stale-crd", "gadgets"), ("values-pruned", "widgets")]
    assert "blue" not in report.out
    text = shop.sh.helm_crdsafe("status", "--release", "shop", "-n", shop.namespace).out
    assert (text.splitlines()[2], text.splitlines()[-1]) == (
        f"stale-crd  {shop.name}, gadgets.{shop.group} of release {shop.namespace}/shop",
        "1 CRD, 1 at risk, 1 missing.",
    )
    shop.sh.crdsafe("diff", "--release", "shop", "-n", shop.namespace, "--detailed-exitcode", expect=2)
    audit(shop, "--allow=stale-crd", "--allow=values-pruned", expect=0)

    follow(shop.sh, text, "apply")

    audit(shop, expect=0)
    assert shop.get()["spec"] == spec


def test_values_are_still_found_once_the_crd_is_fixed_by_other_means(helm3):
    shop, spec = helm3, {"size": 1, "colour": "red"}
    shop.sh.apply(shop.crd(SMALL))
    shop.helm("install", shop.chart(templates=[own(shop.widget(spec=spec))]))
    audit(shop, expect=0)
    shop.sh.apply(shop.crd(WIDE))

    fix(shop, audit(shop), "apply")

    assert shop.get()["spec"] == spec


def test_a_value_that_someone_removed_stays_removed(shop, widgets):
    shop.sh.apply(shop.crd(WIDE))
    for verb, size in ("install", 1), ("upgrade", 2):
        shop.helm(verb, shop.chart(templates=[own(shop.widget(spec={"size": size, "colour": "red"}))]))
    widgets.patch("cart", {"spec": {"colour": None}})
    shop.sh.apply(shop.crd(WIDER))

    audit(shop, expect=0)
    shop.sh.crdsafe("apply", "--release", "shop", "-n", shop.namespace, "--yes")

    assert shop.get()["spec"] == {"size": 2}


def test_helms_own_edits_do_not_hide_what_was_pruned(helm3):
    shop = helm3
    shop.sh.apply(shop.crd(SMALL))
    for verb, size in ("install", 1), ("upgrade", 2):
        shop.helm(verb, shop.chart(templates=[own(shop.widget(spec={"size": size, "colour": "red"}))]))
    shop.sh.apply(shop.crd(WIDE))

    fix(shop, audit(shop), "apply")

    assert shop.get()["spec"] == {"size": 2, "colour": "red"}


def test_catching_up_has_the_usual_checks(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    Objects(shop.sh.plane, shop.group, shop.namespace).apply("cart", {"colour": "red"})
    shop.helm("upgrade", shop.chart(crds=[shop.crd(SMALL)]))
    assert found(audit(shop)) == [("stale-crd", "widgets")]

    blocked = shop.sh.crdsafe(
        "apply", "--release", "shop", "-n", shop.namespace, "--yes", "-o", "json", expect=3
    )

    assert (list(blocked.findings("block")), shop.fields) == (["field-removed"], {"size", "colour"})


def test_a_newer_or_foreign_copy_is_neither_stale_nor_replaced(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE), shop.crd(WIDE, kind="Gadget")]))
    shop.sh.apply(
        shop.crd(WIDER), shop.crd(SMALL, kind="Gadget", metadata={"labels": {"olm.managed": "true"}})
    )

    audit(shop, expect=0)
    report = shop.sh.crdsafe("apply", "--release", "shop", "-n", shop.namespace, "--yes", "-o", "json").json()

    assert (report["verdict"], {entry["action"] for entry in report["crds"]}) == ("unchanged", {"skip"})


def test_a_crd_that_flux_created_for_this_release_is_not_foreign(shop):
    origin = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": "flux-system"}
    shop.sh.apply(shop.crd(SMALL, metadata={"labels": origin}))
    shop.helm(
        "install", shop.chart(crds=[shop.crd(WIDE)], templates=[config_map(labels=origin)]), "--skip-crds"
    )

    fix(shop, audit(shop), "apply")

    assert shop.fields == {"size", "colour"}


def test_a_subcharts_crds_come_from_a_repository_or_from_the_chart_flag(shop):
    def chart(spec):
        parent = shop.chart(dependencies=[{"name": "sub", "version": "1.0.0"}])
        write_chart(parent / "charts" / "sub", name="sub", crds=[shop.crd(spec)])
        return parent

    old, new = chart(SMALL), chart(WIDE)
    shop.helm("install", old)
    shop.helm("upgrade", new)

    [gap] = audit(shop, expect=0).json()["unchecked"]
    assert "--chart" in gap["reason"]
    assert "is not the installed chart" in audit(shop, "--chart", old, expect=1).err
    assert f"--chart={new}" in audit(shop, "--chart", new).findings()["stale-crd"]["remedy"]
    with ChartRepository(shop.sh) as repository:
        repository.publish(old, new)
        fix(shop, audit(shop), "apply")
        assert audit(shop, expect=0).json()["unchecked"] == []
    assert shop.fields == {"size", "colour"}


def test_all_releases_are_fixed_at_once_and_a_damaged_record_stops_nothing(own_sh):
    sh = own_sh
    first, second, empty, huge = (Shop(sh, f"{name}.example.com", name) for name in "abcd")
    for shop in first, second, empty, huge:
        templates = [crd("b.example.com")] if shop is second else []
        chart = write_chart(
            sh.home / shop.namespace, crds=[] if templates else [shop.crd()], templates=templates
        )
        shop.helm("install", chart, "--create-namespace")
    for shop in first, second:
        sh.kubectl("delete", "crd", shop.name)
    write_record(empty, 1, b"{}")
    write_record(huge, 1, bytes(130 << 20))

    report = sh.crdsafe("status", "-o", "json").json()
    assert [(f["rule"], f["release"]) for f in report["findings"]] == [
        ("stale-crd", "a/shop"),
        ("stale-crd", "b/shop"),
    ]
    assert [gap["reason"] for gap in report["unchecked"]] == [
        "revision 1 of release c/shop is missing or damaged",
        "revision 1 of release d/shop unpacks to over 128 MiB",
    ]
    sh.crdsafe("apply", "--all-releases", "--yes")

    assert first.live
    assert second.annotations["meta.helm.sh/release-namespace"] == "b"


def test_remedies_name_the_namespace_of_the_record(shop):
    shop.sh.apply(serving(shop, v1beta1=True))
    gadgets = shop.crd(kind="Gadget")
    shop.helm(
        "install",
        shop.chart(crds=[shop.crd(kind="Tool")], templates=[gadgets, own(shop.widget(version="v1beta1"))]),
    )
    shop.sh.apply(serving(shop, v1beta1=False))
    shop.sh.plane.api("DELETE", f"{CRDS}/tools.{shop.group}")
    wait_unserved(shop, "v1beta1")
    # As Flux keeps a release whose targetNamespace is another.
    edit_record(
        shop, 1, lambda r: r.update(namespace="default", info=r["info"] | {"status": "pending-upgrade"})
    )

    report = shop.sh.crdsafe("status", "--release", "shop", "-n", "default", "-o", "json")

    rules = ["stale-crd", "release-wedged", "release-unfinished", "upgrade-deletes", "uninstall-deletes"]
    assert list(report.findings()) == rules
    assert all(f"shop -n {shop.namespace}" in finding["remedy"] for finding in report.findings().values())
    for rule, verb in (
        ("release-unfinished", "repair"),
        ("stale-crd", "apply"),
        ("uninstall-deletes", "protect"),
    ):
        follow(shop.sh, report.findings()[rule]["remedy"], verb)
    audit(shop, expect=0)


@pytest.mark.parametrize("then", ["uninstall", "upgrade"])
@on_both_helms
def test_protecting_a_release_outlasts_plain_helm(helm_shop, then):
    shop, chart = helm_shop, helm_shop.chart(templates=[helm_shop.crd()])
    shop.helm("install", chart)

    fix(shop, audit(shop), "protect")

    audit(shop, expect=0)
    if then == "upgrade":
        shop.helm("upgrade", chart)
        shop.helm("upgrade", shop.chart())
    else:
        shop.helm("uninstall")
    assert "deletionTimestamp" not in shop.live["metadata"]


def test_the_guard_covers_deletions_and_a_refused_uninstall_has_a_way_out(own_sh):
    shop = Shop(own_sh, "example.com", "default")
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    own_sh.crdsafe("guard", "on", "--yes")
    assert audit(shop, expect=0).json()["guard"] == "on"
    shop.helm("uninstall", expect=1)

    fix(shop, audit(shop), "uninstall")

    assert (shop.helm("status", expect=None).code, bool(shop.live)) == (1, True)


def test_a_finalizer_without_a_controller_shows_before_anything_is_deleted(shop, widgets):
    shop.sh.apply(shop.crd())
    widgets.apply("cart", finalizers=[CLEANUP])
    status = ("status", shop.name, "-o", "json")

    assert shop.sh.crdsafe(*status).findings()["controller-absent"]["objects"][0]["name"] == "cart"

    account = f"{shop.namespace}/operator"
    shop.sh.apply(*access(shop.group, account, [may("update", shop.group, "widgets")]))
    deploy(shop.sh, account)
    assert shop.sh.crdsafe(*status).findings() == {}
    widgets.patch("cart", {"metadata": {"finalizers": None}})


def test_invalid_objects_are_found_on_request_and_a_kind_that_cannot_be_listed_always(shop, widgets):
    shop.sh.apply(shop.crd())
    widgets.apply("big", {"size": 4711})
    widgets.apply("small")
    bounded = obj(size={**INTEGER, "maximum": 9})
    shop.sh.apply(shop.crd(bounded))
    status = ("status", shop.name, "-o", "json")

    assert shop.sh.crdsafe(*status).findings() == {}
    invalid = shop.sh.crdsafe(*status, "--check-objects").findings()["object-invalid"]
    assert ([each["name"] for each in invalid["objects"]], "4711" in json.dumps(invalid)) == (["big"], False)

    shop.sh.apply(shop.crd(versions=[version(spec=bounded, served=False)]))
    follow(shop.sh, shop.sh.crdsafe(*status).findings()["unlistable"]["remedy"], "patch")
    wait_for(lambda: shop.get("big"), "the kind to be served again")


@pytest.mark.long
def test_forty_sound_releases_and_three_hundred_crds_give_no_risk_on_one_screen(own_sh):
    install_sound_releases(own_sh)

    lines = own_sh.crdsafe("status", "--fail-on", "warn").out.splitlines()

    assert (len(lines) < 10, lines[-1]) == (True, "300 CRDs, none at risk.")
    assert len(own_sh.crdsafe("status", "-o", "json").json()["crds"]) == 300
