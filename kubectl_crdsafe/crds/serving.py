"""Waits until written CRDs are served, and puts back any whose kind then no longer lists.

The server accepts a CRD before it serves it, and without reading any object that is stored under it.
"""

import time
from collections.abc import Sequence

from kubectl_crdsafe.clients.cluster import concurrently
from kubectl_crdsafe.clients.discovery import discover
from kubectl_crdsafe.clients.webhooks import is_dismantled
from kubectl_crdsafe.core import listing
from kubectl_crdsafe.core.run import CrdWrite, Run, list_failure, perform, recover
from kubectl_crdsafe.core.steps import CrdStep, Step
from kubectl_crdsafe.crds.apply import ApplyCrd, put_back
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd, CrdNames
from kubectl_crdsafe.words import counted

_SERVED_TIMEOUT = 60
# Nothing signals that the server has swapped in a new schema; it takes up to this long.
_SCHEMA_SWAP = 0.25
# `NamesAccepted: False` may be about the names before the write, or about one that another CRD is giving up.
_NAMES_SETTLE = 5


@frozen
class AwaitCrds(Step):
    """Wait until these CRDs are established, in discovery, and served with the schema last applied."""

    action = "wait"
    minor = True
    may_edit = False
    routine = True
    names: tuple[str, ...]

    @property
    def target(self) -> str:
        return ",".join(self.names)

    def describe(self) -> str:
        return f"wait for {counted(len(self.names), 'CRD')} to be served"


@perform.register
def _await(step: AwaitCrds, run: Run) -> None:
    try:
        await_served(step.names, run)
    except (ClusterError, KeyboardInterrupt):
        _confirm_regardless(step, run)
        raise
    _confirm_listing(step.names, run)


@recover.register
def _confirm_regardless(step: AwaitCrds, run: Run) -> None:
    """A run that stops early must not leave lists broken either."""
    if written := [name for name in step.names if name in run.unconfirmed and name in run.crds]:
        time.sleep(_SCHEMA_SWAP)
        try:
            _confirm_listing(written, run)
        except ClusterError as error:
            run.console.note(f"Also, {error.problem}\n{error.next_step}")


@frozen
class ConfirmListing(CrdStep):
    """After Helm has made the CRD equal to `crd`, put the previous one back if the kind no longer lists."""

    action = "confirm-listing"
    routine = True
    manager: str

    def describe(self) -> str:
        return f"check that {self.crd.name} still lists"


@perform.register
def _confirm_helms_write(step: ConfirmListing, run: Run) -> None:
    perform(_expect_helms_write(step, run), run)


@recover.register
def _confirm_what_helm_left(step: ConfirmListing, run: Run) -> None:
    """Helm may have failed for that very reason."""
    if run.helm.has_run and step.target in run.crds:
        recover(_expect_helms_write(step, run), run)


def _expect_helms_write(step: ConfirmListing, run: Run) -> AwaitCrds:
    previous = run.crds[step.target]
    write = CrdWrite(step.crd, step.manager, previous, listed_before=False, webhook_may_be_down=True)
    run.unconfirmed[step.target] = write
    return AwaitCrds((step.target,))


def await_served(names: Sequence[str], run: Run) -> None:
    waiting, settled_at = list(names), time.monotonic() + _NAMES_SETTLE

    def pending() -> str | None:
        served: dict[str, set[str]] = {}
        for resource in discover(run.cluster).resources:
            served.setdefault(resource.qualified_name, set()).add(resource.version)
        reasons, lives = {}, run.cluster.crds(waiting)
        for name in waiting:
            if (crd := lives.get(name)) is None:
                raise deleted_meanwhile(name)
            if reason := _why_not_served(crd, served.get(name, set())):
                if time.monotonic() >= settled_at:
                    _refuse_unaccepted_names(crd, run)
                reasons[name] = reason
        waiting[:] = reasons
        return next(iter(reasons.values()), None)

    run.wait(pending, _SERVED_TIMEOUT, "Look at its conditions with: kubectl describe crd NAME")
    time.sleep(_SCHEMA_SWAP)


def deleted_meanwhile(name: str) -> ClusterError:
    return ClusterError(f"{name} was deleted by someone else", "Find out who, then run the command again.")


def _why_not_served(crd: Crd, served: set[str]) -> str | None:
    if not _has_its_names(crd):
        return f"the names of {crd.name} to be accepted"
    if not _is_established(crd):
        return f"{crd.name} to be established"
    if served != set(crd.served_versions):
        return f"{crd.name} to appear in discovery"
    return None


def _has_its_names(crd: Crd) -> bool:
    """The server never clears `NamesAccepted: False` for names that return to the accepted ones."""
    wanted, accepted = CrdNames.requested_by(crd), CrdNames.accepted_for(crd)
    # The plan has reported short names that only repeat the CRD's own. It is served without them.
    return wanted == accepted or bool(wanted.repeating(accepted))


def _is_established(crd: Crd) -> bool:
    return crd.condition("Established").get("status") == "True"


def _refuse_unaccepted_names(crd: Crd, run: Run) -> None:
    condition = crd.condition("NamesAccepted")
    if condition.get("status") != "False":
        return
    if not _has_its_names(crd):
        problem = f"the server did not accept the names of {crd.name}: {condition.get('message')}"
        remedy = "Rename what conflicts in one of the two CRDs, then run the command again."
        raise ClusterError(problem, remedy)
    if not _is_established(crd):
        forget = '{"status":{"acceptedNames":{"listKind":null}}}'
        flags = "--subresource=status", "--type=merge", "-p", forget
        nudge = run.suggest("kubectl", "patch", "crd", crd.name, *flags)
        raise ClusterError(
            f"{crd.name} is not served, because the server has not noticed that its name conflict is over",
            f"Make it look again, and then run the same command again: {nudge}",
        )


def _confirm_listing(names: Sequence[str], run: Run) -> None:
    def look(name: str) -> tuple[Crd, ApiError] | None:
        live = run.cluster.crd(name)
        failure = list_failure(run.cluster, live) if live else None
        return (live, failure) if live and failure else None

    due = [name for name in names if name in run.unconfirmed]
    failures = concurrently(look, due)
    writes = {name: run.unconfirmed.pop(name) for name in due}
    errors = [_undo_if_to_blame(writes[live.name], live, why, run) for live, why in filter(None, failures)]
    if found := [error for error in errors if error]:
        problems, next_steps = zip(*((error.problem, error.next_step) for error in found), strict=True)
        raise ClusterError("\n".join(problems), "\n".join(dict.fromkeys(next_steps)))


def _undo_if_to_blame(write: CrdWrite, live: Crd, failure: ApiError, run: Run) -> ClusterError | None:
    """Undo the write if it broke the lists. Returns the account of that, if the run must stop."""
    name, version = live.name, listing.missing_version(failure.message)
    advice = listing.missing_version_advice(name, version, run.suggest) if version else ""
    if not (write.previous and write.is_to_blame_for(failure)):
        if version:
            return ClusterError(f"{name} is written, but {listing.missing_version_harm(version)}", advice)
        if write.previous:
            run.console.note(f"Not verified: {failure.problem}")
        return None
    cause = failure.message
    if version:
        cause = f"etcd holds objects at {version}, which status.storedVersions omits"
    problem = f"{name} no longer listed after the change: {cause}"
    previous, note = write.previous, ""
    try:
        if live.conversion_webhook and is_dismantled(run.cluster, previous.conversion_webhook or {}):
            previous = previous.with_spec(conversion=live.spec["conversion"])
            note = " It keeps the new conversion webhook, since the Service or port of the old one is gone."
        difference = put_back(ApplyCrd(write.crd, previous, write.manager), previous, live, run)
        await_served([name], run)
    except ClusterError as error:
        return ClusterError(f"{problem}. Putting the previous CRD back failed: {error.problem}", advice)
    outcome = f"The previous CRD is back{difference}.{note}"
    return ClusterError(f"{problem}. {outcome}", _way_on(name, failure, run))


def _way_on(name: str, failure: ApiError, run: Run) -> str:
    if listing.missing_version(failure.message):
        migrate = run.suggest("crdsafe", "migrate", name, "--always")
        return f"Rewrite the objects, and then run the same command again: {migrate}"
    if listing.is_conversion_failure(failure):
        return (
            "Make the webhook work with the new settings first. To accept that lists fail until it does, "
            f"add: --allow conversion-webhook-missing:{name}"
        )
    return "Fix what makes the list fail, then run the same command again."
