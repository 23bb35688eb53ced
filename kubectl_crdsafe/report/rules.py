"""The rules, for `explain` and for the reference page."""

import textwrap
from collections.abc import Sequence

from kubectl_crdsafe.model.findings import Rule, Severity
from kubectl_crdsafe.model.objects import Json
from kubectl_crdsafe.model.words import counted
from kubectl_crdsafe.report.data import API_VERSION
from kubectl_crdsafe.report.markdown import Page, code, prose, table
from kubectl_crdsafe.report.style import Style


def rules_text(rules: Sequence[Rule], style: Style) -> str:
    if style.verbose:
        return "\n".join(_explained(rule, style) for rule in rules)
    width = max(len(rule.id) for rule in rules)
    return "".join(f"{rule.id:<{width}}  {rule.severity:<5}  {rule.summary}\n" for rule in rules)


def _explained(rule: Rule, style: Style) -> str:
    lines = [f"{style.paint(rule.id, 'bold')} ({rule.severity}): {rule.summary}", ""]
    lines += textwrap.wrap(rule.explanation, 100)
    if rule.severity is Severity.BLOCK:
        lines += ["", f"To accept it: --allow {rule.id}[:CRD]" if rule.waivable else "It cannot be waived."]
    return "\n".join(lines) + "\n"


def rules_page(rules: Sequence[Rule], style: Style) -> Page:
    def meaning(rule: Rule) -> str:
        return prose(rule.summary) + (f"<br>{prose(rule.explanation)}" if style.verbose else "")

    rows = (
        (code(r.id), r.severity + ("" if r.waivable else ", cannot be waived"), meaning(r)) for r in rules
    )
    return Page(f"{counted(len(rules), 'rule')}.", [table(("Rule", "Severity", "Meaning"), rows)])


def rules_data(rules: Sequence[Rule]) -> Json:
    return {"apiVersion": API_VERSION, "rules": [vars(rule) for rule in rules]}


def rules_markdown(rules: Sequence[Rule]) -> str:
    lines = []
    for severity, title in zip(Severity, ("Rules that can block", "Warnings", "Information"), strict=True):
        if chosen := [rule for rule in rules if rule.severity is severity]:
            lines += [f"## {title}", "", "| Rule | Meaning |", "|---|---|"]
            for rule in chosen:
                waiver = "" if rule.waivable else " It cannot be waived."
                lines.append(f"| `{rule.id}` | {rule.summary}. {rule.explanation}{waiver} |")
            lines.append("")
    return "\n".join(lines)
