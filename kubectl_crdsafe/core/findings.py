"""Rules, and what they find.

A rule is declared beside the function that words it. `make docs` gathers them all into an index, so that
`explain` and `--allow` need not load every feature. A finding keeps the harm apart from the ways past it, so
that a report can give the same advice once and end with one command that goes on.
"""

import difflib
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from pathlib import Path

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.shell import NOTHING, Spelled, in_turn, spell

MAX_LISTED_OBJECTS = 1000
# Gives a whole command line, for the same cluster, from a program and its arguments.
Suggest = Callable[..., str]
RULE_INDEX = Path(__file__).with_name("rules.json")
# The warnings that come before all others, worst first: what goes for good, then what is hard to take back.
_GRAVE = (
    *("dependents-deleted", "object-overwritten", "values-left-out", "status-dropped", "crd-dropped"),
    *("migration-planned", "storage-version-changed", "conversion-changed", "rollback-would-fail"),
    *("manager-uses-version", "version-removed", "version-unserved"),
)
# Those that come last, since a client fails at once and loses nothing.
_SLIGHT = ("selectable-fields-changed", "names-changed")


class Command(str):
    """A command of crdsafe's own to print. It keeps its words, so that it can be planned first."""

    calls: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, text: str, *calls: tuple[str, ...]) -> "Command":
        command = cls(text)
        command.calls = calls
        return command

    @classmethod
    def chain(cls, commands: Sequence[str]) -> str:
        own = [each for each in commands if isinstance(each, Command)]
        text = in_turn(*commands)
        return cls.of(text, *(call for each in own for call in each.calls)) if own == list(commands) else text


class Severity(StrEnum):
    BLOCK = "block"
    WARN = "warn"
    INFO = "info"

    @property
    def rank(self) -> int:
        """Sorts the worst first."""
        return list(Severity).index(self)


@dataclass(frozen=True)
class Rule:
    id: str
    # The worst that it reports; the explanation says when it reports less.
    severity: Severity
    summary: str
    explanation: str
    # False where going on cannot work, such as when the server would refuse.
    waivable: bool = True


@dataclass(frozen=True)
class AffectedObject:
    name: ObjectName
    path: str = ""
    effect: Effect | None = None
    # The file or chart that holds it; empty for a live object.
    origin: str = ""


@dataclass(frozen=True)
class Finding:
    rule: Rule
    severity: Severity
    # What `--allow RULE:SUBJECT` names: a CRD, or for a finding about no CRD, the object at fault.
    crd: str
    # The harm. The advice goes in `remedy`; reports add the waiver themselves.
    message: str
    remedy: str = ""
    version: str = ""
    path: str = ""
    # Exact, while `objects` stops at MAX_LISTED_OBJECTS and has an entry for each effect on an object.
    object_count: int = 0
    objects: tuple[AffectedObject, ...] = ()
    waived: bool = False
    # A narrowing change that every object was checked against, and that hurts none.
    cleared: bool = False
    # The flag that accepts just what the message says, where the rule's waiver would do more.
    accept_with: Spelled = NOTHING
    # In `status`, the release that it is about, with the namespace of its records.
    release: str = ""
    # Where a checkout or a Terraform module causes it.
    file: str = field(default="", kw_only=True)
    line: int = field(default=0, kw_only=True)
    # A jq program that gets past it with no value lost, ready for `--rewrite`.
    rewrite: str = ""
    # It proposes a flag that gets past it with no loss, or a command that does, with which `remedy` ends.
    go_on_with: Spelled = NOTHING
    run_first: str = ""
    # It announces that every object of the CRD goes, whichever it lists.
    loses_all: bool = field(default=False, kw_only=True)
    # Its remedy names a flag that only a command which writes takes.
    needs_apply: bool = field(default=False, kw_only=True)
    # It foretells a refusal by the server, so a dry run's answer replaces it.
    predicted: bool = field(default=False, kw_only=True)
    # It says only that the objects could not be checked against a change.
    for_lack_of_evidence: bool = field(default=False, kw_only=True)
    # It only tells why other findings block, and goes when they do.
    explains_others: bool = field(default=False, kw_only=True)
    # The other Helm release that the CRD belongs to.
    owner: ObjectName | None = field(default=None, kw_only=True)

    def fixed_by(self, advice: str, command: str) -> "Finding":
        return replace(self, remedy=f"{advice}: {command}\n", run_first=command)

    def count_beyond(self, shown: Sequence[AffectedObject]) -> int:
        """How many objects a report leaves out if it shows these entries."""
        return self.object_count - len({(found.name, found.origin) for found in shown})

    @property
    def advice(self) -> str:
        return self.advice_without(())

    def advice_without(self, said: Collection[str]) -> str:
        """`said` holds the remedies and flags that the report gives elsewhere."""
        remedy = "" if self.remedy in said else self.remedy
        hint = f"To accept it: {self.waiver}" if self.waiver and self.waiver not in said else ""
        # A remedy that ends in a command ends its line too, so that nothing is pasted with it.
        joint = "" if remedy.endswith("\n") else " "
        return "" if self.waived else joint.join(filter(None, (remedy, hint))).rstrip()

    @property
    def is_grave(self) -> bool:
        """A report shows at least one finding of such a rule, however short of room it is."""
        return self.blocks or (self.rule.id in _GRAVE and self.severity is not Severity.INFO)

    @property
    def weight(self) -> tuple[int, bool]:
        """Its place among the findings of its severity, the weightiest first. It decides nothing."""
        if self.rule.severity is Severity.BLOCK and self.severity is Severity.BLOCK:
            place = -1
        elif self.rule.id in _GRAVE:
            place = _GRAVE.index(self.rule.id)
        else:
            place = len(_GRAVE) + (self.rule.id in _SLIGHT) + 2 * self.cleared
        return place, not self.object_count

    @property
    def urgency(self) -> tuple[int, bool, tuple[int, bool]]:
        """Sorts what needs a decision first, then what was accepted, then the warnings."""
        return self.severity.rank, self.waived, self.weight

    @property
    def blocks(self) -> bool:
        return self.severity is Severity.BLOCK and not self.waived

    @property
    def waiver(self) -> Spelled:
        if not (self.blocks and self.rule.waivable):
            return NOTHING
        return self.accept_with or spell("--allow", self.rule.id + (self.crd and f":{self.crd}"))


@dataclass(frozen=True)
class Unchecked:
    """Something that could not be read or evaluated. It never counts as safe."""

    crd: str
    reason: str
    version: str = ""
    path: str = ""


def in_current_context(program: str, *words: str) -> str:
    """The `Suggest` that names no cluster."""
    host = ["kubectl"] if program == "crdsafe" else []
    return spell(*host, program, *words)


def rule(rule_id: str, severity: Severity, summary: str, explanation: str, *, waivable: bool = True) -> Rule:
    return Rule(rule_id, severity, summary, " ".join(explanation.split()), waivable)


@cache
def all_rules() -> list[Rule]:
    listed = json.loads(RULE_INDEX.read_bytes())
    return [Rule(**each | {"severity": Severity(each["severity"])}) for each in listed]


def rule_named(rule_id: str) -> Rule:
    rules = {each.id: each for each in all_rules()}
    if rule_id not in rules:
        close = difflib.get_close_matches(rule_id, rules, n=1)
        hint = f"Did you mean {close[0]}?" if close else "The `explain` command lists the rules."
        raise InputError(f"there is no rule named {rule_id!r}", hint)
    return rules[rule_id]
