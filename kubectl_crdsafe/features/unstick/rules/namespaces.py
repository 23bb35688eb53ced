"""A namespace that was forced away, and one that a third party holds."""

import shlex
from dataclasses import replace

from kubectl_crdsafe.core.model.cascade import is_made_again
from kubectl_crdsafe.core.model.findings import Severity
from kubectl_crdsafe.core.model.policy import Policy
from kubectl_crdsafe.core.rules.registry import rule
from kubectl_crdsafe.features.unstick.model.decisions import Consent, Decision
from kubectl_crdsafe.features.unstick.model.steps import RemoveSpecFinalizer, ResumeDeletion
from kubectl_crdsafe.features.unstick.model.stuck import Diagnosis, MissingNamespace, SpecFinalizer
from kubectl_crdsafe.features.unstick.rules.finalizers import (
    CLEANUP_SKIPPED,
    FINALIZER_HELD,
    about,
    too_recent,
)
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import NAMESPACES
from kubectl_crdsafe.words import counted, some_of

NAMESPACE_FORCED = rule(
    "namespace-forced-away",
    Severity.BLOCK,
    "A namespace was removed while objects were still in it",
    """The server refuses every update of them, so their finalizers cannot go. `unstick` creates the
    namespace again and deletes it properly. That needs the waiver only if it deletes objects whose deletion
    had not begun.""",
)


def decide_on_missing_namespace(missing: MissingNamespace, policy: Policy) -> Decision:
    name, contents = missing.name, missing.contents
    message = f"it was removed with {counted(len(contents), 'object')} still in it"
    finding = about(NAMESPACE_FORCED, name, contents, message)
    undeleted = sorted(
        found.type_and_name for found in contents if not (found.deleting or is_made_again(found))
    )
    if lost := [*undeleted, *(f"any {kind}" for kind in missing.unlisted)]:
        message += f"\nFinishing its deletion also deletes {some_of(lost)}"
        remedy = f"To keep them, create the namespace {name} again, then run this with -n {name}."
        finding = replace(
            finding, message=message, remedy=remedy, waived=policy.allows(NAMESPACE_FORCED, name)
        )
    else:
        finding = replace(finding, severity=Severity.WARN)
    step = ResumeDeletion(LiveObject(f"missing/{name}", NAMESPACES, {"name": name}), contents)
    question = f"Create namespace {name} again, and delete it properly?"
    return Decision(missing, (finding,), () if finding.blocks else (step,), question)


def decide_on_spec_finalizer(entry: SpecFinalizer, diagnosis: Diagnosis, consent: Consent) -> Decision:
    name, namespace = entry.name, entry.namespace
    if not entry.emptied or diagnosis.waits_for[namespace]:
        message = "it can be removed only once Kubernetes has emptied the namespace"
        return Decision(
            entry, (replace(about(FINALIZER_HELD, name, [namespace], message), severity=Severity.WARN),)
        )
    if name not in consent.finalizers:
        message = "the namespace is empty, and this entry's controller has not released it"
        remedy = f"To remove it all the same: --finalizer {shlex.quote(name)}"
        return Decision(entry, (about(FINALIZER_HELD, name, [namespace], message, remedy),))
    if diagnosis.age(namespace) < consent.min_age:
        return Decision(entry, (too_recent(name, {namespace}, diagnosis, consent),))
    finding = about(
        CLEANUP_SKIPPED, name, [namespace], "removing it skips whatever its controller would clean up"
    )
    return Decision(
        entry, (finding,), (RemoveSpecFinalizer(namespace, name),), f"Remove {name} from {namespace}?"
    )
