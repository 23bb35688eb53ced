"""What a deployer keeps in step with a cluster, in the same terms for Flux, Argo CD and Terraform.

A deployment holds all that goes into its render, so a change is found by comparing two, with no render. Flux
and Argo CD know their objects by marks on them, and spare those that carry other marks.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from kubectl_crdsafe.crds.rules.provenance import ChartVersion
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.markers import FLUX_PRUNE, sync_options
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, annotations_of, labels_of
from kubectl_crdsafe.releases.deletions import failure_deletes, helm_deletes
from kubectl_crdsafe.releases.source import Source

# Contents, by path from the top of the checkout.
Files = Mapping[str, bytes]


class Deployer(StrEnum):
    FLUX = "Flux"
    ARGO = "Argo CD"
    TERRAFORM = "Terraform"
    # Of manifests that nothing in the checkout points to.
    UNKNOWN = "the deployer"


# How the names of field managers begin: the deployer's own, then those whose fields it takes over.
_MANAGERS = {
    Deployer.FLUX: ("kustomize-controller", "kubectl", "before-first-apply"),
    Deployer.ARGO: ("argocd-controller", "kubectl-client-side-apply"),
    Deployer.TERRAFORM: ("Terraform",),
    Deployer.UNKNOWN: ("kustomize-controller", "argocd-controller", "kubectl"),
}


class CrdsPolicy(StrEnum):
    """What becomes of a chart's `crds/`, as Flux spells it."""

    SKIP = "Skip"
    CREATE = "Create"
    REPLACE = "CreateReplace"


@dataclass(frozen=True, order=True)
class Identity:
    kind: str
    name: ObjectName

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def subject(self) -> str:
        """As a waiver names it, in one word that no shell or glob takes for anything else."""
        return re.sub(r"[^\w./-]+", "_", f"{self.kind.lower()}/{self.name}").rstrip("_")


@dataclass(frozen=True)
class Citation:
    """A place in a file: a manifest in it if `kind` is given, and in that the keys down to one line."""

    file: str
    kind: str = ""
    name: str = ""
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Folder:
    """Manifests in files. It holds all that its build reads, so equal folders give equal builds."""

    path: str
    files: Files
    # The one to build by, with the deployer's additions. With none, the files are the manifests.
    kustomization: Json | None = None
    # Flux's substitutions.
    variables: Mapping[str, str] = field(default_factory=dict)
    # Why it must not be built.
    refusal: str = ""


@dataclass(frozen=True)
class ChartAddress:
    # A name in `repository`, an OCI reference, or where there are `files`, a path among them.
    reference: str
    repository: str = ""
    version: str = ""
    plain_http: bool = False
    files: Files = field(default_factory=dict)
    # Whether `reference` is a path on this machine, to be used as it is.
    is_folder: bool = False
    login: tuple[str, str] = field(default=("", ""), repr=False)


@dataclass(frozen=True)
class Chart:
    address: ChartAddress
    release: ObjectName
    values: Json = field(default_factory=dict)
    # Helm's flags that shape the render.
    flags: tuple[str, ...] = ()
    # Values files, each as its content or as its path in a remote chart. The first kind lies beneath
    # `values`, and the second takes the place of the chart's own values.yaml.
    value_files: tuple[Json | str, ...] = ()
    default_files: tuple[Json | str, ...] = ()
    ignores_missing_files: bool = False
    # As for `--set`, on top of all else: the name, the text, and whether that stays a string.
    settings: tuple[tuple[str, str, bool], ...] = ()
    # Kustomizations that the render passes through, and whether its hooks do.
    post_renderers: tuple[Json, ...] = ()
    post_renders_hooks: bool = False
    # Whether `crds/` is applied with the rest of the render, and not by Helm's rules.
    inlines_crds: bool = False


@dataclass(frozen=True)
class HelmAction:
    """How the deployer runs an install, or an upgrade."""

    crds: CrdsPolicy = CrdsPolicy.CREATE
    takes_ownership: bool = False
    # After a failure: "rollback", "uninstall", or nothing.
    remediation: str = ""
    # None follows the release's last revision.
    server_side: bool | None = False
    runs_hooks: bool = True
    # Whether Helm replaces each object whole, and so wipes a mark on it.
    force: bool = False


@dataclass(frozen=True)
class HelmHabits:
    """Of a deployer that keeps a real Helm release."""

    name: ObjectName
    stored_in: str
    install: HelmAction
    upgrade: HelmAction
    # `--reset-values`, `--reuse-values` or neither.
    upgrade_flags: tuple[str, ...] = ()
    reinstalls_renamed_chart: bool = False
    # Whether `crdsafe apply --release` runs first, which marks the release's CRDs to be kept.
    is_staged: bool = False


@dataclass(frozen=True)
class Deployment:
    """Two that are equal deploy the same."""

    identity: Identity
    deployer: Deployer
    parts: tuple[Chart | Folder | Document, ...] = ()
    helm: HelmHabits | None = None
    # For objects that name none.
    namespace: str = ""
    # Whether it deletes what leaves it, and all that it holds once it is removed itself.
    prunes: bool = False
    deletes_on_removal: bool = False
    # Whether it applies as plain `kubectl apply` does, with a copy of each object in an annotation.
    client_side: bool = False
    # Whether it fails on an object that exists already.
    must_create: bool = False
    # The cluster that it names, if that is not the deployer's own.
    destination: str = ""
    # What it depends on that could not be had. The rest is still checked.
    gaps: tuple[str, ...] = ()
    # Those among them that are for want of a decrypted file.
    encrypted: frozenset[str] = frozenset()
    # Why nothing could be checked.
    failure: CrdsafeError | None = field(default=None, compare=False)
    # The first is its own manifest; the others are what that refers to.
    cited: tuple[Citation, ...] = field(default=(), compare=False)
    # The line that picks its chart's version.
    pin: Citation | None = field(default=None, compare=False)
    # Text that no report may hold.
    secrets: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @property
    def applies_as(self) -> tuple[str, ...]:
        """Client-side, what leaves a manifest goes, whoever has set it."""
        if self.helm:
            return ()
        return ("",) if self.client_side else _MANAGERS[self.deployer]

    @property
    def versions(self) -> list[str]:
        addresses = (part.address for part in self.parts if isinstance(part, Chart))
        return [a.version or re.sub(r"^.*/[^:@]*[:@]?|^[^/]*$", "", a.reference) for a in addresses]

    @property
    def files(self) -> list[str]:
        """Those of the checkout that its folders and charts are made of."""
        parts = (part for part in self.parts if not isinstance(part, Document))
        holders = (part.address if isinstance(part, Chart) else part for part in parts)
        return [file for holder in holders for file in holder.files]


@dataclass(frozen=True)
class DeploymentChange:
    # None where it is new, or where there is nothing to compare with.
    before: Deployment | None
    # None where it is removed.
    after: Deployment | None
    # Why all of `before` is deleted, if it is: "it is removed", for one.
    teardown: str = ""

    @property
    def latest(self) -> Deployment:
        latest = self.after or self.before
        assert latest
        return latest


@dataclass(frozen=True)
class Rendered:
    change: DeploymentChange
    source: Source = field(default_factory=lambda: Source(()))
    # What is deployed now: a Helm release's stored manifest, or else the earlier render. None if unknown.
    installed: tuple[Document, ...] | None = None
    installed_chart: ChartVersion | None = None
    # Without a cluster, the earlier render's CRDs stand for the live ones.
    earlier_crds: tuple[Crd, ...] = ()
    # Why all that is installed gets deleted first, if it does.
    teardown: str = ""
    server_side: bool = False

    @property
    def deployment(self) -> Deployment:
        return self.change.latest

    @property
    def installs(self) -> bool:
        return self.installed is None or bool(self.teardown)

    @property
    def deletes(self) -> bool:
        """Whether what leaves the deployment in this change is deleted, unless it is marked to be spared."""
        return bool(self.teardown or (self.deployment.prunes and self.change.after))

    def goes(self, stored: Document, live: Json) -> bool:
        """Whether an object that leaves is deleted, by its last manifest and its marks in the cluster."""
        if self.deployment.helm:
            return helm_deletes(stored, live, uninstalls=bool(self.teardown))
        return not is_spared(live, self.deployment.deployer, on_removal=bool(self.teardown))

    def goes_on_failure(self, written: Document, live: Json) -> bool:
        """The same for an object that the deployer's remediation takes out of the release."""
        if not ((action := self.action) and action.remediation):
            return False
        forced = action.force and not self.server_side
        return failure_deletes(written, live, uninstalls=action.remediation == "uninstall", forced=forced)

    @property
    def action(self) -> HelmAction | None:
        helm = self.deployment.helm
        return (helm.install if self.installs else helm.upgrade) if helm else None


def is_spared(manifest: Json, deployer: Deployer, *, on_removal: bool = False) -> bool:
    """From pruning, or from the deletion of all that a removed Application held."""
    annotations = annotations_of(manifest)
    by_flux = "disabled" in (annotations.get(FLUX_PRUNE), labels_of(manifest).get(FLUX_PRUNE))
    options = sync_options({key: str(value) for key, value in annotations.items()})
    by_argo = ("Delete=false" if on_removal else "Prune=false") in options
    spared = {Deployer.FLUX: by_flux, Deployer.ARGO: by_argo, Deployer.UNKNOWN: by_flux or by_argo}
    return spared.get(deployer, False)


def is_tracked_by(manifest: Json, deployment: Deployment) -> bool:
    labels, name = labels_of(manifest), deployment.identity.name
    if deployment.deployer is Deployer.FLUX:
        owner = (labels.get(f"kustomize.toolkit.fluxcd.io/{key}") for key in ("namespace", "name"))
        return tuple(owner) == (name.namespace, name.name)
    tracked = annotations_of(manifest).get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    # Before version 3, Argo CD went by the label that many charts put on their CRDs themselves.
    marks = {tracked, labels.get("argocd.argoproj.io/instance"), labels.get("app.kubernetes.io/instance")}
    return deployment.deployer is Deployer.ARGO and bool(marks & {name.name, f"{name.namespace}_{name.name}"})
