"""Where a release's chart is published, and which version is its newest."""

from tests.support.chart_repository import ChartRepository
from tests.support.charts import write_chart
from tests.support.outlook import install, narrowing, outlook, summary
from tests.support.routes import paste, serving


def test_a_stale_index_hides_no_version_and_stays_as_it_is(shop, charts):
    history = narrowing(shop)
    install(shop, charts, {"1.0.0": history.pop("1.0.0")})
    charts.add()
    charts.fill(history)

    entry = outlook(shop)

    assert "2.0.0" not in shop.sh.helm("search", "repo", "local/shop").out
    assert (summary(entry), entry["commands"][0]) == (
        ("safe", "1.0.0", "2.0.0", "2.0.0"),
        "helm repo update local",
    )
    for command in entry["commands"]:
        paste(shop.sh, command)


def test_a_name_in_several_repositories_is_settled_by_the_installed_version_or_a_source(shop, charts):
    install(shop, charts, narrowing(shop))
    assert "none of your Helm repositories" in outlook(shop, "--fail-on=warn", expect=3)["error"]["message"]
    charts.add()
    charts.add("alias")
    with ChartRepository(shop.sh, "other") as other:
        other.fill({"9.0.0": {}})
        other.add("other")
        assert outlook(shop)["newest"] == "2.0.0"
        other.fill({"1.0.0": {}})

        ambiguous = outlook(shop)
        policy = shop.sh.write("policy.json", {"sources": [{"release": "shop", "chart": "local/shop"}]})

        assert (ambiguous["verdict"], ambiguous["newest"]) == ("unknown", None)
        assert "ambiguous: local/shop, other/shop" in ambiguous["error"]["message"]
        assert outlook(shop, "--policy", policy)["newest"] == "2.0.0"


def test_a_wrapper_is_not_taken_for_the_chart_that_it_wraps(shop, charts):
    charts.fill({number: {"crds": [shop.crd()]} for number in ("1.0.0", "2.0.0")})
    charts.add()
    shop.sh.apply(shop.crd())
    wrapper = write_chart(shop.sh.home / "wrapper", templates=[shop.widget()])
    write_chart(wrapper / "charts" / "shop", crds=[shop.crd()])
    (wrapper / "templates" / "1.yaml").unlink()
    shop.helm("install", wrapper)

    entry = outlook(shop)

    assert (summary(entry), entry["commands"]) == (("unknown", "1.0.0", None, None), [])
    assert "a chart that it wraps" in entry["error"]["message"]


def test_a_chart_that_has_moved_or_is_deprecated_is_not_current(shop, charts):
    content = {"crds": [shop.crd()]}
    install(shop, charts, {"1.0.0": content})
    charts.add()
    with ChartRepository(shop.sh, "other") as other:
        other.fill({"8.0.0": {}})
        other.add("other")
        assert outlook(shop)["verdict"] == "current"
        other.fill({"9.0.0": content})
        assert "moved to other/shop, which is at 9.0.0" in outlook(shop)["error"]["message"]
    charts.fill({"1.1.0": content | {"deprecated": True}})
    flag = f"--source=shop={charts.url}"

    behind = outlook(shop, flag)
    for command in behind["commands"]:
        paste(shop.sh, command)

    assert (behind["verdict"], "deprecated" in behind["unchecked"][0]["reason"]) == ("safe", True)
    assert "deprecated" in outlook(shop, flag)["error"]["message"]


def test_a_chart_that_has_only_the_name_is_not_trusted(shop, charts):
    shop.helm("install", shop.chart(crds=[shop.crd()]))
    charts.fill({"7.0.0": {}})
    charts.add()
    assert "may be an unrelated one" in outlook(shop)["error"]["message"]
    charts.fill({"1.0.0": {}})
    assert summary(outlook(shop)) == ("unknown", "1.0.0", None, None)
    charts.fill({"8.0.0": {"crds": [shop.crd()]}})
    assert outlook(shop)["verdict"] == "safe"


def test_a_registrys_tags_that_helm_does_not_list_are_never_current(shop, registry):
    shop.helm("install", write_chart(shop.sh.home / "own", "v1.0.0", crds=[shop.crd()]))
    for number in "v2.0.0", "1.0.0":
        shop.sh.helm("package", write_chart(shop.sh.home / number, number, crds=[shop.crd()]))
        shop.sh.helm("push", f"shop-{number}.tgz", registry, "--plain-http")

        entry = outlook(shop, "--source", f"shop={registry}/shop", "--plain-http")

        assert (entry["verdict"], "start with v" in entry["error"]["message"]) == ("unknown", True)


def test_a_namesake_cannot_show_that_a_subchart_has_no_crd(shop, charts):
    charts.fill({"1.0.0": {}})
    charts.add()
    part = {"part": {"crds": [shop.crd()]}, "dependencies": [{"name": "part", "version": "1.0.0"}]}
    shop.helm("install", write_chart(shop.sh.home / "own", "1.0.0", **part))

    assert "may be an unrelated one" in outlook(shop)["error"]["message"]


def test_a_chart_has_moved_also_where_both_repositories_have_its_last_version(shop, charts):
    content = {"crds": [shop.crd()]}
    install(shop, charts, {"1.0.0": content, "1.2.0": content})
    charts.add()
    with ChartRepository(shop.sh, "other") as other:
        other.fill({"1.2.0": content, "3.0.0": content})
        other.add("other")

        assert "moved to other/shop, which is at 3.0.0" in outlook(shop)["unchecked"][0]["reason"]


def test_the_one_command_updates_a_stale_index_first(shop, charts):
    install(shop, charts, {"1.0.0": {"crds": [serving(shop, "v1")]}})
    charts.add()
    cart = shop.create()
    charts.fill({"2.0.0": {"crds": [serving(shop, "v1", "v2")]}, "3.0.0": {"crds": [serving(shop, "v2")]}})

    report = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out
    for command in report.partition("Or in one: ")[2].splitlines()[0].split(" && "):
        paste(shop.sh, command)

    assert shop.still_has(cart, "v2")


def test_a_later_pre_release_is_no_move(shop, charts):
    install(shop, charts, {number: {"crds": [shop.crd()]} for number in ("1.0.0", "1.1.0-rc.1")})
    charts.add()

    assert outlook(shop)["verdict"] == "current"
