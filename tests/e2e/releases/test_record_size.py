"""A release that Helm could not store is known before any CRD is written."""

import base64
import random

import pytest

from kubectl_crdsafe.releases.record_size import LIMIT, MARGIN, stored_size
from tests.support.builders import INTEGER, obj
from tests.support.charts import when, write_chart
from tests.support.shop import WIDE, on_both_helms


def noise(size):
    return random.Random(size).randbytes(size)


def with_ballast(chart, share):
    """Random bytes pack to their own size, and the record's base64 adds a third."""
    (chart / "ballast.bin").write_bytes(noise(int(LIMIT * share * 0.742)))
    return chart


@on_both_helms
@pytest.mark.parametrize("driver", ["secret", "configmap"])
def test_the_estimate_agrees_with_helm_on_both_sides_of_the_limit(helm_shop, driver):
    shop = helm_shop
    shop.sh.env["HELM_DRIVER"] = driver
    fits = with_ballast(shop.chart(crds=[shop.crd()]), 0.98)
    too_large = with_ballast(shop.chart(crds=[shop.crd(WIDE)]), 1.02)
    estimate = stored_size(shop.helm("install", fits, "--dry-run=server", "-o", "json").json())

    installed = shop.guarded("install", fits)
    blocked = shop.guarded("upgrade", too_large, expect=3)

    path = f"/api/v1/namespaces/{shop.namespace}/{driver}s/sh.helm.release.v1.shop.v1"
    stored = shop.sh.plane.api("GET", path)["data"]["release"]
    assert estimate == pytest.approx(len(base64.b64decode(stored) if driver == "secret" else stored), MARGIN)
    assert "release-too-large" not in installed.err
    assert ("release-too-large" in blocked.err, "--allow" in blocked.err) == (True, False)
    assert "ballast.bin" in blocked.err
    assert shop.fields == {"size"}
    assert "1048576" in shop.helm("upgrade", too_large, expect=1).err


def test_it_only_warns_within_the_margin_or_with_no_release_in_sight(shop):
    near, over = (with_ballast(shop.chart(crds=[shop.crd()]), share) for share in (1, 1.1))
    stage = ("diff", over, "--release", "shop", "-n", shop.namespace, "-o", "json")

    assert "release-too-large" in shop.guarded("diff", near, "--install", "-o", "json").findings("warn")
    assert "release-too-large" in shop.sh.crdsafe(*stage).findings("warn")
    shop.helm("install", shop.chart())
    assert "release-too-large" in shop.sh.crdsafe(*stage, expect=3).findings("block")


def test_each_way_on_that_is_named_works(shop):
    wordy = shop.crd(obj(size=INTEGER | {"description": base64.b64encode(noise(420_000)).decode()}))
    chart = shop.chart(templates=[when(".Values.crds", wordy)], values={"crds": True})

    advice = shop.guarded("install", chart, expect=3).err
    assert shop.live is None
    assert "give that file to --crds" in advice
    assert "dependency of an empty chart" in advice

    wrapper = write_chart(shop.sh.home / "wrapper", name="wrapper")
    (wrapper / "charts").mkdir()
    (wrapper / "charts" / "shop").symlink_to(chart)
    shop.guarded("install", wrapper)
    cart = shop.create()

    exported = shop.sh.home / "crds.yaml"
    exported.write_text(shop.sh.crdsafe("export", chart).out)
    shop.guarded("upgrade", chart, "--set", "crds=false", "--crds", exported)
    assert shop.still_has(cart)
