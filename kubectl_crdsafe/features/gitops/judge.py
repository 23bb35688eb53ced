"""Judges each changed release by what its deployer will do, and by what the others bring with them.

The checks are those of `diff`, which counts on crdsafe to apply the change. So the plan loses its steps, and
a finding that relies on one of them is restated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, CrdEntry, Heading, Plan
from kubectl_crdsafe.core.steps import Permission, denied
from kubectl_crdsafe.crds.compare import Comparison, spec_changes
from kubectl_crdsafe.crds.evidence import ManifestCheck
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.retirement import OWNER_USES_VERSION, with_dependents
from kubectl_crdsafe.crds.rules.definition import IMMUTABLE_CHANGED
from kubectl_crdsafe.crds.rules.provenance import DUPLICATE_CRD, FOREIGN_OWNER
from kubectl_crdsafe.crds.server_verdict import SERVER_REFUSES, dry_run_refusal
from kubectl_crdsafe.crds.shape import unknown_keys
from kubectl_crdsafe.errors import ClusterError
from kubectl_crdsafe.features.gitops.cascades import Cascades
from kubectl_crdsafe.features.gitops.declarations import CHART, GROUPS, type_of
from kubectl_crdsafe.features.gitops.deployed import Deployed
from kubectl_crdsafe.features.gitops.deployment import Deployer
from kubectl_crdsafe.features.gitops.forecast import Forecast
from kubectl_crdsafe.features.gitops.gaps import of_render
from kubectl_crdsafe.features.gitops.rendered import (
    custom_resources,
    is_partly_unknown,
    objects_after,
    objects_before,
)
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.managing_tools import managing_tool
from kubectl_crdsafe.kube.objects import CRDS, Document, ObjectName
from kubectl_crdsafe.releases.around_helm import VERSION_KEPT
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
from kubectl_crdsafe.schema.diff import canonical, same_spec
from kubectl_crdsafe.schema.hits import Effect
from kubectl_crdsafe.shell import NOTHING
from kubectl_crdsafe.words import some_of


class Judge:
    """`given` are the objects from `--objects`."""

    def __init__(
        self,
        invocation: Invocation,
        deployed: Deployed,
        forecasts: Sequence[Forecast],
        given: tuple[Document, ...] | None,
        *,
        asks_server: bool,
    ) -> None:
        self._invocation, self._deployed, self._asks_server = invocation, deployed, asks_server
        self._forecasts, self._given = forecasts, given
        self._after = {forecast: objects_after(forecast.rendered) for forecast in forecasts}
        self._before = {forecast: objects_before(forecast.rendered) for forecast in forecasts}
        self._cascades = Cascades(deployed, self._after, given or ())
        self._changing = {
            name: crd
            for forecast in forecasts
            for name, crd in forecast.written.items()
            if not (name in forecast.lives and same_spec(forecast.lives[name], crd))
        }
        self._resting = {name: deployed.resting_objects(crd) for name, crd in self._changing.items()}
        objects = (document for held in (*self._after.values(), *self._resting.values()) for document in held)
        self._partly_unknown = {
            ObjectName.of(d.manifest).name for d in objects if is_partly_unknown(d.manifest)
        }

    def plan(self, forecast: Forecast, heading: Heading) -> Plan:
        rendered, policy = forecast.rendered, self._invocation.policy
        others = [other for other in self._forecasts if other is not forecast]
        answers = self._server_answers(forecast)
        accepted = {name for name, refusal in answers.items() if not refusal}
        consequences = list(
            forecast.consequences({name for other in others for name in other.written}, accepted)
        )
        survey, gaps = self._survey(forecast)
        settled = list(self._settled_kinds(forecast))
        users = [each for each in settled if isinstance(each, Assessment)]
        further = [
            *self._cascades.of(forecast, self._release(forecast)),
            *of_render(rendered, self._deployed.cluster),
        ]
        findings = (
            *(each for each in (*consequences, *further, *answers.values()) if isinstance(each, Finding)),
            *filter(None, (self._rival(crd, others) for crd in forecast.written.values())),
            *hook_job_findings(rendered.source),
        )
        gaps += (each for each in (*settled, *further) if isinstance(each, Unchecked))
        assessments = (*(self._as_deployer(a, forecast) for a in survey.assessments), *users)
        assessments = tuple(map(self._without_guesses, assessments))
        source = replace(survey.source, objects=())
        whole = replace(survey, source=source, assessments=assessments, deployer_is_strict=forecast.is_strict)
        helm_part = HelmPart(findings=findings, unchecked=tuple(gaps))
        plan = crd_plan(heading, whole, policy, helm_part, migrate=False)
        entries = {entry.name: entry for entry in (*plan.crds, *consequences) if isinstance(entry, CrdEntry)}
        standing = (
            finding for finding in plan.findings if not (finding.predicted and finding.crd in answers)
        )
        restated = (self._restated(finding, forecast) for finding in standing)
        return replace(
            plan, crds=tuple(entries.values()), findings=policy.judge(filter(None, restated)), steps=()
        )

    def _server_answers(self, forecast: Forecast) -> dict[str, Finding | None]:
        """By CRD, its refusal of a dry run. A key that only a strict apply fails on would spoil that."""
        cluster, deployment = self._deployed.cluster, forecast.rendered.deployment
        if not (cluster and self._asks_server):
            return {}
        due = [
            crd
            for crd in forecast.written.values()
            if forecast.is_strict or not any(unknown_keys(crd.manifest))
        ]
        if due and denied(cluster, {Permission.to("patch", CRDS)}):
            raise ClusterError(
                "this account may not patch CRDs, which a dry run needs", "Leave out --dry-run=server."
            )
        manager = next(filter(None, deployment.applies_as), "helm")
        answers = concurrently(
            lambda crd: dry_run_refusal(cluster, crd, forecast.lives.get(crd.name), manager), due
        )
        return {crd.name: answer for crd, answer in zip(due, answers, strict=True)}

    def _touched_objects(self, forecast: Forecast) -> tuple[Document, ...]:
        rendered = forecast.rendered
        earlier = (*(rendered.installed or ()), *(rendered.earlier.objects if rendered.earlier else ()))
        known = {canonical(d.manifest) for d in custom_resources(earlier, rendered.deployment)}
        return tuple(d for d in self._after[forecast] if canonical(d.manifest) not in known)

    def _survey(self, forecast: Forecast) -> tuple[Survey, list[Unchecked]]:
        """A CRD that changes is judged with its objects from every release, as the change leaves them."""
        rendered, crds = forecast.rendered, tuple(forecast.written.values())

        def objects(
            by_release: dict[Forecast, tuple[Document, ...]], own: tuple[Document, ...]
        ) -> tuple[Document, ...]:
            everyones = tuple(document for documents in by_release.values() for document in documents)
            return tuple(
                d for crd in crds for d in instances(everyones if crd.name in self._changing else own, crd)
            )

        source = Source(crds, rendered.source.chart, objects(self._after, self._touched_objects(forecast)))
        files = (*(d for crd in crds for d in self._resting.get(crd.name, ())), *(self._given or ()))
        if cluster := self._deployed.cluster:
            release = replace(
                self._release(forecast), installed=objects(self._before, self._before[forecast])
            )
            survey = survey_cluster(self._invocation, source, release, files)
            return replace(survey, assessments=with_dependents(cluster, survey.assessments, None)), []
        # Each CRD by itself, since only those with objects in the checkout have any evidence.
        assessments, gaps = [], []
        for crd in crds:
            stored = tuple(instances((*source.objects, *files), crd))
            baseline = Source(tuple(filter(None, [forecast.lives.get(crd.name)])), rendered.installed_chart)
            known = stored if stored or self._given is not None else None
            survey = survey_offline(self._invocation, Source((crd,), source.chart), baseline, known)
            (found,) = survey.assessments
            assessments.append(found)
            if found.evidence:
                found.evidence.is_lenient = True
                if stored and crd.name in self._changing and (unseen := self._deployed.templates_of(crd)):
                    found.evidence.gap = f"{some_of(unseen)} may give more objects, and was not rendered"
                    found.evidence.gap_remedy = "Compare with a cluster."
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
        """The custom resources that the change touches, where their CRDs stay as they are."""
        objects, cluster = self._touched_objects(forecast), self._deployed.cluster
        judged = {(crd.group, crd.kind) for crd in (*forecast.written.values(), *self._changing.values())}
        kinds = {type_of(d.manifest) for d in objects} - judged
        for group, kind in sorted(kinds):
            if crd := self._deployed.of_kind(group, kind):
                comparison, release = Comparison(crd, crd, Action.UNCHANGED), self._release(forecast)
                source = Source((), objects=objects)
                yield assess_crd(self._invocation, cluster, comparison, source, release, ())
            elif not group.endswith(".toolkit.fluxcd.io") and GROUPS.get(kind) != group:
                yield Unchecked("", f"no CRD was found for {kind}.{group}")

    def _without_guesses(self, assessment: Assessment) -> Assessment:
        """A stand-in shows that a field is in use, but not whether the real value is valid."""

        def sure(check: ManifestCheck) -> ManifestCheck:
            known = (hit for hit in check.standing if hit.effect is not Effect.INVALID)
            return replace(check, standing=tuple(known)) if check.name.name in self._partly_unknown else check

        return replace(assessment, manifests=tuple(map(sure, assessment.manifests)))

    def _rival(self, crd: Crd, others: Sequence[Forecast]) -> Finding | None:
        copies = ((other.rendered.deployment.identity, other.written.get(crd.name)) for other in others)
        rivals = ", ".join(str(owner) for owner, copy in copies if copy and any(spec_changes(copy, crd)))
        message = f"{rivals} applies a different copy, and the later one wins"
        return Finding(DUPLICATE_CRD, Severity.WARN, crd.name, message) if rivals else None

    def _as_deployer(self, assessment: Assessment, forecast: Forecast) -> Assessment:
        """The deployer is no foreign owner, and nor is a release that gives the CRD up in this change."""
        comparison, deployment = assessment.comparison, forecast.rendered.deployment
        live, findings, deployer = comparison.live, comparison.findings, deployment.deployer
        if live:
            own = {Deployer.FLUX, Deployer.ARGO} if deployer is Deployer.UNKNOWN else {deployer}
            is_deployers = managing_tool(live) in own and not any(finding.owner for finding in findings)
            # Its release is not known by name, but what it had before is its own.
            earlier = (
                forecast.rendered.earlier
                if deployment.has_unsure_name or deployment.identity.kind == CHART
                else None
            )
            is_deployers |= bool(earlier and any(crd.name == live.name for crd in earlier.crds))
            if is_deployers or any(live.name in other.leaving for other in self._forecasts):
                findings = tuple(finding for finding in findings if finding.rule is not FOREIGN_OWNER)
        note = forecast.overwrite_note(comparison.name) if comparison.writes else ""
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
        if finding.rule is OWNER_USES_VERSION:
            remedy = "Kubernetes may delete them. First run `kubectl crdsafe apply`, which repoints them."
            return replace(finding, severity=Severity.BLOCK, remedy=remedy)
        is_of_update = finding.rule is IMMUTABLE_CHANGED or (
            finding.rule is SERVER_REFUSES and not finding.predicted
        )
        if is_of_update and forecast.is_made_anew(finding.crd):
            return None
        if finding.rule is IMMUTABLE_CHANGED:
            return replace(
                finding,
                remedy="The server refuses that. To replace the CRD, see `kubectl crdsafe move --help`.",
            )
        if finding.rule is CRDS_FROM_JOB:
            return replace(finding, remedy="Check them with `kubectl crdsafe diff -f`.")
        if finding.needs_apply:
            remedy = f"Before this is deployed, apply the CRD with `kubectl crdsafe apply`. {finding.remedy}"
            return replace(finding, remedy=remedy, go_on_with=NOTHING)
        return finding
