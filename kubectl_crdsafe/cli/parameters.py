"""The typed parameters that a command can ask for, each made from several flags."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from kubectl_crdsafe.cli import fleet, options, sources
from kubectl_crdsafe.cli.command import invocation_from

if TYPE_CHECKING:
    from kubectl_crdsafe.cli.terminal import Terminal
    from kubectl_crdsafe.core.invocation import Invocation
    from kubectl_crdsafe.core.policy import Policy
    from kubectl_crdsafe.features.gitops.diff import ReleasesRequest
    from kubectl_crdsafe.releases.request import SourceRequest


class Parameters:
    """A command names a property of this class, or one of its own options, as a parameter of its function."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def named(self, name: str) -> object:
        return getattr(self, name) if name in vars(Parameters) else self._values[name]

    @property
    def invocation(self) -> "Invocation":
        return self._invocation_and_terminal[0]

    @property
    def terminal(self) -> "Terminal":
        return self._invocation_and_terminal[1]

    @property
    def policy(self) -> "Policy":
        return options.policy_from(self._values)

    @property
    def source(self) -> "SourceRequest":
        return sources.source_request(self._values)

    @property
    def releases_or_source(self) -> "ReleasesRequest | SourceRequest":
        return sources.releases_request(self._values) or self.source

    @property
    def baseline(self) -> "SourceRequest | None":
        return sources.baseline_request(self._values)

    @property
    def ask_fleet(self) -> fleet.AskFleet | None:
        """None where the command is aimed at one cluster."""
        return partial(fleet.run, self._values) if fleet.is_wanted(self._values) else None

    @cached_property
    def _invocation_and_terminal(self) -> tuple["Invocation", "Terminal"]:
        return invocation_from({**self._values, "contexts": ()} if self.ask_fleet else self._values)
