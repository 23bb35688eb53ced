"""A Helm upgrade or install, planned from Helm's own dry run.

On an install the plan applies `crds/` in Helm's place, and so must also create whatever else is in there.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.release_store import ReleaseStore, in_effect, last_successful, release_before
from kubectl_crdsafe.core.deeds import Aim, Deed
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Plan
from kubectl_crdsafe.core.run import Run, perform
from kubectl_crdsafe.core.steps import Step
from kubectl_crdsafe.errors import ApiError, ClusterError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, Placement, is_instance
from kubectl_crdsafe.kube.markers import RESOURCE_POLICY
from kubectl_crdsafe.kube.objects import (
    NAMESPACES,
    Document,
    Json,
    ObjectName,
    group_version_of,
    in_namespace,
)
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.chart_request import ChartRequest, prepared
from kubectl_crdsafe.releases.hooks import as_helm_treats_it
from kubectl_crdsafe.releases.plan import plan_crds
from kubectl_crdsafe.releases.recheck import RecheckRender
from kubectl_crdsafe.releases.records import with_render
from kubectl_crdsafe.releases.render import documents_of, firing_hooks, render_release
from kubectl_crdsafe.releases.request import with_crds_from
from kubectl_crdsafe.releases.source import HelmOptions, Source
from kubectl_crdsafe.releases.standing import ReadAhead, Standing, standing_of
from kubectl_crdsafe.releases.steps import RunHelm
from kubectl_crdsafe.releases.wedged import naming_the_repair
from kubectl_crdsafe.words import counted


@frozen
class UpgradeCommand:
    """`helm upgrade` or `helm install`."""

    # What comes before the chart, such as `("upgrade", "shop")`.
    head: tuple[str, ...]
    chart: ChartRequest
    options: HelmOptions
    # The user's own command line, given the chart as a local file, the release's name, flags to add, and
    # the names of flags to leave out.
    spelled: Callable[[str, str, tuple[str, ...], tuple[str, ...]], tuple[str, ...]]
    crd_files: tuple[str, ...] = ()
    migrate: bool = False
    # What `changed` has added and left out.
    added: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    # Whether what Helm prints is left out.
    quiet: bool = False

    def changed(self, without: tuple[str, ...], added: tuple[str, ...] = ()) -> "UpgradeCommand":
        kept = (flag for flag in self.chart.render_flags if flag.partition("=")[0] not in without)
        chart = replace(self.chart, render_flags=(*kept, *added))
        return replace(self, chart=chart, added=added, without=without)


class Upgrade:
    """Renders the chart once, for any number of plans. Each reads the release afresh."""

    def __init__(self, invocation: Invocation, command: UpgradeCommand) -> None:
        helm, options = invocation.helm, command.options
        invocation.console.progress("Rendering the chart")
        self.command = replace(command, chart=prepared(helm, command.chart))
        with naming_the_repair(invocation, ObjectName(invocation.namespace, command.head[-1])):
            self._source, self._rendered = render_release(
                helm, self.command.chart, command.head, invocation.cluster, skip_crds=options.skip_crds
            )
        self._extra_crds = with_crds_from(Source(()), command.crd_files, helm, invocation.cluster)
        self._stored_as = ObjectName(invocation.namespace, self._rendered.name.name)

    @property
    def objects(self) -> tuple[Document, ...]:
        """What it renders, other than CRDs."""
        return self._source.objects

    def shown(self, invocation: Invocation, flags: Sequence[str], *, dry_run_follows: bool = False) -> Plan:
        return self.planned(invocation, flags, writes=False, dry_run_follows=dry_run_follows)[0]

    def written(self, invocation: Invocation, flags: Sequence[str]) -> Plan:
        return self.planned(invocation, flags, writes=True, dry_run_follows=True)[0]

    def planned(
        self,
        invocation: Invocation,
        flags: Sequence[str],
        *,
        writes: bool,
        dry_run_follows: bool,
        ahead: ReadAhead | None = None,
    ) -> tuple[Plan, RunHelm]:
        command, rendered, stored_as = self.command, self._rendered, self._stored_as
        chart, options, store = command.chart, command.options, ReleaseStore(invocation.cluster)
        known = ahead.if_still_true(stored_as) if ahead else None
        standing = known or standing_of(invocation.cluster, command.head[0], stored_as)
        history, current = standing.history, standing.release.record
        after_failure = _after_failure(store, command, standing, rendered)
        installing = current is None
        event = "install" if installing else "upgrade"
        source, more = as_helm_treats_it(self._source, options, event), self._extra_crds
        source = replace(source, crds=(*source.crds, *more.crds), findings=(*source.findings, *more.findings))
        has_hook_crd = any(crd.placement is Placement.HOOK for crd in source.crds)
        release = replace(
            with_render(standing.release, rendered),
            runs_helm=True,
            can_post_render=not chart.post_renderer_flags,
            hooks_must_be_new=has_hook_crd and invocation.helm.version.hooks_must_be_new,
            options=options,
            after_failure=after_failure,
            before=release_before(stored_as, history, current),
        )
        recheck = RecheckRender(str(rendered.name), release, source, chart, command.head, event)
        run = self._run(invocation, source, installing=installing)
        steps: tuple[Step, ...] = (recheck, run) if writes else ()
        extras = source.extras if installing else ()
        refused = _refused_extras(invocation.cluster, extras, source.crds, stored_as.namespace)
        if creatable := tuple(d.manifest for d in extras if all(d is not other for other, _ in refused)):
            steps = (CreateExtras(creatable, stored_as.namespace), *steps)
        plan = plan_crds(
            invocation,
            source,
            release=release,
            migrate=command.migrate or "--migrate" in flags,
            helm_steps=steps,
            dry_run_follows=dry_run_follows,
        )
        return plan.adding(invocation.policy, (_extras_finding(*each) for each in refused)), run

    def _run(self, invocation: Invocation, source: Source, *, installing: bool) -> RunHelm:
        command, name, stored_as = self.command, self._rendered.name, self._stored_as
        # Helm 4 would overwrite a newer CRD with the one in crds/, so the plan does that part of the install.
        added = ("--skip-crds",) if installing and (source.crds or source.extras) else ()
        arguments = command.spelled(
            command.chart.reference, name.name, (*added, *command.added), command.without
        )
        rollback = invocation.command("rollback", name.name, "-n", stored_as.namespace)
        how = "as `upgrade --install`." if installing else f"or go back with: {rollback}"
        run = RunHelm(arguments, str(name), f"run the command again, {how}", stored_as, self._rendered.recipe)
        policies = tuple(_list_policies(source))
        run = replace(run, deeds=(Deed(Aim.INSTALL if installing else Aim.UPGRADE, str(name)),))
        return replace(run, atomic=command.options.atomic, list_policies=policies, quiet=command.quiet)


def _after_failure(
    store: ReleaseStore, command: UpgradeCommand, standing: Standing, rendered: Release
) -> tuple[Document, ...]:
    """What `--atomic` applies after a failure."""
    options, name, history = command.options, standing.name, standing.history
    if current := standing.release.record:
        if not options.atomic:
            return ()
        # With no revision to go back to, Helm leaves everything as it failed.
        target = last_successful(history)
        if target is None:
            return documents_of(rendered.manifest, "the chart")
        earlier = current if target == in_effect(history) else store.read(name, target.number)
        manifests = documents_of(earlier.manifest, f"revision {target.number}")
        return (*manifests, *firing_hooks(earlier, options, "rollback"))
    # Helm's dry run does not check the name, and its real run would refuse it after the CRDs had changed.
    replaceable = options.replace and history and history[-1].status in ("uninstalled", "failed")
    if command.head[0] == "install" and history and not replaceable:
        remedy = "Use `upgrade --install`, or another name."
        raise InputError(f"cannot re-use a name that is still in use: {name}", remedy)
    return firing_hooks(rendered, options, "delete") if options.atomic else ()


@frozen
class CreateExtras(Step):
    """Create what is in `crds/` and is no CRD, as Helm would have without `--skip-crds`."""

    action = "create-objects"
    manifests: tuple[Json, ...]
    namespace: str

    @property
    def target(self) -> str:
        return ",".join(f"{each.get('kind')}/{ObjectName.of(each).name}" for each in self.manifests)

    def describe(self) -> str:
        return f"create {counted(len(self.manifests), 'other object')} from crds/"


@perform.register
def _create_extras(step: CreateExtras, run: Run) -> None:
    discovery = discover(run.cluster)
    for manifest in step.manifests:
        name = ObjectName.of(manifest, step.namespace)
        if not (resource := discovery.resource_of(manifest)):
            what = f"{manifest.get('kind')} {name.name}"
            problem = f"crds/ holds {what}, and the cluster does not serve that kind"
            raise ClusterError(problem, "Use a chart version that fits this cluster.")
        try:
            run.cluster.create(resource, in_namespace(manifest, resource, step.namespace))
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


def _refused_extras(
    cluster: Cluster, extras: Sequence[Document], crds: Sequence[Crd], namespace: str
) -> list[tuple[Document, str]]:
    """Each that could not be created, with the reason."""
    if not extras:
        return []
    discovery = discover(cluster)
    namespaces = (d.manifest for d in extras if d.manifest.get("kind") == NAMESPACES.kind)
    new_namespaces = {ObjectName.of(manifest).name for manifest in namespaces}

    def refusal(manifest: Json) -> str | None:
        version = group_version_of(manifest)[1]
        if any(is_instance(manifest, crd) and version in crd.served_versions for crd in crds):
            return None
        if not (resource := discovery.resource_of(manifest)):
            kind = manifest.get("kind")
            return f"the cluster does not serve the kind {kind}" if kind else "it is no Kubernetes manifest"
        try:
            cluster.create(resource, in_namespace(manifest, resource, namespace), dry_run=True)
        except ApiError as error:
            comes_first = (
                error.status == 404 and ObjectName.of(manifest, namespace).namespace in new_namespaces
            )
            return None if comes_first or error.reason == "AlreadyExists" else error.message
        return None

    return [(document, reason) for document in extras if (reason := refusal(document.manifest))]


CRDS_ENTRY_REFUSED = rule(
    "crds-entry-refused",
    Severity.BLOCK,
    "A file in the chart's `crds/` is no CRD, and the cluster would refuse it",
    """An install creates everything in `crds/`, so it would stop half way. With a waiver the entry is left
    out. A kustomization is always left out, with a warning.""",
)


def _extras_finding(entry: Document, reason: str) -> Finding:
    if group_version_of(entry.manifest)[0] == "kustomize.config.k8s.io":
        message = f"{entry.origin} is for Kustomize, and is left out"
        return Finding(CRDS_ENTRY_REFUSED, Severity.WARN, "", message)
    message = f"{entry.origin} cannot be created: {reason}"
    remedy = "Take the file out of crds/, or name it in .helmignore."
    return Finding(CRDS_ENTRY_REFUSED, Severity.BLOCK, "", message, remedy)


def _list_policies(source: Source) -> Iterator[tuple[str, ...]]:
    for each in source.objects:
        if (marks := each.list_annotations) and RESOURCE_POLICY in marks:
            name = ObjectName.of(each.manifest)
            yield str(each.manifest.get("kind")), name.namespace, name.name, marks[RESOURCE_POLICY] or ""
