"""CRDs that a chart has left behind in another group, and those that only look so."""

import pytest

from kubectl_crdsafe.crds.manifests import parse_manifests
from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.charts import KEEP, own, write_chart
from tests.support.corpus import corpus_bytes
from tests.support.releases import follow
from tests.support.shop import Shop
from tests.support.stored import Objects

ROUTE = obj(size=INTEGER, **dict.fromkeys(("host", "path", "port", "scheme", "weight"), STRING))


def pair(group, spec=ROUTE, **options):
    return [crd(group, spec, kind=kind, **options) for kind in ("Widget", "Gadget")]


def role(group):
    rules = [{"apiGroups": [group], "resources": ["*"], "verbs": ["list"]}]
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": {"name": "r"},
        "rules": rules,
    }


def abandoned(shop, *arguments):
    report = shop.sh.crdsafe(
        "status", *(arguments or ("--release", "shop", "-n", shop.namespace)), "-o", "json"
    )
    return {f["crd"]: f for f in report.json()["findings"] if f["rule"] == "crd-abandoned"}


def test_following_status_retires_a_group_and_loses_no_object(own_sh):
    sh, shop = own_sh, Shop(own_sh, "old.io", "default")
    shop.helm("install", shop.chart(crds=pair("old.io")))
    for kind in "Widget", "Gadget":
        Objects(sh.plane, "old.io", kind=kind).apply("cart", {"host": kind})
    sh.helm("install", "app", write_chart(sh.home / "app", templates=[own(widget("old.io", "apps"))]))
    shop.helm("upgrade", shop.chart(crds=pair("new.io")))
    sh.crdsafe("guard", "on", "--yes")

    def next_step(verb, command):
        report = sh.crdsafe("status").out
        assert f"    $ {command}\n" in report, report
        if verb == "guard":
            return sh.run(*command.split(), "--yes")
        return follow(sh, report[report.index(command) :], verb)

    next_step("apply", "kubectl crdsafe apply --release shop -n default")
    alone = abandoned(shop, "widgets.old.io")["widgets.old.io"]
    assert (alone["objectCount"], alone["remedy"]) == (
        2,
        "kubectl crdsafe move widgets.old.io widgets.new.io",
    )
    next_step("move", "kubectl crdsafe move old.io new.io")
    assert "release default/app must stop using old.io" in abandoned(shop)["widgets.old.io"]["message"]
    sh.helm("upgrade", "app", write_chart(sh.home / "app2", templates=[own(widget("new.io", "apps"))]))
    next_step("move", "kubectl crdsafe move old.io new.io --delete-source")
    next_step("guard", "kubectl crdsafe guard allow gadgets.old.io widgets.old.io")
    next_step("delete", "kubectl delete crd gadgets.old.io widgets.old.io")

    sh.crdsafe("status", "--fail-on=warn")
    for kind in "Widget", "Gadget":
        assert Objects(sh.plane, "new.io", kind=kind).get("cart")["spec"] == {"host": kind}


def forgotten(shop, crds):
    """Helm has installed them, and no record says so any more."""
    shop.helm("install", shop.chart(crds=crds))
    shop.helm("uninstall")


def by_marks(shop, new):
    shop.helm("install", shop.chart(templates=[shop.crd(ROUTE, metadata=KEEP)]))
    for _ in range(2):
        shop.helm("upgrade", shop.chart(templates=pair(new, metadata=KEEP)), "--history-max=1")


def by_likeness(shop, new):
    forgotten(shop, pair(shop.group))
    shop.helm("install", shop.chart(crds=pair(new)))


def one_shared_kind(shop, new):
    forgotten(shop, [shop.crd(ROUTE)])
    shop.helm("install", shop.chart(crds=pair(new)))


def applied_by_kubectl(shop, new):
    shop.sh.apply(*pair(shop.group))
    shop.helm("install", shop.chart(crds=pair(new)))


def another_kind_of_one_project(shop, new):
    shop.helm("install", shop.chart(crds=[shop.crd(obj(issuer=STRING, secret=STRING)), *pair(new)]))
    shop.helm("upgrade", shop.chart(crds=pair(new)))


def upgraded(shop, new, *templates):
    shop.helm("install", shop.chart(crds=[*pair(shop.group), *pair(new)]))
    shop.helm("upgrade", shop.chart(crds=pair(new), templates=templates))


def still_watched(shop, new):
    upgraded(shop, new, role(shop.group))


def taken_over_by_argo(shop, new):
    upgraded(shop, new)
    shop.sh.kubectl("annotate", "crd", shop.name, "argocd.argoproj.io/tracking-id=crds:x")


def shipped_by_another_release(shop, new):
    upgraded(shop, new)
    chart = write_chart(shop.sh.home / "other", name="other", crds=pair(shop.group))
    shop.sh.helm("install", "other", chart, "-n", shop.namespace)


FOUND = [by_marks, by_likeness]
SILENT = [one_shared_kind, applied_by_kubectl, another_kind_of_one_project, still_watched]
SILENT += [taken_over_by_argo, shipped_by_another_release]


@pytest.mark.parametrize("scene", [*FOUND, *SILENT])
def test_it_takes_evidence_that_the_release_left_it(shop, scene):
    scene(shop, f"new.{shop.group}")

    assert (shop.name in abandoned(shop)) == (scene in FOUND)


@pytest.mark.parametrize("ships_it", [True, False])
def test_no_deletion_is_offered_while_a_subchart_may_ship_the_crd(own_sh, ships_it):
    sh, shop = own_sh, Shop(own_sh, "old.io", "default")
    upgraded(shop, "new.io")
    chart = write_chart(sh.home / "app", name="app", dependencies=[{"name": "sub", "version": "1.0.0"}])
    write_chart(chart / "charts/sub", name="sub", crds=pair("old.io" if ships_it else "other.io"))
    sh.helm("install", "app", chart)

    for scope in (), ("--release", "shop"):
        report = sh.crdsafe("status", *scope).out
        assert "kubectl delete" not in report
        assert "release default/app may still ship it" in " ".join(report.split())
    assert (shop.name in abandoned(shop, "--chart", chart)) != ships_it


@pytest.mark.long
def test_traefiks_old_group_is_found_without_its_history(own_sh):
    def crds(release):
        return [
            d.manifest for d in parse_manifests(corpus_bytes(f"traefik/{release}.crds").decode(), release)
        ]

    shop = Shop(own_sh, "traefik.io", "default")
    old = [each for each in crds("22.3.0") if each["spec"]["group"] == "traefik.containo.us"]
    forgotten(shop, old)
    shop.helm("install", shop.chart(crds=crds("37.2.0")))

    assert abandoned(shop, "-v").keys() == {each["metadata"]["name"] for each in old} != set()
