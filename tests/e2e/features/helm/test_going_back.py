"""What a rollback finds in the cluster need not be what its revisions state."""

import time

from tests.support.builders import version
from tests.support.charts import KEEP, config_map, own
from tests.support.releases import deployed_chart, follow
from tests.support.shop import SMALL, WIDE


def test_an_undo_blocks_on_an_adopted_object_that_has_lost_its_keep(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(SMALL)]))
    shop.sh.kubectl("create", "configmap", "settings", "-n", shop.namespace)
    time.sleep(1.1)
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=[config_map(**KEEP)])
    done = shop.guarded("upgrade", chart, "--take-ownership")
    shop.sh.kubectl("annotate", "configmap/settings", "-n", shop.namespace, "helm.sh/resource-policy-")

    assert "undo-exceeds-command" in follow(shop.sh, done.err, "restore", expect=3).out
    shop.sh.kubectl("get", "configmap/settings", "-n", shop.namespace)


def test_a_rollback_takes_a_kept_object_back_and_an_object_to_an_older_version(shop):
    first = shop.crd(versions=[version("v1", SMALL)])
    second = shop.crd(versions=[version("v1", SMALL), version("v2", SMALL, storage=False)])
    shop.guarded("install", shop.chart(templates=[first, config_map(**KEEP), own(shop.widget())]))
    shop.guarded("upgrade", shop.chart(templates=[second, own(shop.widget(version="v2"))]))

    shop.guarded("rollback", "1", "--server-side=false")

    assert deployed_chart(shop) == "shop-1.0.0"
    assert [each["name"] for each in shop.live["spec"]["versions"]] == ["v1"]
