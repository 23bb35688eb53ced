"""Reads the few files of a chart that decide what is in its `crds/`."""

import gzip
import io
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from kubectl_crdsafe.clients.withholding import without_url_secrets
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.codec.yaml_tree import MAX_BYTES, LimitError, check_depth
from kubectl_crdsafe.crds.rules.provenance import ChartVersion
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import dig
from kubectl_crdsafe.kube.release import Release
from kubectl_crdsafe.releases.source import Source

_STRUCTURE = ("Chart.yaml", "values.yaml", "requirements.yaml", ".helmignore")
_CRD_LOOKUP = re.compile(rb"""\blookup\s+(["`]apiextensions|[$.(])""")
_File = tuple[PurePosixPath, bytes]
_Wanted = Callable[[tuple[str, ...]], bool]


def chart_words(source: Source, version: str = "") -> list[str]:
    """How a suggested command names the source's chart, or another version of it, without credentials."""
    request = source.request
    if not (request and request.published and source.chart):
        return [request.reference if request else "CHART"]
    reference, flags = request.published.reference, request.published.pull_flags
    repos = [flag.removeprefix("--repo=") for flag in flags if flag.startswith("--repo=")]
    return [
        without_url_secrets(reference),
        *(word for repo in repos[-1:] for word in ("--repo", without_url_secrets(repo))),
        *(flag for flag in flags if flag == "--plain-http"),
        *("--version", version or source.chart.version),
    ]


def chart_version(path: Path) -> ChartVersion:
    metadata = chart_metadata(path)
    return ChartVersion(str(dig(metadata, "name") or path.name), str(dig(metadata, "version") or ""))


def chart_metadata(path: Path, file: str = "Chart.yaml") -> object:
    text = next((data for name, data in _files(path, _decides_crds) if name == PurePosixPath(file)), b"")
    return next(iter(load_documents(text, f"{path}/{file}")), None)


def has_all_parts_of(path: Path, release: Release) -> bool:
    """Whether it has each template and subchart of the release's chart. That of a wrapper has others."""
    names = {name for name, _ in chart_files(path)}
    subcharts = {name.parts[1] for name in names if name.parts[0] == "charts"}
    for file in "Chart.yaml", "requirements.yaml":
        declared = dig(chart_metadata(path, file), "dependencies") or ()
        subcharts |= {dig(each, key) for each in declared for key in ("name", "alias")}
    return release.templates <= set(map(str, names)) and release.subcharts <= subcharts


def has_subchart_crds(path: Path) -> bool:
    names = (name.parts for name, _ in _files(path, _decides_crds))
    return any(parts[0] == "charts" and "crds" in parts[2:-1] for parts in names)


def may_look_up_crds(path: Path) -> bool:
    templates = _files(path, lambda parts: parts[0] == "templates")
    return any(b"lookup" in data and _CRD_LOOKUP.search(data) for _, data in templates)


def chart_files(path: Path) -> Iterator[_File]:
    """With those of its subcharts, packed or not."""
    return _files(path, lambda _: True)


def copy_without_templates(path: Path, destination: Path) -> None:
    """Helm renders such a copy to just the `crds/` of the enabled subcharts, and no template can fail it."""
    for name, data in _files(path, _decides_crds):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).write_bytes(data)


def _decides_crds(parts: tuple[str, ...]) -> bool:
    return parts[0] in _STRUCTURE if len(parts) == 1 else parts[0] == "crds"


def _files(path: Path, wanted: _Wanted) -> Iterator[_File]:
    """`wanted` is given a file's path within its own chart or subchart."""
    reader = _ChartReader(wanted)
    try:
        if path.is_dir():
            yield from reader.folder(path, PurePosixPath())
        else:
            yield from reader.archive(path.read_bytes(), PurePosixPath(), path.name)
    except LimitError as error:
        remedy = "Remove or replace that archive."
        raise InputError(f"cannot read the chart {path}: {error}", remedy) from None
    except (OSError, tarfile.TarError, EOFError, zlib.error) as error:
        remedy = "Give a chart folder or a .tgz archive."
        raise InputError(f"cannot read the chart {path}: {error}", remedy) from error


class _ChartReader:
    """The archives of one chart, nested or not, share one limit on what they unpack to."""

    def __init__(self, wanted: _Wanted) -> None:
        self._wanted, self._room = wanted, MAX_BYTES

    def folder(self, folder: Path, prefix: PurePosixPath) -> Iterator[_File]:
        for child in sorted(folder.iterdir()):
            name = prefix / child.name
            if child.is_dir() and ("charts" in name.parts[-2:] or _is_wanted(name / "any", self._wanted)):
                yield from self.folder(child, name)
            elif child.is_file() and _is_wanted(name, self._wanted):
                yield from self._file(name, child.read_bytes())

    def archive(self, data: bytes, prefix: PurePosixPath, title: str) -> Iterator[_File]:
        check_depth(len(prefix.parts))
        with gzip.open(io.BytesIO(data)) as packed:
            unpacked = packed.read(self._room + 1)
        self._spend(len(unpacked), title)
        with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as archive:
            for member in archive:
                self._spend(member.size if member.issparse() else 0, title)
                name = PurePosixPath(*PurePosixPath(member.name.replace("\\", "/")).parts[1:])
                is_file = name.parts and member.isfile() and ".." not in name.parts
                if is_file and _is_wanted(name, self._wanted) and (content := archive.extractfile(member)):
                    yield from self._file(prefix / name, content.read())

    def _file(self, name: PurePosixPath, data: bytes) -> Iterator[_File]:
        if name.suffix == ".tgz" and name.parent.name == "charts":
            yield from self.archive(data, name.with_suffix(""), str(name))
        else:
            yield name, data

    def _spend(self, size: int, title: str) -> None:
        self._room -= size
        if self._room < 0:
            raise LimitError(f"with {title}, it unpacks to more than the limit of {MAX_BYTES >> 20} MiB")


def _is_wanted(name: PurePosixPath, wanted: _Wanted) -> bool:
    parts = name.parts
    while len(parts) > 2 and parts[0] == "charts":
        parts = parts[2:]
    return wanted(parts) or (parts[0] == "charts" and name.suffix == ".tgz")
