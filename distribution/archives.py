"""Packs the bundle for krew and for Helm."""

import io
import os
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from distribution.layout import PROJECT

# A file's name in the archive, and its source or its content.
Contents = Mapping[str, Path | bytes]


def krew_contents(bundle: Path) -> Contents:
    return {"LICENSE": PROJECT / "LICENSE", **_files(bundle)}


def helm_contents(bundle: Path) -> Contents:
    """One archive for both Helms.

    Helm 4 wants a local archive's plugin in a folder of its name, and Helm 3 wants plugin.yaml at the top.
    So the plugin is in `crdsafe/`, and a second plugin.yaml at the top points into it.
    """
    completion = {name: PROJECT / name for name in ("completion.yaml", "plugin.complete")}
    plugin = {
        **{name: PROJECT / name for name in ("plugin.yaml", "LICENSE")},
        **completion,
        **{f"bin/{name}": path for name, path in _files(bundle).items()},
    }
    pointer = (PROJECT / "plugin.yaml").read_bytes()
    pointer = pointer.replace(b"}/bin/", b"}/crdsafe/bin/").replace(b"}\\bin\\", b"}\\crdsafe\\bin\\")
    return {
        "plugin.yaml": pointer,
        **completion,
        **{f"crdsafe/{name}": path for name, path in plugin.items()},
    }


def write_archive(path: Path, contents: Contents) -> None:
    """Plain files and folders only, since krew and Helm refuse links. Helm 3 needs each folder listed."""
    folders = {str(folder) for name in contents for folder in PurePosixPath(name).parents} - {"."}
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for name in sorted([*folders, *contents]):
            entry = tarfile.TarInfo(name)
            entry.mtime, entry.mode = int(time.time()), 0o755
            source = contents.get(name, b"")
            data = source.read_bytes() if isinstance(source, Path) else source
            entry.size = len(data)
            if name in folders:
                entry.type = tarfile.DIRTYPE
            elif not (isinstance(source, Path) and os.access(source, os.X_OK)):
                entry.mode = 0o644
            archive.addfile(entry, io.BytesIO(data))


def _files(folder: Path) -> dict[str, Path]:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {path.relative_to(folder).as_posix(): path for path in paths}
