"""The rollback of an undo writes every object of the release, and people edit those during an incident."""

import json
import os
import re
import shlex
import signal
import subprocess
import time

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.charts import config_map, hook, own
from tests.support.company import ENDLESS_JOB
from tests.support.plane import wait_for
from tests.support.releases import deployed_chart, follow
from tests.support.shop import on_both_helms

OLD, NEW = obj(size=INTEGER), obj(size=INTEGER, note=STRING)
IMAGE = ".spec.template.spec.containers[0].image"
SETTINGS = config_map() | {"data": {"rules": "chart"}}
SECRET = SETTINGS | {"kind": "Secret", "data": {}, "stringData": {"password": "chart"}}
SERVICE = config_map() | {"kind": "Service", "spec": {"ports": [{"name": "web", "port": 80}]}}
STEADY = (SETTINGS, SECRET, SERVICE)


def operator(image, **more):
    labels = {"app": "operator"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": image, **more}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator"}, "spec": spec}


def upgraded(shop, widgets, *more):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[operator("old"), *STEADY]))
    widgets.apply("theirs")
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[operator("new"), *STEADY, *more])
    return shop.guarded("upgrade", chart).err


def kubectl(shop, *words):
    return shop.sh.kubectl(*words, "-n", shop.namespace)


def shown(shop, name, path):
    return kubectl(shop, "get", name, "-o", f"jsonpath={{{path}}}").out


def patch(name, **fields):
    return "patch", name, "--type=merge", "-p", json.dumps(fields)


@on_both_helms
@pytest.mark.parametrize(
    ("edit", "path", "value"),
    [
        (patch("configmap/settings", data={"rules": "hotfix"}), ".data.rules", "hotfix"),
        (patch("secret/settings", data={"password": "bmV3"}), ".data.password", "bmV3"),
        (("scale", "deployment/operator", "--replicas=3"), ".spec.replicas", "3"),
        (("scale", "deployment/operator", "--replicas=0"), ".spec.replicas", "0"),
        (patch("configmap/settings", data={"rules": None}), ".data.rules", ""),
        (
            patch("service/settings", spec={"ports": [{"name": "web", "port": 81}]}),
            ".spec.ports[*].port",
            "81",
        ),
    ],
    ids=["config map", "secret", "scale", "scale to zero", "removal", "port"],
)
def test_an_edit_to_what_the_command_did_not_change_stays(helm_shop, widgets, edit, path, value):
    shop = helm_shop
    undo = upgraded(shop, widgets)
    kubectl(shop, *edit)

    follow(shop.sh, undo, "restore")

    assert (deployed_chart(shop), shop.fields, shown(shop, edit[1], path)) == ("shop-1.0.0", {"size"}, value)
    assert shown(shop, "deployment/operator", IMAGE) == "old"


@on_both_helms
def test_an_edited_object_keeps_what_was_allocated_for_it_and_the_records_stay_the_charts(helm_shop, widgets):
    shop = helm_shop
    undo = upgraded(shop, widgets)
    kubectl(
        shop,
        *patch("service/settings", spec={"type": "LoadBalancer", "ports": [{"name": "web", "port": 81}]}),
    )
    spec, manifest = shown(shop, "service/settings", ".spec"), shop.sh.helm(*manifest_of(shop, 1)).out

    follow(shop.sh, undo, "restore")

    assert shown(shop, "service/settings", ".spec") == spec
    assert [shop.sh.helm(*manifest_of(shop, number)).out for number in (1, 3)] == [manifest, manifest]


def manifest_of(shop, revision):
    return "get", "manifest", "shop", f"--revision={revision}", "-n", shop.namespace


@on_both_helms
def test_an_edit_to_what_it_changed_blocks_before_any_write_and_a_waiver_saves_it(helm_shop, widgets):
    shop = helm_shop
    undo = upgraded(shop, widgets)
    kubectl(shop, "set", "image", "deployment/operator", "c=hotfix")

    blocked = follow(shop.sh, undo, "restore", expect=3)
    assert ("deployment/operator" in blocked.out, shop.fields) == (True, {"size", "note"})

    undone = follow(shop.sh, blocked.out, "restore")
    assert (deployed_chart(shop), shown(shop, "deployment/operator", IMAGE)) == ("shop-1.0.0", "old")

    follow(shop.sh, undone.out[undone.out.rindex("To undo") :], "restore")
    assert (deployed_chart(shop), shown(shop, "deployment/operator", IMAGE)) == ("shop-2.0.0", "hotfix")


@pytest.mark.parametrize(("helm_shop", "name"), [("3.19", "MINE"), ("4.2", "NEW")], indirect=["helm_shop"])
def test_an_edit_in_a_list_that_the_rollback_takes_away_blocks(helm_shop, name):
    shop = helm_shop
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[operator("old")]))
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[operator("new", env=[{"name": "NEW", "value": "1"}])])
    undo = shop.guarded("upgrade", chart).err
    kubectl(shop, "set", "env", "deployment/operator", f"{name}=precious")

    assert "deployment/operator" in follow(shop.sh, undo, "restore", expect=3).out


def test_the_edits_that_an_upgrade_failed_on_stay_through_its_undo(shop):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[operator("old")]))
    kubectl(shop, "scale", "deployment/operator", "--replicas=3")
    kubectl(shop, "set", "image", "deployment/operator", "c=hotfix")
    # The server notes times to the second.
    time.sleep(1)
    failed = shop.guarded("upgrade", shop.chart(crds=[shop.crd(NEW)], templates=[operator("new")]), expect=1)

    follow(shop.sh, failed.err, "restore")

    assert [shown(shop, "deployment/operator", path) for path in (".spec.replicas", IMAGE)] == ["3", "hotfix"]


@pytest.mark.parametrize("helm_shop", ["3.19"], indirect=True)
def test_what_kubectl_applied_before_helm_adopted_it_is_no_edit(helm_shop):
    shop, resources = helm_shop, {"requests": {"cpu": 0.5}}
    old, new = operator("old", resources=resources), operator("new", resources=resources)
    shop.sh.kubectl("apply", "-f", "-", "-n", shop.namespace, stdin=json.dumps(old))
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[old]), "--take-ownership")
    undo = shop.guarded("upgrade", shop.chart(crds=[shop.crd(NEW)], templates=[new])).err

    follow(shop.sh, undo, "restore")

    assert shown(shop, "deployment/operator", IMAGE) == "old"


@on_both_helms
def test_what_the_rollback_leaves_or_a_controller_has_set_does_not_block(helm_shop, widgets):
    shop = helm_shop
    undo = upgraded(shop, widgets)
    kubectl(shop, "set", "env", "deployment/operator", "DEBUG=1")
    kubectl(shop, "rollout", "restart", "deployment/operator")
    kubectl(shop, *patch("configmap/settings", data={"extra": "theirs"}))
    kubectl(
        shop, *patch("deployment/operator", spec={"replicas": 4}), "--field-manager=kube-controller-manager"
    )

    follow(shop.sh, undo, "restore")

    container = json.loads(shown(shop, "deployment/operator", ".spec.template.spec.containers[0]"))
    assert (container["image"], container["env"]) == ("old", [{"name": "DEBUG", "value": "1"}])
    assert shown(shop, "configmap/settings", ".data.extra") == "theirs"
    assert shown(shop, "deployment/operator", ".spec.replicas") == "4"


def test_an_edit_to_an_object_that_the_rollback_deletes_blocks(shop, widgets):
    undo = upgraded(shop, widgets, own(shop.widget("extra")))
    kubectl(shop, *patch(f"{shop.name}/extra", spec={"note": "precious"}))

    assert "widget/extra" in follow(shop.sh, undo, "restore", expect=3).out


def in_pod(**fields):
    return {"template": {"spec": fields}}


MOUNT = {"name": "data", "mountPath": "/data"}
# What both charts state in a Deployment's pod and container, and a strategic merge patch of its spec.
UNTIDY = {
    "null-map": ({"nodeSelector": None}, {}, in_pod(nodeSelector={"pool": "a"})),
    "null-list": ({"tolerations": None}, {}, in_pod(tolerations=[{"operator": "Exists"}])),
    "null-env": ({}, {"env": None}, in_pod(containers=[{"name": "c", "env": [{"name": "A", "value": "1"}]}])),
    "removed-false": ({"automountServiceAccountToken": False}, {}, in_pod(automountServiceAccountToken=None)),
    "renamed-port": (
        {},
        {"ports": [{"name": "web", "containerPort": 80}]},
        in_pod(containers=[{"name": "c", "ports": [{"name": "http", "containerPort": 80}]}]),
    ),
    "second-mount": (
        {"volumes": [{"name": "data", "emptyDir": {}}]},
        {"volumeMounts": [MOUNT]},
        in_pod(containers=[{"name": "c", "volumeMounts": [MOUNT | {"mountPath": "/more"}]}]),
    ),
    "other-source": (
        {"volumes": [{"name": "data", "emptyDir": {}}]},
        {},
        in_pod(volumes=[{"name": "data", "emptyDir": None, "persistentVolumeClaim": {"claimName": "c"}}]),
    ),
}


@on_both_helms
def test_untidy_manifests_and_edits_change_in_nothing_but_what_the_command_changed(helm_shop):
    def chart(schema, image):
        templates = [operator(image, **container) for _, container, _ in UNTIDY.values()]
        for manifest, (name, (pod, _, _)) in zip(templates, UNTIDY.items(), strict=True):
            manifest["metadata"]["name"] = name
            manifest["spec"]["template"]["spec"] |= pod
        return shop.chart(crds=[shop.crd(schema)], templates=templates)

    def pods():
        return {name: shown(shop, f"deployment/{name}", ".spec.template.spec") for name in UNTIDY}

    shop = helm_shop
    shop.helm("install", chart(OLD, "old-image"))
    undo = shop.guarded("upgrade", chart(NEW, "new-image")).err
    for name, (_, _, edit) in UNTIDY.items():
        kubectl(shop, "patch", f"deployment/{name}", "-p", json.dumps({"spec": edit}))
    expected = {name: pod.replace("new-image", "old-image") for name, pod in pods().items()}

    follow(shop.sh, undo, "restore")

    assert pods() == expected


@on_both_helms
def test_a_scale_and_a_hotfix_that_the_upgrade_wrote_into_the_chart_stay(helm_shop):
    shop, scaled = helm_shop, operator("hotfix")
    scaled["spec"]["replicas"] = 5
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[operator("old")]))
    kubectl(shop, "scale", "deployment/operator", "--replicas=5")
    kubectl(shop, "set", "image", "deployment/operator", "c=hotfix")
    # The server notes times to the second.
    time.sleep(1)
    undo = shop.guarded("upgrade", shop.chart(crds=[shop.crd(NEW)], templates=[scaled])).err

    follow(shop.sh, undo, "restore")

    assert [shown(shop, "deployment/operator", path) for path in (".spec.replicas", IMAGE)] == ["5", "hotfix"]


def test_the_retry_of_a_killed_undo_gives_the_records_the_charts_manifests_back(shop):
    sh, job = shop.sh, hook(ENDLESS_JOB, "pre-rollback")
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[operator("old"), job]))
    manifest = sh.helm(*manifest_of(shop, 1)).out
    undo = shop.guarded("upgrade", shop.chart(crds=[shop.crd(NEW)], templates=[operator("new")])).err
    kubectl(shop, "scale", "deployment/operator", "--replicas=3")
    command = [*shlex.split(re.search("helm crdsafe restore .*", undo)[0]), "--yes"]
    with subprocess.Popen(command, env=sh.env, cwd=sh.home, process_group=0) as started:
        try:
            wait_for(lambda: kubectl(shop, "get", "jobs", "-o", "name").out, "the hook")
        finally:
            os.killpg(started.pid, signal.SIGKILL)
    assert sh.helm(*manifest_of(shop, 1)).out != manifest

    sh.run(*command, "--no-hooks")

    assert {sh.helm(*manifest_of(shop, number)).out for number in (1, shop.revision())} == {manifest}
    assert [shown(shop, "deployment/operator", path) for path in (".spec.replicas", IMAGE)] == ["3", "old"]


def undo_of(shop, old, new):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[old]))
    return shop.guarded("upgrade", shop.chart(crds=[shop.crd(NEW)], templates=[new])).err


@on_both_helms
@pytest.mark.parametrize("last", ["2", "1"], ids=["to the new chart", "to the old chart"])
def test_an_edit_that_was_taken_back_neither_stays_nor_blocks(helm_shop, last):
    undo = undo_of(helm_shop, *(operator("c", resources={"limits": {"cpu": cpu}}) for cpu in (1, "2")))
    for cpu in "3", last:
        kubectl(helm_shop, "set", "resources", "deployment/operator", f"--limits=cpu={cpu}")

    follow(helm_shop.sh, undo, "restore")

    assert (
        shown(helm_shop, "deployment/operator", ".spec.template.spec.containers[0].resources.limits.cpu")
        == "1"
    )


def test_a_secret_that_was_once_edited_by_hand_goes_back(shop):
    def chart(schema, password):
        return shop.chart(
            crds=[shop.crd(schema)], templates=[SECRET | {"stringData": {"password": password}}]
        )

    shop.helm("install", chart(OLD, "first"))
    kubectl(shop, *patch("secret/settings", data={"password": "b2xk"}))
    shop.helm("upgrade", chart(OLD, "old"))
    time.sleep(1)

    follow(shop.sh, shop.guarded("upgrade", chart(NEW, "new")).err, "restore")

    assert shown(shop, "secret/settings", ".data.password") == "b2xk"


def test_two_protocols_on_one_port_go_back(shop):
    ports = [{"name": "tcp", "port": 53}, {"name": "udp", "port": 53, "protocol": "UDP"}]
    old, new = (
        SERVICE | {"spec": {"ports": each}} for each in (ports, [*ports, {"name": "web", "port": 80}])
    )

    follow(shop.sh, undo_of(shop, old, new), "restore")

    assert shown(shop, "service/settings", ".spec.ports[*].protocol") == "TCP UDP"
