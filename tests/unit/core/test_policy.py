import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.core.findings import Finding, Severity, all_rules
from kubectl_crdsafe.core.policy import Allowance, Policy, parse_waiver
from kubectl_crdsafe.crds.rules.provenance import CRD_TERMINATING, FOREIGN_OWNER
from kubectl_crdsafe.errors import InputError

RULES = st.sampled_from(
    [rule for rule in all_rules() if rule.id not in ("helm-deletes-crd", "deletion-cascades")]
)
NAMES = st.from_regex(r"[a-z]{1,3}\.[a-z]{1,2}\.io", fullmatch=True)
seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(RULES, RULES, NAMES, NAMES)
def test_a_waiver_covers_exactly_its_rule_and_crd(rule, asked_rule, name, asked_name):
    same_rule = rule.waivable and rule is asked_rule

    assert Policy((parse_waiver(rule.id),)).allows(asked_rule, asked_name) == same_rule
    assert Policy((parse_waiver(f"{rule.id}:{name}"),)).allows(rule, asked_name) == (
        rule.waivable and name == asked_name
    )


@seeded
@given(st.text().filter(lambda text: text.partition(":")[0] not in {rule.id for rule in all_rules()}))
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        parse_waiver(text)


@pytest.mark.parametrize(
    "text",
    [
        "*",
        "all",
        "helm-deletes-crd",
        "deletion-cascades",
        "field-removed:",
        "field-removed:*",
        "field-removed:a.io,b.io",
    ],
)
def test_there_is_no_blanket_force(text):
    with pytest.raises(InputError):
        parse_waiver(text)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Policy().allowing(Allowance(FOREIGN_OWNER)), [(Severity.WARN, False)]),
        (Policy().allowing(Allowance(None, "a.example.com")), [(Severity.WARN, False)]),
        (Policy().allowing(Allowance(None, "b.example.com")), [(Severity.BLOCK, False)]),
        (Policy(fail_on=Severity.WARN).allowing(Allowance(FOREIGN_OWNER)), [(Severity.BLOCK, False)]),
        (Policy(fail_on=Severity.WARN).allowing(Allowance(FOREIGN_OWNER, silent=True)), []),
    ],
)
def test_what_a_command_allows_itself_warns_or_goes_unsaid_and_is_never_waived(policy, expected):
    judged = policy.judge([Finding(FOREIGN_OWNER, Severity.BLOCK, "a.example.com", "Flux manages it")])

    assert [(found.severity, found.waived) for found in judged] == expected


def test_no_allowance_covers_what_cannot_be_waived():
    found = Finding(CRD_TERMINATING, Severity.BLOCK, "a.example.com", "it is being deleted")

    assert Policy().allowing(Allowance(None, silent=True)).judge([found]) == (found,)
