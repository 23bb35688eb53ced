"""The manual's pages. As a program, it rewrites the one that is generated."""

from kubectl_crdsafe.plan.rules.registry import all_rules
from kubectl_crdsafe.report.rules import rules_reference
from tests.support.shell import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
RULES_PAGE = PROJECT / "docs" / "rules.md"

if __name__ == "__main__":
    RULES_PAGE.write_text(rules_reference(all_rules()))
