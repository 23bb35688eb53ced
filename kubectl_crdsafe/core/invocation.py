"""One run of one command: what the user asked for, whichever plugin they asked through."""

import re
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path

from kubectl_crdsafe.clients.cluster import Cluster, identity_of
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.clients.pair import Clients
from kubectl_crdsafe.core.console import Console
from kubectl_crdsafe.core.findings import Command
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.errors import CrdsafeError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.shell import spell

# What may be secret, what can be read only once, and what no flag may follow.
_NOT_TO_REPEAT = re.compile(
    r"--(set|token|kube-token|username|password|post-renderer-args|description)|.*://.*[@?]"
    r"|(.*[=,]|-f)?(--?$|-,|/dev/|/proc/)"
)


def is_repeatable(word: str) -> bool:
    """Whether a word of the user's command line can be printed for pasting."""
    return not _NOT_TO_REPEAT.match(word)


@frozen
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
    # Plans another command of the same plugin from its words. None stands for one that makes no plan.
    rehearse: Callable[["Invocation", Sequence[str]], Plan | None] | None = field(default=None, kw_only=True)
    # In place of the real cluster, for planning what comes after other commands.
    foreseen: ForeseenCluster | None = field(default=None, repr=False, kw_only=True)
    # A field, so that copies made by `replace` share it: a command resolves its target once.
    clients: Clients = field(
        default_factory=lambda: Clients(Connection()), repr=False, compare=False, kw_only=True
    )

    def __post_init__(self) -> None:
        if self.clients.connection != self.connection:
            object.__setattr__(self, "clients", Clients(self.connection))

    @cached_property
    def cluster(self) -> Cluster:
        return self.foreseen or self.clients.cluster

    def on(self, cluster: Cluster) -> "Invocation":
        """For looking ahead from that state of the cluster. Helm still sees the real one."""
        return replace(self, foreseen=ForeseenCluster.of(cluster))

    @property
    def helm(self) -> Helm:
        return self.clients.helm

    @property
    def namespace(self) -> str:
        return self.cluster.target.namespace

    @property
    def target_flags(self) -> tuple[str, ...]:
        """The flags that aim a suggested command at this cluster, as this user. Credentials are left out."""
        return self._target_flags(self.program)

    def _target_flags(self, program: str) -> tuple[str, ...]:
        helm = program.startswith("helm")
        flags = {
            "--kubeconfig": self.connection.kubeconfig,
            "--kube-context" if helm else "--context": self.connection.context,
            "--kube-apiserver" if helm else "--server": self.connection.server,
            "--kube-as-user" if helm else "--as": self.connection.as_user,
        }
        groups = (("--kube-as-group" if helm else "--as-group", each) for each in self.connection.as_groups)
        return tuple(word for flag, value in (*flags.items(), *groups) if value for word in (flag, value))

    def command(self, *words: str) -> str:
        """A command to suggest, for the same host and cluster."""
        return Command.of(f"{self.program} {spell(*words, *self.target_flags)}", words)

    def suggest(self, program: str, *words: str) -> str:
        """A command of `kubectl`, of `helm`, or of `crdsafe` under this host, for the same cluster."""
        if program == "crdsafe":
            return self.command(*words)
        return spell(program, *words, *self._target_flags(program))

    def heading(self, release: str = "", before: str = "", after: str = "") -> Heading:
        kubernetes, here = f"1.{self.cluster.minor}", identity_of(self.cluster)
        return Heading(self.cluster.target.name, kubernetes, release, before, after, here.uid or here.server)

    def ask(self, question: str) -> bool:
        """Whether the user agrees to a change. With nobody to ask, the command ends."""
        if not self.console.interactive:
            problem = "there is no terminal to ask on, so nothing was changed"
            raise CrdsafeError(problem, "Add --yes to go ahead.")
        return self.console.ask(question)

    def start_run(self) -> Run:
        return Run(
            self.cluster,
            self.helm,
            self.console,
            self.program,
            self.verb,
            self.target_flags,
            self.backup_dir,
            suggest=self.suggest,
            policy=self.policy,
        )
