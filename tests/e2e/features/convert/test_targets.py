"""Real kustomize must build from the converted files just what it built before, in the new version."""

import json

import pytest

from kubectl_crdsafe.codec.yaml_load import load_documents
from tests.support.builders import INTEGER, crd, obj, version
from tests.support.charts import write_chart

OLD, NEW = obj(size=INTEGER, legacyPort=INTEGER), obj(size=INTEGER, port=INTEGER)
REWRITE = (
    "widgets.example.com=if .spec.legacyPort then .spec.port = .spec.legacyPort | del(.spec.legacyPort) end"
)
COMPONENT = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
RENAME = {"op": "replace", "path": "/metadata/name", "value": "x-db"}
PREFIXER = {"apiVersion": "builtin", "kind": "PrefixTransformer", "metadata": {"name": "t"}, "prefix": "x-"}


def widget(name, api="example.com/v1beta1", **metadata):
    return {"apiVersion": api, "kind": "Widget", "metadata": {"name": name, **metadata}, "spec": {"size": 1}}


def patch(body, **target):
    return {"patch": json.dumps(body)} | ({"target": target} if target else {})


def port(**target):
    operation = {"op": "add", "path": "/spec/legacyPort", "value": 81}
    return {"patches": [patch([operation], kind="Widget", version="v1beta1", **target)]}


def layers(base, top, more=None):
    """`a-db` is in plain sight, so a target that is also for the base's `cart` always matches something."""
    return {
        "base/cart.yaml": widget("cart"),
        "base/kustomization.yaml": {"resources": ["cart.yaml"]} | base,
        "mid/kustomization.yaml": {"resources": ["../base"]},
        "prod/db.yaml": widget("a-db", labels={"tier": "db"}),
        "prod/kustomization.yaml": {"resources": ["../mid", "db.yaml"]} | top,
    } | (more or {})


def moved(text):
    return text.replace("example.com/v1beta1", "example.com/v1").replace("legacyP", "p")


def by_name(text):
    """Kustomize sorts by version first."""
    return sorted(load_documents(text, ""), key=lambda each: each["metadata"]["name"])


def converted(sh, files, *, expect):
    """Gives what kustomize builds before and after, and the report."""
    known = crd(versions=[version("v1beta1", OLD, storage=False), version("v1", NEW)])
    chart = write_chart(sh.home / "chart", crds=[known])
    for name, value in files.items():
        sh.write(f"git/{name}", json.dumps(value, indent=1))
    before = sh.kubectl("kustomize", "git/prod").out
    said = sh.crdsafe("convert", "git", "--chart", chart, "--rewrite", REWRITE, "--write", expect=expect).err
    return before, sh.kubectl("kustomize", "git/prod").out, said


LATER = {
    "suffix": layers({"nameSuffix": "-db"}, port(name=".*-db")),
    "two prefixes": layers(
        {"namePrefix": "b-"},
        port(name="m-b-c.*|a-db"),
        {"mid/kustomization.yaml": {"resources": ["../base"], "namePrefix": "m-"}},
    ),
    "component's suffix": layers(
        {"components": ["../part"]},
        port(name=".*-db"),
        {"part/kustomization.yaml": COMPONENT | {"nameSuffix": "-db"}},
    ),
    "operation": layers({"patches": [patch([RENAME], name="cart")]}, port(name=".*-db")),
    "allowNameChange": layers(
        {"patches": [patch(widget("x-db"), name="cart") | {"options": {"allowNameChange": True}}]},
        port(name=".*-db"),
    ),
    "transformer": layers(
        {"transformers": ["t.yaml"]},
        port(name="[ax]-.*"),
        {"base/t.yaml": PREFIXER | {"fieldSpecs": [{"path": "metadata/name"}]}},
    ),
    "replacement": layers(
        {
            "configMapGenerator": [{"name": "names", "literals": ["cart=x-db"]}],
            "replacements": [
                {
                    "source": {"kind": "ConfigMap", "fieldPath": "data.cart"},
                    "targets": [{"select": {"kind": "Widget"}, "fieldPaths": ["metadata.name"]}],
                }
            ],
        },
        port(name=".*-db"),
    ),
    "labels": layers({"labels": [{"pairs": {"tier": "db"}}]}, port(labelSelector="tier in (db, x)")),
    "namespace": layers(
        {"namespace": "a"},
        port(namespace="a"),
        {"base/cart.yaml": widget("cart", namespace="b"), "prod/db.yaml": widget("a-db", namespace="a")},
    ),
    "label by a patch": layers(
        {"patches": [patch(widget("cart", labels={"tier": "db"}))]}, port(labelSelector="tier=db")
    ),
}


@pytest.mark.parametrize("files", LATER.values(), ids=LATER)
def test_an_object_stays_with_a_patch_that_selects_it_by_what_a_layer_gives_it(sh, files):
    files = files | {"base/cart.yaml": files["base/cart.yaml"] | {"spec": {"size": 1, "colour": "red"}}}

    before, after, said = converted(sh, files, expect=3)

    assert before.count("legacyPort: 81") == 2
    assert after == before
    assert "a-db is left: it has to change together with git/prod/kustomization.yaml" in said


MOVING = {
    "pattern after a prefix": layers({"namePrefix": "b-"}, port(name="b-c.*")),
    "renamed": layers({"patches": [patch([RENAME], name="cart")]}, port(name="x-db")),
    "other extensions": layers(
        {"resources": ["cart.k8s"]},
        {"patches": [{"path": "port.patch"}]},
        {
            "base/cart.k8s": widget("cart"),
            "prod/port.patch": widget("cart") | {"spec": {"legacyPort": 81}},
        },
    ),
    "unrelated apiVersion": layers(
        {}, {"patches": [patch(widget("any", "apps/v1") | {"spec": {"legacyPort": 81}}, kind="Widget")]}
    ),
    "component": layers(
        {"components": ["../part"]},
        {},
        {"part/kustomization.yaml": COMPONENT | port(), "other/a.yaml": widget("a", "example.com/v1")},
    ),
    "namespace": layers(
        {},
        port(namespace="a") | {"resources": ["a.yaml", "b.yaml"]},
        {
            "prod/a.yaml": widget("a", namespace="a"),
            "prod/b.yaml": widget("b", "example.com/v1", namespace="b"),
        },
    ),
    "label": layers(
        {},
        port(labelSelector="tier=db") | {"resources": ["../mid", "db.yaml", "new.yaml"]},
        {"prod/new.yaml": widget("new", "example.com/v1", labels={"tier": "web"})},
    ),
}


@pytest.mark.parametrize("files", MOVING.values(), ids=MOVING)
def test_an_object_moves_with_its_patch(sh, files):
    before, after, _ = converted(sh, files, expect=0)

    assert "legacyPort: 81" in before
    assert by_name(after) == by_name(moved(before))
