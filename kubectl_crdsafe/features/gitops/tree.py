"""What a checkout deploys, followed from Kustomizations and Applications down to the releases that they hold.

Building a folder is slow, so one is built, or "opened", only if its text may hold what is sought. Reading a
declaration opens nothing. It notes the sources and ConfigMaps that it lacked, and is read again if one turns
up.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.errors import CrdsafeError, InputError, UnreachableError, tolerating
from kubectl_crdsafe.features.gitops import declarations as kinds
from kubectl_crdsafe.features.gitops import folders, loose
from kubectl_crdsafe.features.gitops.argo import ApplicationReader
from kubectl_crdsafe.features.gitops.checkout import Checkout, folders_above
from kubectl_crdsafe.features.gitops.declarations import Declaration, Reading
from kubectl_crdsafe.features.gitops.deployment import (
    USE_RENDERED,
    Deployer,
    Deployment,
    Identity,
    UnaccountedError,
)
from kubectl_crdsafe.features.gitops.flux import FluxReader
from kubectl_crdsafe.features.gitops.generators import application_set, resource_set
from kubectl_crdsafe.features.gitops.marks import has_argo_finalizer, is_spared
from kubectl_crdsafe.features.gitops.rendered import Renderer
from kubectl_crdsafe.features.gitops.revisions import Repository
from kubectl_crdsafe.kube.objects import Document, ObjectName, dig

Sieve = Callable[[bytes], object]
_Wanted = tuple[str, ObjectName]
_Held = tuple[Declaration, Document]
_ARGO_KIND = re.compile(rb"kind\W+Application(Set)?\b")
# A name that is put together need not be in the text whole.
_COMPOSED_NAME = re.compile(rb"name(?:\W+[\w.-]*(?:\$\{|\{\{|<<)|Prefix|Suffix)")
# Only for speed: what these lead to is then never built alone.
_LIKELY_TOP = re.compile(r"cluster|flux|bootstrap|root|argo")
# A ConfigMap can be made with its own variables, and so never settle.
_MOST_READINGS = 5


class Tree:
    """`earlier` is the tree of what is deployed now, if that is known and is not this one."""

    def __init__(
        self, repository: Repository, checkout: Checkout, renderer: Renderer, earlier: "Tree | None" = None
    ) -> None:
        self.checkout = checkout
        # It grows with every change to the tree.
        self.edits = 0
        self._repository, self._renderer, self._earlier = repository, renderer, earlier
        # By the file that marks it, each thing that nothing else takes in, and those not yet looked at.
        self._roots: dict[str, Declaration] = {}
        self._waiting: dict[str, Declaration] = {}
        # Roots that lead to what deploys them, as the one that bootstraps a cluster does.
        self._self_deployed: set[Declaration] = set()
        self._read: dict[Declaration, Deployment] = {}
        self._texts: dict[Declaration, bytes] = {}
        self._documents: dict[Declaration, tuple[Document, ...]] = {}
        self._children: dict[Declaration, list[Declaration]] = {}
        self._broken: set[Declaration] = set()
        # By kind and name, then by where it is: the objects that declarations refer to.
        self._held: defaultdict[tuple[str, str], dict[object, _Held]] = defaultdict(dict)
        self._answers: defaultdict[_Wanted, dict[Declaration, Document | None]] = defaultdict(dict)
        self._sought: defaultdict[str, set[str]] = defaultdict(set)
        self._readings: Counter[tuple[Identity, ...]] = Counter()

    def discover(self, start: str) -> "Tree":
        """Whatever a Kustomization, an Application or an overlay takes in counts only as part of that."""
        checkout, taken = self.checkout, set[str]()

        def follow(file: str, root: Declaration) -> None:
            self._roots[file] = root
            self._follow(leads_on, root)
            taken.update(*(self.deployment(d).inputs for d in self._below([root]) if d.holds_manifests))

        entries = loose.entries(checkout, start)
        for file, kind, path in sorted(
            entries, key=lambda e: (e[1] == kinds.CHART, not _LIKELY_TOP.search(e[0]))
        ):
            if file in taken or (kind == kinds.CHART and not leads_on(loose.template_text(checkout, path))):
                continue
            if file == path and not leads_on(checkout.text(file)):
                self._waiting[file] = Declaration.of_path(kind, path)
            else:
                follow(file, Declaration.of_path(kind, path))
        # The Application that bootstraps Argo CD often lies, unlisted, beside the kustomization that installs
        # it.
        idle = [d.identity.name.name for d in self._roots.values() if not self._children.get(d)]
        beside = (file for folder in idle for file in checkout.files_under(folder) if file not in taken)
        for file in sorted(beside, key=lambda file: file.count("/")):
            is_manifests = file.endswith(folders.MANIFEST_SUFFIXES) and not loose.is_hidden(file, start)
            if not (is_manifests and file not in taken and leads_on(checkout.text(file))):
                continue
            if not (loose.chart_above(checkout, file) or self.deployed_folders() & {*folders_above(file)}):
                follow(file, Declaration.of_path(kinds.MANIFESTS, file))
        self.open_where(leads_on)
        return self

    @property
    def declarations(self) -> list[Declaration]:
        return [d for d in self._below(self._roots.values()) if d not in self._self_deployed]

    def deletes_on_removal(self, declaration: Declaration) -> bool:
        """Argo CD's own clients put its finalizer on an Application, where Git does not show it."""
        identity, deployment = declaration.identity, self.deployment(declaration)
        if identity.kind != kinds.APPLICATION or has_argo_finalizer(declaration.document.manifest):
            return identity.kind == kinds.APPLICATION or deployment.deletes_on_removal
        with tolerating(403):
            live = self._renderer.live_object(kinds.GROUPS[identity.kind], identity.kind, identity.name)
            return bool(live and has_argo_finalizer(live.manifest))
        return True

    def holding(self, sieve: Sieve) -> list[Deployment]:
        self.adopt_waiting(sieve)
        return [self.deployment(d) for d in self.declarations if d.holds_manifests and sieve(self.text(d))]

    def may_lack(self, text: bytes) -> bool:
        """Whether it may hold an object that was sought."""
        return bool(self._or_supplies(lambda _: False)(text))

    def deploys_itself(self, root: Identity) -> bool:
        return any(each.identity == root for each in self._self_deployed)

    def inputs(self) -> set[str]:
        return set().union(*(deployment.inputs for deployment in self.were_read()))

    def deployed_folders(self) -> set[str]:
        """What lies in one of these and is not taken in is left out on purpose, unless it is the top."""
        known = (each for each in self.were_read() if each.deployer is not Deployer.UNKNOWN)
        return {folder.path for each in known for folder in each.folders} - {"."}

    def were_read(self) -> list[Deployment]:
        return [self._read[d] for d in self.declarations if d in self._read]

    def adopt(self, kind: str, path: str) -> None:
        """Has a file, a folder or a chart count by itself, if this side has it."""
        if file := loose.marking_file(self.checkout, kind, path):
            self._waiting.pop(file, None)
            self._roots.setdefault(file, Declaration.of_path(kind, path))

    def keep(self, declaration: Declaration, parent: Declaration) -> None:
        """For one that has left its holder and stays in the cluster, unless it has nothing left to deploy."""
        kept = replace(declaration, parent=parent, lineage=(*parent.lineage, declaration.identity))
        if parent in self._children and not self.deployment(kept).failure:
            self._children[parent].append(kept)
            self.edits += 1

    def adopt_waiting(self, sieve: Sieve, among: Collection[str] | None = None) -> None:
        """Has the files that nothing takes in count by themselves."""
        due = self._waiting.keys() if among is None else self._waiting.keys() & among
        for file in sorted(
            f for f in due - (self.inputs() if due else set()) if sieve(self.checkout.text(f))
        ):
            self._roots[file] = self._waiting.pop(file)
            self.edits += 1

    def open_where(self, sieve: Sieve) -> None:
        """And whatever may hold an object that was sought, until nothing new turns up."""
        edits = -1
        while edits != self.edits:
            edits = self.edits
            self.adopt_waiting(self._or_supplies(sieve))
            self._follow(sieve)

    def _follow(self, sieve: Sieve, root: Declaration | None = None) -> None:
        while True:
            self._drop_taken_roots(self._below([root] if root else self._roots.values()))
            closed = (
                d for d in self._below([root] if root else self._roots.values()) if d not in self._children
            )
            is_wanted = self._or_supplies(sieve)
            due = [d for d in closed if d.holds_manifests and is_wanted(self.text(d))]
            if not due:
                return
            self.open(due)

    def open(self, declarations: Iterable[Declaration]) -> None:
        """Builds them side by side, and takes in what they declare."""
        due = {d: self.deployment(d) for d in declarations if d not in self._children}

        def contents(deployment: Deployment) -> tuple[Document, ...] | None:
            try:
                return self._renderer.source(deployment).objects
            except UnreachableError:
                raise
            except CrdsafeError:
                return None

        for parent, found in zip(due, concurrently(contents, due.values()), strict=True):
            self._broken.update([parent] if found is None else [])
            # One remote base must not hide all that lies below it.
            own = folders.own_manifests(due[parent]) if found is None else []
            self._documents[parent] = found or tuple(d for d in own if leads_on(repr(d.manifest).encode()))
            self._take_in(parent, due[parent].namespace)
            self.edits += 1
        for parent in due:
            self._drop_repeats(parent)
        if due:
            self._forget_outdated()

    def documents(self, declaration: Declaration) -> tuple[Document, ...]:
        """Empty until it is opened."""
        return self._documents.get(declaration, ())

    def is_broken(self, declaration: Declaration) -> bool:
        """Whether it could not be opened, so that what it holds is unknown."""
        return declaration in self._broken or bool(self.deployment(declaration).failure)

    def text(self, declaration: Declaration) -> bytes:
        if declaration not in self._texts:
            self._texts[declaration] = self.deployment(declaration).text()
        return self._texts[declaration]

    def deployment(self, declaration: Declaration) -> Deployment:
        if declaration not in self._read:
            above = self.deployment(declaration.parent) if declaration.parent else None
            find = partial(self._find, declaration)
            reading = Reading(declaration, self._repository, self.checkout, find, self._renderer.is_trusted)
            with self.checkout.recording() as inputs:
                try:
                    found = self._by_reader(reading)
                except UnreachableError:
                    raise
                except CrdsafeError as error:
                    found = reading.failed(error)
            self._read[declaration] = reading.completed(found, inputs, above)
            self._readings[declaration.lineage] += 1
        return self._read[declaration]

    def _by_reader(self, reading: Reading) -> Deployment:
        declaration = reading.declaration
        kind, manifest = declaration.identity.kind, declaration.document.manifest
        if not declaration.parent:
            return loose.deployment(reading)
        if kinds.type_of(manifest) == (kinds.OPERATOR_GROUP, kinds.RESOURCE_SET):
            return resource_set(reading)
        if not kinds.is_followed(manifest):
            reading.spec_of(declaration.document, "", manifest)
            raise UnaccountedError(kinds.why_unfollowed(manifest), f"If it is meant so: {USE_RENDERED}")
        if kind == kinds.APPLICATION_SET:
            return application_set(reading)
        if kind == kinds.APPLICATION:
            return ApplicationReader(reading).deployment()
        reader = FluxReader(reading)
        return reader.helm_release() if kind == kinds.HELM_RELEASE else reader.kustomization()

    def _below(self, tops: Iterable[Declaration]) -> list[Declaration]:
        found = list(tops)
        for each in found:
            found += self._children.get(each, ())
        return found

    def _take_in(self, parent: Declaration, namespace: str) -> None:
        self._children[parent] = []
        for document in self._documents[parent]:
            kind, name = document.manifest.get("kind"), ObjectName.of(document.manifest)
            if kinds.is_referred(document.manifest):
                for each in _artifact_names(document) if kind == kinds.GENERATOR else [name.name]:
                    self._held[str(kind), each][parent.lineage, name.namespace] = parent, document
            elif kinds.declares(document):
                usual = "argocd" if kind in (kinds.APPLICATION, kinds.APPLICATION_SET) else "default"
                child = Declaration.of(document, parent, namespace or usual)
                # The one that bootstraps a cluster holds itself.
                if child.identity not in parent.lineage:
                    self._children[parent].append(child)

    def _drop_repeats(self, parent: Declaration) -> None:
        """One manifest may be reached in two ways. The longer one has passed through all that patches it."""
        own = {(child.identity, child.document.origin) for child in self._children[parent]}
        for above in parent.ancestors if own else ():
            others = self._children.get(above, [])
            others[:] = [d for d in others if (d.identity, d.document.origin) not in own]

    def _drop_taken_roots(self, declarations: list[Declaration]) -> None:
        dropped = set()
        for each in declarations:
            if (each.holds_manifests or each in self._read) and each.lineage[0] not in dropped:
                for file in self._roots.keys() & self.deployment(each).inputs:
                    root = self._roots[file]
                    # A chart with one of its values files shares all its files with the chart alone.
                    if root.identity.kind == kinds.CHART and (
                        each.identity.kind == kinds.CHART or root.document.origin == file
                    ):
                        continue
                    if root.identity == each.lineage[0]:
                        self._self_deployed.update([root] if root is not each else [])
                    else:
                        dropped.add(self._roots.pop(file).identity)
                        self.edits += 1

    def _find(self, asker: Declaration, kind: str, name: ObjectName) -> Document | None:
        holder, found = self._nearest(asker.lineage, kind, name) or (None, None)
        self._answers[kind, name][asker] = found
        if not (holder and holder.lineage[0] == asker.lineage[0]) and name.name not in self._sought[kind]:
            self._sought[kind].add(name.name)
            self.edits += 1
        # The cluster has the plain text of an encrypted file, unless that is what changes.
        is_as_before = found and self._repository.before and found.origin not in self._repository.changed
        if kind == kinds.GENERATOR or (found and not ("sops" in found.manifest and is_as_before)):
            return found
        live = (
            self._renderer.live_object(kinds.REFERRED[kind], kind, name) if kind in kinds.REFERRED else None
        )
        # With no cluster to ask, one that is optional may be there all the same.
        may_exist = live or (not self._renderer.cluster and not kinds.REFERRED.get(kind))
        if (
            may_exist
            and not found
            and self._earlier
            and self._earlier._would_prune(asker.lineage, kind, name)
        ):
            return None
        if may_exist and not (live or found):
            raise InputError(f"{kind} {name} is not in the checkout")
        return live or found

    def _nearest(self, lineage: tuple[Identity, ...], kind: str, name: ObjectName) -> _Held | None:
        def is_meant(held: _Held) -> bool:
            holder, document = held
            namespace = ObjectName.of(document.manifest).namespace or self._namespace_of(holder)
            return namespace in ("", name.namespace) and self._is_alive(holder)

        def closeness(held: _Held) -> tuple[int, int, int]:
            """Each cluster's folder may have one of that name."""
            theirs = held[0].lineage
            folder = len({*folders_above(theirs[0].name.name)} & {*folders_above(lineage[0].name.name)})
            return (
                sum(theirs[:depth] == lineage[:depth] for depth in range(len(theirs) + 1)),
                folder,
                len(theirs),
            )

        return max(
            filter(is_meant, self._held.get((kind, name.name), {}).values()), key=closeness, default=None
        )

    def _namespace_of(self, holder: Declaration) -> str:
        return self._read[holder].namespace if holder in self._read else ""

    def _is_alive(self, declaration: Declaration) -> bool:
        root = declaration.lineage[0]
        return loose.marking_file(self.checkout, root.kind, root.name.name) in self._roots

    def _would_prune(self, lineage: tuple[Identity, ...], kind: str, name: ObjectName) -> bool:
        """Of an object that the cluster has and the later checkout lacks: whether the change deletes it."""
        if name.name not in self._sought[kind]:
            self._sought[kind].add(name.name)
            self.open_where(leads_on)
        held = self._nearest(lineage, kind, name)
        holder = self.deployment(held[0]) if held else None
        if not (held and holder):
            return False
        return (holder.prunes or holder.deployer is Deployer.UNKNOWN) and not is_spared(
            held[1].manifest, holder
        )

    def _forget_outdated(self) -> None:
        for (kind, name), answers in self._answers.items():
            for asker, answer in list(answers.items()) if (kind, name.name) in self._held else ():
                _, now = self._nearest(asker.lineage, kind, name) or (None, None)
                is_same = (now and now.manifest) == (answer and answer.manifest)
                if not is_same and self._readings[asker.lineage] < _MOST_READINGS:
                    del answers[asker]
                    for known in self._read, self._texts, self._documents, self._children:
                        known.pop(asker, None)
                    self._broken.discard(asker)

    def _or_supplies(self, sieve: Sieve) -> Sieve:
        # In a generator, Kustomize spells the kind with a small letter.
        signs = [
            (
                kinds.REFERRED[kind].encode(),
                re.compile(rf"kind\W+{kind}\b|{kind[1:]}Generator".encode()),
                names,
            )
            for kind, names in self._sought.items()
            if names and kind in kinds.REFERRED
        ]
        return lambda text: (
            sieve(text)
            or any(group in text and sign.search(text) and may_name(text, n) for group, sign, n in signs)
        )


def leads_on(text: bytes) -> bool:
    """Whether it may declare something that deploys further manifests."""
    by_argo = b"argoproj.io/" in text and _ARGO_KIND.search(text)
    return bool(b"kustomize.toolkit.fluxcd.io/v" in text or by_argo)


def names(text: bytes, wanted: Iterable[str]) -> bool:
    present = (name for name in map(str.encode, wanted) if name in text)
    return any(re.search(rb"(?<![\w-])%s(?![\w-])" % re.escape(name), text) for name in present)


def may_name(text: bytes, wanted: set[str]) -> bool:
    return bool(wanted and (names(text, wanted) or _COMPOSED_NAME.search(text)))


def _artifact_names(generator: Document) -> list[str]:
    listed = dig(generator.manifest, "spec", "artifacts")
    return [str(dig(artifact, "name")) for artifact in listed] if isinstance(listed, list) else []
