"""Custom resources that go though nobody took them out: with a Namespace, as hooks, or on a move.

With a cluster, the live objects tell. With none, it is those that the checkout still wants.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.core.cascade import DELETION_CASCADES, cascade_findings, cascade_gaps
from kubectl_crdsafe.core.findings import MAX_LISTED_OBJECTS, AffectedObject, Finding, Severity, Unchecked
from kubectl_crdsafe.features.gitops.declarations import declares, is_referred, object_key, type_of
from kubectl_crdsafe.features.gitops.deployed import Deployed
from kubectl_crdsafe.features.gitops.deployment import Deployer
from kubectl_crdsafe.features.gitops.forecast import Forecast
from kubectl_crdsafe.features.gitops.rendered import (
    Rendered,
    custom_resources,
    deleted_objects,
    namespaces,
)
from kubectl_crdsafe.kube import markers
from kubectl_crdsafe.kube.live_object import is_built_in
from kubectl_crdsafe.kube.objects import Document, ObjectName
from kubectl_crdsafe.releases.deletions import cascade_between
from kubectl_crdsafe.releases.source import ReleaseTarget
from kubectl_crdsafe.words import counted

_KEEP_THE_CAUSE = "To leave the cause in place, mark it so that {} spares it, or keep it in the source."
_KEEP_IN_THE_CHART = (
    "An uninstall heeds only the chart, so first release a change that gives the cause a keep."
)


class Cascades:
    """`after` has each changed release's custom resources, and `given` those of `--objects`."""

    def __init__(
        self, deployed: Deployed, after: Mapping[Forecast, tuple[Document, ...]], given: tuple[Document, ...]
    ) -> None:
        self._deployed, self._after, self._given = deployed, after, given
        self._wanted = {object_key(document) for documents in after.values() for document in documents}

    def of(self, forecast: Forecast, release: ReleaseTarget) -> Iterator[Finding | Unchecked]:
        rendered, deployment = forecast.rendered, forecast.rendered.deployment
        if rendered.change.before and rendered.installed is None and not deployment.helm:
            yield Unchecked("", "its earlier state could not be rendered, so what leaves it is unknown")
        if deployment.deployer is Deployer.UNKNOWN:
            kept = namespaces(d for other in self._after for d in other.rendered.source.objects)
            for name in sorted(namespaces(rendered.installed or ()) - kept):
                yield Unchecked("", f"Namespace {name} leaves, and whatever applies these files may prune it")
        if new_hooks := _new_hooks(rendered):
            remedy = "Keep it a plain manifest, or give the hook another name."
            yield from self._losses(new_hooks, "Argo CD deletes what becomes a hook, here", remedy)
        yield from self._made_again(rendered)
        if cluster := self._deployed.cluster:
            yield from self._deletions(cluster, forecast, release)
        else:
            gone = namespaces(deleted_objects(rendered)) | namespaces(_hook_namespaces(rendered))
            for name in sorted(gone):
                yield Unchecked("", f"Namespace {name} is deleted, with whatever is in it")
                yield from self._objects_in(name, deployment.deployer)

    def _made_again(self, rendered: Rendered) -> Iterator[Finding]:
        """Objects that are still wanted, and only move. Pruning is a race, where a removal is certain."""
        deleted = custom_resources(deleted_objects(rendered), rendered.deleter)
        own = (d for d in deleted if not (declares(d) or is_referred(d.manifest)))
        deployer, verb = rendered.deleter.deployer, "deletes" if rendered.teardown else "may delete"
        opening = f"before they are made again, {deployer} {verb}"
        remedy = f"First release a change that marks them so that {deployer} spares them."
        is_certain = rendered.teardown and self._deployed.cluster
        for finding in self._losses((d for d in own if object_key(d) in self._wanted), opening, remedy):
            yield finding if is_certain else replace(finding, severity=Severity.WARN)

    def _objects_in(self, namespace: str, deployer: Deployer) -> Iterator[Finding]:
        """With no cluster: the custom resources that the checkout still wants there."""
        wanted = (*(d for held in self._after.values() for d in held), *self._deployed.resting_in(namespace))
        there = (d for d in (*wanted, *self._given) if ObjectName.of(d.manifest).namespace == namespace)
        return self._losses(
            there, f"Namespace {namespace} is deleted, and with it", _KEEP_THE_CAUSE.format(deployer)
        )

    def _losses(self, documents: Iterable[Document], opening: str, remedy: str) -> Iterator[Finding]:
        by_kind = defaultdict(list)
        for each in documents:
            by_kind[type_of(each.manifest)].append(
                AffectedObject(ObjectName.of(each.manifest), origin=each.origin)
            )
        for (group, kind), found in sorted(by_kind.items()):
            if not is_built_in(group):
                crd, listed = self._deployed.of_kind(group, kind), tuple(found[:MAX_LISTED_OBJECTS])
                subject = crd.name if crd else f"{kind.lower()}.{group}"
                message = f"{opening} {counted(len(found), 'object')} of this kind"
                yield Finding(
                    DELETION_CASCADES,
                    Severity.BLOCK,
                    subject,
                    message,
                    remedy,
                    object_count=len(found),
                    objects=listed,
                )

    def _deletions(
        self, cluster: Cluster, forecast: Forecast, release: ReleaseTarget
    ) -> Iterator[Finding | Unchecked]:
        """What goes with the objects that the deployer deletes, at once or if Helm fails."""
        rendered = forecast.rendered
        deployer, action = rendered.deployment.deployer, rendered.action
        before, after = rendered.installed or (), () if rendered.teardown else rendered.source.objects
        if rendered.deletes:
            # Argo CD also prunes what left in an earlier change.
            tracked = (
                self._deployed.namespaces_tracked_by(rendered.deleter) if deployer is Deployer.ARGO else []
            )
            # What another release takes over is created again, but not what was in it.
            deletion = cascade_between(cluster, release, (*before, *tracked), after, forecast.goes)
            by_uninstall = action and rendered.teardown
            remedy = _KEEP_IN_THE_CHART if by_uninstall else _KEEP_THE_CAUSE.format(deployer)
            yield from cascade_findings(deletion, remedy)
            yield from cascade_gaps(deletion)
        as_hooks = cascade_between(cluster, release, _hook_namespaces(rendered), (), lambda *_: True)
        yield from cascade_findings(as_hooks, "Argo CD deletes a hook. Make the Namespace a plain manifest.")
        yield from cascade_gaps(as_hooks)
        if not (action and action.remediation):
            return
        # Unless it takes ownership, Helm stops before it touches an object that is not the release's.
        written = after if action.takes_ownership or rendered.teardown else before
        back = before if action.remediation == "rollback" else ()
        undone = cascade_between(cluster, release, written, back, rendered.goes_on_failure)
        for found in cascade_findings(undone, f"Turn {deployer}'s {action.remediation} off for this change."):
            yield replace(found, message=f"if Helm fails and its work is undone, {found.message}")


def _hook_namespaces(rendered: Rendered) -> list[Document]:
    """Without their marks, since none spares a hook."""
    objects = rendered.source.objects if rendered.deployment.deployer is Deployer.ARGO else ()
    names = namespaces(document for document in objects if markers.is_argo_hook(document.manifest))
    return [Document({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}}, "") for n in names]


def _new_hooks(rendered: Rendered) -> list[Document]:
    """The custom resources that were plain manifests, and so may hold what others have put there."""
    deployment = rendered.deployment
    earlier = (
        custom_resources(rendered.installed or (), deployment) if deployment.deployer is Deployer.ARGO else ()
    )
    plain = {object_key(document) for document in earlier if not markers.is_argo_hook(document.manifest)}
    later = custom_resources(rendered.source.objects, deployment) if plain else ()
    return [
        document
        for document in later
        if markers.is_argo_hook(document.manifest) and object_key(document) in plain
    ]
