"""Switches a CRD to a conversion webhook only if the webhook then answers."""

from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.webhooks import why_absent
from kubectl_crdsafe.execute.run import Run, perform
from kubectl_crdsafe.model.crd import Crd
from kubectl_crdsafe.model.errors import ClusterError, CrdsafeError
from kubectl_crdsafe.model.steps import ApplyCrd, AwaitCrds, SwitchConversion
from kubectl_crdsafe.schema.normalise import same_spec

_LONGEST_PROBE = 60


@perform.register
def _switch(step: SwitchConversion, run: Run) -> None:
    def absent() -> str | None:
        reason = why_absent(run.cluster, step.crd.conversion_webhook or {})
        return reason and f"the conversion webhook of {step.target}: {reason}"

    run.wait(absent, step.timeout, step.if_it_fails)
    previous = run.crds.get(step.target, step.live)
    trial = ApplyCrd(step.crd, step.live, step.manager)
    try:
        perform(trial, run)
        perform(AwaitCrds((step.target,)), run)
        run.wait(lambda: _failing(run.cluster, step.crd), min(step.timeout, _LONGEST_PROBE), step.if_it_fails)
    except (CrdsafeError, KeyboardInterrupt):
        # Read afresh: the trial's reply may never have come, and an injector may have added its CA since.
        live = run.cluster.crd(step.target)
        if previous and live and _is_trial(live, step.crd):
            run.crds[step.target] = live
            metadata = {**step.crd.metadata, "labels": previous.labels, "annotations": previous.annotations}
            manifest = {**step.crd.manifest, "metadata": metadata, "spec": previous.spec}
            perform(replace(trial, crd=replace(step.crd, manifest=manifest)), run)
            run.console.note(f"{step.target} is back as it was before the webhook was tried.")
        raise


def _is_trial(live: Crd, trial: Crd) -> bool:
    both = live.conversion_webhook is not None and trial.conversion_webhook is not None
    return both and same_spec(live.with_ca_bundle(None), trial.with_ca_bundle(None))


def _failing(cluster: Cluster, crd: Crd) -> str | None:
    for version in crd.served_versions:
        try:
            next(cluster.list(crd.resource(version), page_size=1, retry=False), None)
        except ClusterError as error:
            return f"{crd.name} to convert to {version} ({error.problem})"
    return None
