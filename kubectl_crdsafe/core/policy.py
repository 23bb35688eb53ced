"""What the user accepts: `--allow`, `--exclude`, `--fail-on`, `--backup` and `--rewrite`."""

from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from datetime import date
from fnmatch import fnmatchcase

from kubectl_crdsafe.core.findings import Finding, Rule, Severity, rule_named
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen


@frozen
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


@frozen
class Allowance:
    """What a command accepts by itself, where it knows better than the rule."""

    # None stands for every rule that can be waived, and for every CRD.
    rule: Rule | None
    crd: str | None = None
    # Whether the finding goes unsaid. Otherwise it warns.
    silent: bool = False

    def covers(self, rule: Rule, crd: str) -> bool:
        return rule.waivable and self.rule in (None, rule) and self.crd in (None, crd)


@frozen
class Rewrite:
    """A jq program for those objects of one CRD that its change would hurt."""

    crd: str
    jq: str
    # Given for this one command. One that stands in a file is for the way forward only.
    one_off: bool = False


@frozen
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
    allowances: tuple[Allowance, ...] = ()
    # The options that it was made of, each as one word, for a command that is to have the same.
    flags: tuple[str, ...] = field(default=(), compare=False)
    # By release, where its chart is published.
    sources: Mapping[str, str] = field(default_factory=dict)

    def allowing(self, *more: Allowance) -> "Policy":
        return replace(self, allowances=(*self.allowances, *more))

    def added_to(self, file: "Policy") -> "Policy":
        return replace(
            self,
            waivers=(*file.waivers, *self.waivers),
            exclude=(*file.exclude, *self.exclude),
            fail_on=max(file.fail_on, self.fail_on, key=lambda severity: severity.rank),
            rewrites=(*file.rewrites, *self.rewrites),
            sources=file.sources,
        )

    def allows(self, rule: Rule, crd: str, path: str = "") -> bool:
        return self._waives(rule, crd, path) or any(each.covers(rule, crd) for each in self.allowances)

    def _waives(self, rule: Rule, crd: str, path: str) -> bool:
        return any(waiver.covers(rule, crd, path) for waiver in self.waivers)

    def excludes(self, crd: str) -> bool:
        return any(fnmatchcase(crd, pattern) for pattern in self.exclude)

    def judge(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """The findings as this policy sees them, worst first."""
        # Blocks keep the order in which they must be settled.
        weighed = sorted(findings, key=lambda found: found.weight if found.severity is Severity.WARN else ())
        judged = filter(None, map(self._judge, weighed))
        return tuple(sorted(judged, key=lambda finding: (finding.severity.rank, finding.waived)))

    def _judge(self, finding: Finding) -> Finding | None:
        allowances = [each for each in self.allowances if each.covers(finding.rule, finding.crd)]
        if any(each.silent for each in allowances):
            return None
        if allowances and finding.severity is Severity.BLOCK:
            finding = replace(finding, severity=Severity.WARN, waived=False)
        if finding.severity.rank > self.fail_on.rank:
            return finding
        waived = self._waives(finding.rule, finding.crd, finding.path)
        return replace(finding, severity=Severity.BLOCK, waived=waived)


def parse_waiver(text: str) -> Waiver:
    rule_id, *parts = text.split(":", 2)
    crd, path, *_ = *parts, None, None
    return checked_waiver(Waiver(rule_id, crd, path))


def checked_waiver(waiver: Waiver) -> Waiver:
    rule_id, crd = rule_named(waiver.rule_id).id, waiver.crd
    if crd is not None and (not crd or any(mark in crd for mark in "*?[, ")):
        advice = "Give a CRD's full name, or none for every CRD, as in RULE, RULE:CRD or RULE:CRD:PATH."
        raise InputError(f"the waiver {rule_id}:{crd} does not name one CRD", advice)
    if waiver.path is not None and not waiver.path.startswith((".", "[")):
        advice = "Write it as the finding does, such as .spec.size."
        raise InputError(f"the waiver {waiver} does not name a path", advice)
    if not crd and rule_id in ("helm-deletes-crd", "deletion-cascades", "crd-pruned", "crd-recreated"):
        # Left in a pipeline, a blanket waiver would one day delete objects that nobody had in mind.
        advice = f"Write {rule_id}:CRD, once for each."
        raise InputError(f"the waiver {waiver} must name the CRD that may go", advice)
    return waiver
