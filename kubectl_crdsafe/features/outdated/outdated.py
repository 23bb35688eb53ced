"""`outdated`: for each release that ships CRDs, its newest chart, how far is safe, and the route there.

It writes nothing, not even as a dry run. Every verdict is that of a plan, made as the upgrade would make it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from enum import StrEnum
from itertools import count

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.console import Progress, SilentConsole
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.report.causes import is_minor
from kubectl_crdsafe.crds.compare import has_arrived
from kubectl_crdsafe.crds.loose_files import loose_manifests
from kubectl_crdsafe.crds.rules.provenance import DOWNGRADE
from kubectl_crdsafe.errors import (
    CrdsafeError,
    ExitCode,
    HelmError,
    InputError,
    InterruptError,
    UnreachableError,
)
from kubectl_crdsafe.features.outdated.converters import untried_names
from kubectl_crdsafe.features.outdated.deployers import ByDeployer
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed, Inventory
from kubectl_crdsafe.features.outdated.lineage import (
    OtherChartError,
    doubt_about,
    newest_of,
    order,
    require_same_chart,
    require_same_parts,
)
from kubectl_crdsafe.features.outdated.renders import (
    as_applied,
    cannot_have_crds,
    has_no_crds,
    require_likeness,
    whole_render,
)
from kubectl_crdsafe.features.outdated.sources import GIVE_A_SOURCE, Found, Sources
from kubectl_crdsafe.features.outdated.unguarded import Unguarded, why_crdsafe_is_needed
from kubectl_crdsafe.features.outdated.users import Usage, usages
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.kube.managing_tools import flux_helm_release
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases import stale
from kubectl_crdsafe.releases.chart import chart_words
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.client_side import TOO_LARGE
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING
from kubectl_crdsafe.releases.deletions import CRD_RECREATED, HELM_DELETES_CRD
from kubectl_crdsafe.releases.movers import ByHelm
from kubectl_crdsafe.releases.plan import CrdPlan
from kubectl_crdsafe.releases.published import Pulled, after, number_of
from kubectl_crdsafe.releases.replaced import OBJECTS_STRANDED
from kubectl_crdsafe.releases.route import Instruction, Mover, Route, Router
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.shell import in_turn, spell
from kubectl_crdsafe.words import some_of

# Each is a few runs of Helm at a time.
_AT_ONCE = 6
_NEVER_CURRENT = (CRD_RECREATED, HELM_DELETES_CRD, stale.STALE_CRD)
_NEVER_WAIVED = (*_NEVER_CURRENT, OBJECTS_STRANDED, TOO_LARGE, WEBHOOK_MISSING)


class Standing(StrEnum):
    """Of a release. The worst comes first."""

    BLOCKED = "blocked"
    SAFE = "safe"
    UNKNOWN = "unknown"
    CURRENT = "current"


@frozen
class OutdatedRequest:
    # NAME or NAMESPACE/NAME.
    release: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)
    objects: tuple[str, ...] = ()
    plain_http: bool = False


@frozen
class Outlook:
    """What lies ahead of one release."""

    installed: Installed
    standing: Standing
    newest: str = ""
    # The newest version that an upgrade gets to with no flag, which may be the installed one, and how.
    safe_up_to: str = ""
    safe_steps: tuple[Instruction, ...] = ()
    route: Route | None = field(default=None, repr=False)
    # The one command that takes that route, where Helm deploys the release and there are stops.
    follow: str = ""
    # What an upgrade straight to the newest would say.
    findings: tuple[Finding, ...] = ()
    users: tuple[Usage, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    # Why its standing is unknown.
    error: CrdsafeError | None = None
    # What an upgrade straight to the newest relies on crdsafe to do.
    aid: tuple[str, ...] = ()

    @property
    def is_settled(self) -> bool:
        """Current, and with no manifest left at a version that is gone."""
        return self.standing is Standing.CURRENT and not any(usage.is_dropped for usage in self.users)


@frozen
class Outdated:
    heading: Heading
    releases: tuple[Outlook, ...]
    # How many releases ship no CRD.
    others: int = 0
    unchecked: tuple[Unchecked, ...] = ()
    # Whether one release was asked for, and so its steps.
    is_detailed: bool = False

    def exit_code(self, fail_on: Severity) -> int:
        is_due = self.unchecked or not all(each.is_settled for each in self.releases)
        return ExitCode.BLOCKED if is_due and fail_on is Severity.WARN else ExitCode.OK


def for_any_cluster(invocation: Invocation, request: OutdatedRequest) -> Callable[[Invocation], Outdated]:
    """The clusters share the files, the repositories' indexes and the charts that are pulled."""
    files, helm = tuple(loose_manifests(request.objects)), Helm(None)
    helm.on_long_wait = invocation.console.note
    sources = Sources(helm, {**invocation.policy.sources, **request.sources}, plain_http=request.plain_http)
    return lambda aimed: _Lookout(aimed, request, sources, files).outdated()


class _Lookout:
    def __init__(
        self,
        invocation: Invocation,
        request: OutdatedRequest,
        sources: Sources,
        files: Sequence[Document | Unchecked],
    ) -> None:
        self._progress = invocation.console.progress
        self._progress("Reading the releases")
        self._request, self._sources = request, sources
        self._files = tuple(each for each in files if isinstance(each, Document))
        self._unread_files = tuple(each for each in files if isinstance(each, Unchecked))
        namespace, _, name = request.release.rpartition("/")
        wanted = ObjectName(namespace or invocation.namespace, name) if name else None
        self._inventory = Inventory(invocation.cluster, wanted)
        names = {word for each in self._inventory.installed for word in (each.name.name, str(each.name))}
        for given in sorted(request.sources.keys() - names):
            context = invocation.cluster.target.name
            invocation.console.note(f"warning: --source names {given}, and {context} has no such release.")
        # `--fail-on` is about this report. An upgrade that only warns still needs no flag.
        flags = tuple(flag for flag in invocation.policy.flags if flag != "--fail-on=warn")
        policy = replace(
            invocation.policy,
            flags=flags,
            fail_on=Severity.BLOCK if flags != invocation.policy.flags else invocation.policy.fail_on,
        )
        self._invocation = replace(invocation.on(invocation.cluster), console=SilentConsole(), policy=policy)
        # Made now, so that the threads share one.
        self._invocation.helm.scratch  # noqa: B018

    def outdated(self) -> Outdated:
        chosen, done = self._chosen(), count(1)
        due = [each for each in chosen if each.ships_crds is not False]

        def look(installed: Installed) -> Outlook | None:
            try:
                return self._outlook(installed)
            except (InterruptError, UnreachableError):
                raise
            except CrdsafeError as error:
                return Outlook(installed, Standing.UNKNOWN, error=error)
            finally:
                self._progress(Progress("Planning the upgrades", next(done), len(due)))

        self._progress(Progress("Planning the upgrades", 0, len(due)))
        found = list(filter(None, concurrently(look, due, _AT_ONCE)))
        found.sort(key=lambda each: (list(Standing).index(each.standing), each.installed.name))
        heading, unchecked = self._invocation.heading(), tuple(self._inventory.unchecked)
        unchecked += self._unread_files if found else ()
        return Outdated(
            heading, tuple(found), len(chosen) - len(found), unchecked, bool(self._request.release)
        )

    def _chosen(self) -> list[Installed]:
        wanted, installed = self._request.release, self._inventory.installed
        if not wanted:
            return installed

        def is_named(each: Installed) -> bool:
            names = each.name, each.record.stored_as if each.record else each.name
            return any(wanted in (name.name, str(name)) for name in names)

        if not (chosen := list(filter(is_named, installed))):
            unread = "".join(f"\n{gap.reason}" for gap in self._inventory.unchecked[:1])
            raise InputError(f"there is no release {wanted}{unread}", "Leave out --release to see them all.")
        # A name alone may be that of a release in any namespace, unless the present one has it.
        return [each for each in chosen if each.name.namespace == self._invocation.namespace] or chosen

    def _outlook(self, installed: Installed) -> Outlook | None:
        """None for a release that proves to ship no CRD."""
        invocation, found = self._invocation, self._sources.find(installed)
        baseline, declared = None, installed.version
        if installed.ships_crds is None or not installed.record:
            if chart := found.published.matching(declared):
                require_same_parts(installed, found, chart)
                if cannot_have_crds(installed, chart):
                    return None
                baseline = whole_render(invocation, installed, chart)
                if has_no_crds(installed, baseline):
                    return None
            if installed.doubt:
                raise InputError(installed.doubt, installed.where_to_look)
            if chart and baseline and not installed.record:
                require_likeness(invocation.cluster, installed, chart, baseline)
            elif not installed.record:
                raise InputError(f"version {declared} of its chart is not published", "Check its source.")
            installed = replace(installed, version=chart.version if chart else declared)
        newest = newest_of(found, declared)
        mover: Mover
        if installed.deployer is Deployer.HELM and installed.record:
            mover = ByHelm.of(invocation, installed.record.stored_as, ChartRequest(newest.request.reference))
        else:
            applied = as_applied(installed, baseline) if baseline and not installed.record else None
            mover = ByDeployer(invocation, installed, applied)
        try:
            unrecorded = self._unrecorded(installed, found, newest, baseline)
            unguarded = Unguarded(invocation, installed, mover, unrecorded)
            router = Router(unguarded, found.published, self._request.objects)
            plan = router.plan(invocation, newest)
            require_same_chart(invocation, installed, found, newest, plan.survey.source)
            return self._judged(installed, found, newest, router, plan)
        except (InterruptError, UnreachableError):
            raise
        except CrdsafeError as error:
            known = "" if isinstance(error, OtherChartError) else newest.version
            return Outlook(installed, Standing.UNKNOWN, known, error=error)

    def _unrecorded(
        self, installed: Installed, found: Found, newest: Pulled, whole: Source | None
    ) -> frozenset[str]:
        """`whole` is the render of the installed chart, if that has been needed already."""
        is_behind = order(newest.version) != order(installed.version)
        if is_behind and installed.takes_crds_folder and installed.record and installed.record.subcharts:
            with suppress(HelmError, InputError):
                if chart := found.published.matching(installed.version):
                    crds = (whole or whole_render(self._invocation, installed, chart)).crds
                    return frozenset(crd.name for crd in crds if crd.placement is Placement.CRDS_FOLDER)
        return frozenset()

    def _judged(
        self, installed: Installed, found: Found, newest: Pulled, router: Router, plan: CrdPlan
    ) -> Outlook:
        is_newest = order(newest.version) == order(installed.version)
        record = installed.record
        has_failed = is_newest or order(installed.failed_at) == order(newest.version)
        if installed.mishap and record and (has_failed or not record.is_deployed):
            name = record.stored_as
            history = self._invocation.suggest("helm", "history", name.name, "-n", name.namespace)
            raise InputError(installed.mishap, f"See why with: {history}")
        doubt = doubt_about(newest, [crd.name for crd in plan.survey.source.crds], self._sources, found)
        if is_newest:
            behind = tuple(self._stale(installed, newest, plan))
            if not (behind or any(each.rule in _NEVER_CURRENT for each in plan.blockers)):
                if installed.mishap:
                    raise InputError(installed.mishap, installed.where_to_look)
                if doubt:
                    raise InputError(doubt, GIVE_A_SOURCE)
                _require_no_setback(plan)
                users = self._users(plan)
                return Outlook(installed, Standing.CURRENT, newest.version, installed.version, users=users)
            plan = replace(plan, findings=(*plan.findings, *behind))
        blocks = [each for each in plan.blockers if not each.explains_others]
        if blocks and all(each.for_lack_of_evidence and not each.run_first for each in blocks):
            reasons = [gap.reason for gap in plan.unchecked if gap.crd == blocks[0].crd]
            problem = ": ".join((f"the objects of {blocks[0].crd} could not be checked", *reasons[:1]))
            raise InputError(problem, blocks[0].remedy)
        ahead = self._ahead(installed, found, newest, router, plan)
        gaps = [Unchecked("", f"whether {newest.version} is the newest, as {doubt}")] if doubt else []
        return replace(ahead, unchecked=(*ahead.unchecked, *gaps))

    def _stale(self, installed: Installed, chart: Pulled, plan: CrdPlan) -> Iterator[Finding]:
        """The CRDs that the installed version has not brought about, since Helm never upgrades `crds/`."""
        due = {
            each.name: each.live
            for each in (assessment.comparison for assessment in plan.survey.assessments)
            if each.writes and not any(found.rule is DOWNGRADE for found in each.findings)
            if not (each.live and has_arrived(each.desired, each.live))
        }
        if due and installed.stored and installed.record:
            # As for `status`, the release's history may show that the cluster's copy is the later one.
            here, archive = self._invocation, [chart.request.reference]
            copies = stale.ShippedCrds(here.cluster, here.helm, [installed.stored], archive, due.__contains__)
            for each in copies.beside(list(filter(None, due.values()))):
                if each.standing in (stale.Standing.NEWER, stale.Standing.CURRENT):
                    del due[each.copy.name]
        remedy = ""
        if record := installed.record:
            words = "--release", record.stored_as.name, "-n", record.stored_as.namespace
            remedy = f"See what it takes to bring it up: {self._invocation.command('diff', *words)}\n"
        for name, live in due.items():
            state = "the cluster's copy is not that of" if live else "the cluster lacks this CRD of"
            yield Finding(stale.STALE_CRD, Severity.WARN, name, f"{state} the installed chart", remedy)

    def _safest(
        self, installed: Installed, newest: Pulled, router: Router
    ) -> tuple[Pulled | None, list[Unchecked]]:
        """The newest version before a blocked one that needs no flag. If a pull fails, the best so far."""
        passed: list[Pulled] = []

        def needs_no_flag(chart: Pulled) -> bool:
            plan = router.plan(self._invocation, chart)
            if is_clear := not (plan.blockers or why_crdsafe_is_needed(installed, plan)):
                passed.append(chart)
            return is_clear

        # A pre-release comes before the release of its own number.
        number = number_of(installed.version)
        low = number if "-" in installed.version.partition("+")[0] else after(number)
        try:
            return router.newest_that(needs_no_flag, low, newest.number), []
        except HelmError as error:
            gap = Unchecked("", f"whether a later version needs no flag: {error.problem}")
            return max(passed, key=lambda chart: chart.number, default=None), [gap]

    def _ahead(
        self, installed: Installed, found: Found, newest: Pulled, router: Router, plan: CrdPlan
    ) -> Outlook:
        here = self._invocation
        route = _without_blind_waivers(installed, router.route(here, installed.version, newest))
        aid = tuple(why_crdsafe_is_needed(installed, plan))
        is_safe = not (plan.blockers or aid)
        safe, gaps = (newest, []) if is_safe else self._safest(installed, newest, router)
        gaps += [Unchecked("", f"why {installed.mishap}")] if installed.mishap else []
        gaps += dict.fromkeys(gap for leg in route.legs for gap in leg.way.unchecked)
        is_helms = installed.deployer is Deployer.HELM
        if owner := is_helms and installed.stored and flux_helm_release(installed.stored.documents):
            gaps.append(Unchecked("", f"HelmRelease {owner}, which deployed it and is not on this cluster"))
        safe_steps = router.route(here, installed.version, safe).instructions if safe and not is_safe else ()
        follow = self._following(installed, route)
        if not self._sources.is_known_to_helm(found, installed.chart, newest.version):
            update = Instruction(spell("helm", "repo", "update", found.repository))
            route = replace(route, instructions=(update, *route.instructions))
            safe_steps = safe_steps and (update, *safe_steps)
            follow = follow and in_turn(update.command, follow)
        return Outlook(
            installed,
            Standing.SAFE if is_safe else Standing.BLOCKED,
            newest.version,
            safe.version if safe else installed.version,
            safe_steps,
            route,
            follow,
            tuple(_with_route(each, route) for each in plan.findings if each.blocks or not is_minor(each)),
            self._users(plan),
            (*plan.unchecked, *gaps),
            aid=aid,
        )

    def _users(self, plan: CrdPlan) -> tuple[Usage, ...]:
        return tuple(usages(self._invocation.cluster, plan.survey, self._inventory.manifests, self._files))

    def _following(self, installed: Installed, route: Route) -> str:
        if not (installed.deployer is Deployer.HELM and installed.record and len(route.legs) > 1):
            return ""
        name, chart = installed.record.stored_as, chart_words(route.legs[-1].plan.survey.source)
        words = "upgrade", name.name, *chart, "-n", name.namespace, *self._invocation.policy.flags
        return self._invocation.suggest("helm", "crdsafe", *words, "--follow-route")


def _require_no_setback(plan: CrdPlan) -> None:
    """A CRD may have gone ahead of the newest chart, whose next deploy then takes it back."""
    ahead = {found.crd for found in plan.findings if found.rule is DOWNGRADE}
    if hurt := sorted({found.crd for found in plan.blockers if found.object_count} & ahead):
        raise InputError(
            f"its next deploy would put an older CRD over {some_of(hurt)}, and hurt the objects",
            "Have the release leave that CRD out, or say where a newer chart is with: --source RELEASE=CHART",
        )


def _with_route(finding: Finding, route: Route) -> Finding:
    if not finding.explains_others:
        return finding
    return replace(finding, remedy=f"Take this route:\n{route.text}" if route.goes_through else route.why_not)


def _without_blind_waivers(installed: Installed, route: Route) -> Route:
    """It ends where a waiver would accept what nobody has seen, or leave every object lost or unserved.

    It also ends where no step would carry the waiver, so that a deployer would do the harm unasked.
    """
    for position, leg in enumerate(route.legs):
        untried = () if installed.deployer is Deployer.HELM else untried_names(installed, leg.plan)
        blind = [each for each in leg.way.accepted if each.for_lack_of_evidence or each.rule in _NEVER_WAIVED]
        unasked = [
            replace(
                each,
                remedy=f"Correct the objects first, or for a route that accepts this, add: {each.waiver}",
            )
            for each in leg.way.accepted
            if each.crd in untried
        ]
        if obstacles := tuple(blind or unasked):
            last = replace(leg, way=replace(leg.way, obstacles=obstacles))
            return replace(route, legs=(*route.legs[:position], last))
    return route
