"""Which deployments of a checkout differ from those of an earlier one, and which of them are torn down.

Building every folder would be slow, so only what differs, or may refer to something that does, is opened.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.features.gitops import deployment
from kubectl_crdsafe.features.gitops.chart_store import local_chart
from kubectl_crdsafe.features.gitops.checkout import Checkout, ElsewhereError, FluxFiles
from kubectl_crdsafe.features.gitops.deployment import Deployer, Deployment, DeploymentChange, Identity
from kubectl_crdsafe.features.gitops.fields import GROUPS, HELM_RELEASE, KUSTOMIZATION, Declaration
from kubectl_crdsafe.features.gitops.tree import SOURCE_GROUP, Tree, may_name
from kubectl_crdsafe.kube.objects import ObjectName, group_version_of

_HELM_RELEASES = re.compile(re.escape(GROUPS[HELM_RELEASE]).encode() + rb"/v\d")
# A release that has one of these may depend on files that its folder does not name.
_FAR_REACHING = re.compile(r"kind\W+HelmChart\b|valuesFiles|\.tgz")


def every_deployment(tree: Tree) -> list[DeploymentChange]:
    tree.open_where(lambda text: text)
    return [DeploymentChange(None, tree.deployment(each)) for each in list(tree.declarations)]


def changed_deployments(old: Tree, new: Tree) -> list[DeploymentChange]:
    """Opens what differs, then what may refer to that, until neither side shows anything new."""
    names: set[str] = set()
    charts: set[str] | None = None

    def may_be_affected(text: bytes) -> bool:
        return bool(_HELM_RELEASES.search(text)) and _may_refer(text, names, charts or ())

    while True:
        size = len(old.declarations), len(new.declarations), len(names)
        for tree, other in (new, old), (old, new):
            peers = _by_identity(other)
            holders = [d for d in tree.declarations if d.identity.kind != HELM_RELEASE]
            tree.open(d for d in holders if _differs(tree, d, other, peers[d.identity]) and tree.text(d))
        names |= _changed_referents(old, new)
        if charts is None and any(b"GitRepository" in text for text in _release_texts(new)):
            charts = set(_changed_charts(FluxFiles(old.checkout), FluxFiles(new.checkout)))
        for tree in new, old:
            tree.open_where(may_be_affected)
        if size == (len(old.declarations), len(new.declarations), len(names)):
            return list(_changes(old, new, names))


def _changes(old: Tree, new: Tree, names: set[str]) -> Iterator[DeploymentChange]:
    earlier, later = _by_identity(old), _by_identity(new)
    for each in list(new.declarations):
        peers = earlier[each.identity]
        peer = next((p for p in peers if p.root.identity == each.root.identity), next(iter(peers), None))
        moved = peer and _pruned_on_the_way(old, peer, new, each)
        manifest = each.document.manifest
        if each.identity.kind == HELM_RELEASE and not moved and peer and peer.document.manifest == manifest:
            # Reading one may take requests to the cluster.
            text = str(each.spec.data)
            if not ("GitRepository" in text or _may_refer(text.encode(), names, ())):
                continue
        if moved or _differs(new, each, old, [peer] if peer else []):
            before, after = old.deployment(peer) if peer else None, new.deployment(each)
            yield DeploymentChange(before, after, moved or _renaming(before, after))
    for each in list(old.declarations):
        if not later[each.identity] and (_is_deleted(old, each, new, later) or _is_loose(old, each)):
            before = old.deployment(each)
            yield DeploymentChange(before, None, "it is removed" if before.deletes_on_removal else "")


def _by_identity(tree: Tree) -> defaultdict[Identity, list[Declaration]]:
    found = defaultdict(list)
    for each in tree.declarations:
        found[each.identity].append(each)
    return found


def _differs(tree: Tree, declaration: Declaration, other: Tree, peers: list[Declaration]) -> bool:
    ours = tree.deployment(declaration)
    if ours.failure and not isinstance(ours.failure, ElsewhereError) and not ours.parts:
        # Nothing tells which files it reads.
        return True

    def is_alike(peer: Declaration) -> bool:
        theirs = other.deployment(peer)
        if ours.parts or theirs.parts or not ours.failure:
            return ours == theirs
        return (
            str(ours.failure) == str(theirs.failure)
            and peer.spec == declaration.spec
            and other.referred[peer] == tree.referred[declaration]
        )

    return not any(map(is_alike, peers))


def _release_texts(tree: Tree) -> Iterator[bytes]:
    texts = (tree.text(d) for d in list(tree.declarations) if d.identity.kind != HELM_RELEASE)
    return filter(_HELM_RELEASES.search, texts)


def _may_refer(text: bytes, names: Iterable[str], charts: Iterable[str]) -> bool:
    from_git = b"GitRepository" in text and any(name == "." or may_name(text, name) for name in charts)
    far_reaching = _FAR_REACHING.search(text.decode(errors="replace"))
    return bool(from_git or far_reaching or any(may_name(text, name) for name in names))


def _changed_referents(old: Tree, new: Tree) -> set[str]:
    """The names of the sources, ConfigMaps and Secrets that differ."""

    def referents(tree: Tree) -> set[tuple[str, str, Identity]]:
        return {
            (ObjectName.of(document.manifest).name, repr(document.manifest), holder.root.identity)
            for holder in tree.declarations
            for document in tree.documents(holder)
            if document.manifest.get("kind") in ("ConfigMap", "Secret")
            or group_version_of(document.manifest)[0] == SOURCE_GROUP
        }

    return {name for name, _, _ in referents(old) ^ referents(new)}


def _changed_charts(old: Checkout, new: Checkout) -> Iterator[str]:
    """The last name of each folder whose chart differs."""
    paths = (path for side in (old, new) for path, _ in side.walk("."))
    for folder in {posixpath.dirname(p) or "." for p in paths if posixpath.basename(p) == "Chart.yaml"}:
        with suppress(CrdsafeError):
            if local_chart(old, folder) == local_chart(new, folder):
                continue
        yield posixpath.basename(folder)


def _renaming(before: Deployment | None, after: Deployment) -> str:
    old, new = before and before.helm, after.helm
    if old and new and (old.name, old.stored_in) != (new.name, new.stored_in):
        return "its release name or namespace changes"
    return ""


def _is_deleted(
    old: Tree, declaration: Declaration, new: Tree, later: dict[Identity, list[Declaration]]
) -> bool:
    """Whether a manifest that has left the checkout is deleted from the cluster too."""
    if not (parent := declaration.parent):
        return False
    holder = old.deployment(parent)
    if successor := next(iter(later[parent.identity]), None):
        holder = new.deployment(successor)
        deletes = (holder.prunes or holder.deployer is Deployer.UNKNOWN) and not holder.failure
    else:
        deletes = not parent.parent or (holder.deletes_on_removal and _is_deleted(old, parent, new, later))
    return deletes and not deployment.is_spared(declaration.document.manifest, holder.deployer)


def _is_loose(tree: Tree, declaration: Declaration) -> bool:
    """Whether it is manifests that nothing points to. Whatever applies them may prune them."""
    readable = not declaration.parent and not tree.deployment(declaration).failure
    return readable and b"apiVersion" in tree.text(declaration)


def _pruned_on_the_way(old: Tree, was: Declaration, new: Tree, now: Declaration) -> str:
    """Flux may prune a release from one Kustomization before the other has taken it over."""
    if not (was.parent and now.parent and was.parent.identity != now.parent.identity):
        return ""
    may_go = was.parent.identity.kind == KUSTOMIZATION and old.deployment(was).deletes_on_removal
    if may_go and _is_deleted(old, was, new, _by_identity(new)):
        return f"{was.parent.identity} may prune it before {now.parent.identity} takes it over"
    return ""
