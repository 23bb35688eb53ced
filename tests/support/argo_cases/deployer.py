"""Lets the real Argo CD act on a commit, as its webhook and its users would.

An automated Application syncs itself. Any other is synced with pruning, as whoever syncs by hand may do.
Where the order is open, what deletes comes first.
"""

import time

from tests.support.argo import APPLICATIONS
from tests.support.argo_cases.objects import DECLARED, MERGE, is_terminating, read

PATIENCE = 90
_REFRESH = "argocd.argoproj.io/refresh"


class UnfinishedError(Exception):
    pass


class Deployer:
    def __init__(self, plane, *trees):
        self._plane = plane
        self._names = list(dict.fromkeys(name for tree in trees for name in tree.applications()))
        # Called while waiting. It may raise, to end the wait.
        self.meanwhile = lambda: None
        # For each Application, how it ended, and Argo CD's words.
        self.endings = {}

    def install(self, tree):
        for name, manifest in tree.applications().items():
            if name in tree.applications("cluster/"):
                self._plane.api("POST", APPLICATIONS, manifest)
            self._follow(name, None, even_if_synced=True)
            # A sync can outrun the discovery of its own CRD.
            for _ in range(3):
                if self.endings[name][0] != "Succeeded":
                    self._sync(name, prune=False)
            assert self.endings[name][0] == "Succeeded", f"the first sync: {self.endings[name]}"
        # Until its cache holds all that it made, Argo CD would prune nothing.
        name = tree.app["metadata"]["name"]
        self._wait(name, "to be Synced", lambda live: live["status"]["sync"]["status"] == "Synced")
        self.endings.clear()

    def update(self, before, after, *, even_if_synced):
        earlier = {name: _operation(live) for name, live in self.live().items()}
        old, new = before.applications("cluster/"), after.applications("cluster/")
        for name in old.keys() - new.keys():
            self._plane.api("DELETE", f"{APPLICATIONS}/{name}")
            self._await_deletion(name)
        for name, manifest in new.items():
            self._apply(old.get(name), manifest)
            self._follow(name, earlier.get(name), even_if_synced=even_if_synced)
        declared = after.applications() if after.parent else new
        for name in (name for name in self._names if name not in old | new):
            live = self._read(name)
            if is_terminating(live) or (name in earlier and not live):
                self._await_deletion(name)
            # Nobody syncs by hand what Git no longer has.
            elif live and (name in declared or "automated" in live["spec"]["syncPolicy"]):
                self._follow(name, earlier.get(name), even_if_synced=even_if_synced and name in declared)

    def still_declares_widget(self):
        """By Argo CD's own rendering, so a file that it no longer reads counts as taken out of Git."""
        for name, live in self.live().items():
            status = live.get("status", {}) if name in self.endings else {}
            wanted = [each for each in status.get("resources", ()) if not each.get("requiresPruning")]
            results = status.get("operationState", {}).get("syncResult", {}).get("resources", ())
            hooks = [each for each in results if "hookType" in each]
            if any(each.get("name") == DECLARED for each in wanted + hooks):
                return True
        return False

    def live(self):
        return {name: live for name in self._names if (live := self._read(name))}

    def clear(self):
        for name in self._names:
            self._plane.request("DELETE", f"{APPLICATIONS}/{name}")
            self._plane.request("PATCH", f"{APPLICATIONS}/{name}", {"metadata": {"finalizers": None}}, MERGE)

    def _apply(self, old, new):
        if not old:
            self._plane.api("POST", APPLICATIONS, new)
            return
        changes = [{"op": "add", "path": "/spec", "value": new["spec"]}]
        if (finalizers := new["metadata"].get("finalizers", [])) != old["metadata"].get("finalizers", []):
            changes.append({"op": "add", "path": "/metadata/finalizers", "value": finalizers})
        path = f"{APPLICATIONS}/{new['metadata']['name']}"
        self._plane.api("PATCH", path, changes, "application/json-patch+json")

    def _follow(self, name, earlier, *, even_if_synced):
        """With `even_if_synced`, the next sync is brought forward: a new hook, say, starts none by itself."""
        self._refresh(name)
        live = self._wait(
            name,
            "to refresh and sync",
            lambda live: _REFRESH not in live["metadata"].get("annotations", {}) and "operation" not in live,
        )
        automated, status = live["spec"]["syncPolicy"].get("automated"), live["status"]
        errors = [each["message"] for each in status.get("conditions", ()) if each["type"].endswith("Error")]
        if _operation(live) not in (None, earlier):
            self._note(name, live)
        elif errors:
            self.endings[name] = "Refused", errors[0]
        elif even_if_synced or (automated is None and status["sync"]["status"] != "Synced"):
            self._sync(name, prune=automated is None or automated.get("prune", False))
        else:
            self.endings[name] = "Idle", "no sync was due"

    def _sync(self, name, *, prune):
        options = self._read(name)["spec"]["syncPolicy"].get("syncOptions", [])
        order = {"sync": {"prune": prune, "syncOptions": options}}
        self._patch(name, {"operation": order, "status": {"operationState": None}})
        self._note(
            name, self._wait(name, "to sync", lambda live: "operation" not in live and _operation(live))
        )

    def _note(self, name, live):
        state = _operation(live)
        results = state.get("syncResult", {}).get("resources", ())
        deeds = [f"pruned {each['kind']}" for each in results if each.get("status") == "Pruned"]
        deeds += [f"{each['hookType']} hook {each['kind']}" for each in results if "hookType" in each]
        self.endings[name] = state["phase"], ", ".join([*deeds, state.get("message", "")])

    def _await_deletion(self, name):
        self._wait(name, "to be deleted", lambda live: not live)
        self.endings[name] = "Succeeded", "deleted"

    def _wait(self, name, what, condition):
        started = nudged = time.monotonic()
        self.endings[name] = "Under way", f"it has yet {what}"
        while not condition(live := self._read(name)):
            self.meanwhile()
            if (now := time.monotonic()) - started > PATIENCE:
                raise UnfinishedError(f"gave up waiting for {name} {what}")
            # This stands in for the periodic refresh, which is all that resumes some operations.
            if now - nudged > 8:
                nudged = now
                self._refresh(name)
            time.sleep(0.4)
        return live

    def _refresh(self, name):
        patch = {"metadata": {"annotations": {_REFRESH: "normal"}}}
        response = self._plane.request("PATCH", f"{APPLICATIONS}/{name}", patch, MERGE)
        assert response.status in (200, 404), response.data

    def _patch(self, name, patch):
        self._plane.api("PATCH", f"{APPLICATIONS}/{name}", patch, MERGE)

    def _read(self, name):
        return read(self._plane, f"{APPLICATIONS}/{name}")


def _operation(live):
    return live.get("status", {}).get("operationState")
