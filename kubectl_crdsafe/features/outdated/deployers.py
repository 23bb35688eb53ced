"""A route for a release that Flux or Argo CD deploys: `apply` where the CRDs need it, then a new version."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.core.advice import Replan, with_flags
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Plan, Way
from kubectl_crdsafe.core.policy import Allowance
from kubectl_crdsafe.crds.compare import Comparison
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.crds.rules.provenance import DOWNGRADE, FOREIGN_OWNER, precedence
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.features.outdated.installed import Deployer, Installed
from kubectl_crdsafe.features.outdated.renders import USE_THE_GATE, as_applied, out_of_reach, whole_render
from kubectl_crdsafe.features.outdated.unguarded import (
    deletions,
    is_kept_from,
    kept_for_helm,
    unserved,
    why_crdsafe_is_needed,
)
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.crd import Crd, Placement, instances
from kubectl_crdsafe.kube.managing_tools import flux_helm_release
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases.chart import chart_words, may_look_up_crds
from kubectl_crdsafe.releases.client_side import ARGO_SERVER_SIDE, too_large
from kubectl_crdsafe.releases.conversion import WEBHOOK_MISSING, needed_early
from kubectl_crdsafe.releases.deletions import CRD_RECREATED, HELM_DELETES_CRD, UNHOOK, uninstall_deletes
from kubectl_crdsafe.releases.lasting import Lasting, require_no_data_lost
from kubectl_crdsafe.releases.plan import CrdPlan, plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.replaced import CRD_DROPPED, OBJECTS_STRANDED
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import HelmOptions, ReleaseTarget, Source, installed_crds, leaving_names
from kubectl_crdsafe.releases.webhook_service import rendered_services

# The deployer is the owner, and brings the webhook up. `apply` needs waivers to act in its place.
_GRANTED = (FOREIGN_OWNER, WEBHOOK_MISSING, DOWNGRADE)
_DELETING = (HELM_DELETES_CRD, CRD_DROPPED)
_AS_UPGRADE = "--is-upgrade"


class ByDeployer:
    def __init__(self, invocation: Invocation, installed: Installed, baseline: Source | None) -> None:
        """`baseline` is the installed chart's render, where no record holds that."""
        if installed.deployer is Deployer.FLUX:
            installed = replace(installed, flags=(*installed.flags, _AS_UPGRADE))
        self._invocation, self._installed, self._baseline = invocation, installed, baseline
        # The first chart to be planned is the target.
        self._lasting: Lasting | None = None
        # By version. A stop may need two `apply` commands, and be on two routes.
        self._own_crds: dict[str, tuple[set[str], tuple[str, ...] | None]] = {}

    def planner(self, chart: Pulled) -> Replan:
        installed = self._installed
        whole = whole_render(self._invocation, installed, chart)
        source = as_applied(installed, whole)
        # Flux gives its post-renderers nothing of `crds/`.
        if installed.patches_crds and source.written_by_helm:
            raise InputError("its postRenderers may change the CRDs, and are not run here", USE_THE_GATE)
        release, looks_up = self._release(source), may_look_up_crds(chart.path)
        now = release.installed, source.objects, release.default_namespace
        self._lasting = self._lasting or Lasting(*now, release.spares)
        require_no_data_lost(self._lasting.lost_at(source.objects))
        is_upgrade = precedence(chart.version) != precedence(installed.version)
        gaps = [
            Unchecked("", f"the chart was rendered without {x}") for x in out_of_reach(installed, looks_up)
        ]
        # Such a chart may leave out a CRD that exists already.
        is_blind = looks_up and installed.deployer is Deployer.FLUX
        doubtful = installed_crds(release).keys() - leaving_names(release, source) if is_blind else ()
        allowances, applied = tuple(self._allowances(source)), {crd.name for crd in source.crds}

        def plan(invocation: Invocation, flags: Sequence[str]) -> Plan:
            policy = invocation.policy.allowing(*allowances)
            made = plan_crds(
                replace(invocation, policy=policy), source, release=release, migrate="--migrate" in flags
            )
            findings = (
                *map(_as_deployed, made.findings),
                *deletions(invocation, installed, doubtful, "a `lookup` may take it out of the chart"),
                *unserved(invocation, (crd for crd in whole.crds if crd.name not in applied)),
                *self._recreations(invocation, source),
                *(self._failures(invocation, source, release) if is_upgrade else ()),
            )
            return replace(made, findings=()).adding(policy, findings, gaps)

        return plan

    def _allowances(self, source: Source) -> Iterator[Allowance]:
        """A plan leaves alone what is newer or another's. The deployer may write that all the same."""
        yield Allowance(WEBHOOK_MISSING)
        lives = self._invocation.cluster.crds(sorted({crd.name for crd in source.crds}))
        for crd in source.crds:
            in_folder, live = crd.placement is Placement.CRDS_FOLDER, lives.get(crd.name)
            if in_folder and self._installed.replaces_crds:
                yield Allowance(DOWNGRADE, crd.name)
            if not in_folder or self._installed.replaces_crds or not live or self._is_own(live):
                yield Allowance(FOREIGN_OWNER, crd.name)

    def _is_own(self, live: Crd) -> bool:
        own, marked = self._installed.declaration, flux_helm_release([Document(live.manifest, "")])
        return bool(own and marked and marked.name == own.name and marked.namespace in ("", own.namespace))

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
            release,
            chart=baseline.chart,
            installed=(*baseline.objects, *dropped),
            called="the sync",
            pruned_by_argo=installed.deployer is Deployer.ARGO,
        )

    def _recreations(self, invocation: Invocation, source: Source) -> Iterator[Finding]:
        is_argo = self._installed.deployer is Deployer.ARGO
        hooks = {crd.name for crd in source.crds if is_argo and markers.is_argo_hook(crd.manifest)}
        for crd in readable_crds(invocation.cluster, hooks):
            if may_have_objects(invocation.cluster, crd):
                message = "it is a hook, which Argo CD deletes at a sync, with all its objects"
                yield Finding(CRD_RECREATED, Severity.BLOCK, crd.name, message, UNHOOK)

    def _failures(self, invocation: Invocation, source: Source, release: ReleaseTarget) -> Iterator[Finding]:
        """Where the deployer would fail on a CRD, or delete one once Helm has failed."""
        installed = self._installed
        if installed.deployer is Deployer.ARGO:
            due = (
                c for c in source.crds if markers.is_applied_client_side(c.manifest, installed.sync_options)
            )
            yield from filter(None, (too_large(crd, ARGO_SERVER_SIDE) for crd in due))
        templated = {crd.name: crd for crd in source.crds if crd.placement is Placement.TEMPLATE}
        if installed.remediation == "rollback":
            entering = templated.keys() - installed_crds(release).keys()
            yield from deletions(
                invocation, installed, entering, "a rollback would take it out of the release"
            )
        elif installed.remediation:
            exposed = (name for name, crd in templated.items() if uninstall_deletes(crd.as_stated))
            for crd in readable_crds(invocation.cluster, exposed):
                if may_have_objects(invocation.cluster, crd):
                    message = "it has objects, and if Helm fails, Flux's uninstall would delete it"
                    remedy = f"Set .spec.upgrade.remediation.strategy of {installed.declared_by} to rollback."
                    yield Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message, remedy, loses_all=True)

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        installed, is_flux = self._installed, self._installed.deployer is Deployer.FLUX
        is_installed = precedence(leg.chart.version) == precedence(installed.version)
        written = {entry.name for entry in leg.plan.crds if entry.action in (Action.CREATE, Action.UPDATE)}
        tracked = self._tracked(leg.plan.survey.source.crds).keys()
        if is_flux and is_installed and written:
            # Flux runs Helm only for another version, or other values.
            return [self._applying(leg)]
        move = (
            f"Sync {installed.declared_by}" if is_installed else f"Set {installed.pin} to {leg.chart.version}"
        )
        converted = _converted_by_the_chart(leg.plan, installed.name.namespace)
        late = {name for name, each in converted.items() if _can_wait(each)}
        # Only `apply` can try the converter before storage moves, and only if it comes last.
        tried = set() if installed.replaces_crds else late - tracked
        written -= late
        before, after = list(self._protecting(leg)), list[Instruction]()
        if tried or kept_for_helm(installed, leg.plan):
            after.append(self._applying(leg, is_deployed=True))
        if untried := sorted(converted.keys() - tried):
            advice = "Save the objects, since the converter cannot be tried before it runs"
            before.append(Instruction(self._invocation.command("backup", *untried), advice))
            check = self._invocation.command("migrate", *untried, "--dry-run")
            after.append(Instruction(check, "See whether the converter keeps every value"))
        # Only `apply` saves the objects first, and checks those that a converter has reshaped by then.
        is_delicate = leg.way.accepted or leg.way.unchecked or why_crdsafe_is_needed(installed, leg.plan)
        if leg.way.offers or written - tracked or (written and is_delicate):
            if installed.reverts_drift and written & tracked:
                pause = "Suspend" if is_flux else "Switch off the automated sync of"
                before.append(
                    Instruction(advice=f"{pause} {installed.declared_by}, which would undo the apply.")
                )
                move += ", resume it" if is_flux else ", switch the automated sync on again"
            for off, on in self._switches(leg):
                before.append(Instruction(advice=off))
                after.append(Instruction(advice=on))
            before.append(self._applying(leg, without=late))
        ready = "its webhook runs" if tried else "it is ready"
        return [*before, Instruction(advice=f"{move}, and wait until {ready}."), *after]

    def _switches(self, leg: Leg) -> Iterator[tuple[str, str]]:
        """How to switch off, and on again, each setting by which Flux would spoil the work of `apply`."""
        installed, survey = self._installed, leg.plan.survey
        if installed.replaces_crds and kept_for_helm(installed, leg.plan):
            policy = f"Set .spec.upgrade.crds of {installed.declared_by}"
            yield (
                f"{policy} to Skip, or Flux takes away a version that Helm needs.",
                f"{policy} back to CreateReplace.",
            )
        rewritten = {each.comparison.name for each in survey.assessments if each.rewrites_objects}
        if installed.remediation and rewritten & self._tracked(survey.source.crds).keys():
            setting = f".spec.upgrade.remediation of {installed.declared_by}"
            yield (
                f"Take out {setting}, since a rollback would erase the rewritten values.",
                f"Put back {setting}.",
            )

    def _tracked(self, crds: Sequence[Crd]) -> dict[str, Crd]:
        """Those that the deployer keeps up to date, and deletes when they leave."""
        is_argo = self._installed.deployer is Deployer.ARGO
        return {crd.name: crd for crd in crds if is_argo or crd.placement is not Placement.CRDS_FOLDER}

    def _protecting(self, leg: Leg) -> Iterator[Instruction]:
        """Each plan starts from the installed chart, but a stop may have taken a CRD in, or its mark off."""
        seen = {found.crd for errand in leg.way.first for found in errand.findings if found.rule in _DELETING}
        seen |= self._tracked(leg.plan.survey.source.crds).keys()
        going = (crd for name, crd in self._tracked(leg.earlier).items() if name not in seen)
        if names := sorted(crd.name for crd in going if not is_kept_from(self._installed.deployer, crd)):
            yield Instruction(self._invocation.command("protect", *names), "Have what leaves the chart kept")

    def _applying(self, leg: Leg, without: Collection[str] = (), *, is_deployed: bool = False) -> Instruction:
        """`apply` renders the chart itself, so it is printed with what it takes to get the same CRDs."""
        invocation, installed, source = self._invocation, self._installed, leg.plan.survey.source
        if leg.chart.version not in self._own_crds:
            self._own_crds[leg.chart.version] = self._render_for_apply(leg.chart)
        own, flags = self._own_crds[leg.chart.version]
        skipped = own - {crd.name for crd in source.crds}
        skipped |= {entry.name for entry in leg.plan.crds if entry.action is Action.SKIP} | set(without)
        granted = [rule for rule in _GRANTED if not (is_deployed and rule is WEBHOOK_MISSING)]
        # Without a release to be for, `apply` meets the deployer on every CRD that it has written by then.
        rules = [FOREIGN_OWNER] * (not installed.record) + [
            f.rule for f in leg.plan.findings if f.rule in granted and f.crd not in skipped
        ]
        own_waivers = self._for_own_objects(leg)
        words = [
            *chart_words(source),
            *(word for rule in dict.fromkeys(rules) for word in ("--allow", rule.id)),
            *(word for name in sorted(skipped) for word in ("--exclude", name)),
            *invocation.policy.flags,
            *(word for flag in (*leg.way.flags, *own_waivers) for word in shlex.split(flag)),
        ]
        advice = "Waive what the sync is about to change in the chart's own objects" if own_waivers else ""
        if flags is not None:
            return Instruction(invocation.suggest("kubectl", "crdsafe", "apply", *words, *flags), advice)
        command = invocation.suggest(
            "kubectl", "crdsafe", "apply", *words, *self._for_release, "--values", "FILE"
        )
        return Instruction(
            advice=f"Save all the values of {installed.declared_by} to a FILE, and run: {command}"
        )

    @property
    def _home(self) -> ObjectName:
        return self._installed.record.stored_as if self._installed.record else self._installed.name

    @property
    def _for_release(self) -> tuple[str, ...]:
        return "--release", self._home.name, "-n", self._home.namespace

    def _render_for_apply(self, chart: Pulled) -> tuple[set[str], tuple[str, ...] | None]:
        """The names of the deployer's CRDs, and the flags that give `apply` the same, if any do."""
        invocation, installed, home = self._invocation, self._installed, self._home
        own = whole_render(invocation, installed, chart).crds
        names = {crd.name for crd in own}
        # Helm reuses a record's values, and without a release has a name of its own.
        reused = (installed.stored.record.values,) if installed.stored else ()
        unnamed = ("-n", home.namespace), ObjectName(home.namespace, "release-name"), ()
        upgrading = (_AS_UPGRADE,) if installed.record else ()
        for flags, name, values in (
            *([] if installed.record else [unnamed]),
            (self._for_release, installed.name, reused),
        ):
            plain = replace(installed, name=name, values=values, value_files=(), flags=upgrading)
            with suppress(HelmError, InputError):
                theirs = whole_render(invocation, plain, chart).crds
                if [crd.manifest for crd in theirs] == [crd.manifest for crd in own]:
                    return names, flags
        return names, None

    def _for_own_objects(self, leg: Leg) -> tuple[str, ...]:
        """Without a record, `apply` cannot know that the new chart replaces the old one's objects."""
        source, baseline = leg.plan.survey.source, self._baseline
        if not (baseline and any(instances(baseline.objects, crd) for crd in source.crds)):
            return ()
        here = with_flags(self._invocation.on(leg.cluster), leg.way.flags)
        policy = here.policy.allowing(*self._allowances(source))
        plan = plan_crds(replace(here, policy=policy), source, migrate="--migrate" in leg.way.flags)
        own = {ObjectName.of(each.manifest, self._installed.name.namespace) for each in baseline.objects}
        hurt = (f for f in plan.blockers if f.objects and all(each.name in own for each in f.objects))
        return Way(accepted=tuple(found for found in hurt if found.waiver)).waivers


def _converted_by_the_chart(plan: CrdPlan, namespace: str) -> dict[str, Assessment]:
    """The CRDs whose objects need a conversion that only this chart's controller may know."""
    services = rendered_services(plan.survey.source.objects, namespace)

    def is_new(change: Comparison) -> bool:
        served = change.live.served_versions if change.live else ()
        is_unknown = change.changes_converter or change.desired.storage_version not in served
        return is_unknown and change.desired.webhook_service in services

    return {
        a.comparison.name: a for a in plan.survey.assessments if a.relies_on_webhook and is_new(a.comparison)
    }


def _can_wait(assessment: Assessment) -> bool:
    """Whether the deployer can go ahead with the CRD as it is."""
    return not (assessment.rewrites_objects or assessment.comparison.retiring or needed_early(assessment))


def _as_deployed(finding: Finding) -> Finding:
    return replace(finding, severity=Severity.BLOCK) if finding.rule is OBJECTS_STRANDED else finding
