"""The two commands that take a cluster along a route: `helm crdsafe upgrade`, and without a release `apply`.

A stop is printed with the flags of the command that found it. What may be secret, or cannot be read a second
time, is left for the user to fill in.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.invocation import Invocation, is_repeatable
from kubectl_crdsafe.kube.objects import ObjectName
from kubectl_crdsafe.releases.chart import chart_words
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.request import SourceRequest, load_source
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import ChartRequest, HelmOptions
from kubectl_crdsafe.releases.upgrade import Upgrade, UpgradeCommand

_VALUES = ("--values", "--set", "--reset-")
_KEEPING_VALUES = ("--reset-values=false", "--reset-then-reuse-values")
# A stop has its own, or gets them from `suggest` and `chart_words`.
_NOT_CARRIED = (
    *("--version", "--repo", "--plain-http", "--install", "--namespace", "--rewrite"),
    *("--kubeconfig", "--kube-context", "--kube-apiserver", "--kube-as-user", "--kube-as-group"),
)


@dataclass(frozen=True)
class ByHelm:
    invocation: Invocation
    # Its chart is prepared. The version makes no difference.
    command: UpgradeCommand

    @classmethod
    def of(
        cls, invocation: Invocation, release: ObjectName, chart: ChartRequest, *, migrate: bool = False
    ) -> "ByHelm":
        """For planning alone. `release` has the namespace of the records."""
        invocation = invocation.on(ForeseenCluster.of(invocation.cluster).in_namespace(release.namespace))
        head = "upgrade", "--install", f"--namespace={release.namespace}", release.name
        return cls(invocation, UpgradeCommand(head, chart, HelmOptions(), lambda *_: head, migrate=migrate))

    def at(self, chart: Pulled) -> UpgradeCommand:
        """The command's values are for the target. A stop has them on top of the release's own."""
        command, request = self.command, _in_place_of(self.command.chart, chart)
        if chart.request.reference == command.chart.reference:
            return replace(command, chart=request)
        has_values = any(flag.startswith(_VALUES) for flag in request.render_flags)
        more = _KEEPING_VALUES if has_values and command.head[0] == "upgrade" else ()
        flags = *(flag for flag in request.render_flags if not flag.startswith("--reset-")), *more[1:]
        request = replace(request, render_flags=flags)
        return replace(command, chart=request, crd_files=(), helm_flags=more, quiet=True)

    def planner(self, chart: Pulled) -> Replan:
        return Upgrade(self.invocation, self.at(chart)).shown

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


@dataclass(frozen=True)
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


def _in_place_of(request: ChartRequest, chart: Pulled) -> ChartRequest:
    return replace(request, reference=chart.request.reference, published=chart.request.published)


def _words(leg: Leg, migrate: bool) -> list[str]:
    return [word for flag in (*["--migrate"] * migrate, *leg.way.flags) for word in shlex.split(flag)]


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
        if name in _NOT_CARRIED or name.startswith(without):
            continue
        yield flag if is_repeatable(flag) and not is_piped else f"{name}=..."
