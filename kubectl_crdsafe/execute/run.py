"""What the steps of one execution share, and the two verbs that each kind of step implements."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch
from pathlib import Path

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.model.console import Console
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ClusterError
from kubectl_crdsafe.model.plan import SavedBackup
from kubectl_crdsafe.model.steps import Step


@dataclass
class Run:
    cluster: Cluster
    helm: Helm
    console: Console
    # `kubectl crdsafe` or `helm crdsafe`, and the verb after it.
    program: str
    verb: str
    # The flags that aim a later command at the same cluster, free of secrets.
    target_flags: tuple[str, ...]
    backup_dir: Path | None
    backups: list[SavedBackup] = field(default_factory=list)
    # Each CRD as an earlier step left it, which is what the next step on it must find.
    crds: dict[str, Crd] = field(default_factory=dict)

    def wait(self, pending: Callable[[], str | None], timeout: float, next_step: str) -> None:
        """Poll until `pending` no longer names something to wait for."""
        deadline, pause = time.monotonic() + timeout, 0.05
        while waiting_for := pending():
            if time.monotonic() >= deadline:
                raise ClusterError(f"gave up after {timeout:g}s waiting for {waiting_for}", next_step)
            self.console.progress(f"Waiting for {waiting_for}")
            time.sleep(pause)
            pause = min(pause * 1.5, 1.0)


@singledispatch
def perform(step: Step, run: Run) -> None:
    """Carry out one step. Running it again after an interruption must be safe."""
    raise NotImplementedError(type(step))


@singledispatch
def recover(step: Step, run: Run) -> None:
    """Called in place of `perform` on each step left when an earlier one fails. Most do nothing."""
