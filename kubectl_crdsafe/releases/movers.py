"""The two commands that take a cluster along a route: `helm crdsafe upgrade`, and without a release `apply`.

A stop is printed with the flags of the command that found it. What may be secret, or cannot be read a second
time, is left for the user to fill in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property, partial

from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.invocation import Invocation, is_repeatable
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.chart import chart_words
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.lasting import Lasting, require_no_data_lost
from kubectl_crdsafe.releases.plan import CrdPlan, plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.render import manifests_of
from kubectl_crdsafe.releases.request import SourceRequest, load_source
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import HelmOptions
from kubectl_crdsafe.releases.upgrade import Upgrade, UpgradeCommand
from kubectl_crdsafe.shell import words_of

_RESETS = ("--reset-values", "--reset-then-reuse-values")
_VALUES = ("--values", "--set", "--set-file", "--set-json", "--set-literal", "--set-string", *_RESETS)
# A stop has its own, or gets them from `suggest` and `chart_words`.
_NOT_CARRIED = (
    *("--version", "--repo", "--plain-http", "--install", "--namespace", "--rewrite"),
    *("--kubeconfig", "--kube-context", "--kube-apiserver", "--kube-as-user", "--kube-as-group"),
)


@frozen
class ByHelm:
    """For one route, from the release as it is when that is planned."""

    invocation: Invocation
    # Its chart is prepared. The version makes no difference.
    command: UpgradeCommand
    # By version, its last render. The target's comes first.
    _upgrades: dict[str, Upgrade] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(
        cls, invocation: Invocation, release: ObjectName, chart: ChartRequest, *, migrate: bool = False
    ) -> "ByHelm":
        """For planning alone. `release` has the namespace of the records."""
        invocation = invocation.on(ForeseenCluster.of(invocation.cluster).in_namespace(release.namespace))
        head = "upgrade", "--install", f"--namespace={release.namespace}", release.name
        return cls(invocation, UpgradeCommand(head, chart, HelmOptions(), lambda *_: head, migrate=migrate))

    def at(self, chart: Pulled) -> UpgradeCommand:
        """Once it is planned."""
        return self._upgrades[chart.version].command

    def planner(self, chart: Pulled) -> Replan:
        command = replace(self.command, chart=_in_place_of(self.command.chart, chart))
        is_target = command.chart.reference == self.command.chart.reference
        upgrade = Upgrade(self.invocation, command) if is_target else self._stop(command)
        self._upgrades[chart.version] = upgrade
        return upgrade.shown if is_target else partial(self._shown_in_turn, upgrade)

    def _stop(self, command: UpgradeCommand) -> Upgrade:
        """With the values that keep most of what the release has both now and at the target."""
        tried, failures = [], []
        for each in _with_each_set_of_values(replace(command, crd_files=(), quiet=True)):
            try:
                upgrade = Upgrade(self.invocation, each)
            except HelmError as error:
                failures.append(error)
                continue
            if not (lost := self._lasting.lost_at(upgrade.objects)):
                return upgrade
            tried.append((lost, upgrade))
        if not tried:
            raise failures[0]
        lost, upgrade = min(tried, key=lambda each: (any(one.holds_data for one in each[0]), len(each[0])))
        require_no_data_lost(lost)
        return upgrade

    @cached_property
    def _current(self) -> Release | None:
        name = ObjectName(self.invocation.namespace, self.command.head[-1])
        return ReleaseStore(self.invocation.cluster).current(name)

    @property
    def _lasting(self) -> Lasting:
        if not ((target := next(iter(self._upgrades.values()), None)) and self._current):
            return Lasting()
        return Lasting(tuple(manifests_of(self._current)), target.objects, self.invocation.namespace)

    def _shown_in_turn(self, stop: Upgrade, invocation: Invocation, flags: Sequence[str]) -> Plan:
        """It was rendered with today's stored values, and an earlier stop may store others."""
        plan = stop.shown(invocation, flags)
        release = plan.survey.release if isinstance(plan, CrdPlan) else None
        if not (stop.command.without and self._current and release and release.record and release.coming):
            return plan
        if release.record.values not in (self._current.values, release.coming.values):
            problem = "it needs the release's present values, which the stop before it changes"
            raise InputError(problem, "Leave out the values until the last stop.")
        return plan

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        source, release, command = leg.plan.survey.source, leg.plan.survey.release, self.at(leg.chart)
        assert release
        # Given no values, Helm takes those of the last revision.
        is_same = release.record and release.coming and release.record.values == release.coming.values
        carried = _carried(self.invocation, command.chart, without=_VALUES if is_same else ())
        words = (
            *("upgrade", release.name.name, *chart_words(source), "-n", release.stored_as.namespace),
            *(() if release.record else ("--install",)),
            *(f"--crds={path}" for path in command.crd_files),
            *carried,
            *_words(leg, command.migrate),
        )
        return [Instruction(self.invocation.suggest("helm", "crdsafe", *words))]


@frozen
class ByApply:
    invocation: Invocation
    chart: ChartRequest
    migrate: bool

    def planner(self, chart: Pulled) -> Replan:
        source, _ = load_source(self.invocation, SourceRequest(_in_place_of(self.chart, chart)))
        return lambda tried, flags: plan_crds(tried, source, migrate=self.migrate or "--migrate" in flags)

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        words = *chart_words(leg.plan.survey.source), *_carried(self.invocation, self.chart)
        return [Instruction(self.invocation.command("apply", *words, *_words(leg, self.migrate)))]


def _with_each_set_of_values(command: UpgradeCommand) -> list[UpgradeCommand]:
    """The command's are meant for the target. So at a stop: on top of the release's, without, or alone."""
    has_values = any(flag.partition("=")[0] in _VALUES for flag in command.chart.render_flags)
    if not (has_values and command.head[0] == "upgrade"):
        return [command]
    on_top = command.changed(without=_RESETS, added=("--reset-then-reuse-values",))
    return [on_top, command.changed(without=_VALUES), command]


def _in_place_of(request: ChartRequest, chart: Pulled) -> ChartRequest:
    return replace(request, reference=chart.request.reference, published=chart.request.published)


def _words(leg: Leg, migrate: bool) -> list[str]:
    return [*["--migrate"] * migrate, *words_of(leg.way.flags)]


def _carried(invocation: Invocation, chart: ChartRequest, without: tuple[str, ...] = ()) -> Iterator[str]:
    pull_flags = chart.published.pull_flags if chart.published else ()
    backups = [f"--backup-dir={invocation.backup_dir}"] if invocation.backup_dir else []
    for flag in (
        *pull_flags,
        *chart.render_flags,
        *chart.post_renderer_flags,
        *invocation.policy.flags,
        *backups,
    ):
        name = flag.partition("=")[0]
        is_piped = str(invocation.helm.scratch) in flag
        if name in _NOT_CARRIED or name in without:
            continue
        # Helm refuses these words as they stand, where it would take dots for no value at all.
        yield flag if is_repeatable(flag) and not is_piped else f"{name}=AS_YOU_GAVE_IT"
