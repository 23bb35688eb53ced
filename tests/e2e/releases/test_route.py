import re

from tests.support.builders import INTEGER, STRING, obj, version
from tests.support.charts import write_chart
from tests.support.conversion import ConversionWebhook, behind_service, renaming
from tests.support.routes import paste, serving, steps_of, through_a_converter, two_hops


def install(shop, charts, history, *flags):
    charts.fill(history)
    charts.add()
    shop.helm("install", "local/shop", "--version", next(iter(history)), *flags)
    shop.sh.wait_established(shop.name)


def versions_in(steps):
    return re.findall(r"--version (\S+)", "\n".join(steps))


def test_the_printed_route_leads_to_the_newest_chart(shop, charts):
    install(shop, charts, two_hops(shop))
    app = write_chart(shop.sh.home / "app", name="app", templates=[shop.widget()])
    shop.sh.helm("install", "app", app, "-n", shop.namespace)
    manifest = shop.sh.write("gitops/search.json", shop.widget("search"))
    shop.sh.kubectl("apply", "-f", manifest)
    cart = shop.get()

    local = shop.guarded("upgrade", shop.sh.home / "sources" / "shop-2.9.0", expect=3).err
    report = shop.guarded("upgrade", "shop", "--repo", charts.url, expect=3).err
    for step in (steps := steps_of(report)):
        paste(shop.sh, step, PATH="gitops")

    assert "A stop on the way must serve both v1 and v3" in local
    assert re.findall(r"BLOCK +(\S+)", report)[0] == "version-gap"
    assert versions_in(steps) == ["0.16.2", "1.3.0", "2.9.0"]
    assert (shop.live["status"]["storedVersions"], shop.still_has(cart, "v3")) == (["v3"], True)
    shop.sh.kubectl("apply", "-f", manifest)


def test_a_converter_that_objects_do_not_need_is_switched_off_on_the_way(shop, charts):
    dead = behind_service(shop.namespace)
    crds = serving(shop, "v1alpha1", "v1", conversion=dead), serving(shop, "v1", "v2"), serving(shop, "v2")
    install(shop, charts, {f"{n}.0.0": {"templates": [crd]} for n, crd in enumerate(crds, 1)})
    cart = shop.create()

    for step in (steps := steps_of(shop.guarded("upgrade", "local/shop", expect=3).err)):
        paste(shop.sh, step)

    assert (versions_in(steps), shop.still_has(cart, "v2")) == (["2.0.0", "3.0.0"], True)


def test_objects_that_do_not_fit_stop_at_the_last_chart_that_converts_and_migrate_there(shop, charts):
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        install(shop, charts, through_a_converter(shop, webhook))
        shop.create(spec={"size": 7})

        report = shop.guarded("upgrade", "local/shop", expect=3).err
        for step in (steps := steps_of(report)):
            paste(shop.sh, step)

    assert [step.split()[2] for step in steps] == ["upgrade", "migrate", "upgrade"]
    assert (versions_in(steps), "--allow" in "".join(steps)) == (["1.4.0", "3.0.0"], False)
    assert f"Only a converter knows the new shape of {shop.name}, so the stop at 3.0.0" in report
    assert shop.get(version="v2")["spec"] == {"replicas": 7}


def test_each_stop_has_the_waivers_and_values_that_it_needs_and_no_secret(shop, charts):
    wide, small = obj(size=INTEGER, colour=STRING), obj(size=INTEGER)
    crds = (
        serving(shop, "v1", spec=wide),
        serving(shop, "v1", "v2", spec=wide),
        serving(shop, "v2", spec=small),
    )
    install(shop, charts, {f"{n}.0.0": {"crds": [crd]} for n, crd in enumerate(crds, 1)}, "--set=token=hush")
    shop.create(spec={"size": 1, "colour": "red"})

    other = shop.guarded("upgrade", "local/shop", "--set=token=other", expect=3).err
    report = shop.guarded("upgrade", "local/shop", "--set=token=hush", "--timeout=90s", expect=3).err
    first, last = steps_of(report)
    paste(shop.sh, first)
    paste(shop.sh, last)

    assert ("--set=AS_YOU_GAVE_IT" in steps_of(other)[0], "other" in "".join(steps_of(other))) == (
        True,
        False,
    )
    assert (first.endswith("--timeout=90s"), "hush" in report) == (True, False)
    assert last.endswith(f"--timeout=90s --migrate --allow field-removed:{shop.name}")
    assert re.search(r"The waivers for 3.0.0 accept .*\n.*\.spec\.colour is gone", report)
    assert shop.sh.helm("get", "values", "shop", "-n", shop.namespace, "-o", "json").json() == {
        "token": "hush"
    }


def test_a_version_that_does_not_render_is_passed_over(shop, charts):
    history = two_hops(shop)
    history["0.16.2"]["templates"] = ['{{ fail "broken" }}']
    install(shop, charts, history)
    shop.create()

    report = shop.guarded("diff", "local/shop", expect=3).out

    assert versions_in(steps_of(report)) == ["0.10.0", "1.3.0", "2.9.0"]


def test_no_route_is_printed_that_a_later_stop_would_block(shop, charts):
    history = two_hops(shop)
    history["2.9.0"]["crds"][0]["spec"]["scope"] = "Cluster"
    install(shop, charts, history)
    shop.create()

    report = shop.guarded("diff", "local/shop", expect=3).out

    assert "No route goes through. After a stop at 0.16.2, 1.3.0" in report
    assert "crdsafe upgrade" not in report


def test_a_stop_that_does_not_exist_is_not_advised(shop, charts):
    crds = shop.crd(), shop.crd(versions=[version("v2", obj(replicas=INTEGER))])
    install(shop, charts, {f"{n}.0.0": {"crds": [crd]} for n, crd in enumerate(crds, 1)})
    shop.create()

    report = shop.guarded("upgrade", "local/shop", "--follow-route", expect=3).err

    assert "no such version of the chart was found" in report
    assert ("such a stop" in report, shop.revision()) == (False, 1)


def test_without_a_release_the_route_is_one_of_applies(shop, charts):
    charts.fill(two_hops(shop))
    shop.sh.apply(serving(shop, "v1"))
    cart = shop.create()

    for step in steps_of(shop.sh.crdsafe("diff", "shop", "--repo", charts.url, expect=3).out):
        assert step.startswith("kubectl crdsafe apply shop --repo")
        paste(shop.sh, step)

    assert shop.still_has(cart, "v3")


def test_objects_are_migrated_before_their_stored_version_stops_being_served(shop, charts):
    last = shop.crd(versions=[version("v1", served=False, storage=False), version("v2")])
    crds = serving(shop, "v1"), serving(shop, "v1", "v2"), last
    install(shop, charts, {f"{n}.0.0": {"crds": [crd]} for n, crd in enumerate(crds, 1)})
    shop.create(spec={"size": 1})

    shop.guarded("upgrade", "local/shop", "--follow-route")

    assert (shop.live["status"]["storedVersions"], shop.revision()) == (["v2"], 3)
