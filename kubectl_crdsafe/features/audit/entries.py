"""Gathers like risks into the entries of a report, with one command wherever one cures several.

Each risk keeps its own remedy. A command for several is built anew, and only where it does just what theirs
would do together. Every command is planned before it is printed.
"""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.core.advice import rehearsed
from kubectl_crdsafe.core.findings import Finding, Suggest
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.features.audit.abandoned import Abandoned
from kubectl_crdsafe.features.audit.state import CrdFacts, RiskEntry, worst_first
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.markers import RELEASE_NAME, RELEASE_NAMESPACE
from kubectl_crdsafe.kube.objects import ObjectName

# Past this many names, `--all` reads better.
_FEW = 3
_AT_ONCE = 4
# Characters of names in one command. Markdown would cut a much longer one short.
_LONGEST_NAMES = 800


@frozen
class Audited:
    facts: Sequence[CrdFacts]
    abandoned: Sequence[Abandoned]
    # Whether no name, `--release` or `--exclude` has left a CRD or a release out.
    is_everything: bool
    # The risks that waivers have taken out, which no command may touch.
    accepted: Sequence[Finding]
    # What `--chart` gave.
    charts: Sequence[str]


Shared = Iterator[tuple[Sequence[Finding], str]]


def shared_commands(risks: Sequence[Finding], audited: Audited, suggest: Suggest) -> dict[Finding, str]:
    shared = (
        *_by_names(risks, lambda *crds: suggest("crdsafe", "unstick", *(f"crd/{crd}" for crd in crds))),
        *_by_names(risks, lambda *crds: suggest("crdsafe", "backup", *crds)),
        *_by_names(risks, lambda *crds: suggest("crdsafe", "guard", "allow", *crds)),
        *_by_names(risks, lambda *crds: suggest("kubectl", "describe", "crd", *crds)),
        *_by_names(risks, lambda *crds: suggest("kubectl", "delete", "crd", *crds)),
        *_by_names(risks, lambda *crds: unmark_command(suggest, *crds)),
        *_migrations(risks, audited, suggest),
        *_catching_up(risks, audited, suggest),
        *_moves(risks, audited, suggest),
    )
    return {risk: command for alike, command in shared for risk in alike}


def unmark_command(suggest: Suggest, *crds: str) -> str:
    return suggest("kubectl", "annotate", "crd", *crds, f"{RELEASE_NAME}-", f"{RELEASE_NAMESPACE}-")


def catch_up_command(release: ObjectName | None, suggest: Suggest, charts: Iterable[str]) -> str:
    which = ("--release", release.name, "-n", release.namespace) if release else ("--all-releases",)
    return suggest("crdsafe", "apply", *which, *(f"--chart={chart}" for chart in charts))


def _by_names(risks: Iterable[Finding], command: Callable[..., str]) -> Shared:
    """`command` takes any number of CRDs. It serves the risks of one rule that each have it for their own."""
    by_rule = defaultdict(list)
    for risk in risks:
        if risk.remedy == command(risk.crd):
            by_rule[risk.rule.id].append(risk)
    for alike in by_rule.values():
        names = " ".join(dict.fromkeys(risk.crd for risk in alike))
        for line in textwrap.wrap(names, _LONGEST_NAMES, break_on_hyphens=False):
            crds = line.split()
            yield [risk for risk in alike if risk.crd in crds], command(*crds)


def _migrations(risks: Sequence[Finding], audited: Audited, suggest: Suggest) -> Shared:
    # One CRD that cannot be migrated would stop the command for all the others.
    sound = {each.crd.name for each in audited.facts if each.objects is not None and not each.webhook_fault}
    migrate = partial(suggest, "crdsafe", "migrate")
    shared = list(_by_names((risk for risk in risks if risk.crd in sound), migrate))
    reported = {risk.crd for alike, _ in shared for risk in alike}
    others = (each for each in audited.facts if each.crd.name not in reported and not each.crd.terminating)
    is_all = audited.is_everything and all(each.needs_no_migration for each in others)
    for alike, command in shared:
        yield alike, migrate("--all") if is_all and len(reported) > _FEW else command


def _catching_up(risks: Sequence[Finding], audited: Audited, suggest: Suggest) -> Shared:
    rules = "stale-crd", "values-pruned"
    alike = [risk for risk in risks if risk.rule.id in rules]
    is_all = audited.is_everything and not any(risk.rule.id in rules for risk in audited.accepted)
    if is_all and len({risk.remedy for risk in alike}) > 1:
        yield alike, catch_up_command(None, suggest, audited.charts)


def _moves(risks: Sequence[Finding], audited: Audited, suggest: Suggest) -> Shared:
    """A move between two groups takes every CRD of the first that has objects."""
    successors = {each.old.name: each.new for each in audited.abandoned}
    for flags in ((), ("--delete-source",)) if audited.is_everything else ():
        by_groups = defaultdict(list)
        for risk in risks:
            new = successors.get(risk.crd)
            if new and risk.remedy == suggest("crdsafe", "move", risk.crd, new.name, *flags):
                by_groups[risk.crd.partition(".")[2], new.group].append(risk)
        for (old, new_group), alike in by_groups.items():
            filled = {each.crd.name for each in audited.facts if each.crd.group == old and each.objects != 0}
            if len(alike) > 1 and filled == {risk.crd for risk in alike}:
                yield alike, suggest("crdsafe", "move", old, new_group, *flags)


def planned_remedies(
    invocation: Invocation, risks: Sequence[Finding], audited: Audited
) -> tuple[list[Finding], dict[Finding, str]]:
    """The risks with remedies that go through, and the shared commands that do so as they are."""
    tried = cache(partial(rehearsed, invocation.on(invocation.cluster)))

    def sound_among(these: Sequence[Finding]) -> dict[Finding, str]:
        shared = shared_commands(these, audited, invocation.suggest)
        concurrently(tried, set(shared.values()), _AT_ONCE)
        return {risk: c for risk, c in shared.items() if tried(c).command == c and not tried(c).obstacle}

    def planned(risk: Finding) -> Finding:
        if risk in sound:
            return risk
        if (found := tried(risk.remedy)).obstacle:
            return replace(risk, message=f"{risk.message}. Its cure is blocked: {found.obstacle}", remedy="")
        harms = "; ".join(dict.fromkeys(each.message for each in found.accepted))
        message = risk.message + (harms and f". Its cure takes a waiver, since {harms}")
        return replace(risk, message=message, remedy=found.command)

    sound = sound_among(risks)
    concurrently(tried, {risk.remedy for risk in risks if risk not in sound}, _AT_ONCE)
    risks = list(map(planned, risks))
    # Without the risks that stood in its way, a shared command may go through after all.
    return risks, sound_among([risk for risk in risks if risk.remedy]) | sound


def risk_entries(risks: Iterable[Finding], shared: Mapping[Finding, str]) -> tuple[RiskEntry, ...]:
    """One for each rule and command, worst first."""
    groups = defaultdict(list)
    for risk in worst_first(risks):
        command = shared.get(risk, risk.remedy)
        groups[risk.rule, command, "" if command else risk.message].append(risk)
    entries = []
    for (rule, command, _), alike in groups.items():
        first, *others = dict.fromkeys(risk.message for risk in alike)
        entries.append(RiskEntry(rule, tuple(alike), rule.summary if others else first, command))
    return tuple(entries)
