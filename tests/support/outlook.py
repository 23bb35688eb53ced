"""A release of a published chart, and what `outdated` says of it."""

from tests.support.reports import check_json
from tests.support.shop import SMALL, WIDE, WIDER


def narrowing(shop, place="crds"):
    specs = {"1.0.0": WIDE, "1.1.0": WIDER, "1.2.0": WIDER, "2.0.0": SMALL, "2.1.0-rc.1": SMALL}
    return {number: {place: [shop.crd(spec)]} for number, spec in specs.items()}


def install(shop, charts, history):
    charts.fill(history)
    shop.helm("install", "shop", "--repo", charts.url, "--version", next(iter(history)))
    shop.sh.wait_established(shop.name)


def outlook(shop, *flags, **how):
    result = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop", "-o", "json", *flags, **how)
    check_json(result.json(), closed=True)
    (entry,) = result.json()["releases"]
    return entry


def summary(entry):
    return entry["verdict"], entry["installed"], entry["newest"], entry["safeUpTo"]


def why_unknown(shop):
    entry = outlook(shop)
    assert (entry["verdict"], entry["steps"]) == ("unknown", [])
    return entry["error"]["message"]
