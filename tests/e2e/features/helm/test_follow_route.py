import re
import shlex

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.chart_repository import ChartRepository
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.routes import paste, serving, through_a_converter, two_hops

CONTROLLER = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "controller"},
    "spec": {
        "selector": {"matchLabels": {"app": "shop"}},
        "template": {
            "metadata": {"labels": {"app": "shop"}},
            "spec": {"containers": [{"name": "main", "image": "shop:{{ .Chart.Version }}"}]},
        },
    },
}


@pytest.fixture
def route(helm_shop):
    """Installs the oldest chart of a history, and gives the command that follows the route to the newest."""
    with ChartRepository(helm_shop.sh) as charts:

        def install(history):
            charts.fill(history)
            charts.add()
            helm_shop.helm("install", "local/shop", "--version", next(iter(history)))
            helm_shop.sh.wait_established(helm_shop.name)
            return lambda *more, **how: helm_shop.guarded(
                "upgrade", "local/shop", "--follow-route", *more, **how
            )

        yield install


def installed(shop):
    return shop.sh.helm("list", "-n", shop.namespace, "-o", "json").json()[0]["chart"].removeprefix("shop-")


def undos(report):
    return re.findall(r"To undo: (.*)", report)


def report_status(shop, **status):
    path = f"/apis/apps/v1/namespaces/{shop.namespace}/deployments/controller"
    status = {"observedGeneration": shop.sh.plane.api("GET", path)["metadata"]["generation"], **status}
    shop.sh.plane.api("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_it_converts_and_migrates_on_the_way_and_each_stop_has_one_undo_that_works(helm_shop, route, place):
    shop = helm_shop
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        follow = route(through_a_converter(shop, webhook, place))
        shop.create(spec={"size": 7})

        shown = follow("--dry-run").err
        assert ("The route has 2 stops" in shown, installed(shop)) == (True, "0.9.0")
        report = follow().err

        assert (installed(shop), shop.get(version="v2")["spec"]) == ("3.0.0", {"replicas": 7})
        assert (len(undos(report)), "has changed" in report) == (2, False)
        for undo in reversed(undos(report)):
            shop.sh.run(*shlex.split(undo), "--yes")
    assert (installed(shop), shop.get()["spec"]) == ("0.9.0", {"size": 7})


def test_it_stops_for_a_deployers_manifests_and_goes_on_once_they_are_converted(helm_shop, route):
    shop = helm_shop
    follow = route(dict(list(two_hops(shop).items())[:4]))
    manifest = shop.sh.write("gitops/cart.json", shop.widget())
    sync = "apply", "--server-side", "--field-manager=kustomize-controller", "-f", manifest
    shop.sh.kubectl(*sync)

    stopped = follow(expect=3).err
    assert installed(shop) == "0.16.2"
    follow(expect=3)
    paste(shop.sh, re.search(r"^  (helm crdsafe convert .*)", stopped, re.MULTILINE)[1], PATH="gitops")
    shop.sh.kubectl(*sync)
    follow()

    assert (installed(shop), shop.get(version="v2")["spec"]) == ("0.17.0", {"size": 1})


def test_it_never_adds_a_waiver(helm_shop, route):
    shop, wide = helm_shop, obj(size=INTEGER, colour=STRING)
    crds = serving(shop, "v1", spec=wide), serving(shop, "v1", "v2", spec=wide), serving(shop, "v2")
    follow = route({f"{n}.0.0": {"crds": [crd]} for n, crd in enumerate(crds, 1)})
    shop.create(spec={"size": 1, "colour": "red"})

    stopped = follow(expect=3).err

    assert (installed(shop), shop.get(version="v2")["spec"]["colour"]) == ("2.0.0", "red")
    command = stopped.partition("\nError: plugin")[0].splitlines()[-1]
    assert "--follow-route" in command
    shop.sh.run(*shlex.split(command))
    assert (installed(shop), shop.get(version="v2")["spec"]) == ("3.0.0", {"size": 1})


def test_it_waits_for_the_controller_of_a_stop_also_in_a_later_run(helm_shop, route):
    shop = helm_shop
    follow = route({n: c | {"templates": [CONTROLLER]} for n, c in list(two_hops(shop).items())[:4]})
    shop.create()
    report_status(shop, replicas=1, updatedReplicas=1, readyReplicas=1)

    assert "controller to roll out" in follow("--timeout=2s", expect=1).err
    report_status(shop, replicas=1, updatedReplicas=1, readyReplicas=0)
    assert "controller to roll out" in follow("--timeout=1s", expect=1).err
    assert installed(shop) == "0.16.2"
    report_status(shop, replicas=1, updatedReplicas=1, readyReplicas=1)
    follow()

    assert installed(shop) == "0.17.0"


def test_a_stop_whose_crds_did_not_all_arrive_is_finished_first(helm_shop, route):
    shop = helm_shop
    follow = route(dict(list(two_hops(shop).items())[:4]))
    cart = shop.create()
    # As after a kill between Helm and the steps that follow it.
    shop.helm("upgrade", "local/shop", "--version", "0.16.2")

    follow()

    assert (installed(shop), shop.still_has(cart, "v2")) == ("0.17.0", True)


def test_a_routine_upgrade_says_nothing_of_a_route(helm_shop, route):
    follow = route(dict(list(two_hops(helm_shop).items())[:2]))

    assert ("route" in follow().err, installed(helm_shop)) == (False, "0.10.0")
