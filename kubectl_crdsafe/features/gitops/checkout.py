"""The files of a checkout: as they are, at another revision, or as Flux's source-controller hands them on.

Anyone may have written them, as in a pull request, so no path or link may lead outside it or into `.git`.
"""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from kubectl_crdsafe.clients.programs import git
from kubectl_crdsafe.codec.yaml_tree import MAX_BYTES
from kubectl_crdsafe.errors import InputError

_PINNED = re.compile(r"[0-9a-f]{7,40}|refs/tags/.*|v?\d+\.\d+\.\d+.*")


class ElsewhereError(InputError):
    """The files are in another repository, so no change to this one's files can bear on them."""


class Checkout:
    """Paths are from its top, with slashes. `repository` is where git is asked, and may be no repository."""

    def __init__(self, root: Path, scratch: Path, repository: "Checkout | None" = None) -> None:
        self.root = root.resolve()
        self.scratch = scratch
        self._repository = repository or self
        self._revisions: dict[str, Checkout] = {}

    @property
    def is_git(self) -> bool:
        return (self.root / ".git").exists()

    def locate(self, path: str) -> Path:
        if "\0" not in path:
            real = Path(os.path.realpath(self.root / path))
            inside = real.is_relative_to(self.root) and not posixpath.normpath(path).startswith(("../", "/"))
            # Git's own folder may hold credentials.
            if inside and ".git" not in map(str.lower, real.relative_to(self.root).parts):
                return real
        raise InputError(
            f"{path} leads outside the checkout, and is not read", "Keep the file in the repository."
        )

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.locate(path))  # noqa: PTH112 - Path.is_dir raises on a name that is too long

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.locate(path))  # noqa: PTH113

    def read(self, path: str) -> bytes:
        if not self.is_file(path):
            raise InputError(f"there is no file {path} in the checkout", "Check the path.")
        try:
            with self.locate(path).open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from None

    def children(self, folder: str) -> list[tuple[str, bool]]:
        """Each with whether it is a folder. A link that leads back up counts as none."""
        real = self.locate(folder)
        try:
            entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(
                f"cannot read the folder {folder}: {error.strerror}", "Check the path."
            ) from None
        above = list((self.root / folder / "any").parents)

        def is_folder(entry: os.DirEntry[str]) -> bool:
            if entry.is_symlink():
                return _leads_onward(Path(entry.path), above, self.root)
            return entry.is_dir(follow_symlinks=False)

        return [(joined(folder, entry.name), is_folder(entry)) for entry in entries if entry.name != ".git"]

    def walk(self, folder: str) -> Iterator[tuple[str, bool]]:
        for path, is_folder in self.children(folder):
            yield path, is_folder
            if is_folder:
                yield from self.walk(path)

    def serving(self, url: str, revision: str, path: str) -> "Checkout":
        """The files that a deployer gets from this repository URL. A branch is taken to be this checkout."""
        remotes = self._repository._remotes
        known = any(_is_same_repository(url, remote) for remote in remotes or [str(self._repository.root)])
        # With no remote to go by, a folder that exists here is taken to be meant. The top always exists.
        if not (known or not url or (not remotes and path != "." and self.locate(path).exists())):
            raise ElsewhereError(
                f"it comes from another repository, {re.sub(r'//[^/]*@', '//', url)}",
                "Check it in that repository. If that is this one, add the URL with `git remote add`.",
            )
        if not (_PINNED.fullmatch(revision) or revision in self._repository._tags):
            return self
        try:
            return self.at(revision)
        except InputError as error:
            raise ElsewhereError(error.problem, error.next_step) from None

    def at(self, revision: str) -> "Checkout":
        repository = self._repository
        if revision not in repository._revisions:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            # An index of its own leaves the user's alone.
            env, doing = {"GIT_INDEX_FILE": f"{folder}.index"}, f"read revision {revision}"
            try:
                git(repository.root, "read-tree", "--end-of-options", revision, doing=doing, env=env)
            except InputError as error:
                raise InputError(
                    error.problem, "Fetch it first: a shallow clone has no other revision."
                ) from None
            prefix = f"--prefix={folder.as_posix()}/"
            git(repository.root, "checkout-index", "--all", prefix, doing=doing, env=env)
            repository._revisions[revision] = Checkout(folder, self.scratch, repository)
        return repository._revisions[revision]

    def earlier(self, base: str, start: str) -> "Checkout":
        """`base` is a revision, a copy of the whole checkout, or a copy of its part under `start`."""
        if Path(base).exists():
            given, depth = Path(base).resolve(), len(Path(start).parts)
            if not (given / start).exists():
                if given.parts[-depth:] != Path(start).parts:
                    raise InputError(f"{base} has no {start}", "Give the top of the earlier checkout.")
                given = given.parents[depth - 1]
            return Checkout(given, self.scratch, self)
        if not self.is_git:
            raise InputError(
                f"{base} is no folder, and {self.root} is not in Git", "Give the earlier checkout's path."
            )
        # What the base gained since the branch left it is not undone by a merge. A shallow clone cannot tell.
        with suppress(InputError):
            base = git(
                self.root, "merge-base", "--end-of-options", base, "HEAD", doing="find the branch point"
            )
        return self.at(base)

    @cached_property
    def _remotes(self) -> list[str]:
        return [line.split()[1] for line in self._lines("remote", "--verbose") if " " in line]

    @cached_property
    def _tags(self) -> list[str]:
        return self._lines("tag")

    def _lines(self, *arguments: str) -> list[str]:
        return git(self.root, *arguments, doing="read the repository").splitlines() if self.is_git else []


def _leads_onward(link: Path, above: list[Path], root: Path) -> bool:
    target = Path(os.path.realpath(link))
    inside = target.is_relative_to(root) and ".git" not in target.relative_to(root).parts
    return inside and target.is_dir() and all(target != folder.resolve() for folder in above)


def _is_same_repository(url: str, remote: str) -> bool:
    """By owner and name, since one repository has several URLs. A path on this machine has only a name."""
    ours, theirs = (re.split(r"[/:\\]", u.lower().rstrip("/").removesuffix(".git")) for u in (url, remote))
    depth = 1 if Path(remote).is_absolute() else 2
    return ours[-depth:] == theirs[-depth:]


class FluxFiles(Checkout):
    """Without what a `.sourceignore` leaves out, or `ignore`, which is a GitRepository's and overrules it."""

    def __init__(self, whole: Checkout, ignore: str = "") -> None:
        super().__init__(whole.root, whole.scratch)
        self._whole, self._ignore = whole, _patterns(ignore, ".spec.ignore")
        self._by_folder: dict[PurePosixPath, GitIgnoreSpec] = {}

    def is_file(self, path: str) -> bool:
        return super().is_file(path) and not self._is_ignored(PurePosixPath(path))

    def children(self, folder: str) -> list[tuple[str, bool]]:
        return [
            (path, is_folder)
            for path, is_folder in super().children(folder)
            if is_folder or not self._is_ignored(PurePosixPath(path))
        ]

    def _is_ignored(self, file: PurePosixPath) -> bool:
        files = [(self._in(above), file.relative_to(above)) for above in file.parents]
        asked = [(self._ignore, file), *files]
        answers = (patterns.check_file(str(path)).include for patterns, path in asked)
        return next((answer for answer in answers if answer is not None), False)

    def _in(self, folder: PurePosixPath) -> GitIgnoreSpec:
        if folder not in self._by_folder:
            file = joined(str(folder), ".sourceignore")
            data = self._whole.read(file) if self._whole.is_file(file) else b""
            self._by_folder[folder] = _patterns(data.decode(errors="replace"), file)
        return self._by_folder[folder]


def _patterns(text: str, origin: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(text.splitlines())
    except ValueError as error:
        raise InputError(f"cannot read {origin}: {error}", "Correct that line.") from None


def open_checkout(path: str, scratch: Path) -> tuple[Checkout, str]:
    """The Git checkout that holds `path`, or else `path` itself, and the way from its top to `path`."""
    given = Path(path).resolve()
    if not (path and given.exists()):
        raise InputError(f"cannot read {path!r}: no such file or folder", "Give the path of a checkout.")
    folder = given if given.is_dir() else given.parent
    root = git_top(folder) or folder
    return Checkout(root, scratch), given.relative_to(root).as_posix()


def git_top(folder: Path) -> Path | None:
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), None)


def joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def from_top(path: str) -> str:
    """Deployers take a leading slash for the top of the repository."""
    return joined(".", path.lstrip("/"))
