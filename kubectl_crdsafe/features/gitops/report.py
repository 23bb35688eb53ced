"""Pure: text, JSON and Markdown.
What the gate found, for one release and for all.
Several releases in one report: each one that has something to say, the worst first, then one verdict.
"""

from collections import Counter
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.plan import Action, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.core.report.data import outcome_data, waiver_lines
from kubectl_crdsafe.core.report.findings_text import MAX_FINDINGS, limited, paragraphs
from kubectl_crdsafe.core.report.markdown import PAGE_LIMIT, Block, Page, code, table
from kubectl_crdsafe.core.report.markdown_plan import (
    finding_blocks,
    heading_block,
    outcome_page,
    waivers_block,
)
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.core.report.text import heading_text, plan_text
from kubectl_crdsafe.features.gitops.forecast import RELEASE_UNREADABLE
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted

# The worst first.
_STATES = ("blocked", "not fully checked", "safe", "with no CRD to change")
_SMALLEST_PAGE = 3000


@dataclass(frozen=True)
class ReleasePlan:
    # Such as HelmRelease, Application or helm_release, and the name of that resource.
    kind: str
    name: str
    deployer: str
    file: str
    line: int
    plan: Plan


@dataclass(frozen=True)
class ReleasesPlan(Plan):
    """Its own CRDs and findings are those of all its releases."""

    releases: tuple[ReleasePlan, ...] = ()


def releases_data(plan: ReleasesPlan) -> Json:
    releases = [
        {
            **{key: getattr(release, key) for key in ("kind", "name", "deployer", "file", "line")},
            "verdict": release.plan.verdict,
            "report": outcome_data(Outcome(release.plan)),
        }
        for release in plan.releases
    ]
    return outcome_data(Outcome(plan)) | {"releases": releases}


def releases_text(plan: ReleasesPlan, style: Style) -> str:
    sections = [
        plan_text(_about_all(plan), style, title=f"{heading_text(plan.heading)}  plan {plan.digest}".lstrip())
    ]
    for release in _shown(plan, style):
        versions = heading_text(Heading(before=release.plan.heading.before, after=release.plan.heading.after))
        title = "  ".join(filter(None, (f"{release.kind} {release.name}", versions, _place(release))))
        sections.append(plan_text(_with_places(release), style, title=title))
    if waivers := waiver_lines(plan, verbose=style.verbose):
        sections.append(paragraphs([["Waivers:", *limited(waivers, MAX_FINDINGS, style)]]))
    return "".join(sections) + style.paint(_tally(plan), "red" if plan.blockers else "green") + "\n"


def releases_page(plan: ReleasesPlan, style: Style) -> Page:
    shown = _shown(plan, style)
    rows = ((code(f"{r.kind} {r.name}"), code(_place(r)), _state(r)) for r in shown)
    summary = table(("Release", "Where", "Verdict"), rows)
    share = max(
        (PAGE_LIMIT - len(summary.render(PAGE_LIMIT // 2).encode()) - _SMALLEST_PAGE) // max(len(shown), 1),
        _SMALLEST_PAGE,
    )
    pages = []
    for release in shown:
        own = _with_places(release)
        # Without the first block, which would give the cluster and a digest again.
        blocks = outcome_page(Outcome(own), style).blocks[1:]
        versions = " → ".join(map(code, filter(None, (own.heading.before, own.heading.after))))
        title = " ".join(
            filter(None, (code(f"{release.kind} {release.name}"), versions, "in", code(_place(release))))
        )
        pages.append(Page(title, blocks).render(share, "#### "))
    opening = [heading_block(plan.heading, plan.digest), *finding_blocks(_about_all(plan), style)]
    return Page(_tally(plan), [*opening, summary, Block(pages), waivers_block(plan, style)])


def _about_all(plan: ReleasesPlan) -> Plan:
    """The findings that belong to no release."""
    return Plan(plan.heading, findings=tuple(finding for finding in plan.findings if not finding.file))


def _shown(plan: ReleasesPlan, style: Style) -> list[ReleasePlan]:
    def speaks(release: ReleasePlan) -> bool:
        return bool(
            release.plan.verdict is not Verdict.UNCHANGED or release.plan.findings or release.plan.unchecked
        )

    shown = (release for release in plan.releases if style.verbose or speaks(release))
    return sorted(shown, key=lambda release: _STATES.index(_state(release)))


def _state(release: ReleasePlan) -> str:
    plan = release.plan
    deletes = any(crd.action is Action.DELETE for crd in plan.crds)
    unread = any(finding.rule is RELEASE_UNREADABLE for finding in plan.findings)
    return _STATES[[bool(plan.blockers), unread, plan.verdict is Verdict.SAFE or deletes, True].index(True)]


def _tally(plan: ReleasesPlan) -> str:
    counts = Counter(map(_state, plan.releases))
    shares = ", ".join(f"{counts[state]:,} {state}" for state in _STATES if counts[state])
    verdict = "Blocked" if plan.blockers else "Nothing blocks"
    checked = f"Of {counted(len(plan.releases), 'release')}: {shares}." if shares else "No release changes."
    return f"{verdict}. {checked}"


def _place(release: ReleasePlan) -> str:
    return f"{release.file}:{release.line}"


def _with_places(release: ReleasePlan) -> Plan:
    """The title has the release's own place, so only another one is spelled out."""

    def placed(finding: Finding) -> Finding:
        place = f"{finding.file}:{finding.line}"
        apart = place != _place(release) and finding.severity is not Severity.INFO
        return replace(finding, message=f"{place}: {finding.message}") if apart else finding

    return replace(release.plan, findings=tuple(map(placed, release.plan.findings)))
