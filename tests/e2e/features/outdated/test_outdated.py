"""The verdict on a release that Helm deploys, and the report."""

import json
import math
import shlex

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.chart_repository import ChartRepository
from tests.support.charts import KEEP, config_map, when, write_chart
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.neglected import NEWEST, SAFE, neglect
from tests.support.outlook import install, narrowing, outlook, summary
from tests.support.proxy import Proxy
from tests.support.routes import paste, serving, two_hops
from tests.support.shop import SMALL, WIDE, WIDER


def test_what_it_says_is_what_then_happens_and_it_only_reads(shop, charts):
    install(shop, charts, narrowing(shop, "templates"))
    charts.add()
    shop.create(spec={"size": 1, "colour": "red"})

    methods = set()
    with Proxy(shop.sh.plane, lambda request, forward: methods.add(request.method) or forward()) as proxy:
        entry = outlook(shop, env=proxy.env(shop.sh.home))
    text = shop.sh.helm_crdsafe(
        "outdated", "--release", "shop", "-n", shop.namespace, "--fail-on=warn", expect=3
    )

    assert methods == {"GET"}
    assert summary(entry) == ("blocked", "1.0.0", "2.0.0", "1.2.0")
    assert [(f["rule"], f["path"]) for f in entry["findings"]] == [("field-removed", ".spec.colour")]
    assert "1.0.0       2.0.0    1.2.0        1 object would lose .spec.colour" in text.out
    shop.guarded("upgrade", "local/shop", expect=3)
    shop.guarded("upgrade", "local/shop", "--version", entry["safeUpTo"])
    shop.sh.run(*shlex.split(entry["commands"][0]))
    assert summary(outlook(shop, "--fail-on=warn")) == ("current", "2.0.0", "2.0.0", "2.0.0")


def test_what_cannot_be_pulled_or_rendered_is_named_and_never_current(shop):
    with ChartRepository(shop.sh) as charts:
        install(shop, charts, {"1.0.0": {"crds": [shop.crd()]}, "2.0.0": {"templates": ['{{ fail "no" }}']}})
        charts.add()
        broken = outlook(shop)
    gone = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out

    assert (broken["verdict"], broken["newest"], broken["commands"]) == ("unknown", "2.0.0", [])
    assert "cannot render the chart" in broken["error"]["message"]
    assert ("did not answer: local" in gone, "current" in gone) == (True, False)


def test_a_subcharts_crds_count(shop, charts):
    for number, spec in ("1.0.0", WIDE), ("2.0.0", SMALL):
        write_chart(
            shop.sh.home / "sources" / f"shop-{number}" / "charts" / "crds",
            name="crds",
            crds=[shop.crd(spec)],
        )
    declared = {"dependencies": [{"name": "crds", "version": "1.0.0"}]}
    install(shop, charts, {"1.0.0": declared, "2.0.0": declared})
    shop.create(spec={"colour": "red"})

    assert summary(outlook(shop, "--source", f"shop={charts.url}")) == ("blocked", "1.0.0", "2.0.0", "1.0.0")


def test_a_pre_release_is_behind_a_later_one_and_stale_crds_are_not_current(shop, charts):
    history = {"2.0.0-rc.2": {"crds": [shop.crd(WIDE)]}, "2.0.0-rc.10": {"crds": [shop.crd(WIDER)]}}
    install(shop, charts, history)
    charts.add()
    assert summary(outlook(shop)) == ("safe", "2.0.0-rc.2", "2.0.0-rc.10", "2.0.0-rc.10")

    shop.helm("upgrade", "local/shop", "--version", "2.0.0-rc.10")
    entry = outlook(shop, "--fail-on=warn", expect=3)
    paste(shop.sh, *entry["commands"])

    assert [f["rule"] for f in entry["findings"]] == ["stale-crd"]
    assert (outlook(shop)["verdict"], "weight" in shop.fields) == ("current", True)


def test_crds_that_are_ahead_of_the_newest_chart_are_no_reason_to_upgrade(shop, charts):
    install(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}})
    shop.sh.apply(shop.crd(WIDER))

    assert outlook(shop, "--source", f"shop={charts.url}")["verdict"] == "current"


def test_a_failed_release_is_named_and_its_values_are_not(shop, charts):
    charts.fill({"1.0.0": {"crds": [shop.crd()], "templates": [config_map("BAD_NAME")]}})
    charts.add()
    shop.helm("install", "local/shop", "--set", "db.password=hunter2", expect=1)
    failed = outlook(shop)
    quoting = '{{ fail (printf "bad %s, %s" .Values.db.password (b64enc .Values.db.password)) }}'
    charts.fill({"2.0.0": {"templates": [quoting]}})

    assert (failed["verdict"], failed["error"]["message"]) == (
        "unknown",
        "its revision 1 has the status failed",
    )
    error = outlook(shop)["error"]
    assert error["message"] == "cannot render the chart at shop/templates/0.yaml:1"
    charts.add()
    assert "bad hunter2" in shop.sh.run(*shlex.split(error["remedy"].rpartition(": ")[2]), expect=1).err


def test_a_stop_that_does_not_render_quotes_no_value(shop, charts):
    quoting = '{{ fail (toJson .Values | b32enc | printf "bad %s") }}'
    history = two_hops(shop)
    between = {"1.0.0": history["0.10.0"] | {"templates": [quoting]}, "2.0.0": history["0.17.0"]}
    install(shop, charts, {"0.9.0": history["0.9.0"], **between})
    shop.create()

    text = shop.sh.crdsafe(
        "outdated", "--release", f"{shop.namespace}/shop", f"--source=shop={charts.url}"
    ).out

    assert ("1.0.0 does not render" in text, "bad " in text) == (True, False)


def test_it_names_what_it_cannot_read_or_pull_and_goes_on(shop, charts):
    install(shop, charts, two_hops(shop))
    charts.add()
    (shop.sh.home / "repository" / "shop-0.16.2.tgz").unlink()
    shop.create()
    shop.sh.write("git/all.yaml", "{{ if .Values.a }}\nkind: A\n{{ end }}", shop.widget("search"))
    for name, text in {"Chart.yaml": "name: a", "renovate.json": "[1]", "broken.yaml": "a: ["}.items():
        shop.sh.write(f"git/{name}", text)

    flags = "--release", f"{shop.namespace}/shop", "--objects=git", "--source=shpo=a/b", "-o", "json"
    result = shop.sh.crdsafe("outdated", *flags)

    (entry,) = result.json()["releases"]
    assert (entry["verdict"], "404" in entry["unchecked"][-1]["reason"]) == ("blocked", True)
    assert entry["users"][0]["files"] == [{"file": "git/all.yaml", "line": 5}]
    unread = [gap["crd"] for gap in result.json()["unchecked"] if gap["crd"].startswith("git/")]
    assert unread == ["git/all.yaml:1", "git/broken.yaml:1"]
    assert "warning: --source names shpo" in result.err


def test_an_account_for_one_namespace_is_offered_no_waiver_for_what_it_cannot_see(shop, charts):
    install(shop, charts, narrowing(shop))
    charts.add()
    user, kubectl = shop.namespace, shop.sh.kubectl
    kubectl("create", "rolebinding", user, "--clusterrole=cluster-admin", "--user", user, "-n", user)
    kubectl("create", "clusterrole", user, "--verb=get,list", "--resource=customresourcedefinitions")
    kubectl("create", "clusterrolebinding", user, "--clusterrole", user, "--user", user)

    entry = outlook(shop, "--as", user)

    assert (summary(entry), entry["commands"]) == (("unknown", "1.0.0", "2.0.0", None), [])
    assert f"Get permission to list {shop.name}" in entry["error"]["remedy"]


def test_a_crd_that_plain_helm_would_delete_is_kept_first(shop, charts):
    charts.fill({"1.0.0": {"templates": [when(".Values.installCRDs", shop.crd())]}, "2.0.0": {}})
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0", "--set=installCRDs=true")
    cart = shop.create()

    text = shop.sh.crdsafe("outdated", "--release", f"{shop.namespace}/shop").out
    paste(shop.sh, outlook(shop)["commands"][0])
    kept = outlook(shop)
    shop.helm("upgrade", "local/shop")

    assert "1 CRD with objects would be deleted" in text
    assert (kept["verdict"], kept["findings"][0]["rule"], shop.still_has(cart)) == (
        "safe",
        "crd-dropped",
        True,
    )


def test_a_chart_does_not_run_ahead_of_the_release_that_has_its_crds(shop, charts):
    history = {"1.0.0": ["v1"], "2.0.0": ["v1", "v2"], "3.0.0": ["v2"]}
    charts.fill({n: {"crds": [serving(shop, *names)]} for n, names in history.items()})
    charts.fill({"1.0.0": {"templates": [serving(shop, "v1")]}}, name="shop-crd")
    charts.add()
    shop.sh.helm("install", "shop-crd", "local/shop-crd", "-n", shop.namespace)
    shop.helm("install", "local/shop", "--version=1.0.0", "--skip-crds")

    behind = outlook(shop)
    shop.helm("upgrade", "local/shop")

    assert (summary(behind), behind["commands"]) == (("blocked", "1.0.0", "3.0.0", "1.0.0"), [])
    assert f"Upgrade release {shop.namespace}/shop-crd first" in behind["findings"][0]["remedy"]
    assert [outlook(shop, *flags)["verdict"] for flags in ([], ["--exclude", shop.name])] == [
        "blocked",
        "current",
    ]


def test_objects_move_to_a_new_group_whose_crd_is_behind_a_value(shop, charts):
    crds = {"1.0.0": shop.crd(), "2.0.0": crd(f"new-{shop.group}")}
    charts.fill({n: {"templates": [when(".Values.installCRDs", each)]} for n, each in crds.items()})
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0", "--set=installCRDs=true")
    shop.create()

    for command in (commands := outlook(shop)["commands"]):
        paste(shop.sh, command)

    assert not any("--allow" in command for command in commands)
    assert "cart" in shop.sh.kubectl("get", f"widgets.new-{shop.group}", "-n", shop.namespace).out


def test_forty_releases_take_few_pulls_and_one_screen(own_sh):
    sh = own_sh
    with ChartRepository(sh) as charts:
        neglect(sh, charts)
        before = len(charts.pulls)

        lines = sh.crdsafe("outdated").out.splitlines()

        assert len(charts.pulls) - before <= 10 * (2 + math.ceil(math.log2(100)))
    rows = [line.split()[1:4] for line in lines if line.startswith("default/")]
    assert rows == [["1.0.0", NEWEST, SAFE]] * 10
    assert (len(lines) <= 24, max(map(len, lines)) <= 100) == (True, True)
    assert lines[-1].startswith("30 other releases are current, or ship no CRD.")


@pytest.mark.parametrize("marks", [KEEP, {}])
def test_a_crd_that_a_renamed_value_leaves_out_blocks(shop, charts, marks):
    old, new = (shop.crd(spec, metadata=marks) for spec in (WIDE, WIDER))
    history = {"1.0.0": when(".Values.installCRDs", old), "2.0.0": when(".Values.crds", new)}
    charts.fill({number: {"templates": [template]} for number, template in history.items()})
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0", "--set=installCRDs=true")
    shop.sh.wait_established(shop.name)
    shop.create()

    entry = outlook(shop)

    assert (entry["verdict"], entry["findings"][-1]["rule"], entry["steps"]) == ("blocked", "stale-crd", [])
    assert ("helm-deletes-crd" in str(entry["findings"])) == (not marks)


@pytest.mark.parametrize("place", ["template", "file", "subchart"])
def test_a_crd_that_goes_behind_a_value_blocks_wherever_it_is(shop, charts, place):
    new = {
        "template": {"templates": [when(".Values.crds", shop.crd(WIDER))]},
        "file": {"templates": ['{{ if .Values.crds }}{{ .Files.Get "files/crd.yaml" }}{{ end }}']},
        "subchart": {
            "part": {"crds": [shop.crd(WIDER)]},
            "dependencies": [{"name": "part", "version": "2.0.0", "condition": "crds.enabled"}],
            "values": {"crds": {"enabled": False}},
        },
    }
    if place == "file":
        shop.sh.write("sources/shop-2.0.0/files/crd.yaml", json.dumps(shop.crd(WIDER)))
    install(shop, charts, {"1.0.0": {"crds": [shop.crd(WIDE)]}, "2.0.0": new[place]})
    charts.add()
    shop.create()

    entry = outlook(shop)

    assert [f["rule"] for f in entry["findings"] if f["severity"] == "block"] == ["stale-crd"]


def test_a_group_that_moves_within_a_subchart_is_seen(shop, charts):
    new = crd(f"new.{shop.group}")
    install(shop, charts, {"1.0.0": {"part": {"crds": [shop.crd()]}}, "2.0.0": {"part": {"crds": [new]}}})
    charts.add()
    shop.create()

    entry = outlook(shop)
    for command in entry["commands"]:
        paste(shop.sh, command)

    assert (entry["verdict"], outlook(shop)["verdict"]) == ("blocked", "current")
    assert "cart" in shop.sh.kubectl("get", new["metadata"]["name"], "-n", shop.namespace).out


def test_a_waiver_does_not_cover_what_only_a_converter_will_show(shop, charts):
    old, kept = (
        obj(size=INTEGER, colour=STRING, note=STRING),
        obj(replicas=INTEGER, colour=STRING, note=STRING),
    )
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        both = shop.crd(
            versions=[version("v1", old, storage=False), version("v2", kept)], conversion=webhook.conversion
        )
        crds = shop.crd(old), both, shop.crd(versions=[version("v2", obj(replicas=INTEGER))])
        install(shop, charts, {f"{n}.0.0": {"crds": [each]} for n, each in enumerate(crds, 1)})
        charts.add()
        shop.create("cart", {"size": 7, "colour": "red"})
        shop.create("other", {"note": "x"})

        *first, last = outlook(shop)["commands"]
        for command in first:
            paste(shop.sh, command)
        with pytest.raises(AssertionError, match=r"(?s)exited 3.*BLOCK +field-removed +\.spec\.colour"):
            paste(shop.sh, last)

        assert last.endswith(f"--allow field-removed:{shop.name}:.spec.note")
        assert shop.get(version="v2")["spec"] == {"replicas": 7, "colour": "red"}
