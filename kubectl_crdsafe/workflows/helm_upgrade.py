"""`helm crdsafe upgrade`, `install` and `diff`."""

from dataclasses import replace

from kubectl_crdsafe.clients.credentials import preload_client
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect
from kubectl_crdsafe.gather.charts import render_release
from kubectl_crdsafe.gather.releases import release_target
from kubectl_crdsafe.model.crd import Crd, Placement
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.helm_command import CreateExtras, RecheckRender, RunHelm, UpgradeCommand
from kubectl_crdsafe.model.markers import HELM_HOOK
from kubectl_crdsafe.model.objects import Document
from kubectl_crdsafe.model.plan import Plan
from kubectl_crdsafe.model.release import Release
from kubectl_crdsafe.model.source import HelmOptions, Source
from kubectl_crdsafe.model.steps import Step
from kubectl_crdsafe.workflows.crd_plan import plan_crds, with_server_verdict
from kubectl_crdsafe.workflows.helm_guard import run_guarded
from kubectl_crdsafe.workflows.invocation import Invocation
from kubectl_crdsafe.workflows.sources import prepared, with_files


def upgrade(invocation: Invocation, command: UpgradeCommand) -> int:
    plan, helm = _plan(invocation, command, run_helm=not command.options.dry_run)
    return run_guarded(invocation, plan, helm)


def diff(invocation: Invocation, command: UpgradeCommand, *, ask_server: bool) -> Plan:
    plan, _ = _plan(invocation, command, run_helm=False)
    return with_server_verdict(invocation, plan) if ask_server else plan


def _plan(invocation: Invocation, command: UpgradeCommand, *, run_helm: bool) -> tuple[Plan, RunHelm]:
    helm, options = invocation.helm, command.options
    invocation.console.progress("Rendering the chart")
    preload_client()
    chart = prepared(helm, command.chart)
    source, rendered = render_release(
        helm, chart, command.head, invocation.cluster, skip_crds=options.skip_crds
    )
    recheck = RecheckRender(
        str(rendered.name),
        tuple(crd for crd in source.crds if crd.placement is not Placement.CRDS_FOLDER),
        lambda: render_release(helm, chart, command.head, invocation.cluster, skip_crds=True)[0].crds,
    )
    current = _current(invocation, command, rendered)
    installing = current is None
    source = with_files(
        _as_helm_treats_it(source, options, "install" if installing else "upgrade"), command.crd_files
    )
    release = replace(
        release_target(rendered.name, current, rendered),
        runs_helm=True,
        can_post_render=not chart.post_renderer_flags,
        hooks_must_be_new=any(crd.placement is Placement.HOOK for crd in source.crds) and helm.major == 3,
        options=options,
    )
    # Helm 4 would overwrite a newer CRD with the one in crds/, so the plan does that part of the install.
    added = ("--skip-crds",) if installing and (source.crds or source.extras) else ()
    arguments = command.spelled(chart.reference, rendered.name.name, added)
    rollback = invocation.command("rollback", rendered.name.name, "-n", rendered.name.namespace)
    again = "run the command again, " + (
        "as `upgrade --install`." if installing else f"or go back with: {rollback}"
    )
    run = RunHelm(arguments, str(rendered.name), again, revises=rendered.name)
    steps: tuple[Step, ...] = (recheck, run) if run_helm else ()
    if installing and source.extras:
        steps = (CreateExtras(tuple(d.manifest for d in source.extras), rendered.name.namespace), *steps)
    return plan_crds(invocation, source, release=release, migrate=command.migrate, helm_steps=steps), run


def _current(invocation: Invocation, command: UpgradeCommand, rendered: Release) -> Release | None:
    store, name = ReleaseStore(invocation.cluster), rendered.name
    history = store.history(name)
    if command.head[0] == "upgrade":
        revision = in_effect(history)
        return store.read(name, revision.number) if revision else None
    # Helm's dry run does not check the name, and its real run would refuse it after the CRDs had changed.
    if history and not (command.options.replace and history[-1].status in ("uninstalled", "failed")):
        raise InputError(
            f"cannot re-use a name that is still in use: {name}", "Use `upgrade --install`, or another name."
        )
    return None


def _as_helm_treats_it(source: Source, options: HelmOptions, event: str) -> Source:
    def placed(crd: Crd) -> Crd:
        # Helm will not touch a hook that does not fire, just as it does not touch crds/.
        return (
            replace(crd, placement=Placement.CRDS_FOLDER)
            if crd.placement is Placement.HOOK and not options.fires(crd.hook_events, event)
            else crd
        )

    def applied(document: Document) -> bool:
        events = document.helm_annotations.get(HELM_HOOK)
        return not events or options.fires(events, event)

    return replace(
        source, crds=tuple(map(placed, source.crds)), objects=tuple(filter(applied, source.objects))
    )
