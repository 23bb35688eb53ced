"""What the user accepts: `--allow`, `--exclude` and `--fail-on`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from kubectl_crdsafe.model.findings import Finding, Rule, Severity


@dataclass(frozen=True)
class Waiver:
    rule_id: str
    # None waives the rule for every CRD.
    crd: str | None = None


@dataclass(frozen=True)
class Policy:
    waivers: tuple[Waiver, ...] = ()
    exclude: tuple[str, ...] = ()
    fail_on: Severity = Severity.BLOCK

    def allows(self, rule: Rule, crd: str) -> bool:
        return rule.waivable and any(w.rule_id == rule.id and w.crd in (None, crd) for w in self.waivers)

    def excludes(self, crd: str) -> bool:
        return any(fnmatchcase(crd, pattern) for pattern in self.exclude)

    def judge(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """The findings as this policy sees them, worst first."""
        judged = map(self._judge, findings)
        return tuple(sorted(judged, key=lambda finding: (finding.severity.rank, finding.waived)))

    def _judge(self, finding: Finding) -> Finding:
        if finding.severity.rank > self.fail_on.rank:
            return finding
        return replace(finding, severity=Severity.BLOCK, waived=self.allows(finding.rule, finding.crd))
