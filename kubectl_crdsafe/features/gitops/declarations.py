"""The manifests that tell a deployer what to deploy, and the record that is kept while one is read.

A manifest that only looks like one, or that holds one, counts too. It then fails by name, where it would
otherwise pass for a plain object.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from kubectl_crdsafe.clients.kubeconfig import without_password
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops import globs
from kubectl_crdsafe.features.gitops.checkout import Checkout, from_top, joined, parent_of
from kubectl_crdsafe.features.gitops.deployment import Citation, Deployer, Deployment, Gap, Identity, Matters
from kubectl_crdsafe.features.gitops.fields import Declared, Fields
from kubectl_crdsafe.features.gitops.folders import KUSTOMIZATION_NAMES, kustomized_folder
from kubectl_crdsafe.features.gitops.revisions import ElsewhereError, Repository, is_range
from kubectl_crdsafe.features.gitops.unknown import STAND_IN, entries, without_keys
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, ObjectName, annotations_of, group_version_of

HELM_RELEASE, KUSTOMIZATION = "HelmRelease", "Kustomization"
APPLICATION, APPLICATION_SET = "Application", "ApplicationSet"
RESOURCE_SET, PROVIDER, GENERATOR = "ResourceSet", "ResourceSetInputProvider", "ArtifactGenerator"
# What nothing in the checkout points to: a file or a kustomization, a chart, and any other file.
MANIFESTS, CHART, FILE = "Manifests", "Chart", "File"
GROUPS = {
    HELM_RELEASE: "helm.toolkit.fluxcd.io",
    KUSTOMIZATION: "kustomize.toolkit.fluxcd.io",
    APPLICATION: "argoproj.io",
    APPLICATION_SET: "argoproj.io",
}
SOURCE_GROUP = "source.toolkit.fluxcd.io"
OPERATOR_GROUP = "fluxcd.controlplane.io"
# The kinds that a declaration refers to by name.
REFERRED = {
    **dict.fromkeys(("GitRepository", "HelmRepository", "OCIRepository", "HelmChart"), SOURCE_GROUP),
    GENERATOR: "source.extensions.fluxcd.io",
    PROVIDER: OPERATOR_GROUP,
    **dict.fromkeys(("ConfigMap", "Secret"), ""),
}
# Releases of the deployers that crdsafe does not follow.
_FOREIGN = {
    *(
        ("helm.cattle.io", "HelmChart"),
        ("helm.cattle.io", "HelmChartConfig"),
        ("helm.k0sproject.io", "Chart"),
    ),
    *(("helm.crossplane.io", "Release"), ("helm.m.crossplane.io", "Release")),
    *(("addons.cluster.x-k8s.io", "HelmChartProxy"), ("fleet.cattle.io", "HelmOp")),
    *(("config.projectsveltos.io", "ClusterProfile"), ("kappctrl.k14s.io", "App")),
    *(("helm.fluxcd.io", HELM_RELEASE), (OPERATOR_GROUP, "FluxInstance")),
}
_WEIGHTY = {*((group, kind) for kind, group in GROUPS.items()), *_FOREIGN, (CRDS.group, CRDS.kind)}
_WEIGHTY_TEXT = "|".join(
    rf"apiVersion\W+{re.escape(group)}/.{{0,400}}?kind\W+{kind}\b" for group, kind in sorted(_WEIGHTY)
)
REVISION = "the revision"
_NOT_LITERAL = re.compile(rf"\{{\{{.*?\}}\}}|<<.*?>>|{STAND_IN.pattern}")
_DEPLOYERS_KEY = re.compile(r"([\w.-]+\.)?(argocd\.argoproj\.io|fluxcd\.io|fluxcd\.controlplane\.io)/")
# On a declaration, these wake its controller, link to something, or are for whatever deploys its manifest.
_HARMLESS_ANNOTATIONS = """
    reconcile.fluxcd.io/* kustomize.toolkit.fluxcd.io/* event.toolkit.fluxcd.io/* */reconcile*
    *.argocd.argoproj.io/* */sync-wave */sync-options */compare-options */tracking-id */*refresh
    */manifest-generate-paths */skip-reconcile */ignore-* */managed-by-url */hydrate */prune
"""
_HARMLESS = " ".join(f"annotations.{pattern}" for pattern in _HARMLESS_ANNOTATIONS.split())


@dataclass(frozen=True, eq=False)
class Declaration:
    identity: Identity
    document: Document
    # What deploys this manifest.
    parent: "Declaration | None" = None
    # The identities from the top down to its own, by which it is found again on the other side.
    lineage: tuple[Identity, ...] = ()

    @classmethod
    def of(cls, document: Document, parent: "Declaration", namespace: str) -> "Declaration":
        identity = Identity(str(document.manifest["kind"]), ObjectName.of(document.manifest, namespace))
        return cls(identity, document, parent, (*parent.lineage, identity))

    @classmethod
    def of_path(cls, kind: str, path: str) -> "Declaration":
        identity = Identity(kind, ObjectName("", path))
        return cls(identity, Document({}, path), None, (identity,))

    @property
    def holds_manifests(self) -> bool:
        """Whether it can be opened with no cluster and no release."""
        return self.identity.kind != HELM_RELEASE

    @property
    def ancestors(self) -> Iterator["Declaration"]:
        """The nearest first."""
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors


def type_of(manifest: Json) -> tuple[str, str]:
    return group_version_of(manifest)[0], str(manifest.get("kind"))


def object_key(document: Document) -> Hashable:
    """The same for every copy of one object, in whatever version."""
    return type_of(document.manifest), ObjectName.of(document.manifest)


def is_followed(manifest: Json) -> bool:
    group, kind = type_of(manifest)
    return GROUPS.get(kind) == group


def is_referred(manifest: Json) -> bool:
    group, kind = type_of(manifest)
    return REFERRED.get(kind) == group


def declares(document: Document) -> bool:
    return is_followed(document.manifest) or bool(why_unfollowed(document.manifest))


def why_unfollowed(manifest: Json) -> str:
    """Empty unless it deploys a release or a CRD in a way that crdsafe does not know."""
    group, kind = type_of(manifest)
    if is_followed(manifest) or is_referred(manifest) or (group, kind) == (CRDS.group, CRDS.kind):
        return ""
    if (group, kind) in _FOREIGN:
        return f"a {kind} of {group} is a release that crdsafe does not follow"
    if "." in group and ("flux" in group.lower() or "argo" in group.lower()):
        meant = {f"{k}.{g}".lower(): f"{k} of {g}" for k, g in GROUPS.items()}
        kinds = get_close_matches(kind.lower(), map(str.lower, GROUPS), 1, 0.85)
        if kinds and (close := get_close_matches(f"{kind}.{group}".lower(), meant, 1, 0.85)):
            return f"no deployer knows {kind} of {group}, which may be a slip for {meant[close[0]]}"
    return "it holds a release or a CRD that crdsafe cannot take out of it" if _embeds(manifest) else ""


def _embeds(manifest: Json) -> bool:
    """A reference to a release has no spec."""
    is_resource_set = type_of(manifest) == (OPERATOR_GROUP, RESOURCE_SET)
    for key, value in entries(manifest):
        if isinstance(value, dict) and key and "kind" in value:
            is_namespace = is_resource_set and type_of(value) == ("", "Namespace")
            if is_namespace or ("spec" in value and type_of(value) in _WEIGHTY):
                return True
        elif isinstance(value, str) and "spec:" in value and re.search(_WEIGHTY_TEXT, value, re.DOTALL):
            return True
    return False


def citation(document: Document, *keys: str) -> Citation:
    manifest = document.manifest
    return Citation(document.origin, str(manifest.get("kind", "")), ObjectName.of(manifest).name, keys)


@dataclass
class Reading:
    """What a declaration was read with. That is known even if the reading fails."""

    declaration: Declaration
    repository: Repository
    side: Checkout
    # Finds an object by its kind and name: in the checkout, or else on the cluster.
    find: Callable[[str, ObjectName], Document | None]
    # Whether values from the cluster may be used as they are.
    is_trusted: bool
    declared: list[Declared] = field(default_factory=list)
    cited: list[Citation] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set)
    assumed: set[str] = field(default_factory=set)
    reach: list[str] = field(default_factory=list)
    has_plugin: bool = False

    def spec_of(self, document: Document, harmless: str, spec: Json | None = None) -> Fields:
        """`spec` is the document's own, where a reader has to put it in another shape."""
        manifest, marks = document.manifest, annotations_of(document.manifest)
        own = {key: value for key, value in marks.items() if _DEPLOYERS_KEY.match(key)}
        whole = Fields({"spec": manifest.get("spec") if spec is None else spec, "annotations": own})
        title = f"{manifest.get('kind')} {ObjectName.of(manifest).name}"
        self.declared.append(Declared(title, whole, f"{harmless} {_HARMLESS}"))
        self.cited.append(citation(document))
        whole["annotations"]
        return whole["spec"]

    def serving(self, url: str, revision: str, path: str) -> Checkout:
        if not self.repository.is_meant_by(url, path, self.side):
            problem = f"it comes from another repository, {without_password(url)}"
            remedy = "Check it in that repository. If that is this one, add the URL with `git remote add`."
            return self.instead_of(ElsewhereError(problem, remedy), path)
        served = self.repository.serving(self.side, revision)
        if is_range(revision):
            problem = f"it follows the tags {revision}, so this checkout was read in their place"
            self.gaps.append(Gap(problem, "Pin a tag.", Matters.WHEN_REDECLARED))
        elif self.repository.is_guess(revision):
            self.assumed.add(f"{REVISION} {revision}")
        return served

    def instead_of(self, elsewhere: ElsewhereError, path: str) -> Checkout:
        """A mirror or an artifact may be made from this checkout, so edits at that path are judged."""
        if not self.side.has_below_top(path):
            raise elsewhere
        problem = f"{elsewhere.problem}, so this checkout's {path} was read in its place"
        self.gaps.append(Gap(problem, elsewhere.next_step, Matters.WHEN_REDECLARED))
        return self.side

    def failed(self, error: CrdsafeError) -> Deployment:
        """Nothing tells which files it reads, so it is taken to read all that its paths could mean."""
        declaration = self.declaration
        group, spec = type_of(declaration.document.manifest)[0], declaration.document.manifest.get("spec")
        if not self.declared and declaration.parent:
            with suppress(InputError):
                self.spec_of(declaration.document, "")
        patterns = [] if isinstance(error, ElsewhereError) else list(_paths_in(spec, only_lent=False))
        self.reach += (*patterns, *_paths_in(spec, only_lent=True), *self._bases_of(patterns))
        by_group = Deployer.ARGO if group == GROUPS[APPLICATION] else Deployer.FLUX
        deployer = by_group if is_followed(declaration.document.manifest) else Deployer.UNKNOWN
        return Deployment(declaration.identity, deployer, failure=error)

    def _bases_of(self, patterns: list[str]) -> Iterator[str]:
        """The files that the kustomizations at these paths take in, as globs."""
        files = (file for file in (self.side.files if patterns else ()) if file.endswith(KUSTOMIZATION_NAMES))
        for folder in map(parent_of, files):
            if any(globs.matches(folder, pattern) for pattern in patterns):
                with self.side.recording() as inputs, suppress(InputError):
                    kustomized_folder(self.side, folder, {})
                yield from map(globs.escaped, inputs)

    def completed(self, deployment: Deployment, inputs: set[str], above: Deployment | None) -> Deployment:
        """What went into its manifest bears on it too."""
        name, own = deployment.identity.name.name.encode(), {cited.file for cited in self.cited}
        patched = (f for f in above.folders if f.has_patches) if above else ()
        patches = (file for folder in patched for file, data in folder.files.items() if name in data)
        return replace(
            deployment,
            declared=tuple(self.declared),
            gaps=tuple(dict.fromkeys(self.gaps)),
            assumed=frozenset(self.assumed),
            inputs=frozenset(inputs),
            reach=tuple(self.reach),
            has_plugin=self.has_plugin,
            cited=(
                *self.cited,
                *(Citation(f) for f in patches if f not in own),
                *(above.cited if above else ()),
            ),
            secrets=frozenset(self.secrets) | (above.secrets if above else frozenset()),
        )


def _paths_in(spec: object, *, only_lent: bool) -> Iterator[str]:
    """As globs. Of a source in another repository, only values files that this one lends can be here."""
    settings = entries(
        without_keys(spec, {"values", "valuesObject", "patches", "postBuild", "postRenderers"})
    )
    named = [(key, _NOT_LITERAL.sub("*", text)) for key, text in settings if isinstance(text, str)]
    folders = [text for key, text in named if key in ("path", "chart") and text != "*"]
    for file in (text for key, text in named if key in ("valueFiles", "valuesFiles")):
        if file.startswith("$"):
            yield from_top(file.partition("/")[2])
        elif not only_lent:
            yield from (from_top(joined(folder, file)) for folder in (".", *folders))
    yield from () if only_lent else map(from_top, folders)
