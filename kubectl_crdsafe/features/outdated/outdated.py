"""`outdated`: for each release that ships CRDs, its newest chart, how far is safe, and the route there.

It writes nothing, not even as a dry run. Every verdict is that of a plan, made as the upgrade would make it.
"""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.console import Progress, SilentConsole
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.report.causes import is_minor
from kubectl_crdsafe.crds.manifests import read_manifests
from kubectl_crdsafe.errors import CrdsafeError, ExitCode, InputError, InterruptError, UnreachableError
from kubectl_crdsafe.features.outdated.deployers import ByDeployer, rendered
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed, Inventory
from kubectl_crdsafe.features.outdated.sources import Found, Sources
from kubectl_crdsafe.features.outdated.users import Usage, usages
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.releases.chart import chart_words
from kubectl_crdsafe.releases.movers import ByHelm
from kubectl_crdsafe.releases.published import Pulled, after, number_of
from kubectl_crdsafe.releases.route import Instruction, Mover, Route, Router
from kubectl_crdsafe.releases.source import ChartRequest

# Each is a few runs of Helm at a time.
_AT_ONCE = 6


class Standing(StrEnum):
    """Of a release. The worst comes first."""

    BLOCKED = "blocked"
    SAFE = "safe"
    UNKNOWN = "unknown"
    CURRENT = "current"


@dataclass(frozen=True)
class OutdatedRequest:
    # NAME or NAMESPACE/NAME.
    release: str = ""
    sources: Mapping[str, str] = field(default_factory=dict)
    objects: tuple[str, ...] = ()
    plain_http: bool = False


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Outdated:
    heading: Heading
    releases: tuple[Outlook, ...]
    # How many releases ship no CRD.
    others: int = 0
    unchecked: tuple[Unchecked, ...] = ()
    # Whether one release was asked for, and so its steps.
    is_detailed: bool = False

    def exit_code(self, fail_on: Severity) -> int:
        is_due = self.unchecked or any(each.standing is not Standing.CURRENT for each in self.releases)
        return ExitCode.BLOCKED if is_due and fail_on is Severity.WARN else ExitCode.OK


def for_any_cluster(invocation: Invocation, request: OutdatedRequest) -> Callable[[Invocation], Outdated]:
    """The clusters share the files, the repositories' indexes and the charts that are pulled."""
    files = tuple(read_manifests(request.objects)) if request.objects else ()
    sources = Sources(
        Helm(None), {**invocation.policy.sources, **request.sources}, plain_http=request.plain_http
    )
    return lambda aimed: _Lookout(aimed, request, sources, files).outdated()


class _Lookout:
    def __init__(
        self, invocation: Invocation, request: OutdatedRequest, sources: Sources, files: tuple[Document, ...]
    ) -> None:
        self._progress = invocation.console.progress
        self._progress("Reading the releases")
        self._request, self._sources, self._files = request, sources, files
        self._inventory = Inventory(invocation.cluster)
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
        baseline = None
        if installed.ships_crds is None or not installed.record:
            if chart := found.published.matching(installed.version):
                installed = replace(installed, version=chart.version)
                baseline = rendered(invocation, installed, chart)
            elif not installed.record:
                raise InputError(
                    f"version {installed.version} of its chart is not published", "Check its source."
                )
            if baseline and not baseline.crds and not installed.missing_values:
                if not installed.ships_crds:
                    return None
                raise InputError("it deploys CRDs that its chart does not render here", "Check its source.")
        newest = _newest(found, installed)
        if newest.number == number_of(installed.version) and ("-" in newest.version) >= (
            "-" in installed.version
        ):
            return Outlook(installed, Standing.CURRENT, newest.version, installed.version)
        mover: Mover
        if installed.deployer is Deployer.HELM and installed.record:
            mover = ByHelm.of(invocation, installed.record.stored_as, ChartRequest(newest.request.reference))
        else:
            mover = ByDeployer(invocation, installed, None if installed.record else baseline)
        try:
            return self._ahead(
                installed, found, newest, Router(mover, found.published, self._request.objects)
            )
        except (InterruptError, UnreachableError):
            raise
        except CrdsafeError as error:
            return Outlook(installed, Standing.UNKNOWN, newest.version, error=error)

    def _ahead(self, installed: Installed, found: Found, newest: Pulled, router: Router) -> Outlook:
        here = self._invocation
        plan, route = router.plan(here, newest), router.route(here, installed.version, newest)
        safe: Pulled | None = newest
        if plan.blockers:
            low = after(number_of(installed.version))
            safe = router.newest_that(lambda chart: not router.plan(here, chart).blockers, low, newest.number)
        safe_steps = (
            router.route(here, installed.version, safe).instructions if safe and plan.blockers else ()
        )
        if not self._sources.is_known_to_helm(found, installed.chart, newest.version):
            update = Instruction(f"helm repo update {shlex.quote(found.repository)}")
            route = replace(route, instructions=(update, *route.instructions))
            safe_steps = safe_steps and (update, *safe_steps)
        return Outlook(
            installed,
            Standing.BLOCKED if plan.blockers else Standing.SAFE,
            newest.version,
            safe.version if safe else installed.version,
            safe_steps,
            route,
            self._following(installed, route),
            tuple(_with_route(each, route) for each in plan.findings if each.blocks or not is_minor(each)),
            tuple(usages(here.cluster, plan.survey, self._inventory.manifests, self._files)),
            plan.unchecked,
        )

    def _following(self, installed: Installed, route: Route) -> str:
        if not (installed.deployer is Deployer.HELM and installed.record and len(route.legs) > 1):
            return ""
        name, chart = installed.record.stored_as, chart_words(route.legs[-1].plan.survey.source)
        words = "upgrade", name.name, *chart, "-n", name.namespace, *self._invocation.policy.flags
        return self._invocation.suggest("helm", "crdsafe", *words, "--follow-route")


def _with_route(finding: Finding, route: Route) -> Finding:
    if not finding.explains_others:
        return finding
    return replace(finding, remedy=f"Take this route:\n{route.text}" if route.goes_through else route.why_not)


def _newest(found: Found, installed: Installed) -> Pulled:
    """A pre-release counts only where one is installed and no release has followed it."""
    for constraint in "", f">={installed.version}":
        if (chart := found.published.matching(constraint)) and chart.number >= number_of(installed.version):
            return chart
    raise InputError(
        "its source has no chart as new as the installed one",
        "Say where that is with: --source RELEASE=CHART",
    )
