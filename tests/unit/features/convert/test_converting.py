import json
import shlex

import pytest
import yaml

from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.features.convert.files import write_files
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.unit.features.convert.widgets import (
    NAME,
    NEW,
    OLD,
    PINNED,
    both,
    manifest,
    moved,
    patching,
)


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


def test_lost_keys_are_not_called_a_lost_value(convert):
    old = obj(ports={"type": "object", "additionalProperties": INTEGER})
    rewrite = f"{NAME}=.spec.port = .spec.ports[] | del(.spec.ports)"

    _, report = convert({"a.yaml": manifest("ports: {http: 8080}")}, both(old), rewrite=rewrite)

    assert "is left: the rewrite drops keys of .spec.ports." in report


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


def test_nothing_is_written_over_an_edit_made_meanwhile(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)

    with pytest.raises(CrdsafeError, match="edited meanwhile"):
        write_files({tmp_path / "a": (b"a", b"new"), tmp_path / "b": (b"old", b"new")})

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "a", "b": "b"}


@pytest.mark.parametrize(("field", "said"), [("legacyPort", "Left: 1."), ("port", "Up to date: 1.")])
def test_the_keys_of_an_encrypted_object_are_checked(convert, field, said):
    given = {"a.yaml": manifest(f"{field}: ENC[x]", api="example.com/v1") + "sops: {mac: x}\n"}

    files, report = convert(given)

    assert files == given
    assert said in report


def test_no_part_of_a_signed_file_is_edited(convert):
    item = manifest().replace("\n", "\n  ").rstrip()
    given = {"a.yaml": f"apiVersion: v1\nkind: List\nitems:\n- {item}\nsops: {{mac: x}}\n"}

    files, report = convert(given)

    assert files == given
    assert "SOPS has signed" in report


def with_defaults(**defaults):
    fields = {name: STRING | ({"default": defaults[name]} if name in defaults else {}) for name in "abc"}
    return obj(size=INTEGER, keys={"type": "array", "items": obj(**fields)})


@pytest.mark.parametrize(
    ("way", "keys"),
    [(0, [{"a": "mine", "b": "old"}, {"a": "old", "b": "old"}]), (1, [{"a": "mine"}, {}])],
    ids=["written out", "waived"],
)
def test_defaults_that_change_or_go_have_two_ways_on(convert, way, keys):
    known = both(with_defaults(a="old", b="old", c="same"), with_defaults(a="new", c="same"))
    files = {"a.yaml": manifest("keys: [{a: mine}, {}]"), "b.yaml": manifest("keys: [{b: mine}]")}

    left, report = convert(files, known)
    offers = [shlex.split(line.partition("add: ")[2]) for line in report.splitlines() if "add: " in line]
    flag, value = offers[way]
    converted, report = convert(files, known, **{flag.removeprefix("--"): [value]})

    assert (left, len(offers)) == (files, 2)
    assert "Left: 0" in report
    assert yaml.safe_load(converted["a.yaml"])["spec"] == {"keys": keys}


RETAIN, DELETE = (STRING | {"default": word} for word in ("Retain", "Delete"))


@pytest.mark.parametrize(
    ("old", "new", "stated"),
    [
        (
            {"target": obj(policy=RETAIN) | {"default": {}}},
            {"target": obj(policy=DELETE) | {"default": {}}},
            {"target": {"policy": "Retain"}},
        ),
        (
            {"mode": RETAIN | {"description": "Deprecated: use policy."}},
            {"policy": DELETE},
            {"policy": "Retain"},
        ),
    ],
    ids=["below a default", "renamed"],
)
def test_an_old_default_is_written_out_where_it_now_belongs(convert, old, new, stated):
    known = both(obj(size=INTEGER, **old), obj(size=INTEGER, **new))

    _, report = convert({"a.yaml": manifest()}, known)
    (offer,) = (shlex.split(line)[-1] for line in report.splitlines() if "add: --rewrite" in line)
    files, _ = convert({"a.yaml": manifest()}, known, rewrite=[offer])

    assert yaml.safe_load(files["a.yaml"])["spec"] == {"size": 1} | stated
