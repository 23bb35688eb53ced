"""A CRD in crds/ names its webhook's Service as another install would have it."""

import pytest

from kubectl_crdsafe.kube.crd import Crd
from tests.support.builders import version
from tests.support.charts import write_chart
from tests.support.gitops import Repository, local_application
from tests.support.shop import SMALL, WIDE, WIDER


def service(name, port=8443):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"ports": [{"port": port}]},
    }


def static_crd(shop, spec, namespace="nowhere"):
    config = {"service": {"namespace": namespace, "name": "scaler", "port": 8443}}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": config}
    versions = [version("v1", spec), version("v2", spec, storage=False)]
    return shop.crd(versions=versions, conversion={"strategy": "Webhook", "webhook": webhook})


OWN = service("{{ .Release.Name }}-scaler")


def chart(shop, number, crds=(), templates=(OWN,)):
    folder = shop.sh.home / f"scaler-{number}"
    return write_chart(folder, f"{number}.0.0", name="scaler", crds=crds, templates=templates)


def pointed_at(shop):
    return str(Crd(shop.live).webhook_service)


def test_it_is_pointed_at_the_releases_service_and_stays_so(shop):
    own, of_release = f"{shop.namespace}/shop-scaler", ("--release", "shop", "-n", shop.namespace)
    first, second, third = (chart(shop, n, [static_crd(shop, s)]) for n, s in enumerate((SMALL, WIDE, WIDER)))

    installed = shop.guarded("install", first)
    assert f"create {shop.name} (webhook pointed at the release's Service {own})" in installed.err
    status = shop.sh.crdsafe("status", shop.name, "-o", "json")
    assert "stale-crd" not in status.out
    assert not status.json()["unchecked"]
    assert "Nothing to change" in shop.sh.crdsafe("apply", *of_release, "--yes").out
    assert "Nothing to change" in shop.sh.crdsafe("diff", first, *of_release).out

    shop.guarded("upgrade", second)
    assert (pointed_at(shop), "colour" in shop.fields) == (own, True)

    shop.helm("upgrade", third)
    assert "stale-crd" in shop.sh.crdsafe("status", shop.name, "-o", "json").out
    shop.sh.crdsafe("apply", *of_release, "--yes")
    assert (pointed_at(shop), "weight" in shop.fields) == (own, True)


def test_with_objects_the_switch_follows_helm_as_a_step_that_names_the_service(shop):
    shop.helm("install", chart(shop, 1, [shop.crd()]))
    shop.create()

    plan = shop.guarded("diff", chart(shop, 2, [static_crd(shop, SMALL)]), "-o", "json").json()

    steps = [step["description"] for step in plan["steps"]]
    assert any(f"of {shop.name} at Service {shop.namespace}/shop-scaler" in step for step in steps), steps


@pytest.mark.parametrize("case", ["exists", "two fit", "another name", "another port", "templated"])
def test_it_is_left_as_written_unless_one_service_is_certainly_meant(shop, case):
    crd = static_crd(shop, SMALL, shop.namespace)
    if case == "exists":
        shop.sh.kubectl("create", "service", "clusterip", "scaler", "--tcp=8443", "-n", shop.namespace)
    templates = {
        "two fit": [OWN, service("shop")],
        "another name": [service("shop-scaler-metrics")],
        "another port": [service("shop-scaler", 8080)],
        "templated": [OWN, crd],
    }.get(case, [OWN])
    source = chart(shop, 1, [] if case == "templated" else [crd], templates)

    shop.sh.crdsafe("apply", source, "--release", "shop", "-n", shop.namespace, "--yes")

    assert pointed_at(shop) == f"{shop.namespace}/scaler"


def test_the_gate_judges_it_as_written_since_no_deployer_points_it_elsewhere(shop):
    repo = Repository(shop.sh)
    shop.sh.apply(shop.crd())
    shop.create()
    repo.write("cluster/shop.yaml", local_application("shop"))
    write_chart(repo.folder / "shop", name="scaler", crds=[shop.crd()], templates=[OWN])
    repo.commit()
    write_chart(repo.folder / "shop", "2.0.0", name="scaler", crds=[static_crd(shop, SMALL)], templates=[OWN])

    (release,) = repo.judge().releases

    assert any("Service nowhere/scaler does not exist" in found.message for found in release.plan.findings)
