"""A plan, which every output is drawn from, and the outcome of carrying it out.

A plan's digest is a short fingerprint that ties an approval to what was shown. It must come out the same from
`diff` and from the command that writes.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import orjson

from kubectl_crdsafe.core.findings import Command, Finding, Severity, Unchecked
from kubectl_crdsafe.core.policy import Policy, Waiver
from kubectl_crdsafe.core.steps import Scope, Step
from kubectl_crdsafe.errors import CrdsafeError, ExitCode
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.shell import Spelled

DIGEST_LENGTH = 16
# Its finding is about the digest, and so is no part of it.
PLAN_DIFFERS_ID = "plan-differs"
# Only a command that writes looks for this, and `diff` must give the same digest.
NOT_SAVED_ID = "objects-not-saved"
# The closing line counts its findings.
STORAGE_CHANGED_ID = "storage-version-changed"


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    UNCHANGED = "unchanged"
    SKIP = "skip"
    # Only in an uninstall, or under a waiver that names the CRD.
    DELETE = "delete"


class Verdict(StrEnum):
    UNCHANGED = "unchanged"
    SAFE = "safe"
    BLOCKED = "blocked"


class WaiverState(StrEnum):
    USED = "used"
    UNUSED = "unused"
    EXPIRED = "expired"


@frozen
class Heading:
    """What a report is about. Fields that do not apply are empty."""

    context: str = ""
    kubernetes: str = ""
    release: str = ""
    before: str = ""
    after: str = ""
    # What tells the cluster from every other, whatever its context is called.
    cluster: str = field(default="", compare=False)


@dataclass(frozen=True)
class CrdEntry:
    name: str
    action: Action
    # None where the change cannot hurt an object, so that none was listed.
    objects_checked: int | None = None
    descriptions_changed: int = 0
    # Why it is skipped, or what else the action includes.
    note: str = ""
    # Stands for the CRD before and after, and for what is done to its objects on the way.
    digest: str = field(default="", compare=False)


@frozen
class Errand:
    """A command to run first, and the blocks that it clears."""

    advice: str
    command: str
    findings: tuple[Finding, ...]
    # Its own blocks, which its flags waive.
    accepted: tuple[Finding, ...] = ()
    steps: tuple[Step, ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Errand":
        first = findings[0]
        return cls(first.remedy.removesuffix(f": {first.run_first}\n"), first.run_first, tuple(findings))

    @property
    def migrates(self) -> tuple[str, ...]:
        """The CRDs, if it is a plain `migrate`."""
        calls = self.command.calls if isinstance(self.command, Command) else ()
        is_plain = len(calls) == 1 and not any(word.startswith("-") for word in calls[0])
        return calls[0][1:] if is_plain and calls[0][0] == "migrate" else ()


@frozen
class Way:
    """What it takes to get past a plan's blocks."""

    first: tuple[Errand, ...] = ()
    # The flags that lose nothing, and the blocks that are left to waive.
    offers: tuple[Spelled, ...] = ()
    accepted: tuple[Finding, ...] = ()
    # What stands in the way even so.
    obstacles: tuple[Finding, ...] = ()
    failure: CrdsafeError | None = None
    unchecked: tuple[Unchecked, ...] = ()
    # By flag or command that a finding proposed: why it is of no use.
    in_vain: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: "Plan") -> "Way":
        """Where the plan cannot be made again, as its findings propose."""
        if plan.way_on:
            return plan.way_on
        blocks = [found for found in plan.blockers if not found.explains_others]
        if due := next((f for f in blocks if f.run_first or not (f.go_on_with or f.waiver)), None):
            return cls((Errand.of([due]),)) if due.run_first else cls(obstacles=(due,))
        offers = dict.fromkeys(found.go_on_with for found in blocks if found.go_on_with)
        return cls((), tuple(offers), tuple(found for found in blocks if not found.go_on_with))

    @property
    def waivers(self) -> tuple[Spelled, ...]:
        return tuple(dict.fromkeys(found.waiver for found in self.accepted))

    @property
    def flags(self) -> tuple[Spelled, ...]:
        return *self.offers, *self.waivers

    @property
    def goes_through(self) -> bool:
        return not (self.obstacles or self.failure)

    @property
    def why_not(self) -> str:
        """What keeps it from going through at once, and the next step."""
        if self.failure:
            return f"{self.failure.problem}. {self.failure.next_step}".strip()
        found = (self.obstacles or self.first[0].findings)[0]
        return ": ".join(filter(None, (found.crd, f"{found.message}. {found.remedy}".strip())))


@dataclass(frozen=True)
class Plan:
    heading: Heading
    crds: tuple[CrdEntry, ...] = ()
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    steps: tuple[Step, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    # The manifests from `--objects` that a rewrite fixes, as it leaves them. No report shows them.
    fixed: tuple[Document, ...] = field(default=(), repr=False, kw_only=True)
    # What Helm, or a deletion that the plan clears the way for, may touch beyond the steps.
    leads_to: Scope = field(default_factory=Scope, repr=False, compare=False, kw_only=True)
    # The steps that it had when it was first blocked. They never return: a blocked plan skips checks.
    withheld: tuple[Step, ...] = field(default=(), repr=False, compare=False, kw_only=True)
    # It tells what was done, or is still to do, whatever blocks the rest.
    is_account: bool = field(default=False, repr=False, compare=False, kw_only=True)
    # The closing line of a command that only looks, and so has no change to pass or block.
    conclusion: str = field(default="", repr=False, compare=False, kw_only=True)

    # Of a blocked plan, where that was found by planning it.
    way_on: Way | None = field(default=None, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        """A blocked plan has no steps."""
        if self.steps and self.blockers and not self.is_account:
            object.__setattr__(self, "withheld", self.withheld or self.steps)
            object.__setattr__(self, "steps", ())

    def adding(self, policy: Policy, findings: Iterable[Finding], gaps: Iterable[Unchecked] = ()) -> "Plan":
        judged = policy.judge((*self.findings, *findings))
        return replace(self, findings=judged, unchecked=(*self.unchecked, *gaps))

    @property
    def digest(self) -> str:
        """What an approval covers. Objects that come and go without being hurt are no part of it."""
        about = self.heading.cluster, self.heading.release, self.heading.before, self.heading.after
        crds = sorted((entry.name, entry.action, entry.digest) for entry in self.crds)
        return digest_of(about, crds, _harm_digest(self.findings))

    @property
    def waiver_states(self) -> dict[Waiver, WaiverState]:
        return {waiver: self._state_of(waiver) for waiver in self.waivers}

    def _state_of(self, waiver: Waiver) -> WaiverState:
        if waiver.expired:
            return WaiverState.EXPIRED
        waives = any(f.waived and waiver.covers(f.rule, f.crd, f.path) for f in self.findings)
        # Letting an empty CRD go in spite of its keep annotation takes a waiver, and gives no finding.
        deleted = {entry.name for entry in self.crds if entry.action is Action.DELETE}
        deletes = waiver.rule_id == "helm-deletes-crd" and waiver.crd in deleted
        return WaiverState.USED if waives or deletes else WaiverState.UNUSED

    @property
    def blockers(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.blocks)

    @property
    def verdict(self) -> Verdict:
        if self.blockers:
            return Verdict.BLOCKED
        changes = self.steps or any(crd.action in (Action.CREATE, Action.UPDATE) for crd in self.crds)
        return Verdict.SAFE if changes else Verdict.UNCHANGED


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:DIGEST_LENGTH]


def spec_digest(crd: Crd | None) -> str:
    """Without the CA, which controllers rotate and charts generate anew at each render."""
    spec = crd and (crd.with_ca_bundle(None) if crd.conversion_webhook else crd).spec
    return hashlib.sha256(orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _harm_digest(findings: Iterable[Finding]) -> str:
    """Of what is blocked or waived, in whatever order it was found."""
    aside = PLAN_DIFFERS_ID, NOT_SAVED_ID
    harms = (f for f in findings if f.severity is Severity.BLOCK and f.rule.id not in aside)
    digests = {digest_of(f.rule.id, f.crd, f.version, f.path, f.waived, _objects(f)) for f in harms}
    return digest_of(sorted(digests))


def _objects(finding: Finding) -> object:
    # Which objects a list that is cut short holds depends on which page came first.
    if finding.count_beyond(finding.objects) > 0:
        return finding.object_count
    return sorted((str(found.name), found.path, found.effect or "") for found in finding.objects)


@dataclass(frozen=True)
class SavedBackup:
    id: str
    path: str
    undo_command: str

    def announcement(self, purpose: str = "undo") -> str:
        return f"Saved a backup. To {purpose}: {self.undo_command}"


@frozen
class Count:
    """How the cluster compared with the backup once the steps had run."""

    objects: int = 0
    changed_by_others: int = 0
    # The objects that lost a value or went, with nothing to explain it.
    hurt: int = 0
    # Those that were saved, and could not be read again.
    not_counted: int = 0
    # Whether it found a loss, or could not finish.
    failed: bool = False


@frozen
class Leftover:
    """An object whose deletion the command began, and that is still there."""

    name: str
    # Empty where Kubernetes is only taking its time, as far as anything shows.
    held_by: tuple[str, ...] = ()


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
    # The command that would carry out a plan that was only shown, or that clears the leftovers.
    next_command: str = ""
    # What came to light only while the steps ran, or afterwards.
    findings: tuple[Finding, ...] = ()
    # With an error, how many steps after the completed ones had begun. Steps can run side by side.
    unfinished: int = 1
    # None where nothing was saved, or nothing was written.
    count: Count | None = None
    leftovers: tuple[Leftover, ...] = ()
    # The CRDs that were to go and have not, whether they are terminating or were spared at the last moment.
    undeleted_crds: frozenset[str] = frozenset()

    @property
    def is_held(self) -> bool:
        return any(left.held_by for left in self.leftovers)

    def exit_code(self, *, detailed: bool = False) -> int:
        if self.error:
            return self.error.exit_code
        if self.plan.verdict is Verdict.BLOCKED:
            return ExitCode.BLOCKED
        return ExitCode.CHANGES if detailed and self.plan.verdict is Verdict.SAFE else ExitCode.OK
