"""One run of one command: what the user asked for, whichever plugin they asked through."""

import shlex
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.execute.run import Run
from kubectl_crdsafe.model.connection import Connection
from kubectl_crdsafe.model.console import Console
from kubectl_crdsafe.model.plan import Heading
from kubectl_crdsafe.model.policy import Policy


@dataclass(frozen=True)
class Invocation:
    # `kubectl crdsafe` or `helm crdsafe`, and the verb after it.
    program: str
    verb: str
    connection: Connection
    console: Console
    policy: Policy = field(default_factory=Policy)
    backup_dir: Path | None = None
    dry_run: bool = False
    yes: bool = False

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.connection)

    @cached_property
    def helm(self) -> Helm:
        return Helm(self.connection)

    @property
    def namespace(self) -> str:
        return self.cluster.target.namespace

    @property
    def target_flags(self) -> tuple[str, ...]:
        """The flags that aim a suggested command at this cluster. Credentials are left out."""
        return self._target_flags(self.program)

    def _target_flags(self, program: str) -> tuple[str, ...]:
        helm = program.startswith("helm")
        flags = {
            "--kubeconfig": self.connection.kubeconfig,
            "--kube-context" if helm else "--context": self.connection.context,
            "--kube-apiserver" if helm else "--server": self.connection.server,
        }
        return tuple(word for flag, value in flags.items() if value for word in (flag, value))

    def command(self, *words: str) -> str:
        """A command to suggest, for the same host and cluster."""
        return f"{self.program} {shlex.join((*words, *self.target_flags))}"

    def suggest(self, program: str, *words: str) -> str:
        """A command of `kubectl`, of `helm`, or of `crdsafe` under this host, for the same cluster."""
        if program == "crdsafe":
            return self.command(*words)
        return shlex.join((program, *words, *self._target_flags(program)))

    def heading(self, release: str = "", before: str = "", after: str = "") -> Heading:
        return Heading(self.cluster.target.name, f"1.{self.cluster.minor}", release, before, after)

    def start_run(self) -> Run:
        return Run(
            self.cluster, self.helm, self.console, self.program, self.verb, self.target_flags, self.backup_dir
        )
