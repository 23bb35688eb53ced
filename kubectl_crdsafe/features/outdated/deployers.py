"""A route for a release that Flux or Argo CD deploys: `apply` where the CRDs need it, then a new version.

Whoever may write the deployer's object chooses the chart, so that is rendered with no access to the cluster.
"""

import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import orjson

from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Plan
from kubectl_crdsafe.core.policy import Allowance
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.crds.rules.provenance import FOREIGN_OWNER
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.kube.objects import Document
from kubectl_crdsafe.releases.chart import chart_words, may_look_up_crds
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.keep import CRD_KEPT
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.render import render_template
from kubectl_crdsafe.releases.replaced import CRD_DROPPED, OBJECTS_STRANDED
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import ReleaseTarget, Source, leaving_names

# The deployer is the owner, and brings the webhook up. `apply` needs waivers to act in its place.
_GRANTED = (FOREIGN_OWNER, WEBHOOK_MISSING)


def rendered(invocation: Invocation, installed: Installed, chart: Pulled) -> Source:
    flags = [f"--name-template={installed.name.name}", f"--namespace={installed.name.namespace}"]
    for values in installed.values:
        with tempfile.NamedTemporaryFile(dir=invocation.helm.scratch, delete=False) as file:
            file.write(values.encode() if isinstance(values, str) else orjson.dumps(values))
        flags.append(f"--values={file.name}")
    request = replace(chart.request, render_flags=(*flags, *installed.flags))
    source = render_template(invocation.helm, request, invocation.cluster)
    crds = (c for c in source.crds if installed.takes_crds_folder or c.placement is not Placement.CRDS_FOLDER)
    return replace(source, crds=tuple(crds))


class ByDeployer:
    def __init__(self, invocation: Invocation, installed: Installed, baseline: Source | None) -> None:
        """`baseline` is the installed chart's render, where no record holds that."""
        self._invocation, self._installed, self._baseline = invocation, installed, baseline

    def planner(self, chart: Pulled) -> Replan:
        source = rendered(self._invocation, self._installed, chart)
        release, gaps = self._release(source), []
        if missing := self._installed.missing_values:
            gaps.append(Unchecked("", f"the chart was rendered without {missing}"))
        if may_look_up_crds(Path(chart.request.reference)):
            gaps.append(Unchecked("", "the chart was rendered without what it looks up in the cluster"))

        def plan(invocation: Invocation, flags: Sequence[str]) -> Plan:
            policy = invocation.policy.allowing(*map(Allowance, _GRANTED))
            made = plan_crds(
                replace(invocation, policy=policy), source, release=release, migrate="--migrate" in flags
            )
            findings = [_as_deployed(found) for found in made.findings if not _is_about_keeping(found)]
            findings += self._deletions(invocation, leaving_names(release, source))
            return replace(made, findings=()).adding(policy, findings, gaps)

        return plan

    def _release(self, source: Source) -> ReleaseTarget:
        installed, baseline = self._installed, self._baseline
        release = replace(release_target(installed.name, installed.record, None), rendered=True)
        if baseline is None:
            return release
        # Argo CD tracks the CRDs of `crds/` like any other, so only one that the chart drops can go.
        staying = {crd.name for crd in source.crds}
        dropped = (Document(crd.manifest, crd.origin) for crd in baseline.crds if crd.name not in staying)
        return replace(
            release, chart=baseline.chart, installed=(*baseline.objects, *dropped), called="the sync"
        )

    def _deletions(self, invocation: Invocation, leaving: Sequence[str]) -> Iterator[Finding]:
        is_argo = self._installed.deployer is Deployer.ARGO
        for crd in readable_crds(invocation.cluster, leaving):
            is_kept = (
                "Prune=false" in markers.sync_options(crd.annotations)
                if is_argo
                else markers.is_kept(crd.manifest)
            )
            if not is_kept and may_have_objects(invocation.cluster, crd):
                deployer = "Argo CD may" if is_argo else "Flux would"
                message = f"it leaves the chart, and {deployer} delete it with its objects"
                found = Finding(
                    CRD_DROPPED if is_argo else HELM_DELETES_CRD, Severity.BLOCK, crd.name, message
                )
                yield found.mended_by("Have it kept first", invocation.command("protect", crd.name))

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        installed, source = self._installed, leg.plan.survey.source
        pinning = Instruction(
            advice=f"Set {installed.pin} to {leg.chart.version}, and wait until it is ready."
        )
        written = {entry.name for entry in leg.plan.crds if entry.action is Action.UPDATE}
        in_folder = any(crd.placement is Placement.CRDS_FOLDER and crd.name in written for crd in source.crds)
        if not (leg.way.offers or (in_folder and installed.deployer is Deployer.FLUX)):
            return [pinning]
        # Without a release to be for, `apply` meets the deployer on every CRD that it has written by then.
        rules = [FOREIGN_OWNER] * (not installed.record) + [
            f.rule for f in leg.plan.findings if f.rule in _GRANTED
        ]
        granted = [word for rule in dict.fromkeys(rules) for word in ("--allow", rule.id)]
        words = [
            *chart_words(source),
            *granted,
            *(word for flag in leg.way.flags for word in shlex.split(flag)),
        ]
        if record := installed.record:
            words += "--release", record.stored_as.name, "-n", record.stored_as.namespace
        elif any(installed.values) or installed.flags or installed.missing_values:
            words.append("--values=...")
        return [Instruction(self._invocation.suggest("kubectl", "crdsafe", "apply", *words)), pinning]


def _is_about_keeping(finding: Finding) -> bool:
    """It says that crdsafe keeps a CRD, and crdsafe does not run the deployer."""
    return finding.rule in (HELM_DELETES_CRD, CRD_KEPT) and not finding.loses_all


def _as_deployed(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.BLOCK) if finding.rule is OBJECTS_STRANDED else finding
