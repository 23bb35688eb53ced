"""A controller that writes whole objects back erases the fields that it does not know."""

import threading
from contextlib import contextmanager

import pytest

from tests.support.rewrite_cases import NEW, OLD, RENAME
from tests.support.shop import on_both_helms
from tests.support.stored import MERGE

PORTS = {"a": 80, "b": 81}


def deployment(image):
    pod = {"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [{"name": "c", "image": image}]}}
    spec = {"selector": {"matchLabels": {"app": "shop"}}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "controller"}, "spec": spec}


class Controller:
    """The old one runs until `may_roll_out` is set and its Deployment has changed."""

    def __init__(self, widgets):
        self._widgets, self._plane = widgets, widgets.plane
        self._path = f"/apis/apps/v1/namespaces/{widgets.namespace}/deployments/controller"
        self.may_roll_out, self.erased = threading.Event(), 0

    @contextmanager
    def running(self):
        stop = threading.Event()

        def loop():
            while not stop.wait(0.05):
                self._step()

        self._step()
        (thread := threading.Thread(target=loop)).start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def _step(self):
        generation = self._plane.api("GET", self._path)["metadata"]["generation"]
        is_replaced = generation > 1 and self.may_roll_out.is_set()
        if not is_replaced:
            for found in self._plane.request("GET", self._widgets.path).json().get("items", ()):
                self._write_back(found)
        counts = dict.fromkeys(("updatedReplicas", "readyReplicas", "availableReplicas"), 1)
        pods = 1 if is_replaced or generation == 1 else 2
        status = {"observedGeneration": generation, "replicas": pods, **counts}
        self._plane.api("PATCH", f"{self._path}/status", {"status": status}, MERGE)

    def _write_back(self, found):
        metadata = found["metadata"]
        if "port" in found["spec"] or "annotations" not in metadata:
            self.erased += found["spec"].pop("port", None) is not None
            metadata.setdefault("annotations", {})["example.com/seen"] = "yes"
            self._plane.request("PUT", f"{self._widgets.path}/{metadata['name']}?fieldManager=manager", found)


def install(shop, widgets, place="crds"):
    """Returns the chart that renames the field, and replaces the controller."""

    def chart(schema, image):
        parts = {"crds": [], "templates": [deployment(image)]}
        parts[place].append(shop.crd(schema))
        return shop.chart(**parts)

    shop.helm("install", chart(OLD, "shop:1"))
    for name, port in PORTS.items():
        widgets.apply(name, {"legacyPort": port})
    return chart(NEW, "shop:2")


def values(widgets, field):
    return {name: found["spec"].get(field) for name, found in widgets.all().items()}


@on_both_helms
@pytest.mark.parametrize("place", ["crds", "templates"])
def test_both_shapes_stay_until_the_old_controller_has_gone(helm_shop, widgets, place):
    shop = helm_shop
    command = ("upgrade", install(shop, widgets, place), f"--rewrite={shop.name}={RENAME}")

    with Controller(widgets).running() as controller:
        late = shop.guarded(*command, "--timeout=2s", expect=1)
        assert "Run the same command again once the rollout has finished" in late.err
        assert (shop.fields, values(widgets, "legacyPort")) == ({"size", "legacyPort", "port"}, PORTS)
        assert controller.erased

        threading.Timer(3, controller.may_roll_out.set).start()
        shop.guarded(*command)

    assert shop.fields == {"size", "port"}
    assert {name: found["spec"] for name, found in widgets.in_etcd().items()} == {
        name: {"port": port} for name, port in PORTS.items()
    }


def test_with_no_helm_run_to_replace_it_the_rewrite_blocks_and_a_waiver_loses_nothing(shop, widgets):
    install(shop, widgets)
    rewrite = f"--rewrite={shop.name}={RENAME}"

    with Controller(widgets).running():
        blocked = shop.crdsafe("apply", shop.crd(NEW), flags=[rewrite], expect=3)
        waived = shop.crdsafe(
            "apply", shop.crd(NEW), flags=[rewrite, "--allow=controller-overwrites"], expect=1
        )

    assert list(blocked.findings("block")) == ["controller-overwrites"]
    assert "keeps erasing the new shape" in waived.json()["error"]["message"]
    assert values(widgets, "legacyPort") == PORTS
