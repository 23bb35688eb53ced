"""Reads and edits a release's manifest as Helm reads it: a document at a time."""

import re
from collections.abc import Callable, Collection, Mapping

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.model.crd import is_crd
from kubectl_crdsafe.model.markers import KEEP, is_kept
from kubectl_crdsafe.model.objects import CRDS, Json, ObjectName, annotations_of, flattened

_BEFORE_SEPARATOR = re.compile(r"^(?=---\s)", re.MULTILINE)


def spared_crds(manifest: str) -> set[str]:
    """The CRDs that uninstall leaves. Inside a `List`, only the list's own annotation counts."""
    kept = (top for text in _BEFORE_SEPARATOR.split(manifest) for top in _with_crds(text) if is_kept(top))
    return {ObjectName.of(found).name for top in kept for found in flattened(top) if is_crd(found)}


def keeping(manifest: str, names: Collection[str]) -> str:
    """`manifest` with these CRDs marked to be kept."""
    return _edited(
        manifest, names, lambda crd: crd["metadata"].update(annotations=annotations_of(crd) | KEEP)
    )


def with_versions(manifest: str, versions: Mapping[str, list[Json]]) -> str:
    """`manifest` with `spec.versions` replaced in the CRDs named."""
    return _edited(
        manifest, versions, lambda crd: crd["spec"].update(versions=versions[crd["metadata"]["name"]])
    )


def _edited(manifest: str, names: Collection[str], edit: Callable[[Json], None]) -> str:
    """Other documents stay as they are, to the byte."""
    pieces = []
    for text in _BEFORE_SEPARATOR.split(manifest):
        found = [item for top in _with_crds(text) for item in flattened(top)]
        chosen = [item for item in found if is_crd(item) and ObjectName.of(item).name in names]
        for crd in chosen:
            edit(crd)
        pieces.append(f"---\n{dump_documents(found)}" if chosen else text)
    return "".join(pieces)


def including(manifest: str, crds: list[Json]) -> str:
    return f"{manifest.rstrip()}\n---\n{dump_documents(crds)}"


def _with_crds(text: str) -> list[Json]:
    found = load_documents(text, "the release's manifest") if CRDS.kind in text else []
    return [top for top in found if isinstance(top, dict)]
