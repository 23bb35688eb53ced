"""Finds whose each file in the bundle is, and gathers their licences into its `licenses` folder."""

import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

import click
import yaml

from distribution.layout import PROJECT

_LICENCE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$", re.IGNORECASE)


@dataclass(frozen=True)
class Owner:
    name: str
    version: str
    source: str
    texts: tuple[Path, ...]


def write_licences(files: Mapping[str, Path], folder: Path) -> None:
    """`files` are the bundle's, with where each came from. `index.yaml` says who owns each library."""
    wheels = metadata.packages_distributions()
    # The bootloader is the program itself, and so not among the files.
    libraries: dict[Owner, list[str]] = defaultdict(list, {_wheel("pyinstaller"): [], _python(): []})
    for name, source in files.items():
        top = Path(name).parts[0].partition(".")[0]
        is_library = bool(_LIBRARY.search(name))
        owners = [_wheel(wheel) for wheel in wheels.get(top, []) if wheel != "crdsafe"]
        if is_library and not owners:
            owners = [library_owner(source)]
        for owner in owners:
            libraries[owner] += [Path(name).as_posix()] if is_library else []

    shutil.rmtree(folder, ignore_errors=True)
    for owner in libraries:
        (folder / owner.name).mkdir(parents=True)
        for text in owner.texts:
            _copy_beside_others(text, folder / owner.name)
    index = {
        owner.name: {"version": owner.version, "source": owner.source, "libraries": sorted(names)}
        for owner, names in libraries.items()
    }
    (folder / "index.yaml").write_text(yaml.safe_dump(index, width=110))
    shutil.copyfile(PROJECT / "distribution/compiled-in.yaml", folder / "compiled-in.yaml")


def library_owner(library: Path) -> Owner:
    """For one that is in no wheel. On macOS and Windows, those all come with Python."""
    if sys.platform != "linux" or library.name.startswith("libpython") or "lib-dynload" in library.parts:
        owner: Owner | None = _python()
    else:
        owner = _debian_package(library) or _rpm_package(library)
    if not (owner and owner.texts):
        raise click.ClickException(
            f"no licence is installed for {library}, so the bundle cannot ship it. Build with a "
            "Python whose libraries come from dpkg or rpm, and install those with their documentation."
        )
    return owner


def _copy_beside_others(text: Path, folder: Path) -> None:
    """A wheel may have a LICENSE for each thing that it vendors."""
    target = folder / text.name
    while target.exists():
        target = target.with_name(f"{text.parent.name}-{target.name}")
    shutil.copyfile(text, target)


@cache
def _python() -> Owner:
    folders = Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix)
    texts = tuple(path for folder in folders for path in folder.glob("LICENSE*"))
    return Owner("Python", platform.python_version(), "python.org", texts)


@cache
def _wheel(name: str) -> Owner:
    """Some name their licence only in METADATA. A bill of materials names those of Rust's crates."""
    wheel = metadata.distribution(name)
    paths = (path for path in wheel.files or [] if path.suffix not in (".py", ".pyc"))
    kept = (p for p in paths if _LICENCE.search(str(p)) or p.name == "METADATA" or "sboms" in p.parts)
    texts = tuple(Path(str(path.locate())) for path in kept)
    return Owner(name, wheel.version, f"the Python package {name}", texts)


def _debian_package(library: Path) -> Owner | None:
    # dpkg knows a file by one path alone, though /lib is a link to /usr/lib.
    path = str(library.resolve())
    for line in _answer("dpkg-query", "--search", path, path.removeprefix("/usr"))[-1:]:
        package = line.partition(": ")[0]
        name, version = _answer("dpkg-query", "-W", "-f=${source:Package}\n${source:Version}", package)
        notice = Path("/usr/share/doc", package.partition(":")[0], "copyright").resolve()
        texts = (notice, *_common_licences(notice)) if notice.exists() else ()
        return Owner(name, version, f"on {_system()}, run: apt-get source {name}={version}", texts)
    return None


def _common_licences(notice: Path) -> Iterator[Path]:
    """Debian keeps one copy of each long licence, which a package's notice only names."""
    named = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", notice.read_text(errors="replace"))
    return filter(Path.exists, map(Path, sorted(set(named))))


def _rpm_package(library: Path) -> Owner | None:
    for source in _answer("rpm", "-qf", "--qf=%{SOURCERPM}\n", str(library.resolve()))[:1]:
        if not source.endswith(".src.rpm"):
            break
        # One package may hold the licence for all that are built from its source, as libgcc does.
        installed = (line.split() for line in _answer("rpm", "-qa", "--qf=%{SOURCERPM} %{NAME}\n"))
        family = [package for built_from, package in installed if built_from == source]
        listed = {*_answer("rpm", "-q", "--licensefiles", *family)}
        listed |= {name for name in _answer("rpm", "-qd", *family) if _LICENCE.match(Path(name).name)}
        name, *version = source.removesuffix(".src.rpm").rsplit("-", 2)
        texts = tuple(filter(Path.is_file, map(Path, sorted(listed))))
        return Owner(name, "-".join(version), f"{source}, among the source packages of {_system()}", texts)
    return None


def _system() -> str:
    return platform.freedesktop_os_release()["PRETTY_NAME"]


def _answer(*command: str) -> list[str]:
    if not shutil.which(command[0]):
        return []
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
