"""What a deployer keeps in step with a cluster, in the same terms for Flux, Argo CD and Terraform.

A deployment holds its declarations as they are written, and all that goes into its render. So a change is
found by comparing two, with no render, even where one has a key that crdsafe does not know.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

import orjson

from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops.fields import Declared
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName

# Contents, by path from the top of the checkout.
Files = Mapping[str, bytes]
# The origin of an object that is not from the checkout.
CLUSTER = "the cluster"
USE_RENDERED = "Render it yourself, and check the output with --rendered."


class UnaccountedError(InputError):
    """It can deploy CRDs, and no deployer that crdsafe follows reads it."""


class Deployer(StrEnum):
    FLUX = "Flux"
    ARGO = "Argo CD"
    TERRAFORM = "Terraform"
    HELM = "Helm"
    # Of manifests that nothing in the checkout points to.
    UNKNOWN = "the deployer"


# How the names of field managers begin: the deployer's own, then those whose fields it takes over.
_MANAGERS = {
    Deployer.FLUX: ("kustomize-controller", "kubectl", "before-first-apply"),
    Deployer.ARGO: ("argocd-controller", "kubectl-client-side-apply"),
    Deployer.TERRAFORM: ("Terraform",),
    Deployer.UNKNOWN: ("kustomize-controller", "argocd-controller", "kubectl"),
}


class Matters(Enum):
    """When it blocks that something is not known."""

    ALWAYS = auto()
    # Where the change writes or deletes a CRD, or deletes a Namespace.
    WITH_CRDS = auto()
    # Where the earlier side lacks this gap, or has it with another fingerprint.
    WHEN_NEW = auto()
    # Where more changes than its files.
    WHEN_REDECLARED = auto()
    # Where its chart changes, or a value that the gap's `actions` read.
    WITH_TEMPLATES = auto()
    # It is only named. What depends on it is a gap of its own.
    NEVER = auto()


@frozen
class Gap:
    """What a deployment depends on, and could not be had or understood. The rest is still checked."""

    problem: str
    remedy: str = ""
    matters: Matters = Matters.ALWAYS
    # The key at fault, by which a waiver can name this gap alone.
    path: str = ""
    fingerprint: str = field(default="", kw_only=True)
    # Those of the chart's templates that decide on CRDs.
    actions: str = field(default="", compare=False, repr=False)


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


@frozen
class Citation:
    """A place in a file: a manifest in it if `kind` is given, and in that the keys down to one line."""

    file: str
    kind: str = ""
    name: str = ""
    keys: tuple[str, ...] = ()


@frozen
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


@frozen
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
    # As for `--set`, on top of all else: the name, the text, and whether that stays a string. A mapping in
    # place of the text replaces those values whole.
    settings: tuple[tuple[str, str | Json, bool], ...] = ()
    # Kustomizations that the render passes through, and whether its hooks do, if that is known.
    post_renderers: tuple[Json, ...] = ()
    post_renders_hooks: bool | None = False
    # Whether `crds/` is applied with the rest of the render, and not by Helm's rules.
    inlines_crds: bool = False
    # Why a whole set of its values is missing, if one is.
    missing_values: str = ""
    # How to get what is not known of its values, where a cluster would not help.
    values_remedy: str = ""
    # The keys in `values` that were read from the cluster, and may be secret too.
    hidden_keys: frozenset[str] = frozenset()


@frozen
class Folder:
    """Manifests in files. It holds all that its build reads, so equal folders give equal builds."""

    path: str
    files: Files
    # By file, as Kustomize is to get them, with the deployer's additions. With none, `files` are the
    # manifests.
    kustomizations: Mapping[str, Json] = field(default_factory=dict)
    # The files that those name in place of a chart or a URL.
    brought_in: Mapping[str, Chart | str] = field(default_factory=dict)
    # Those of Flux's variables that it uses. With None, nothing is substituted.
    variables: Mapping[str, str] | None = None
    # Why it must not be built.
    refusal: str = ""
    # Whether its build would read or run more than `files`.
    reaches_out: bool = False
    # The files that a kustomization takes in as they are, and not as patches or data.
    resources: frozenset[str] = field(default=frozenset(), compare=False)
    # Where the repository has a file, if that is under another path.
    real_paths: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def has_patches(self) -> bool:
        return any(key.startswith("patches") for each in self.kustomizations.values() for key in each)


Part = Chart | Folder | Document


@frozen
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


@frozen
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


@frozen
class Deployment:
    """Two that are equal deploy the same."""

    identity: Identity
    deployer: Deployer
    parts: tuple[Part, ...] = ()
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
    # Whether Flux deletes an object whose update is refused, to create it again.
    forces: bool = False
    # An Application's, by name.
    sync_options: Mapping[str, str] = field(default_factory=dict)
    # The cluster that it names, if that is not the deployer's own: an address, or a name.
    destination: str = ""
    # Whether another tool rendered it, so that its settings are not known.
    is_prerendered: bool = False
    # Whether its Helm release may go by another name, or be in another namespace, than `helm` says.
    has_unsure_name: bool = False
    # Its own manifest, and the sources that it refers to.
    declared: tuple[Declared, ...] = ()
    gaps: tuple[Gap, ...] = ()
    # Why nothing could be checked.
    failure: CrdsafeError | None = field(default=None, compare=False)
    # The branches and sources that are taken to be this checkout, though nothing says so.
    assumed: frozenset[str] = field(default=frozenset(), compare=False)
    # The repository's files that were read for it, and the paths under which it may read any.
    inputs: frozenset[str] = field(default=frozenset(), compare=False)
    reach: tuple[str, ...] = field(default=(), compare=False)
    has_plugin: bool = field(default=False, compare=False)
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
    def folders(self) -> list[Folder]:
        return [part for part in self.parts if isinstance(part, Folder)]

    @property
    def charts(self) -> list[Chart]:
        brought = (each for folder in self.folders for each in folder.brought_in.values())
        return [part for part in (*self.parts, *brought) if isinstance(part, Chart)]

    @property
    def versions(self) -> list[str]:
        addresses = (chart.address for chart in self.charts)
        return [a.version or re.sub(r"^.*/[^:@]*[:@]?|^[^/]*$", "", a.reference) for a in addresses]

    def text(self) -> bytes:
        """All that goes into it, but for remote charts. Without the zero bytes, words are found in UTF-16."""
        return b"\n".join(self._pieces()).replace(b"\0", b"")

    def _pieces(self) -> Iterator[bytes]:
        yield from (repr(part.manifest).encode() for part in self.parts if isinstance(part, Document))
        for folder in self.folders:
            yield from folder.files.values()
            yield orjson.dumps([folder.kustomizations, folder.variables])
        for chart in self.charts:
            yield from chart.address.files.values()
            yield repr((chart.values, chart.value_files)).encode() if chart.address.files else b""


@frozen
class DeploymentChange:
    # None where it is new, or where there is nothing to compare with.
    before: Deployment | None
    # None where it is removed.
    after: Deployment | None
    # Why all of `before` is deleted, if it is: "it is removed", for one.
    teardown: str = ""
    # Whether the edit, by its text alone, can change no CRD and delete nothing.
    is_plain: bool = False
    # The deployments that deploy its manifest, the nearest first.
    above: tuple[Deployment, ...] = ()
    # The changed files that feed it.
    edited: frozenset[str] = frozenset()

    @property
    def latest(self) -> Deployment:
        latest = self.after or self.before
        assert latest
        return latest

    @property
    def is_redeclared(self) -> bool:
        """Whether more changes than its files and its harmless keys."""
        if not (self.before and self.after):
            return True
        return [d.meant() for d in self.before.declared] != [d.meant() for d in self.after.declared]
