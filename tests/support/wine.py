"""Windows as far as Linux can give it: conda-forge's Python and the win_amd64 wheels, under Wine.

Wine has a prefix of its own in the tests' cache, and is kept from downloading its .NET and its browser.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path, PureWindowsPath

from tests.support import binaries

PROJECT = Path(__file__).parents[2]
PYTHON = "3.12"
# pip decides on `sys_platform` markers by the machine that it runs on, and so leaves these out.
ONLY_ON_WINDOWS = ("pefile", "pywin32-ctypes")
LIBRARY_CHOICES = (
    # Without these, Wine downloads nothing and adds nothing to the desktop's menus.
    "mscoree,mshtml,winemenubuilder.exe=",
    # Wine 8 crashes in Python's WMI query for the version of Windows, which Python can do without.
    "wbemprox=",
    # The bundle's own, as on Windows. With Wine's, a C++ exception in the CEL library can miss its handler.
    "vcruntime140,vcruntime140_1=native,builtin",
)
COMPILER = "x86_64-w64-mingw32-gcc"
# Rust takes random bytes from a library that every Windows 10 has, and Wine 8 lacks.
RANDOM_LIBRARY = """
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, size); }
"""


def windows_path(path):
    """Drive Z: is the root of this machine."""
    return str(PureWindowsPath("Z:/", path))


def _program(names, package):
    # Debian keeps Wine's programs off PATH.
    folders = os.pathsep.join(["/usr/lib/wine", *os.get_exec_path()])
    if found := next(filter(None, (shutil.which(name, path=folders) for name in names)), None):
        return found
    raise RuntimeError(f"{names[0]} is missing. On Debian and Ubuntu, run: apt-get install {package}")


class Wine:
    def __enter__(self):
        self.loader = _program(["wine64", "wine"], "wine64")
        self._server = _program(["wineserver64", "wineserver"], "wine64")
        self.prefix = binaries.CACHE / "wine-prefix"
        self.env = {
            "PATH": os.defpath,
            "HOME": str(self.prefix),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(self.prefix),
            "WINESERVER": self._server,
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": ";".join(LIBRARY_CHOICES),
        }
        binaries.cached(self.prefix.name, self._create_prefix)
        # Started by a command, Wine's services would hold its pipes open, and end again after each.
        self._quietly(self._server, "--persistent=60", check=False)
        self._quietly(self.loader, "wineboot")
        return self

    def __exit__(self, *_):
        self._quietly(self._server, "--kill", check=False)

    def _quietly(self, *command, check=True):
        nowhere = subprocess.DEVNULL
        subprocess.run(command, env=self.env, stdin=nowhere, stdout=nowhere, stderr=nowhere, check=check)

    def _create_prefix(self, prefix):
        prefix.mkdir(exist_ok=True)
        self._quietly(self.loader, "wineboot", "--init")
        self._quietly(self.loader, "winecfg", "-v", "win10")
        self._quietly(self._server, "--wait")
        library = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
        if not library.exists():
            compiler = _program([COMPILER], "gcc-mingw-w64-x86-64-win32")
            command = [compiler, "-shared", "-xc", "-", "-o", library]
            subprocess.run(command, input=RANDOM_LIBRARY.encode(), check=True)

    def build_release(self, folder):
        """Runs a release's own `bundle` step, on a copy of the source. Gives the folder of its archives."""
        shutil.rmtree(folder, ignore_errors=True)
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", ":!tests"]
        for name in subprocess.check_output(listing, cwd=PROJECT, text=True).split("\0"):
            if (PROJECT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(PROJECT / name, folder / name)
        python = windows_python()
        env = self.env | {"WINEPATH": ";".join(map(windows_path, (python, python / "Library/bin")))}
        command = [self.loader, python / "python.exe", "-m", "distribution", "bundle"]
        # Python under Wine does not start with a plain file for a stream.
        done = subprocess.run(command, cwd=folder, env=env, input=b"", capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return folder / "dist"


def windows_python():
    """With what crdsafe and its bundling need, at the pinned versions."""
    needed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted, pins = [*needed, "pyinstaller", *ONLY_ON_WINDOWS], PROJECT / "constraints.txt"

    def fill(folder):
        binaries.install([f"python={PYTHON}"], folder, "win-64")
        where = ["--target", folder / "Lib/site-packages", "--upgrade", "--no-compile"]
        which = ["--platform=win_amd64", f"--python-version={PYTHON}", "--only-binary=:all:", "-c", pins]
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *where, *which, *wanted], check=True)

    digest = hashlib.sha256(pins.read_bytes() + repr(wanted).encode()).hexdigest()[:12]
    return binaries.cached(f"windows-python-{PYTHON}-{digest}", fill)
