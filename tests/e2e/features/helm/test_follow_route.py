import re
import shlex

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj
from tests.support.chart_repository import ChartRepository
from tests.support.charts import KEEP, config_map, hook, own, when
from tests.support.conversion import ConversionWebhook, behind_service, renaming, service
from tests.support.outlook import install
from tests.support.routes import (
    paste,
    serving,
    steps_of,
    through_a_converter,
    two_hops,
)

CONTROLLER = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "controller"},
    "spec": {
        "selector": {"matchLabels": {"app": "shop"}},
        "template": {
            "metadata": {"labels": {"app": "shop"}},
            "spec": {"containers": [{"name": "main", "image": "shop:{{ .Chart.Version }}"}]},
        },
    },
}


@pytest.fixture
def route(helm_shop):
    """Installs the oldest chart of a history, and gives the command that follows the route to the newest."""
    with ChartRepository(helm_shop.sh) as charts:

        def install(history):
            charts.fill(history)
            charts.add()
            helm_shop.helm("install", "local/shop", "--version", next(iter(history)))
            helm_shop.sh.wait_established(helm_shop.name)
            return lambda *more, **how: helm_shop.guarded(
                "upgrade", "local/shop", "--follow-route", *more, **how
            )

        yield install


def installed(shop):
    return shop.sh.helm("list", "-n", shop.namespace, "-o", "json").json()[0]["chart"].removeprefix("shop-")


def undos(report):
    return re.findall(r"To undo: (.*)", report)


def report_status(shop, **status):
    path = f"/apis/apps/v1/namespaces/{shop.namespace}/deployments/controller"
    status = {"observedGeneration": shop.sh.plane.api("GET", path)["metadata"]["generation"], **status}
    shop.sh.plane.api("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")


@pytest.mark.parametrize("place", ["crds", "templates"])
def test_it_converts_and_migrates_on_the_way_and_each_stop_has_one_undo_that_works(helm_shop, route, place):
    shop = helm_shop
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        follow = route(through_a_converter(shop, webhook, place))
        shop.create(spec={"size": 7})

        shown = follow("--dry-run").err
        assert ("The route has 2 stops" in shown, installed(shop)) == (True, "0.9.0")
        report = follow().err

        assert (installed(shop), shop.get(version="v2")["spec"]) == ("3.0.0", {"replicas": 7})
        assert (len(undos(report)), "has changed" in report) == (2, False)
        for undo in reversed(undos(report)):
            shop.sh.run(*shlex.split(undo), "--yes")
    assert (installed(shop), shop.get()["spec"]) == ("0.9.0", {"size": 7})


def test_it_stops_for_a_deployers_manifests_and_goes_on_once_they_are_converted(helm_shop, route):
    shop = helm_shop
    follow = route(dict(list(two_hops(shop).items())[:4]))
    manifest = shop.sh.write("gitops/cart.json", shop.widget())
    sync = "apply", "--server-side", "--field-manager=kustomize-controller", "-f", manifest
    shop.sh.kubectl(*sync)

    stopped = follow(expect=3).err
    assert installed(shop) == "0.16.2"
    follow(expect=3)
    paste(shop.sh, re.search(r"^  (helm crdsafe convert .*)", stopped, re.MULTILINE)[1], PATH="gitops")
    shop.sh.kubectl(*sync)
    follow()

    assert (installed(shop), shop.get(version="v2")["spec"]) == ("0.17.0", {"size": 1})


def three_steps(shop, specs=(None, None, None), **parts):
    served = ["v1"], ["v1", "v2"], ["v2"]
    crds = (serving(shop, *names, spec=spec) for names, spec in zip(served, specs, strict=True))
    return {f"{n}.0.0": {"crds": [crd], **parts} for n, crd in enumerate(crds, 1)}


def stop_command(report):
    return shlex.split(re.search(r"^To accept every block .*\n  (.*)", report, re.MULTILINE)[1])


def test_it_never_adds_a_waiver_and_the_one_that_it_prints_is_for_one_stop(helm_shop, route):
    shop = helm_shop
    follow = route(three_steps(shop, (obj(size=INTEGER, colour=STRING), obj(size=INTEGER), obj(on=STRING))))
    shop.create(spec={"size": 1, "colour": "red"})

    stopped = follow(expect=3).err
    assert installed(shop) == "1.0.0"
    shop.sh.run(*stop_command(stopped))
    stopped = follow(expect=3).err

    assert (installed(shop), shop.get(version="v2")["spec"]) == ("2.0.0", {"size": 1})
    shop.sh.run(*stop_command(stopped))
    assert (installed(shop), shop.get(version="v2")["spec"]) == ("3.0.0", {})


def test_a_dry_run_exits_3_if_a_later_stop_needs_a_person(helm_shop, route):
    follow = route(three_steps(helm_shop, (None, None, obj(on=STRING))))
    helm_shop.create()

    follow("--dry-run", expect=3)


def test_a_rewrite_runs_at_one_stop_only(helm_shop, route):
    shop, large = helm_shop, INTEGER | {"minimum": 1000}
    specs = obj(size=INTEGER, colour=STRING), obj(size=large, colour=STRING), obj(size=large)
    follow = route(three_steps(shop, specs))
    shop.create(spec={"size": 7, "colour": "red"})
    flags = f"--rewrite={shop.name}=.spec.size *= 1000", f"--allow=field-removed:{shop.name}"

    assert "--rewrite is for one change" in follow(*flags, expect=1).err
    first, last = steps_of(shop.guarded("upgrade", "local/shop", *flags, expect=3).err)
    paste(shop.sh, first)
    assert "changes the object on every run" in shop.guarded("upgrade", "local/shop", *flags, expect=3).err
    paste(shop.sh, last)

    assert (installed(shop), shop.get(version="v2")["spec"]) == ("3.0.0", {"size": 7000})


@pytest.mark.parametrize("more", [{}, {"old": False}], ids=["on top", "own alone"])
@pytest.mark.parametrize("how", ["followed", "pasted"])
def test_a_stop_keeps_the_releases_values_where_the_target_takes_others(helm_shop, route, how, more):
    shop, history = helm_shop, three_steps(helm_shop)
    for number, key in ("1.0.0", "old"), ("2.0.0", "old"), ("3.0.0", "new"):
        history[number]["templates"] = [when(f".Values.{key}", config_map("data"))]
    follow = route(history)
    shop.helm("upgrade", "local/shop", "--version=1.0.0", "--set=old=true")
    shop.create()
    read = "get", "configmap/data", "-n", shop.namespace, "-o=jsonpath={.metadata.uid}"
    uid, flags = (
        shop.sh.kubectl(*read).out,
        ("--reset-values", "-f", shop.sh.write("new.json", {"new": True} | more)),
    )

    if how == "followed":
        assert follow(*flags, "-o", "json").json()["config"] == {"new": True} | more
    else:
        for step in steps_of(shop.guarded("upgrade", "local/shop", *flags, expect=3).err):
            paste(shop.sh, step)

    assert (installed(shop), shop.sh.kubectl(*read).out) == ("3.0.0", uid)


@pytest.mark.parametrize("converts", [False, True])
def test_a_stop_whose_helm_upgrade_failed_is_taken_again(helm_shop, route, converts):
    shop = helm_shop
    with ConversionWebhook(renaming({"v1": "size", "v2": "replicas"})) as webhook:
        history = through_a_converter(shop, webhook) if converts else three_steps(shop)
        stop = "1.4.0" if converts else "2.0.0"
        history[stop]["templates"] = [when("not .Values.ok", hook(config_map("Bad_Name"), "pre-upgrade"))]
        follow = route(history)
        shop.create()

        follow(expect=1)
        follow(expect=1)
        assert installed(shop) == stop
        follow("--set=ok=true")

    revisions = [(r["chart"], r["status"]) for r in shop.helm("history", "-o", "json").json()]
    assert revisions[-2:] == [(f"shop-{stop}", "superseded"), ("shop-3.0.0", "deployed")]


def test_a_stop_that_refuses_the_new_values_gets_the_releases_and_a_placeholder_does_not_run(
    helm_shop, route
):
    shop, history = helm_shop, three_steps(helm_shop)
    history["2.0.0"]["templates"] = ['{{ if .Values.new }}{{ fail "no such value" }}{{ end }}']
    route(history)
    shop.create()

    first, last = steps_of(shop.guarded("upgrade", "local/shop", "--set=new=1", expect=3).err)
    paste(shop.sh, first)

    assert "AS_YOU_GAVE_IT" in shop.sh.run(*shlex.split(last), expect=1).err
    assert installed(shop) == "2.0.0"


def test_a_subcharts_crd_that_went_ahead_does_not_spare_the_release_its_stop(helm_shop, route):
    shop, history = helm_shop, three_steps(helm_shop)
    follow = route({number: {"part": parts} for number, parts in history.items()})
    shop.create()
    shop.sh.apply(*history["2.0.0"]["crds"])

    follow()

    assert [r["chart"] for r in shop.helm("history", "-o", "json").json()] == [f"shop-{n}" for n in history]


def test_a_stop_takes_no_version_away_that_the_target_serves(helm_shop, route):
    shop, history = helm_shop, three_steps(helm_shop)
    follow = route(history | {"4.0.0": {"crds": [serving(shop, "v3")]}})
    shop.sh.apply(serving(shop, "v1", "v2", "v3"))
    shop.create()

    follow()

    assert [r["chart"] for r in shop.helm("history", "-o", "json").json()] == ["shop-1.0.0", "shop-4.0.0"]


def test_it_passes_over_a_version_that_the_server_refuses(helm_shop, route):
    shop, rule = helm_shop, {"x-kubernetes-validations": [{"rule": "self.noSuchFunction()"}]}
    refused = serving(shop, "v1", "v2", spec=obj(size=INTEGER, tag=STRING | rule))
    follow = route(three_steps(shop) | {"2.1.0": {"crds": [refused]}})
    shop.create()

    assert ("--version 2.0.0" in follow().err, installed(shop)) == (True, "3.0.0")


def test_it_does_not_set_out_on_a_route_that_the_account_cannot_finish(helm_shop, route):
    shop, user = helm_shop, helm_shop.namespace
    follow = route(three_steps(shop))
    shop.create()
    reads = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    writes = {"apiGroups": ["*"], "resources": ["secrets", "customresourcedefinitions"], "verbs": ["*"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": user}}
    shop.sh.apply(role | {"rules": [reads, writes]})
    shop.sh.kubectl("create", "clusterrolebinding", user, "--clusterrole", user, "--user", user)

    report = follow("--kube-as-user", user, expect=1).err

    assert (f"patch {shop.name}" in report, installed(shop)) == (True, "1.0.0")
    assert all(f"--kube-as-user {user}" in step for step in steps_of(report) or [""])


def test_it_waits_for_the_controller_of_a_stop_also_in_a_later_run(helm_shop, route):
    shop = helm_shop
    follow = route({n: c | {"templates": [CONTROLLER]} for n, c in list(two_hops(shop).items())[:4]})
    shop.create()
    report_status(shop, replicas=1, updatedReplicas=1, readyReplicas=1)

    assert "controller to roll out" in follow("--timeout=2s", "--description=mine", expect=1).err
    report_status(shop, replicas=1, updatedReplicas=1, readyReplicas=0)
    assert "controller to roll out" in follow("--timeout=1s", expect=1).err
    assert installed(shop) == "0.16.2"
    report_status(shop, replicas=1, updatedReplicas=1, readyReplicas=1)
    follow()

    assert installed(shop) == "0.17.0"


def test_a_stop_whose_crds_did_not_all_arrive_is_finished_first(helm_shop, route):
    shop = helm_shop
    follow = route(dict(list(two_hops(shop).items())[:4]))
    cart = shop.create()
    # As after a kill between Helm and the steps that follow it.
    shop.helm("upgrade", "local/shop", "--version", "0.16.2")

    follow()

    assert (installed(shop), shop.still_has(cart, "v2")) == ("0.17.0", True)


def test_a_routine_upgrade_says_nothing_of_a_route(helm_shop, route):
    follow = route(dict(list(two_hops(helm_shop).items())[:2]))

    assert ("route" in follow().err, installed(helm_shop)) == (False, "0.10.0")


def with_secret(shop, *keys):
    """Each version has a Secret behind its key."""
    secret, history = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}, three_steps(shop)
    for content, key in zip(history.values(), keys, strict=True):
        content["templates"] = [
            when(f".Values.{key}", secret),
            when(".Values.dashboard", config_map("dashboard")),
        ]
    return history


def test_a_stop_gets_the_values_that_keep_what_the_target_keeps(shop, charts):
    charts.fill(with_secret(shop, "persistence", "storage", "storage"))
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0", "--set=persistence=true,dashboard=true")
    shop.create()
    reading = "get", "secret/key", "-n", shop.namespace, "-o=jsonpath={.metadata.uid}"
    before = shop.sh.kubectl(*reading).out

    shop.guarded("upgrade", "local/shop", "--follow-route", "--set=storage=true,dashboard=false")

    assert shop.sh.kubectl(*reading).out == before


def test_a_version_that_would_delete_what_the_target_keeps_is_no_stop(shop, charts):
    charts.fill(with_secret(shop, "persistence", "storage", "persistence"))
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0", "--set=persistence=true")
    shop.create()

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", expect=3)

    assert f"2.0.0 is no stop: it would delete Secret {shop.namespace}/key" in halted.err


def test_a_stop_that_refuses_the_old_values_gets_the_new_ones_alone(shop, charts):
    schema = {"type": "object", "additionalProperties": False, "properties": {"new": {}}}
    for number in "2.0.0", "3.0.0":
        shop.sh.write(f"sources/shop-{number}/values.schema.json", schema)
    charts.fill(three_steps(shop))
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0", "--set=old=true")
    cart = shop.create()

    shop.guarded("upgrade", "local/shop", "--follow-route", "--set=new=true")

    assert shop.still_has(cart, "v2")


def test_a_version_that_would_unmark_what_the_target_drops_is_no_stop(shop, charts):
    secret, history = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}, three_steps(shop)
    history["1.0.0"]["templates"] = [secret | {"metadata": {"name": "key", **KEEP}}]
    history["2.0.0"]["templates"] = [secret]
    charts.fill(history)
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0")
    shop.create()

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", expect=3)

    assert f"2.0.0 is no stop: it would delete Secret {shop.namespace}/key" in halted.err


def test_a_stop_cannot_rely_on_values_that_the_one_before_it_changes(shop, charts):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    served = ["v1"], ["v1", "v2"], ["v2", "v3"], ["v3"]
    conditions = "true", "true", "not .Values.storage", "true"
    history = {
        f"{number}.0.0": {"crds": [serving(shop, *names)], "templates": [when(condition, secret)]}
        for number, (names, condition) in enumerate(zip(served, conditions, strict=True), 1)
    }
    charts.fill(history)
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0")
    shop.create()

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", "--set=storage=true", expect=3)

    assert ("3.0.0 is no stop: it needs the release's" in halted.err, installed(shop)) == (True, "1.0.0")


def test_a_move_whose_values_cannot_be_printed_asks_for_them(shop):
    new = crd(f"new.{shop.group}")
    shop.helm("install", shop.chart(templates=[shop.crd()]))
    shop.create()
    upgrade = "upgrade", shop.chart(templates=[when(".Values.crds", new)]), "--set=crds=true"

    halted = shop.guarded(*upgrade, expect=3)
    paste(
        shop.sh,
        re.search("helm crdsafe move .*", halted.err)[0],
        FILE=shop.sh.write("v.json", {"crds": True}),
    )

    shop.guarded(*upgrade)


def test_the_undo_of_a_stop_that_dropped_the_converter_needs_no_waiver(shop):
    converted = serving(shop, "v1", "v2", conversion=behind_service(shop.namespace))
    shop.helm("install", shop.chart(crds=[converted], templates=[service()]))
    shop.sh.wait_established(shop.name)
    cart = shop.create(version="v2")
    done = shop.guarded("upgrade", shop.chart(crds=[serving(shop, "v2")]), "--follow-route")

    shop.sh.helm_crdsafe(*shlex.split(re.search("To undo: helm crdsafe (.*)", done.err)[1]), "--yes")

    assert (shop.live["spec"]["conversion"]["strategy"], shop.still_has(cart, "v2")) == ("Webhook", True)


def test_an_undo_does_not_wait_for_a_converter_that_helm_will_not_bring(shop):
    converted = serving(shop, "v1", "v2", conversion=behind_service(shop.namespace))
    shop.helm("install", shop.chart(crds=[converted]))
    shop.sh.wait_established(shop.name)
    shop.create(version="v2")
    done = shop.guarded("upgrade", shop.chart(crds=[serving(shop, "v2")]), "--follow-route")
    undo = shlex.split(re.search("To undo: helm crdsafe (.*)", done.err)[1])

    refused = shop.sh.helm_crdsafe(*undo, "--yes", expect=3)

    assert "conversion-webhook-missing" in refused.out + refused.err
    assert shop.live["spec"]["conversion"]["strategy"] == "None"


def test_a_stop_does_not_delete_what_the_stop_before_it_made(shop, charts):
    key = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}}
    history = {"false": ["v1"], "true": ["v1", "v2"], ".Values.tls": ["v2", "v3"], "1": ["v3"]}
    charts.fill(
        {
            f"{major}.0.0": {"crds": [serving(shop, *served)], "templates": [when(condition, key)]}
            for major, (condition, served) in enumerate(history.items(), 1)
        }
    )
    charts.add()
    shop.helm("install", "local/shop", "--version=1.0.0")
    shop.create()

    halted = shop.guarded("upgrade", "local/shop", "--follow-route", expect=3)

    assert ("3.0.0 is no stop" in halted.err, shop.revision()) == (True, 2)
    shop.sh.kubectl("get", "secret", "key", "-n", shop.namespace)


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
