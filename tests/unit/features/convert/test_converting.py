import json
from pathlib import Path

import pytest

from kubectl_crdsafe.core.findings import in_current_context
from kubectl_crdsafe.core.options import policy_of
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.features.convert.convert import Workspace
from kubectl_crdsafe.features.convert.destinations import Destinations
from kubectl_crdsafe.features.convert.files import read_files, write_files
from kubectl_crdsafe.features.convert.report import conversion_text
from kubectl_crdsafe.features.convert.shapes import Converter
from kubectl_crdsafe.kube.crd import Crd
from tests.support.builders import INTEGER, STRING, crd, obj, version

NAME = "widgets.example.com"
OLD = obj(size=INTEGER, legacyPort=INTEGER | {"description": "Deprecated: use port instead."}, note=STRING)
NEW = obj(size=INTEGER, port=INTEGER, note=STRING)
RENAME = f"{NAME}=if .spec.legacyPort != null then .spec.port = .spec.legacyPort | del(.spec.legacyPort) end"
WEBHOOK = {"strategy": "Webhook", "webhook": {"clientConfig": {"url": "https://127.0.0.1/convert"}}}


def both(old=OLD, new=NEW):
    return crd(versions=[version("v1beta1", old, storage=False), version("v1", new)], conversion=WEBHOOK)


def manifest(spec="size: 1", api="example.com/v1beta1", name="cart"):
    return f"apiVersion: {api}  # API\nkind: Widget\nmetadata:\n  name: {name}\nspec:\n  {spec}\n"


def moved(text):
    return text.replace("v1beta1", "v1").replace("legacyPort", "port")


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Gives the files afterwards and the report. In every case, a second run must change nothing."""
    monkeypatch.chdir(tmp_path)

    def convert(files, *crds, is_chart=True, earlier=(), paths=(".",), **options):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
        policy, known = policy_of(options), [Crd(each) for each in crds or [both()]]
        served = [each.resource(name) for each in known for name in each.served_versions]
        destinations = Destinations(
            served,
            lambda kind: [c for c in known if c.kind == kind],
            list(map(Crd, earlier)),
            policy,
            is_chart=is_chart,
        )
        converter = Converter(destinations, policy, None, in_current_context)
        first = Workspace(read_files(paths), converter).conversion("chart")
        write_files(first.files)
        second = Workspace(read_files(paths), converter).conversion("chart")
        assert (second.files, len(second.left)) == ({}, len(first.left))
        return {name: Path(name).read_bytes().decode() for name in files}, conversion_text(
            first, is_written=True
        )

    return convert


@pytest.mark.parametrize(
    ("versions", "stated", "wanted"),
    [
        ({"v1beta1": {}, "v1": {}}, "v1beta1", "v1"),
        ({"v1": {}}, "v1alpha1", "v1"),
        ({"v1": {"served": False}, "v2": {}}, "v1", "v2"),
        ({"v1": {"deprecated": True}, "v2beta1": {}}, "v1", "v2beta1"),
        ({"v1": {}, "v2beta1": {}}, "v2beta1", "v2beta1"),
    ],
)
def test_an_object_goes_to_the_best_version_and_never_back(convert, versions, stated, wanted):
    known = crd(versions=[version(name, NEW, **more) for name, more in versions.items()])

    files, report = convert({"a.yaml": manifest(api=f"example.com/{stated}")}, known)

    assert files == {"a.yaml": manifest(api=f"example.com/{wanted}")}
    assert "Left: 0" in report


@pytest.mark.parametrize(
    ("text", "known", "said"),
    [
        (manifest("legacyPort: 80"), both(), "add: --rewrite 'widgets.example.com=if .spec.legacyPort"),
        (manifest("note: x"), both(new=obj()), "kubectl get widget.v1.example.com cart -o yaml"),
        (manifest(), both(new=NEW | {"required": ["port"]}), "requires .spec.port"),
        (manifest(), both(new=obj(size=INTEGER | {"minimum": 2})), ".spec.size fails `minimum`"),
        (manifest(), both(new=obj(size={"x-kubernetes-int-or-string": True})), "has another type"),
        (manifest(), both(new={"type": "object", "x-kubernetes-preserve-unknown-fields": True}), "describes"),
        (manifest("port: 1"), both(), "only example.com/v1 describes .spec.port"),
        (
            manifest(),
            both(*(obj(size=INTEGER, note=STRING | {"default": d}) for d in "ab")),
            "default of .spec.note",
        ),
        (manifest("size: ${N}"), both(new=obj(size=INTEGER | {"minimum": 2})), "is filled in later"),
        (manifest("size: ${N}"), crd(spec=NEW), "is filled in later"),
        (manifest(api="example.com/${V}"), both(), "its apiVersion is filled in later"),
        (manifest(api="example.com/v2"), both(), "v2 is newer than v1"),
        (manifest("size: {{ .Values.n }}"), both(), "it is a template"),
        (manifest() + "sops: {mac: x}\n", both(OLD, OLD), "SOPS"),
        (manifest(api="&v example.com/v1beta1") + "  note: *v\n", both(), "aliases"),
        (manifest() + "apiVersion: v1\nkind: Secret\n", both(), "no --- between them"),
        ("extra:\n- {apiVersion: example.com/v1beta1, kind: Widget}\n", both(), "not a manifest of its own"),
        ("extra:\n- {group: example.com, version: v1beta1, kind: Widget}\n", both(), "not a manifest of"),
        (manifest().replace("Widget", "widget"), both(), "Did you mean Widget?"),
        (manifest(api="example.com/v0").replace("Widget", "Gizmo"), both(), "neither this kind nor v0"),
        (manifest(api="other.io/v1"), both(), "nothing shows which group"),
    ],
)
def test_what_is_not_certain_is_named_and_left(convert, text, known, said):
    files, report = convert({"a.yaml": f"# One\n---\n{text}"}, known)

    assert files == {"a.yaml": f"# One\n---\n{text}"}
    assert report.startswith("a.yaml:4: " if text.startswith("extra") else "a.yaml:3: ")
    assert said in report
    assert "Left: 1" in report


@pytest.mark.parametrize(
    ("known", "is_chart", "is_said"),
    [
        (crd(spec=NEW), False, True),
        (crd(spec=NEW), True, False),
        (crd(versions=both()["spec"]["versions"]), False, False),
    ],
)
def test_a_cluster_past_the_old_version_is_said_to_show_the_new_shape(convert, known, is_chart, is_said):
    _, report = convert({"a.yaml": manifest("legacyPort: 80")}, known, is_chart=is_chart)

    assert ("kubectl get widget.v1.example.com cart -o yaml" in report) == is_said
    assert "--rewrite" in report


def test_an_untidy_folder_is_converted_around_what_is_no_manifest(convert):
    item = "- " + manifest().replace("\n", "\n  ").rstrip() + "\n"
    given = {
        "all.yml": "---\n".join(
            ("a: {{ x }}\n", manifest("size: ${N}"), f"apiVersion: v1\nkind: List\nitems:\n{item}")
        ),
        "one.json": json.dumps({"apiVersion": "example.com/v1beta1", "kind": "Widget"}, indent="\t"),
        "chart/Chart.yaml": "apiVersion: v2\nname: x\n",
        "chart/values.yaml": "- 1\n",
        "tsconfig.json": "// no\n{,}",
        "empty.yaml": "",
        "other.yaml": manifest("colour: red", api="other.io/v7"),
    }

    files, report = convert(given)

    assert files == {name: moved(text) for name, text in given.items()}
    assert "Converted 3 objects, and changed 2 files. Up to date: 0. Left: 0." in report


@pytest.mark.parametrize(
    ("groups", "is_chart", "stated", "wanted", "left"),
    [
        (["shop.io"], False, "shop.maker.us", "shop.io", 0),
        (["shop.io", "shop.maker.us"], True, "shop.maker.us", "shop.io", 0),
        (["shop.io", "shop.maker.us"], False, "shop.maker.us", "shop.maker.us", 1),
        (["shop.io", "shop.maker.us"], False, "shop.io", "shop.io", 0),
        (["a.shop.io", "b.shop.io"], True, "a.shop.io", "a.shop.io", 0),
        (["a.shop.io", "b.shop.io"], True, "c.shop.io", "c.shop.io", 1),
        (["gateway.networking.k8s.io"], True, "networking.istio.io", "networking.istio.io", 1),
    ],
)
def test_a_kind_follows_its_project_to_another_group(convert, groups, is_chart, stated, wanted, left):
    files, report = convert({"a.yaml": manifest(api=f"{stated}/v1")}, *map(crd, groups), is_chart=is_chart)

    assert files == {"a.yaml": manifest(api=f"{wanted}/v1")}
    assert f"Left: {left}" in report


def test_the_old_crds_settle_a_move_between_unrelated_groups(convert):
    files, _ = convert({"a.yaml": manifest(api="a.io/v1")}, crd("b.io"), earlier=[crd("a.io")])

    assert files == {"a.yaml": manifest(api="b.io/v1")}


@pytest.mark.parametrize(
    ("program", "options", "said", "is_left"),
    [
        (
            "del(.spec.legacyPort)",
            {},
            "is converted, but the rewrite drops the value of .spec.legacyPort",
            False,
        ),
        (".spec.port = .spec.legacyPrt | del(.spec.legacyPort)", {}, "fills .spec.port with null", True),
        (".spec = {port: 1}", {}, "the rewrite drops the value of .spec.legacyPort", True),
        (".spec = {port: 1}", {"allow": "rewrite-drops-value"}, "is converted, but", False),
        (".spec.prt = .spec.legacyPort | del(.spec.legacyPort)", {}, "has no field .spec.prt", True),
        ('.metadata.name = "x"', {}, "the rewrite changes .metadata.name", True),
    ],
)
def test_a_rewrite_is_held_to_account(convert, program, options, said, is_left):
    text = manifest("legacyPort: 8080")

    files, report = convert({"a.yaml": text}, rewrite=f"{NAME}={program}", **options)

    assert said in report
    assert (files["a.yaml"] == text) == is_left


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


PINNED = "group: example.com, version: v1beta1, kind: Widget"
PLUGIN = "apiVersion: fn.io/v1\nkind: Fn\nmetadata: {name: f}\n"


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


def test_nothing_is_written_over_an_edit_made_meanwhile(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)

    with pytest.raises(CrdsafeError, match="edited meanwhile"):
        write_files({tmp_path / "a": (b"a", b"new"), tmp_path / "b": (b"old", b"new")})

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "b"}
