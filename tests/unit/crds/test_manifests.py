import gzip
import io
import json
import os
from pathlib import Path

import pytest

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.crds.manifests import parse_manifests, read_manifests
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Document
from tests.support.builders import crd, widget

CRD = dump_documents([crd()])
WIDGET = dump_documents([widget()])
NOBODY = 65534
CHART = "apiVersion: v2\nname: shop\nversion: 1.0.0\n"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def origins(*paths):
    return [document.origin for document in read_manifests(paths)]


def refusal(*paths):
    with pytest.raises(InputError) as caught:
        read_manifests(paths)
    assert caught.value.next_step
    return f"{caught.value.problem} | {caught.value.next_step}"


def listing(*items, kind="List", api_version="v1"):
    return {"apiVersion": api_version, "kind": kind, "items": list(items)}


def test_lists_are_flattened_and_each_manifest_knows_its_place():
    text = dump_documents([widget(), listing(crd(), listing(widget(name="deep")))])
    assert parse_manifests(text, "all.yaml") == [
        Document(widget(), "all.yaml (document 1)"),
        Document(crd(), "all.yaml (document 2, item 1)", list_annotations={}),
        Document(widget(name="deep"), "all.yaml (document 2, item 2, item 1)", list_annotations={}),
    ]


def test_items_of_a_typed_list_take_its_type():
    bare = {"metadata": crd()["metadata"], "spec": crd()["spec"]}
    text = json.dumps(listing(bare, kind="CustomResourceDefinitionList", api_version=crd()["apiVersion"]))
    assert parse_manifests(text, "raw.json") == [Document(crd(), "raw.json (item 1)", list_annotations={})]


def test_a_kind_that_only_ends_in_list_is_kept():
    access_list = widget(kind="AccessList")
    assert parse_manifests(json.dumps(access_list), "a") == [Document(access_list, "a")]


@pytest.mark.parametrize("text", ["", "---\n# Source: a.yaml\n---\n", "apiVersion: v1\nkind: List\nitems:\n"])
def test_an_empty_stream_has_no_manifests(text):
    assert parse_manifests(text, "a") == []


def test_a_folder_is_read_recursively_in_sorted_order():
    for name in ["z.yml", "sub folder/é.YAML", "a.yaml", "notes.md", ".hidden/b.yaml"]:
        write(f"my crds/{name}", CRD)
    write("my crds/m.json", json.dumps(crd()))
    expected = [".hidden/b.yaml", "a.yaml", "m.json", "sub folder/é.YAML", "z.yml"]
    assert origins("my crds") == [f"my crds/{name}" for name in expected]


def test_links_to_folders_are_followed_once():
    write("elsewhere/a.yaml", CRD)
    Path("crds").mkdir()
    Path("crds/linked").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../crds")
    assert origins("crds") == ["crds/linked/a.yaml"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "kustomization.yaml",
            "resources: [a.yaml]\npatches:\n- target:\n    kind: CustomResourceDefinition\n",
        ),
        ("kustomization.yml", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"),
        ("kustomizeconfig.yaml", "nameReference: []\n"),
        ("empty.yaml", ""),
        ("later.yaml", "# nothing yet\n"),
        (".github/workflows/ci.yml", "on: push\n"),
        ("._a.yaml", b"\x00\x05\x16\x07\xff"),
    ],
)
def test_a_folder_may_hold_files_that_are_no_manifests(name, content):
    write(f"crds/{name}", content)
    assert refusal("crds").startswith("crds holds no manifests")
    write("crds/a.yaml", CRD)
    assert origins("crds") == ["crds/a.yaml"]


@pytest.mark.parametrize("name", ["b.yaml", ".b.yaml", "kustomization.yaml"])
@pytest.mark.parametrize("content", [CRD, dump_documents([listing(crd())]), json.dumps(crd())])
def test_a_broken_crd_in_a_folder_is_never_skipped(name, content):
    write("crds/a.yaml", CRD)
    write(f"crds/{name}", content + "\nbroken: [")
    assert refusal("crds").startswith(f"crds/{name}, line")


def test_a_dangling_link_in_a_folder_is_an_error():
    write("crds/a.yaml", CRD)
    Path("crds/b.yaml").symlink_to("gone.yaml")
    assert refusal("crds").startswith("cannot read crds/b.yaml: no such file")


def test_standard_input_and_pipes(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CRD.encode("utf-16"))))
    reader, writer = os.pipe()
    os.write(writer, WIDGET.encode())
    os.close(writer)
    documents = read_manifests(["-", f"/dev/fd/{reader}", "-"])
    os.close(reader)
    assert documents == [Document(crd(), "standard input"), Document(widget(), f"/dev/fd/{reader}")]


@pytest.mark.parametrize("data", [b"", b"\n"])
def test_empty_standard_input_is_an_error(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert refusal("-").startswith("standard input is empty")


@pytest.mark.parametrize(
    ("content", "phrases"),
    [
        ("", ["in.yaml is empty"]),
        (b"\xef\xbb\xbf\r\n", ["in.yaml is empty"]),
        ("replicas: 2\nimage: {tag: v1}\n", ["in.yaml is not a Kubernetes manifest", "--values"]),
        ("kind: Deployment\nreplicas: 2\n", ["it has no apiVersion", "--values"]),
        (CRD.replace("kind: Custom", "Kind: Custom"), ["it has no kind", "Add kind"]),
        (f"{CRD}---\nstray: 1\n", ["in.yaml (document 2) is not", "Add apiVersion and kind"]),
        (CHART, ["in.yaml describes a Helm chart"]),
        (gzip.compress(b"chart", mtime=0), ["in.yaml is a compressed archive", "without -f"]),
        (json.dumps([crd()]), ["it is a bare list"]),
        ("Not Found", ["it is plain text", "download"]),
        ("404: Not Found", ["it has no apiVersion or kind"]),
        (json.dumps(listing("text")), ["in.yaml (item 1) is not"]),
        ("apiVersion: v1\nkind: List\nitem: []\n", ["a List without a list of items"]),
        (CRD + CRD.replace("idget", "adget"), ["would overwrite the Custom", "---"]),
        (CRD + WIDGET, ["would overwrite the CustomResourceDefinition"]),
        (f"{json.dumps(crd())}\n---\n{CRD}{CRD}", ["would overwrite the Custom"]),
        (dump_documents([listing(crd())]) + dump_documents([listing(widget())]), ["overwrite the List"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_file_that_is_not_manifests_says_what_it_is(content, phrases):
    message = refusal(write("in.yaml", content))
    assert [phrase for phrase in phrases if phrase not in message] == []


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{{{{- if .Values.crds }}}}\n{CRD}{{{{- end }}}}\n", 1),
        (f"{{{{ if .Values.crds }}}}\n{CRD}{{{{ end }}}}\n", 1),
        (f"{{{{/*\nLicence: free\n*/}}}}\n{CRD}", 1),
        (CRD.replace("name: widgets.example.com", "name: {{ .Values.name }}"), 4),
        (CRD.replace("name: widgets.example.com", "name: {{ .Release.Name }}-crd"), 4),
        (CRD.replace("spec:", '  labels:\n    {{- include "labels" . | nindent 4 }}\nspec:', 1), 6),
        (CRD.replace("spec:", "{{ toYaml .Values.extra | indent 2 }}\nspec:", 1), 5),
    ],
)
def test_an_unrendered_template_points_to_the_chart(content, line):
    message = refusal(write("in.yaml", content))
    assert message.startswith(f"in.yaml, line {line}: ")
    assert "an unrendered Helm template | Pass the chart" in message


def test_braces_in_a_description_are_not_a_template():
    manifest = crd(spec={"type": "object", "description": "For example:\n{{ .Values.name }}\n"})
    text = dump_documents([manifest])
    assert parse_manifests(text, "a") == [Document(manifest, "a")]
    assert "template" not in refusal(write("in.yaml", text + "broken: ["))
    assert "not valid JSON" in refusal(write("in.json", json.dumps(manifest)[:-1]))


def test_a_kind_stated_twice_overwrites_nothing():
    assert parse_manifests(f"kind: CustomResourceDefinition\n{CRD}", "a") == [Document(crd(), "a")]


@pytest.mark.parametrize("path", ["charts/shop", "charts"])
def test_a_chart_folder_points_to_the_chart_argument(path):
    write("charts/shop/Chart.yaml", CHART)
    write("charts/shop/crds/a.yaml", CRD)
    assert refusal(path).startswith("charts/shop is a Helm chart")
    assert origins("charts/shop/crds") == ["charts/shop/crds/a.yaml"]


@pytest.mark.parametrize(
    ("path", "start"),
    [
        ("gone.yaml", "cannot read gone.yaml: no such file"),
        ("", "the path of a manifest is empty"),
        ("https://example.com/crds.yaml", "https://example.com/crds.yaml is a URL"),
        ("/dev/zero", "cannot read /dev/zero: it is larger than the limit"),
    ],
)
def test_a_path_that_cannot_be_read(path, start):
    assert refusal(path).startswith(start)


@pytest.mark.parametrize("locked", ["crds/sub", "crds/sub/b.yaml"])
def test_what_is_unreadable_is_not_absent(locked):
    write("crds/a.yaml", CRD)
    write("crds/sub/b.yaml", CRD)
    for path in [Path(), *Path().rglob("*")]:
        path.chmod(0o755)
    Path(locked).chmod(0)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # Root can read everything.
    try:
        assert refusal("crds") == f"cannot read {locked}: permission denied | Check its permissions."
    finally:
        os.seteuid(user)
        Path(locked).chmod(0o700)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("# é\n\nA\n---\n---\n# two\r\n\r\nA\n", [3, 8]),
        ("\ufeffA\n---\n# 🙂🙂\napiVersion: v1\nkind: List\nitems:\n- A\n\n- A\n", [1, 7, 9]),
        ("\nJ\n\nJ J\n", [2, 4, 4]),
        ('{"apiVersion": "v1", "kind": "List", "x": "\\ud83d\\ude42", "items": [\n\tJ,\n\tJ]}', [2, 3]),
    ],
)
def test_each_manifest_has_its_file_and_line(tmp_path, text, lines):
    path = tmp_path / "all.yaml"
    text = text.replace("A", "{apiVersion: v1, kind: Pod}").replace("J", '{"apiVersion":"v1","kind":"Pod"}')
    path.write_bytes(text.encode())

    for given in path, tmp_path:
        assert [(d.file, d.line) for d in read_manifests([str(given)])] == [(str(path), n) for n in lines]
