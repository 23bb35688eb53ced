"""`--follow-route`: which stops it takes, where it halts, and how it goes on."""

import re
import shlex

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.charts import config_map, hook, when
from tests.support.conversion import ConversionWebhook, renaming
from tests.support.routes import (
    installed,
    paste,
    serving,
    steps_of,
    three_steps,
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
