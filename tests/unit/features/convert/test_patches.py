import json

import pytest

from tests.unit.features.convert.widgets import (
    NEW,
    PINNED,
    PLUGIN,
    RENAME,
    both,
    manifest,
    moved,
    patching,
)

OVERLAY = """\
resources: [../base]
patchesStrategicMerge:
- merge.yaml
patchesJson6902:
- path: ops.json
  target: {group: example.com, version: v1beta1, kind: Widget, name: cart}
patches:
- target:
    kind: Widget
    version: "v1beta1" # Pinned
  patch: |-
    # Ours
    - op: replace
      path: /spec/legacyPort
      value: 81
    - {op: remove, path: /spec/legacyPort}
- patch: |
    apiVersion: example.com/v1beta1
    kind: Widget
    metadata: {name: cart}
    spec:
      legacyPort: 82 # Why
replacements:
- source: {kind: ConfigMap, version: v1, name: settings}
  targets:
  - select: {group: example.com, version: v1beta1, kind: Widget}
    fieldPaths: [spec.note]
"""
LAYERS = {
    "base/kustomization.yaml": "resources: [cart.yaml]\n",
    "base/cart.yaml": manifest("size: 1\n  legacyPort: 80"),
    "prod/kustomization.yaml": OVERLAY,
    "prod/merge.yaml": manifest("legacyPort: 83"),
    "prod/ops.json": '[{"op": "add", "path": "/spec/legacyPort", "value": 84}]',
}


def test_patches_follow_their_object(convert):
    files, report = convert(LAYERS, both(new=NEW | {"required": ["size"]}), rewrite=RENAME)

    assert files == {name: moved(text) for name, text in LAYERS.items()}
    assert "Left: 0" in report


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        (
            {"prod/ops.json": '[{"op": "copy", "from": "/spec/legacyPort", "path": "/spec/size"}]'},
            "cannot be followed",
        ),
        ({"prod/merge.yaml": manifest("legacyPort: null")}, "a patch with the same effect"),
        (
            {"prod/kustomization.yaml": OVERLAY.replace("spec.note", "spec.legacyPort")},
            "names .spec.legacyPort",
        ),
        ({"prod/kustomization.yaml": OVERLAY.replace('"v1beta1"', "v1beta.*")}, "is a pattern"),
        ({"base/cart.yaml": manifest("colour: red")}, "has no field .spec.colour"),
        (
            {"base/kustomization.yaml": "resources: [https://example.com/base]\n", "base/cart.yaml": ""},
            "outside these files",
        ),
    ],
)
def test_an_object_and_its_patches_are_left_together(convert, changed, said):
    files, report = convert(LAYERS | changed, rewrite=RENAME)

    assert files == LAYERS | changed
    assert said in report


@pytest.mark.parametrize("path", ["base", "prod", "prod/merge.yaml"])
def test_no_layer_of_a_checkout_moves_without_the_others(convert, path):
    files, report = convert(LAYERS | {".git/HEAD": ""}, paths=[path], rewrite=RENAME)

    assert files == LAYERS | {".git/HEAD": ""}
    assert ("was not given" if path == "base" else "Give its base too") in report


@pytest.mark.parametrize("pinned", ["v1beta1", "v1"])
def test_a_patch_does_not_come_to_select_more_objects(convert, pinned):
    patch = {
        "target": {"kind": "Widget", "version": pinned},
        "patch": "- {op: add, path: /spec/note, value: x}",
    }
    given = {
        "kustomization.yaml": json.dumps({"resources": ["a.yaml"], "patches": [patch]}),
        "a.yaml": f"{manifest()}---\n{moved(manifest(name='till'))}",
    }

    files, report = convert(given)

    assert files == given
    assert "would start to select" in report


def test_a_base_may_lack_what_its_patch_adds_and_may_have_moved_first(convert):
    given = {
        "kustomization.yaml": "resources: [a.yaml]\npatches: [{path: p.yaml}]\n",
        "a.yaml": manifest("note: x", api="example.com/v1"),
        "p.yaml": manifest(),
    }

    files, report = convert(given, both(new=NEW | {"required": ["size"]}))

    assert files == given | {"p.yaml": moved(manifest())}
    assert "Left: 0" in report


@pytest.mark.parametrize("directive", ["delete", "replace"])
def test_a_patch_for_the_whole_object_follows_it(convert, directive):
    given = {
        "kustomization.yaml": patching({"path": "p.yaml"}),
        "a.yaml": manifest(),
        "p.yaml": f"$patch: {directive}\n{manifest()}",
    }

    assert convert(given)[0] == {name: moved(text) for name, text in given.items()}


def test_a_patch_in_a_flux_kustomization_is_followed(convert):
    flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec:\n  patches:\n"
    flux += "  - target: {kind: Widget, version: v1beta1}\n"
    flux += """    patch: '[{"op": "add", "path": "/spec/legacyPort", "value": 1}]'\n"""
    given = {"flux.yaml": flux, "a.yaml": manifest()}

    assert convert(given, rewrite=RENAME)[0] == {name: moved(text) for name, text in given.items()}


@pytest.mark.parametrize("key", ["source", "sources"])
def test_a_patch_in_an_argo_cd_application_is_followed(convert, key):
    patches = [
        {
            "target": {"kind": "Widget", "version": "v1beta1"},
            "patch": "- {op: add, path: /spec/legacyPort, value: 1}",
        },
        {"patch": manifest("legacyPort: 2")},
    ]
    source = {"path": "shop", "kustomize": {"patches": patches}}
    spec = {key: source if key == "source" else [source]}
    given = {
        "app.yaml": json.dumps({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": spec}),
        "shop/a.yaml": manifest(),
    }

    files, report = convert(given, rewrite=RENAME)

    assert files == {name: moved(text) for name, text in given.items()}
    assert "Left: 0" in report


@pytest.mark.parametrize(
    ("setting", "text", "said"),
    [
        ("transformers: [x.yaml]", f"{PLUGIN}for: {{{PINNED}}}", "nothing shows what is done"),
        ("transformers: [x.yaml]", f"{PLUGIN}for: [{{kind: Widget}}]", "nothing shows what is done"),
        (
            "validators: [x.yaml]",
            f"{PLUGIN}for: {{apiVersion: example.com/v1beta1, kind: Widget}}",
            "nothing shows what is done",
        ),
        ("openapi: {path: x.yaml}", f"a: {{gvk: [{{{PINNED}}}]}}", "nothing shows what is done"),
        ("transformers: [https://example.com/t]", "", "not among these files"),
        ("configurations: [x.yaml]", "images: [{kind: Widget, path: spec/legacyPort}]", "spec/legacyPort"),
        ("configurations: [x.yaml]", "images: [{path: spec/legacyPort}]", "spec/legacyPort"),
        ("labels: [{fields: [{kind: Widget, path: spec/gone, create: true}]}]", "", "spec/gone"),
        ("labels: [{fields: [{version: v1, path: spec/note}]}]", "", "would start to select"),
    ],
)
def test_any_selector_that_cannot_be_followed_holds_its_object(convert, setting, text, said):
    given = {
        "kustomization.yaml": f"resources: [a.yaml]\n{setting}\n",
        "a.yaml": manifest("legacyPort: 80"),
        "x.yaml": text,
    }

    files, report = convert(given, rewrite=RENAME)

    assert files == given
    assert said in report
    assert "Left: 2" in report


def test_what_only_looks_like_a_selector_or_selects_others_holds_nothing(convert):
    settings = """\
resources: [a.yaml]
commonLabels: {kind: Widget, version: v1beta1}
labels:
- pairs: {group: example.com, version: v1beta1}
  fields: [{path: spec/template/metadata/labels}, {kind: Service, version: v1, path: spec/selector}]
transformers: [x.yaml, off.yaml]
"""
    given = {"kustomization.yaml": settings, "a.yaml": manifest(), "x.yaml": PLUGIN + "for: {kind: Widget}"}
    given["off.yaml"] = "# Not for now\n"

    files, report = convert(given)

    assert files == given | {"a.yaml": moved(manifest())}
    assert "Left: 0" in report


@pytest.mark.parametrize("path", ["./apps", "./elsewhere"])
def test_a_flux_patch_for_everything_in_one_folder_holds_no_other_object(convert, path):
    patch = {"target": {"labelSelector": "a notin (b)"}, "patch": "{apiVersion: v1, kind: Pod, spec: {x: 1}}"}
    flux = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
    given = {
        "cluster/flux.yaml": json.dumps(flux | {"spec": {"path": path, "patches": [patch]}}),
        "apps/pod.yaml": "{apiVersion: v1, kind: Pod}",
        "shop/a.yaml": manifest(),
    }

    assert convert(given)[0] == given | {"shop/a.yaml": moved(manifest())}


@pytest.mark.parametrize("verb", ["add", "replace"])
def test_an_operation_that_repeats_the_value_of_its_object_is_followed(convert, verb):
    patch = {"target": {"kind": "Widget"}, "patch": f"[{{op: {verb}, path: /spec/legacyPort, value: 80}}]"}
    given = {"kustomization.yaml": patching(patch), "a.yaml": manifest("legacyPort: 80")}

    assert convert(given, rewrite=RENAME)[0] == {name: moved(text) for name, text in given.items()}


@pytest.mark.parametrize(("outer", "inner"), [("fieldref", "fieldPath"), ("fieldRef", "fieldpath")])
def test_a_var_holds_the_field_that_it_reads_however_its_keys_are_spelled(convert, outer, inner):
    var = {"name": "P", "objref": {"kind": "Widget", "name": "cart"}, outer: {inner: "spec.legacyPort"}}
    given = {"kustomization.yaml": patching(vars=[var]), "a.yaml": manifest("legacyPort: 80")}

    assert convert(given, rewrite=RENAME)[0] == given


def linked_overlay(folder, patch):
    (folder / "envs/prod").mkdir(parents=True)
    (folder / "envs/prod/kustomization.yaml").symlink_to("../../shared/overlay.yaml")
    overlay = {"resources": ["../../base"], "patches": [patch | {"target": {"kind": "Widget"}}]}
    base = {name: text for name, text in LAYERS.items() if name.startswith("base/")}
    return base | {".git/HEAD": "", "shared/overlay.yaml": json.dumps(overlay)}


def test_a_kustomization_that_is_a_link_names_files_from_where_the_link_is(convert, tmp_path):
    given = linked_overlay(tmp_path, {"path": "ops.json"}) | {"envs/prod/ops.json": LAYERS["prod/ops.json"]}

    files, _ = convert(given, rewrite=RENAME)

    assert files == {name: moved(text) for name, text in given.items()}


def test_a_patch_inside_a_linked_kustomization_holds_its_object_back(convert, tmp_path):
    given = linked_overlay(tmp_path, {"patch": LAYERS["prod/ops.json"]})

    files, report = convert(given, rewrite=RENAME)

    assert (files, "envs/prod/kustomization.yaml" in report) == (given, True)
