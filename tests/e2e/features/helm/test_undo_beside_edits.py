"""The rollback of an undo writes every object of the release, and people edit those during an incident."""

import json

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.support.charts import config_map, own
from tests.support.releases import deployed_chart, follow
from tests.support.shop import on_both_helms

OLD, NEW = obj(size=INTEGER), obj(size=INTEGER, note=STRING)
SETTINGS = config_map() | {"data": {"rules": "chart"}}
SECRET = SETTINGS | {"kind": "Secret", "data": {}, "stringData": {"password": "chart"}}


def operator(image):
    labels = {"app": "operator"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": image}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator"}, "spec": spec}


def upgraded(shop, widgets, *more):
    shop.helm("install", shop.chart(crds=[shop.crd(OLD)], templates=[operator("old"), SETTINGS, SECRET]))
    widgets.apply("theirs")
    chart = shop.chart(crds=[shop.crd(NEW)], templates=[operator("new"), SETTINGS, SECRET, *more])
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
    ],
    ids=["config map", "secret", "scale"],
)
def test_an_edit_blocks_before_anything_is_written_and_a_waiver_saves_it(
    helm_shop, widgets, edit, path, value
):
    shop = helm_shop
    undo = upgraded(shop, widgets)
    kubectl(shop, *edit)

    blocked = follow(shop.sh, undo, "restore", expect=3)
    assert (edit[1] in blocked.out, shop.fields, shown(shop, edit[1], path)) == (
        True,
        {"size", "note"},
        value,
    )

    undone = follow(shop.sh, blocked.out, "restore")
    assert (deployed_chart(shop), shop.fields) == ("shop-1.0.0", {"size"})
    assert shown(shop, edit[1], path) != value

    follow(shop.sh, undone.out[undone.out.rindex("To undo") :], "restore")
    assert (deployed_chart(shop), shown(shop, edit[1], path)) == ("shop-2.0.0", value)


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


@on_both_helms
def test_a_hotfix_in_an_item_of_a_keyed_list_blocks(helm_shop, widgets):
    undo = upgraded(helm_shop, widgets)
    kubectl(helm_shop, "set", "image", "deployment/operator", "c=hotfix")

    assert "deployment/operator" in follow(helm_shop.sh, undo, "restore", expect=3).out


def test_an_edit_to_an_object_that_the_rollback_deletes_blocks(shop, widgets):
    undo = upgraded(shop, widgets, own(shop.widget("extra")))
    kubectl(shop, *patch(f"{shop.name}/extra", spec={"note": "precious"}))

    assert "widget/extra" in follow(shop.sh, undo, "restore", expect=3).out
