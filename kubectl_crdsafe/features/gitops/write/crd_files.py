"""Writes each CRD to a file of its own."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from kubectl_crdsafe.codec.yaml_dump import dump_documents
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Json

# What the server takes as a CRD's name. No path and no hidden file looks like this.
_CRD_NAME = re.compile(r"[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*){2,}")


def write_files(manifests: Mapping[str, Json], folder: Path) -> list[str]:
    """Returns the names of the CRD files that the folder holds besides. Nothing is deleted."""
    for name in manifests:
        if not _CRD_NAME.fullmatch(name):
            raise InputError(
                f"{name!r} is no valid name for a CRD, so nothing was written",
                "It must be PLURAL.GROUP, in lower-case letters, digits, hyphens and dots.",
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, manifest in manifests.items():
            _replace(folder / f"{name}.yaml", dump_documents([manifest]).encode())
        others = (path for path in folder.glob("*.yaml") if path.stem not in manifests)
        return sorted(path.name for path in others if _CRD_NAME.fullmatch(path.stem))
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {(error.strerror or str(error)).lower()}",
            "Check the folder's permissions and free space, then run the command again.",
        ) from error


def _replace(path: Path, content: bytes) -> None:
    """Whole or not at all, and never through a link that leads elsewhere."""
    partial = path.with_name(f".crdsafe-{os.getpid()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
