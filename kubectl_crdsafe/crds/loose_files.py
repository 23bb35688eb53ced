"""The files of a repository as people keep it, with templates, values and broken YAML among the manifests.

`-f` refuses all of those, since a CRD that went unread would pass for a safe one. `convert` and `outdated`
look for custom resources, so they name what they cannot read and go on.
"""

import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kubectl_crdsafe.codec.editable import Editable
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.crds.manifests import SUFFIXES, parse_manifests, read_file, read_manifests, unreadable
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.kube.objects import Document, dig

_TEMPLATE_SUFFIXES = (".tpl", ".tmpl", ".gotmpl", ".j2", ".jinja", ".tftpl", ".template")
# What tools fetch or keep for themselves, which is read only if it is named.
TOOL_FOLDERS = (".git", "node_modules", ".terraform", ".terragrunt-cache")
_NAME_A_FILE = "Save the manifests, and name the file."


def files_under(given: str, names: Collection[str] = ()) -> list[Path | InputError]:
    """Those that may hold manifests, or have one of the `names`. An error stands for a folder below."""
    if given in ("", "-"):
        raise InputError(f"{given or 'an empty path'} is not a file or a folder", _NAME_A_FILE)
    try:
        mode = Path(given).stat().st_mode
    except OSError as error:
        raise unreadable(given, error) from None
    if stat.S_ISREG(mode):
        return [Path(given)]
    if not stat.S_ISDIR(mode):
        raise InputError(f"{given} is not a file or a folder", _NAME_A_FILE)
    if not (found := list(_files_in(Path(given), names, set()))):
        raise InputError(f"{given} holds no manifests", "Name a folder with .yaml, .yml or .json files.")
    return found


def _files_in(folder: Path, names: Collection[str], visited: set[Path]) -> Iterator[Path | InputError]:
    visited.add(folder.resolve())
    try:
        entries = [(path, path.is_dir(), path.is_file()) for path in sorted(folder.iterdir())]
    except OSError as error:
        yield unreadable(str(folder), error)
        return
    for path, is_folder, is_file in entries:
        if is_folder and path.name not in TOOL_FOLDERS and path.resolve() not in visited:
            yield from _files_in(path, names, visited)
        elif is_file and (path.suffix.lower() in (*SUFFIXES, *_TEMPLATE_SUFFIXES) or path.name in names):
            yield path


def loose_manifests(paths: Sequence[str]) -> Iterator[Document | Unchecked]:
    """Each manifest, and each place that may be one and cannot be read."""
    seen = set[Path]()
    for given in dict.fromkeys(paths):
        if given == "-" or Path(given).is_fifo():
            yield from read_manifests([given])
            continue
        for path in files_under(given):
            if isinstance(path, InputError):
                yield Unchecked("", path.problem)
            elif path.resolve() not in seen:
                seen.add(path.resolve())
                yield from _manifests_in(path)


def _manifests_in(path: Path) -> Iterator[Document | Unchecked]:
    try:
        parts = Editable(read_file(path)).parts
    except InputError as error:
        yield Unchecked("", error.problem)
        return
    for part in parts:
        gap = Unchecked(f"{path}:{part.line}", "it is a template, or is not a valid manifest")
        if not part.is_readable:
            yield gap
        elif any(dig(value, "apiVersion") and dig(value, "kind") for value in part.values):
            try:
                found = parse_manifests(part.text, str(path))
            except InputError:
                yield gap
            else:
                yield from (replace(each, file=str(path), line=part.line - 1 + each.line) for each in found)
