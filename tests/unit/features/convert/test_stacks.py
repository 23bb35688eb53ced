"""Patches that are applied one on top of another."""

import json

import pytest

from tests.support.builders import INTEGER, STRING, obj
from tests.unit.features.convert.widgets import NAME, NEW, RENAME, both, manifest, moved, patching


def routed(port):
    return obj(size=INTEGER, routes={"type": "array", "items": obj(name=STRING, **{port: INTEGER})})


ROUTED = both(routed("legacyPort"), routed("port"))
IN_ROUTES = f"{NAME}=.spec.routes[]? |= if .legacyPort then .port = .legacyPort | del(.legacyPort) end"


def operation(op, path, value):
    return {"target": {"kind": "Widget"}, "patch": json.dumps([{"op": op, "path": path, "value": value}])}


def merge(spec, **more):
    return {"patch": manifest(spec, **more)}


def layered(base, lower, upper):
    return {
        "base/kustomization.yaml": patching(),
        "base/a.yaml": base,
        "prod/kustomization.yaml": patching(lower, resources=["../base"]),
        "eu/kustomization.yaml": patching(upper, resources=["../prod"]),
    }


@pytest.mark.parametrize("api", ["example.com/v1beta1", "example.com/v1"])
def test_a_patch_that_removes_what_an_earlier_one_sets_holds_that(convert, api):
    given = layered(manifest(api=api), merge("legacyPort: 80", api=api), merge("legacyPort: null", api=api))

    assert convert(given, rewrite=[RENAME])[0] == given


def test_an_operation_is_followed_into_a_list_that_an_earlier_patch_makes(convert):
    item = {"name": "b", "legacyPort": 80}
    given = layered(manifest(), merge("routes: [{name: a}]"), operation("add", "/spec/routes/-", item))

    assert convert(given, ROUTED, rewrite=[IN_ROUTES])[0] == {name: moved(given[name]) for name in given}


@pytest.mark.parametrize(("below", "is_held"), [("../prod", True), ("../base", False)])
def test_two_patches_are_not_made_to_overwrite_each_other(convert, below, is_held):
    known = both(obj(host=STRING, path=STRING), obj(url=STRING))
    joined = f"{NAME}=.spec |= {{url: (.host + .path)}}"
    upper = operation("replace", "/spec/path", "/y")
    given = layered(manifest("{host: a, path: /x}"), operation("replace", "/spec/host", "b"), upper)
    given["eu/kustomization.yaml"] = patching(upper, resources=[below])

    assert (convert(given, known, rewrite=[joined])[0] == given) == is_held


@pytest.mark.parametrize(
    ("demand", "said"),
    [
        ({"required": ["note"]}, "example.com/v1 requires .spec.note"),
        ({"x-kubernetes-validations": [{"rule": "self.size > 1"}]}, '.spec fails "self.size > 1"'),
    ],
)
@pytest.mark.parametrize(("below", "is_held"), [("../prod", False), ("../base", True)])
def test_each_outermost_overlay_has_to_build_a_valid_object(convert, demand, said, below, is_held):
    given = layered(manifest(), merge("{size: 2, note: x}"), merge("size: 2"))
    given["eu/kustomization.yaml"] = patching(resources=[below])

    files, report = convert(given, both(new=NEW | demand))

    assert (files == given) == is_held
    assert (f"as eu/kustomization.yaml builds it, {said}" in report) == is_held


def test_a_rewrite_adds_what_is_required_to_the_item_of_a_patch(convert):
    new = routed("port")
    new["properties"]["routes"]["items"]["required"] = ["name"]
    given = {"kustomization.yaml": patching(merge("routes: [{port: 1}]")), "a.yaml": manifest()}

    files, _ = convert(given, both(routed("port"), new), rewrite=f'{NAME}=.spec.routes[]?.name //= "main"')

    assert "[{port: 1, name: main}]" in files["kustomization.yaml"]


@pytest.mark.parametrize("item", ["0", "*", "[name=a.b]"])
@pytest.mark.parametrize(("field", "is_held"), [("legacyPort", True), ("name", False)])
def test_a_replacement_does_not_go_on_creating_a_removed_field_in_a_list(convert, item, field, is_held):
    target = {"select": {"kind": "Widget"}, "fieldPaths": [f"spec.routes.{item}.{field}"]}
    given = {
        "kustomization.yaml": patching(replacements=[{"targets": [target | {"options": {"create": True}}]}]),
        "a.yaml": manifest("routes: [{name: a.b}]"),
    }

    assert (convert(given, ROUTED)[0] == given) == is_held
