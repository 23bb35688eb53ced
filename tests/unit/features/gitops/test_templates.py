"""Whether a chart's text shows that its CRDs can depend on `lookup`, or on a value."""

import pytest

from kubectl_crdsafe.features.gitops.templates import Templates, looks_up, reads

CRD, OTHER = "kind: CustomResourceDefinition\n", "kind: ConfigMap\n"
LOOKUP = '{{ lookup "v1" "Secret" "default" "login" }}'
SETS = '{{ $_ := set .Values "on" (lookup "v1" "Node" "" "") }}'
USES = '{{ include "outer" . }}'


def helpers(inner):
    outer = '{{ define "outer" }}{{ include "inner" . }}{{ end }}'
    return f'{outer}{{{{ define "inner" }}}}{inner}{{{{ end }}}}'


def chart(folder, templates, **files):
    files = {"Chart.yaml": "name: shop", **{f"templates/{n}": text for n, text in templates.items()}, **files}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Templates(folder)


def may_look_up(templates, origins=(), values="{}"):
    return looks_up(templates.deciding(origins, values) or "")


def may_read(templates, path):
    return reads(templates.deciding((), "{}") or "", [tuple(path.split("."))])


@pytest.mark.parametrize(
    ("templates", "depends"),
    [
        ({"a.yaml": CRD + LOOKUP}, True),
        ({"a.yaml": "kind: Namespace\n" + LOOKUP}, True),
        ({"a.yaml": "kind: HelmRelease\n" + LOOKUP}, True),
        ({"a.yaml": CRD + USES, "_helpers.tpl": helpers(LOOKUP)}, True),
        ({"a.yaml": LOOKUP + USES, "_helpers.tpl": helpers(CRD)}, True),
        ({"a.yaml": LOOKUP + '{{ .Files.Get "files/crds.yaml" }}'}, True),
        ({"a.yaml": CRD + "{{ .Values.on }}", "b.yaml": SETS}, True),
        ({"a.yaml": CRD + '{{ include (print "in" "ner") . }}', "_helpers.tpl": helpers(LOOKUP)}, True),
        ({"a.yaml": CRD, "b.yaml": SETS}, False),
        ({"a.yaml": CRD, "b.yaml": OTHER + LOOKUP}, False),
        ({"a.yaml": CRD, "b.yaml": OTHER + USES, "_helpers.tpl": helpers(LOOKUP)}, False),
        ({"a.yaml": CRD, "NOTES.txt": CRD + LOOKUP}, False),
        ({"a.yaml": CRD + "description: A lookup table."}, False),
        ({"a.yaml": CRD + "{{/* No lookup here. */}}"}, False),
        ({"a.yaml": CRD + "{{ .Values.lookup }}"}, False),
        ({"a.yaml": OTHER + "subject:\n  kind: Namespace\n" + LOOKUP}, False),
    ],
)
def test_lookup(tmp_path, templates, depends):
    assert may_look_up(chart(tmp_path, templates)) is depends


@pytest.mark.parametrize(("action", "depends"), [("tpl .Values.text .", True), (".Values.text", False)])
def test_a_lookup_in_the_values_counts_if_they_are_run(tmp_path, action, depends):
    assert may_look_up(chart(tmp_path, {"a.yaml": f"{CRD}{{{{ {action} }}}}"}), values=LOOKUP) is depends


def test_a_template_that_gave_a_crd_counts_whatever_its_text(tmp_path):
    templates = chart(tmp_path, {"a.yaml": "kind: {{ .Values.kind }}\n" + LOOKUP})
    assert may_look_up(templates, ["shop/templates/a.yaml"])
    assert not may_look_up(templates)


@pytest.mark.parametrize(("kept", "depends"), [(CRD, True), (OTHER, False)])
def test_a_template_that_loads_files_counts_if_one_of_them_is_a_crd(tmp_path, kept, depends):
    templates = {"a.yaml": LOOKUP + '{{ .Files.Glob "kinds/*" }}'}
    assert may_look_up(chart(tmp_path, templates, **{"kinds/a.yaml": kept})) is depends


@pytest.mark.parametrize(
    ("action", "path", "depends"),
    [
        (".Values.crds.enabled", "crds.enabled", True),
        ('index .Values "my-key"', "my-key", True),
        (".Values.crds.enabled", "crds.enable", False),
        (".Values.crds.enabled", "password", False),
        (".Values.crds.annotations", "ingress.annotations.host", False),
        ("values .Values.features", "features.new", True),
        (".Values.features.old", "features.new", False),
    ],
)
def test_values(tmp_path, action, path, depends):
    templates = {"a.yaml": f"{CRD}{{{{ {action} }}}}", "b.yaml": OTHER + "{{ .Values.password }}"}
    assert may_read(chart(tmp_path, templates), path) is depends


@pytest.mark.parametrize(("content", "depends"), [(CRD, True), (OTHER, False)])
def test_the_switch_of_a_dependency_counts_if_that_has_a_crd(tmp_path, content, depends):
    files = {
        "Chart.yaml": "name: shop\ndependencies:\n- name: part\n  condition: part.enabled\n",
        "charts/part/Chart.yaml": "name: part",
        "charts/part/templates/a.yaml": content,
    }
    assert may_read(chart(tmp_path, {}, **files), "part.enabled") is depends


def test_idle_templates_hold_a_crd_and_gave_none(tmp_path):
    templates = chart(tmp_path, {"on.yaml": CRD, "off.yaml": CRD, "other.yaml": OTHER, "_helpers.tpl": CRD})
    assert templates.idle_crd_templates(["shop/templates/on.yaml"]) == ["templates/off.yaml"]
