"""What the steps of one execution share, and the verbs that each kind of step implements.

No read shows which version an object is stored at, and `status.storedVersions` can be wrong. Only a list that
decodes every object proves that a removed version, or a changed conversion, was not needed. So a run holds
such a write to a CRD as unconfirmed until the kind has been seen to list.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatch
from pathlib import Path
from typing import Protocol

from kubectl_crdsafe.clients.backups.writer import Journal
from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.foreseen import ForeseenCluster
from kubectl_crdsafe.clients.helm import Helm
from kubectl_crdsafe.core.console import Console
from kubectl_crdsafe.core.findings import Finding, Suggest, in_current_context
from kubectl_crdsafe.core.listing import is_conversion_failure, missing_version
from kubectl_crdsafe.core.losses import CountSheet
from kubectl_crdsafe.core.plan import SavedBackup
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.core.steps import Scope, Step
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.backup import Attempt, Backup
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import Json
from kubectl_crdsafe.schema.diff import normalise_spec


@frozen
class CrdWrite:
    crd: Crd
    manager: str
    # None where the write creates the CRD.
    previous: Crd | None
    listed_before: bool
    webhook_may_be_down: bool

    def is_to_blame_for(self, failure: ApiError) -> bool:
        """Whether this write is why the kind no longer lists."""
        if self.previous is None or failure.status == 403:
            return False
        if is_conversion_failure(failure) and self.webhook_may_be_down:
            return False
        return self.listed_before or missing_version(failure.message) in self.previous.versions


def may_break_lists(previous: Crd | None, crd: Crd) -> bool:
    """A new CRD may too: it inherits the objects that outlived a forced deletion."""
    if previous is None or previous.versions.keys() - crd.versions.keys():
        return True
    was, now = (normalise_spec(side.spec).get("conversion") for side in (previous, crd))
    return bool(was != now)


def list_failure(cluster: Cluster, crd: Crd) -> ApiError | None:
    if crd.readable_version is None:
        return None
    failure = None
    # Retries keep a broken CRD in place for seconds, so a fault that will not pass gets none.
    for retry in False, True:
        try:
            for _ in cluster.list(crd.resource(crd.readable_version), metadata_only=True, retry=retry):
                pass
        except ApiError as error:
            failure = error
            if error.status == 403 or missing_version(error.message):
                break
        else:
            return None
    return failure


@dataclass
class Saved:
    """A run's backup, and what the count needs to know beside it."""

    backup: Backup
    journal: Journal
    scope: Scope = field(default_factory=Scope)
    sheet: CountSheet = field(default_factory=CountSheet)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Follower(Protocol):
    """Watches one kind from a step on, and notes in the journal what others do to its objects."""

    def note_writes_up_to(self, live: Json) -> None: ...

    def close(self) -> None: ...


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
    # What came to light only while the steps ran.
    findings: list[Finding] = field(default_factory=list)
    # Those among them that name a path which anybody's write erased, for a while that the run brought about.
    erased_by_writes: list[Finding] = field(default_factory=list)
    attempt: Attempt = field(default_factory=Attempt)
    # The backup of the last try, which this run's continues.
    earlier: Backup | None = None
    saved: Saved | None = None
    policy: Policy = field(default_factory=Policy)
    # The findings that the user was shown. They explain the losses that they name.
    shown: list[Finding] = field(default_factory=list)
    # By name, each state that the run has given a CRD.
    written: defaultdict[str, list[Crd]] = field(default_factory=lambda: defaultdict(list))
    # The CRDs whose latecomers the present plan has checked.
    watched: set[str] = field(default_factory=set)
    # Whether a plan has been executed. Some commands have several.
    has_begun: bool = False
    # Whether a step has begun that writes objects or runs Helm, so that a change need not be someone else's.
    edits_begun: bool = False
    # The CRD writes after which the kind has not yet been seen to list.
    unconfirmed: dict[str, CrdWrite] = field(default_factory=dict)
    suggest: Suggest = in_current_context
    # By CRD, the conversion block that Helm rendered and was kept from applying.
    held_conversions: dict[str, Json] = field(default_factory=dict)
    # By kind, the resourceVersion of the list that first saved its every object.
    saved_at: dict[str, int] = field(default_factory=dict)
    # By kind. They stay open until the objects have been counted, or the next plan begins.
    followers: dict[str, Follower] = field(default_factory=dict)

    @property
    def told(self) -> list[Finding]:
        """Those that were shown, and those that came to light meanwhile and were waived or only warn."""
        return [*self.shown, *(finding for finding in self.findings if not finding.blocks)]

    def stop_following(self) -> None:
        while self.followers:
            self.followers.popitem()[1].close()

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


@singledispatch
def foresee(step: Step, cluster: ForeseenCluster) -> ForeseenCluster:
    """The cluster as the step would leave it. Most steps change nothing that a later plan looks at."""
    return cluster


class NeedlessStepError(ClusterError):
    """The step's object went, or was put right, before the step came."""
