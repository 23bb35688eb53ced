"""The manual's pages. As a program, it rewrites those that are generated."""

import json

from kubectl_crdsafe.core.findings import all_rules
from kubectl_crdsafe.core.options import POLICY_SCHEMA
from kubectl_crdsafe.core.report.rules import rules_reference
from tests.support.shell import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
RULES_PAGE = PROJECT / "docs" / "rules.md"
POLICY_SCHEMA_FILE = PROJECT / "docs" / "policy.schema.json"

if __name__ == "__main__":
    RULES_PAGE.write_text(rules_reference(all_rules()))
    POLICY_SCHEMA_FILE.write_text(json.dumps(POLICY_SCHEMA, indent=2) + "\n")
