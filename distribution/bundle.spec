# PyInstaller's recipe for the one-folder bundle. `python -m distribution bundle` runs it.
import sys
from importlib import metadata
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files

PROJECT = Path(SPECPATH).parent
sys.path.insert(0, str(PROJECT))

from distribution.licences import write_licences
from distribution.linux import glibc_files

PACKAGES = ("kubectl_crdsafe", "helm_plugin")
UNUSED = [
    # Libraries import these if they happen to be installed.
    *("aiohttp", "cryptography", "google.auth", "hypothesis", "mypy", "pygments", "pytest", "rich"),
    *("pkg_resources", "pydantic.v1", "setuptools", "_distutils_hack", "tzdata"),
    *("curses", "pydoc_data", "readline", "tkinter"),
    "kubernetes.aio",
    # PyInstaller imports this at each start if it is there, and only Windows needs it.
    *([] if sys.platform == "win32" else ["ctypes"]),
]


def own_modules():
    """All of them, since the entry point imports by name."""
    sources = (path.relative_to(PROJECT) for name in PACKAGES for path in (PROJECT / name).rglob("*.py"))
    return [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in sources]


def vendored_dlls():
    """Two wheels may each bring a DLL of the same name. PyInstaller would take it for only one of them."""
    files = (path for library in metadata.distributions() for path in library.files or ())
    return [(str(path.locate()), path.parent.name) for path in files if path.match("*.libs/*.dll")]


def generated_client():
    """The Kubernetes client's typed models and APIs. They load on demand, and crdsafe takes raw JSON."""
    folders = ("kubernetes/client/api", "kubernetes/client/models")
    sources = (path for path in metadata.files("kubernetes") if path.parent.as_posix() in folders)
    return [".".join(path.with_suffix("").parts) for path in sources if path.stem != "__init__"]


found = Analysis(
    [str(PROJECT / "distribution" / "crdsafe_entry.py")],
    pathex=[str(PROJECT)],
    binaries=vendored_dlls(),
    hiddenimports=own_modules(),
    datas=[file for name in PACKAGES for file in collect_data_files(name)],
    excludes=[*UNUSED, *generated_client()],
    # Loose modules load sooner than zipped ones, and leave the executable small enough to copy.
    noarchive=True,
)
# These serve source look-ups, spawned process pools and zipped modules. crdsafe has none, and they slow every start.
needless = "pyi_rth_inspect", "pyi_rth_multiprocessing", "pyi_rth_pkgutil"
scripts = [script for script in found.scripts if script[0] not in needless]
files = [*found.binaries, *found.datas]
on_linux = sys.platform == "linux"
# On Linux the whole of this goes into _internal, and a launcher takes the program's place.
layout = {"name": "crdsafe_entry", "contents_directory": "."} if on_linux else {"name": "kubectl-crdsafe"}
program = EXE(PYZ(found.pure), scripts, exclude_binaries=True, upx=False, **layout)
if on_linux:
    binaries = [Path(program.name), *(Path(source) for _, source, kind in found.binaries if kind != "SYMLINK")]
    glibc = glibc_files(binaries, {Path(name).name for name, _, _ in files})
    # As data, so that they are not stripped.
    files += [(f"glibc/{name}", str(source), "DATA") for name, source in glibc.items()]
COLLECT(program, files, name="bundle", strip=on_linux, upx=False)

contents = Path(DISTPATH, "bundle", "" if on_linux else "_internal")
write_licences({name: Path(source) for name, source, kind in files if kind != "SYMLINK"}, contents / "licenses")
