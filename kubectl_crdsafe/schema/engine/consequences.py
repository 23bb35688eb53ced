"""What an object that has become invalid can no longer do."""

from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import dig
from kubectl_crdsafe.kube.paths import Each, format_path
from kubectl_crdsafe.schema.engine import embedded
from kubectl_crdsafe.schema.engine.cel.rules import is_transition
from kubectl_crdsafe.schema.engine.keywords import LIST_TYPE
from kubectl_crdsafe.schema.engine.node import Node
from kubectl_crdsafe.schema.hits import Hit

# From Kubernetes 1.30 on, a write may keep a failure in a value that it leaves unchanged.
_RATCHETING_MINOR = 30
# A server checks the string formats of the release before its own, so that it can be rolled back.
_NAME_FORMATS, _NAME_FORMATS_MINOR = ("k8sshortname", "k8slongname"), 35
_RANGES_MINOR = 36


def consequence(hit: Hit, new: Crd, server_minor: int | None) -> str:
    """A short phrase for an invalid hit. An unknown server is taken to be a current one."""
    has_status = dig(new.versions[hit.version], "subresources", "status") is not None
    in_status = has_status and hit.path[:1] == ("status",)
    lineage = _lineage(hit, new)

    if hit.keyword == LIST_TYPE:
        failing = "a server-side apply that carries the duplicates will fail"
    elif not ratchets(server_minor) or is_transition(hit.rule) or _is_never_overlooked(hit, lineage):
        # A write to the status runs every CEL rule, but checks no other part of the schema.
        but = " but to its status" if has_status and not in_status and not hit.rule else ""
        failing = f"every write{but} will fail, finalizer removal included"
    elif hit.keyword == "type":
        failing = "every server-side apply will fail until a patch repairs it"
    else:
        failing = f"edits {_guarded(lineage)} will fail"
    return failing if is_transition(hit.rule) or in_status else f"{failing}, and so will re-creating it"


def ratchets(server_minor: int | None) -> bool:
    return server_minor is None or server_minor >= _RATCHETING_MINOR


def is_enforced(hit: Hit, new: Crd, server_minor: int | None) -> bool:
    """The engine checks the formats of the newest Kubernetes, some of which older servers ignore."""
    if hit.keyword != "format" or server_minor is None or server_minor >= _RANGES_MINOR:
        return True
    node = _lineage(hit, new)[-1]
    if node.type in ("integer", "number"):
        return False
    is_name = str(node.schema.get("format")).replace("-", "") in _NAME_FORMATS
    return not is_name or server_minor >= _NAME_FORMATS_MINOR


def _lineage(hit: Hit, crd: Crd) -> list[Node]:
    """The nodes from the root down to the one whose check fails."""
    nodes = [Node(crd.schema(hit.version))]
    for step in hit.schema_path[:-1] if hit.keyword == "required" else hit.schema_path:
        nodes.append(nodes[-1].children[step])
    return nodes


def _is_never_overlooked(hit: Hit, lineage: list[Node]) -> bool:
    # Every write changes the root, if only its metadata.
    if len(lineage) == 1 or hit.erred or hit.keyword == embedded.KEYWORD:
        return True
    keys = lineage[-2].schema.get("x-kubernetes-list-map-keys") or ()
    return hit.keyword == "required" and hit.schema_path[-1] in keys


def _guarded(lineage: list[Node]) -> str:
    """What a write must leave alone. The server cannot pair up items without keys, so then the whole list."""
    for node in lineage[:-1]:
        if Each.ITEM in node.children and node.schema.get(LIST_TYPE) != "map":
            return f"to the list {format_path(node.path)}"
    node = lineage[-1]
    return f"under {format_path(node.path)}" if node.type in ("object", "array") else "to that value"
