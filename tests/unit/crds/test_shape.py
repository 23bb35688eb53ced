import copy

import pytest

from kubectl_crdsafe.crds.manifests import as_crd, crds_in_files, parse_manifests
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.objects import Document
from tests.support.builders import STRING, crd, obj, version, widget
from tests.support.corpus import CORPUS, corpus_bytes

SPEC_SCHEMA = ".spec.versions[0].schema.openAPIV3Schema.properties.spec"


def load(*manifests):
    return crds_in_files([Document(manifest, f"{number}.yaml") for number, manifest in enumerate(manifests)])


def refusal(*manifests):
    with pytest.raises(InputError) as caught:
        load(*manifests)
    assert caught.value.next_step
    return caught.value.problem


def test_a_crd_keeps_its_placement_and_origin():
    assert as_crd(Document(crd(), "a.yaml"), Placement.HOOK) == Crd(crd(), Placement.HOOK, "a.yaml")


def test_other_kinds_are_ignored():
    assert load(widget()) == []
    assert load(widget(), crd()) == [Crd(crd(), Placement.FILE, "1.yaml")]


def test_identical_repeats_collapse():
    assert load(crd(), dict(reversed(crd().items()))) == [Crd(crd(), Placement.FILE, "0.yaml")]


def test_two_different_crds_of_one_name_are_refused():
    assert refusal(crd(spec={"default": 1}), widget(), crd(spec={"default": True})) == (
        "two different CRDs are named widgets.example.com: in 0.yaml and in 2.yaml"
    )


def test_v1beta1_is_refused():
    problem = refusal({**crd(), "apiVersion": "apiextensions.k8s.io/v1beta1"})
    assert problem.startswith("0.yaml: CRD widgets.example.com is apiextensions.k8s.io/v1beta1")


@pytest.mark.parametrize(
    "typo",
    [{"apiVersion": "apiextension.k8s.io/v1"}, {"apiVersion": "v1"}, {"kind": "CustomResourceDefintion"}],
)
def test_a_typo_does_not_make_a_crd_another_kind(typo):
    assert next(iter(typo.values())) in refusal(crd() | typo)


@pytest.mark.parametrize(
    ("manifest", "flaw"),
    [
        (crd() | {"spec": None}, ".spec is missing"),
        (crd() | {"metadata": "widgets"}, ".metadata must be a mapping, not a string"),
        (crd(metadata={"name": ""}), ".metadata.name is missing"),
        (
            crd(metadata={"labels": {"v": 1.2}}),
            ".metadata.labels.v must be a string, not a number (put it in quotes)",
        ),
        (crd(metadata={"annotations": []}), ".metadata.annotations must be a mapping, not a list"),
        (crd(names={"kind": "Widget"}), ".spec.names.plural is missing"),
        (crd(scope="namespaced"), ".spec.scope must be Namespaced or Cluster"),
        (crd(versions=[None]), ".spec.versions[0] must be a mapping, not null"),
        (crd(versions=[version(schema={})]), ".spec.versions[0].schema.openAPIV3Schema is missing"),
        (
            crd(versions=[version(served="true")]),
            ".spec.versions[0].served must be true or false, not a string",
        ),
        (
            crd(versions=[version(storage=False)]),
            ".spec.versions must have exactly one storage version, not 0",
        ),
        (
            crd(versions=[version(), version("v2")]),
            ".spec.versions must have exactly one storage version, not 2",
        ),
        (crd(versions=[version(), version(storage=False)]), ".spec.versions lists v1 more than once"),
        (crd(spec={"properties": []}), f"{SPEC_SCHEMA}.properties must be a mapping, not a list"),
        (crd(spec={"items": [STRING]}), f"{SPEC_SCHEMA}.items must be a mapping, not a list"),
        (crd(spec={"required": True}), f"{SPEC_SCHEMA}.required must be a list, not a boolean"),
        (crd(spec={"maxItems": True}), f"{SPEC_SCHEMA}.maxItems must be an integer, not a boolean"),
        (crd(spec=obj(a="string")), f"{SPEC_SCHEMA}.properties.a must be a mapping, not a string"),
        (
            crd(spec={"additionalProperties": {"anyOf": [{"x-kubernetes-validations": [{}]}]}}),
            f"{SPEC_SCHEMA}.additionalProperties.anyOf[0].x-kubernetes-validations[0].rule is missing",
        ),
    ],
)
def test_a_malformed_crd_is_refused_by_path(manifest, flaw):
    problem = refusal(manifest)
    assert problem.startswith("0.yaml: ")
    assert problem.endswith(f" is malformed: {flaw}")


def test_nulls_and_unknown_keys_pass():
    schema = {"properties": None, "default": {"type": 1}, "additionalProperties": True, "x-future": [1]}
    manifest = crd(spec=obj(type=schema), metadata={"annotations": None}, conversion=None)
    manifest["status"] = {"conditions": None, "storedVersions": None}
    assert [found.manifest for found in load(manifest)] == [manifest]


def test_a_null_label_is_empty_as_on_the_server():
    manifest = crd(metadata={"labels": {"a": None, "b": "c"}, "annotations": {"d": None}})
    [found] = load(manifest)
    assert (found.labels, found.annotations) == ({"a": "", "b": "c"}, {"d": ""})
    assert manifest["metadata"]["labels"]["a"] is None


def places(value, path=()):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield (*path, key)
        yield from places(member, (*path, key))


@pytest.mark.parametrize("wrong", [None, True, 1, "", "text", [], [1], {}, {"a": 1}])
def test_a_wrong_value_anywhere_is_refused_or_harmless(wrong):
    sound = crd(
        metadata={"labels": {"a": "b"}}, conversion={"strategy": "Webhook", "webhook": {"clientConfig": {}}}
    )
    sound["status"] = {"conditions": [{"type": "Established"}], "storedVersions": ["v1"]}
    for *way, last in places(sound):
        parent = manifest = copy.deepcopy(sound)
        for key in way:
            parent = parent[key]
        parent[last] = wrong
        try:
            found = as_crd(Document(manifest, "a.yaml"), Placement.FILE)
        except InputError:
            continue
        words = [found.name, found.resource(found.storage_version).plural, *found.stored_versions]
        assert all(isinstance(word, str) for word in [*words, *found.labels.values()])
        mappings = [found.schema(found.storage_version), found.condition("a"), found.conversion_webhook or {}]
        assert all(isinstance(mapping, dict) for mapping in mappings)


@pytest.mark.parametrize(
    "manifest",
    [
        crd(metadata={"annotations": {"cert-manager.io/inject-ca-from": "{{ .Release.Namespace }}/ca"}}),
        crd(conversion={"webhook": {"clientConfig": {"service": {"name": '{{ include "name" . }}'}}}}),
    ],
)
def test_a_template_with_only_quoted_actions_is_refused(manifest):
    assert refusal(manifest) == "0.yaml: an unrendered Helm template"


def test_braces_in_a_schema_are_not_a_template():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": '{"description": "{{ .Values.a }}"}'}
    manifest = crd(spec={"description": "{{ .Values.a }}"}, metadata={"annotations": applied})
    assert [found.manifest for found in load(manifest)] == [manifest]


def test_every_real_v1_crd_loads():
    old = parse_manifests(corpus_bytes("dask-gateway/0.8.0.crds"), "dask")
    with pytest.raises(InputError, match="v1beta1"):
        crds_in_files(old)
    for path in set(CORPUS.glob("*/*.crds.yaml.gz")) - {CORPUS / "dask-gateway/0.8.0.crds.yaml.gz"}:
        data = corpus_bytes(f"{path.parent.name}/{path.name.removesuffix('.yaml.gz')}")
        assert len(crds_in_files(parse_manifests(data, path.name))) == data.count(
            b"\nkind: CustomResourceDef"
        )
