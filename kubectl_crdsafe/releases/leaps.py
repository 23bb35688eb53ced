"""An upgrade that leaps over the API versions which would have carried its objects along.

Objects and their clients get from one API version to the next only through a CRD that serves both, and where
their shape differs, only through one that converts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.crds.evidence import Harm
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.releases.survey import Survey
from kubectl_crdsafe.words import counted, some_of

# What must be settled before anything else can be, and what can only follow. Other blocks come between.
_FIRST = ("crd-terminating", "foreign-owner", "downgrade", "immutable-field-changed", "version-gap")
_LAST = ("objects-stranded", "stored-version-removed")


@frozen
class Leap:
    live: Crd
    desired: Crd
    # Whether the objects do not fit the new version, which has no webhook to convert them.
    needs_converter: bool

    @property
    def shares_a_version(self) -> bool:
        return not set(self.live.served_versions).isdisjoint(self.desired.served_versions)

    @property
    def is_gap(self) -> bool:
        """Otherwise a stop would spare the objects a waiver, but their version stays within reach."""
        is_left = self.live.storage_version not in self.desired.served_versions
        return is_left and (self.needs_converter or not self.shares_a_version)


def leaps(survey: Survey) -> Iterator[Leap]:
    used = {crd for crd, _ in survey.users.releases}
    for assessment in survey.assessments:
        comparison, evidence = assessment.comparison, assessment.evidence
        live, desired = comparison.live, comparison.desired
        if not (live and evidence and desired.served_versions and comparison.moves_storage):
            continue
        unconverted = desired.conversion_webhook is None
        hurt = any(harm is Harm.HURT and c.version != live.storage_version for c, harm in evidence.tallies)
        leap = Leap(live, desired, hurt and unconverted)
        too_early = (
            unconverted and comparison.changes_converter and live.storage_version in comparison.retiring
        )
        if (evidence.may_have_objects or live.name in used) and (
            leap.is_gap or leap.needs_converter or too_early
        ):
            yield leap


def release_leaps(survey: Survey, installed: Iterable[Crd]) -> Iterator[Leap]:
    """Also those of a release whose CRDs have gone ahead of it, as after a stop that did not finish.

    Its controller has yet to make that stop, although the CRDs would let it leap.
    """
    found = {leap.live.name: leap for leap in leaps(survey)}
    own = {crd.name: crd for crd in installed}
    for comparison, evidence in ((each.comparison, each.evidence) for each in survey.assessments):
        old, live, desired = own.get(comparison.name), comparison.live, comparison.desired
        if not (old and live and api_of(old) != api_of(live) and old.storage_version in live.served_versions):
            continue
        leap = Leap(old, desired, comparison.drops_converter and old.conversion_webhook is None)
        if (
            comparison.writes
            and evidence
            and evidence.may_have_objects
            and (leap.is_gap or leap.needs_converter)
        ):
            found[comparison.name] = leap
    return iter(found.values())


def api_of(crd: Crd) -> object:
    return set(crd.served_versions), crd.storage_version


VERSION_GAP = rule(
    "version-gap",
    Severity.BLOCK,
    "Old and new share no served version, or the objects need a converter that the new CRD lacks",
    """It explains the CRD's other blocks, and goes when they do. For a chart from a repository or registry it
    gives a route over the published versions, each stop of which has been planned.""",
    waivable=False,
)


def with_gap(plan: Plan, survey: Survey) -> Plan:
    blocked = {finding.crd for finding in plan.blockers}
    gaps = [leap for leap in leaps(survey) if leap.is_gap]
    if survey.source.going_back or blocked.isdisjoint(gap.live.name for gap in gaps):
        return replace(plan, findings=_in_order_of_action(plan.findings))
    return replace(plan, findings=_in_order_of_action((gap_finding(gaps), *plan.findings)))


def gap_finding(gaps: Sequence[Leap], route: str = "", searched: str = "") -> Finding:
    """`searched` is what a search for a route came to, if it found none."""
    gap = max(gaps, key=lambda gap: (gap.needs_converter, gap.is_gap))
    live, desired = gap.live, gap.desired
    old, new = live.storage_version, desired.storage_version
    parts = []
    if not gap.shares_a_version:
        now, afterwards = some_of(live.served_versions), some_of(desired.served_versions)
        parts.append(f"old and new share no served version: it serves {now} now and {afterwards} afterwards")
    if gap.needs_converter:
        lacking = "neither CRD has a" if live.conversion_webhook is None else "the new CRD has no"
        parts.append(f"its {old} objects do not fit {new}, and {lacking} webhook to convert them")
    parts = parts or [f"its objects are stored as {old}, and the new CRD has no webhook to convert them"]
    if len(gaps) > 1:
        parts.append(f"the same goes for {counted(len(gaps) - 1, 'more CRD')}")
    message, remedy = "; ".join(parts), route
    if not route:
        converts = f", convert between them with a webhook and store {new}" if gap.needs_converter else ""
        message += f". A stop on the way must serve both {old} and {new}{converts}{searched}"
        settle = "Settle the other blocks to go straight there."
        remedy = settle if searched else f"{settle} For a route, give the chart's repository and the cluster."
    return Finding(VERSION_GAP, Severity.BLOCK, live.name, message, remedy, old, explains_others=True)


def _in_order_of_action(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    order = [*_FIRST, "", *_LAST]

    def place(finding: Finding) -> int:
        if not finding.blocks:
            return len(order)
        return order.index(finding.rule.id if finding.rule.id in order else "")

    return tuple(sorted(findings, key=place))
