"""A route for a release that Flux or Argo CD deploys: `apply` where the CRDs need it, then a new version."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.core.advice import Replan
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Plan
from kubectl_crdsafe.core.policy import Allowance
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.crds.rules.provenance import FOREIGN_OWNER, precedence
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.features.outdated.renders import USE_THE_GATE, out_of_reach, rendered, whole_render
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Placement
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases.chart import chart_words, may_look_up_crds
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING
from kubectl_crdsafe.releases.deletions import CRD_RECREATED, HELM_DELETES_CRD, UNHOOK
from kubectl_crdsafe.releases.keep import CRD_KEPT
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.replaced import CRD_DROPPED, OBJECTS_STRANDED
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import HelmOptions, ReleaseTarget, Source, installed_crds, leaving_names

# The deployer is the owner, and brings the webhook up. `apply` needs waivers to act in its place.
_GRANTED = (FOREIGN_OWNER, WEBHOOK_MISSING)
_AS_UPGRADE = "--is-upgrade"


class ByDeployer:
    def __init__(self, invocation: Invocation, installed: Installed, baseline: Source | None) -> None:
        """`baseline` is the installed chart's render, where no record holds that."""
        if installed.deployer is Deployer.FLUX:
            installed = replace(installed, flags=(*installed.flags, _AS_UPGRADE))
        self._invocation, self._installed, self._baseline = invocation, installed, baseline

    def planner(self, chart: Pulled) -> Replan:
        source = rendered(self._invocation, self._installed, chart)
        # Flux gives its post-renderers nothing of `crds/`.
        if self._installed.patches_crds and source.written_by_helm:
            raise InputError("its postRenderers may change the CRDs, and are not run here", USE_THE_GATE)
        release, looks_up = self._release(source), may_look_up_crds(chart.path)
        lacking = out_of_reach(self._installed, looks_up)
        gaps = [Unchecked("", f"the chart was rendered without {each}") for each in lacking]
        leaving = leaving_names(release, source)
        # Such a chart may leave out a CRD that exists already.
        is_blind = looks_up and self._installed.deployer is Deployer.FLUX
        doubtful = sorted(installed_crds(release).keys() - leaving) if is_blind else []

        def plan(invocation: Invocation, flags: Sequence[str]) -> Plan:
            policy = invocation.policy.allowing(*map(Allowance, _GRANTED))
            made = plan_crds(
                replace(invocation, policy=policy), source, release=release, migrate="--migrate" in flags
            )
            findings = [_as_deployed(found) for found in made.findings if not _is_about_keeping(found)]
            findings += self._deletions(invocation, leaving, "it leaves the chart")
            findings += self._deletions(invocation, doubtful, "a `lookup` may take it out of the chart")
            findings += self._recreations(invocation, source)
            return replace(made, findings=()).adding(policy, findings, gaps)

        return plan

    def _release(self, source: Source) -> ReleaseTarget:
        installed, baseline = self._installed, self._baseline
        options = HelmOptions(skip_crds=not installed.takes_crds_folder)
        target = release_target(installed.name, installed.record, None)
        release = replace(target, rendered=True, options=options)
        if baseline is None:
            return release
        # Argo CD tracks the CRDs of `crds/` like any other, so only one that the chart drops can go.
        staying = {crd.name for crd in source.crds}
        dropped = (Document(crd.manifest, crd.origin) for crd in baseline.crds if crd.name not in staying)
        return replace(
            release, chart=baseline.chart, installed=(*baseline.objects, *dropped), called="the sync"
        )

    def _deletions(self, invocation: Invocation, leaving: Sequence[str], cause: str) -> Iterator[Finding]:
        is_argo = self._installed.deployer is Deployer.ARGO
        for crd in readable_crds(invocation.cluster, leaving):
            is_kept = (
                "Prune=false" in markers.sync_options(crd.annotations)
                if is_argo
                else markers.is_kept(crd.manifest)
            )
            if not is_kept and may_have_objects(invocation.cluster, crd):
                deployer = "Argo CD may" if is_argo else "Flux would"
                message = f"{cause}, and {deployer} delete it with its objects"
                found = Finding(
                    CRD_DROPPED if is_argo else HELM_DELETES_CRD, Severity.BLOCK, crd.name, message
                )
                yield found.mended_by("Have it kept first", invocation.command("protect", crd.name))

    def _recreations(self, invocation: Invocation, source: Source) -> Iterator[Finding]:
        is_argo = self._installed.deployer is Deployer.ARGO
        hooks = {crd.name for crd in source.crds if is_argo and markers.is_argo_hook(crd.manifest)}
        for crd in readable_crds(invocation.cluster, hooks):
            if may_have_objects(invocation.cluster, crd):
                message = "it is a hook, which Argo CD deletes at a sync, with all its objects"
                yield Finding(CRD_RECREATED, Severity.BLOCK, crd.name, message, UNHOOK)

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        installed, source = self._installed, leg.plan.survey.source
        is_installed = precedence(leg.chart.version) == precedence(installed.version)
        is_flux = installed.deployer is Deployer.FLUX
        move = (
            f"Sync {installed.declared_by}" if is_installed else f"Set {installed.pin} to {leg.chart.version}"
        )
        pinning = Instruction(advice=f"{move}, and wait until it is ready.")
        written = {entry.name for entry in leg.plan.crds if entry.action in (Action.CREATE, Action.UPDATE)}
        updated = {entry.name for entry in leg.plan.crds if entry.action is Action.UPDATE}
        in_folder = any(crd.placement is Placement.CRDS_FOLDER and crd.name in updated for crd in source.crds)
        if is_flux and is_installed and written:
            # Flux runs Helm only for another version, or other values.
            return [self._applying(leg)]
        # What a waiver accepts goes through `apply`, which saves the objects first.
        is_guarded = leg.way.offers or (updated and leg.way.accepted)
        return [self._applying(leg), pinning] if is_guarded or (is_flux and in_folder) else [pinning]

    def _applying(self, leg: Leg) -> Instruction:
        """`apply` renders the chart itself, so it is printed with what it takes to get the same CRDs."""
        invocation, installed, source = self._invocation, self._installed, leg.plan.survey.source
        # Without a release to be for, `apply` meets the deployer on every CRD that it has written by then.
        rules = [FOREIGN_OWNER] * (not installed.record) + [
            f.rule for f in leg.plan.findings if f.rule in _GRANTED
        ]
        own = whole_render(invocation, installed, leg.chart).crds
        skipped = {crd.name for crd in own} - {crd.name for crd in source.crds}
        words = [
            *chart_words(source),
            *(word for rule in dict.fromkeys(rules) for word in ("--allow", rule.id)),
            *(word for name in sorted(skipped) for word in ("--exclude", name)),
            *(word for flag in leg.way.flags for word in shlex.split(flag)),
        ]
        home = installed.record.stored_as if installed.record else installed.name
        for_release = "--release", home.name, "-n", home.namespace
        # Helm reuses a record's values, and without a release has a name of its own.
        reused = (installed.stored.record.values,) if installed.stored else ()
        unnamed = ("-n", home.namespace), ObjectName(home.namespace, "release-name"), ()
        upgrading = (_AS_UPGRADE,) if installed.record else ()
        for flags, name, values in (
            *([] if installed.record else [unnamed]),
            (for_release, installed.name, reused),
        ):
            plain = replace(installed, name=name, values=values, value_files=(), flags=upgrading)
            with suppress(HelmError, InputError):
                theirs = whole_render(invocation, plain, leg.chart).crds
                if [crd.manifest for crd in theirs] == [crd.manifest for crd in own]:
                    return Instruction(invocation.suggest("kubectl", "crdsafe", "apply", *words, *flags))
        command = invocation.suggest("kubectl", "crdsafe", "apply", *words, *for_release, "--values", "FILE")
        return Instruction(
            advice=f"Save all the values of {installed.declared_by} to a FILE, and run: {command}"
        )


def _is_about_keeping(finding: Finding) -> bool:
    """It says that crdsafe keeps a CRD, and crdsafe does not run the deployer."""
    return finding.rule in (HELM_DELETES_CRD, CRD_KEPT) and not finding.loses_all


def _as_deployed(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.BLOCK) if finding.rule is OBJECTS_STRANDED else finding
