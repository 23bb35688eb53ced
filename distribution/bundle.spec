# PyInstaller's recipe for the one-folder bundle. `python -m distribution bundle` runs it.
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files

PROJECT = Path(SPECPATH).parent
PACKAGES = ("kubectl_crdsafe", "helm_plugin")
UNUSED = [
    # Libraries import these if they happen to be installed.
    *("aiohttp", "cryptography", "google.auth", "hypothesis", "mypy", "pygments", "pytest", "rich"),
    *("pkg_resources", "pydantic.v1", "setuptools", "_distutils_hack", "tzdata"),
    *("curses", "pydoc_data", "readline", "tkinter"),
    "kubernetes.aio",
]


def own_modules():
    """All of them, since the entry point imports by name."""
    sources = (path.relative_to(PROJECT) for name in PACKAGES for path in (PROJECT / name).rglob("*.py"))
    return [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in sources]


def generated_client():
    """The Kubernetes client's typed models and APIs. They load on demand, and crdsafe takes raw JSON."""
    folders = ("kubernetes/client/api", "kubernetes/client/models")
    sources = (path for path in metadata.files("kubernetes") if path.parent.as_posix() in folders)
    return [".".join(path.with_suffix("").parts) for path in sources if path.stem != "__init__"]


def licences(entries):
    """Python's licence, and that of every library in the bundle. Some name theirs only in METADATA."""
    for path in Path(sysconfig.get_path("stdlib")).glob("LICENSE*"):
        yield f"licenses/Python/{path.name}", str(path), "DATA"
    owners = metadata.packages_distributions()
    tops = {Path(name).parts[0].partition(".")[0] for name, _, _ in entries}
    for library in sorted({library for top in tops for library in owners.get(top, [])} - {"crdsafe"}):
        for path in metadata.files(library):
            if path.name.upper().startswith(("LICEN", "COPYING", "NOTICE", "METADATA")):
                yield f"licenses/{library}/{path.name}", str(path.locate()), "DATA"


found = Analysis(
    [str(PROJECT / "distribution" / "crdsafe_entry.py")],
    pathex=[str(PROJECT)],
    hiddenimports=own_modules(),
    datas=[file for name in PACKAGES for file in collect_data_files(name)],
    excludes=[*UNUSED, *generated_client()],
    # Loose modules load sooner than zipped ones, and leave the executable small enough to copy.
    noarchive=True,
)
# These serve source look-ups and spawned process pools. crdsafe has neither, and they slow every start.
scripts = [script for script in found.scripts if script[0] not in ("pyi_rth_inspect", "pyi_rth_multiprocessing")]
program = EXE(PYZ(found.pure), scripts, exclude_binaries=True, name="kubectl-crdsafe", upx=False)
files = [*found.binaries, *found.datas]
COLLECT(program, files, list(licences(files)), name="bundle", strip=sys.platform == "linux", upx=False)
