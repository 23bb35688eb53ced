"""`diff --rendered`: releases that another tool has rendered, one file or folder for each.

A render does not say how its release is set up. So each deployer is taken to prune, and to do with a chart's
`crds/` the most that it can.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from kubectl_crdsafe.codec.yaml_load import to_utf8
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.features.gitops.checkout import Checkout, Scan, name_of
from kubectl_crdsafe.features.gitops.declarations import HELM_RELEASE
from kubectl_crdsafe.features.gitops.deployment import (
    Citation,
    CrdsPolicy,
    Deployer,
    Deployment,
    DeploymentChange,
    HelmAction,
    HelmHabits,
    Identity,
)
from kubectl_crdsafe.features.gitops.edits import is_prose
from kubectl_crdsafe.features.gitops.folders import holds_manifests, well_formed
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName
from kubectl_crdsafe.releases.render import documents_of

DEPLOYERS = {"argocd": Deployer.ARGO, "flux": Deployer.FLUX, "helm": Deployer.HELM}
# helmfile puts a hash of its own path in a folder's name, and that differs between two checkouts.
_NOT_THE_NAME = re.compile(r"^.+?-[0-9a-f]{8}-|\.(ya?ml|json)$")
_HOW = "Give a folder with one file or folder of manifests for each release."


class Renders:
    def __init__(self, folder: str, deployer: Deployer) -> None:
        self.root, self._deployer = Path(folder).resolve(), deployer
        if not (folder and self.root.is_dir()):
            raise InputError(f"{folder!r} is no folder", _HOW)
        self.checkout = Checkout.of(Scan.of(self.root))
        self._files: dict[str, list[str]] = {}
        for path, _ in self.checkout.children("."):
            if files := list(filter(self._may_hold_manifests, self.checkout.files_under(path))):
                self._files.setdefault(_NOT_THE_NAME.sub("", path), []).extend(files)

    @property
    def names(self) -> set[str]:
        return set(self._files)

    def holding(self, sieve: Callable[[bytes], object]) -> list[Deployment]:
        names = (name for name in self._files if sieve(b"".join(self._texts(name) or ())))
        return list(filter(None, map(self._deployment, names)))

    def changes_from(self, earlier: "Renders") -> Iterator[DeploymentChange]:
        for name in sorted(self.names | earlier.names):
            if earlier._texts(name) != self._texts(name):
                before, after = earlier._deployment(name), self._deployment(name)
                yield DeploymentChange(before, after, "" if after else "it is removed")

    def _may_hold_manifests(self, file: str) -> bool:
        is_yaml = file.endswith((".yaml", ".yml")) or "." not in name_of(file)
        return (
            "/." not in f"/{file}"
            and not is_prose(file)
            and (is_yaml or holds_manifests(self.checkout, file))
        )

    def _texts(self, name: str) -> list[bytes] | None:
        return list(map(self.checkout.peek, self._files[name])) if name in self._files else None

    def _deployment(self, name: str) -> Deployment | None:
        if name not in self._files:
            return None
        files, identity = self._files[name], Identity("Release", ObjectName("", name))
        cited = tuple(map(Citation, files))
        try:
            documents = tuple(document for file in files for document in self._documents(file))
        except CrdsafeError as error:
            return Deployment(identity, self._deployer, failure=error, cited=cited)
        is_helms = self._deployer is Deployer.HELM or (
            self._deployer is Deployer.FLUX
            and any(b"# Source: " in self.checkout.text(file) for file in files)
        )
        return Deployment(
            identity,
            self._deployer,
            documents,
            helm=self._habits(identity.name) if is_helms else None,
            prunes=True,
            deletes_on_removal=True,
            is_prerendered=True,
            has_unsure_name=True,
            cited=cited,
        )

    def _habits(self, name: ObjectName) -> HelmHabits:
        # Helm 4 overwrites crds/ on an install, and Flux may be set to on an upgrade too.
        writes = HelmAction(CrdsPolicy.REPLACE, takes_ownership=self._deployer is Deployer.FLUX)
        return HelmHabits(
            name, "", writes, writes if self._deployer is Deployer.FLUX else HelmAction(CrdsPolicy.SKIP)
        )

    def _documents(self, file: str) -> list[Document]:
        text = to_utf8(self.checkout.peek(file), file).decode()
        # Under a release's folder, the path is the chart's own.
        origin = file.partition("/")[2] if "/crds/" in file else file
        found = documents_of(f"---\n{text}" if text.startswith("# Source: ") else text, origin)
        documents = [well_formed(d) for d in found if d.manifest.get("kind") and d.manifest.get("apiVersion")]
        if not documents and re.search(r"(?m)^\s*[^\s#-]", text):
            raise InputError(f"{file} holds no manifests", "Check the command that wrote it.")
        return documents


def is_render_of(name: str, manifest: Json) -> bool:
    """Whether a render's name is that of this release, perhaps after its kind and its namespace."""
    own = ObjectName.of(manifest)
    *before, last = name.split("_")
    other_kind = "ks" if manifest.get("kind") == HELM_RELEASE else "hr"
    return last == own.name and other_kind not in before[:1]
