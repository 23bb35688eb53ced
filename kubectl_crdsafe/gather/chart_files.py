"""Finds a chart on disk, and reads the few files that decide what is in its `crds/`."""

import io
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.model.chart import ChartRequest
from kubectl_crdsafe.model.errors import InputError
from kubectl_crdsafe.model.objects import dig
from kubectl_crdsafe.model.source import ChartVersion

_STRUCTURE = ("Chart.yaml", "values.yaml", "requirements.yaml", ".helmignore")
_CRD_LOOKUP = re.compile(rb"""\blookup\s+(["`]apiextensions|[$.(])""")
_Wanted = Callable[[tuple[str, ...]], bool]


def pinned(helm: Helm, request: ChartRequest) -> ChartRequest:
    """Pull a remote chart once, so that the plan and the upgrade cannot get different ones."""
    reference = request.reference
    if Path(reference).exists() and not any(flag.startswith("--repo=") for flag in request.pull_flags):
        return request
    if reference.endswith((".yaml", ".yml", ".json")):
        raise InputError(f"{reference}: no such chart", "Check the path. A YAML or JSON file goes after -f.")
    if reference.startswith((".", "/")):
        raise InputError(f"{reference}: no such chart", "Check the path.")
    folder = Path(tempfile.mkdtemp(dir=helm.scratch))
    helm.output(
        ["pull", reference, *request.pull_flags, "--destination", str(folder)], f"fetch the chart {reference}"
    )
    archive = next(path for path in folder.iterdir() if path.suffix != ".prov")
    return replace(request, reference=str(archive), pull_flags=())


def chart_version(path: Path) -> ChartVersion:
    text = next(
        (data for name, data in _files(path, _decides_crds) if name == PurePosixPath("Chart.yaml")), b""
    )
    metadata = next(iter(load_documents(text, f"{path}/Chart.yaml")), None)
    return ChartVersion(str(dig(metadata, "name") or path.name), str(dig(metadata, "version") or ""))


def has_subchart_crds(path: Path) -> bool:
    return any(
        name.parts[0] == "charts" and "crds" in name.parts[2:-1] for name, _ in _files(path, _decides_crds)
    )


def may_look_up_crds(path: Path) -> bool:
    templates = _files(path, lambda parts: parts[0] == "templates")
    return any(b"lookup" in data and _CRD_LOOKUP.search(data) for _, data in templates)


def copy_without_templates(path: Path, destination: Path) -> None:
    """Helm renders such a copy to just the `crds/` of the enabled subcharts, and no template can fail it."""
    for name, data in _files(path, _decides_crds):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).write_bytes(data)


def _decides_crds(parts: tuple[str, ...]) -> bool:
    return parts[0] in _STRUCTURE if len(parts) == 1 else parts[0] == "crds"


def _files(path: Path, wanted: _Wanted) -> Iterator[tuple[PurePosixPath, bytes]]:
    """`wanted` is given a file's path within its own chart or subchart."""
    try:
        if path.is_dir():
            yield from _folder_files(path, PurePosixPath(), wanted)
        else:
            yield from _archive_files(path.read_bytes(), wanted)
    except (OSError, tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(
            f"cannot read the chart {path}: {error}", "Give a chart folder or a .tgz archive."
        ) from error


def _folder_files(
    folder: Path, prefix: PurePosixPath, wanted: _Wanted
) -> Iterator[tuple[PurePosixPath, bytes]]:
    for child in sorted(folder.iterdir()):
        name = prefix / child.name
        if child.is_dir() and ("charts" in name.parts[-2:] or _is_wanted(name / "any", wanted)):
            yield from _folder_files(child, name, wanted)
        elif child.is_file() and _is_wanted(name, wanted):
            yield from _unpacked(name, child.read_bytes(), wanted)


def _archive_files(data: bytes, wanted: _Wanted) -> Iterator[tuple[PurePosixPath, bytes]]:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            parts = PurePosixPath(member.name.replace("\\", "/")).parts[1:]
            if parts and member.isfile() and ".." not in parts and _is_wanted(PurePosixPath(*parts), wanted):
                content = archive.extractfile(member)
                yield from _unpacked(PurePosixPath(*parts), content.read() if content else b"", wanted)


def _unpacked(name: PurePosixPath, data: bytes, wanted: _Wanted) -> Iterator[tuple[PurePosixPath, bytes]]:
    if name.suffix == ".tgz" and name.parent.name == "charts":
        yield from (
            (name.with_suffix("") / inner, content) for inner, content in _archive_files(data, wanted)
        )
    else:
        yield name, data


def _is_wanted(name: PurePosixPath, wanted: _Wanted) -> bool:
    parts = name.parts
    while len(parts) > 2 and parts[0] == "charts":
        parts = parts[2:]
    return wanted(parts) or (parts[0] == "charts" and name.suffix == ".tgz")
