"""What lets one Linux bundle start anywhere: a copy of glibc, and a launcher that knows when to use it."""

import re
import shutil
import subprocess
from collections.abc import Collection, Iterable
from pathlib import Path

import click

from distribution.layout import PROJECT

# Before 2.34, glibc loads these to look up a host or a user, and nothing links to them.
_NAME_SERVICES = ("libnss_files.so.2", "libnss_dns.so.2")
_TOOLS = (
    "On Debian and Ubuntu, install binutils, gcc and libc6-dev. "
    "On AlmaLinux and Fedora, install binutils, gcc and glibc-static."
)


def check_tools() -> None:
    if missing := [tool for tool in ("cc", "objdump", "strip") if not shutil.which(tool)]:
        raise click.ClickException(f"building the bundle needs {' and '.join(missing)}. {_TOOLS}")


def needed_libraries(binaries: Iterable[Path]) -> set[str]:
    return set(re.findall(r"^ +NEEDED +(\S+)$", _output("objdump", "-p", *binaries), re.MULTILINE))


def glibc_files(binaries: Collection[Path], bundled: Collection[str]) -> dict[str, Path]:
    """The libraries that PyInstaller leaves to the host, by the names that the loader asks for."""
    files: dict[str, Path] = {}
    wanted = needed_libraries(binaries) | set(_NAME_SERVICES)
    while names := wanted - {*bundled, *files}:
        files |= {name: _system_library(name) for name in names}
        wanted = needed_libraries(files.values())
    return files


def build_launcher(launcher: Path) -> None:
    """Compile it beside a finished `_internal`, and its two helpers into that."""
    folder, sources = launcher.with_name("_internal"), PROJECT / "distribution"
    [loader] = folder.glob("glibc/ld-*")
    used = needed_libraries(path for path in folder.rglob("*.so*") if path.parent != loader.parent)
    used |= needed_libraries([folder / "crdsafe_entry"])
    from_host = sorted(path for path in loader.parent.glob("lib*") if path.name in used)
    cc = "cc", "-O2", "-s", "-Wall", "-Wextra", "-o"
    _output(*cc, folder / "glibc_probe", sources / "glibc_probe.c", "-Wl,--no-as-needed", *from_host)
    _output(*cc, folder / "hosts_first.so", sources / "hosts_first.c", "-shared", "-fPIC")
    _output(*cc, launcher, sources / "launcher.c", "-static", f'-DLOADER="{loader.name}"')


def _system_library(name: str) -> Path:
    path = Path(_output("cc", f"-print-file-name={name}").strip())
    if not path.is_absolute():
        raise click.ClickException(f"the bundle needs {name}, which cc does not find. {_TOOLS}")
    return path.resolve()


def _output(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise click.ClickException(f"{command[0]} failed, as it says above. {_TOOLS}")
    return done.stdout
