"""Gets past a dead webhook or policy, for as long as a run lasts.

A run may be killed, so a bypass marks what it changes and records how it was. Any later run can then undo it.
"""

from contextlib import suppress
from dataclasses import field
from typing import Any

import orjson

from kubectl_crdsafe.clients.cluster import Cluster, Patch, concurrently
from kubectl_crdsafe.core.run import NeedlessStepError, Run, perform
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.errors import ApiError, ClusterError
from kubectl_crdsafe.features.unstick.steps import ObjectStep, edit, leave_recreated_namespace
from kubectl_crdsafe.frozen import frozen
from kubectl_crdsafe.kube.admission_guard import BINDINGS
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.markers import BYPASS_MARK, OWN_MANAGER
from kubectl_crdsafe.kube.objects import CRDS, NAMESPACES, Json, Resource, annotations_of, dig, labels_of

WEBHOOK_CONFIGURATIONS = tuple(
    Resource("admissionregistration.k8s.io", "v1", f"{kind.lower()}s", kind, False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
_NO_CONVERSION = {"strategy": "None"}
_CONVERSION_RECORD = ("serving", "conversion", "managedFields", "narrowed")
_POLICY_RECORD = ("match", "managedFields")
_MATCH = "/spec/matchResources"


@frozen
class Bypass(ObjectStep):
    """A change that lasts only until the run ends."""

    @property
    def scope(self) -> Scope:
        return self._losing(*self.taking)


@frozen
class BypassAdmission(Bypass):
    """Have one webhook skip updates and deletes in these namespaces, and of the objects with these uids."""

    action = "bypass-webhook"
    webhook: str
    namespaces: tuple[str, ...]
    uids: tuple[str, ...]

    def describe(self) -> str:
        return f"have webhook {self.webhook} skip what is being deleted"


@perform.register
def _bypass_admission(step: BypassAdmission, run: Run) -> None:
    # Unlike `failurePolicy: Ignore`, this leaves the webhook in force for every other request.
    condition = {"name": BYPASS_MARK, "expression": _unless_being_deleted(step)}

    def add(current: Json) -> None:
        changes = {
            f"/webhooks/{index}/matchConditions": [*_own_conditions(webhook), condition]
            for index, webhook in enumerate(current.get("webhooks") or [])
            if webhook["name"] == step.webhook
        }
        if not changes:
            raise NeedlessStepError(f"webhook {step.webhook} has gone")
        written = _write(run.cluster, step.subject, current, changes)
        if not any(condition in webhook.get("matchConditions", ()) for webhook in written["webhooks"]):
            raise ClusterError("this cluster ignores match conditions, which came with Kubernetes 1.28")

    edit(run.cluster, step.subject, add)


def _unless_being_deleted(step: BypassAdmission) -> str:
    """Only an update or a delete has an old object."""
    namespaces, uids = (orjson.dumps(names).decode() for names in (step.namespaces, step.uids))
    in_namespace = f"has(request.namespace) && request.namespace in {namespaces}"
    return f"oldObject == null || !(({in_namespace}) || oldObject.metadata.uid in {uids})"


def _own_conditions(webhook: Json) -> list[Json]:
    return [condition for condition in webhook.get("matchConditions", ()) if condition["name"] != BYPASS_MARK]


@frozen
class BypassPolicy(Bypass):
    """Have one policy binding skip these namespaces, and updates and deletes of these other objects."""

    action = "bypass-policy"
    namespaces: tuple[str, ...]
    objects: tuple[LiveObject, ...]

    def describe(self) -> str:
        return f"have policy binding {self.subject.name} skip what is being deleted"


@perform.register
def _bypass_policy(step: BypassPolicy, run: Run) -> None:
    """A policy looks for its parameters before its match conditions, so only the binding can skip."""
    # The mark matches no namespace. It shows that this entry is crdsafe's.
    skipped = [BYPASS_MARK, *step.namespaces]
    namespaces = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": skipped}
    rules = [
        {
            "operations": ["UPDATE", "DELETE"],
            "apiGroups": [resource.group],
            "apiVersions": ["*"],
            "resources": [resource.plural],
            "resourceNames": sorted({o.name.name for o in step.objects if o.resource == resource}),
        }
        for resource in dict.fromkeys(found.resource for found in step.objects)
    ]

    def narrow(current: Json) -> None:
        managers = current["metadata"].get("managedFields")
        original = {"match": current["spec"].get("matchResources"), "managedFields": managers}
        record = _record(current, _POLICY_RECORD) or original
        match = dict(record["match"] or {})
        selector = match.get("namespaceSelector") or {}
        expressions = [*selector.get("matchExpressions", ()), namespaces]
        match["namespaceSelector"] = selector | {"matchExpressions": expressions}
        match["excludeResourceRules"] = [*match.get("excludeResourceRules", ()), *rules]
        _write(run.cluster, step.subject, current, {_MATCH: match} | _marked(current, record))

    edit(run.cluster, step.subject, narrow)


@frozen
class BypassConversion(Bypass):
    """Make `version` the storage version, so that objects stored in it can be written without the webhook."""

    action = "bypass-conversion"
    version: str
    # Only where every object is being deleted: those stored in other versions then read as they are.
    without_webhook: bool
    generation: int = field(compare=False)

    def describe(self) -> str:
        if self.without_webhook:
            return f"switch off the conversion of {self.subject.name}"
        return f"make {self.version} the storage version of {self.subject.name}"


@perform.register
def _bypass_conversion(step: BypassConversion, run: Run) -> None:
    def narrow(current: Json) -> None:
        if current["metadata"]["generation"] != step.generation:
            if _is_bypassed(current, step):
                raise NeedlessStepError(f"{step.subject} has this bypass already")
            problem = f"{step.subject} was changed after the plan was made"
            raise ClusterError(problem, "Run the command again.")
        # Without the webhook, a new object made at any other version would be stored unconverted.
        # With it, every version stays served: the garbage collector takes a 404 for an owner that has gone.
        alone = step.without_webhook and not current["metadata"].get("deletionTimestamp")
        narrowed = {
            name: [name == step.version or (served and not alone), name == step.version]
            for name, (served, _) in _serving(current).items()
        }
        managers = current["metadata"].get("managedFields")
        original = {"serving": _serving(current), "conversion": None, "managedFields": managers}
        record = (_record(current) or original) | {"narrowed": narrowed}
        changes = _serve(current, narrowed)
        if step.without_webhook:
            record["conversion"], changes["/spec/conversion"] = current["spec"]["conversion"], _NO_CONVERSION
        _write(run.cluster, step.subject, current, changes | _marked(current, record))

    edit(run.cluster, step.subject, narrow)


def _is_bypassed(crd: Json, step: BypassConversion) -> bool:
    record, serving = _record(crd), _serving(crd)
    if record is None or record["narrowed"] != serving or serving.get(step.version) != [True, True]:
        return False
    return bool(crd["spec"]["conversion"] == _NO_CONVERSION) == step.without_webhook


def _serving(crd: Json) -> dict[str, list[bool]]:
    return {version["name"]: [version["served"], version["storage"]] for version in crd["spec"]["versions"]}


def _serve(crd: Json, serving: dict[str, list[bool]]) -> Json:
    versions = [
        version | dict(zip(("served", "storage"), serving[version["name"]], strict=True))
        for version in crd["spec"]["versions"]
    ]
    return {"/spec/versions": versions}


def find_bypasses(cluster: Cluster) -> list[LiveObject]:
    """What a run that was killed left changed. An account that may not look could not undo it either."""

    def marked(resource: Resource) -> list[LiveObject]:
        with suppress(ApiError):
            if resource not in WEBHOOK_CONFIGURATIONS:
                items = cluster.list(resource, labels=BYPASS_MARK, metadata_only=True)
            else:
                items = (item for item in cluster.list(resource) if _has_bypass(item))
            return [LiveObject.of(resource, item) for item in items]
        return []

    kinds = [CRDS, BINDINGS, NAMESPACES, *WEBHOOK_CONFIGURATIONS]
    return [found for listed in concurrently(marked, kinds) for found in listed]


def _has_bypass(configuration: Json) -> bool:
    webhooks = configuration.get("webhooks") or []
    return any(c["name"] == BYPASS_MARK for hook in webhooks for c in hook.get("matchConditions") or [])


@frozen
class UndoBypass(ObjectStep):
    action = "undo-bypass"

    def describe(self) -> str:
        return f"undo the bypass on {self.subject}"

    @property
    def scope(self) -> Scope:
        return Scope(patched=(self.subject,))


@perform.register
def _undo(step: UndoBypass, run: Run) -> None:
    def undo(current: Json) -> None:
        if step.subject.is_namespace:
            leave_recreated_namespace(run, current)
        elif step.subject.is_crd:
            _undo_conversion(run.cluster, step.subject, current)
        elif step.subject.resource == BINDINGS:
            _undo_policy(run.cluster, step.subject, current)
        else:
            _undo_admission(run.cluster, step.subject, current)

    edit(run.cluster, step.subject, undo)


def _undo_policy(cluster: Cluster, subject: LiveObject, current: Json) -> None:
    if BYPASS_MARK not in labels_of(current):
        raise NeedlessStepError(f"{subject} has no bypass")
    record = _record(current, _POLICY_RECORD)
    if record and _is_narrowed(current):
        current = _write(cluster, subject, current, {_MATCH: record["match"]})
    _unmark(cluster, subject, current, record)


def _is_narrowed(binding: Json) -> bool:
    """False once someone has applied the binding anew, which then stays as they left it."""
    expressions = dig(binding, "spec", "matchResources", "namespaceSelector", "matchExpressions") or ()
    return any(BYPASS_MARK in expression.get("values", ()) for expression in expressions)


def _undo_admission(cluster: Cluster, subject: LiveObject, current: Json) -> None:
    changes = {
        f"/webhooks/{index}/matchConditions": _own_conditions(webhook)
        for index, webhook in enumerate(current.get("webhooks") or [])
        if _own_conditions(webhook) != webhook.get("matchConditions", [])
    }
    if not changes:
        raise NeedlessStepError(f"{subject} has no bypass")
    _write(cluster, subject, current, changes)


def _undo_conversion(cluster: Cluster, subject: LiveObject, current: Json) -> None:
    """Whatever someone has set since the bypass, by an upgrade perhaps, stays."""
    record = _record(current)
    if record is None and BYPASS_MARK not in labels_of(current):
        raise NeedlessStepError(f"{subject} has no bypass")
    changes = {}
    if record and _serving(current) == record["narrowed"]:
        changes = _serve(current, record["serving"])
    unconverted = current["spec"]["conversion"] == _NO_CONVERSION and len(current["spec"]["versions"]) > 1
    if record and record["conversion"] and unconverted:
        changes["/spec/conversion"] = record["conversion"]
    if changes:
        current = _write(cluster, subject, current, changes)
    _unmark(cluster, subject, current, record)


def _unmark(cluster: Cluster, subject: LiveObject, current: Json, record: Json | None) -> None:
    unmarked = _marked(current, None)
    if record and record["managedFields"] and _owns_spec(current):
        # Left owning part of the spec, crdsafe would make the next server-side apply conflict.
        unmarked["/metadata/managedFields"] = record["managedFields"]
    _write(cluster, subject, current, unmarked)


def _owns_spec(current: Json) -> bool:
    entries = current["metadata"].get("managedFields") or []
    return any(e.get("manager") == OWN_MANAGER and "f:spec" in e.get("fieldsV1", ()) for e in entries)


def _write(cluster: Cluster, subject: LiveObject, current: Json, changes: dict[str, Any]) -> Json:
    """Set these JSON pointers, provided that nothing has changed since `current` was read."""
    guard = {"/metadata/resourceVersion": current["metadata"]["resourceVersion"]}
    patch = [{"op": "add", "path": path, "value": value} for path, value in (guard | changes).items()]
    return cluster.patch(subject.resource, subject.name, Patch.JSON, patch)


def _marked(current: Json, record: Json | None) -> Json:
    """The label lets a later run find the CRD or binding, and the annotation says how it was."""
    changes = {}
    for section, value in ("labels", "true"), ("annotations", orjson.dumps(record).decode()):
        marks = current["metadata"].get(section, {})
        others = {key: text for key, text in marks.items() if key != BYPASS_MARK}
        changes[f"/metadata/{section}"] = others | ({BYPASS_MARK: value} if record else {})
    return changes


def _record(current: Json, keys: tuple[str, ...] = _CONVERSION_RECORD) -> Json | None:
    if BYPASS_MARK not in annotations_of(current):
        return None
    try:
        record: Json = orjson.loads(annotations_of(current)[BYPASS_MARK])
        return {key: record[key] for key in keys}
    except (ValueError, KeyError, TypeError) as error:
        raise ClusterError(
            f"the annotation {BYPASS_MARK} of {current['metadata']['name']} is damaged",
            "Apply it again from its source, then remove that annotation and label.",
        ) from error
