"""The two sides of a change, and which files a deployer gets for a repository's URL and revision.

Another revision is the working tree with only the files that differ taken from Git, so its cost follows the
size of the change. What Git ignores is left out, since no deployer sees it.
"""

import os
import re
import tempfile
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.programs import git
from kubectl_crdsafe.errors import InputError
from kubectl_crdsafe.features.gitops.checkout import Checkout, Scan, is_within

_PINNED = re.compile(r"[0-9a-f]{7,40}|refs/tags/.*|v?\d+\.\d+\.\d+.*")
_BRANCH = re.compile(r"refs/(?:heads|remotes/[^/]+)/(.+)")
_SUBMODULE = "160000"
_FETCH = "Fetch it first: a shallow clone has no other revision."


class ElsewhereError(InputError):
    """The files are in another repository or revision, so no change to this checkout can bear on them."""


class Repository:
    """The Git checkout that holds `path`, or else `path` itself. `base` is a revision, or a copy."""

    def __init__(self, path: str, base: str | None, scratch: Path) -> None:
        given = Path(path).resolve()
        if not (path and given.exists()):
            raise InputError(f"cannot read {path!r}: no such file or folder", "Give the path of a checkout.")
        folder = given if given.is_dir() else given.parent
        self.root = git_top(folder) or folder
        # The way from the top to `path`.
        self.start = given.relative_to(self.root).as_posix()
        self._scratch, self._base, self._base_commit = scratch, base, "HEAD"
        self._revisions: dict[str, Checkout] = {}
        self._guesses: dict[str, bool] = {}
        self._submodules: dict[str, list[str]] = {}
        self._scan = self._scanned(self.root)
        self.now = Checkout.of(self._scan)
        self.before = self._earlier(base) if base else None
        self.changed = self.now.differences(self.before) if self.before else frozenset()
        # Those whose commit changes. Their earlier files cannot be had.
        self.moved_submodules = self._submodules.get(self._base_commit, []) if base else []

    def is_meant_by(self, url: str, path: str, side: Checkout) -> bool:
        if not url or any(_is_same_repository(url, each) for each in self._remotes or [str(self.root)]):
            return True
        # With no remote to go by, a folder that exists here is taken to be meant.
        return not self._remotes and side.has_below_top(path)

    def serving(self, side: Checkout, revision: str) -> Checkout:
        """`side` is `now` or `before`, and stands for the branch that the change is merged into."""
        branch = revision.removeprefix("refs/heads/")
        if branch in self._own_branches or self.is_guess(revision):
            return side
        try:
            return self._at(self._branches.get(branch, revision))
        except InputError as error:
            # A branch that is not here may be the one that the change is for, unless --base names that.
            is_other = self._base_branch or self._is_pinned(revision)
            raise (ElsewhereError if is_other else InputError)(error.problem, error.next_step) from None

    def is_guess(self, revision: str) -> bool:
        """Whether a branch is taken for the one that the change is merged into, though nothing says so."""
        branch = revision.removeprefix("refs/heads/")
        if branch not in self._guesses:
            self._guesses[branch] = not (branch in self._own_branches or self._is_pinned(branch)) and (
                not _is_git(self.root) or is_range(branch) or self._may_be_target(branch)
            )
        return self._guesses[branch]

    def _may_be_target(self, branch: str) -> bool:
        usual = {"main", "master", _branch_of(self._ask("symbolic-ref", "refs/remotes/origin/HEAD"))}
        reference = self._branches.get(branch)
        if branch in usual and not (self._base_branch and reference):
            return True
        is_settled = self._base_branch or self._own_branches & usual - {""}
        if not reference or (is_settled and branch not in usual):
            return False
        return bool(self._ask("for-each-ref", f"--contains={self._base_commit}", reference))

    def _is_pinned(self, revision: str) -> bool:
        is_tag = f"refs/tags/{revision}" in self._references
        return is_tag or (
            revision not in self._branches and bool(_PINNED.fullmatch(revision)) and not is_range(revision)
        )

    def _scanned(self, root: Path) -> Scan:
        listing = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        found = git(root, *listing, doing="read the repository") if _is_git(root) else ""
        ignored = {path.rstrip("/") for path in found.split("\0") if path}
        # A folder that is asked for by name is read, as the output of a build may be.
        above = {path for path in ignored if is_within(self.start, path)}
        return Scan.of(root, {path for path in ignored if not any(is_within(path, top) for top in above)})

    def _earlier(self, base: str) -> Checkout:
        """A copy may be of the whole checkout, or of its part under `start`."""
        if self._is_copy(base):
            given, parts = Path(base).resolve(), Path(self.start).parts
            if not (given / self.start).exists():
                if given.parts[-len(parts) :] != parts:
                    raise InputError(f"{base} has no {self.start}", "Give the top of the earlier checkout.")
                given = given.parents[len(parts) - 1]
            return self.now.showing(self._scanned(given))
        if not _is_git(self.root):
            raise InputError(
                f"{base} is no folder, and {self.root} is not in Git", "Give the earlier checkout's path."
            )
        # What the base gained since the branch left it is not undone by a merge. A shallow clone cannot tell.
        self._base_commit = self._ask("merge-base", "--end-of-options", base, "HEAD") or base
        return self._at(self._base_commit)

    def _is_copy(self, base: str) -> bool:
        """A change could add a folder with the name of its base, and so be compared with itself."""
        if not Path(base).exists() or self._ask(
            "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"
        ):
            return False
        # Nor does one that is committed stand in for a revision that was not fetched.
        first = Path(base).parts[:1]
        return (
            Path(base).is_absolute()
            or first in ((), ("..",))
            or not self._ask("ls-files", "--", str(Path.cwd() / first[0]))
        )

    def _at(self, revision: str) -> Checkout:
        if revision not in self._revisions:
            try:
                self._revisions[revision] = self.now.showing(self._scan_at(revision))
            except InputError as error:
                raise InputError(error.problem, _FETCH) from None
        return self._revisions[revision]

    def _scan_at(self, revision: str) -> Scan:
        doing, folder = f"read revision {revision}", Path(tempfile.mkdtemp(dir=self._scratch))

        def paths(*arguments: str) -> list[str]:
            return git(self.root, *arguments, doing=doing, env={"GIT_OPTIONAL_LOCKS": "0"}).split("\0")[:-1]

        flags = "-z", "--name-only", "--no-renames", "--ignore-submodules=dirty", "--end-of-options"
        commands = ("ls-tree", "-rz", "--end-of-options", revision), ("diff", *flags, revision, "--")
        listed, edited = concurrently(lambda command: paths(*command), commands)
        modes = {line.partition("\t")[2]: line[:6] for line in listed}
        differing = modes.keys() & edited
        self._submodules[revision] = sorted(path for path in differing if modes[path] == _SUBMODULE)
        if differing:
            # An index of its own leaves the user's alone.
            env, wanted = {"GIT_INDEX_FILE": f"{folder}.index"}, "\0".join(differing)
            git(self.root, "read-tree", "--end-of-options", revision, doing=doing, env=env)
            prefix = f"--prefix={folder.as_posix()}/"
            git(self.root, "checkout-index", prefix, "-z", "--stdin", doing=doing, env=env, stdin=wanted)
        same, theirs = modes.keys() - differing, Scan.of(folder)
        inside = tuple(f"{path}/" for path in same if modes[path] == _SUBMODULE)
        return Scan(
            {p: f for p, f in self._scan.files.items() if p in same or p.startswith(inside)} | theirs.files,
            {p: t for p, t in self._scan.links.items() if p in same or p.startswith(inside)} | theirs.links,
        )

    @cached_property
    def _own_branches(self) -> set[str]:
        return {"", "HEAD", self._base_branch, _branch_of(self._ask("symbolic-ref", "HEAD"))}

    @cached_property
    def _base_branch(self) -> str:
        base = self._base or "HEAD"
        if base in ("HEAD", "@") or self._is_copy(base):
            return ""
        return _branch_of(
            self._ask("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", base)
        )

    @cached_property
    def _branches(self) -> dict[str, str]:
        """A remote's copy is what a deployer sees, so it goes before a local one."""
        in_order = sorted(self._references, key=lambda r: (r.startswith("refs/remotes/origin/"), r))
        return {name: reference for reference in in_order if (name := _branch_of(reference))}

    @cached_property
    def _references(self) -> set[str]:
        return set(self._ask("for-each-ref", "--format=%(refname)").split())

    @cached_property
    def _remotes(self) -> list[str]:
        return [line.split()[1] for line in self._ask("remote", "--verbose").splitlines() if " " in line]

    def _ask(self, *arguments: str) -> str:
        """Empty if Git has no answer."""
        with suppress(InputError):
            return git(self.root, *arguments, doing="").strip() if _is_git(self.root) else ""
        return ""


def is_range(revision: str) -> bool:
    """Of tags. The next one will have what is merged now."""
    return bool(re.search(r"[*<>=^~ ]|\.[xX]$", revision))


def _branch_of(reference: str) -> str:
    return found[1] if (found := _BRANCH.fullmatch(reference)) else ""


@cache
def _is_same_repository(url: str, remote: str) -> bool:
    """By owner and name, since one repository has several URLs. A path on this machine has only a name."""
    ours, theirs = (
        re.split(r"[/:\\]", u.lower().replace("/_git/", "/").rstrip("/").removesuffix(".git"))
        for u in (url, remote)
    )
    depth = 1 if os.path.isabs(remote) else 2  # noqa: PTH117
    return ours[-depth:] == theirs[-depth:]


def _is_git(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def git_top(folder: Path) -> Path | None:
    return next(filter(_is_git, (folder, *folder.parents)), None)
