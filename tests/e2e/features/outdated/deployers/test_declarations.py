"""The chart, version and values that a HelmRelease or an Application stands for."""

import json

from tests.support.builders import crd
from tests.support.charts import when, write_chart
from tests.support.deployers import (
    by_argo,
    by_flux,
    declare,
    helm_release,
    source_of,
)
from tests.support.outlook import outlook, why_unknown
from tests.support.routes import paste
from tests.support.shop import SMALL, WIDE, WIDER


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
    by_argo(shop, source, status={"sync": {"status": "Synced", "revision": "1.0.0"}})

    entry = outlook(shop)

    assert (entry["deployer"], entry["installed"], entry["safeUpTo"]) == ("argocd", "1.0.0", "1.1.0")
    assert [f["rule"] for f in entry["findings"] if f["severity"] == "block"] == ["field-removed"]


def test_a_chart_in_git_is_named(shop):
    source = {"repoURL": "https://localhost/fleet.git", "path": "charts/shop", "targetRevision": "main"}
    by_argo(shop, source, status={"sourceType": "Helm", "resources": [{"kind": "CustomResourceDefinition"}]})

    entry = outlook(shop)

    assert (entry["verdict"], "a folder in Git" in entry["error"]["message"]) == ("unknown", True)


def test_an_application_is_judged_only_if_its_render_is_what_was_applied(shop, charts):
    specs = {"1.0.0": WIDE, "2.0.0": SMALL}
    for number in specs:
        shop.sh.write(f"sources/shop-{number}/env/prod.yaml", "crds: true")
    charts.fill({n: {"templates": [when(".Values.crds", shop.crd(spec))]} for n, spec in specs.items()})
    listing = {"resources": [{"kind": "CustomResourceDefinition", "name": shop.name}]}
    in_git = ["$values/prod.yaml"]

    by_argo(shop, source_of(charts, valuesObject={"crds": True}))
    assert "may never have been installed" in why_unknown(shop)
    shop.sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    by_argo(shop, source_of(charts, valueFiles=["env/prod.yaml"]), status=listing)
    assert outlook(shop)["verdict"] == "blocked"
    by_argo(shop, source_of(charts), status=listing)
    assert f"lacks {shop.name}" in why_unknown(shop)
    by_argo(shop, source_of(charts, valueFiles=in_git))
    assert "without the values in $values/prod.yaml, lacks every CRD" in why_unknown(shop)
    by_argo(shop, source_of(charts, valueFiles=in_git, valuesObject={"crds": True}))
    assert outlook(shop)["verdict"] == "blocked"
    shop.sh.apply(shop.crd(WIDER))
    assert f"differs from the cluster in {shop.name}" in why_unknown(shop)


def test_an_application_is_current_only_on_evidence_and_replaces_a_leftover_record(shop, charts):
    charts.fill({"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": {"crds": [shop.crd(WIDER)]}})
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0")
    ahead = {"sync": {"status": "OutOfSync", "revision": "2.0.0"}}

    by_argo(shop, source_of(charts, "*"), status=ahead)
    assert "which version of its range" in why_unknown(shop)
    by_argo(shop, source_of(charts, "2.0.0"), status=ahead)
    assert [step["advice"].split()[0] for step in outlook(shop)["steps"]] == ["Sync"]
    shop.sh.apply(shop.crd(WIDER))
    assert outlook(shop)["verdict"] == "current"
    by_argo(shop, source_of(charts, "2.0.0"), status={"operationState": {"phase": "Failed"}})
    assert why_unknown(shop) == "its last sync failed"


def test_a_helmrelease_is_judged_with_what_its_spec_says_now(shop, charts):
    content = {"templates": [when(".Values.crds", shop.crd())]}
    charts.fill({"1.0.0": content})
    helm_release(shop, charts, values={"crds": True})
    assert "nothing shows that it has been installed" in why_unknown(shop)
    by_flux(shop, charts, {"2.0.0": content}, "--set", "crds=true")
    shop.create()

    def patching(kind, path):
        patch = {"target": {"kind": kind}, "patch": json.dumps([{"op": "remove", "path": path}])}
        return {"kustomize": {"patches": [patch]}}

    helm_release(shop, charts, values={"crds": False})
    assert outlook(shop)["verdict"] == "blocked"
    harmless = [patching("Deployment", "/spec/a"), patching("CustomResourceDefinition", "/metadata/labels")]
    helm_release(shop, charts)
    assert outlook(shop)["verdict"] == "blocked"
    helm_release(shop, charts, postRenderers=harmless, valuesFrom=[{"kind": "Secret", "name": "values"}])
    assert outlook(shop)["verdict"] == "safe"
    helm_release(
        shop, charts, postRenderers=[patching("Custom.*", "/spec/versions/0")], values={"crds": True}
    )
    assert "postRenderers" in why_unknown(shop)


def test_crds_that_flux_skips_are_not_dropped_and_a_sources_secrets_are_not_shown(shop, charts):
    by_flux(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": {"crds": [shop.crd(WIDER)]}})
    shop.create()

    for path, verdict in ("", "safe"), ("/gone?token=s3cr3t", "unknown"):
        url = charts.url.replace("//", "//bob:s3cr3t@") + path
        declare(shop, "HelmRepository", {"url": url})
        entry = outlook(shop)
        assert (entry["verdict"], "s3cr3t" in json.dumps(entry)) == (verdict, False)
    helm_release(shop, charts, install={"crds": "Skip"})
    entry = outlook(shop)

    assert (entry["verdict"], entry["findings"], entry["users"]) == ("safe", [], [])


def test_a_version_that_flux_has_packed_again_is_the_published_one(shop, charts):
    charts.fill({"1.0.0": {"crds": [shop.crd(WIDE)]}, "1.1.0": {"crds": [shop.crd(WIDER)]}})
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0")
    shop.helm("upgrade", write_chart(shop.sh.home / "again", "1.1.0+2", crds=[shop.crd(WIDER)]))
    helm_release(shop, charts)

    (step,) = outlook(shop)["steps"]
    paste(shop.sh, step["command"])

    assert (outlook(shop)["verdict"], "weight" in shop.fields) == ("current", True)


def test_a_render_that_fails_for_values_in_git_says_so_unless_no_crd_can_come_of_it(shop, charts):
    needy = '# {{ required "Give a domain." .Values.domain }}'
    charts.fill({"1.0.0": {"templates": [needy]}, "2.0.0": {"templates": [needy, shop.crd()]}})
    by_argo(shop, source_of(charts, valueFiles=["$values/prod.yaml"]))
    report = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop", "-o", "json").json()
    by_argo(shop, source_of(charts, "2.0.0", valueFiles=["$values/prod.yaml"]))

    error = outlook(shop)["error"]

    assert (report["releases"], report["withoutCrds"]) == ([], 1)
    assert error["message"].endswith("without the values in $values/prod.yaml")
    assert "diff --gitops" in error["remedy"]


def test_a_deployers_chart_reads_nothing_from_the_cluster_for_a_move(shop, charts):
    prying = '{{ if lookup "v1" "Namespace" "" "default" }}{{ else }}\n%s\n{{ end }}'
    new = prying % json.dumps(crd(f"new.{shop.group}"))
    by_flux(shop, charts, {"1.0.0": {"templates": [shop.crd()]}, "2.0.0": {"templates": [new]}}, "--set=a=1")
    helm_release(shop, charts, values={"a": 1})
    shop.create()

    (move,) = (command for command in outlook(shop)["commands"] if " move " in command)

    assert "FILE" not in move
