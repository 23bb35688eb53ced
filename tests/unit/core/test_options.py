import json

import pytest

from kubectl_crdsafe.core.findings import Severity, rule_named
from kubectl_crdsafe.core.options import POLICY_SCHEMA, policy_of
from kubectl_crdsafe.core.policy import Rewrite
from kubectl_crdsafe.errors import InputError
from tests.support.manual import POLICY_SCHEMA_FILE

POLICY = """\
apiVersion: crdsafe/v1
kind: Policy
failOn: warn
exclude: ["*.gateway.networking.k8s.io"]
allow:
  - {rule: field-removed, crd: a.example.com, path: ".spec.ports[*].name", reason: Old, expires: 2999-03-01}
  - {rule: field-removed, crd: b.example.com, reason: Unread, expires: 2020-03-01}
rewrites:
  - {crd: a.example.com, jq: del(.spec.old)}
"""


def read(tmp_path, text, encoding="utf-8", **flags):
    (tmp_path / "policy.yaml").write_bytes(text.encode(encoding))
    return policy_of({"policy": tmp_path / "policy.yaml", **flags})


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_flags_add_to_the_file(tmp_path, encoding, newline):
    flags = {"allow": "field-removed:c.example.com:.spec.x", "exclude": "x.io", "fail_on": "block"}
    policy = read(tmp_path, POLICY.replace("\n", newline), encoding, **flags)

    def allows(name, path=""):
        return policy.allows(rule_named("field-removed"), f"{name}.example.com", path)

    assert [allows("a", ".spec.ports[*].name"), allows("c", ".spec.x")] == [True, True]
    assert not any([allows("a"), allows("a", ".spec.ports"), allows("b"), allows("c", ".spec.xy")])
    assert (policy.fail_on, policy.exclude) == (Severity.WARN, ("*.gateway.networking.k8s.io", "x.io"))
    assert policy.rewrites == (Rewrite("a.example.com", "del(.spec.old)"),)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds 0 YAML documents"),
        ("failon: warn", "'failon' was unexpected"),
        ("kind: ConfigMap", "at .kind"),
        ("exclude: a.io", "at .exclude"),
        ("allow: [{rule: downgrade}]", 'at .allow[0], "reason" is a required'),
        ("allow: [{rule: downgrade, reason: x, expire: 2020-01-01}]", "'expire' was unexpected"),
        ("allow: [{rule: downgrade, reason: x, expires: 2027-02-30}]", "at .allow[0].expires"),
        ("allow: [{rule: downgrade, reason: x, crd: }]", "at .allow[0].crd"),
        ("allow: [{rule: downgrad, reason: x}]", ".allow[0]: there is no rule"),
        ("allow: [{rule: downgrade, reason: x, crd: '*.io'}]", "does not name one CRD"),
        ("allow: [{rule: field-removed, reason: x, path: spec.a}]", "does not name a path"),
        ("allow: [{rule: helm-deletes-crd, reason: x}]", "must name the CRD"),
    ],
)
def test_a_mistake_is_named_and_never_widens_a_waiver(tmp_path, text, said):
    with pytest.raises(InputError) as raised:
        read(tmp_path, text)
    assert said in raised.value.problem


@pytest.mark.parametrize(
    "options", [{"expect_plan": ""}, {"policy": "no-such-file"}, {"allow": "field-removed:a.io:"}]
)
def test_an_unset_variable_turns_no_check_off(options):
    with pytest.raises(InputError):
        policy_of(options)


def test_the_published_schema_is_current():
    assert json.loads(POLICY_SCHEMA_FILE.read_text()) == POLICY_SCHEMA, "run: make docs"
