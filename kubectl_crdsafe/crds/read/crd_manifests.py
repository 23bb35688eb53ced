"""Turns manifests into CRDs, refusing those that the rest of the code could not safely walk."""

import re
from collections.abc import Sequence
from typing import Any

import orjson

from kubectl_crdsafe.crds.read.crd_shape import find_flaw
from kubectl_crdsafe.crds.read.manifests import PASS_THE_CHART
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.kube.markers import LAST_APPLIED
from kubectl_crdsafe.kube.objects import CRDS, Document, Json, dig, group_version_of

_HELM_ACTION = re.compile(r'\{\{[^{}]*?(\.(Values|Release|Chart|Capabilities)\b|\b(include|template) \\")')


def as_crd(document: Document, placement: Placement) -> Crd:
    manifest = document.manifest
    name = dig(manifest, "metadata", "name")
    subject = f"{document.origin}: {f'CRD {name}' if name and isinstance(name, str) else 'a CRD'}"
    api_version, kind = manifest.get("apiVersion"), manifest.get("kind")
    if api_version == f"{CRDS.group}/v1beta1":
        raise InputError(
            f"{subject} is {api_version}, which Kubernetes has not served since 1.22",
            f"Use a newer release of it, or convert it to {CRDS.api_version}.",
        )
    if (api_version, kind) != (CRDS.api_version, CRDS.kind):
        raise InputError(
            f"{subject} has apiVersion {api_version} and kind {kind}",
            f"Make them {CRDS.api_version} and {CRDS.kind}.",
        )
    if flaw := find_flaw(manifest):
        raise InputError(f"{subject} is malformed: {flaw}", "Correct it and run again.")
    return Crd(_with_null_labels_empty(manifest), placement, document.origin)


def crds_in_files(documents: Sequence[Document]) -> list[Crd]:
    """The CRDs among `documents`, each once."""
    crds: dict[str, Crd] = {}
    for document in documents:
        if not _meant_as_crd(document.manifest):
            continue
        _refuse_quoted_template(document)
        crd = as_crd(document, Placement.FILE)
        first = crds.setdefault(crd.name, crd)
        if first is not crd and _canonical(first.manifest) != _canonical(crd.manifest):
            raise InputError(
                f"two different CRDs are named {crd.name}: in {first.origin} and in {crd.origin}",
                "Pass only the one that you want.",
            )
    return list(crds.values())


def _with_null_labels_empty(manifest: Json) -> Json:
    """The server stores a null label or annotation as an empty string."""
    metadata = dict(manifest["metadata"])
    for section in ("labels", "annotations"):
        if metadata.get(section):
            metadata[section] = {key: value or "" for key, value in metadata[section].items()}
    return manifest | {"metadata": metadata}


def _meant_as_crd(manifest: Json) -> bool:
    """Other kinds are ignored, so a typo in the kind or the group must not make a CRD one of them."""
    kind = str(manifest.get("kind"))
    return kind.lower() == CRDS.kind.lower() or group_version_of(manifest)[0] == CRDS.group


def _refuse_quoted_template(document: Document) -> None:
    """A template whose actions are all in quotes is valid YAML. Schemas may hold braces of their own."""
    metadata, spec = document.manifest.get("metadata"), document.manifest.get("spec")
    annotations = dig(metadata, "annotations")
    parts = [dig(metadata, "name"), dig(metadata, "labels"), dig(spec, "group"), dig(spec, "conversion")]
    if isinstance(annotations, dict):
        parts += [value for key, value in annotations.items() if key != LAST_APPLIED]
    if _HELM_ACTION.search(orjson.dumps(parts).decode()):
        raise InputError(f"{document.origin}: an unrendered Helm template", PASS_THE_CHART)


def _canonical(value: Any) -> bytes:
    """Unlike `==`, this tells `true` from `1`."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
