"""A plan, which every output is drawn from, and the outcome of carrying it out."""

from dataclasses import dataclass
from enum import StrEnum

from kubectl_crdsafe.model.errors import CrdsafeError, ExitCode
from kubectl_crdsafe.model.findings import Finding, Unchecked
from kubectl_crdsafe.model.steps import Step


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    UNCHANGED = "unchanged"
    SKIP = "skip"
    # Only in an uninstall, where Helm does it.
    DELETE = "delete"


class Verdict(StrEnum):
    UNCHANGED = "unchanged"
    SAFE = "safe"
    BLOCKED = "blocked"


@dataclass(frozen=True)
class Heading:
    """What a report is about. Fields that do not apply are empty."""

    context: str = ""
    kubernetes: str = ""
    release: str = ""
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class CrdEntry:
    name: str
    action: Action
    # None where the change cannot hurt an object, so that none was listed.
    objects_checked: int | None = None
    descriptions_changed: int = 0
    # Why it is skipped, or what else the action includes.
    note: str = ""


@dataclass(frozen=True)
class Plan:
    heading: Heading
    crds: tuple[CrdEntry, ...] = ()
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def blockers(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.blocks)

    @property
    def verdict(self) -> Verdict:
        if self.blockers:
            return Verdict.BLOCKED
        changes = self.steps or any(crd.action in (Action.CREATE, Action.UPDATE) for crd in self.crds)
        return Verdict.SAFE if changes else Verdict.UNCHANGED


@dataclass(frozen=True)
class SavedBackup:
    id: str
    path: str
    undo_command: str


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    # False where the plan was only shown.
    executed: bool = False
    # How many of the plan's steps were completed, in order.
    done: int = 0
    backups: tuple[SavedBackup, ...] = ()
    # What stopped the step after the last completed one.
    error: CrdsafeError | None = None
    # The command that would carry out a plan that was only shown.
    next_command: str = ""

    def exit_code(self, *, detailed: bool = False) -> int:
        if self.error:
            return self.error.exit_code
        if self.plan.verdict is Verdict.BLOCKED:
            return ExitCode.BLOCKED
        return ExitCode.CHANGES if detailed and self.plan.verdict is Verdict.SAFE else ExitCode.OK
