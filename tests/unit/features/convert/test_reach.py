"""Which objects a patch is taken to be for."""

import json

import pytest

from tests.support.builders import crd
from tests.unit.features.convert.widgets import (
    PLUGIN,
    RENAME,
    both,
    manifest,
    marked,
    moved,
    patching,
)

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


@pytest.mark.parametrize(
    "patch",
    [HOLDING | {"patch": moved(HOLDING["patch"])}, {"path": "missing.yaml"}, HOLDING | {"patch": "text"}],
)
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


def test_a_patch_that_also_removes_a_label_is_rewritten(convert):
    given = {
        "kustomization.yaml": patching({"path": "p.yaml"}),
        "a.yaml": marked("labels: {tier: db}"),
        "p.yaml": marked("labels: {tier: null}", spec="legacyPort: 1"),
    }

    assert convert(given, rewrite=RENAME)[0] == {name: moved(text) for name, text in given.items()}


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


@pytest.mark.parametrize(
    ("patch", "spec"),
    [
        (holding(namespace="a") | {"patch": "[{op: remove, path: /spec/legacyPort}]"}, "size: 1"),
        (holding(namespace="a", version="v1beta1"), "size: 1"),
        ({"patch": marked("namespace: a", spec="legacyPort: 81")}, "colour: red"),
    ],
)
def test_a_patch_is_not_for_a_namesake_in_another_namespace(convert, patch, spec):
    other = marked("namespace: b", api="example.com/v1", spec=spec)
    given = {
        "kustomization.yaml": patching(patch),
        "a.yaml": f"{marked('namespace: a', spec='legacyPort: 80')}---\n{other}",
    }

    assert convert(given, rewrite=RENAME)[0] == {name: moved(text) for name, text in given.items()}


@pytest.mark.parametrize(
    ("stated", "base", "key", "is_held"),
    [
        ("b", patching(), "patches", False),
        ("b", patching(namespace="c"), "patches", False),
        ("b", patching(namespace="a"), "patches", True),
        ("a", patching(namespace="c"), "patches", True),
        ("''", patching(), "patches", True),
        ("${NS}", patching(), "patches", True),
        ("b", "namespace: {{ .ns }}", "patches", True),
        ("b", patching(transformers=["{apiVersion: builtin, kind: NamespaceTransformer}"]), "patches", True),
        (
            "b",
            patching({"target": {}, "patch": "[{op: add, path: /metadata/namespace, value: a}]"}),
            "patches",
            True,
        ),
        ("b", patching(), "patchesJson6902", True),
    ],
)
def test_a_patch_holds_an_object_that_may_come_to_be_in_its_namespace(convert, stated, base, key, is_held):
    patch = holding(namespace="a")
    given = {
        "base/kustomization.yaml": base,
        "base/a.yaml": marked(f"namespace: {stated}"),
        "prod/kustomization.yaml": patching(resources=["../base"], **{key: [patch]}),
    }

    assert (convert(given)[0] == given) == is_held
