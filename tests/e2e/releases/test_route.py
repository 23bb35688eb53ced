import re
import shlex

import pytest

from tests.support.builders import version
from tests.support.chart_repository import ChartRepository
from tests.support.charts import write_chart

# The API versions that each chart version serves. The last is the storage version.
HISTORY = {
    "0.9.0": ["v1"],
    "0.10.0": ["v1", "v2"],
    "0.16.2": ["v1", "v2"],
    "0.17.0": ["v2"],
    "1.3.0": ["v2", "v3"],
    "2.0.0": ["v3"],
    "2.9.0": ["v3"],
}


@pytest.fixture
def repository(shop):
    with ChartRepository(shop.sh) as charts:
        for number, names in HISTORY.items():
            versions = [version(name, storage=name == names[-1]) for name in names]
            charts.create(number, crds=[shop.crd(versions=versions)])
        yield charts.url


def test_the_printed_route_leads_to_the_newest_chart(shop, repository):
    def upgrade_app(api_version):
        chart = write_chart(shop.sh.home / "app", name="app", templates=[shop.widget(version=api_version)])
        shop.sh.helm("upgrade", "--install", "app", chart, "-n", shop.namespace)

    shop.helm("install", "shop", "--repo", repository, "--version", "0.9.0")
    shop.sh.wait_established(shop.name)
    upgrade_app("v1")
    cart = shop.get()

    local = shop.guarded("upgrade", shop.sh.home / "sources" / "shop-2.9.0", expect=3).err
    report = shop.guarded("upgrade", "shop", "--repo", repository, expect=3).err
    steps = re.findall(r"^ +\d+\. (.*)", report, re.MULTILINE)
    for step in steps:
        if step.startswith("helm"):
            shop.sh.run(*shlex.split(step), *(["--yes"] if " migrate " in step else []))
        else:
            assert f"upgrade {shop.namespace}/app" in step
            upgrade_app(re.search(r"/(v\d)", step)[1])

    assert "A stop on the way must serve both v1 and v3" in local
    assert re.findall(r"BLOCK +(\S+)", report)[0] == "version-gap"
    assert re.findall(r"--version (\S+)", "\n".join(steps)) == ["0.16.2", "1.3.0", "2.9.0"]
    assert (shop.live["status"]["storedVersions"], shop.still_has(cart, "v3")) == (["v3"], True)
