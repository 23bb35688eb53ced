"""The end of a blocked report: the one command that goes on."""

from collections.abc import Sequence

from kubectl_crdsafe.core.model.findings import Finding
from kubectl_crdsafe.core.report.style import printable


def way_on(blockers: Sequence[Finding], command_line: str) -> tuple[list[str], set[str]]:
    """The closing lines, and the advice that they hold. With no `command_line`, they give only flags."""
    if not blockers:
        return [], set()
    if first := next((found for found in blockers if found.run_first or not found.flag), None):
        if not first.run_first:
            opening, *steps = map(printable, first.remedy.splitlines() or [""])
            return [opening if steps else f"First: {opening}", *(f"  {s}" for s in steps)], {first.remedy}
        advice = first.remedy.removesuffix(f" {first.run_first}\n")
        return [printable(advice), f"  {printable(first.run_first)}"], {first.remedy}
    flags = dict.fromkeys(found.flag for found in blockers)
    said = {*flags, *(found.remedy for found in blockers if found.go_on_with)}
    harmless = all(found.go_on_with for found in blockers)
    purpose = "To go on with no loss" if harmless else "To accept every block and go on"
    line = " ".join(filter(None, (command_line, *flags)))
    return [f"{purpose}, {'run' if command_line else 'add'}:", f"  {printable(line)}"], said
