"""Where things are, and what a release's files are called."""

import platform
from dataclasses import dataclass
from pathlib import Path

from kubectl_crdsafe import __version__

PROJECT = Path(__file__).parents[1]
BUILD, DIST = PROJECT / "build", PROJECT / "dist"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Platform:
    """In Go's words, which krew and Helm use."""

    os: str
    arch: str

    @classmethod
    def here(cls) -> "Platform":
        machine = platform.machine().lower()
        return cls(platform.system().lower(), _ARCHITECTURES.get(machine, machine))

    @property
    def krew_archive(self) -> str:
        return f"kubectl-crdsafe-{__version__}-{self.os}-{self.arch}.tar.gz"

    @property
    def helm_archive(self) -> str:
        # Helm names the plugin's folder after what comes before the version.
        return f"crdsafe-{__version__}-{self.os}-{self.arch}.tgz"
