"""A case's live custom resources, and what became of them."""

from tests.support.argo_cases.tree import spec_schema
from tests.support.builders import widget
from tests.support.plane import CRDS, wait_for

DECLARED = "declared"
MERGE = "application/merge-patch+json"


def read(plane, path):
    """The object, or None. A kind whose CRD has just changed may be unavailable for a moment."""

    def answer():
        response = plane.request("GET", path)
        return response.status in (200, 404) and response

    response = wait_for(answer, path)
    return response.json() if response.status == 200 else None


def is_terminating(live):
    return bool(live) and "deletionTimestamp" in live["metadata"]


def harm(before, now):
    """What an object has lost, in words, or None."""
    if not now:
        return "is gone"
    if now["metadata"]["uid"] != before["metadata"]["uid"]:
        return "has another uid"
    if is_terminating(now):
        return "is terminating"
    lost = [name for name, value in before["spec"].items() if now.get("spec", {}).get(name) != value]
    return f"lost {', '.join(lost)}" if lost else None


class Widgets:
    def __init__(self, plane, tree):
        self._plane, self._tree, self._before = plane, tree, {}
        self.crd_path = f"{CRDS}/widgets.{tree.group}"
        self._namespaces = {"outside": tree.home, "tenant": tree.team, DECLARED: tree.home}

    def create(self):
        """Two that are in no repository. The third is there if Argo CD has made it."""
        spec = {"size": "l", "colour": "blue", "legacy": "precious"}
        for name, namespace in self._namespaces.items():
            if name != DECLARED:
                manifest = widget(self._tree.group, name, spec, namespace=namespace)
                made = self._plane.api("POST", self._path(name).rpartition("/")[0], manifest)
                assert made["spec"] == spec, f"the first CRD already prunes: {made['spec']}"
            if live := read(self._plane, self._path(name)):
                self._before[name] = live

    def losses(self):
        """By name, each with its cause where that is still to be seen."""
        found = {}
        for name, before in self._before.items():
            now = read(self._plane, self._path(name))
            holders = {"CRD": self.crd_path, "Namespace": f"/api/v1/namespaces/{self._namespaces[name]}"}
            going = [kind for kind, path in holders.items() if is_terminating(read(self._plane, path))]
            if said := f"goes with its {going[0]}" if going else harm(before, now):
                found[name] = said
        return found

    def await_schema(self):
        """The server takes a moment to serve a new schema, and until then still shows what that prunes."""

        def served():
            definition, live = read(self._plane, self.crd_path), read(self._plane, self._path("outside"))
            return (
                not (definition and live)
                or live["spec"].keys() <= spec_schema(definition)["properties"].keys()
            )

        wait_for(served, "the new schema")

    def collect_garbage(self):
        """The real collector learns of a new kind only after up to 30 s, and a prune would wait for that."""
        live = read(self._plane, self._path(DECLARED))
        if live and {"foregroundDeletion", "orphan"} & set(held := live["metadata"].get("finalizers", ())):
            rest = [each for each in held if "/" in each]
            metadata = {"finalizers": rest, "resourceVersion": live["metadata"]["resourceVersion"]}
            self._plane.request("PATCH", self._path(DECLARED), {"metadata": metadata}, MERGE)

    def _path(self, name):
        return f"/apis/{self._tree.group}/v1/namespaces/{self._namespaces[name]}/widgets/{name}"
