"""The source of a rewritten object still has the old shape, so the `--objects` files get fixed copies."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from kubectl_crdsafe.codec.editable import Editable
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Document, ObjectPath


def write_fixed(
    documents: Iterable[Document], fixed: Iterable[Document], given: Sequence[str], folder: Path
) -> tuple[list[Path], list[Document]]:
    """Each file that holds one of `fixed` is written whole, at the same place below `folder`.

    Gives those files, and the manifests whose text could not be edited and is in them as it was.
    """
    files: defaultdict[str, dict[ObjectPath, Document]] = defaultdict(dict)
    for document in fixed:
        files[document.file][document.place] = document
    places = [Path(path).absolute() for path in given if path != "-"]
    if len({path.drive.lower() for path in places}) > 1:
        raise InputError(
            "--output-dir cannot mirror files from several drives", "Run it once for each drive."
        )
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in places] or [Path()])
    targets = {
        file: folder / (os.path.relpath(file, root) if file else "stdin.yaml") for file in sorted(files)
    }
    inputs = {Path(document.file).resolve() for document in documents if document.file}
    if clash := next((path for path in targets.values() if path.resolve() in inputs), None):
        advice = "Name another folder. To edit files in place, use convert with --write."
        raise InputError(f"--output-dir would overwrite {clash}", advice)
    left = []
    for file, path in targets.items():
        changes = {place: document.manifest for place, document in files[file].items()}
        data, refused = Editable(next(iter(files[file].values())).data).edited(changes)
        left += [files[file][place] for place in refused]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}", "Name another folder.") from error
    return list(targets.values()), left
