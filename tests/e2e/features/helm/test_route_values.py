"""A stop's values: which it gets, and what they must not make it delete."""

import re
import shlex

import pytest

from tests.support.builders import crd
from tests.support.charts import KEEP, config_map, when
from tests.support.routes import (
    installed,
    paste,
    serving,
    steps_of,
    three_steps,
)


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
