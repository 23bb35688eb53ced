"""The files of a checkout, as an index that is made once and remembers which of them were read.

Anyone may have written them, as in a pull request, so no path or link may lead outside it or into `.git`.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from kubectl_crdsafe.codec.yaml_tree import MAX_BYTES
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.frozen import frozen

# Links to folders can multiply each other.
_MOST_LINKED_FILES = 200_000


class MissingError(InputError):
    """A file or folder that is named is not there, so the deployer fails too."""


class File(NamedTuple):
    # In the repository. A link or an artifact may show it under another.
    path: str
    # On this machine.
    disk: str


@frozen
class Scan:
    """What is on disk, by path from the top. Links are not followed yet."""

    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, root: Path, skipped: Collection[str] = ()) -> "Scan":
        scan, due = cls(), [(str(root), "")]
        for folder, prefix in due:
            try:
                entries = list(os.scandir(folder))
            except OSError as error:
                problem = f"cannot read the folder {prefix or root}: {error.strerror}"
                raise InputError(problem, "Check its permissions.") from None
            scan.empty_folders.extend([prefix[:-1]] if prefix and not entries else [])
            for entry in entries:
                path = prefix + (
                    name if (name := entry.name).isascii() else os.fsencode(name).decode(errors="replace")
                )
                # Git's own folder may hold credentials.
                if name.lower() == ".git" or path in skipped:
                    continue
                if entry.is_symlink():
                    scan.links[path] = _link_target(Path(entry.path), root)
                elif entry.is_dir():
                    due.append((entry.path, f"{path}/"))
                elif entry.is_file():
                    scan.files[path] = File(path, entry.path)
        return scan


def _link_target(link: Path, root: Path) -> str:
    """With slashes. An absolute one outside `root` starts with a slash, even if it names a drive."""
    target = link.readlink()
    # Windows gives an absolute target in its long form.
    text = target.as_posix().removeprefix("//?/") if target.drive else target.as_posix()
    inside = text.removeprefix(f"{root.as_posix()}/")
    return f"/{text}" if target.drive and inside == text else inside


@dataclass(frozen=True, eq=False)
class Checkout:
    """Paths are from its top, with slashes."""

    files: dict[str, File]
    # By place on disk. Revisions share it, so that a file which they have in common is read once.
    contents: dict[str, bytes]
    # Shared likewise. The last one gets the repository's path of each file that is read.
    recordings: list[set[str]]
    links: frozenset[str] = frozenset()
    outward_links: frozenset[str] = frozenset()
    empty_folders: tuple[str, ...] = ()

    @classmethod
    def of(cls, scan: Scan) -> "Checkout":
        return cls({}, {}, []).showing(scan)

    def showing(self, scan: Scan) -> "Checkout":
        """Another set of files, with its links followed."""
        targets = {link: joined(parent_of(link), target) for link, target in scan.links.items()}
        outward = frozenset(link for link, target in targets.items() if _is_outside(target))
        files = _with_links_followed(scan.files, targets)
        return Checkout(
            files, self.contents, self.recordings, frozenset(targets), outward, (*scan.empty_folders,)
        )

    def only(self, paths: Iterable[str]) -> "Checkout":
        """The folders stay, even if no file in them does."""
        return replace(self, files={p: self.files[p] for p in paths}, empty_folders=tuple(self._children))

    def is_folder(self, path: str) -> bool:
        return path in self._children or self._is_absent(path)

    def is_file(self, path: str) -> bool:
        return path in self.files or self._is_absent(path)

    def has_below_top(self, path: str) -> bool:
        return path != "." and (self.is_folder(path) or self.is_file(path))

    def read(self, path: str) -> bytes:
        data = self.peek(path)
        if self.recordings:
            self.recordings[-1].update(
                (self.files[path].path, path) if self.links else [self.files[path].path]
            )
        return data

    @contextmanager
    def recording(self) -> Iterator[set[str]]:
        self.recordings.append(set())
        try:
            yield self.recordings[-1]
        finally:
            self.recordings.pop()

    def peek(self, path: str) -> bytes:
        """Reads a file without counting it as an input."""
        if not self.is_file(path):
            raise MissingError(f"there is no file {path} in the checkout", "Check the path.")
        disk = self.files[path].disk
        if disk not in self.contents:
            try:
                with open(disk, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs as much as the read
                    self.contents[disk] = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1))
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from None
        return self.contents[disk]

    def text(self, path: str) -> bytes:
        """For searching. Without the zero bytes, words are found in UTF-16 too."""
        return self.peek(path).replace(b"\0", b"") if path in self.files else b""

    def children(self, folder: str) -> list[tuple[str, bool]]:
        """Each with whether it is a folder."""
        return sorted(self._children.get(folder, {}).items())

    def walk(self, folder: str) -> Iterator[tuple[str, bool]]:
        for path, is_folder in self.children(folder):
            yield path, is_folder
            if is_folder:
                yield from self.walk(path)

    def files_under(self, path: str) -> list[str]:
        return [path] if path in self.files else [p for p, is_folder in self.walk(path) if not is_folder]

    def differences(self, other: "Checkout") -> frozenset[str]:
        """With the links that lead to another file than before."""

        def differs(path: str) -> bool:
            ours, theirs = self.files.get(path), other.files.get(path)
            if not (ours and theirs) or ours.path != theirs.path:
                return True
            return ours.path == path and self.peek(path) != other.peek(path)

        return frozenset(filter(differs, {path for path, _ in self.files.items() ^ other.files.items()}))

    def _is_absent(self, path: str) -> bool:
        """Always false, unless it has to be refused."""
        if _is_outside(path) or any(is_within(path, link) for link in self.outward_links):
            problem = f"{path} leads outside the checkout, and is not read"
            raise InputError(problem, "Keep the file in the repository.")
        return False

    @cached_property
    def _children(self) -> dict[str, dict[str, bool]]:
        children: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        for path in self.files:
            children[parent_of(path)][path] = False
        for deepest in (*children, *self.empty_folders, "."):
            children.setdefault(deepest, {})
            for folder in (deepest, *folders_above(deepest))[:-1]:
                children[parent_of(folder)][folder] = True
        return dict(children)


def _with_links_followed(files: dict[str, File], targets: dict[str, str]) -> dict[str, File]:
    """A link that leads back up counts as none."""
    onward = {link: target for link, target in targets.items() if not is_within(link, target)}
    shown, latest = dict(files), files
    # Each round follows one more link of a chain.
    for _ in range(4 if onward else 0):
        by_target = defaultdict(list)
        for link, target in onward.items():
            by_target[target].append(link)
        latest = {
            link + path[len(target) :]: file
            for path, file in latest.items()
            for target in (path, *folders_above(path))
            for link in by_target.get(target, ())
        }
        shown |= latest
        if len(shown) > len(files) + _MOST_LINKED_FILES:
            raise InputError("the links in the checkout lead to too many files", "Remove those that loop.")
    return shown


def _is_outside(path: str) -> bool:
    return "\0" in path or f"{path}/".startswith(("../", "/")) or "/.git/" in f"/{path.lower()}/"


def is_within(path: str, folder: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or "."


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def folders_above(path: str) -> Iterator[str]:
    """The nearest first, and the top last."""
    while path != ".":
        yield (path := parent_of(path))


@lru_cache(maxsize=1 << 16)
def joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def from_top(path: str) -> str:
    """Deployers take a leading slash for the top of the repository."""
    return joined(".", path.lstrip("/"))
