"""Patches and ignore rules that no object's change brings to light."""

import json

import pytest

from tests.support.builders import INTEGER, STRING, crd, obj
from tests.unit.features.convert.widgets import (
    NAME,
    NEW,
    OLD,
    RENAME,
    both,
    manifest,
    moved,
    patching,
)

ROUTES = {"type": "array", "items": obj(name=STRING, port=INTEGER)}
FREE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
RICH = both(
    new=obj(
        size=INTEGER,
        port=INTEGER,
        routes=ROUTES,
        free=FREE,
        ports={"type": "object", "additionalProperties": INTEGER},
        pod=obj() | {"x-kubernetes-embedded-resource": True},
    )
)
WIDGETS = "group: example.com, kind: Widget"
DEPLOYMENT = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: cart}}"


def adding(path, op="add", **target):
    return {
        "target": target or {"kind": "Widget"},
        "patch": json.dumps([{"op": op, "path": path, "value": 1}]),
    }


def merging(spec):
    return {"patch": manifest(spec, api="example.com/v1")}


@pytest.mark.parametrize(
    ("patch", "lost"),
    [
        (adding("/spec/legacyPort"), ".spec.legacyPort"),
        (adding("/spec/routes/0/gone"), ".spec.routes[0].gone"),
        (adding("/spec/legacyPort", name="cart"), ".spec.legacyPort"),
        (merging("gone: {a: 1}"), ".spec.gone"),
        (merging("routes: [{name: a, gone: 1}]"), ".spec.routes[0].gone"),
        (adding("/spec/replicas", name="cart"), ""),
        (adding("/spec/legacyPort", op="test"), ""),
        (adding("/spec/routes/-/port"), ""),
        (adding("/spec/ports/80"), ""),
        (adding("/metadata/annotations/a"), ""),
        (merging("legacyPort: null"), ""),
        (merging("legacyPort: 1\n$patch: delete"), ""),
        (merging("port: ENC[x]\nsops: {mac: x}"), ""),
        (adding("/spec/replicas", kind=".*"), ""),
        (merging("{port: '${PORT}', '${KEY}': 1, free: {a: {b: 1}}, pod: {kind: Pod}}"), ""),
        (merging("{$retainKeys: [routes], routes: [{$patch: replace}, {name: a}]}"), ""),
    ],
)
def test_a_patch_that_sets_a_removed_field_is_named_though_its_object_stays(convert, patch, lost):
    given = {"kustomization.yaml": patching(patch), "a.yaml": f"{moved(manifest())}---\n{DEPLOYMENT}"}

    files, report = convert(given, RICH)

    assert files == given
    assert (f"it sets {lost}, which example.com/v1 does not have" if lost else "Left: 0") in report


@pytest.mark.parametrize(
    ("base", "path"), [("../base", "base"), ("../base", "prod"), ("https://a.io/b", ".")]
)
@pytest.mark.parametrize(("field", "left"), [("legacyPort", 1), ("port", 0)])
def test_a_removed_field_is_named_whichever_layer_is_given(convert, base, path, field, left):
    given = {
        ".git/HEAD": "",
        "base/kustomization.yaml": patching(),
        "base/a.yaml": moved(manifest()),
        "prod/kustomization.yaml": patching(merging(f"{field}: 1"), resources=[base]),
    }

    assert f"Left: {left}" in convert(given, crd(spec=NEW), paths=[path])[1]


def test_a_patch_for_a_remote_namesake_is_not_held_to_the_schema(convert):
    given = {
        "kustomization.yaml": patching(adding("/spec/type", kind="Service"), resources=["https://a.io/b"])
    }

    assert "Left: 0" in convert(given, crd(kind="Service", spec=NEW))[1]


def test_a_replacement_into_a_removed_field_is_named_though_its_object_stays(convert):
    target = {"select": {"kind": "Widget"}, "fieldPaths": ["spec.routes.*.port", "spec.legacyPort"]}
    given = {
        "kustomization.yaml": patching(replacements=[{"targets": [target]}]),
        "a.yaml": moved(manifest()),
    }

    assert "it sets .spec.legacyPort," in convert(given, RICH)[1]


def application(rule, path="shop"):
    head = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n"
    return f"{head}  source: {{path: {path}}}\n  ignoreDifferences:\n  - {{{rule}}}\n"


def release(rule):
    head = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nspec:\n"
    return f"{head}  driftDetection:\n    ignore:\n    - {{{rule}}}\n"


def as_template(text):
    return text.replace("spec:\n", "spec: {{- /* Ours */}}\n", 1) + "{{- if .x }}\nx: {{ .x }}\n{{- end }}\n"


POINTER = f"{WIDGETS}, jsonPointers: [/spec/size, /spec/legacyPort]"


@pytest.mark.parametrize("path", [".", "shop"])
@pytest.mark.parametrize(
    ("deployer", "is_named"),
    [
        (application(POINTER), True),
        (application(POINTER, path="elsewhere"), True),
        (as_template(application(POINTER)), True),
        (application(POINTER).replace("Application\nspec:", "ApplicationSet\nspec:\n template:"), True),
        (application("group: '*', kind: '*', jsonPointers: [/spec/legacyPort]"), True),
        (application(f"{WIDGETS}, jqPathExpressions: ['.spec | select(.size > 0) | .legacyPort']"), True),
        (application(f"""{WIDGETS}, jqPathExpressions: ['.spec.size, .spec["legacyPort"]?']"""), True),
        (application(f"{WIDGETS}, jqPathExpressions: ['.spec.routes[]?.gone']"), True),
        (application(f"{WIDGETS}, jqPathExpressions: ['.spec | .legacyPort | numbers']"), True),
        (application(f"{WIDGETS}, jqPathExpressions: ['.spec | .size | numbers']"), False),
        (application(f"{WIDGETS}, jqPathExpressions: ['if .spec then .spec.size else empty end']"), False),
        (release("paths: [/spec/legacyPort], target: {kind: Widget}"), True),
        (release("paths: [/spec/size], target: {kind: Widget, version: v1beta1}"), True),
        (application(f"{WIDGETS}, jsonPointers: [/spec, /spec/port, /status/a, /metadata/labels]"), False),
        (application(f"{WIDGETS}, jqPathExpressions: ['.spec.routes[] | select(.name).port']"), False),
        (application("group: '*', kind: '*', jsonPointers: [/spec/replicas]"), False),
        (application(POINTER.replace("example.com", "other.io")), False),
        (release("paths: ['', /spec/replicas]"), False),
    ],
)
def test_an_ignore_rule_that_would_miss_is_named_and_holds_nothing(convert, deployer, is_named, path):
    given = {".git/HEAD": "", "app.yaml": deployer, "shop/a.yaml": manifest("legacyPort: 80")}

    files, report = convert(given, RICH, paths=[path], rewrite=RENAME)

    assert files == given | {"shop/a.yaml": moved(given["shop/a.yaml"])}
    assert f"Left: {int(is_named)}" in report
    assert bool(report.startswith(("app.yaml:6: this ignore", "app.yaml:7: this ignore"))) == is_named


@pytest.mark.parametrize(
    "body", [application(POINTER), f"[{{op: add, path: /spec/ignoreDifferences/-, value: {{{POINTER}}}}}]"]
)
def test_an_ignore_rule_that_a_patch_adds_is_named(convert, body):
    given = {"kustomization.yaml": patching({"target": {"kind": "Application"}, "patch": body})}

    assert "this ignore rule is left: it names .spec.legacyPort" in convert(given)[1]


def test_an_ignore_rule_for_another_folder_is_not_named(convert):
    given = {
        ".git/HEAD": "",
        "app.yaml": application(POINTER),
        "shop/a.yaml": manifest(),
        "b/a.yaml": manifest(),
    }

    assert "Left: 0" in convert(given, paths=["b"])[1]


@pytest.mark.parametrize("form", [str, as_template])
@pytest.mark.parametrize(("group", "left"), [("shop.maker.us", 1), ("shop.io", 0)])
@pytest.mark.parametrize("kind", ["Widget", "'*'"])
def test_an_ignore_rule_for_a_group_that_is_left_is_named(convert, form, group, left, kind):
    rule = f"group: {group}, kind: {kind}, managedFieldsManagers: [a]"
    given = {"app.yaml": form(application(rule)), "shop/a.yaml": manifest(api="shop.maker.us/v1")}

    _, report = convert(given, crd("shop.io"), crd("shop.maker.us"))

    assert (report.startswith("app.yaml:6: "), f"Left: {left}" in report) == (bool(left), True)


def test_an_ignore_rule_for_a_moved_field_is_named_though_the_schema_keeps_the_field(convert):
    given = {
        "app.yaml": application(f"{WIDGETS}, jsonPointers: [/spec/note]"),
        "shop/a.yaml": manifest("{legacyPort: 80, note: x}"),
    }
    program = f"{NAME}=.spec |= {{port: .legacyPort, text: .note}}"
    known = both(OLD, obj(port=INTEGER, note=STRING, text=STRING))

    _, report = convert(given, known, rewrite=program, named_once=1)

    assert "app.yaml:6: this ignore rule is left: it names .spec.note, which the rewrite moves" in report


SYNC = """\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
spec:
  path: ./elsewhere
  patches:
  - target:
      %s
  - target:
      kind: Pod
"""


@pytest.mark.parametrize("path", [".", "shop"])
@pytest.mark.parametrize("form", [str, as_template])
@pytest.mark.parametrize(
    ("target", "left"),
    [
        ("kind: Widget, version: v1beta1", 1),
        ("kind: Widget, name: a-name-that-is-long, namespace: and-another-one, version: v1beta1", 1),
        ("group: example.com, version: v1beta1", 1),
        ("kind: (Gizmo|Widget), version: v1beta1", 1),
        ("group: example.com, version: v1, kind: Widget", 0),
        ("group: other.io, version: v1beta1", 0),
    ],
)
def test_an_old_patch_of_a_deployer_that_cannot_be_placed_is_named(convert, path, form, target, left):
    deployer = form(SYNC % target.replace(", ", "\n      ")).replace("- target", "- patch: '[]'\n    target")
    given = {".git/HEAD": "", "sync.yaml": deployer, "shop/a.yaml": manifest()}

    files, report = convert(given, paths=[path])

    assert files == given | {"shop/a.yaml": moved(manifest())}
    assert (report.startswith("sync.yaml:"), f"Left: {left}" in report) == (bool(left), True)


@pytest.mark.parametrize("form", [str, as_template])
def test_a_deployer_that_was_not_given_is_not_named_for_other_kinds(convert, form):
    given = {
        ".git/HEAD": "",
        "sync.yaml": form(SYNC % "{kind: Widget, version: v1beta1}"),
        "b/a.yaml": DEPLOYMENT,
    }

    assert "Left: 0" in convert(given, paths=["b"])[1]


def test_a_target_in_helm_values_is_named_without_its_group(convert):
    _, report = convert({"values.yaml": "patches:\n- target: {kind: Widget, version: v1beta1}\n"})

    assert report.startswith("values.yaml:2: this is left")
