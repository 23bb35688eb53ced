"""`managedFields` that name a version which goes, where Helm applies server-side."""

import re

import pytest

from tests.support.charts import own, when
from tests.support.outlook import install
from tests.support.routes import (
    serving,
)


def test_helm_is_not_left_to_fail_on_the_entries_of_its_own_object(shop, charts):
    def content(*names):
        mine = when(".Values.own", own(shop.widget("own", version=names[0])))
        return {"templates": [serving(shop, *names), mine]}

    install(shop, charts, {"1.0.0": content("v1", "v2"), "2.0.0": content("v2")})
    charts.add()
    shop.helm("upgrade", "local/shop", "--version=1.0.0", "--set=own=true")

    blocked = shop.guarded("upgrade", "local/shop", expect=3).err
    shop.guarded("upgrade", "local/shop", "--follow-route")

    assert re.search(r"(?s)BLOCK +manager-uses-version.*with no loss.* --migrate", blocked)
    assert [each["name"] for each in shop.live["spec"]["versions"]] == ["v2"]


@pytest.mark.parametrize("place", ["crds", "templates"])
@pytest.mark.parametrize("named_by", ["own", "cart"])
def test_old_entries_block_only_in_an_object_that_helm_applies(shop, place, named_by):
    def chart(names, *sizes):
        content = {"templates": [own(shop.widget("own", {"size": size}, version="v2")) for size in sizes]}
        content.setdefault(place, []).append(serving(shop, *names))
        return shop.chart(**content)

    shop.guarded("upgrade", chart(["v1", "v2"]), "--install")
    shop.helm("upgrade", chart(["v1", "v2"], 1))
    shop.create(version="v2")
    shop.sh.kubectl("label", f"widgets.v1.{shop.group}", named_by, "-n", shop.namespace, "seen=yes")

    shop.guarded("upgrade", chart(["v2"], 2), expect=3 if named_by == "own" else 0)
    shop.guarded("upgrade", chart(["v2"], 2), "--migrate")

    assert shop.get("own", "v2")["spec"] == {"size": 2}
