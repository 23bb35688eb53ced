"""One CRD on a real API server, whose schema a test changes again and again."""

import copy
import json
import re
from itertools import count

from kubectl_crdsafe.kube.crd import Crd
from tests.support.builders import widget
from tests.support.plane import CRDS, wait_for


class RefusedError(Exception):
    """The server refused the CRD."""


class Widgets:
    def __init__(self, plane, group):
        self.plane, self.group = plane, group
        self._stages = count()

    def install(self, manifest):
        """Creates or replaces the CRD, and waits until objects are handled by it. Returns the live CRD."""
        manifest, stage = copy.deepcopy(manifest), next(self._stages)
        for version in manifest["spec"]["versions"]:
            version["schema"]["openAPIV3Schema"]["properties"]["stage"] = {"type": "integer", "enum": [stage]}
        path = f"{CRDS}/{manifest['metadata']['name']}"
        response = wait_for(lambda: self._write_crd(path, manifest), "the CRD's controllers to let go")
        if response.status == 422:
            raise RefusedError(response.json()["message"])
        assert response.status < 300, response.data
        live = Crd(response.json())
        probe = {**widget(self.group, "probe", {}, version=live.served_versions[0]), "stage": -1}
        wait_for(lambda: f'supported values: "{stage}"' in self._refusal(probe), "the new schema")
        return live

    def _write_crd(self, path, manifest):
        found = self.plane.request("GET", path)
        if found.status == 404:
            return self.plane.request("POST", CRDS, manifest)
        response = self.plane.request("PUT", path, {**manifest, "metadata": found.json()["metadata"]})
        return None if response.status == 409 else response

    def _refusal(self, manifest):
        response = self.create(manifest, dry_run=True)
        return response.json().get("message", "") if response.status == 422 else ""

    def path(self, version="v1"):
        return f"/apis/{self.group}/{version}/namespaces/default/widgets"

    def path_of(self, manifest):
        return f"{self.path(manifest['apiVersion'].split('/')[1])}/{manifest['metadata']['name']}"

    def create(self, manifest, *, dry_run=False):
        query = "?dryRun=All" if dry_run else ""
        return self.plane.request("POST", self.path_of(manifest).rpartition("/")[0] + query, manifest)

    def recreate(self, manifest):
        return self.create({**manifest, "metadata": {"name": "again"}}, dry_run=True)

    def rewrite(self, manifest):
        """A dry run of an update that changes nothing."""
        return self.plane.request("PUT", f"{self.path_of(manifest)}?dryRun=All", manifest)

    def list(self, version="v1"):
        def listed():
            # After a schema change the server answers 429 until its cache has filled again.
            response = self.plane.request("GET", self.path(version))
            return response.status != 429 and response

        response = wait_for(listed, "a list")
        assert response.status == 200, response.data
        return {item["metadata"]["name"]: item for item in response.json()["items"]}

    def clear(self):
        self.list()
        self.plane.api("DELETE", self.path())


def complaints(response):
    """The server's reasons for refusing an object, as (path, message). The path is empty if it gives none."""
    if response.status < 300:
        return set()
    assert response.status in (400, 422), response.data
    causes = json.loads(response.data).get("details", {}).get("causes") or [response.json()]
    return {
        (segments(cause.get("field", "")), cause["message"])
        for cause in causes
        if "some validation rules were not checked" not in cause["message"]
    }


def segments(field):
    return () if field == "<nil>" else tuple(filter(None, re.split(r"[.\[\]]", field)))
