"""Linux hosts that lack the build machine's glibc, as folders to run commands in."""

import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import binaries, debian
from tests.support.shell import Shell

# The loader splits its library path at a colon or a semicolon.
INSTALLED = "/opt/a b:c;d/é"
ARM = platform.machine() == "aarch64"
LOADER = "lib/ld-linux-aarch64.so.1" if ARM else "lib64/ld-linux-x86-64.so.2"


def busybox():
    return next(debian.unpacked("busybox-static").glob("**/bin/busybox"))


class Root(Shell):
    """Has a static busybox, Helm, /dev and /tmp. It has no /proc, /etc/passwd, locale or C library.

    `archive` is an unpacked one, which is mounted read-only at INSTALLED.
    """

    def __init__(self, plane, folder, archive, helm_version=binaries.HELM_VERSIONS[-1]):
        super().__init__(plane, folder / "home", helm_version)
        self.root, self.busybox = folder / "root", busybox()
        if subprocess.run([self.busybox, "unshare", "-rm", "true"]).returncode:
            pytest.skip("needs a mount namespace")
        self.env = {"PATH": f"{self.tools}:/bin", "HOME": str(self.home), "KUBECONFIG": str(plane.kubeconfig)}
        # A command that the whole of each run is started by.
        self.prefix, self._mounts = [], []
        shutil.copy(self.busybox, self.path("bin/busybox"))
        for name in "sh", "env", "cat":
            self.path(f"bin/{name}").symlink_to("busybox")
        self.path("tmp").mkdir()
        for shared in "/dev", self.home, plane.folder, binaries.helm(helm_version), binaries.kubectl():
            self.mount(shared)
        self.mount_read_only(archive, INSTALLED)

    def path(self, inside):
        outside = self.root / str(inside).lstrip("/")
        outside.parent.mkdir(parents=True, exist_ok=True)
        return outside

    def mount(self, source, inside=None):
        target = self.path(inside or source)
        target.mkdir(exist_ok=True) if Path(source).is_dir() else target.touch()
        self._mounts.append(["mount", "-o", "rbind", source, target])

    def mount_read_only(self, source, inside):
        self.mount(source, inside)
        self._mounts.append(["mount", "-o", "remount,bind,ro", self.path(inside)])

    def link(self, name, program):
        (self.tools / name).unlink(missing_ok=True)
        (self.tools / name).symlink_to(f"{INSTALLED}/{program}")

    def run(self, *command, env=None, **options):
        mounts = "; ".join(shlex.join(map(str, [self.busybox, *words])) for words in self._mounts)
        outside = self.busybox, "unshare", "-rm", self.busybox, "sh", "-ec", f'{mounts}; exec "$@"', "-"
        inside = self.busybox, "chroot", self.root, "/bin/sh", "-ec", 'cd "$0"; exec "$@"', self.home
        # Set last, so that only the command itself loads what they name.
        settings = (f"{name}={value}" for name, value in (env or {}).items())
        return super().run(*self.prefix, *outside, *inside, "env", *settings, *command, **options)

    def crdsafe(self, *arguments, **options):
        """conda-forge's kubectl needs a glibc."""
        return self.run("kubectl-crdsafe", *arguments, **options)

    def apply(self, *manifests):
        Shell(self.plane, self.home / f"outside-{len(list(self.home.iterdir()))}").apply(*manifests)


def no_libc(root):
    pass


def musl(root):
    """With musl under the name of glibc's loader too, as Alpine's libc6-compat has it."""
    [library] = debian.unpacked("musl").glob("**/lib/*-linux-musl/libc.so")
    loader = f"/lib/ld-musl-{platform.machine()}.so.1"
    shutil.copy(library, root.path(loader))
    for name in LOADER, "lib/libc.so.6":
        root.path(name).symlink_to(loader)


def old_glibc(root):
    """That of CentOS 7."""
    package = f"sysroot_linux-{'aarch64' if ARM else '64'}"
    prefix = binaries.from_conda_forge(package, "2.17", "").parent
    [libraries] = prefix.glob("*/sysroot/lib64")
    for folder in "lib", "lib64":
        root.mount(libraries, folder)


def part_of_glibc(root):
    """New enough, but without libdl and librt, as in the image busybox:glibc."""
    for name in host_libraries():
        shutil.copy(name, root.path(name))


def host_libraries():
    listed = subprocess.check_output(["ldd", shutil.which("true")], text=True)
    return re.findall(r"(/\S+) \(", listed)
