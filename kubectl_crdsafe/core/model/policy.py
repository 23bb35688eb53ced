"""What the user accepts: `--allow`, `--exclude`, `--fail-on`, `--backup` and `--rewrite`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from fnmatch import fnmatchcase

from kubectl_crdsafe.core.model.findings import Finding, Rule, Severity


@dataclass(frozen=True)
class Waiver:
    rule_id: str
    # None waives the rule for every CRD.
    crd: str | None = None
    # None waives it at every path.
    path: str | None = None
    reason: str = ""
    # The last day on which it counts, and whether that had passed when the command began.
    expires: date | None = None
    expired: bool = False

    def covers(self, rule: Rule, crd: str, path: str) -> bool:
        named = self.rule_id == rule.id and self.crd in (None, crd) and self.path in (None, path)
        return named and rule.waivable and not self.expired

    def __str__(self) -> str:
        return f"{self.rule_id}:{self.crd or ''}:{self.path or ''}".rstrip(":")


@dataclass(frozen=True)
class Rewrite:
    """A jq program for those objects of one CRD that its change would hurt."""

    crd: str
    jq: str
    # Given for this one command. One that stands in a file is for the way forward only.
    one_off: bool = False


@dataclass(frozen=True)
class Policy:
    waivers: tuple[Waiver, ...] = ()
    exclude: tuple[str, ...] = ()
    fail_on: Severity = Severity.BLOCK
    # False under `--backup=needed`, which saves objects only where the plan says that they are at risk.
    saves_everything: bool = True
    # Several for one CRD run one after the other, in this order.
    rewrites: tuple[Rewrite, ...] = ()
    # The digest of the plan that was approved.
    expected_plan: str | None = None

    def added_to(self, file: "Policy") -> "Policy":
        return replace(
            self,
            waivers=(*file.waivers, *self.waivers),
            exclude=(*file.exclude, *self.exclude),
            fail_on=max(file.fail_on, self.fail_on, key=lambda severity: severity.rank),
            rewrites=(*file.rewrites, *self.rewrites),
        )

    def allows(self, rule: Rule, crd: str, path: str = "") -> bool:
        return any(waiver.covers(rule, crd, path) for waiver in self.waivers)

    def excludes(self, crd: str) -> bool:
        return any(fnmatchcase(crd, pattern) for pattern in self.exclude)

    def judge(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """The findings as this policy sees them, worst first."""
        judged = map(self._judge, findings)
        return tuple(sorted(judged, key=lambda finding: (finding.severity.rank, finding.waived)))

    def _judge(self, finding: Finding) -> Finding:
        if finding.severity.rank > self.fail_on.rank:
            return finding
        waived = self.allows(finding.rule, finding.crd, finding.path)
        return replace(finding, severity=Severity.BLOCK, waived=waived)
