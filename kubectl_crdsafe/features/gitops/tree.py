"""What a checkout deploys, followed from Kustomizations and Applications down to the releases that they hold.

Building a folder is slow, so one is built, or "opened", only if its text may hold what is sought.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops import fields as kinds
from kubectl_crdsafe.features.gitops import folders
from kubectl_crdsafe.features.gitops.argo import ApplicationReader, application_set
from kubectl_crdsafe.features.gitops.checkout import Checkout, joined
from kubectl_crdsafe.features.gitops.deployment import (
    Chart,
    Citation,
    Deployer,
    Deployment,
    Folder,
    Identity,
    is_spared,
)
from kubectl_crdsafe.features.gitops.fields import Declaration, EncryptedError, citation, declares
from kubectl_crdsafe.features.gitops.flux import FluxReader
from kubectl_crdsafe.features.gitops.rendered import Renderer
from kubectl_crdsafe.kube.objects import Document, ObjectName, group_version_of

SOURCE_GROUP = "source.toolkit.fluxcd.io"
_DECLARES_OTHERS = re.compile(rb"kustomize\.toolkit\.fluxcd\.io/v\d|kind\W+Application(Set)?\b")
# A name that is put together need not be in the text whole.
_COMPOSED_NAME = re.compile(rb"name\W+[\w.-]*(\$\{|\{\{)|name(Prefix|Suffix)")
_USUAL_NAMESPACES = {kinds.APPLICATION: "argocd", kinds.APPLICATION_SET: "argocd"}


class Tree:
    """`earlier` gives the tree of what is deployed now, which may be this one. With None, that is unknown."""

    def __init__(self, checkout: Checkout, renderer: Renderer, earlier: Callable[[], "Tree"] | None) -> None:
        self.checkout = checkout
        self.declarations: list[Declaration] = []
        # The specs of the sources that each one was read with.
        self.referred: defaultdict[Declaration, list[object]] = defaultdict(list)
        self._renderer, self._earlier = renderer, earlier
        self._deployments: dict[Declaration, Deployment] = {}
        self._opened: dict[Declaration, tuple[Document, ...]] = {}
        self._texts: dict[Declaration, bytes] = {}
        self._reading: set[Declaration] = set()
        # Files and folders of which it is not yet known whether something takes them in.
        self._waiting: list[Declaration] = []

    def discover(self, start: str) -> "Tree":
        """Whatever a Kustomization, an Application or an overlay takes in counts only as part of that."""
        checkout = self.checkout
        paths = [start] if checkout.is_file(start) or folders.kustomization_in(checkout, start) else []
        if not paths and checkout.is_folder(start):
            paths = list(folders.entries_under(checkout, start, (".yaml", ".yml", ".json")))
        charts = [
            path for path in paths if checkout.is_folder(path) and folders.is_only_a_chart(checkout, path)
        ]
        roots = [_root(path) for path in paths if path not in charts]
        taken = {file for root in roots for file in self._files([root]) - {self._key_file(root)}}
        # Those that lead to others go first, so that most of what they take in is never built alone.
        self._waiting = sorted(
            roots,
            key=lambda r: (self.deployment(r).parts[:1] == (), not self._leads_on(r), len(self._files([r]))),
        )
        while self._waiting:
            root = self._waiting.pop(0)
            if self._key_file(root) in taken:
                continue
            known = len(self.declarations)
            self.declarations.append(root)
            self.open_where(_DECLARES_OTHERS.search, start=known)
            files = self._files(self.declarations[known + 1 :])
            taken |= files
            shadowed = {d for d in self.declarations if not d.parent and self._key_file(d) in files}
            self.declarations = [
                d for d in self.declarations if d not in shadowed and d.root not in shadowed - {root}
            ]
        self._drop_repeats()
        unused = (chart for chart in charts if joined(chart, "Chart.yaml") not in taken)
        self.declarations += (_root(chart) for chart in unused if folders.templates_releases(checkout, chart))
        return self

    def open_where(self, sieve: Callable[[bytes], object], start: int = 0) -> None:
        """A level at a time. Those that take variables wait, since the others may yet lead to those."""
        while start < len(self.declarations):
            level = [d for d in self.declarations[start:] if d.identity.kind != kinds.HELM_RELEASE]
            start = len(self.declarations)
            plain = [d for d in level if "substituteFrom" not in str(d.document.manifest)]
            self.open(d for d in plain if sieve(self.text(d)))
            if len(plain) < len(level):
                self.open_where(sieve, start)
                start = len(self.declarations)
                self.open(d for d in level if sieve(self.text(d)))

    def open(self, declarations: Iterable[Declaration]) -> None:
        """Builds them side by side, and takes in what they declare. A failure becomes the deployment's."""
        due = {d: self.deployment(d) for d in declarations if d not in self._opened}

        def contents(deployment: Deployment) -> tuple[Document, ...] | CrdsafeError:
            try:
                return self._renderer.source(replace(deployment, helm=None)).objects
            except CrdsafeError as error:
                return error

        # Reading one may have opened another, in search of its source.
        due = {d: deployment for d, deployment in due.items() if d not in self._opened}
        built = concurrently(contents, due.values())
        for (parent, deployment), found in zip(due.items(), built, strict=True):
            if isinstance(found, CrdsafeError):
                self._deployments[parent] = replace(deployment, failure=found)
                found = ()
            self._opened[parent] = found
            for document in filter(declares, found):
                usual = _USUAL_NAMESPACES.get(document.manifest["kind"], "default")
                child = Declaration.of(document, parent, deployment.namespace or usual)
                # The one that bootstraps a cluster holds itself, and its siblings a second time.
                if not any(above.identity == child.identity for above in child.ancestors):
                    self.declarations.append(child)

    def documents(self, declaration: Declaration) -> tuple[Document, ...]:
        """Empty until it is opened."""
        return self._opened.get(declaration, ())

    def deployment(self, declaration: Declaration) -> Deployment:
        if declaration not in self._deployments:
            self._reading.add(declaration)
            try:
                found = self._read(declaration)
            except CrdsafeError as error:
                deployer = Deployer.ARGO if declaration.identity.kind in _USUAL_NAMESPACES else Deployer.FLUX
                deployer = deployer if declaration.parent else Deployer.UNKNOWN
                cited = (citation(declaration.document),)
                found = Deployment(declaration.identity, deployer, failure=error, cited=cited)
            self._reading.remove(declaration)
            above = self.deployment(declaration.parent) if declaration.parent else None
            self._deployments[declaration] = _within(found, above) if above else found
        return self._deployments[declaration]

    def text(self, declaration: Declaration) -> bytes:
        """All that goes into it. Without the zero bytes, words are found in UTF-16 too."""
        if declaration not in self._texts:
            pieces = (piece for part in self.deployment(declaration).parts for piece in _pieces(part))
            self._texts[declaration] = b"\n".join(pieces).replace(b"\0", b"")
        return self._texts[declaration]

    def _read(self, declaration: Declaration) -> Deployment:
        checkout, kind = self.checkout, declaration.identity.kind
        if kind == kinds.MANIFESTS:
            path = declaration.document.origin
            if not checkout.is_folder(path):
                whole = folders.plain_folder(checkout, path, [path])
            elif folders.is_only_a_chart(checkout, path):
                raise InputError(
                    "it is a chart that deploys other releases, and nothing here says with which values",
                    "Commit the Application that deploys it here, or check its render with --gitops.",
                )
            else:
                whole = folders.kustomized_folder(checkout, path, {})
            cited = (Citation(self._key_file(declaration)),)
            return Deployment(declaration.identity, Deployer.UNKNOWN, (whole,), cited=cited)
        if kind == kinds.APPLICATION_SET:
            return application_set(declaration, checkout)
        if kind == kinds.APPLICATION:
            return ApplicationReader(declaration, checkout).deployment()
        reader = FluxReader(declaration, checkout, lambda wanted, name: self._find(wanted, name, declaration))
        return reader.helm_release() if kind == kinds.HELM_RELEASE else reader.kustomization()

    def _find(self, kind: str, name: ObjectName, asker: Declaration) -> Document | None:
        _, found = self._in_checkout(kind, name, asker) or (None, None)
        if not found:
            found = self._renderer.live_object(_group_of(kind), kind, name)
            found = None if found and self._is_pruned(kind, name) else found
        elif "sops" in found.manifest:
            # The cluster has the plain text of an encrypted file, unless that is what changes.
            file, group = found.origin, _group_of(kind)
            found = self._renderer.live_object(group, kind, name) if self._is_as_before(file) else None
            if not found:
                raise EncryptedError(f"{kind} {name} is encrypted in {file}")
        self.referred[asker].append(found and found.manifest.get("spec"))
        return found

    def _in_checkout(
        self, kind: str, name: ObjectName, asker: Declaration | None = None
    ) -> tuple[Deployment, Document] | None:
        """With what deploys it. Of several, the one that is nearest to `asker`."""
        group = _group_of(kind)
        # In a generator, Kustomize spells the kind with a small letter.
        sign = re.compile((group or rf"kind\W+{kind}\b|{kind[1:]}Generator").encode())

        def may_hold(holder: Declaration) -> bool:
            if holder.identity.kind == kinds.HELM_RELEASE or holder in self._reading:
                return False
            return bool(sign.search(self.text(holder))) and may_name(self.text(holder), name.name)

        def opened() -> Iterator[tuple[Declaration, tuple[Document, ...]]]:
            near = (*asker.ancestors, *(d for d in self._opened if d.root is asker.root)) if asker else ()
            return ((holder, self._opened[holder]) for holder in dict.fromkeys((*near, *self._opened)))

        def holders() -> Iterator[tuple[Declaration, tuple[Document, ...]]]:
            yield from opened()
            self.open(filter(may_hold, list(self.declarations)))
            yield from opened()
            for root in filter(may_hold, self._waiting):
                with suppress(CrdsafeError):
                    yield root, self._renderer.source(self.deployment(root)).objects

        for holder, documents in holders():
            for document in documents:
                manifest, deployment = document.manifest, self._deployments[holder]
                is_of_kind = manifest.get("kind") == kind and group_version_of(manifest)[0] == group
                if is_of_kind and ObjectName.of(manifest, deployment.namespace or name.namespace) == name:
                    return deployment, document
        return None

    def _is_pruned(self, kind: str, name: ObjectName) -> bool:
        """Of an object that the cluster has and the checkout lacks: whether this change deletes it."""
        if not (found := self._earlier and self._earlier()._in_checkout(kind, name)):
            return False
        holder, document = found
        prunes = holder.prunes or holder.deployer is Deployer.UNKNOWN
        return prunes and not is_spared(document.manifest, holder.deployer)

    def _is_as_before(self, file: str) -> bool:
        before = self._earlier and self._earlier().checkout
        return bool(before and before.is_file(file) and before.read(file) == self.checkout.read(file))

    def _leads_on(self, root: Declaration) -> bool:
        return bool(_DECLARES_OTHERS.search(self.text(root)))

    def _key_file(self, root: Declaration) -> str:
        path = root.document.origin
        with suppress(InputError):
            return (self.checkout.is_folder(path) and folders.kustomization_in(self.checkout, path)) or path
        return path

    def _files(self, declarations: Iterable[Declaration]) -> set[str]:
        readable = (self.deployment(d) for d in declarations if d.identity.kind != kinds.HELM_RELEASE)
        return {file for deployment in readable for file in deployment.files}

    def _drop_repeats(self) -> None:
        """One manifest may be reached in two ways. The longer one has passed through all that patches it."""
        deepest: dict[object, Declaration] = {}
        for each in sorted(self.declarations, key=lambda d: len(list(d.ancestors))):
            deepest[each.identity, each.document.origin, each.root] = each
        kept = set(deepest.values())
        self.declarations = [d for d in self.declarations if d in kept]


def may_name(text: bytes, name: str) -> bool:
    stem = re.escape(name).encode()
    return bool(re.search(rb"(?<![\w-])%s(?![\w-])" % stem, text) or _COMPOSED_NAME.search(text))


def _root(path: str) -> Declaration:
    return Declaration(Identity(kinds.MANIFESTS, ObjectName("", path)), Document({}, path))


def _group_of(kind: str) -> str:
    return "" if kind in ("ConfigMap", "Secret") else SOURCE_GROUP


def _within(deployment: Deployment, above: Deployment) -> Deployment:
    """What went into the manifest of a deployment bears on it too."""
    name = deployment.identity.name.name.encode()
    built = (part for part in above.parts if isinstance(part, Folder) and part.kustomization)
    patches = (Citation(file) for folder in built for file, data in folder.files.items() if name in data)
    own = {cited.file for cited in deployment.cited}
    cited = (*deployment.cited, *(patch for patch in patches if patch.file not in own), *above.cited)
    return replace(deployment, cited=cited, secrets=deployment.secrets | above.secrets)


def _pieces(part: Chart | Folder | Document) -> Iterator[bytes]:
    if isinstance(part, Document):
        yield repr(part.manifest).encode()
    elif isinstance(part, Folder):
        yield from part.files.values()
        yield repr((part.kustomization, part.variables)).encode()
    elif part.address.files:
        # A remote chart is opened only if it changes. Its own files cannot.
        yield from part.address.files.values()
        yield repr((part.values, part.value_files)).encode()
