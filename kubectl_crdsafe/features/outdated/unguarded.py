"""What an upgrade does when crdsafe does not run it. Most are run by Terraform, Flux, Argo CD or plain Helm.

A plan takes it that crdsafe keeps a CRD which leaves, and it only warns of a CRD that it leaves alone. A
verdict for any deployer can rely on neither.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.findings import Finding, Severity
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Plan
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.crds.retirement import OWNER_USES_VERSION, breaking_entries
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.features.outdated.renders import discreetly, is_behind_a_value
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.release import owning_release
from kubectl_crdsafe.releases.around_helm import VERSION_KEPT
from kubectl_crdsafe.releases.deletions import HELM_DELETES_CRD
from kubectl_crdsafe.releases.keep import CRD_KEPT
from kubectl_crdsafe.releases.plan import CrdPlan
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.replaced import CRD_DROPPED, OBJECTS_STRANDED, abandoned_findings, dropped_names
from kubectl_crdsafe.releases.route import Instruction, Leg, Mover
from kubectl_crdsafe.releases.source import leaving_names
from kubectl_crdsafe.releases.stale import STALE_CRD, release_order
from kubectl_crdsafe.shell import Spelled

_DELETERS = {Deployer.HELM: "plain Helm would", Deployer.FLUX: "Flux would", Deployer.ARGO: "Argo CD may"}


@frozen
class Unguarded:
    invocation: Invocation
    installed: Installed
    mover: Mover
    # The CRDs in the `crds/` of its subcharts, which Helm's record lacks.
    unrecorded: frozenset[str] = frozenset()

    def planner(self, chart: Pulled) -> Replan:
        with discreetly(self.invocation, self.installed, chart):
            guarded = self.mover.planner(chart)

        def plan(invocation: Invocation, flags: Sequence[Spelled]) -> Plan:
            made = guarded(invocation, flags)
            assert isinstance(made, CrdPlan)
            survey = made.survey
            leaving = leaving_names(survey.release, survey.source) if survey.release else []
            comparisons = (each.comparison for each in survey.assessments)
            findings = (
                *deletions(invocation, self.installed, leaving, "it leaves the chart"),
                *unserved(invocation, [each.desired for each in comparisons if each.action is Action.SKIP]),
            )
            others = [found for found in made.findings if not _says_it_is_kept(found)]
            gone = dropped_names(survey.release, survey.source) if survey.release else set()
            unseen = self.unrecorded - gone - {crd.name for crd in survey.source.crds}
            if survey.release and unseen:
                findings += tuple(abandoned_findings(invocation, survey, survey.release, unseen))
            findings += tuple(_left_behind(invocation, chart, gone, {f.crd for f in (*findings, *others)}))
            return replace(made, findings=invocation.policy.judge(map(_as_deployed, (*findings, *others))))

        return plan

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        return self.mover.steps(leg)


def is_kept_from(deployer: Deployer, crd: Crd) -> bool:
    return (markers.is_spared_by_argo if deployer is Deployer.ARGO else markers.is_kept)(crd.manifest)


def why_crdsafe_is_needed(installed: Installed, plan: CrdPlan) -> list[str]:
    """The work of a plan that no deployer does, and without which it is not safe."""
    assessments, rules = plan.survey.assessments, {found.rule for found in plan.findings}
    work = {
        "rewrite objects": any(each.rewrites_objects for each in assessments),
        "try the converter": any(a.relies_on_webhook and a.comparison.moves_storage for a in assessments),
        "repoint ownerReferences": OWNER_USES_VERSION in rules,
        "fix managedFields": any(map(breaking_entries, assessments)),
        "keep a version for Helm": installed.replaces_crds and bool(kept_for_helm(installed, plan)),
    }
    return [name for name, is_due in work.items() if is_due]


def kept_for_helm(installed: Installed, plan: CrdPlan) -> set[str]:
    """The CRDs of `crds/` that must serve a version until Flux has moved the release's objects off it."""
    kept = {found.crd for found in plan.findings if found.rule is VERSION_KEPT}
    templated = {crd.name for crd in plan.survey.source.written_by_helm}
    return kept - templated if installed.deployer is Deployer.FLUX else set()


def _left_behind(invocation: Invocation, chart: Pulled, gone: set[str], named: set[str]) -> Iterator[Finding]:
    """A CRD that is kept stays as it is for good. Where the chart still has it, a value has been renamed."""
    for crd in readable_crds(
        invocation.cluster, (name for name in gone if not invocation.policy.excludes(name))
    ):
        if not may_have_objects(invocation.cluster, crd):
            continue
        if is_behind_a_value(chart, crd.name):
            message = f"version {chart.version} still has it, but not with these values, so it would go stale"
            remedy = (
                "Upgrade with the value that turns it on in that version. "
                f"If it is to stay as it is, add: --exclude {crd.name}"
            )
            yield Finding(STALE_CRD, Severity.BLOCK, crd.name, message, remedy)
        elif crd.name not in named:
            message = "it leaves the release, so nothing will keep it up to date"
            yield Finding(CRD_DROPPED, Severity.WARN, crd.name, message)


def deletions(
    invocation: Invocation, installed: Installed, leaving: Iterable[str], cause: str
) -> Iterator[Finding]:
    deployer = installed.deployer
    for crd in readable_crds(invocation.cluster, leaving):
        is_new = invocation.foreseen and invocation.foreseen.is_new(crd.name)
        if not is_kept_from(deployer, crd) and (is_new or may_have_objects(invocation.cluster, crd)):
            rule = CRD_DROPPED if deployer is Deployer.ARGO else HELM_DELETES_CRD
            message = f"{cause}, and {_DELETERS[deployer]} delete it with its objects"
            found = Finding(rule, Severity.BLOCK, crd.name, message)
            yield found.fixed_by("Have it kept first", invocation.command("protect", crd.name))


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


def _as_deployed(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.BLOCK) if finding.rule is OBJECTS_STRANDED else finding
