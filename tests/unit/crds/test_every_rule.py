"""No rule is declared without a test in which it fires."""

import re
from pathlib import Path

from kubectl_crdsafe.core.rules import all_rules


def test_every_rule_is_expected_by_some_test():
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parents[2].rglob("test_*.py"))
    # Waiving a rule does not show that it fires, but a waiver that a report prints does.
    expected = set(re.findall(r'(?<!Waiver\()(?<!"--allow", )"(?:--allow )?([a-z-]+)(?:"|:\{)', tests))

    assert [rule.id for rule in all_rules() if rule.id not in expected] == []
