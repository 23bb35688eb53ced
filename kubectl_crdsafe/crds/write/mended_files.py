"""Writes copies of the `--objects` files, with the manifests that a rewrite has mended."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Document, Json


def write_mended(
    documents: Iterable[Document], mended: Iterable[Document], given: Sequence[str], folder: Path
) -> list[Path]:
    """Each file that holds one of `mended` is written whole, at the same place below `folder`."""
    replacements = {document.origin: document for document in mended}
    files: defaultdict[str, list[Json]] = defaultdict(list)
    for document in documents:
        files[document.file].append(replacements.get(document.origin, document).manifest)
    places = [Path(path).absolute() for path in given if path != "-"]
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in places] or [Path()])
    targets = {
        file: folder / (os.path.relpath(file, root) if file else "stdin.yaml")
        for file in sorted({document.file for document in replacements.values()})
    }
    inputs = {Path(file).resolve() for file in files if file}
    if clash := next((path for path in targets.values() if path.resolve() in inputs), None):
        raise InputError(
            f"--output-dir would overwrite {clash}, and its comments would be lost", "Name another folder."
        )
    for file, path in targets.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_text(files[file], path), "utf-8")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}", "Name another folder.") from error
    return list(targets.values())


def _text(manifests: list[Json], path: Path) -> str:
    if path.suffix != ".json":
        return dump_documents(manifests)
    whole = manifests[0] if len(manifests) == 1 else {"apiVersion": "v1", "kind": "List", "items": manifests}
    return json.dumps(whole, indent=2, ensure_ascii=False) + "\n"
