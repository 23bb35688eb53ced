"""Embedded resources, whose apiVersion, kind and metadata follow Kubernetes' rules, not the schema's.

Kubernetes' rules for names and labels are here too. String formats and CEL share them.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from kubectl_crdsafe.kube.objects import Json, ObjectPath

KEYWORD = "x-kubernetes-embedded-resource"
RESOURCE_FIELDS = frozenset({"apiVersion", "kind", "metadata"})
_MAX_ANNOTATION_BYTES = 256 * 1024
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d?:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")


def is_dns1123_label(text: str) -> bool:
    return len(text) <= 63 and bool(_DNS_LABEL.fullmatch(text))


def is_dns1035_label(text: str) -> bool:
    return is_dns1123_label(text) and text[0].isalpha()


def is_dns1123_subdomain(text: str) -> bool:
    return len(text) <= 253 and bool(_DNS_SUBDOMAIN.fullmatch(text))


def is_label_value(text: str) -> bool:
    return not text or (len(text) <= 63 and bool(_NAME.fullmatch(text)))


def is_qualified_name(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_dns1123_subdomain(prefix))


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


def _is_integer(value: Any) -> bool:
    return type(value) is int


def _is_timestamp(value: Any) -> bool:
    return isinstance(value, str) and bool(_TIMESTAMP.fullmatch(value))


def _is_string_map(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(member, str | None) for member in value.values())


def _is_list_of(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(isinstance(item, kind) for item in value)


METADATA_FIELDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("name", "generateName", "namespace", "selfLink", "uid", "resourceVersion"), _is_string),
    **dict.fromkeys(("generation", "deletionGracePeriodSeconds"), _is_integer),
    **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), _is_timestamp),
    **dict.fromkeys(("labels", "annotations"), _is_string_map),
    **dict.fromkeys(("ownerReferences", "managedFields"), _is_list_of(dict)),
    "finalizers": _is_list_of(str),
}


def is_metadata_field(name: str) -> bool:
    return name in METADATA_FIELDS


def fits_metadata(name: str, value: Any) -> bool:
    return is_metadata_field(name) and (value is None or METADATA_FIELDS[name](value))


def faults(resource: Json) -> Iterator[ObjectPath]:
    """The paths, within a pruned resource, that the server would reject."""
    api_version, kind, metadata = resource.get("apiVersion"), resource.get("kind"), resource.get("metadata")
    if not isinstance(api_version, str) or not api_version or api_version.count("/") > 1:
        yield ("apiVersion",)
    if not isinstance(kind, str) or not is_dns1035_label(kind.lower()):
        yield ("kind",)
    if isinstance(metadata, dict):
        for name, is_valid in _METADATA_CHECKS.items():
            if (value := metadata.get(name)) and fits_metadata(name, value) and not is_valid(value):
                yield ("metadata", name)
    elif metadata is not None:
        yield ("metadata",)


def _valid_labels(labels: Json) -> bool:
    return all(is_qualified_name(key) and is_label_value(value or "") for key, value in labels.items())


def _valid_annotations(annotations: Json) -> bool:
    size = sum(len(f"{key}{value or ''}".encode()) for key, value in annotations.items())
    return size <= _MAX_ANNOTATION_BYTES and all(is_qualified_name(key.lower()) for key in annotations)


def _valid_finalizers(finalizers: list[str]) -> bool:
    return all(map(is_qualified_name, finalizers)) and not {"orphan", "foregroundDeletion"} <= {*finalizers}


def _valid_owners(owners: list[Json]) -> bool:
    complete = all(owner.get(field) for owner in owners for field in ("apiVersion", "kind", "name", "uid"))
    return complete and sum(owner.get("controller") is True for owner in owners) <= 1


_METADATA_CHECKS: dict[str, Callable[[Any], bool]] = {
    "name": lambda name: name not in (".", "..") and not {"/", "%"} & set(name),
    "generateName": lambda prefix: not {"/", "%"} & set(prefix),
    "namespace": is_dns1123_label,
    "generation": lambda generation: generation >= 0,
    "labels": _valid_labels,
    "annotations": _valid_annotations,
    "finalizers": _valid_finalizers,
    "ownerReferences": _valid_owners,
}
