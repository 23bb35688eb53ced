"""A route for a release that Flux or Argo CD deploys: `apply` where the CRDs need it, then a new version."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.core.advice import Replan, with_flags
from kubectl_crdsafe.core.findings import Finding, Severity, Unchecked
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Action, Plan, Way
from kubectl_crdsafe.core.policy import Allowance
from kubectl_crdsafe.crds.live import may_have_objects, readable_crds
from kubectl_crdsafe.crds.rules.provenance import DOWNGRADE, FOREIGN_OWNER, precedence
from kubectl_crdsafe.errors import HelmError, InputError
from kubectl_crdsafe.features.outdated.converters import converted_by_the_chart, too_early, untried_names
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
from kubectl_crdsafe.releases.deletions import CRD_RECREATED, HELM_DELETES_CRD, UNHOOK, failure_deletes
from kubectl_crdsafe.releases.lasting import Lasting, require_no_data_lost
from kubectl_crdsafe.releases.plan import CrdPlan, plan_crds
from kubectl_crdsafe.releases.published import Pulled
from kubectl_crdsafe.releases.records import release_target
from kubectl_crdsafe.releases.replaced import CRD_DROPPED
from kubectl_crdsafe.releases.route import Instruction, Leg
from kubectl_crdsafe.releases.source import HelmOptions, ReleaseTarget, Source, installed_crds, leaving_names
from kubectl_crdsafe.releases.webhook_service import has_port_of, rendered_services, with_own_webhooks
from kubectl_crdsafe.shell import Spelled, words_of
from kubectl_crdsafe.words import some_of

# The deployer is the owner. `apply` needs waivers to act in its place.
_GRANTED = (FOREIGN_OWNER, DOWNGRADE)
_DELETING = (HELM_DELETES_CRD, CRD_DROPPED)
_AS_UPGRADE = "--is-upgrade"
_KEPT = {"metadata": {"annotations": markers.KEEP}}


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
        is_upgrade = precedence(chart.version) != precedence(installed.version)
        source = as_applied(installed, whole)
        source = replace(source, crds=tuple(map(self._as_written, source.crds))) if is_upgrade else source
        # Flux gives its post-renderers nothing of `crds/`.
        if installed.patches_crds and source.written_by_helm:
            raise InputError("its postRenderers may change the CRDs, and are not run here", USE_THE_GATE)
        options = HelmOptions(
            skip_crds=not installed.takes_crds_folder, force=installed.forces and is_upgrade
        )
        present, looks_up = replace(self._release(source), options=options), may_look_up_crds(chart.path)
        if not installed.replaces_crds:
            # It is `apply --release` that writes `crds/` then, and points them at the release's Service.
            source = with_own_webhooks(self._invocation, source, replace(present, coming=installed.record))
        now = present.installed, source.objects, present.default_namespace
        self._lasting = self._lasting or Lasting(*now, present.spares)
        require_no_data_lost(self._lasting.lost_at(source.objects))
        gaps = [
            Unchecked("", f"the chart was rendered without {x}") for x in out_of_reach(installed, looks_up)
        ]
        # Such a chart may leave out a CRD that exists already.
        is_blind = looks_up and installed.deployer is Deployer.FLUX
        doubtful = installed_crds(present).keys() - leaving_names(present, source) if is_blind else ()
        allowances, applied = tuple(self._allowances(source)), {crd.name for crd in source.crds}

        def plan(invocation: Invocation, flags: Sequence[str]) -> Plan:
            policy, release = invocation.policy.allowing(*allowances), present
            if deployed := invocation.foreseen and invocation.foreseen.deployed:
                release = replace(present, installed=self._manifests(*deployed, source))
            made = plan_crds(
                replace(invocation, policy=policy), source, release=release, migrate="--migrate" in flags
            )
            findings = (
                *made.findings,
                *deletions(invocation, installed, doubtful, "a `lookup` may take it out of the chart"),
                *unserved(invocation, (crd for crd in whole.crds if crd.name not in applied)),
                *self._recreations(invocation, source),
                *(self._failures(invocation, source, release) if is_upgrade else ()),
            )
            assert isinstance(made, CrdPlan)
            judged = replace(made, findings=()).adding(policy, findings, gaps)
            return judged.adding(invocation.policy, too_early(invocation, installed, made))

        return plan

    def _as_written(self, crd: Crd) -> Crd:
        installed = self._installed
        if installed.deployer is Deployer.ARGO:
            is_whole = markers.is_replaced_by_argo(crd.manifest, installed.sync_options)
        else:
            in_folder = crd.placement is Placement.CRDS_FOLDER
            is_whole = in_folder and installed.replaces_crds and not installed.server_side
        return crd.as_replacement() if is_whole else crd

    def _allowances(self, source: Source) -> Iterator[Allowance]:
        """A plan leaves alone what is newer or another's. The deployer may write that all the same."""
        services = rendered_services(source.objects, self._installed.name.namespace)
        lives = self._invocation.cluster.crds(sorted({crd.name for crd in source.crds}))
        for crd in source.crds:
            in_folder, live = crd.placement is Placement.CRDS_FOLDER, lives.get(crd.name)
            if crd.webhook_service in services and has_port_of(crd, services[crd.webhook_service]):
                yield Allowance(WEBHOOK_MISSING, crd.name)
            if in_folder and self._installed.replaces_crds:
                yield Allowance(DOWNGRADE, crd.name)
            if not in_folder or self._installed.replaces_crds or not live or self._is_own(live):
                yield Allowance(FOREIGN_OWNER, crd.name)

    def _is_own(self, live: Crd) -> bool:
        own, marked = self._installed.declaration, flux_helm_release([Document(live.manifest, "")])
        return bool(own and marked and marked.name == own.name and marked.namespace in ("", own.namespace))

    def _release(self, source: Source) -> ReleaseTarget:
        installed, baseline = self._installed, self._baseline
        release = replace(release_target(installed.name, installed.record, None), rendered=True)
        if baseline is None:
            return release
        return replace(
            release,
            chart=baseline.chart,
            installed=self._manifests(baseline.crds, baseline.objects, source),
            called="the sync",
            pruned_by_argo=installed.deployer is Deployer.ARGO,
        )

    def _manifests(
        self, crds: Sequence[Crd], objects: Sequence[Document], coming: Source
    ) -> tuple[Document, ...]:
        """What a release of that render holds."""
        if self._installed.record:
            held = (crd for crd in crds if crd.placement is Placement.TEMPLATE)
        else:
            # Argo CD tracks the CRDs of `crds/` like any other, so only one that the chart drops can go.
            staying = {crd.name for crd in coming.crds}
            held = (crd for crd in crds if crd.name not in staying)
        return *objects, *(Document(crd.manifest, crd.origin) for crd in held)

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
        if not installed.remediation:
            return
        uninstalls = installed.remediation != "rollback"
        templated = {crd.name: crd.as_stated for crd in source.crds if crd.placement is Placement.TEMPLATE}
        exposed = templated.keys() - (() if uninstalls else installed_crds(release).keys())
        undoing = partial(failure_deletes, live=_KEPT, uninstalls=uninstalls, forced=installed.forces)
        regardless = {name for name in exposed if undoing(templated[name])}
        for crd in readable_crds(invocation.cluster, regardless):
            if may_have_objects(invocation.cluster, crd):
                message = f"it has objects, and if Helm fails, Flux's {installed.remediation} would delete it"
                setting = f".spec.upgrade.remediation of {installed.declared_by}"
                remedy = f"Take out {setting} for this upgrade."
                if uninstalls:
                    remedy = f"Set .spec.upgrade.remediation.strategy of {installed.declared_by} to rollback."
                yield Finding(HELM_DELETES_CRD, Severity.BLOCK, crd.name, message, remedy, loses_all=True)
        if not uninstalls:
            cause = "a rollback would take it out of the release"
            yield from deletions(invocation, installed, exposed - regardless, cause)

    def steps(self, leg: Leg) -> Sequence[Instruction]:
        installed, is_flux = self._installed, self._installed.deployer is Deployer.FLUX
        command, assessments = self._invocation.command, leg.plan.survey.assessments
        is_installed = precedence(leg.chart.version) == precedence(installed.version)
        written = {entry.name for entry in leg.plan.crds if entry.action in (Action.CREATE, Action.UPDATE)}
        tracked = self._tracked(leg.plan.survey.source.crds).keys()
        if is_flux and is_installed and written:
            # Flux runs Helm only for another version, or other values.
            return [self._applying(leg)]
        move = (
            f"Sync {installed.declared_by}" if is_installed else f"Set {installed.pin} to {leg.chart.version}"
        )
        # No CRD is applied before its converter. Only `apply` can try that before storage moves.
        late = converted_by_the_chart(installed, leg.plan)
        untried = untried_names(installed, leg.plan)
        written -= late.keys()
        before, after = list(self._protecting(leg)), list[Instruction]()
        if untried:
            # The first sees what has been written since, and the second what is yet to be.
            check = "See whether the converter has kept every value"
            after.append(Instruction(command("backup", "--compare", "latest"), check))
            after.append(Instruction(command("migrate", *untried, "--dry-run"), "See whether it will"))
        if broken := [name for name in untried if late[name].comparison.removed]:
            after.append(Instruction(command("migrate", *broken), "Keep server-side apply working"))
        if len(late) > len(untried) or kept_for_helm(installed, leg.plan):
            after.append(self._applying(leg))
        # Only `apply` saves the objects first, and checks those that a converter has reshaped by then.
        is_delicate = leg.way.flags or leg.way.unchecked or why_crdsafe_is_needed(installed, leg.plan)
        # Helm builds the chart's own objects before it writes their CRD.
        is_early = is_flux and any(needed_early(a) for a in assessments if a.comparison.name in written)
        if written - tracked or (written and (is_delicate or is_early)):
            writers = list(dict.fromkeys(name for each in assessments for name in each.writers.staying))
            if installed.reverts_drift and (written & tracked or writers):
                pause = "Suspend" if is_flux else "Switch off the automated sync of"
                before.append(
                    Instruction(advice=f"{pause} {installed.declared_by}, which would undo the apply.")
                )
                move += ", resume it" if is_flux else ", switch the automated sync on again"
            for off, on in self._switches(leg, writers):
                before.append(Instruction(advice=off))
                after.append(Instruction(advice=on))
            before.append(self._applying(leg, without=late.keys()))
        if untried:
            advice = "Save the objects, since the converter cannot be tried before it runs"
            before.append(Instruction(command("backup", *untried), advice))
        ready = "its webhook runs" if late else "it is ready"
        return [*before, Instruction(advice=f"{move}, and wait until {ready}."), *after]

    def _switches(self, leg: Leg, writers: Sequence[str]) -> Iterator[tuple[str, str]]:
        """How to switch off, and on again, each thing that would spoil the work of `apply`."""
        installed, survey = self._installed, leg.plan.survey
        if writers:
            yield (
                f"Stop the controller, which would erase the rewritten values: {some_of(writers)}.",
                "Start the controller in its new version, if the deploy has not.",
            )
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

    def _applying(self, leg: Leg, without: Collection[str] = ()) -> Instruction:
        """`apply` renders the chart itself, so it is printed with what it takes to get the same CRDs."""
        invocation, installed, source = self._invocation, self._installed, leg.plan.survey.source
        if leg.chart.version not in self._own_crds:
            self._own_crds[leg.chart.version] = self._render_for_apply(leg.chart)
        own, flags = self._own_crds[leg.chart.version]
        skipped = own - {crd.name for crd in source.crds}
        skipped |= {entry.name for entry in leg.plan.crds if entry.action is Action.SKIP} | set(without)
        # Without a release to be for, `apply` meets the deployer on every CRD that it has written by then.
        rules = [FOREIGN_OWNER] * (not installed.record) + [
            f.rule for f in leg.plan.findings if f.rule in _GRANTED and f.crd not in skipped
        ]
        own_waivers = self._for_own_objects(leg)
        words = [
            *chart_words(source),
            *(word for rule in dict.fromkeys(rules) for word in ("--allow", rule.id)),
            *(word for name in sorted(skipped) for word in ("--exclude", name)),
            *invocation.policy.flags,
            *words_of((*leg.way.flags, *own_waivers)),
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
            *([] if installed.stored else [unnamed]),
            (self._for_release, installed.name, reused),
        ):
            plain = replace(installed, name=name, values=values, value_files=(), flags=upgrading)
            with suppress(HelmError, InputError):
                theirs = whole_render(invocation, plain, chart).crds
                if [crd.manifest for crd in theirs] == [crd.manifest for crd in own]:
                    return names, flags
        return names, None

    def _for_own_objects(self, leg: Leg) -> tuple[Spelled, ...]:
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
