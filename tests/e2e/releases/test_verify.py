"""What hooks do while Helm runs, which no plan can see."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.charts import hook
from tests.support.plane import CRDS, wait_for
from tests.support.shop import SMALL, WIDE

POD = {"spec": {"containers": [{"name": "work", "image": "work"}], "restartPolicy": "Never"}}
JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": {"template": POD}}
NOW = "2030-01-01T00:00:00Z"


@contextmanager
def during_the_job(shop, *command, expect=0):
    """The body stands for what the hook Job does. Gives a future of the command's result."""
    plane, path = shop.sh.plane, f"/apis/batch/v1/namespaces/{shop.namespace}/jobs/work"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(shop.guarded, *command, expect=expect)
        wait_for(lambda: running.done() or plane.request("GET", path).status == 200, "the Job", 240)
        assert not running.done(), running.result()
        yield running
        conditions = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": NOW, "completionTime": NOW, "succeeded": 1, "conditions": conditions}
        plane.api("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")


def undo(shop, result):
    words = result.err.rpartition("To undo: helm crdsafe ")[2].splitlines()[0].split()
    shop.sh.helm_crdsafe(*words, "--yes")


@pytest.mark.parametrize("damage", ["narrows", "deletes"])
def test_a_job_that_hurts_an_unchanged_crd_is_found_out_and_undone(shop, damage):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    shop.create(spec={"colour": "red"})
    shop.create("plain")
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=[hook(JOB, "post-upgrade")])

    with during_the_job(shop, "upgrade", chart, expect=1) as running:
        if damage == "narrows":
            shop.sh.apply(shop.crd(SMALL))
        else:
            shop.sh.plane.api("DELETE", f"{CRDS}/{shop.name}")
            shop.wait_deleted()

    hurt = f"value-lost  .spec.colour is gone from 1 object: {shop.namespace}/cart\n"
    assert (hurt if damage == "narrows" else f"{shop.name} was deleted") in running.result().err
    undo(shop, running.result())
    assert shop.get()["spec"] == {"colour": "red"}


def test_a_job_that_only_widens_a_crd_is_no_failure(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))
    shop.create()
    chart = shop.chart(crds=[shop.crd(SMALL)], templates=[hook(JOB, "pre-upgrade")])

    with during_the_job(shop, "upgrade", chart) as running:
        shop.sh.apply(shop.crd(WIDE))

    assert "That makes none of its objects invalid" in running.result().err


def test_an_object_made_during_a_delete_hook_keeps_its_crd(helm_shop):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd(), shop.crd(kind="Gadget"), hook(JOB, "pre-delete")]))
    # Now, so that the object is all that changes during the hook.
    shop.sh.wait_established(shop.name)
    shop.sh.plane.backdate(shop.name)

    with during_the_job(shop, "uninstall") as running:
        late = shop.create("late")

    assert f"{shop.name} is not deleted, since it now has 1 object" in running.result().err
    assert shop.still_has(late)
    assert "crdsafe/awaiting-deletion" not in shop.annotations
    wait_for(lambda: shop.sh.crd(f"gadgets.{shop.group}") is None, "the empty CRD to go")


def test_under_a_waiver_such_an_object_is_saved(shop):
    shop.helm("install", shop.chart(templates=[shop.crd(), hook(JOB, "pre-delete")]))
    shop.create()

    with during_the_job(shop, "uninstall", "--allow", f"helm-deletes-crd:{shop.name}") as running:
        shop.create("late")
    shop.wait_deleted()

    undo(shop, running.result())
    assert [name for name in ("cart", "late") if shop.get(name)] == ["cart", "late"]
