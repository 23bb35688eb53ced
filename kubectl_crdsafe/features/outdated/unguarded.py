"""What an upgrade does when crdsafe does not run it. Most are run by Terraform, Flux, Argo CD or plain Helm.

A plan takes it that crdsafe keeps a CRD which leaves, and it only warns of a CRD that it leaves alone. A
verdict for any deployer can rely on neither.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Plan
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.features.outdated.renders import discreetly
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.keep import CRD_KEPT
from kubectl_crdsafe.releases.plan import CrdPlan
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.replaced import CRD_DROPPED
from kubectl_crdsafe.releases.route import Instruction, Leg, Mover
from kubectl_crdsafe.releases.source import leaving_names
from kubectl_crdsafe.releases.stale import STALE_CRD, release_order

_DELETERS = {Deployer.HELM: "plain Helm would", Deployer.FLUX: "Flux would", Deployer.ARGO: "Argo CD may"}


@dataclass(frozen=True)
class Unguarded:
    invocation: Invocation
    installed: Installed
    mover: Mover

    def planner(self, chart: Pulled) -> Replan:
        with discreetly(self.invocation, self.installed, chart):
            guarded = self.mover.planner(chart)

        def plan(invocation: Invocation, flags: Sequence[str]) -> Plan:
            made = guarded(invocation, flags)
            assert isinstance(made, CrdPlan)
            survey = made.survey
            leaving = leaving_names(survey.release, survey.source) if survey.release else []
            comparisons = (each.comparison for each in survey.assessments)
            findings = (
                *deletions(invocation, self.installed, leaving, "it leaves the chart"),
                *unserved(invocation, [each.desired for each in comparisons if each.action is Action.SKIP]),
            )
            others = (found for found in made.findings if not _says_it_is_kept(found))
            return replace(made, findings=(*invocation.policy.judge(findings), *others))

        return plan

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        return self.mover.steps(leg)


def is_kept_from(deployer: Deployer, crd: Crd) -> bool:
    if deployer is Deployer.ARGO:
        return "Prune=false" in markers.sync_options(crd.annotations)
    return markers.is_kept(crd.manifest)


def deletions(
    invocation: Invocation, installed: Installed, leaving: Iterable[str], cause: str
) -> Iterator[Finding]:
    deployer = installed.deployer
    for crd in readable_crds(invocation.cluster, leaving):
        if not is_kept_from(deployer, crd) and may_have_objects(invocation.cluster, crd):
            rule = CRD_DROPPED if deployer is Deployer.ARGO else HELM_DELETES_CRD
            message = f"{cause}, and {_DELETERS[deployer]} delete it with its objects"
            found = Finding(rule, Severity.BLOCK, crd.name, message)
            yield found.mended_by("Have it kept first", invocation.command("protect", crd.name))


def unserved(invocation: Invocation, left_alone: Iterable[Crd]) -> Iterator[Finding]:
    """The new controller would ask for a version that someone else has yet to bring."""
    wanted = {crd.name: crd.storage_version for crd in left_alone if not invocation.policy.excludes(crd.name)}
    for live in readable_crds(invocation.cluster, wanted):
        if all(release_order(each) < release_order(wanted[live.name]) for each in live.served_versions):
            owner = owning_release(live.manifest)
            message = f"the chart needs {wanted[live.name]}, and the upgrade leaves the CRD without it"
            remedy = (
                f"Upgrade {f'release {owner}' if owner else 'whatever installs it'} first. "
                f"If this release does not use it, add: --exclude {live.name}"
            )
            yield Finding(STALE_CRD, Severity.BLOCK, live.name, message, remedy)


def _says_it_is_kept(finding: Finding) -> bool:
    return finding.rule in (HELM_DELETES_CRD, CRD_KEPT) and not (finding.loses_all or finding.run_first)
