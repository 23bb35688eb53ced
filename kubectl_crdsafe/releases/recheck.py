"""Renders the chart once more, between the CRDs and Helm.

A template may show a CRD, or drop an object, only once another CRD is served. Helm would then write or delete
what no plan has seen, so the run stops, and the next one plans it.
"""

from collections.abc import Sequence
from dataclasses import field, replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.cascade import cascade_findings
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import ClusterError, HelmError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import refuses_keep
from kubectl_crdsafe.releases.chart_request import ChartRequest
from kubectl_crdsafe.releases.deletions import helm_deletions
from kubectl_crdsafe.releases.hooks import as_helm_treats_it
from kubectl_crdsafe.releases.render import render_release
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, leaving_names
from kubectl_crdsafe.schema.diff import same_spec
from kubectl_crdsafe.words import some_of

_CHECK_AGAIN = "Run the same command again, to have that checked."


@frozen
class RecheckRender(Step):
    action = "recheck-render"
    minor = True
    routine = True
    name: str
    # These may hold secrets.
    release: ReleaseTarget = field(repr=False, compare=False)
    planned: Source = field(repr=False, compare=False)
    chart: ChartRequest = field(repr=False)
    # Helm's verb with the release's name, and the event whose hooks fire.
    head: tuple[str, ...]
    event: str

    @property
    def target(self) -> str:
        return self.name

    def describe(self) -> str:
        return "check that the chart still renders the same CRDs"


@perform.register
def _recheck_render(step: RecheckRender, run: Run) -> None:
    try:
        source, _ = render_release(run.helm, step.chart, step.head, run.cluster, skip_crds=True)
    except HelmError as error:
        # Its own advice says that nothing was changed.
        raise HelmError(error.problem, exit_code=error.exit_code) from error
    source = as_helm_treats_it(source, step.release.options, step.event)
    _require_no_new_deletion(run.cluster, step.release, step.planned, source)
    planned = step.planned.written_by_helm

    def is_unchecked(crd: Crd) -> bool:
        if any(_is_same(crd, copy) for copy in planned if copy.name == crd.name):
            return False
        return run.cluster.crd(crd.name) is not None

    if unchecked := [crd.name for crd in source.written_by_helm if is_unchecked(crd)]:
        problem = f"now that the other CRDs are in place, the chart would also change {some_of(unchecked)}"
        raise ClusterError(problem, _CHECK_AGAIN)


def _is_same(crd: Crd, other: Crd) -> bool:
    """A CA may be generated anew for each render."""

    def bare(side: Crd) -> Crd:
        return side.with_ca_bundle(None) if side.conversion_webhook else side

    return same_spec(bare(crd), bare(other))


def _require_no_new_deletion(cluster: Cluster, release: ReleaseTarget, planned: Source, now: Source) -> None:
    """With other CRDs in place the chart may drop more than the plan saw, and none of that is saved."""
    if [d.manifest for d in planned.objects] != [d.manifest for d in now.objects]:
        seen = {found for deletion in helm_deletions(cluster, release, planned) for found in deletion.objects}
        for deletion in helm_deletions(cluster, release, now):
            unseen = tuple(found for found in deletion.objects if found not in seen)
            if any(cascade_findings(replace(deletion, objects=unseen))):
                raise _also_drops(unseen)
    # A template that states its own resource policy cannot be marked while it stays in the release.
    dropped = {crd.name for crd in planned.written_by_helm if refuses_keep(crd.manifest)}
    if unmarked := dropped.intersection(leaving_names(release, now)):
        raise _also_drops(sorted(unmarked))


def _also_drops(dropped: Sequence[object]) -> ClusterError:
    problem = f"now that the CRDs are in place, the chart would also drop {some_of(dropped)}"
    return ClusterError(problem, _CHECK_AGAIN)
