"""What is wrong with a namespace itself: it was forced away, or a third party holds it.

A namespace has finalizers in its `spec` too. Emptying that list by hand removes the namespace and strands its
objects in etcd, where the server refuses to update them.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster, concurrently
from kubectl_crdsafe.core.cascade import is_made_again
from kubectl_crdsafe.core.findings import Severity, rule
from kubectl_crdsafe.core.listing import Scan
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.features.unstick.decisions import Consent, Decision
from kubectl_crdsafe.features.unstick.finalizers import CLEANUP_SKIPPED, FINALIZER_HELD, about, too_recent
from kubectl_crdsafe.features.unstick.steps import RemoveSpecFinalizer, ResumeDeletion
from kubectl_crdsafe.features.unstick.stuck import Diagnosis, MissingNamespace, SpecFinalizer
from kubectl_crdsafe.kube.live_object import NAMESPACE_CLEANUP, LiveObject
from kubectl_crdsafe.kube.objects import NAMESPACES, Json, dig
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted, some_of


def missing_namespaces(cluster: Cluster, doomed: Collection[LiveObject]) -> Iterator[MissingNamespace]:
    def is_missing(name: str) -> bool:
        with suppress(ApiError):
            return cluster.get(NAMESPACES, name) is None
        return False

    known = {found.name.name for found in doomed if found.is_namespace}
    names = sorted({found.name.namespace for found in doomed} - known - {""})
    for name, missing in zip(names, concurrently(is_missing, names), strict=True):
        # A fresh look, since the namespace may have finished in the ordinary way a moment ago.
        if missing and (contents := contents_of(scan := Scan(cluster), name)):
            holds = frozenset(found for found in doomed if found.name.namespace == name)
            unlisted = tuple(sorted(kind for kind, _ in scan.failures))
            error = "the server refuses every update in a namespace that does not exist"
            yield MissingNamespace(holds, error, name, tuple(contents), unlisted)


def contents_of(scan: Scan, namespace: str) -> list[LiveObject]:
    scan.everything(namespace)
    return [found for found in scan.objects.values() if found.name.namespace == namespace]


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
    undeleted = sorted(each.type_and_name for each in contents if not (each.deleting or is_made_again(each)))
    if lost := [*undeleted, *(f"any {kind}" for kind in missing.unlisted)]:
        message += f"\nFinishing its deletion also deletes {some_of(lost)}"
        remedy = f"To keep them, create the namespace {name} again, then run this with -n {name}."
        waived = policy.allows(NAMESPACE_FORCED, name)
        finding = replace(finding, message=message, remedy=remedy, waived=waived)
    else:
        finding = replace(finding, severity=Severity.WARN)
    step = ResumeDeletion(LiveObject(f"missing/{name}", NAMESPACES, {"name": name}), contents)
    question = f"Create namespace {name} again, and delete it properly?"
    return Decision(missing, (finding,), () if finding.blocks else (step,), question)


def spec_finalizers(manifests: Mapping[LiveObject, Json]) -> Iterator[SpecFinalizer]:
    for found, manifest in manifests.items():
        names = dig(manifest, "spec", "finalizers") or ()
        for name in sorted(set(names) - {NAMESPACE_CLEANUP}):
            error = "only its own controller removes such an entry"
            yield SpecFinalizer(frozenset([found]), error, found, name, NAMESPACE_CLEANUP not in names)


def decide_on_spec_finalizer(entry: SpecFinalizer, diagnosis: Diagnosis, consent: Consent) -> Decision:
    name, namespace = entry.name, entry.namespace
    if not entry.emptied or diagnosis.waits_for[namespace]:
        message = "it can be removed only once Kubernetes has emptied the namespace"
        waiting = about(FINALIZER_HELD, name, [namespace], message)
        return Decision(entry, (replace(waiting, severity=Severity.WARN),))
    if name not in consent.finalizers:
        message = "the namespace is empty, and this entry's controller has not released it"
        remedy = f"To remove it all the same: --finalizer {spell(name)}"
        return Decision(entry, (about(FINALIZER_HELD, name, [namespace], message, remedy),))
    if diagnosis.age(namespace) < consent.min_age:
        return Decision(entry, (too_recent(name, {namespace}, diagnosis, consent),))
    message = "removing it skips whatever its controller would clean up"
    finding = about(CLEANUP_SKIPPED, name, [namespace], message)
    step = RemoveSpecFinalizer(namespace, name)
    return Decision(entry, (finding,), (step,), f"Remove {name} from {namespace}?")
