"""The manual's pages. As a program, it rewrites those that are generated."""

import importlib
import json
import pkgutil
from dataclasses import asdict

import kubectl_crdsafe
from kubectl_crdsafe.core.findings import RULE_INDEX, Rule
from kubectl_crdsafe.core.options import POLICY_SCHEMA
from kubectl_crdsafe.core.report.rules import rules_reference
from tests.support.shell import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
RULES_PAGE = PROJECT / "docs" / "rules.md"
POLICY_SCHEMA_FILE = PROJECT / "docs" / "policy.schema.json"


def every_module():
    found = pkgutil.walk_packages(kubectl_crdsafe.__path__, "kubectl_crdsafe.")
    return [importlib.import_module(module.name) for module in found]


def declared_rules():
    values = (value for module in every_module() for value in vars(module).values())
    return sorted({value for value in values if isinstance(value, Rule)}, key=lambda rule: rule.id)


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(asdict(rule)) for rule in declared_rules())
    RULE_INDEX.write_text(f"[\n{lines}\n]\n")
    RULES_PAGE.write_text(rules_reference(declared_rules()))
    POLICY_SCHEMA_FILE.write_text(json.dumps(POLICY_SCHEMA, indent=2) + "\n")
