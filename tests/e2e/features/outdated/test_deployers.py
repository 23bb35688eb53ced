import json
import re

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj, version, widget
from tests.support.chart_repository import ChartRepository
from tests.support.charts import KEEP, config_map, hook, own, when, write_chart
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.plane import ControlPlane
from tests.support.reports import check_json
from tests.support.routes import HOOK_SERVICE, by_hook_service, paste, serving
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


def by_flux(shop, charts, history, *flags):
    charts.fill(history)
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0", *flags)
    helm_release(shop, charts)


def helm_release(shop, charts, **more):
    declare(shop, "HelmRepository", {"url": charts.url})
    wanted = {"chart": "shop", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "shop"}}
    declare(shop, "HelmRelease", {"chart": {"spec": wanted}, **more})


def by_argo(shop, source, server="https://kubernetes.default.svc", **more):
    destination = {"server": server, "namespace": shop.namespace}
    declare(shop, "Application", {"source": source, "destination": destination}, **more)


def outlook(shop, *flags):
    report = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop", "-o", "json", *flags).json()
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
    by_argo(shop, source, status={"sync": {"status": "Synced", "revision": "1.0.0"}})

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


def source_of(charts, revision="1.0.0", **helm):
    return {"repoURL": charts.url, "chart": "shop", "targetRevision": revision, "helm": helm}


def why_unknown(shop):
    entry = outlook(shop)
    assert (entry["verdict"], entry["steps"]) == ("unknown", [])
    return entry["error"]["message"]


def test_a_hook_crd_with_objects_blocks_an_application(shop, charts):
    marked = shop.crd(metadata={"annotations": {"argocd.argoproj.io/hook": "PreSync"}})
    crds = shop.crd(), marked, hook(shop.crd(), "pre-install,pre-upgrade")
    charts.fill({f"{n}.0.0": {"templates": [each]} for n, each in enumerate(crds, 1)})
    shop.sh.apply(shop.crd())
    by_argo(shop, source_of(charts))
    assert outlook(shop)["verdict"] == "safe"
    shop.create()

    # Argo CD does not list a hook among its resources.
    for revision, status in ("1.0.0", {}), ("3.0.0", {"resources": [{"kind": "ConfigMap", "name": "a"}]}):
        by_argo(shop, source_of(charts, revision), status=status)
        entry = outlook(shop)

        assert (entry["verdict"], entry["safeUpTo"], entry["steps"]) == ("blocked", revision, [])
        assert [f["rule"] for f in entry["findings"] if f["severity"] == "block"] == ["crd-recreated"]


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


def test_an_applications_apply_is_printed_with_what_gives_the_same_crds(shop, charts):
    owner = {"annotations": {"owner": "{{ .Values.owner | default .Release.Name }}"}}
    history = {"1.0.0": ["v1", "v2"], "2.0.0": ["v2"]}
    charts.fill({n: {"templates": [serving(shop, *v, metadata=owner)]} for n, v in history.items()})
    shop.sh.apply(serving(shop, "v1"))
    cart = shop.create()
    shop.sh.apply(serving(shop, "v1", "v2"))

    by_argo(shop, source_of(charts, valuesObject={"replicas": 2}))
    (command,) = outlook(shop)["commands"]
    by_argo(shop, source_of(charts, valuesObject={"owner": "us"}))
    entry = outlook(shop)
    paste(shop.sh, entry["steps"][0]["advice"], FILE=shop.sh.write("values.yaml", "owner: us"))

    assert (command.endswith(f"--migrate --release shop -n {shop.namespace}"), entry["commands"]) == (
        True,
        [],
    )
    live = shop.sh.kubectl("get", "crd", shop.name, "-o", "json").json()
    assert (live["metadata"]["annotations"]["owner"], shop.still_has(cart, "v2")) == ("us", True)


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


def test_crds_that_flux_has_left_behind_are_brought_up_by_apply(shop, charts):
    by_flux(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "1.1.0": {"crds": [shop.crd(WIDER)]}})
    shop.sh.kubectl("label", "crd", shop.name, "helm.toolkit.fluxcd.io/name=shop")
    shop.helm("upgrade", "shop", "--repo", charts.url)

    (step,) = outlook(shop)["steps"]
    paste(shop.sh, step["command"])

    assert (outlook(shop)["verdict"], "weight" in shop.fields) == ("current", True)


@pytest.mark.parametrize(
    "condition",
    [".Release.IsInstall", 'not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "NAME")'],
)
def test_a_crd_that_only_an_install_renders_is_kept_before_flux_upgrades(shop, charts, condition):
    content = {"templates": [when(condition.replace("NAME", shop.name), shop.crd())]}
    by_flux(shop, charts, {"1.0.0": content, "2.0.0": content})
    cart = shop.create()

    entry = outlook(shop)
    paste(shop.sh, entry["commands"][0])
    kept = outlook(shop)
    shop.helm("upgrade", "shop", "--repo", charts.url)

    assert (entry["verdict"], kept["verdict"], shop.still_has(cart)) == ("blocked", "safe", True)


def test_a_loss_that_a_sync_would_cause_goes_through_apply(shop, charts):
    charts.fill({"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(SMALL)]}})
    shop.sh.apply(shop.crd(WIDE))
    shop.create(spec={"colour": "red"})
    by_argo(shop, source_of(charts), "https://kubernetes.default.svc:443")

    apply, pin = outlook(shop)["steps"]
    table = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out
    done = paste(shop.sh, apply["command"])

    assert ("--allow field-removed" in apply["command"], "to 2.0.0" in pin["advice"]) == (True, True)
    assert (shop.fields, "restore" in done.out) == ({"size"}, True)
    assert table.splitlines()[3].split()[1:4] == ["1.0.0", "2.0.0", "-"]


def test_a_webhook_that_its_controller_has_pointed_elsewhere_is_not_stale(shop, charts):
    def calling(namespace):
        config = {"clientConfig": {"service": {"namespace": namespace, "name": "converter"}}}
        return {"strategy": "Webhook", "webhook": config | {"conversionReviewVersions": ["v1"]}}

    charts.fill({"1.0.0": {"templates": [shop.crd(conversion=calling("system"))]}})
    shop.sh.apply(shop.crd(conversion=calling("system")))
    patch = json.dumps({"spec": {"conversion": calling(shop.namespace)}})
    shop.sh.kubectl("patch", "crd", shop.name, "--type=merge", "--field-manager=operator", "-p", patch)

    for files in [], ["$values/prod.yaml"]:
        by_argo(shop, source_of(charts, valueFiles=files))
        assert outlook(shop)["verdict"] == "current"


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


def follow_as_flux(shop, charts, steps):
    for step in steps:
        if step["command"]:
            paste(shop.sh, step["command"])
        elif found := re.search(r" to (\d\S+), and", step["advice"]):
            number = found[1]
            flags = "--take-ownership", "--server-side=false"
            shop.helm("upgrade", "shop", "--repo", charts.url, "--version", number, *flags)


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_a_crd_that_a_stop_exposes_is_kept_before_flux_drops_it(shop, charts, place):
    first = {"templates": [serving(shop, "v1")]}
    first.setdefault(place, []).append(shop.crd(kind="Gadget", metadata=KEEP if place == "templates" else {}))
    last = shop.crd(versions=[version(served=False, storage=False), version("v2")])
    between = [serving(shop, "v1", "v2"), shop.crd(kind="Gadget")]
    history = {"1.0.0": first, "2.0.0": {"templates": between}, "3.0.0": {"templates": [last]}}
    by_flux(shop, charts, history, "--server-side=false")
    shop.create()
    shop.sh.apply(shop.widget("spare", kind="Gadget"))

    follow_as_flux(shop, charts, outlook(shop)["steps"])

    assert not shop.sh.crd(f"gadgets.{shop.group}")["metadata"].get("deletionTimestamp")
    assert "spare" in shop.sh.kubectl("get", f"gadgets.{shop.group}", "-n", shop.namespace).out


def test_a_stop_that_only_a_converter_can_foretell_is_checked_before_flux_takes_it(shop, charts):
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        both = [version("v1", WIDE, storage=False), version("v2", obj(replicas=INTEGER, colour=STRING))]
        crds = (
            shop.crd(WIDE),
            shop.crd(versions=both, conversion=webhook.conversion),
            shop.crd(versions=[version("v2", obj(replicas=INTEGER))]),
        )
        history = {f"{n}.0.0": {"templates": [each]} for n, each in enumerate(crds, 1)}
        by_flux(shop, charts, history, "--server-side=false")
        shop.create(spec={"size": 7, "colour": "red"})
        entry = outlook(shop)

        with pytest.raises(AssertionError, match=r"(?s)exited 3.*field-removed"):
            follow_as_flux(shop, charts, entry["steps"])

        assert "once a converter" in entry["unchecked"][-1]["reason"]
        assert shop.get(version="v2")["spec"] == {"replicas": 7, "colour": "red"}


def test_a_newer_crd_is_at_stake_only_where_the_deployer_writes_over_it(shop, charts):
    def marked(spec, number):
        return shop.crd(spec, metadata={"annotations": {"gateway.networking.k8s.io/bundle-version": number}})

    by_flux(shop, charts, {f"{n}.0.0": {"crds": [marked(SMALL, f"v1.{n}.0")]} for n in (1, 2)})
    shop.sh.apply(marked(WIDE, "v1.3.0"))
    shop.create(spec={"colour": "red"})

    verdicts = [outlook(shop)["verdict"]]
    helm_release(shop, charts, upgrade={"crds": "CreateReplace"})
    verdicts.append(outlook(shop)["verdict"])
    shop.sh.kubectl("delete", "helmrelease", "shop", "-n", shop.namespace)
    by_argo(shop, source_of(charts))

    assert [*verdicts, outlook(shop)["verdict"]] == ["safe", "blocked", "blocked"]


def test_a_release_whose_next_sync_would_take_a_crd_back_is_not_current(shop, charts):
    def marked(spec, number):
        return shop.crd(spec, metadata={"annotations": {"gateway.networking.k8s.io/bundle-version": number}})

    charts.fill({"1.0.0": {"crds": [marked(SMALL, "v1.1.0")]}})
    shop.sh.apply(marked(WIDE, "v1.3.0"))
    by_argo(shop, source_of(charts))
    assert outlook(shop)["verdict"] == "current"

    shop.create(spec={"colour": "red"})

    assert "would put an older CRD over" in why_unknown(shop)


def test_flux_gets_an_apply_for_a_new_crd_and_none_for_that_of_another_release(shop, charts):
    charts.fill({"1.0.0": {"templates": [shop.crd(WIDER)]}}, name="shop-crd")
    shop.sh.helm("install", "shop-crd", "shop-crd", "--repo", charts.url, "-n", shop.namespace)
    history = {
        "1.0.0": {"crds": [shop.crd(SMALL)]},
        "2.0.0": {"crds": [shop.crd(WIDE), shop.crd(kind="Gadget")]},
    }
    by_flux(shop, charts, history, "--skip-crds")

    paste(shop.sh, *outlook(shop)["commands"])

    assert ("weight" in shop.fields, bool(shop.sh.crd(f"gadgets.{shop.group}"))) == (True, True)


def test_a_deployer_that_undoes_drift_is_paused_for_an_apply(shop, charts):
    by_flux(
        shop, charts, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(SMALL)]}}
    )
    shop.create(spec={"colour": "red"})
    helm_release(shop, charts, driftDetection={"mode": "enabled"})
    pause, apply, pin = outlook(shop)["steps"]
    assert (pause["advice"].split()[0], bool(apply["command"]), "resume it" in pin["advice"]) == (
        "Suspend",
        True,
        True,
    )
    shop.sh.kubectl("delete", "helmrelease", "shop", "-n", shop.namespace)
    spec = {"source": source_of(charts), "destination": {"name": "in-cluster", "namespace": shop.namespace}}
    declare(shop, "Application", spec | {"syncPolicy": {"automated": {"selfHeal": True}}})

    assert outlook(shop)["steps"][0]["advice"].startswith("Switch off the automated sync")


def test_a_version_that_flux_has_tried_and_rolled_back_is_not_safe(shop, charts):
    by_flux(shop, charts, {number: {"templates": [shop.crd()]} for number in ("1.0.0", "2.0.0")})
    status = {"lastAttemptedRevision": "2.0.0", "conditions": [{"type": "Released", "status": "False"}]}
    patch = json.dumps({"status": status})
    shop.sh.kubectl("patch", "helmrelease", "shop", "-n", shop.namespace, "--type=merge", "-p", patch)

    assert why_unknown(shop) == "its upgrade to 2.0.0 failed"


def test_a_skipped_crd_that_lacks_the_charts_version_blocks_flux(shop, charts):
    by_flux(
        shop, charts, {"1.0.0": {"crds": [serving(shop, "v1")]}, "2.0.0": {"crds": [serving(shop, "v2")]}}
    )
    helm_release(shop, charts, install={"crds": "Skip"})

    entry = outlook(shop)

    assert (entry["verdict"], [found["rule"] for found in entry["findings"]]) == ("blocked", ["stale-crd"])


def test_a_route_is_not_followed_behind_the_back_of_flux(shop, charts):
    labels = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": shop.namespace}
    history = {"1.0.0": ["v1"], "2.0.0": ["v1", "v2"], "3.0.0": ["v2"]}
    marked = config_map(labels=labels)
    charts.fill({n: {"crds": [serving(shop, *names)], "templates": [marked]} for n, names in history.items()})
    shop.helm("install", "shop", "--repo", charts.url, "--version", "1.0.0")
    shop.create()
    charts.add()
    assert "is not on this cluster" in outlook(shop)["unchecked"][-1]["reason"]
    helm_release(shop, charts)

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", expect=3)
    assert ("Suspend HelmRelease" in halted.err, len(shop.live["spec"]["versions"])) == (True, 1)
    helm_release(shop, charts, suspend=True)
    shop.guarded("upgrade", "local/shop", "--follow-route")

    assert shop.live["status"]["storedVersions"] == ["v2"]


def test_a_migration_is_not_run_behind_the_back_of_flux(shop, charts):
    labels = {"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": shop.namespace}
    history = {"1.0.0": ["v2", "v1"], "2.0.0": ["v2"]}
    marked = config_map(labels=labels)
    by_flux(shop, charts, {n: {"templates": [serving(shop, *names), marked]} for n, names in history.items()})
    charts.add()
    shop.create()

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", "--migrate", expect=3)

    assert ("Suspend HelmRelease" in halted.err, shop.live["status"]["storedVersions"]) == (True, ["v1"])


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_a_rewrite_of_the_policy_is_run_before_flux_upgrades(shop, charts, place):
    renamed = shop.crd(obj(size=INTEGER, color=STRING))
    by_flux(shop, charts, {"1.0.0": {place: [shop.crd(WIDE)]}, "2.0.0": {place: [renamed]}})
    shop.create(spec={"size": 1, "colour": "red"})
    rewrite = {"crd": shop.name, "jq": ".spec.color = .spec.colour | del(.spec.colour)"}

    entry = outlook(shop, "--policy", shop.sh.write("policy.json", {"rewrites": [rewrite]}))
    follow_as_flux(shop, charts, entry["steps"])

    assert (entry["verdict"], entry["safeUpTo"]) == ("blocked", "1.0.0")
    assert shop.get()["spec"] == {"size": 1, "color": "red"}


def test_a_converter_is_tried_before_flux_stores_through_it(shop, charts):
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        versions = [version("v1", WIDE, storage=False), version("v2", obj(replicas=INTEGER))]
        lossy = shop.crd(versions=versions, conversion=webhook.conversion)
        by_flux(shop, charts, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [lossy]}})
        cart = shop.create(spec={"size": 1, "colour": "red"})

        entry = outlook(shop)
        with pytest.raises(AssertionError, match="conversion-loses-values"):
            follow_as_flux(shop, charts, entry["steps"])

        assert (entry["verdict"], shop.still_has(cart)) == ("blocked", True)
        table = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out
        assert "only crdsafe can try the converter" in table


def test_flux_is_not_sent_to_a_version_that_deletes_what_the_target_keeps(shop, charts):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    history = {"1.0.0": ["v1"], "1.5.0": ["v1", "v2"], "2.0.0": ["v1", "v2"], "3.0.0": ["v2"]}
    content = {n: {"crds": [serving(shop, *names)], "templates": [secret]} for n, names in history.items()}
    content["2.0.0"]["templates"] = [when(".Values.renamed", secret)]
    by_flux(shop, charts, content)
    shop.create()

    entry = outlook(shop)

    assert (entry["stops"], entry["safeUpTo"]) == (["1.5.0", "3.0.0"], "1.5.0")


@pytest.mark.parametrize(
    ("mark", "verdict"),
    [(KEEP["annotations"], "blocked"), ({"argocd.argoproj.io/sync-options": "Prune=false"}, "safe")],
)
def test_only_its_own_mark_keeps_a_namespace_from_argo(shop, charts, mark, verdict):
    name = f"{shop.namespace}-extra"
    extra = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": mark}}
    charts.fill({"1.0.0": {"templates": [shop.crd(), extra]}, "2.0.0": {"templates": [shop.crd()]}})
    shop.sh.apply(shop.crd(), extra)
    shop.sh.apply(widget(shop.group, namespace=name))
    by_argo(shop, source_of(charts))

    entry = outlook(shop)

    assert entry["verdict"] == verdict
    assert ("Prune=false" in str(entry["findings"])) == (verdict == "blocked")


@pytest.mark.parametrize(("policy", "verdict"), [("Skip", "safe"), ("CreateReplace", "blocked")])
def test_a_version_stays_until_flux_has_moved_its_own_objects(shop, charts, policy, verdict):
    def content(*names):
        return {"crds": [serving(shop, *names)], "templates": [own(shop.widget("own", version=names[0]))]}

    by_flux(shop, charts, {"1.0.0": content("v1", "v2"), "2.0.0": content("v2")})
    helm_release(shop, charts, upgrade={"crds": policy})

    entry = outlook(shop)
    follow_as_flux(shop, charts, entry["steps"])

    assert (entry["verdict"], "to Skip" in entry["steps"][0]["advice"]) == (verdict, verdict == "blocked")
    assert outlook(shop)["verdict"] == "current"


def test_a_crd_that_argo_cannot_apply_client_side_is_not_safe(shop, charts):
    large = shop.crd(obj(size=INTEGER, note=STRING | {"description": "x " * 150_000}))
    charts.fill({"1.0.0": {"crds": [shop.crd()]}, "2.0.0": {"crds": [large]}})
    shop.sh.apply(shop.crd())
    by_argo(shop, source_of(charts))
    entry = outlook(shop)
    options = json.dumps({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}})
    shop.sh.kubectl("patch", "application", "shop", "-n", shop.namespace, "--type=merge", "-p", options)

    assert (entry["findings"][0]["rule"], entry["steps"]) == ("too-large-to-apply", [])
    assert outlook(shop)["verdict"] == "safe"


@pytest.mark.parametrize(
    ("place", "strategy", "verdict"),
    [
        ("templates", "uninstall", "blocked"),
        ("templates", "rollback", "safe"),
        ("crds", "rollback", "blocked"),
    ],
)
def test_a_remediation_that_would_delete_a_crd_is_not_safe(shop, charts, place, strategy, verdict):
    by_flux(shop, charts, {"1.0.0": {place: [shop.crd(WIDE)]}, "2.0.0": {"templates": [shop.crd(WIDER)]}})
    shop.create()
    helm_release(shop, charts, upgrade={"remediation": {"retries": 3, "strategy": strategy}})

    entry = outlook(shop)

    assert entry["verdict"] == verdict
    assert "helm-deletes-crd" not in str(entry["commands"])


def test_the_move_of_an_application_asks_for_its_values(shop, charts):
    old, new = shop.crd(), crd(f"new.{shop.group}")
    charts.fill({n: {"templates": [when(".Values.crds", c)]} for n, c in (("1.0.0", old), ("2.0.0", new))})
    shop.sh.apply(old)
    shop.create()
    by_argo(shop, source_of(charts, valuesObject={"crds": True}))

    (move,) = (command for command in outlook(shop)["commands"] if " move " in command)
    paste(shop.sh, move, FILE=shop.sh.write("values.json", {"crds": True}))

    assert move.startswith("kubectl ")
    assert "cart" in shop.sh.kubectl("get", new["metadata"]["name"], "-n", shop.namespace).out


def test_the_apply_for_an_application_gets_past_the_charts_own_objects(shop, charts):
    def gadgets(*names):
        return crd(shop.group, kind="Gadget", versions=[version(n, storage=n == names[-1]) for n in names])

    old = shop.widget("own", {"size": 1, "colour": "red"})
    charts.fill(
        {
            "1.0.0": {"crds": [shop.crd(WIDE), gadgets("v2", "v1")], "templates": [old]},
            "2.0.0": {
                "crds": [shop.crd(SMALL), gadgets("v2")],
                "templates": [shop.widget("own", {"size": 1})],
            },
        }
    )
    shop.sh.apply(shop.crd(WIDE), gadgets("v2", "v1"))
    shop.sh.apply(widget(shop.group, kind="Gadget", namespace=shop.namespace))
    shop.sh.kubectl("apply", "--field-manager=argocd-controller", "-f", shop.sh.write("own.json", old))
    by_argo(shop, source_of(charts))

    paste(shop.sh, *(command for command in outlook(shop)["commands"] if " apply " in command))

    assert shop.sh.crd(f"gadgets.{shop.group}")["status"]["storedVersions"] == ["v2"]


def test_a_deployers_chart_reads_nothing_from_the_cluster_for_a_move(shop, charts):
    prying = '{{ if lookup "v1" "Namespace" "" "default" }}{{ else }}\n%s\n{{ end }}'
    new = prying % json.dumps(crd(f"new.{shop.group}"))
    by_flux(shop, charts, {"1.0.0": {"templates": [shop.crd()]}, "2.0.0": {"templates": [new]}}, "--set=a=1")
    helm_release(shop, charts, values={"a": 1})
    shop.create()

    (move,) = (command for command in outlook(shop)["commands"] if " move " in command)

    assert "FILE" not in move


def test_flux_does_not_roll_back_over_a_rewrite(shop, charts):
    renamed = shop.crd(obj(size=INTEGER, color=STRING))
    by_flux(shop, charts, {"1.0.0": {"templates": [shop.crd(WIDE)]}, "2.0.0": {"templates": [renamed]}})
    helm_release(shop, charts, upgrade={"remediation": {"retries": 3}})
    shop.create(spec={"size": 1, "colour": "red"})
    rewrite = {"crd": shop.name, "jq": ".spec.color = .spec.colour | del(.spec.colour)"}

    off, applying, _, on = outlook(shop, "--policy", shop.sh.write("p.json", {"rewrites": [rewrite]}))[
        "steps"
    ]

    assert off["advice"].startswith("Take out .spec.upgrade.remediation")
    assert " apply " in applying["command"]
    assert on["advice"].startswith("Put back .spec.upgrade.remediation")


def with_its_own_converter(shop, charts, place):
    """The converter of 2.0.0 is behind a Service of the chart, and has no place for `colour`."""
    versions = [version("v1", WIDE, storage=False), version("v2", obj(replicas=INTEGER))]
    new = {"templates": [HOOK_SERVICE]}
    new.setdefault(place, []).append(shop.crd(versions=versions, conversion=by_hook_service(shop)))
    by_flux(shop, charts, {"1.0.0": {place: [shop.crd(WIDE)]}, "2.0.0": new}, "--server-side=false")
    return shop.create(spec={"size": 1, "colour": "red"})


def test_the_apply_waits_for_a_converter_that_flux_brings(shop, charts):
    cart = with_its_own_converter(shop, charts, "crds")

    move, applying = outlook(shop)["steps"]
    with pytest.raises(AssertionError, match=r"(?s)exited 3.*conversion-webhook-missing"):
        follow_as_flux(shop, charts, [move, applying])

    assert "until its webhook runs" in move["advice"]
    assert (shop.live["status"]["storedVersions"], shop.still_has(cart)) == (["v1"], True)


def test_a_converter_that_cannot_be_tried_first_gets_a_backup_and_a_check(shop, charts):
    with_its_own_converter(shop, charts, "templates")

    *steps, check = outlook(shop)["steps"]
    follow_as_flux(shop, charts, steps)
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        # No pod runs here, so this stands in for the Service's.
        patch = json.dumps([{"op": "replace", "path": "/spec/conversion", "value": webhook.conversion}])
        shop.sh.kubectl("patch", "crd", shop.name, "--type=json", "-p", patch)
        with pytest.raises(AssertionError, match=r"(?s)exited 3.*conversion-loses-values"):
            paste(shop.sh, check["command"])

    assert [step["command"].split()[2:4] for step in steps] == [["backup", shop.name], []]
