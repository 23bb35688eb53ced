"""Patches for objects, and what the server would leave of an object that is written.

They are JSON patches, since a merge patch cannot write a null. Every write passes the mutating webhooks, even
one that changes nothing, and they may take values out.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubectl_crdsafe.clients.cluster import Cluster, Patch
from kubectl_crdsafe.core.backup import promise
from kubectl_crdsafe.core.findings import Finding, Severity, rule
from kubectl_crdsafe.core.policy import Waiver
from kubectl_crdsafe.core.run import Run
from kubectl_crdsafe.crds.accounting import MARKS
from kubectl_crdsafe.crds.evidence import Tally, with_objects
from kubectl_crdsafe.errors import ApiError
from kubectl_crdsafe.kube.live_object import written_at
from kubectl_crdsafe.kube.objects import Json, ObjectName, Resource, SchemaPath, format_path
from kubectl_crdsafe.kube.values import same_json, without
from kubectl_crdsafe.schema.hits import Hit
from kubectl_crdsafe.shell import spell
from kubectl_crdsafe.words import counted

_TRIES = 5


def setting(parent: str, key: str, wanted: Json, live: Json) -> list[Json]:
    """The operations, if any, that give the mapping at `parent` the member that `wanted` has."""
    path = f"{parent}/{key.replace('~', '~0').replace('/', '~1')}"
    if key not in wanted:
        return [{"op": "remove", "path": path}] if key in live else []
    if key in live and same_json(wanted[key], live[key]):
        return []
    return [{"op": "add", "path": path, "value": wanted[key]}]


def unless_changed(live: Json) -> Json:
    """The operation that makes a patch conflict with any write since `live` was read."""
    read_at = live["metadata"]["resourceVersion"]
    return {"op": "replace", "path": "/metadata/resourceVersion", "value": read_at}


def to_values_of(wanted: Json, live: Json) -> list[Json]:
    """The whole patch for the content, labels and annotations."""
    content = (setting("", key, wanted, live) for key in {**live, **wanted} if key != "metadata")
    marks = (setting("/metadata", key, wanted["metadata"], live["metadata"]) for key in MARKS)
    return [unless_changed(live), *(operation for part in (*content, *marks) for operation in part)]


ADMISSION_DROPS_VALUES = rule(
    "admission-drops-values",
    Severity.BLOCK,
    "A mutating webhook takes values out of the objects that crdsafe migrates, rewrites or repoints",
    """It sees every write, also one that only stores an object afresh. The undo can bring such a value back
    only once the webhook lets it through.""",
)


def admission_findings(crd: str, dropped: Mapping[SchemaPath, Tally]) -> Iterator[Finding]:
    for place, tally in dropped.items():
        path = format_path(place)
        message = f"an admission webhook drops {path} from {counted(tally.count, 'object')} at any write"
        remedy = "Have the webhook keep the value, or move the value. Then run the same command again."
        found = Finding(ADMISSION_DROPS_VALUES, Severity.BLOCK, crd, message, remedy, path=path)
        yield with_objects(found, tally)


def rewritten_as_it_is(
    cluster: Cluster, resource: Resource, sent: Json, losses: Callable[[Json, Json], list[Hit]]
) -> tuple[Json, list[Hit]]:
    """The object as it was last read, and what an empty patch would take from that."""
    name = ObjectName.of(sent)
    for _ in range(_TRIES):
        returned = cluster.patch(resource, name, Patch.MERGE, {}, dry_run=True)
        hits = losses(sent, returned)
        if not hits or written_at(returned) == written_at(sent):
            return sent, hits
        # Someone has edited it since it was read, which may be all the difference.
        if (fresh := cluster.get(resource, name.name, name.namespace)) is None:
            return sent, []
        sent = fresh
    raise ApiError(f"try {name}", 409, "Conflict", "it keeps changing")


class AdmissionDrops:
    """What the writes of one step would lose. Only a waiver lets them go ahead."""

    def __init__(self, crd: str, run: Run) -> None:
        self._crd, self._run, self._lock = crd, run, threading.Lock()
        self._accepted: defaultdict[SchemaPath, Tally] = defaultdict(Tally)

    def refusal(self, live: Json, hits: Sequence[Hit]) -> str:
        """Why the object must not be written, if so. A loss that is accepted is noted for the undo."""
        for hit in hits:
            path = format_path(hit.schema_path)
            if not self._run.policy.allows(ADMISSION_DROPS_VALUES, self._crd, path):
                waiver = spell(str(Waiver(ADMISSION_DROPS_VALUES.id, self._crd, path)))
                return f"an admission webhook would drop {path}. To accept that, add: --allow {waiver}"
        with self._lock:
            for place, hit in {hit.schema_path: hit for hit in hits}.items():
                self._accepted[place].add(ObjectName.of(live), hit)
        promise(live, without(live, (hit.path for hit in reversed(hits))), self._run)
        return ""

    def report(self) -> None:
        told = {(found.rule, found.crd, found.path) for found in self._run.told}
        findings = self._run.policy.judge(admission_findings(self._crd, self._accepted))
        self._run.findings += (found for found in findings if (found.rule, found.crd, found.path) not in told)
