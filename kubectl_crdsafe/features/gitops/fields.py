"""Typed access to manifests that anyone may have written, and the kinds that tell a deployer what to deploy.

No server has validated them, so a value of the wrong type must become a message that names its path.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.deployment import Citation, Identity
from kubectl_crdsafe.kube.objects import Document, Json, ObjectName, group_version_of

_Value = TypeVar("_Value")
_WORDS = {str: "a string", bool: "true or false", int: "a whole number", dict: "a mapping", list: "a list"}
HELM_RELEASE, KUSTOMIZATION = "HelmRelease", "Kustomization"
APPLICATION, APPLICATION_SET = "Application", "ApplicationSet"
# A file or a kustomization that nothing in the checkout points to.
MANIFESTS = "Manifests"
GROUPS = {
    HELM_RELEASE: "helm.toolkit.fluxcd.io",
    KUSTOMIZATION: "kustomize.toolkit.fluxcd.io",
    APPLICATION: "argoproj.io",
    APPLICATION_SET: "argoproj.io",
}


class EncryptedError(InputError):
    """A manifest is there, but only as SOPS has encrypted it."""


@dataclass(frozen=True)
class Fields:
    """A key that is missing or null reads as empty, and one of another type is an error that names it."""

    data: Json
    path: str = ""

    def __bool__(self) -> bool:
        return bool(self.data)

    def __getitem__(self, key: str) -> "Fields":
        return Fields(self._get(key, {}), f"{self.path}.{key}")

    def has(self, key: str) -> bool:
        return self.data.get(key) is not None

    def text(self, key: str, default: str = "") -> str:
        return self._get(key, "") or default

    def required(self, key: str) -> str:
        if not (text := self.text(key)):
            raise InputError(f"{self.path}.{key} is missing", "Add it.")
        return text

    def flag(self, key: str, default: bool = False) -> bool:
        return self._get(key, default)

    def number(self, key: str) -> int:
        return self._get(key, 0)

    def texts(self, key: str) -> list[str]:
        return [_typed(item, "", f"{self.path}.{key}[{n}]") for n, item in enumerate(self._list(key))]

    def each(self, key: str) -> list["Fields"]:
        places = ((item, f"{self.path}.{key}[{n}]") for n, item in enumerate(self._list(key)))
        return [Fields(_typed(item, {}, path), path) for item, path in places]

    def strings(self) -> dict[str, str]:
        return {key: self.text(key) for key in self.data}

    def _list(self, key: str) -> list[Any]:
        return self._get(key, [])

    def _get(self, key: str, default: _Value) -> _Value:
        return _typed(self.data.get(key), default, f"{self.path}.{key}")


def _typed(value: Any, default: _Value, path: str) -> _Value:
    if value is None:
        return default
    if not isinstance(value, type(default)):
        quote = isinstance(default, str) and not isinstance(value, dict | list)
        raise InputError(
            f"{path} is not {_WORDS[type(default)]}", "Put it in quotes." if quote else "Correct it."
        )
    return value


@dataclass(frozen=True, eq=False)
class Declaration:
    identity: Identity
    document: Document
    # What deploys this manifest.
    parent: "Declaration | None" = None

    @classmethod
    def of(cls, document: Document, parent: "Declaration", namespace: str) -> "Declaration":
        identity = Identity(document.manifest["kind"], ObjectName.of(document.manifest, namespace))
        return cls(identity, document, parent)

    @property
    def spec(self) -> Fields:
        return Fields(self.document.manifest)["spec"]

    @property
    def ancestors(self) -> Iterator["Declaration"]:
        """The nearest first."""
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors

    @property
    def root(self) -> "Declaration":
        return self.parent.root if self.parent else self


def declares(document: Document) -> bool:
    return GROUPS.get(str(document.manifest.get("kind"))) == group_version_of(document.manifest)[0]


def citation(document: Document, *keys: str) -> Citation:
    manifest = document.manifest
    return Citation(document.origin, str(manifest.get("kind", "")), ObjectName.of(manifest).name, keys)
