"""What the gate found in several releases, as one report in text, JSON or Markdown.

Each release that has something to say is shown, the worst first, and then one verdict for all.
"""

from collections import Counter
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.plan import Action, Heading, Outcome, Plan, Verdict
from kubectl_crdsafe.core.report import markdown
from kubectl_crdsafe.core.report.data import outcome_data, waiver_lines
from kubectl_crdsafe.core.report.markdown import PAGE_LIMIT, Block, Page, code, table
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.core.report.text import MAX_FINDINGS, heading_text, limited, paragraphs, plan_text
from kubectl_crdsafe.features.gitops.gaps import CHANGE_UNACCOUNTED, RELEASE_UNREADABLE
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.words import counted

_BLOCKED, _UNREAD, _SAFE, _UNCHANGED = "blocked", "not fully checked", "safe", "with no CRD to change"
_WORST_FIRST = _BLOCKED, _UNREAD, _SAFE, _UNCHANGED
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


@frozen
class FileCounts:
    changed: int
    # Those among them that alter what a release deploys, or that block by themselves.
    judged: int


@dataclass(frozen=True)
class ReleasesPlan(Plan):
    """Its own CRDs and findings are those of all its releases."""

    releases: tuple[ReleasePlan, ...] = ()
    # Of a checkout that is compared with another.
    files: FileCounts | None = None
    # Where the objects were from: "cluster", "checkout", or "checkout and --objects".
    evidence: str = "cluster"


def releases_data(plan: ReleasesPlan) -> Json:
    releases = [
        {
            **{key: getattr(release, key) for key in ("kind", "name", "deployer", "file", "line")},
            "verdict": release.plan.verdict,
            "report": outcome_data(Outcome(release.plan)),
        }
        for release in plan.releases
    ]
    files = {"files": vars(plan.files)} if plan.files else {}
    return outcome_data(Outcome(plan)) | {"releases": releases, "evidence": plan.evidence} | files


def releases_text(plan: ReleasesPlan, style: Style) -> str:
    title = f"{heading_text(plan.heading)}  plan {plan.digest}".lstrip()
    sections = [plan_text(_about_all(plan), style, title=title)]
    for release in _shown(plan, style):
        versions = heading_text(Heading(before=release.plan.heading.before, after=release.plan.heading.after))
        title = "  ".join(filter(None, (f"{release.kind} {release.name}", versions, _place(release))))
        sections.append(plan_text(_with_places(release), style, title=title))
    if waivers := waiver_lines(plan, verbose=style.verbose):
        sections.append(paragraphs([["Waivers:", *limited(waivers, MAX_FINDINGS, style)]]))
    sections += (f"{line}\n" for line in _account(plan))
    return "".join(sections) + style.paint(_tally(plan), "red" if plan.blockers else "green") + "\n"


def releases_page(plan: ReleasesPlan, style: Style) -> Page:
    shown = _shown(plan, style)
    rows = ((code(f"{r.kind} {r.name}"), code(_place(r)), _state(r)) for r in shown)
    summary = table(("Release", "Where", "Verdict"), rows)
    room = PAGE_LIMIT - len(summary.render(PAGE_LIMIT // 2).encode()) - _SMALLEST_PAGE
    share = max(room // max(len(shown), 1), _SMALLEST_PAGE)
    pages = []
    for release in shown:
        own = _with_places(release)
        # Without the first block, which would give the cluster and a digest again.
        blocks = markdown.outcome_page(Outcome(own), style).blocks[1:]
        versions = " → ".join(map(code, filter(None, (own.heading.before, own.heading.after))))
        words = code(f"{release.kind} {release.name}"), versions, "in", code(_place(release))
        pages.append(Page(" ".join(filter(None, words)), blocks).render(share, "#### "))
    opening = [
        markdown.heading_block(plan.heading, plan.digest),
        markdown.paragraph(" ".join(_account(plan))),
        *markdown.finding_blocks(_about_all(plan), style),
        markdown.unchecked_block(_about_all(plan).unchecked),
    ]
    return Page(_tally(plan), [*opening, summary, Block(pages), markdown.waivers_block(plan, style)])


def _about_all(plan: ReleasesPlan) -> Plan:
    """What belongs to no release."""
    theirs = {gap for release in plan.releases for gap in release.plan.unchecked}
    findings = tuple(finding for finding in plan.findings if not finding.file)
    return Plan(plan.heading, (), findings, tuple(gap for gap in plan.unchecked if gap not in theirs))


def _account(plan: ReleasesPlan) -> list[str]:
    if not (plan.files and (passed := plan.files.changed - plan.files.judged)):
        return []
    return [
        f"Of {counted(plan.files.changed, 'changed file')}, {passed:,} made no difference to any release."
    ]


def _shown(plan: ReleasesPlan, style: Style) -> list[ReleasePlan]:
    def speaks(own: Plan) -> bool:
        is_bump = own.heading.before and own.heading.before != own.heading.after
        return bool(is_bump or own.verdict is not Verdict.UNCHANGED or own.findings or own.unchecked)

    shown = (release for release in plan.releases if style.verbose or speaks(release.plan))
    return sorted(shown, key=lambda release: _WORST_FIRST.index(_state(release)))


def _state(release: ReleasePlan) -> str:
    plan = release.plan
    if plan.blockers:
        return _BLOCKED
    if any(finding.rule in (RELEASE_UNREADABLE, CHANGE_UNACCOUNTED) for finding in plan.findings):
        return _UNREAD
    deletes = any(crd.action is Action.DELETE for crd in plan.crds)
    return _SAFE if plan.verdict is Verdict.SAFE or deletes else _UNCHANGED


def _tally(plan: ReleasesPlan) -> str:
    counts = Counter(map(_state, plan.releases))
    shares = ", ".join(f"{counts[state]:,} {state}" for state in _WORST_FIRST if counts[state])
    verdict = "Blocked" if plan.blockers else "Nothing blocks"
    checked = f"Of {counted(len(plan.releases), 'release')}: {shares}." if shares else "No release changes."
    is_tried = plan.evidence != "cluster" and any(crd.action is Action.UPDATE for crd in plan.crds)
    return f"{verdict}. {checked}" + (
        f" Only the objects in the {plan.evidence} were checked." if is_tried else ""
    )


def _place(release: ReleasePlan) -> str:
    return f"{release.file}:{release.line}"


def _with_places(release: ReleasePlan) -> Plan:
    """The title has the release's own place, so only another one is spelled out."""

    def placed(finding: Finding) -> Finding:
        place = f"{finding.file}:{finding.line}"
        apart = place != _place(release) and finding.severity is not Severity.INFO
        return replace(finding, message=f"{place}: {finding.message}") if apart else finding

    return replace(release.plan, findings=tuple(map(placed, release.plan.findings)))
