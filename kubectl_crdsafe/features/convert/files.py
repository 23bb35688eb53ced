"""The files under the user's paths: reading them, their diffs, and writing each back whole or not at all."""

import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from kubectl_crdsafe.clients.windows import moved
from kubectl_crdsafe.codec.editable import Editable
from kubectl_crdsafe.codec.yaml_load import load_documents
from kubectl_crdsafe.crds.loose_files import TOOL_FOLDERS, files_under
from kubectl_crdsafe.crds.manifests import SUFFIXES, read_file
from kubectl_crdsafe.errors import CrdsafeError, InputError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.objects import ObjectPath, dig, list_items
from kubectl_crdsafe.kube.values import value_at

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_TEMPLATE = re.compile(r"\{\{|\{%|\$\{|%\{")
_ACTION = re.compile(r"\{\{.*?\}\}", re.DOTALL)
_NO_SCALAR = re.compile(r"\{\{-?\s*(?:/\*|(?:if|else|end|range|with|define)\b|\$\w+ *:?=)|indent\b")
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


@frozen
class Spot:
    """A place in a file, which need not hold anything."""

    path: Path
    file: Editable
    place: ObjectPath
    # The string that `file` is the text of, as for an inline patch.
    holder: "Spot | None" = None

    def __truediv__(self, step: str | int) -> "Spot":
        return replace(self, place=(*self.place, step))

    @cached_property
    def value(self) -> Any:
        return value_at(self.file.values, self.place, None)

    @property
    def items(self) -> list["Spot"]:
        return [self / index for index in range(len(self.value))] if isinstance(self.value, list) else []

    @property
    def holders(self) -> list["Spot"]:
        """From the inside out."""
        return [self.holder, *self.holder.holders] if self.holder else []

    @property
    def line(self) -> int:
        return self.holder.line if self.holder else self.file.line_of(self.place)

    def mappings(self) -> Iterator["Spot"]:
        """It, if it is one, and those below it at any depth."""
        keys = self.value if isinstance(self.value, dict) else ()
        yield from [self] if keys else ()
        for inner in self.items or [self / key for key in keys]:
            yield from inner.mappings()


def is_readable(file: Editable | None) -> bool:
    return file is not None and all(part.is_readable for part in file.parts)


def without_actions(file: Editable) -> Editable:
    """Much as a Helm template renders, on the same lines, with a placeholder for each value."""

    def filled(action: re.Match[str]) -> str:
        is_first = not file.text[file.text.rfind("\n", 0, action.start()) + 1 : action.start()].strip()
        return ("" if is_first or _NO_SCALAR.search(action[0]) else "${x}") + "\n" * action[0].count("\n")

    return Editable(_ACTION.sub(filled, file.text).encode())


def documents(path: Path, file: Editable | None, holder: Spot | None = None) -> list[Spot]:
    """Those that can be read."""
    return [Spot(path, file, (index,), holder) for index in range(len(file.values))] if file else []


@cache
def text_of(string: Spot) -> Editable:
    """The same one for all that share the string, so that their edits add up."""
    return Editable(string.value.encode())


def within(string: Spot) -> list[Spot]:
    return documents(string.path, text_of(string), string)


def objects_in(spot: Spot) -> Iterator[Spot]:
    if isinstance(spot.value, dict) and list_items(spot.value) is not None:
        for item in (spot / "items").items:
            yield from objects_in(item)
    elif is_manifest(spot.value):
        yield spot


def is_manifest(value: Any) -> bool:
    return all(isinstance(dig(value, key), str) for key in ("apiVersion", "kind")) and isinstance(
        value.get("metadata") or {}, dict
    )


def shown(path: Path) -> str:
    """From the current folder, if it is below that."""
    here = Path.cwd().resolve()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def read_files(paths: Sequence[str]) -> "Checkout":
    """Each once, by its real path. In a folder, a file that cannot be parsed may be anything."""
    files: dict[Path, Editable] = {}
    for given in paths:
        for path in files_under(given, KUSTOMIZATIONS):
            if isinstance(path, InputError):
                raise path
            file = Editable(read_file(path))
            is_broken = path == Path(given) and not is_readable(file)
            if is_broken and path.suffix.lower() in SUFFIXES and not _TEMPLATE.search(file.text):
                load_documents(file.data, given)
            files.setdefault(path.resolve(), file)
    return Checkout(files, [Path(given).resolve() for given in paths])


def _read(path: Path) -> Editable | None:
    with suppress(OSError, InputError):
        return Editable(read_file(path)) if path.is_file() else None
    return None


class Checkout:
    """The files that were given, and those around them, where an overlay may patch the given ones."""

    def __init__(self, given: dict[Path, Editable], paths: Sequence[Path]) -> None:
        self.given, self._paths = given, paths
        self._others: dict[Path, Editable | None] = {}
        above = {parent for path in given for parent in path.parents}
        marked = {folder for folder in above if os.path.lexists(folder / ".git")}
        nearest = {next((each for each in path.parents if each in marked), None) for path in given}
        self.roots = sorted(root for root in nearest if root)
        # Outside Git, nothing shows how far to look.
        self.is_whole = None not in nearest

    def get(self, path: Path) -> Editable | None:
        if path not in self.given and path not in self._others:
            self._others[path] = _read(path)
        return self.given.get(path) or self._others[path]

    @property
    def seen(self) -> dict[Path, Editable]:
        """The given files, and the others that have been needed so far, such as all with a deployer."""
        return {path: file for path, file in (self._others | self.given).items() if file}

    def take(self, path: Path) -> Editable | None:
        """One that a kustomization names. In a given folder, that makes it given, whatever its extension."""
        if (file := self.get(path)) and path not in self.given:
            ways = (path.relative_to(each).parts for each in self._paths if path.is_relative_to(each))
            if any(set(way).isdisjoint(TOOL_FOLDERS) for way in ways):
                self.given[path] = file
        return file

    @cached_property
    def paths(self) -> list[Path]:
        """Of all that may hold manifests in the same Git checkout. Outside one, only in the same folders."""
        found = [folder / name for folder in {path.parent for path in self.given} for name in KUSTOMIZATIONS]
        for root in self.roots:
            for folder, below, names in os.walk(root):
                below[:] = [name for name in below if name not in TOOL_FOLDERS]
                found += (
                    Path(folder, n) for n in names if n in KUSTOMIZATIONS or n.lower().endswith(SUFFIXES)
                )
        files = list(filter(os.path.isfile, found))
        # A kustomization that is a link names files from where the link is.
        links = (path for path in files if path.name in KUSTOMIZATIONS)
        return sorted({*self.given, *links, *(Path(os.path.realpath(path)) for path in files)})

    def documents_with(self, words: re.Pattern[str]) -> Iterator[Spot]:
        """Those of each kustomization, and of each file that has the words. The others are not kept."""
        for path in self.paths:
            file = self.given.get(path) or self._others.get(path) or _read(path)
            if file and (path.name in KUSTOMIZATIONS or words.search(file.text)):
                self._others[path] = file
                yield from documents(path, file)


def unified_diff(path: Path, old: bytes, new: bytes) -> bytes:
    was, now = (_quoted(os.fsencode(f"{side}/{shown(path).lstrip('/')}")) for side in "ab")
    lines = difflib.diff_bytes(difflib.unified_diff, _LINE.findall(old), _LINE.findall(new), was, now)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _quoted(name: bytes) -> bytes:
    """As Git spells a name, which `patch` reads too."""
    if (escaped := re.sub(rb'[\0-\x1f"\\\x7f]', lambda found: b"\\%03o" % found[0][0], name)) != name:
        return b'"' + escaped + b'"'
    return name + b"\t" if b" " in name else name


def write_files(files: Mapping[Path, tuple[bytes, bytes]]) -> None:
    """Each has its old and new content. None is replaced until all the new ones are on the disk."""
    staged: dict[Path, Path] = {}
    replaced = 0
    try:
        for path, (_, new) in files.items():
            handle, name = tempfile.mkstemp(dir=path.parent, prefix=".crdsafe-")
            staged[path] = Path(name)
            with os.fdopen(handle, "wb") as stream:
                stream.write(new)
                stream.flush()
                os.fsync(handle)
            # Only root can give a file away, and Windows has no such owners.
            with suppress(PermissionError, AttributeError):
                os.chown(name, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, name)
        for path, (old, _) in files.items():
            if path.read_bytes() != old:
                raise CrdsafeError(
                    f"{shown(path)} was edited meanwhile, so nothing was written", "Run the command again."
                )
        for path, copy in staged.items():
            moved(copy, path)
            replaced += 1
    except OSError as error:
        state = "The same command writes the rest." if replaced else "Nothing was written."
        raise CrdsafeError(
            f"cannot write {shown(path)}: {error.strerror}",
            f"Check its folder's permissions and free space. {state}",
        ) from None
    finally:
        for copy in staged.values():
            with suppress(FileNotFoundError):
                # Windows deletes no file that is read-only.
                copy.chmod(0o600)
                copy.unlink()
