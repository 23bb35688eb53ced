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


def patching(*patches, **more):
    return json.dumps({"resources": ["a.yaml"], "patches": patches} | more)


def marked(marks, **more):
    return manifest(**more).replace("spec:", f"  {marks}\nspec:")


FOLLOWED = {
    "target": {"kind": "Widget", "version": "v1beta1"},
    "patch": "[{op: add, path: /spec/note, value: x}]",
}
# Holds every Widget that it is taken to select.
HOLDING = {"target": {"kind": "Widget"}, "patch": "[{op: add, path: /spec/legacyPort, value: 1}]"}
FLUX = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "shop"}}
APPLICATION = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}
COMPONENT = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}


def holding(**target):
    return HOLDING | {"target": HOLDING["target"] | target}


def flux(**spec):
    return json.dumps(FLUX | {"spec": spec})


def application_set(path="shop", patches=(), **more):
    template = {"spec": {"source": {"path": path, "kustomize": {"patches": patches}}}}
    return json.dumps(APPLICATION | {"kind": "ApplicationSet", "spec": {"template": template} | more})


@pytest.mark.parametrize(
    ("target", "settings", "is_held"),
    [
        ({"name": "nobody"}, {}, True),
        ({"name": "till"}, {}, False),
        ({"name": "${APP}"}, {}, True),
        ({"name": "till|p-cart"}, {"namePrefix": "p-"}, True),
        ({"name": "till|p-cart"}, {"namePrefix": "q-"}, False),
        ({"name": "till|(cart"}, {}, True),
        ({"name": "till"}, {"transformers": [PLUGIN]}, True),
        ({"labelSelector": "tier=db"}, {}, True),
        ({"labelSelector": "tier == web"}, {}, False),
        ({"labelSelector": "tier!=db"}, {}, False),
        ({"labelSelector": "zone!=a"}, {}, True),
        ({"labelSelector": "tier in (web, db),!zone"}, {}, True),
        ({"labelSelector": "tier notin (web,db)"}, {}, False),
        ({"labelSelector": "tier,zone"}, {}, False),
        ({"labelSelector": "!tier"}, {}, False),
        ({"labelSelector": "tier=${TIER}"}, {}, True),
        ({"labelSelector": "owner=me"}, {}, True),
        ({"labelSelector": "rank>1"}, {}, True),
        ({"labelSelector": "zone=a"}, {"commonLabels": {"zone": "a"}}, True),
        ({"labelSelector": "zone=a"}, {"commonLabels": {"zone": "b"}}, False),
        ({"labelSelector": "zone=a"}, {"transformers": [PLUGIN]}, True),
        ({"annotationSelector": "tier=db"}, {}, False),
        ({"annotationSelector": "tier=db"}, {"commonAnnotations": {"tier": "db"}}, True),
    ],
)
def test_a_patch_holds_just_the_objects_that_it_may_select(convert, target, settings, is_held):
    given = {
        "base/kustomization.yaml": patching(**settings),
        "base/a.yaml": marked("labels: {tier: db, owner: '${OWNER}'}"),
        "prod/kustomization.yaml": patching(holding(**target), resources=["../base", "b.yaml"]),
        "prod/b.yaml": manifest(name="till"),
    }

    assert (convert(given)[0]["base/a.yaml"] == given["base/a.yaml"]) == is_held


@pytest.mark.parametrize(
    ("operation", "selector"),
    [
        ({"op": "add", "path": "/metadata/labels/a.io~1zone", "value": "a"}, "a.io/zone=a"),
        ({"op": "add", "path": "/metadata/labels", "value": {"zone": "a"}}, "zone=a"),
        ({"op": "remove", "path": "/metadata/labels/tier"}, "!tier"),
        ({"op": "move", "from": "/metadata/labels/tier", "path": "/spec/note"}, "!tier"),
    ],
)
def test_a_label_may_come_and_go_by_an_earlier_patch(convert, operation, selector):
    earlier = {"target": {"kind": "Widget"}, "patch": json.dumps([operation])}
    given = {
        "kustomization.yaml": patching(earlier, holding(labelSelector=selector)),
        "a.yaml": marked("labels: {tier: db}"),
    }

    assert convert(given)[0] == given


def test_a_name_that_an_object_outside_the_paths_has_holds_no_other(convert):
    given = {
        ".git/HEAD": "",
        "kustomization.yaml": patching(holding(name="till"), resources=["a.yaml", "b.yaml"]),
        "a.yaml": manifest(),
        "b.yaml": manifest(name="till"),
    }

    assert convert(given, paths=["a.yaml"])[0] == given | {"a.yaml": moved(manifest())}


@pytest.mark.parametrize(
    ("target", "other", "said"),
    [
        ({"name": "c.*"}, "https://example.com/base", "outside these files"),
        ({"name": "c.*"}, "../rest/b.yaml", "Give its base too"),
        ({"kind": ".*"}, "gizmo.yaml", "Gizmo"),
    ],
)
def test_a_patch_does_not_move_away_from_an_object_that_stays(convert, target, other, said):
    patch = FOLLOWED | {"target": FOLLOWED["target"] | target}
    given = {
        "shop/kustomization.yaml": patching(patch, resources=["a.yaml", other]),
        "shop/a.yaml": manifest(),
        "shop/gizmo.yaml": "{apiVersion: other.io/v1beta1, kind: Gizmo, metadata: {name: g}}",
        "rest/b.yaml": manifest(name="crate"),
    }

    files, report = convert(given, paths=["shop"])

    assert files == given
    assert said in report


@pytest.mark.parametrize(
    ("target", "others", "said"),
    [
        ({"labelSelector": "zone=a"}, [], "it selects no Widget"),
        ({"name": "remote"}, ["https://example.com/base"], "outside these files"),
    ],
)
def test_an_old_patch_for_none_of_these_objects_is_named_and_holds_nothing(convert, target, others, said):
    patch = FOLLOWED | {"target": FOLLOWED["target"] | target}
    given = {"kustomization.yaml": patching(patch, resources=["a.yaml", *others]), "a.yaml": manifest()}

    files, report = convert(given)

    assert files == given | {"a.yaml": moved(manifest())}
    assert said in report


DEPLOYERS = {
    "Flux": flux(path="./shop", patches=[FOLLOWED]),
    "Flux, from the root": flux(path="./", patches=[FOLLOWED]),
    "Flux, in a list": json.dumps({"kind": "List", "items": [FLUX | {"spec": {"patches": [FOLLOWED]}}]}),
    "Flux, in a patch of Flux": flux(
        path="./clusters",
        patches=[{"target": {"kind": "Kustomization"}, "patch": flux(patches=[FOLLOWED])}],
    ),
    "Flux, in an operation": flux(
        path="./clusters",
        patches=[
            {
                "target": {"kind": "Kustomization"},
                "patch": json.dumps([{"op": "add", "path": "/spec/patches/-", "value": FOLLOWED}]),
            }
        ],
    ),
    "ApplicationSet": application_set(patches=[FOLLOWED]),
    "ApplicationSet, by a template": application_set("{{.path.path}}", [FOLLOWED]),
    "ApplicationSet's generator": application_set(
        generators=[{"list": {"template": {"spec": {"source": {"kustomize": {"patches": [FOLLOWED]}}}}}}]
    ),
}


@pytest.mark.parametrize("deployer", DEPLOYERS.values(), ids=DEPLOYERS)
def test_a_deployer_anywhere_in_the_checkout_changes_with_its_objects(convert, deployer):
    given = {".git/HEAD": "", "clusters/shop/sync.yaml": deployer, "shop/a.yaml": manifest()}

    files, report = convert(given, paths=["shop"])

    assert files == given
    assert "clusters/shop/sync.yaml has to change, and was not given" in report
    assert convert(given)[0] == {name: moved(text) for name, text in given.items()}


@pytest.mark.parametrize(
    ("deployer", "is_held"),
    [
        (flux(path="./apps/web", patches=[HOLDING]), False),
        (flux(path="./in/another/repository", patches=[HOLDING]), False),
        (flux(path="./shop", patches=[HOLDING]), True),
        (flux(path="./apps/${APP}", patches=[HOLDING]), True),
        (flux(path="./apps/web", components=["../../part"]), False),
        (flux(path="./apps/shop", components=["../../part"]), True),
        (flux(path="./apps/shop", components=["../../${PART}"]), True),
        (flux(path="./apps", patches=[HOLDING]), True),
        (application_set("apps/web", [HOLDING]), False),
        (application_set("apps/{{name}}", [holding(name="{{name}}")]), True),
        (application_set("apps/shop", [FOLLOWED | {"patch": "{{ .patch }}"}]), True),
        (application_set("apps/shop", "{{ .patches }}"), True),
        (application_set("apps/shop", [{"patch": "{{ .patch }}"}]), True),
        (application_set("apps/shop", [FOLLOWED | {"target": {"kind": "Widget", "version": "{{v}}"}}]), True),
        (
            application_set("apps/shop", templatePatch="{{ if .x }}\nspec: {source: {kustomize: {patches: "),
            True,
        ),
        (application_set("apps/shop", templatePatch="{{ if .x }}\nspec: {syncPolicy: "), False),
    ],
)
def test_a_deployer_holds_just_what_it_deploys(convert, deployer, is_held):
    given = {
        ".git/HEAD": "",
        "sync.yaml": deployer,
        "part/kustomization.yaml": json.dumps(COMPONENT | {"patches": [HOLDING]}),
        "apps/web/pod.yaml": "{apiVersion: v1, kind: Pod}",
        "apps/shop/a.yaml": manifest(),
    }

    assert (convert(given)[0] == given) == is_held


@pytest.mark.parametrize(
    "body", [flux(path="./shop"), json.dumps([{"op": "replace", "path": "/spec/path", "value": "./shop"}])]
)
def test_a_patch_may_point_a_deployer_at_another_folder(convert, body):
    given = {
        "cluster/kustomization.yaml": patching({"target": {"kind": "Kustomization"}, "patch": body}),
        "cluster/a.yaml": flux(path="./web", patches=[HOLDING]),
        "web/pod.yaml": "{apiVersion: v1, kind: Pod}",
        "shop/a.yaml": manifest(),
    }

    assert convert(given)[0] == given


@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        (None, True),
        ("{{ include 'patch' }}", True),
        (manifest("size: {{ .n }}"), True),
        (f"{manifest()}---\n{manifest('size: {{ .n }}', name='till')}", True),
        ("kind: Widget\nmetadata: {name: cart}\n", True),
        ("apiVersion: apps/v1\nkind: Deployment\nspec: {{ .x }}\n", False),
        ("# Not for now\n", False),
    ],
)
def test_a_patch_with_no_target_that_cannot_be_read_holds_what_it_may_be_for(convert, text, is_held):
    given = {"kustomization.yaml": patching({"path": "p.yaml"}), "a.yaml": manifest()}
    given |= {"p.yaml": text} if text else {}

    files, report = convert(given)

    assert files == (given if is_held else given | {"a.yaml": moved(manifest())})
    assert ("cannot be read" in report) == is_held


@pytest.mark.parametrize("is_checkout", [True, False])
def test_a_component_reaches_only_the_objects_of_those_that_use_it(convert, is_checkout):
    given = {
        "part/kustomization.yaml": json.dumps(COMPONENT | {"patches": [HOLDING]}),
        "user/kustomization.yaml": patching(components=["../part"]),
        "user/a.yaml": manifest(),
        "other/kustomization.yaml": patching(),
        "other/a.yaml": manifest(),
    } | ({".git/HEAD": ""} if is_checkout else {})

    assert convert(given)[0] == given | {"other/a.yaml": moved(manifest())}


@pytest.mark.parametrize("patch", [HOLDING, {"path": "missing.yaml"}, HOLDING | {"patch": "text"}])
def test_a_patch_is_not_judged_when_none_of_its_objects_changes(convert, patch):
    given = {"kustomization.yaml": patching(patch), "a.yaml": moved(manifest())}

    assert convert(given) == (given, "Nothing to convert. Up to date: 1. Left: 0.")


def test_a_rewrite_reaches_a_value_that_only_a_patch_sets(convert):
    given = {"kustomization.yaml": patching(HOLDING), "a.yaml": moved(manifest())}

    assert convert(given, rewrite=RENAME)[0] == {name: moved(text) for name, text in given.items()}


@pytest.mark.parametrize(
    ("stated", "wanted"),
    [
        ("apps/v1, kind: Deployment", "apps/v1, kind: Deployment"),
        ("unused, kind: Widget", "unused, kind: Widget"),
        ("example.com/v1beta1, kind: Widget", "example.com/v1, kind: Widget"),
        ("example.com/v1beta1, kind: any", "example.com/v1, kind: any"),
    ],
)
def test_a_patch_keeps_an_api_version_that_is_not_its_objects(convert, stated, wanted):
    body = "{apiVersion: %s, metadata: {name: any}, spec: {%s: 1}}"
    given = {
        "kustomization.yaml": patching({"path": "p.yaml", "target": {"kind": "Widget"}}),
        "a.yaml": manifest(),
        "p.yaml": body % (stated, "legacyPort"),
    }

    assert convert(given, rewrite=RENAME)[0]["p.yaml"] == body % (wanted, "port")


def test_a_folder_is_read_with_what_its_kustomizations_name_and_without_what_tools_fetch(convert):
    named = {
        "a.k8s": manifest(),
        "p": manifest("size: 2"),
        "names.conf": f"images: [{{{PINNED}, path: spec/note}}]",
    }
    others = dict.fromkeys(("node_modules/x/a.yaml", "infra/.terraform/a.yaml", "notes.txt"), manifest())
    others["kustomization.yaml"] = patching({"path": "p"}, resources=["a.k8s"], configurations=["names.conf"])

    files, report = convert(named | others)

    assert files == others | {name: moved(text) for name, text in named.items()}
    assert "Left: 0" in report
    assert convert(others, paths=["node_modules/x"])[0]["node_modules/x/a.yaml"] == moved(manifest())


@pytest.mark.parametrize("tail", ["", "x: {{ .y }}\n"])
@pytest.mark.parametrize(
    ("kind", "is_named"),
    [
        ("example.com/v1beta1/Widget", True),
        ("'example.com/v1beta1/Widget/status'", True),
        ("v1beta1/Widget", True),
        ("example.com/v1/Widget", False),
        ("example.com/*/Widget", False),
        ("other.io/v1beta1/Widget", False),
        ("https://example.com/v1beta1/Widget", False),
        ("Pod # example.com/v1beta1/Widget", False),
    ],
)
def test_a_kind_that_is_spelled_as_in_a_kyverno_policy_is_named(convert, kind, is_named, tail):
    _, report = convert({"a.yaml": f"kinds:\n- {kind}\n{tail}"})

    assert report.startswith("a.yaml:2: this is left" if is_named else "Nothing to convert")


@pytest.mark.parametrize(
    ("pinned", "is_named"),
    [
        ("v1beta1", True),
        ("v1beta1\n  group: example.com", True),
        ("v1beta1\n  group: other.io", False),
        ("v1", False),
        ("1.2.3", False),
    ],
)
def test_a_target_in_a_template_is_named(convert, pinned, is_named):
    _, report = convert({"a.yaml": f"target:\n  version: {pinned}\n  kind: Widget\n  name: {{{{ .n }}}}\n"})

    assert report.startswith("a.yaml:2: this is left" if is_named else "Nothing to convert")


def test_a_base_whose_kustomization_is_a_template_is_taken_to_list_its_folder(convert):
    given = {
        "base/kustomization.yaml": "resources: {{ files }}",
        "base/a.yaml": manifest(),
        "prod/kustomization.yaml": patching(HOLDING, resources=["../base"]),
    }

    assert convert(given)[0] == given


def test_a_kustomization_of_flux_is_followed_under_the_file_name_of_kustomize(convert):
    given = {"sync/kustomization.yaml": flux(path="./shop", patches=[FOLLOWED]), "shop/a.yaml": manifest()}

    files, report = convert(given)

    assert files == {name: moved(text) for name, text in given.items()}
    assert "Left: 0" in report


def test_a_shared_patch_does_not_come_to_select_the_objects_of_another_user(convert):
    given = {
        "part/kustomization.yaml": json.dumps(COMPONENT | {"patches": [FOLLOWED]}),
        "old/kustomization.yaml": patching(components=["../part"]),
        "old/a.yaml": manifest(),
        "new/kustomization.yaml": patching(components=["../part"]),
        "new/a.yaml": moved(manifest()),
    }

    files, report = convert(given)

    assert files == given
    assert "would start to select" in report


def test_a_patch_that_catches_up_with_its_objects_is_pointed_out(convert):
    given = {"kustomization.yaml": patching(FOLLOWED), "a.yaml": moved(manifest())}

    files, report = convert(given)

    assert files == {name: moved(text) for name, text in given.items()}
    assert "is converted, but it may now apply to objects that moved before it" in report


@pytest.mark.parametrize(
    "earlier",
    [
        {"patch": "[{op: replace, path: /kind, value: Gadget}]"},
        {
            "patch": "{apiVersion: v1, kind: Gadget, metadata: {name: x}}",
            "options": {"allowKindChange": True},
        },
    ],
)
def test_a_patch_follows_an_object_that_an_earlier_one_has_given_its_kind(convert, earlier):
    later = FOLLOWED | {"target": {"kind": "Gadget", "version": "v1beta1"}}
    given = {
        "kustomization.yaml": patching(earlier | {"target": {"kind": "Widget"}}, later),
        "a.yaml": manifest(),
    }
    gadgets = crd(kind="Gadget", versions=both()["spec"]["versions"])

    assert convert(given, both(), gadgets)[0] == {name: moved(text) for name, text in given.items()}


def test_nothing_is_written_over_an_edit_made_meanwhile(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)

    with pytest.raises(CrdsafeError, match="edited meanwhile"):
        write_files({tmp_path / "a": (b"a", b"new"), tmp_path / "b": (b"old", b"new")})

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "b"}
