import pytest

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.withholding import warning_without_values, without_url_secrets, without_values
from kubectl_crdsafe.errors import HelmError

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
        'spec: Forbidden: «hunter2», «90210» and "«ab»" are about to be weak',
        'spec: Forbidden: "«a \\"b\\" c»" is no line',
        'Widget.example.com "cart" is invalid: [status: Required value, status.a: Required value]',
        'widgets is forbidden: User "ann" cannot create resource "widgets" in API group "example.com"',
        'failed calling webhook "a.b": connection refused',
        "conversion webhook for example.com/v1, Kind=Widget failed: connection refused",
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


CONVERTING = "conversion webhook for example.com/v1, Kind=Widget failed: "
CALLING = 'failed calling webhook "a.b": failed to call webhook: '
DENYING = 'admission webhook "a.b" denied the request: '
POST = 'Post "https://hook.shop.svc:443/convert?timeout=30s": '


@pytest.mark.parametrize("lead_in", [CONVERTING, CALLING, DENYING])
@pytest.mark.parametrize(
    "words",
    [
        "no\n\nsecret",
        'an error on the server ("secret") has prevented the request from succeeding',
        'Post "https://backend/secret": EOF',
        "connection refused by secret",
        f'{POST}malformed HTTP response "secret"',
        f"secret, {DENYING}secret",
    ],
)
def test_a_webhooks_words_go_whole_unless_asked_for(lead_in, words, monkeypatch):
    shown = without_values(f"cannot list: {lead_in}{words}")

    assert shown.startswith(f"cannot list: {lead_in}(withheld")
    assert "secret" not in shown
    assert "CRDSAFE_SHOW_WEBHOOK_WORDS=1" in shown
    monkeypatch.setenv("CRDSAFE_SHOW_WEBHOOK_WORDS", "1")
    assert without_values(lead_in + words) == lead_in + words


@pytest.mark.parametrize("lead_in", [CONVERTING, CALLING])
@pytest.mark.parametrize(
    "diagnosis",
    [
        f"{POST}dial tcp 127.0.0.1:1: connect: connection refused",
        f"{POST}context deadline exceeded",
        f"{POST}tls: failed to verify certificate: x509: certificate is valid for a, b, not c",
        f'{POST}service "hook" not found',
        "the server could not find the requested resource",
    ],
)
def test_the_servers_own_diagnosis_stays(lead_in, diagnosis):
    assert without_values(lead_in + diagnosis) == lead_in + diagnosis


def test_only_the_servers_usual_warnings_are_shown():
    for usual in 'unknown field "spec.a"', "example.com/v1 Widget is deprecated; use example.com/v2 Widget":
        assert warning_without_values(usual) == usual
    assert "secret" not in warning_without_values("the password secret is deprecated")


def test_helms_error_is_quoted_without_a_webhooks_words(tmp_path, monkeypatch):
    fake = tmp_path / "helm"
    fake.write_text(f"#!/bin/sh\necho 'Error: {DENYING}secret' >&2\nexit 1\n")
    fake.chmod(0o755)
    monkeypatch.setattr(Helm, "_program", str(fake))

    with pytest.raises(HelmError, match=r"denied the request: \(withheld") as failure:
        Helm(None).output(["template"], "render")

    assert "secret" not in failure.value.problem + failure.value.output


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://bob:p@ss@host/charts?sig=a:b&c=d", "https://host/charts"),
        ('Get "http://host/index.yaml?token=a": EOF', 'Get "http://host/index.yaml": EOF'),
        ("the chart oci://bob:a@host/shop?a=b: not found", "the chart oci://host/shop: not found"),
        ("is it at http://host/a or b?", "is it at http://host/a or b?"),
    ],
)
def test_a_url_loses_its_password_and_its_query(text, shown):
    assert without_url_secrets(text) == shown


def test_values_are_withheld_from_an_object_whose_name_is_no_string():
    sent = {"metadata": {"name": {"a": 1}}, "spec": {"password": "hunter2"}}

    assert "hunter2" not in without_values("cannot read hunter2 as a number", sent)
