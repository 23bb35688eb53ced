import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_crdsafe.core.policy import Policy, parse_waiver
from kubectl_crdsafe.core.rules import all_rules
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
