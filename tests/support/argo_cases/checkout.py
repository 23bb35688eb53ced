"""A case's Git checkout, and the bare repository that Argo CD reads."""

import shutil

from tests.support.argo_cases.tree import text


class Checkout:
    def __init__(self, sh):
        self._sh, self.folder, origin = sh, sh.home / "checkout", sh.home / "origin.git"
        self.url = f"file://{origin}"
        sh.run("git", "init", "--bare", "--initial-branch=main", origin)
        sh.run("git", "init", "--initial-branch=main", self.folder)
        self._git("remote", "add", "origin", self.url)
        self._published = set()

    def write(self, tree):
        """Publishes the tree's other branches and tags, and leaves its own files uncommitted."""
        for ref in sorted(tree.refs.keys() - self._published):
            self._fill(tree.refs[ref])
            self._git("add", "--all")
            commit = self._git("commit-tree", "-m", ref, self._git("write-tree"))
            self._git("update-ref", ref, commit)
            self._git("push", "origin", ref)
            self._git("reset")
            self._published.add(ref)
        self._fill(tree.files)

    def push(self, message):
        self._git("add", "--all")
        self._git("commit", "--allow-empty", "--message", message)
        self._git("push", "origin", "main")

    def _fill(self, files):
        for folder in self.folder.glob("[!.]*"):
            shutil.rmtree(folder)
        for path, content in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text(path, content))

    def _git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        return self._sh.run("git", *identity, "-C", self.folder, *arguments).out.strip()
