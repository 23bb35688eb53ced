import pytest

from tests.support.builders import crd, version
from tests.support.chart_repository import ChartRepository
from tests.support.charts import when
from tests.support.plane import ControlPlane
from tests.support.reports import check_json
from tests.support.routes import paste, serving
from tests.support.shell import Shell
from tests.support.shop import SMALL, WIDE, WIDER

KINDS = {
    "HelmRelease": ("helm.toolkit.fluxcd.io", "helmreleases"),
    "HelmRepository": ("source.toolkit.fluxcd.io", "helmrepositories"),
    "Application": ("argoproj.io", "applications"),
}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Its own, since the deployers' CRDs have fixed names."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    with ControlPlane() as running:
        stubs = [
            crd(group, kind=kind, versions=[version() | {"schema": anything}])
            for kind, (group, _) in KINDS.items()
        ]
        for stub, (group, plural) in zip(stubs, KINDS.values(), strict=True):
            stub["metadata"] = {
                "name": f"{plural}.{group}",
                "annotations": {"api-approved.kubernetes.io": "unapproved"},
            }
            stub["spec"]["names"]["plural"] = plural
        Shell(running, tmp_path_factory.mktemp("stubs")).apply(*stubs)
        yield running


@pytest.fixture
def charts(shop):
    with ChartRepository(shop.sh) as repository:
        yield repository


def declare(shop, kind, spec, **more):
    metadata = {"name": "shop", "namespace": shop.namespace}
    shop.sh.apply(
        {"apiVersion": f"{KINDS[kind][0]}/v1", "kind": kind, "metadata": metadata, "spec": spec, **more}
    )


def by_flux(shop, charts, history):
    charts.fill(history)
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0")
    declare(shop, "HelmRepository", {"url": charts.url})
    wanted = {"chart": "shop", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "shop"}}
    declare(shop, "HelmRelease", {"chart": {"spec": wanted}})


def by_argo(shop, source, **more):
    destination = {"server": "https://kubernetes.default.svc", "namespace": shop.namespace}
    declare(shop, "Application", {"source": source, "destination": destination}, **more)


def outlook(shop):
    report = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop", "-o", "json").json()
    check_json(report, closed=True)
    (entry,) = report["releases"]
    return entry


def test_a_helmrelease_gives_its_own_source_and_its_crds_are_applied_before_it_moves(shop, charts):
    by_flux(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": {"crds": [shop.crd(WIDER)]}})
    shop.create()
    shop.sh.kubectl("label", "crd", shop.name, "helm.toolkit.fluxcd.io/name=shop")

    entry = outlook(shop)
    paste(shop.sh, entry["commands"][0])

    assert (entry["deployer"], entry["verdict"], entry["newest"]) == ("flux", "safe", "2.0.0")
    assert (
        f".spec.chart.spec.version of HelmRelease {shop.namespace}/shop to 2.0.0"
        in entry["steps"][1]["advice"]
    )
    assert shop.fields == {"size", "colour", "weight"}


def test_a_crd_that_flux_would_delete_is_never_safe(shop, charts):
    by_flux(
        shop,
        charts,
        {"1.0.0": {"templates": [shop.crd()]}, "1.1.0": {"templates": [shop.crd()]}, "2.0.0": {}},
    )
    cart = shop.create()

    entry = outlook(shop)
    paste(shop.sh, entry["commands"][0])
    shop.helm("upgrade", "shop", "--repo", charts.url)

    assert (entry["verdict"], entry["safeUpTo"], shop.still_has(cart)) == ("blocked", "1.1.0", True)


def test_a_deployers_chart_reads_nothing_from_the_cluster(shop, charts):
    prying = '{{ if lookup "v1" "Namespace" "" "default" }}{{ fail "it saw the cluster" }}{{ end }}'
    by_flux(
        shop,
        charts,
        {"1.0.0": {"crds": [shop.crd()]}, "2.0.0": {"crds": [shop.crd()], "templates": [prying]}},
    )

    assert outlook(shop)["verdict"] == "safe"


def test_an_application_is_judged_with_its_own_values_from_the_version_that_it_synced(shop, charts):
    specs = {"1.0.0": WIDE, "1.1.0": WIDER, "2.0.0": SMALL}
    charts.fill({n: {"templates": [when(".Values.crds", shop.crd(spec))]} for n, spec in specs.items()})
    shop.sh.apply(shop.crd(WIDE, metadata={"annotations": {"argocd.argoproj.io/tracking-id": "shop:x"}}))
    shop.create(spec={"colour": "red"})
    helm = {"parameters": [{"name": "crds", "value": "true"}]}
    source = {"repoURL": charts.url, "chart": "shop", "targetRevision": "1.*", "helm": helm}
    by_argo(shop, source, status={"sync": {"revision": "1.0.0"}})

    entry = outlook(shop)

    assert (entry["deployer"], entry["installed"], entry["safeUpTo"]) == ("argocd", "1.0.0", "1.1.0")
    assert [f["rule"] for f in entry["findings"] if f["severity"] == "block"] == ["field-removed"]


def test_an_applications_route_migrates_with_apply(shop, charts):
    crds = serving(shop, "v1"), serving(shop, "v1", "v2"), serving(shop, "v2")
    charts.fill({f"{n}.0.0": {"crds": [each]} for n, each in enumerate(crds, 1)})
    sync = "apply", "--field-manager=argocd-controller", "-f"
    shop.sh.kubectl(*sync, shop.sh.write("crd.json", crds[0]))
    cart = shop.create()
    by_argo(shop, {"repoURL": charts.url, "chart": "shop", "targetRevision": "1.0.0"})

    first, apply, last = outlook(shop)["steps"]
    shop.sh.kubectl(*sync, shop.sh.write("crd.json", crds[1]))
    paste(shop.sh, apply["command"])
    shop.sh.kubectl(*sync, shop.sh.write("crd.json", crds[2]))

    assert ("to 2.0.0" in first["advice"], "to 3.0.0" in last["advice"]) == (True, True)
    assert shop.still_has(cart, "v2")


def test_a_chart_in_git_is_named(shop):
    source = {"repoURL": "https://localhost/fleet.git", "path": "charts/shop", "targetRevision": "main"}
    by_argo(shop, source, status={"sourceType": "Helm", "resources": [{"kind": "CustomResourceDefinition"}]})

    entry = outlook(shop)

    assert (entry["verdict"], "a folder in Git" in entry["error"]["message"]) == ("unknown", True)
