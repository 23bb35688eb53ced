"""An upgrade that jumps too far: says so first, with the stops that bridge the gap."""

from collections.abc import Callable, Iterator, Sequence

from kubectl_crdsafe.core.model.findings import Finding, Severity
from kubectl_crdsafe.core.model.suggestions import Suggest
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.crds.model.assessment import Assessment
from kubectl_crdsafe.crds.model.evidence import Harm, VersionUsers
from kubectl_crdsafe.crds.model.route import Gap, Stop
from kubectl_crdsafe.words import counted, numbered, some_of

VERSION_GAP = rule(
    "version-gap",
    Severity.BLOCK,
    "Old and new share no served version, or the objects need a converter that the new CRD lacks",
    """It explains the CRD's other blocks, and goes when they do. For a chart from a repository or registry it
    names the published versions to stop at.""",
    waivable=False,
)
# What must be settled before anything else can be, and what can only follow. Other blocks come between.
_FIRST = ("crd-terminating", "foreign-owner", "downgrade", "immutable-field-changed", VERSION_GAP.id)
_LAST = ("objects-stranded", "stored-version-removed")


def in_order_of_action(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    order = [*_FIRST, "", *_LAST]

    def place(finding: Finding) -> int:
        return (
            order.index(finding.rule.id if finding.rule.id in order else "") if finding.blocks else len(order)
        )

    return tuple(sorted(findings, key=place))


def gap_of(assessment: Assessment, users: VersionUsers) -> Gap | None:
    comparison, evidence = assessment.comparison, assessment.evidence
    live, desired = comparison.live, comparison.desired
    if not (live and evidence and desired.served_versions and live.storage_version in comparison.retiring):
        return None
    hurt = any(harm is Harm.HURT and c.version != live.storage_version for c, harm in evidence.tallies)
    using = {version: names for (crd, version), names in users.releases.items() if crd == live.name}
    gap = Gap(live, desired, hurt and desired.conversion_webhook is None, using)
    return (
        gap
        if (evidence.may_have_objects or using) and (gap.needs_converter or not gap.shares_a_version)
        else None
    )


def gap_finding(
    gaps: Sequence[Gap], others: Sequence[Finding], route: Sequence[str], searched: str
) -> Finding:
    """`others` are the plan's blocks. `searched` is what a search for a route came to, if it found none."""
    gap = max(gaps, key=lambda gap: gap.needs_converter)
    live, desired = gap.live, gap.desired
    old, new = live.storage_version, desired.preferred_version
    served = (
        f"it serves {some_of(live.served_versions)} now and {some_of(desired.served_versions)} afterwards"
    )
    lacking = "neither CRD has a" if live.conversion_webhook is None else "the new CRD has no"
    parts = [
        "" if gap.shares_a_version else f"old and new share no served version: {served}",
        f"its {old} objects do not fit {new}, and {lacking} webhook to convert them" * gap.needs_converter,
        f"the same goes for {counted(len(gaps) - 1, 'more CRD')}" * (len(gaps) > 1),
    ]
    message = "; ".join(filter(None, parts))
    flags = "--rewrite and --migrate" if gap.needs_converter else "--migrate"
    straight = f"settle the other blocks, with {flags}."
    if route:
        remedy = f"Take this route:\n{numbered(route)}Or go straight there, and {straight}"
        return Finding(VERSION_GAP, Severity.BLOCK, live.name, message, remedy, old)
    converts = f", convert between them with a webhook and store {new}" * gap.needs_converter
    message += f". A stop on the way must serve both {old} and {new}{converts}{searched}"
    # It goes with the other blocks, so their flags are all that it takes.
    flag = "--migrate" if all(found.go_on_with for found in others) else ""
    remedy = f"Upgrade to such a stop, or {straight}"
    return Finding(VERSION_GAP, Severity.BLOCK, live.name, message, remedy, old, go_on_with=flag)


def route_lines(
    gaps: Sequence[Gap], stops: Sequence[Stop], target: str, upgrade: Callable[[str], str], suggest: Suggest
) -> Iterator[str]:
    """`upgrade` gives the command for one version of the chart."""
    stored = {gap.live.name: gap.live.storage_version for gap in gaps}
    for stop in stops:
        yield upgrade(stop.chart_version)
        if moved := [name for name in stored if stop.crds[name].storage_version != stored[name]]:
            yield suggest("crdsafe", "migrate", *moved)
        stored = {name: stop.crds[name].storage_version for name in stored}
        moves: dict[str, set[str]] = {}
        for gap in gaps:
            crd = stop.crds[gap.live.name]
            releases = moves.setdefault(f"{crd.group}/{crd.preferred_version}", set())
            releases.update(str(name) for names in gap.users.values() for name in names)
        for version, releases in moves.items():
            named = f"upgrade {some_of(sorted(releases), limit=10)}" if releases else ""
            yield f"Change your manifests to {version}" + (named and f", and with them {named}") + "."
    yield upgrade(target)
