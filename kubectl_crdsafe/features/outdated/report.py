"""`outdated` as text, JSON or Markdown: a row for each release that is behind, and on request its steps."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.fleet import ClusterReport
from kubectl_crdsafe.core.report import markdown
from kubectl_crdsafe.core.report.causes import cause_lines
from kubectl_crdsafe.core.report.data import API_VERSION, finding_data
from kubectl_crdsafe.core.report.markdown import Page, code, prose
from kubectl_crdsafe.core.report.style import Cell, Style, aligned, printable
from kubectl_crdsafe.core.report.text import heading_text, limited, paragraphs, unchecked_lines
from kubectl_crdsafe.errors import CrdsafeError, HelmRefusalError
from kubectl_crdsafe.features.outdated.outdated import Outdated, Outlook, Standing
from kubectl_crdsafe.features.outdated.users import Usage
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.replaced import CRD_DROPPED
from kubectl_crdsafe.releases.stale import STALE_CRD
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.words import counted, numbered, some_of

_COLUMNS = ("RELEASE", "INSTALLED", "NEWEST", "SAFE UP TO", "TO REACH THE NEWEST")
_COLOURS = {Standing.BLOCKED: "yellow", Standing.SAFE: "green"}
_MOST_ROWS = 14
_MOST_DETAILS = 10
_LONGEST_PATH = 30


def outdated_report(outdated: Outdated) -> ClusterReport:
    return ClusterReport(
        _verdict(outdated),
        _summary(outdated),
        lambda style: outdated_text(outdated, style) + "\n",
        lambda: outdated_data(outdated),
        lambda style: outdated_page(outdated, style),
        quiet=not outdated.unchecked and all(each.is_settled for each in outdated.releases),
    )


def _verdict(outdated: Outdated) -> str:
    standings = {each.standing for each in outdated.releases}
    if Standing.BLOCKED in standings:
        return Standing.BLOCKED
    if outdated.unchecked or Standing.UNKNOWN in standings:
        return "incomplete"
    return Standing.SAFE if Standing.SAFE in standings else Standing.CURRENT


def _summary(outdated: Outdated) -> str:
    counts = Counter(each.standing for each in outdated.releases)
    parts = [
        counts[Standing.BLOCKED] and f"{counts[Standing.BLOCKED]:,} blocked",
        counts[Standing.SAFE] and f"{counts[Standing.SAFE]:,} safe to upgrade",
        counts[Standing.UNKNOWN] and f"{counts[Standing.UNKNOWN]:,} not checked",
        counts[Standing.CURRENT] and f"{counts[Standing.CURRENT]:,} current",
    ]
    known = ", ".join(str(part) for part in parts if part)
    return f"{counted(len(outdated.releases), 'release')} with CRDs" + (f": {known}." if known else ".")


def _behind(outdated: Outdated) -> list[Outlook]:
    return [each for each in outdated.releases if each.route]


def _cells(outlook: Outlook) -> tuple[str, ...]:
    installed = outlook.installed
    is_stuck = outlook.standing is Standing.BLOCKED and not outlook.safe_steps
    safe = "-" if is_stuck else outlook.safe_up_to
    return str(installed.name), installed.version, outlook.newest, safe, _what_it_takes(outlook)


def _what_it_takes(outlook: Outlook) -> str:
    assert outlook.route
    legs = outlook.route.legs
    last = legs[-1].way
    harms = [*last.obstacles, *(found for leg in legs for found in leg.way.accepted)]
    offers = {flag for leg in legs for flag in leg.way.offers}
    # What a rewrite would carry over is at stake until that is given.
    harms = harms or [found for found in outlook.findings if found.rewrite and found.go_on_with in offers]
    errands = [errand for leg in legs for errand in leg.way.first]
    stale = sum(found.rule is STALE_CRD for found in outlook.findings)
    state = counted(stale, "stale CRD") if stale else "", outlook.installed.mishap
    parts = [
        "no way was found" if not outlook.route.goes_through else "",
        counted(len(legs), "stop") if len(legs) > 1 else "",
        _deleted(outlook.findings),
        _harm(harms),
        _leaving(outlook.users, with_writers=not harms),
    ]
    if outlook.standing is Standing.SAFE:
        return "; ".join(filter(None, (*state, "nothing blocks", *parts, _gaps(outlook))))
    needs = [*sorted({flag.split()[0] for flag in offers}), *(["a step first"] if errands else [])]
    if outlook.aid and len(legs) == 1 and not harms:
        parts.append(f"only crdsafe can {some_of(outlook.aid)}")
    takes = "; ".join(filter(None, parts)) or f"it takes {' and '.join(needs)}"
    return "; ".join(filter(None, (*state, takes)))


def _deleted(findings: Sequence[Finding]) -> str:
    names = {
        found.crd for found in findings if found.blocks and found.rule in (HELM_DELETES_CRD, CRD_DROPPED)
    }
    return f"{counted(len(names), 'CRD')} with objects would be deleted" if names else ""


def _gaps(outlook: Outlook) -> str:
    return (
        f"{counted(len({gap.reason for gap in outlook.unchecked}), 'thing')} not checked"
        if outlook.unchecked
        else ""
    )


def _harm(findings: Sequence[Finding]) -> str:
    if not (causes := list({(found.rule.id, found.crd, found.path): found for found in findings}.values())):
        return ""
    first = max(causes, key=lambda found: found.object_count)
    effects, objects = {found.effect for found in first.objects}, counted(first.object_count, "object")
    path = first.path if len(first.path) <= _LONGEST_PATH else f"..{first.path[first.path.rfind('.') :]}"
    if first.path and effects & {Effect.LOSES_DATA, Effect.INVALID}:
        text = f"{objects} would {'be invalid at' if Effect.INVALID in effects else 'lose'} {path}"
    else:
        text = " in ".join(filter(None, (first.rule.id, first.crd)))
    return text + (f" (and {len(causes) - 1:,} more)" if len(causes) > 1 else "")


def _leaving(users: Sequence[Usage], *, with_writers: bool) -> str:
    dropped = [usage for usage in users if usage.is_dropped]
    files = sum(len(usage.files) for usage in dropped)
    releases = {name for usage in dropped for name in usage.releases}
    writers = () if files or not with_writers else {name for usage in dropped for name in usage.writers or ()}
    numbers = (files, "manifest"), (len(releases), "release"), (len(writers), "writer")
    who = " and ".join(counted(number, noun) for number, noun in numbers if number)
    places = dict.fromkeys(usage.api_version.split("/")[0 if usage.is_whole_kind else 1] for usage in dropped)
    return who and f"{who} must leave {some_of(list(places), limit=2)}"


def _unchecked(outdated: Outdated) -> list[Unchecked]:
    failed = ((str(each.installed.name), each.error) for each in outdated.releases if each.error)
    named = (
        Unchecked(name, f"{error.problem.rstrip('.')}. {_next_step(error)}".strip()) for name, error in failed
    )
    return [*named, *outdated.unchecked]


def _next_step(error: CrdsafeError) -> str:
    """Helm's own words need no advice beside them."""
    is_usual = isinstance(error, HelmRefusalError) and error.next_step.startswith(error.advice)
    return "" if is_usual else error.next_step


def outdated_text(outdated: Outdated, style: Style) -> str:
    behind = _behind(outdated)
    shown = behind if style.verbose else behind[:_MOST_ROWS]

    def row(outlook: Outlook) -> tuple[Cell, ...]:
        *plain, last = _cells(outlook)
        return *plain, (last, _COLOURS[outlook.standing])

    table = aligned(map(row, shown), style, titles=_COLUMNS) if shown else []
    if hidden := len(behind) - len(shown):
        table.append(style.paint(f"and {hidden:,} more (-v lists them)", "dim"))
    is_detailed = outdated.is_detailed or style.verbose
    details = [block for each in behind for block in _details(each, style)] if is_detailed else []
    details += _stragglers(outdated, style, is_detailed=is_detailed)
    heading = [style.paint(heading_text(outdated.heading), "bold")]
    hint = " For the commands, add: --release NAME" if behind and not is_detailed else ""
    blocks = [heading, table, *details, unchecked_lines(_unchecked(outdated), style)]
    return paragraphs(blocks) + "".join(f"{line}\n" for line in [f"{_rest(outdated)}{hint}".strip()] if line)


def _rest(outdated: Outdated) -> str:
    rest = outdated.others + sum(each.standing is Standing.CURRENT for each in outdated.releases)
    if not (rest or outdated.releases):
        return "No release was found."
    other = "other release" if rest < outdated.others + len(outdated.releases) else "release"
    verbs = "is current, or ships" if rest == 1 else "are current, or ship"
    return f"{counted(rest, other)} {verbs} no CRD." if rest else ""


def _details(outlook: Outlook, style: Style) -> Iterator[list[str]]:
    name = outlook.installed.name
    if blocks := cause_lines(found for found in outlook.findings if found.blocks):
        title = style.paint(f"{name}: what blocks an upgrade straight to {outlook.newest}", "bold")
        yield [title, *limited(blocks, _MOST_DETAILS, style)]
    elif warnings := cause_lines(found for found in outlook.findings if found.severity is Severity.WARN):
        title = style.paint(f"{name}: what an upgrade to {outlook.newest} warns of", "bold")
        yield [title, *limited(warnings, _MOST_DETAILS, style)]
    if outlook.users:
        yield _users(outlook, style)
    for title, text in _ways(outlook):
        yield [
            style.paint(f"{name}: {title}", "bold"),
            *(f"    {printable(line)}" for line in text.splitlines()),
        ]
    yield unchecked_lines(outlook.unchecked, style)


def _stragglers(outdated: Outdated, style: Style, *, is_detailed: bool) -> list[list[str]]:
    """Who has not followed a release that is current."""
    current = (each for each in outdated.releases if each.users and not each.route)
    return [_users(each, style) for each in current if is_detailed or not each.is_settled]


def _users(outlook: Outlook, style: Style) -> list[str]:
    title = f"{outlook.installed.name}: who uses what {outlook.newest} gives up"
    lines = [line for usage in outlook.users for line in _usage_lines(usage)]
    return [style.paint(title, "bold"), *limited(lines, 2 * _MOST_DETAILS, style)]


def _usage_lines(usage: Usage) -> Iterator[str]:
    subject = (
        f"{usage.crd} {usage.api_version.split('/')[1]} is {'dropped' if usage.is_dropped else 'deprecated'}"
    )
    writers = [
        f"{name} ({counted(count, 'object')})" for name, count in sorted((usage.writers or {}).items())
    ]
    who = [
        f"in release {some_of(usage.releases, limit=10)}" if usage.releases else "",
        f"last written by {some_of(writers, limit=10)}" if writers else "",
        "its writers could not be read" if usage.writers is None else "",
    ]
    yield ": ".join(filter(None, (subject, "; ".join(filter(None, who)))))
    yield from (f"  {document.file or 'stdin'}:{document.line}" for document in usage.files)


def _ways(outlook: Outlook) -> Iterator[tuple[str, str]]:
    route = outlook.route
    assert route
    if outlook.safe_steps:
        yield (
            f"to reach {outlook.safe_up_to}, which needs no flag",
            numbered(list(map(str, outlook.safe_steps))),
        )
    if route.goes_through:
        yield f"to reach {outlook.newest}", route.text + (outlook.follow and f"Or in one: {outlook.follow}\n")
    else:
        cures = dict.fromkeys(
            found.remedy for found in outlook.findings if found.rule is STALE_CRD and not found.blocks
        )
        yield f"no way to {outlook.newest} was found", "\n".join((route.why_not, *cures))


def outdated_page(outdated: Outdated, style: Style) -> Page:
    behind = _behind(outdated)
    rows = ((*map(code, cells), prose(last)) for *cells, last in map(_cells, behind))
    text = "".join(paragraphs(_details(each, Style(verbose=style.verbose))) for each in behind)
    text += paragraphs(_stragglers(outdated, Style(verbose=style.verbose), is_detailed=True))
    blocks = [
        markdown.heading_block(outdated.heading),
        markdown.table([title.capitalize() for title in _COLUMNS], rows),
        markdown.bullets(
            f"Not checked: {prose(': '.join(filter(None, (g.crd, g.reason))))}" for g in _unchecked(outdated)
        ),
        markdown.paragraph(_rest(outdated)),
        markdown.preformatted(text, "What stands between, and the commands"),
    ]
    return Page(_summary(outdated), blocks)


def outdated_data(outdated: Outdated) -> Json:
    return {
        "apiVersion": API_VERSION,
        "verdict": _verdict(outdated),
        "context": outdated.heading.context,
        "kubernetes": outdated.heading.kubernetes,
        "releases": list(map(_release_data, outdated.releases)),
        "withoutCrds": outdated.others,
        "unchecked": [vars(gap) for gap in _unchecked(outdated)],
    }


def _release_data(outlook: Outlook) -> Json:
    installed, route = outlook.installed, outlook.route
    steps = route.instructions if route and route.goes_through else ()
    return {
        "name": str(installed.name),
        "chart": installed.chart,
        "deployer": installed.deployer,
        "installed": installed.version,
        "newest": outlook.newest or None,
        "safeUpTo": outlook.safe_up_to or None,
        "verdict": outlook.standing,
        "stops": [leg.chart.version for leg in route.legs] if route and steps else [],
        "commands": [step.command for step in steps if step.command],
        "steps": [{"advice": step.advice, "command": step.command} for step in steps],
        "findings": list(map(finding_data, outlook.findings)),
        "users": list(map(_usage_data, outlook.users)),
        "unchecked": [vars(gap) for gap in outlook.unchecked],
        "error": outlook.error and {"message": outlook.error.problem, "remedy": _next_step(outlook.error)},
    }


def _usage_data(usage: Usage) -> Json:
    return {
        "crd": usage.crd,
        "apiVersion": usage.api_version,
        "dropped": usage.is_dropped,
        "releases": list(map(str, usage.releases)),
        "writers": usage.writers,
        "files": [{"file": document.file, "line": document.line} for document in usage.files],
    }
