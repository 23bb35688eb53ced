"""Judges each changed release by what its deployer will do, and by what the others bring with them.

The checks are those of `diff`, which counts on crdsafe to apply the change. So the plan loses its steps, and
a finding that relies on one of them is restated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.cascade import cascade_findings, cascade_gaps
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.crds.compare import Comparison, spec_changes
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.rules.provenance import DUPLICATE_CRD, FOREIGN_OWNER
from kubectl_crdsafe.features.gitops.deployment import Deployer, Rendered
from kubectl_crdsafe.features.gitops.fields import GROUPS
from kubectl_crdsafe.features.gitops.forecast import DeployedCrds, Forecast, gap_findings
from kubectl_crdsafe.features.gitops.rendered import (
    namespaces,
    objects_after,
    objects_before,
)
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.managing_tools import managing_tool
from kubectl_crdsafe.kube.objects import Document, ObjectName, group_version_of
from kubectl_crdsafe.releases.around_helm import VERSION_KEPT
from kubectl_crdsafe.releases.deletions import cascade_between
from kubectl_crdsafe.releases.hooks import CRDS_FROM_JOB, hook_job_findings
from kubectl_crdsafe.releases.source import ReleaseTarget, Source
from kubectl_crdsafe.releases.survey import (
    HelmPart,
    Survey,
    assess_crd,
    crd_plan,
    survey_cluster,
    survey_offline,
)
from kubectl_crdsafe.releases.wedged import RELEASE_USES_VERSION
from kubectl_crdsafe.schema.diff import same_spec

_KEEP_THE_CAUSE = "To leave the cause in place, mark it so that {} spares it, or keep it in the source."
_KEEP_IN_THE_CHART = (
    "An uninstall heeds only the chart, so first release a change that gives the cause a keep."
)
_OVERWRITE_NOTE = "Flux 2.8 and early 2.9 apply it even under `crds: Create`; `Skip` stops that"


class Judge:
    """`resting` gives the objects of a CRD in the files that do not change. `given` are from `--objects`."""

    def __init__(
        self,
        invocation: Invocation,
        deployed: DeployedCrds,
        forecasts: Sequence[Forecast],
        resting: Callable[[Crd], list[Document]],
        given: tuple[Document, ...] | None,
    ) -> None:
        self._invocation, self._deployed = invocation, deployed
        self._forecasts, self._given = forecasts, given
        self._after = {forecast: objects_after(forecast.rendered) for forecast in forecasts}
        self._before = {forecast: objects_before(forecast.rendered) for forecast in forecasts}
        self._changing = {
            name: crd
            for forecast in forecasts
            for name, crd in forecast.written.items()
            if not (name in forecast.lives and same_spec(forecast.lives[name], crd))
        }
        self._resting = {name: resting(crd) for name, crd in self._changing.items()}

    def plan(self, forecast: Forecast, heading: Heading) -> Plan:
        rendered, policy = forecast.rendered, self._invocation.policy
        others = [other for other in self._forecasts if other is not forecast]
        consequences = list(forecast.consequences({name for other in others for name in other.written}))
        survey, gaps = self._survey(forecast)
        settled = list(self._settled_kinds(forecast))
        users = [each for each in settled if isinstance(each, Assessment)]
        cascades = list(self._cascades(forecast))
        findings = (
            *gap_findings(rendered.deployment),
            *(each for each in (*consequences, *cascades) if isinstance(each, Finding)),
            *filter(None, (self._rival(crd, others) for crd in forecast.written.values())),
            *hook_job_findings(rendered.source),
        )
        gaps += (each for each in (*settled, *cascades) if isinstance(each, Unchecked))
        assessments = (*(self._as_deployer(a, forecast) for a in survey.assessments), *users)
        whole = replace(survey, source=replace(survey.source, objects=()), assessments=assessments)
        helm_part = HelmPart(findings=findings, unchecked=tuple(gaps))
        plan = crd_plan(heading, whole, policy, helm_part, migrate=False)
        entries = {entry.name: entry for entry in (*plan.crds, *consequences) if isinstance(entry, CrdEntry)}
        restated = (self._restated(finding, forecast) for finding in plan.findings)
        return replace(
            plan, crds=tuple(entries.values()), findings=policy.judge(filter(None, restated)), steps=()
        )

    def _survey(self, forecast: Forecast) -> tuple[Survey, list[Unchecked]]:
        """A CRD that changes is judged with its objects from every release, as the change leaves them."""
        rendered, crds = forecast.rendered, tuple(forecast.written.values())

        def objects(by_release: dict[Forecast, tuple[Document, ...]]) -> tuple[Document, ...]:
            return tuple(
                document
                for crd in crds
                for holder in (self._forecasts if crd.name in self._changing else [forecast])
                for document in instances(by_release[holder], crd)
            )

        source = Source(crds, rendered.source.chart, objects(self._after))
        files = (*(d for crd in crds for d in self._resting.get(crd.name, ())), *(self._given or ()))
        if self._deployed.cluster:
            release = replace(self._release(forecast), installed=objects(self._before))
            return survey_cluster(self._invocation, source, release, files), []
        # Each CRD by itself, since only those with objects in the checkout have any evidence.
        assessments, gaps = [], []
        for crd in crds:
            stored = tuple(instances((*source.objects, *files), crd))
            baseline = Source(tuple(filter(None, [forecast.lives.get(crd.name)])), rendered.installed_chart)
            known = stored if stored or self._given is not None else None
            survey = survey_offline(self._invocation, Source((crd,), source.chart), baseline, known)
            (found,) = survey.assessments
            assessments.append(found)
            if stored and self._given is None and found.comparison.needs_evidence:
                gaps.append(Unchecked(crd.name, "only the objects in the checkout were checked"))
        return Survey(source, None, tuple(assessments)), gaps

    def _release(self, forecast: Forecast) -> ReleaseTarget:
        rendered, helm = forecast.rendered, forecast.rendered.deployment.helm
        return ReleaseTarget(
            helm.name if helm else ObjectName(rendered.deployment.namespace, ""),
            rendered.installed_chart,
            self._before[forecast],
            rendered=True,
            server_side=rendered.server_side,
            stored_in=helm.stored_in if helm else "",
            applies_as=rendered.deployment.applies_as,
            called="this change",
        )

    def _settled_kinds(self, forecast: Forecast) -> Iterator[Assessment | Unchecked]:
        """Its custom resources whose CRDs stay as they are."""
        objects, cluster = self._after[forecast], self._deployed.cluster
        judged = {(crd.group, crd.kind) for crd in (*forecast.written.values(), *self._changing.values())}
        kinds = {(group_version_of(d.manifest)[0], str(d.manifest.get("kind"))) for d in objects} - judged
        for group, kind in sorted(kinds):
            if crd := self._deployed.of_kind(group, kind):
                comparison, release = Comparison(crd, crd, Action.UNCHANGED), self._release(forecast)
                source = Source((), objects=objects)
                yield assess_crd(self._invocation, cluster, comparison, source, release, ())
            elif not group.endswith(".toolkit.fluxcd.io") and GROUPS.get(kind) != group:
                yield Unchecked("", f"no CRD was found for {kind}.{group}")

    def _cascades(self, forecast: Forecast) -> Iterator[Finding | Unchecked]:
        rendered, deployment = forecast.rendered, forecast.rendered.deployment
        if rendered.change.before and rendered.installed is None and not deployment.helm:
            yield Unchecked("", "its earlier state could not be rendered, so what leaves it is unknown")
        if deployment.deployer is Deployer.UNKNOWN:
            kept = namespaces(d for other in self._forecasts for d in other.rendered.source.objects)
            for name in sorted(namespaces(rendered.installed or ()) - kept):
                yield Unchecked("", f"Namespace {name} leaves, and whatever applies these files may prune it")
        if cluster := self._deployed.cluster:
            yield from _deletions(cluster, self._release(forecast), rendered)

    def _rival(self, crd: Crd, others: Sequence[Forecast]) -> Finding | None:
        copies = ((other.rendered.deployment.identity, other.written.get(crd.name)) for other in others)
        rivals = ", ".join(str(owner) for owner, copy in copies if copy and any(spec_changes(copy, crd)))
        message = f"{rivals} applies a different copy, and the later one wins"
        return Finding(DUPLICATE_CRD, Severity.WARN, crd.name, message) if rivals else None

    def _as_deployer(self, assessment: Assessment, forecast: Forecast) -> Assessment:
        """The deployer is no foreign owner, and nor is a release that gives the CRD up in this change."""
        comparison, deployer = assessment.comparison, forecast.rendered.deployment.deployer
        live, findings = comparison.live, comparison.findings
        if live:
            own = {Deployer.FLUX, Deployer.ARGO} if deployer is Deployer.UNKNOWN else {deployer}
            is_deployers = managing_tool(live) in own and not any(finding.owner for finding in findings)
            if is_deployers or any(live.name in other.leaving for other in self._forecasts):
                findings = tuple(finding for finding in findings if finding.rule is not FOREIGN_OWNER)
        overwrites = comparison.writes and forecast.is_overwritten_by_accident(comparison.name)
        note = _OVERWRITE_NOTE if overwrites else ""
        return replace(assessment, comparison=replace(comparison, findings=findings, note=note))

    def _restated(self, finding: Finding, forecast: Forecast) -> Finding | None:
        """Some findings count on steps that crdsafe would take, and no deployer does."""
        if finding.rule is VERSION_KEPT:
            by_helm = forecast.rendered.deployment.helm
            if not by_helm or forecast.written[finding.crd].placement is Placement.TEMPLATE:
                return None
            message = (
                f"{finding.version} stops being served before Helm has moved the release's objects off it"
            )
            remedy = "First release a change that moves them to a version that stays."
            return replace(
                finding, rule=RELEASE_USES_VERSION, severity=Severity.BLOCK, message=message, remedy=remedy
            )
        if finding.rule is CRDS_FROM_JOB:
            return replace(finding, remedy="Check them with `kubectl crdsafe diff -f`.")
        if finding.needs_apply:
            remedy = f"Before this is deployed, apply the CRD with `kubectl crdsafe apply`. {finding.remedy}"
            return replace(finding, remedy=remedy, go_on_with="")
        return finding


def _deletions(cluster: Cluster, release: ReleaseTarget, rendered: Rendered) -> Iterator[Finding | Unchecked]:
    """What goes with the objects that the deployer deletes, and with those that it deletes if Helm fails."""
    deployer, action = rendered.deployment.deployer, rendered.action
    before, after = rendered.installed or (), () if rendered.teardown else rendered.source.objects
    if rendered.deletes:
        # What another release takes over is created again, but not what was in it.
        deletion = cascade_between(cluster, release, before, after, rendered.goes)
        by_uninstall = action and rendered.teardown
        remedy = _KEEP_IN_THE_CHART if by_uninstall else _KEEP_THE_CAUSE.format(deployer)
        yield from cascade_findings(deletion, remedy)
        yield from cascade_gaps(deletion)
    if not (action and action.remediation):
        return
    # Unless it takes ownership, Helm stops before it touches an object that is not the release's.
    written = after if action.takes_ownership or rendered.teardown else before
    back = before if action.remediation == "rollback" else ()
    undone = cascade_between(cluster, release, written, back, rendered.goes_on_failure)
    for found in cascade_findings(undone, f"Turn {deployer}'s {action.remediation} off for this change."):
        yield replace(found, message=f"if Helm fails and its work is undone, {found.message}")
