"""What every function of the Python API shares: its options, its silence, and how a failure is raised."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kubectl_crdsafe.clients.log import log
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.options import PolicyOptions, policy_of
from kubectl_crdsafe.core.plan import Outcome, Plan
from kubectl_crdsafe.errors import InputError, InterruptError
from kubectl_crdsafe.kube.connection import Connection

if TYPE_CHECKING:
    from kubernetes.client import ApiClient


# The verbs whose command takes `--policy`.
_JUDGE_CRDS = ("diff", "apply", "restore", "migrate")


class Options(PolicyOptions, total=False):
    """The keywords that every function takes."""

    client: "ApiClient | None"
    kubeconfig: str | Path | None
    context: str | None
    namespace: str | None
    backup_dir: str | Path | None


class SilentConsole:
    """The result carries all that a terminal would be shown, but for the notes, which are logged."""

    interactive = False

    def show_plan(self, plan: Plan) -> None:
        pass

    def show_outcome(self, outcome: Outcome) -> None:
        pass

    def ask(self, question: str) -> bool:
        return False

    def note(self, message: str) -> None:
        log.info("%s", message)

    def progress(self, message: str) -> None:
        pass


@contextmanager
def calling(
    verb: str, options: Options, *, dry_run: bool = False, takes: type = Options
) -> Iterator[Invocation]:
    # A misspelt `context` must not fall back to the current one.
    if unknown := options.keys() - takes.__annotations__.keys():
        raise TypeError(f"{verb}() got an unexpected keyword argument {min(unknown)!r}")
    connection = Connection(
        kubeconfig=str(options.get("kubeconfig") or ""),
        context=options.get("context") or "",
        namespace=options.get("namespace") or "",
        client=options.get("client"),
    )
    if connection.client is not None and (connection.kubeconfig or connection.context):
        raise InputError("client= already says which cluster to use", "Leave out kubeconfig= and context=.")
    if verb in _JUDGE_CRDS:
        options = {"policy": os.environ.get("CRDSAFE_POLICY"), **options}
    if options.get("expect_plan") is not None and verb not in ("diff", "apply"):
        raise InputError(f"{verb}() cannot hold to a digest", "Leave out expect_plan=.")
    backup_dir = options.get("backup_dir")
    invocation = Invocation(
        # The commands that a result suggests are for a person to paste.
        "kubectl crdsafe",
        verb,
        connection,
        SilentConsole(),
        policy_of(options),
        Path(backup_dir) if backup_dir else None,
        dry_run=dry_run,
        yes=True,
    )
    try:
        yield invocation
    finally:
        # Helm's private folder can hold credentials, and the caller's process may live for months.
        if "helm" in vars(invocation):
            invocation.helm.close()


def finished(outcome: Outcome) -> Outcome:
    """Raises what stopped a plan partway, with an account of what had been done by then."""
    if not outcome.error:
        return outcome
    outcome.error.outcome = outcome
    if isinstance(outcome.error, InterruptError):
        # A caller that handles errors must not swallow Ctrl-C with them.
        raise KeyboardInterrupt from outcome.error
    raise outcome.error
