"""Where the incoming CRDs come from, and the Helm release that they are for."""

from collections.abc import Mapping
from dataclasses import field

from kubectl_crdsafe.core.findings import Finding
from kubectl_crdsafe.core.steps import Edit
from kubectl_crdsafe.crds.replacements import Redeployment
from kubectl_crdsafe.crds.rules.provenance import ChartVersion
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import ReleaseBefore
from kubectl_crdsafe.kube.crd import Crd, Placement, is_crd
from kubectl_crdsafe.kube.markers import HELM_HOOK, is_kept, is_spared_by_argo
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.chart_request import ChartRequest


@frozen
class Source:
    # Every copy; a chart may ship a CRD more than once.
    crds: tuple[Crd, ...]
    chart: ChartVersion | None = None
    # The rest of a chart's render: templates and hooks.
    objects: tuple[Document, ...] = ()
    # What is in `crds/` and is no CRD. Helm installs that too.
    extras: tuple[Document, ...] = ()
    # Whether the chart may `lookup` CRDs, so that writing one can change what it renders.
    looks_up_crds: bool = False
    # A rollback or restore, where an older version is what was asked for.
    going_back: bool = False
    # By CRD, where later steps edit its objects: a live object as they leave it, which is what must fit.
    pending_edits: Mapping[str, Edit] = field(default_factory=dict)
    # The uids of the objects that later steps delete.
    pending_deletions: frozenset[str] = field(default=frozenset(), kw_only=True)
    # By CRD, the release that it is for, where the source is drawn from several.
    releases: Mapping[str, ObjectName] = field(default_factory=dict)
    # What the chart was rendered from.
    request: ChartRequest | None = None
    # About the input itself.
    findings: tuple[Finding, ...] = field(default=(), kw_only=True)

    @property
    def written_by_helm(self) -> list[Crd]:
        return [crd for crd in self.crds if crd.placement in (Placement.TEMPLATE, Placement.HOOK)]


@frozen
class HelmOptions:
    dry_run: bool = False
    # `--atomic`, which Helm 4 calls `--rollback-on-failure`.
    atomic: bool = False
    # `--force`, which Helm 4 calls `--force-replace`.
    force: bool = False
    force_conflicts: bool = field(default=False, kw_only=True)
    replace: bool = False
    skip_crds: bool = False
    no_hooks: bool = False
    cascade: str = "background"
    timeout: float = 300

    def fires(self, hook_events: str, verb: str) -> bool:
        return not self.no_hooks and verb in hook_events.lower()


@frozen
class ReleaseTarget:
    name: ObjectName
    # The chart and manifests of the revision that Helm starts from; none on a first install.
    chart: ChartVersion | None = None
    installed: tuple[Document, ...] = ()
    # Whether the source is this release's next render, and so tells what Helm will do to its objects.
    rendered: bool = False
    server_side: bool = False
    # Whether this plan runs Helm itself, so that steps can follow it.
    runs_helm: bool = False
    # Whether hooks are created by Helm 3, which fails on a hook CRD that exists.
    hooks_must_be_new: bool = False
    # Helm takes one post-renderer, and only when it renders. Whether that place is free.
    can_post_render: bool = False
    options: HelmOptions = field(default_factory=HelmOptions)
    # The namespace of its records, if that is not the one in `name`.
    stored_in: str = ""
    # Under `--atomic`, the manifests that a failure goes back to, and the hooks that then fire.
    after_failure: tuple[Document, ...] = ()
    # The revision that Helm starts from, whole.
    record: Release | None = field(default=None, repr=False)
    # The revision that Helm would make, as its dry run gives it.
    coming: Release | None = field(default=None, repr=False, kw_only=True)
    # Where this plan runs Helm: what an undo takes the release back to.
    before: ReleaseBefore | None = None
    # Where a deployer applies the manifests without Helm: the field managers that it stands for.
    applies_as: tuple[str, ...] = ()
    # Whether Argo CD takes out what leaves, and so by its own mark and not by Helm's.
    pruned_by_argo: bool = field(default=False, kw_only=True)
    # The CRDs that carry its ownership marks, where they have been read already.
    marked: frozenset[str] | None = field(default=None, kw_only=True)
    # What a message calls its move to the source's manifests.
    called: str = "this Helm upgrade"

    def spares(self, manifest: Json) -> bool:
        """Whether an object with these marks stays when it leaves the release."""
        return is_spared_by_argo(manifest) if self.pruned_by_argo else is_kept(manifest)

    @property
    def stored_as(self) -> ObjectName:
        return ObjectName(self.stored_in or self.name.namespace, self.name.name)

    @property
    def default_namespace(self) -> str:
        """For a manifest that names none. Helm's command line takes that of the records."""
        return self.stored_as.namespace if self.runs_helm else self.name.namespace


def redeployment(source: Source, release: ReleaseTarget | None) -> Redeployment:
    if release is None:
        return Redeployment(edits=source.pending_edits)
    before, after = (release.installed, source.objects) if release.rendered else ((), ())
    namespace, edits = release.default_namespace, source.pending_edits
    return Redeployment(
        before, after, namespace, release.server_side, release.applies_as, edits, release.called
    )


def installed_crds(release: ReleaseTarget) -> dict[str, Json]:
    return templated_crds(release.installed)


def leaving_names(release: ReleaseTarget, source: Source) -> list[str]:
    templated = {crd.name for crd in source.crds if crd.placement is Placement.TEMPLATE}
    return sorted(installed_crds(release).keys() - templated)


def templated_crds(documents: tuple[Document, ...]) -> dict[str, Json]:
    manifests = (d.manifest for d in documents if HELM_HOOK not in d.helm_annotations)
    return {ObjectName.of(manifest).name: manifest for manifest in manifests if is_crd(manifest)}
