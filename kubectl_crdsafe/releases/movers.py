"""The two commands that take a cluster along a route: `helm crdsafe upgrade`, and without a release `apply`.

A stop is printed with the flags of the command that found it. What may be secret, or cannot be read a second
time, is left for the user to fill in.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.clients.release_store import ReleaseStore
from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.invocation import Invocation, is_repeatable
from kubectl_crdsafe.errors import HelmError
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases.chart import chart_words
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.render import manifests_of
from kubectl_crdsafe.releases.request import SourceRequest, load_source
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import ChartRequest, HelmOptions
from kubectl_crdsafe.releases.upgrade import Upgrade, UpgradeCommand

_RESETS = ("--reset-values", "--reset-then-reuse-values")
_VALUES = ("--values", "--set", "--set-file", "--set-json", "--set-literal", "--set-string", *_RESETS)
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
    # The versions that do without the command's values.
    _unsuited: set[str] = field(default_factory=set, repr=False, compare=False)

    @classmethod
    def of(
        cls, invocation: Invocation, release: ObjectName, chart: ChartRequest, *, migrate: bool = False
    ) -> "ByHelm":
        """For planning alone. `release` has the namespace of the records."""
        invocation = invocation.on(ForeseenCluster.of(invocation.cluster).in_namespace(release.namespace))
        head = "upgrade", "--install", f"--namespace={release.namespace}", release.name
        return cls(invocation, UpgradeCommand(head, chart, HelmOptions(), lambda *_: head, migrate=migrate))

    def at(self, chart: Pulled) -> UpgradeCommand:
        """Once it is planned. A stop has the release's values, and the command's on top if they suit it."""
        command = replace(self.command, chart=_in_place_of(self.command.chart, chart))
        if command.chart.reference == self.command.chart.reference:
            return command
        command = replace(command, crd_files=(), quiet=True)
        has_values = any(flag.partition("=")[0] in _VALUES for flag in command.chart.render_flags)
        if not (has_values and command.head[0] == "upgrade"):
            return command
        if chart.version in self._unsuited:
            return command.changed(without=_VALUES)
        return command.changed(without=_RESETS, added=("--reset-then-reuse-values",))

    def planner(self, chart: Pulled) -> Replan:
        self._unsuited.discard(chart.version)
        if not (command := self.at(chart)).added:
            return Upgrade(self.invocation, command).shown
        on_top = own = None
        with suppress(HelmError):
            on_top = Upgrade(self.invocation, command)
        try:
            own = Upgrade(self.invocation, command.changed(without=_VALUES))
        except HelmError:
            if on_top is None:
                raise
        if on_top and not (own and self._keeps_more(own, on_top)):
            return on_top.shown
        assert own
        self._unsuited.add(chart.version)
        return own.shown

    def _keeps_more(self, one: Upgrade, other: Upgrade) -> bool:
        """Values that are meant for the target may switch off at a stop what the target would keep."""

        def keys(documents: Iterable[Document]) -> set[tuple[object, ObjectName]]:
            return {(each.manifest.get("kind"), ObjectName.of(each.manifest)) for each in documents}

        name = ObjectName(self.invocation.namespace, self.command.head[-1])
        current = ReleaseStore(self.invocation.cluster).current(name)
        return bool(current and keys(manifests_of(current)) & keys(one.objects) - keys(other.objects))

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
        if name in _NOT_CARRIED or name in without:
            continue
        # Helm refuses these words as they stand, where it would take dots for no value at all.
        yield flag if is_repeatable(flag) and not is_piped else f"{name}=AS_YOU_GAVE_IT"
