"""Which deployments the changed files feed, and which of them are torn down.

Building every folder would be slow, so only what differs, or may refer to something that does, is opened.
What the change does not touch is left out, whether or not it can be read.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

from kubectl_crdsafe.features.gitops import globs, loose, marks
from kubectl_crdsafe.features.gitops.artifacts import IGNORE_FILE
from kubectl_crdsafe.features.gitops.chart_store import changed_charts
from kubectl_crdsafe.features.gitops.checkout import folders_above, name_of
from kubectl_crdsafe.features.gitops.declarations import (
    APPLICATION,
    CHART,
    GROUPS,
    HELM_RELEASE,
    PROVIDER,
    RESOURCE_SET,
    Declaration,
    is_referred,
)
from kubectl_crdsafe.features.gitops.deployment import Deployer, Deployment, DeploymentChange
from kubectl_crdsafe.features.gitops.edits import Edit, is_prose
from kubectl_crdsafe.features.gitops.folders import KUSTOMIZATION_NAMES, MANIFEST_SUFFIXES, holds_manifests
from kubectl_crdsafe.features.gitops.loose import chart_above
from kubectl_crdsafe.features.gitops.tree import Tree, leads_on, may_name, names
from kubectl_crdsafe.kube.objects import ObjectName, dig

_Pair = tuple[Declaration | None, Declaration | None]
_Successors = dict[Declaration | None, Declaration | None]
# The kinds that stand between a release and its chart.
_STAND_BETWEEN = (b"HelmChart", b"ExternalArtifact")
_CLUSTER_FOLDER = re.compile(r"(.*/)?(clusters?|envs?|environments)/[^/]+(?=/|$)")
_HELM_RELEASES = f"{GROUPS[HELM_RELEASE]}/v".encode()


def every_deployment(tree: Tree, start: str) -> list[DeploymentChange]:
    def settled() -> list[Deployment]:
        edits = -1
        while edits != tree.edits:
            edits = tree.edits
            tree.open_where(lambda text: b"apiVersion" in text)
            found = list(map(tree.deployment, tree.declarations))
        return found

    taken = set().union(*(deployment.inputs for deployment in settled()))
    for file, kind, path in loose.entries(tree.checkout, start):
        if kind == CHART and file not in taken:
            tree.adopt(kind, path)
    return [DeploymentChange(None, deployment) for deployment in settled()]


class Changes:
    def __init__(self, old: Tree, new: Tree, changed: frozenset[str]) -> None:
        self._old, self._new, self._changed = old, new, changed
        self._kept: set[Declaration] = set()
        # The names of the sources, ConfigMaps, Secrets and charts that differ.
        self._names = {name_of(chart) for chart in changed_charts(old.checkout, new.checkout, changed)}
        # Those of the files that a release could name as values, or as a packed chart.
        self._files = {name_of(f) for f in changed if f.endswith((*MANIFEST_SUFFIXES, ".tgz"))} - {
            *KUSTOMIZATION_NAMES
        }
        self._stirs_all_of_git = "." in self._names or any(name_of(file) == IGNORE_FILE for file in changed)

    def found(self) -> list[DeploymentChange]:
        """Opens what differs, then what may refer to that, until neither side shows anything new."""
        old, new, state = self._old, self._new, None
        for tree in old, new:
            tree.adopt_waiting(lambda text: b"apiVersion" in text, self._changed)
        while state != (state := (old.edits, new.edits, len(self._names))):
            pairs = _paired(old, new)
            successors = dict(pairs)
            touched = [pair for pair in pairs if self._is_touched(*pair)]
            for tree, side in (old, 0), (new, 1):
                due = [declaration for pair in touched if (declaration := pair[side])]
                # Reading a release shows which sources must be sought.
                list(map(tree.deployment, due))
                tree.open(each for each in due if each.holds_manifests)
            self._names.update(name for pair in touched for name in self._changed_referents(*pair))
            for tree in old, new:
                tree.open_where(self._may_be_affected)
            self._keep_survivors(touched, successors)
        changes = (self._change(was, now, successors) for was, now in touched)
        return [change for change in changes if change]

    def _keep_survivors(self, pairs: list[_Pair], successors: _Successors) -> None:
        """One that leaves the checkout and is not deleted goes on deploying from its folder."""
        for was in (was for was, now in pairs if was and not now and was not in self._kept):
            parent = successors.get(was.parent) if was.parent else None
            if parent and not self._is_deleted(was, successors):
                self._new.keep(was, parent)
                self._kept.add(was)

    def _may_be_affected(self, text: bytes) -> bool:
        takes_inputs = PROVIDER in self._names and b"inputsFrom" in text
        return takes_inputs or leads_on(text) or (_HELM_RELEASES in text and self._may_refer(text))

    def _may_refer(self, text: bytes) -> bool:
        if self._stirs_all_of_git or (
            (self._names or self._files) and any(kind in text for kind in _STAND_BETWEEN)
        ):
            return True
        names_files = b"valuesFile" in text or b".tgz" in text
        return may_name(text, self._names) or (names_files and names(text, self._files))

    def _is_touched(self, was: Declaration | None, now: Declaration | None) -> bool:
        if not (was and now):
            return True
        if was.parent and now.parent and was.parent.identity != now.parent.identity:
            return True
        # Reading a release may take requests to the cluster.
        is_as_written = not now.holds_manifests and was.document.manifest == now.document.manifest
        if is_as_written and not self._may_refer(str(now.document.manifest.get("spec")).encode()):
            return False
        return self._differs(self._old.deployment(was), self._new.deployment(now), now)

    def _differs(self, before: Deployment, after: Deployment, now: Declaration) -> bool:
        if before != after or str(before.failure) != str(after.failure):
            return True
        return bool(((after.failure or after.reach) and self._edited(before, after)) or self._is_stirred(now))

    def _is_stirred(self, holder: Declaration) -> bool:
        """Whether it cannot be opened, and holds a release that names something which changes."""
        if holder.identity.kind == RESOURCE_SET:
            return PROVIDER in self._names and dig(holder.document.manifest, "spec", "inputsFrom") is not None
        text = self._new.text(holder) if holder.holds_manifests and self._new.is_broken(holder) else b""
        return _HELM_RELEASES in text and names(text, self._names)

    def _edited(self, *sides: Deployment | None) -> frozenset[str]:
        known = [side for side in sides if side]
        patterns = {pattern for side in known for pattern in side.reach}
        reads_any = any(side.has_plugin for side in known)

        def is_in_reach(file: str) -> bool:
            if file.endswith(MANIFEST_SUFFIXES) and any(globs.matches(file, pattern) for pattern in patterns):
                return True
            is_below = any(globs.matches(folder, p) for folder in folders_above(file) for p in patterns)
            return is_below and not file.startswith(".") and (reads_any or self._may_be_read(file))

        in_reach = (file for file in self._changed if patterns and not is_prose(file) and is_in_reach(file))
        return frozenset(in_reach).union(*(self._changed & side.inputs for side in known))

    def _may_be_read(self, file: str) -> bool:
        """By Helm, Kustomize or a deployer itself."""
        sides = self._old.checkout, self._new.checkout
        is_manifests = file.endswith(MANIFEST_SUFFIXES) and any(holds_manifests(side, file) for side in sides)
        return (
            is_manifests
            or file.endswith(("sonnet", *KUSTOMIZATION_NAMES))
            or any(chart_above(s, file) for s in sides)
        )

    def _changed_referents(self, was: Declaration | None, now: Declaration | None) -> set[str]:
        def referents(tree: Tree, holder: Declaration | None) -> set[tuple[str, str]]:
            manifests = (document.manifest for document in (tree.documents(holder) if holder else ()))
            # A provider may be picked by its labels, so any one stands for all.
            named = (
                (m["kind"] if m["kind"] == PROVIDER else ObjectName.of(m).name, m)
                for m in filter(is_referred, manifests)
            )
            return {(name, repr(manifest)) for name, manifest in named}

        return {name for name, _ in referents(self._old, was) ^ referents(self._new, now)}

    def _change(
        self, was: Declaration | None, now: Declaration | None, successors: _Successors
    ) -> DeploymentChange | None:
        old, new = self._old, self._new
        before, after = old.deployment(was) if was else None, new.deployment(now) if now else None
        edited, teardown = self._edited(before, after), ""
        if was and before and not now:
            if not (self._is_deleted(was, successors) if was.parent else edited):
                return None
            deletes = old.deletes_on_removal(was)
            if before.failure and was.identity.kind == APPLICATION and not deletes:
                return None
            teardown = "it is removed" if deletes else ""
        elif was and now and before and after:
            teardown = self._pruned_on_the_way(was, now, successors) or _renaming(before, after)
            if not (teardown or self._differs(before, after, now)):
                return None
        above = tuple(map(new.deployment, now.ancestors)) if now else ()
        change = DeploymentChange(before, after, teardown, above=above, edited=edited)
        is_plain = now and not self._is_stirred(now) and Edit(change, old.checkout, new.checkout).is_plain()
        return replace(change, is_plain=bool(is_plain))

    def _is_deleted(self, declaration: Declaration, successors: _Successors) -> bool:
        """Whether a manifest that has left its holder is deleted from the cluster too."""
        if not (parent := declaration.parent):
            return False
        manifest, holder = declaration.document.manifest, self._old.deployment(parent)
        if successor := successors.get(parent):
            holder = self._new.deployment(successor)
            prunes = holder.prunes or holder.deployer is Deployer.UNKNOWN
            return prunes and not (self._new.is_broken(successor) or marks.is_spared(manifest, holder))
        deletes = not parent.parent or (
            self._old.deletes_on_removal(parent) and self._is_deleted(parent, successors)
        )
        return deletes and not marks.is_spared(manifest, holder, on_removal=bool(parent.parent))

    def _pruned_on_the_way(self, was: Declaration, now: Declaration, successors: _Successors) -> str:
        """One holder may prune a release before the other has taken it over."""
        if not (
            was.parent and was.parent.parent and now.parent and was.parent.identity != now.parent.identity
        ):
            return ""
        if self._old.deletes_on_removal(was) and self._is_deleted(was, successors):
            return f"{was.parent.identity} may prune it before {now.parent.identity} takes it over"
        return ""


def _paired(old: Tree, new: Tree) -> list[_Pair]:
    """Several clusters may each have a release of one name, so the closest are paired first."""
    earlier, later, pairs = old.declarations, new.declarations, []

    def cluster_of(declaration: Declaration) -> str:
        """A move from one cluster's folder to another's is a removal. A folder that is renamed is not."""
        root = declaration.lineage[0]
        usual = _CLUSTER_FOLDER.match(root.name.name)
        folder = (
            usual[0]
            if usual
            else root.name.name
            if old.deploys_itself(root) or new.deploys_itself(root)
            else ""
        )
        return folder if folder and old.checkout.is_folder(folder) and new.checkout.is_folder(folder) else ""

    keys: tuple[Callable[[Declaration], Hashable], ...] = (
        lambda d: d.lineage,
        lambda d: (d.identity, d.lineage[0]),
        lambda d: (d.identity, cluster_of(d)),
    )
    for key in keys:
        unpaired = defaultdict(list)
        for each in earlier:
            unpaired[key(each)].append(each)
        found = [(peers.pop(0) if (peers := unpaired.get(key(each))) else None, each) for each in later]
        pairs += [(was, now) for was, now in found if was]
        earlier, later = (
            [d for peers in unpaired.values() for d in peers],
            [now for was, now in found if not was],
        )
    return [*pairs, *((None, now) for now in later), *((was, None) for was in earlier)]


def _renaming(before: Deployment, after: Deployment) -> str:
    old, new = before.helm, after.helm
    if old and new and (old.name, old.stored_in) != (new.name, new.stored_in):
        return "its release name or namespace changes"
    return ""
