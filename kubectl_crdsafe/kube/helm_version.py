"""The ways in which versions of Helm differ, as far as they matter for CRDs."""

import re
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, order=True)
class HelmVersion:
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """From what `helm version --short` prints. A build that gives no version is taken for Helm 4.0."""
        found = re.match(r"v?(\d+)\.(\d+)", text)
        return cls(int(found[1]), int(found[2])) if found else cls(4, 0)

    @property
    def hooks_must_be_new(self) -> bool:
        """Helm 3 can only create a hook, so it fails on a hook CRD that exists."""
        return self.major == 3

    @property
    def rollback_refuses_kept_objects(self) -> bool:
        """Helm 3 will not roll back to an object that exists and that the last revision does not list."""
        return self.major == 3

    @property
    def post_renderer_is_plugin(self) -> bool:
        return self.major >= 4

    @property
    def uninstall_checks_ownership(self) -> bool:
        """After 4.2, uninstall leaves an object that does not carry the release's ownership marks."""
        return (self.major, self.minor) > (4, 2)
