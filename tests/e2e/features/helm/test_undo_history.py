"""The undo of a Helm command tells that command's revisions from those of anybody else."""

import os
import signal
import subprocess
import time

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.charts import config_map, hook, own, when, write_chart
from tests.support.company import ENDLESS_JOB, owning, specs
from tests.support.faults import answering
from tests.support.proxy import HangUp, Proxy
from tests.support.releases import deployed_chart, follow
from tests.support.shop import on_both_helms

NARROW = obj(size=INTEGER)
WIDE, WIDER = obj(size=INTEGER, note=STRING), obj(size=INTEGER, note=STRING, weight=INTEGER)
NOTED = {"size": 1, "note": "precious"}


def config_maps(shop):
    items = shop.sh.plane.api("GET", f"/api/v1/namespaces/{shop.namespace}/configmaps")["items"]
    return {item["metadata"]["name"]: item.get("data") for item in items}


def test_an_undo_does_not_take_a_later_upgrade_with_it(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(NARROW)]))
    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDE)]))
    shop.helm("upgrade", shop.chart(crds=[shop.crd(WIDE)]))

    assert "undo-exceeds-command" in follow(shop.sh, done.err, "restore", expect=3).out
    assert (deployed_chart(shop), shop.fields) == ("shop-3.0.0", {"size", "note"})


def test_an_undo_after_a_retry_removes_what_the_first_try_created(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[config_map(), hook(ENDLESS_JOB, "post-upgrade")])
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    time.sleep(1)
    done = shop.guarded("upgrade", chart, "--no-hooks")

    follow(shop.sh, done.err, "restore")

    assert shop.fields == {"size", "note"}


def test_two_upgrades_are_undone_in_turn(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(NARROW)]))
    first = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDE)]))
    second = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDER)]))

    follow(shop.sh, second.err, "restore")
    follow(shop.sh, first.err, "restore")

    assert shop.fields == {"size"}


def test_the_undo_of_a_command_that_made_no_revision_leaves_a_later_upgrade(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(NARROW)]))
    widgets.apply("cart")

    def refuse_the_record(request, forward):
        is_record = request.method == "POST" and "/secrets" in request.path
        return answering(403, "exceeded quota")(request, forward) if is_record else forward()

    with Proxy(shop.sh.plane, refuse_the_record) as proxy:
        chart = shop.chart(crds=[shop.crd(WIDE)])
        failed = shop.guarded("upgrade", chart, env=proxy.env(shop.sh.home), expect=1)
    shop.helm("upgrade", shop.chart(templates=[config_map("hotfix")]))

    blocked = follow(shop.sh, failed.err, "restore", expect=3)

    assert "has been deployed again since" in blocked.out + blocked.err


@pytest.mark.parametrize("later", ["failed upgrade", "new installation"])
def test_a_later_deployment_blocks_the_undo_whatever_its_number_and_status(shop, widgets, later):
    shop.sh.apply(shop.crd(WIDE))
    widgets.apply("cart", NOTED)
    done = shop.guarded("install", shop.chart(crds=[shop.crd(WIDER)]))
    if later == "failed upgrade":
        shop.helm(
            "upgrade", shop.chart(templates=[hook(ENDLESS_JOB, "post-upgrade")]), "--timeout=1s", expect=1
        )
    else:
        shop.helm("uninstall")
        shop.helm("install", shop.chart())

    blocked = follow(shop.sh, done.err, "restore", expect=3)

    assert "has been deployed again since" in blocked.out + blocked.err


def test_a_hotfix_between_two_tries_is_what_the_second_goes_back_to(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    hotfix = own(shop.widget("hotfix", NOTED))
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[hotfix, hook(ENDLESS_JOB, "pre-upgrade")])
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    shop.helm("upgrade", shop.chart(templates=[hotfix]))
    done = shop.guarded("upgrade", chart, "--no-hooks", "--backup=needed")

    assert "has been deployed since" in done.err
    assert "also holds" not in done.err


def test_a_retrys_own_rollback_is_no_later_deployment(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    failed = shop.guarded("upgrade", chart, "--timeout=2s", "--atomic", expect=1)

    follow(shop.sh, failed.err, "restore")

    assert ("also holds" in failed.err, shop.fields) == (True, {"size", "note"})


@pytest.mark.parametrize("later", ["subchart", "while counting", "uninstall"])
def test_what_is_done_to_a_release_after_the_commands_helm_blocks_the_undo(shop, widgets, later):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart")
    chart, due = shop.chart(crds=[shop.crd(WIDER)]), [later == "while counting"]

    def deploy_a_subchart():
        write_chart(chart / "charts" / "sub", name="sub", templates=[own(shop.widget("later"))])
        shop.helm("upgrade", chart)

    def intercept(request, forward):
        if due[0] and "/widgets?" in request.path and shop.revision() == 2:
            due[0] = False
            deploy_a_subchart()
        return forward()

    with Proxy(shop.sh.plane, intercept) as proxy:
        done = shop.guarded("upgrade", chart, env=proxy.env(shop.sh.home))
    if later == "subchart":
        deploy_a_subchart()
    elif later == "uninstall":
        shop.helm("uninstall", "--keep-history")

    blocked = follow(shop.sh, done.err, "restore", expect=3)

    assert "has been deployed again since" in blocked.out + blocked.err


@on_both_helms
def test_two_upgrades_are_undone_in_turn_though_helm_rewrites_their_values(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", shop.chart(templates=[shop.crd(NARROW)]))
    widgets.apply("cart")
    first = shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(WIDE)]), "--set=id=1234567890123456789,a.b=2"
    )
    second = shop.guarded(
        "upgrade", shop.chart(templates=[shop.crd(WIDER)]), "--reuse-values", "--set=a.b=null"
    )

    for done in second, first:
        follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), shop.fields) == ("shop-1.0.0", {"size"})


def test_a_try_whose_first_revision_has_gone_is_not_continued(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart")
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    shop.sh.kubectl("delete", "secret", "sh.helm.release.v1.shop.v1", "-n", shop.namespace)

    done = shop.guarded("upgrade", chart, "--no-hooks")

    assert ("no longer has revision 1" in done.err, "also holds" in done.err) == (True, False)


@on_both_helms
def test_an_automatic_rollback_stands_in_for_the_revision_that_helm_has_pruned(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(NARROW)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    flags = "--atomic", "--history-max=3", "--allow=field-removed"
    for _ in range(2):
        shop.guarded("upgrade", chart, "--timeout=2s", *flags, expect=1)
    done = shop.guarded("upgrade", chart, "--no-hooks", *flags)

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": NOTED})


@pytest.mark.parametrize("change", ["a value", "a templated CRD", "a static CRD"])
def test_a_later_upgrade_of_the_same_chart_version_blocks_the_undo(shop, change):
    settings = config_map() | {"data": {"CustomResourceDefinition": "{{ .Values.url }}"}}
    templates = [settings, when(".Values.gadgets", shop.crd(kind="Gadget"))]
    shop.helm("install", shop.chart(crds=[shop.crd(NARROW)]))
    chart = shop.chart(crds=[shop.crd(WIDE)], templates=templates)
    done = shop.guarded("upgrade", chart)
    if change == "a static CRD":
        write_chart(chart, "2.0.0", crds=[shop.crd(WIDER)], templates=templates)
    flags = {"a value": ["--set=url=later"], "a templated CRD": ["--set=gadgets=true"]}
    shop.guarded("upgrade", chart, *flags.get(change, ()))

    blocked = follow(shop.sh, done.err, "restore", expect=3)

    assert "has been deployed again since" in blocked.out + blocked.err


def test_a_hotfix_while_a_failed_upgrade_is_counted_blocks_the_undo(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart")
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[config_map(labels={"not a key": ""})])
    due = [shop.chart(templates=[own(shop.widget("hotfix", NOTED))])]

    def intercept(request, forward):
        if due and "/widgets?" in request.path and shop.revision() == 2:
            shop.helm("upgrade", due.pop())
        return forward()

    with Proxy(shop.sh.plane, intercept) as proxy:
        failed = shop.guarded("upgrade", chart, env=proxy.env(shop.sh.home), expect=1)
    follow(shop.sh, failed.err, "restore", expect=3)

    assert specs(widgets)["hotfix"] == NOTED


@pytest.mark.parametrize("verb", ["upgrade", "uninstall"])
def test_a_new_installation_is_not_taken_for_the_revision_to_go_back_to(shop, widgets, verb):
    shop.helm("install", shop.chart(templates=[shop.crd(NARROW)]))
    widgets.apply("cart")
    if verb == "upgrade":
        done = shop.guarded("upgrade", shop.chart(templates=[shop.crd(WIDE)]))
        shop.helm("uninstall")
    else:
        done = shop.guarded("uninstall", f"--allow=helm-deletes-crd:{shop.name}")
    shop.wait_deleted()
    shop.helm("install", shop.chart(templates=[shop.crd(WIDER)]))

    refused = follow(shop.sh, done.err, "restore", expect=1)

    assert ("installed anew since" in refused.err, shop.fields) == (True, {"size", "note", "weight"})


def test_what_someone_made_under_a_name_that_helm_never_got_to_blocks_the_undo(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    templates = [own(shop.widget("default")), hook(ENDLESS_JOB, "pre-upgrade")]
    failed = shop.guarded(
        "upgrade", shop.chart(crds=[shop.crd(WIDER)], templates=templates), "--timeout=1s", expect=1
    )
    widgets.apply("default", NOTED)

    blocked = follow(shop.sh, failed.err, "restore", expect=3)

    assert ("never created" in blocked.out + blocked.err, specs(widgets)) == (True, {"default": NOTED})


@on_both_helms
@pytest.mark.parametrize("refused", [b'"pre"', b'"a"'], ids=["its hook", "a patch"])
def test_an_undo_whose_rollback_failed_is_finished_by_the_same_command(helm_shop, widgets, refused):
    shop, pre = helm_shop, hook(config_map("pre"), "pre-rollback")
    shop.helm("install", owning(shop, WIDE, {"size": 1}, config_map() | {"data": {"a": "1"}}, pre))
    added = config_map() | {"data": {"a": "2", "b": "2"}}, config_map("extra"), own(shop.widget("extra"))
    done = shop.guarded("upgrade", owning(shop, WIDER, {"size": 2}, *added))

    def refuse(request, forward):
        is_due = request.writes and "/configmaps" in request.path and refused in request.body
        return answering(403, "exceeded quota")(request, forward) if is_due else forward()

    with Proxy(shop.sh.plane, refuse) as proxy:
        for _ in range(2):
            follow(shop.sh, done.err, "restore", env=proxy.env(shop.sh.home), expect=1)
    follow(shop.sh, done.err, "restore")

    left = config_maps(shop)
    assert (left["settings"], "extra" in left, specs(widgets)) == ({"a": "1"}, False, {"cart": {"size": 1}})


def test_a_retry_with_plain_helm_between_two_tries_does_not_block_the_undo(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[config_map(), hook(ENDLESS_JOB, "post-upgrade")])
    shop.guarded("upgrade", chart, "--timeout=1s", expect=1)
    shop.helm("upgrade", chart, "--timeout=1s", expect=1)
    done = shop.guarded("upgrade", chart, "--no-hooks")

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), "settings" in config_maps(shop)) == ("shop-1.0.0", False)


def test_a_retry_that_involves_no_crd_continues_the_backup(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(NARROW)], templates=[config_map(labels={"a": "{{ .Values.label }}"})])
    shop.guarded("upgrade", chart, "--set=label=not valid", "--allow=field-removed", expect=1)
    done = shop.guarded("upgrade", chart, "--set=label=fine", "--skip-crds")

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-1.0.0", {"cart": NOTED})


def killed(shop, is_due, verb, chart):
    """What the command had printed when it and its Helm were killed at that request."""
    sh, started = shop.sh, []
    sh.install_helm_plugin()

    def intercept(request, forward):
        if is_due(request):
            os.killpg(started[0].pid, signal.SIGKILL)
            raise HangUp
        return forward()

    with Proxy(sh.plane, intercept) as proxy:
        command = ["helm", "crdsafe", verb, "shop", chart, "-n", shop.namespace]
        env = sh.env | proxy.env(sh.home)
        started.append(subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True, process_group=0))
        printed = started[0].communicate(timeout=120)[1]
    assert started[0].returncode == -signal.SIGKILL
    return printed


def creates(plural):
    return lambda request: request.writes and f"/{plural}" in request.path and "dryRun" not in request.path


@pytest.mark.parametrize("verb", ["upgrade", "install"])
def test_a_killed_command_does_not_claim_a_later_revision_of_its_number(shop, widgets, verb):
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    if verb == "install":
        shop.helm("uninstall")
    printed = killed(shop, creates("secrets"), verb, shop.chart(crds=[shop.crd(WIDER)]))
    shop.helm(verb, shop.chart(templates=[own(shop.widget("hotfix", NOTED))]))

    follow(shop.sh, printed, "restore", expect=3)

    assert specs(widgets)["hotfix"] == NOTED


@on_both_helms
def test_a_killed_command_is_undone_with_the_revision_that_it_left(helm_shop, widgets):
    shop = helm_shop
    shop.helm("install", shop.chart(crds=[shop.crd(WIDE)]))
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[config_map(), hook(ENDLESS_JOB, "post-upgrade")])
    printed = killed(shop, creates("jobs"), "upgrade", chart)

    follow(shop.sh, printed, "restore")

    assert (deployed_chart(shop), "settings" in config_maps(shop)) == ("shop-1.0.0", False)


def after_a_failed_upgrade(shop):
    shop.helm("install", shop.chart(templates=[shop.crd(NARROW)]))
    templates = [shop.crd(WIDE), config_map(), hook(ENDLESS_JOB, "post-upgrade")]
    shop.helm("upgrade", shop.chart(templates=templates), "--timeout=1s", expect=1)


def test_the_undo_of_a_command_that_made_no_revision_leaves_an_earlier_failure(shop):
    after_a_failed_upgrade(shop)

    def refuse_the_record(request, forward):
        is_record = request.method == "POST" and "/secrets" in request.path
        return answering(403, "exceeded quota")(request, forward) if is_record else forward()

    with Proxy(shop.sh.plane, refuse_the_record) as proxy:
        chart = shop.chart(templates=[shop.crd(WIDER)])
        failed = shop.guarded("upgrade", chart, env=proxy.env(shop.sh.home), expect=1)
    follow(shop.sh, failed.err, "restore")

    assert (shop.revision(), "settings" in config_maps(shop)) == (2, True)


def test_a_rollback_from_a_failed_upgrade_is_undone_to_that(shop):
    after_a_failed_upgrade(shop)
    done = shop.guarded("rollback", "1")

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), "settings" in config_maps(shop)) == ("shop-2.0.0", True)


def test_an_undo_that_created_an_object_before_helm_ran_is_undone(shop, widgets):
    shop.helm("install", owning(shop, WIDE, NOTED))
    done = shop.guarded("upgrade", shop.chart(crds=[shop.crd(WIDER)]))

    def store_late(request, forward):
        time.sleep(1.1 if request.method == "POST" and "/secrets" in request.path else 0)
        return forward()

    with Proxy(shop.sh.plane, store_late) as proxy:
        undone = follow(shop.sh, done.err, "restore", env=proxy.env(shop.sh.home))
    assert specs(widgets) == {"cart": NOTED}
    follow(shop.sh, (undone.err + undone.out).rpartition("To undo:")[2], "restore")

    assert (deployed_chart(shop), specs(widgets)) == ("shop-2.0.0", {})


def test_a_new_installation_over_kept_history_is_undone_and_so_is_what_came_before(shop, widgets):
    shop.helm("install", shop.chart(crds=[shop.crd(NARROW)]))
    widgets.apply("mine")
    commands = [
        shop.guarded("upgrade", owning(shop, WIDE, NOTED)),
        shop.guarded("uninstall", "--keep-history"),
        shop.guarded("upgrade", owning(shop, WIDER, NOTED), "--install"),
    ]

    for done in reversed(commands):
        follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), shop.fields) == ("shop-1.0.0", {"size"})


def test_a_hotfix_on_the_old_chart_is_no_retry(shop, widgets):
    old = shop.chart(crds=[shop.crd(WIDE)], templates=[config_map() | {"data": {"url": "{{ .Values.url }}"}}])
    shop.helm("install", old)
    widgets.apply("cart", NOTED)
    chart = shop.chart(crds=[shop.crd(WIDER)], templates=[hook(ENDLESS_JOB, "post-upgrade")])
    failed = shop.guarded("upgrade", chart, "--atomic", "--timeout=2s", expect=1)
    shop.guarded("upgrade", old, "--set=url=hotfix", "--skip-crds")

    follow(shop.sh, failed.err, "restore", expect=3)

    assert config_maps(shop)["settings"] == {"url": "hotfix"}


def test_an_uninstall_that_was_undone_is_no_later_deployment(shop, widgets):
    cart = own(shop.widget(spec=NOTED))
    shop.guarded("install", shop.chart(templates=[shop.crd(WIDE), cart]))
    done = shop.guarded("upgrade", shop.chart(templates=[shop.crd(WIDER), cart]))
    shop.guarded("rollback", "1")
    shop.guarded("rollback", "2")
    follow(shop.sh, shop.guarded("uninstall", "--keep-history", "--keep-crds").err, "restore")

    follow(shop.sh, done.err, "restore")

    assert (deployed_chart(shop), shop.fields, specs(widgets)) == (
        "shop-1.0.0",
        {"size", "note"},
        {"cart": NOTED},
    )
