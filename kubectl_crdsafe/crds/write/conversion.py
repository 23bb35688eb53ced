"""Switches a CRD to a conversion webhook only if the webhook then answers."""

from dataclasses import replace

from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.core.model.list_failures import missing_version
from kubectl_crdsafe.core.model.steps import SwitchConversion
from kubectl_crdsafe.core.write.run import Run, perform
from kubectl_crdsafe.crds.decide.desired import is_certificate
from kubectl_crdsafe.crds.write.crds import put_back, write_crd
from kubectl_crdsafe.crds.write.serving import await_served
from kubectl_crdsafe.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import dig
from kubectl_crdsafe.schema.normalise import same_spec

_LONGEST_PROBE = 60


@perform.register
def _switch(step: SwitchConversion, run: Run) -> None:
    def absent() -> str | None:
        reason = why_absent(run.cluster, step.crd.conversion_webhook or {})
        return reason and f"the conversion webhook of {step.target}: {reason}"

    run.wait(absent, step.timeout, step.if_it_fails)
    previous = run.crds.get(step.target, step.live)
    try:
        write_crd(_with_rendered_ca(step, run), run)
        await_served([step.target], run)
        run.wait(lambda: _failing(step.crd, run), min(step.timeout, _LONGEST_PROBE), step.if_it_fails)
    except (CrdsafeError, KeyboardInterrupt):
        # Read afresh: the trial's reply may never have come, and an injector may have added its CA since.
        live = run.cluster.crd(step.target)
        if previous and live and _is_trial(live, step.crd):
            put_back(step, previous, live, run)
            run.console.note(f"{step.target} is back as it was before the webhook was tried.")
        raise


def _with_rendered_ca(step: SwitchConversion, run: Run) -> SwitchConversion:
    bundle = dig(run.held_conversions.get(step.target), "webhook", "clientConfig", "caBundle")
    return (
        replace(step, crd=replace(step.crd.with_ca_bundle(bundle), carried=()))
        if is_certificate(bundle)
        else step
    )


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
                raise ClusterError(
                    f"{crd.name} cannot do without {missing}, at which etcd still holds objects",
                    f"Rewrite them first: {run.suggest('crdsafe', 'migrate', crd.name, '--always')}",
                ) from error
            return f"{crd.name} to convert to {version} ({error.problem})"
    return None
