"""Switches a CRD to a conversion webhook only if that then answers, or if the old one no longer does.

The server accepts a webhook without calling it, so the only test is to write the CRD and list its objects.
"""

from dataclasses import replace

from kubectl_crdsafe.clients.webhooks import is_dismantled, why_absent
from kubectl_crdsafe.core.listing import missing_version
from kubectl_crdsafe.core.run import Run, perform, recover
from kubectl_crdsafe.crds.apply import ApplyCrd, put_back, write_crd
from kubectl_crdsafe.crds.compare import is_certificate
from kubectl_crdsafe.crds.serving import await_served
from kubectl_crdsafe.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import dig
from kubectl_crdsafe.schema.diff import same_spec

_LONGEST_PROBE = 60


@frozen
class SwitchConversion(ApplyCrd):
    """Apply `crd` once its webhook is there, and put the previous CRD back unless conversion then works."""

    action = "switch-conversion"
    timeout: float = 0
    if_it_fails: str = ""

    def describe(self) -> str:
        webhook = f"the conversion webhook of {self.crd.name}"
        if self.crd.is_repointed:
            return f"point {webhook} at Service {self.crd.webhook_service}, and go back if it does not answer"
        return f"try {webhook}, and go back if it does not answer"


@perform.register
def _switch(step: SwitchConversion, run: Run) -> None:
    def absent() -> str | None:
        reason = why_absent(run.cluster, step.crd.conversion_webhook or {})
        return reason and f"the conversion webhook of {step.target}: {reason}"

    previous = run.crds.get(step.target, step.live)
    try:
        run.wait(absent, step.timeout, step.if_it_fails)
        write_crd(_with_rendered_ca(step, run), run)
        await_served([step.target], run)
        run.wait(lambda: _failing(step.crd, run), min(step.timeout, _LONGEST_PROBE), step.if_it_fails)
    except (CrdsafeError, KeyboardInterrupt):
        # Read afresh: the trial's reply may never have come, and an injector may have added its CA since.
        live = run.cluster.crd(step.target)
        if previous and live and _is_trial(live, step.crd):
            _end_trial(step, previous, live, run)
        else:
            _leave_dead_webhook(step, run)
        raise


@recover.register
def _leave_dead_webhook(step: SwitchConversion, run: Run) -> None:
    """The CRD was held on its old webhook, which Helm may have taken away, even in a run that failed."""
    live = run.cluster.crd(step.target) if run.helm.has_run else None
    if not (live and _is_another_webhook(live, step.crd)):
        return
    cluster, old, new = run.cluster, live.conversion_webhook or {}, step.crd.conversion_webhook or {}
    if is_dismantled(cluster, new) or not (why_absent(cluster, old) or _failing(live, run)):
        return
    # A Helm that failed may have deployed nothing, or have rolled back to pods that are still starting.
    if run.helm.has_failed and not is_dismantled(cluster, old) and why_absent(cluster, new):
        return
    expected = run.crds.get(step.target, step.live)
    if expected and live.spec["versions"] != expected.spec["versions"]:
        return
    run.crds[step.target] = live
    write_crd(_with_rendered_ca(step, run), run)
    # The old one may only be out of this machine's reach, and no list shows that until the CRD is written.
    _end_trial(step, live, run.crds[step.target], run)


def _end_trial(step: SwitchConversion, previous: Crd, live: Crd, run: Run) -> None:
    """Go back, unless that is to a webhook that does not answer either."""
    has_choice = _is_another_webhook(previous, step.crd) and not _is_dismantled(step.crd, run)
    if not (has_choice and _is_down(previous, run)):
        put_back(step, previous, live, run)
        if has_choice:
            await_served([step.target], run)
        if not (has_choice and _failing(previous, run)):
            run.console.note(f"{step.target} is back as it was before the webhook was tried.")
            return
        write_crd(_with_rendered_ca(step, run), run)
    run.console.note(
        f"{step.target} is left on its new conversion webhook, since the old one no longer answers. "
        "Its storage version is as before, and conversion works again once the new webhook runs."
    )


def _is_another_webhook(crd: Crd, trial: Crd) -> bool:
    return crd.webhook_address not in (None, trial.webhook_address)


def _is_dismantled(crd: Crd, run: Run) -> bool:
    return is_dismantled(run.cluster, crd.conversion_webhook or {})


def _is_down(crd: Crd, run: Run) -> bool:
    """Known without trying it, which only a Service can be."""
    config = crd.conversion_webhook or {}
    return "service" in config and why_absent(run.cluster, config) is not None


def _with_rendered_ca(step: SwitchConversion, run: Run) -> SwitchConversion:
    bundle = dig(run.held_conversions.get(step.target), "webhook", "clientConfig", "caBundle")
    if not is_certificate(bundle):
        return step
    return replace(step, crd=replace(step.crd.with_ca_bundle(bundle), carried=()))


def _is_trial(live: Crd, trial: Crd) -> bool:
    both = live.conversion_webhook is not None and trial.conversion_webhook is not None
    return both and same_spec(live.with_ca_bundle(None), trial.with_ca_bundle(None))


def _failing(crd: Crd, run: Run) -> str | None:
    for version in crd.served_versions:
        try:
            # Objects can be stored at several versions, so one that converts says nothing of the next.
            for _ in run.cluster.list(crd.resource(version), metadata_only=True, retry=False):
                pass
        except ClusterError as error:
            if missing := missing_version(error.problem):
                problem = f"{crd.name} cannot do without {missing}, at which etcd still holds objects"
                migrate = run.suggest("crdsafe", "migrate", crd.name, "--always")
                raise ClusterError(problem, f"Rewrite them first: {migrate}") from error
            return f"{crd.name} to convert to {version} ({error.problem})"
    return None
