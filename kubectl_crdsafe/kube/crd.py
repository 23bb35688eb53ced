"""A CustomResourceDefinition, live or from a source, and the names that it goes by.

It stays raw JSON, so that no field is lost on the way back to the server. The names in its spec are only a
request: the server grants those that are free in the group, and lists them in the status.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Self

from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import (
    CRDS,
    Document,
    Json,
    ObjectName,
    Resource,
    annotations_of,
    dig,
    group_version_of,
    labels_of,
)


class Placement(StrEnum):
    """Where a CRD was found, which decides how Helm treats it."""

    CLUSTER = "cluster"
    FILE = "file"
    CRDS_FOLDER = "crds"
    TEMPLATE = "template"
    HOOK = "hook"


def is_crd(manifest: Json) -> bool:
    return manifest.get("kind") == CRDS.kind and str(manifest.get("apiVersion")).startswith(f"{CRDS.group}/")


@frozen
class Crd:
    manifest: Json
    placement: Placement = Placement.CLUSTER
    origin: str = "the cluster"
    # What comes from the live CRD, not the source: label and annotation keys, `conversion`, `caBundle`.
    carried: tuple[str, ...] = ()
    # Of a hook: the events that it runs on.
    hook_events: str = ""
    # The annotations of the `List` that it is an item of, if it is.
    list_annotations: Mapping[str, str] | None = None
    # Whether its webhook's Service is another than the source names.
    is_repointed: bool = False

    @property
    def is_hook_in_list(self) -> bool:
        return self.placement is Placement.HOOK and self.list_annotations is not None

    @property
    def as_stated(self) -> Document:
        """Its annotations as Helm finds them in the release's manifest, so without any that are carried."""
        stated = {key: value for key, value in self.annotations.items() if key not in self.carried}
        return Document({"metadata": {"annotations": stated}}, self.origin, self.list_annotations)

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def metadata(self) -> Json:
        metadata: Json = self.manifest["metadata"]
        return metadata

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.manifest)

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.manifest)

    @property
    def spec(self) -> Json:
        spec: Json = self.manifest["spec"]
        return spec

    @property
    def group(self) -> str:
        return str(self.spec["group"])

    @property
    def kind(self) -> str:
        return str(self.spec["names"]["kind"])

    @property
    def versions(self) -> dict[str, Json]:
        return {version["name"]: version for version in self.spec["versions"]}

    @property
    def served_versions(self) -> list[str]:
        return [name for name, version in self.versions.items() if version.get("served")]

    @property
    def storage_version(self) -> str:
        return next(name for name, version in self.versions.items() if version.get("storage"))

    @property
    def stored_versions(self) -> list[str]:
        """The versions that etcd may hold. A manifest has no history, so it has only its storage version."""
        stored = dig(self.manifest, "status", "storedVersions")
        return list(stored or [self.storage_version])

    @property
    def readable_version(self) -> str | None:
        """The version to read objects at: the storage version needs no conversion and prunes least."""
        served = self.served_versions
        return self.storage_version if self.storage_version in served else next(iter(served), None)

    @property
    def preferred_version(self) -> str | None:
        """What kubectl and the garbage collector write at. Other CRDs of the group have no say in it."""
        return min(self.served_versions, key=version_priority, default=None)

    @property
    def conversion_webhook(self) -> Json | None:
        """The webhook's `clientConfig`, if a webhook converts this CRD's objects."""
        if dig(self.spec, "conversion", "strategy") != "Webhook":
            return None
        return dig(self.spec, "conversion", "webhook", "clientConfig") or {}

    @property
    def webhook_service(self) -> ObjectName | None:
        service = dig(self.conversion_webhook, "service")
        return ObjectName(service.get("namespace", ""), service.get("name", "")) if service else None

    @property
    def webhook_port(self) -> int:
        return dig(self.conversion_webhook, "service", "port") or 443

    @property
    def webhook_address(self) -> object:
        """Equal for two CRDs that call the same converter, or none."""
        if (config := self.conversion_webhook) is None:
            return None
        service = config.get("service") or {}
        place = service.get("namespace"), service.get("name"), service.get("path") or ""
        return config.get("url") or (*place, self.webhook_port)

    @property
    def terminating(self) -> bool:
        return bool(self.metadata.get("deletionTimestamp"))

    @property
    def revision(self) -> tuple[object, object]:
        """Of a live CRD: it differs once the spec has been written, or the CRD made anew."""
        return self.metadata["uid"], self.metadata.get("generation")

    def as_replacement(self) -> "Crd":
        """Written whole, it takes away the conversion that a controller has added to the live one."""
        return self if self.spec.get("conversion") else self.with_spec(conversion={"strategy": "None"})

    def with_spec(self, **fields: object) -> "Crd":
        """A copy with these spec fields set, or with None removed."""
        spec = {key: value for key, value in {**self.spec, **fields}.items() if value is not None}
        return replace(self, manifest={**self.manifest, "spec": spec})

    def with_stored_versions(self, versions: Iterable[str]) -> "Crd":
        """A copy by which etcd may hold these versions too."""
        stored = list(dict.fromkeys((*self.stored_versions, *versions)))
        status = {**(self.manifest.get("status") or {}), "storedVersions": stored}
        return replace(self, manifest={**self.manifest, "status": status})

    def with_ca_bundle(self, bundle: str | None) -> "Crd":
        config = {key: value for key, value in (self.conversion_webhook or {}).items() if key != "caBundle"}
        return self._with_client_config(config | ({"caBundle": bundle} if bundle else {}))

    def with_webhook_service(self, name: ObjectName) -> "Crd":
        config = self.conversion_webhook or {}
        service = config["service"] | {"namespace": name.namespace, "name": name.name}
        return replace(self._with_client_config(config | {"service": service}), is_repointed=True)

    def _with_client_config(self, config: Json) -> "Crd":
        webhook = {**(self.spec["conversion"].get("webhook") or {}), "clientConfig": config}
        return self.with_spec(conversion={**self.spec["conversion"], "webhook": webhook})

    def schema(self, version: str) -> Json:
        return dig(self.versions[version], "schema", "openAPIV3Schema") or {}

    def schema_or_stored(self, version: str) -> Json:
        """For a version that only an earlier or later CRD has, the storage version's schema."""
        return self.schema(version if version in self.versions else self.storage_version)

    def has_status_subresource(self, version: str) -> bool:
        return dig(self.versions.get(version), "subresources", "status") is not None

    def condition(self, name: str) -> Json:
        conditions = dig(self.manifest, "status", "conditions") or []
        return next((condition for condition in conditions if condition["type"] == name), {})

    def managers_of(self, *keys: str) -> set[str]:
        """The field managers that own this part of the spec."""
        path = ("fieldsV1", "f:spec", *(f"f:{key}" for key in keys))
        entries = self.metadata.get("managedFields") or []
        return {entry["manager"] for entry in entries if dig(entry, *path) is not None}

    def resource(self, version: str) -> Resource:
        names, namespaced = self.spec["names"], self.spec["scope"] == "Namespaced"
        aliases = names.get("singular") or self.kind.lower(), tuple(names.get("shortNames") or ())
        return Resource(self.group, version, names["plural"], self.kind, namespaced, *aliases)


def version_priority(version: str) -> tuple[int, int, int, str]:
    """Sorts as discovery does: stable, beta, alpha, each with the highest first, then any other by name."""
    if not (match := re.fullmatch(r"v(\d+)(?:(alpha|beta)(\d+))?", version)):
        return 3, 0, 0, version
    return (None, "beta", "alpha").index(match[2]), -int(match[1]), -int(match[3] or 0), version


def is_instance(manifest: Json, crd: Crd) -> bool:
    return manifest.get("kind") == crd.kind and group_version_of(manifest)[0] == crd.group


def instances(documents: tuple[Document, ...], crd: Crd) -> list[Document]:
    return [document for document in documents if is_instance(document.manifest, crd)]


def crd_names(documents: Iterable[Document]) -> set[str]:
    return {ObjectName.of(document.manifest).name for document in documents if is_crd(document.manifest)}


@frozen
class CrdNames:
    plural: str
    singular: str
    short_names: frozenset[str]
    kind: str
    list_kind: str

    @classmethod
    def requested_by(cls, holder: Crd | Resource) -> Self:
        if isinstance(holder, Resource):
            # Discovery does not give the list kind.
            aliases = holder.singular, frozenset(holder.short_names)
            return cls(holder.plural, *aliases, holder.kind, f"{holder.kind}List")
        names = cls._of(holder.spec["names"])
        singular, list_kind = names.singular or names.kind.lower(), names.list_kind or f"{names.kind}List"
        return replace(names, singular=singular, list_kind=list_kind)

    @classmethod
    def accepted_for(cls, crd: Crd) -> Self:
        return cls._of(dig(crd.manifest, "status", "acceptedNames") or {})

    @classmethod
    def held_by(cls, holder: Crd | Resource) -> Self:
        """What the server has granted a live CRD, or what one that it has not yet seen asks for."""
        if isinstance(holder, Crd) and dig(holder.manifest, "status", "acceptedNames", "plural"):
            return cls.accepted_for(holder)
        return cls.requested_by(holder)

    @classmethod
    def _of(cls, names: Json) -> Self:
        keys = "plural", "singular", "kind", "listKind"
        plural, singular, kind, list_kind = (names.get(key) or "" for key in keys)
        return cls(plural, singular, frozenset(names.get("shortNames") or ()), kind, list_kind)

    def shared_with(self, other: "CrdNames") -> set[str]:
        """Within a group, the server keeps the names of resources apart, and those of kinds."""
        resources = self._resources & other._resources
        return (resources | ({self.kind, self.list_kind} & {other.kind, other.list_kind})) - {""}

    def repeating(self, accepted: "CrdNames") -> set[str]:
        """The names that the server refuses because the same CRD already has them in another role.

        It grants a new CRD all its names at once, so only an update can conflict with itself.
        """
        refused = set()
        if self.singular != accepted.singular and self.singular in {accepted.plural, *self.short_names}:
            refused = {self.singular} & accepted._resources
        added = self.short_names - accepted.short_names
        return refused | (added & {accepted.plural, accepted.singular} & {self.plural, self.singular})

    @property
    def all(self) -> set[str]:
        return {*self._resources, self.kind, self.list_kind} - {""}

    @property
    def _resources(self) -> set[str]:
        return {self.plural, self.singular, *self.short_names}
