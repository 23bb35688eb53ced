import pytest

from kubectl_crdsafe.clients.withholding import without_values

SENT = {
    "kind": "Widget",
    "metadata": {"name": "cart", "labels": {"app": "cart"}, "annotations": {"note": "hunter2"}},
    "spec": {
        "pin": 90210,
        "short": "ab",
        "words": ["webhook", "status", "create", "value"],
        "line": 'a "b" c',
    },
}


# Each value to be withheld stands between « and ».
@pytest.mark.parametrize(
    "said",
    [
        'spec.a: Invalid value: «"x: \\"y\\", z]"»: spec.a in body should match \'^z\'',
        "[spec.a: Invalid value: «-5»: must be positive, spec.b: Invalid value: «1.5e+06»]",
        'spec.a: Unsupported value: «"red"»: supported values: "status", "blue"',
        '[spec.a[1]: Duplicate value: «map[string]interface {}{"k":"x}", "n":1}», spec.b: Required value]',
        'spec.a[1]: Duplicate value: «{"k":["x"]}»',
        'spec.a: Invalid value: «[]interface {}{"x", "y"}»: too long',
        'spec.a: Invalid value: «core.Thing{A:"x", B:(*int)(nil)}»: field is immutable',
        'spec.a: Invalid value: «"soon"»: spec.a in body must be of type date-time: «"soon"»',
        'spec.a: Invalid value: "string": spec.a in body must be of type integer: "string"',
        "spec: Invalid value: failed rule: self.a > 1",
        'patch: Invalid value: «"{\\"a\\":\\"x\\"}"»: strict decoding error: unknown field "status"',
        "json: cannot unmarshal number «77» into Go struct field ConfigMap.data of type string",
        'parsing time «"x"» as "2006-01-02": cannot parse «"x"» as "2006"',
        "failed to create typed patch object: .spec.a: expected numeric, got «&{x y}»",
        ".spec.a: expected string, got «&value.valueUnstructured{Value:77}»",
        '.spec.ports: duplicate entries for key «[name="x",port=1]»',
        '.spec.ports[name=«"x"»,port=«80»].size: expected list',
        'admission webhook "a.b" denied the request: «hunter2», «90210» and "«ab»" are about to be weak',
        'admission webhook "a.b" denied the request: "«a \\"b\\" c»" is no line',
        'Widget.example.com "cart" is invalid: [status: Required value, status.a: Required value]',
        'widgets is forbidden: User "ann" cannot create resource "widgets" in API group "example.com"',
        'failed calling webhook "a.b": connection refused',
        "conversion webhook for example.com/v1, Kind=Widget failed: refused",
    ],
)
def test_values_go_and_paths_and_reasons_stay(said):
    parts = said.replace("»", "«").split("«")

    assert without_values("".join(parts), SENT) == "(withheld)".join(parts[::2])


def test_a_json_patch_gives_its_values_but_not_its_preconditions():
    patch = [
        {"op": "test", "path": "/metadata/finalizers/0", "value": "cleanup"},
        {"op": "add", "path": "/spec", "value": {"key": "hunter2"}},
    ]

    assert without_values("cleanup needs hunter2", patch) == "cleanup needs (withheld)"
