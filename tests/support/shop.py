"""One test's corner of the cluster: an API group, a namespace, and a release named `shop`."""

import pytest

from tests.support.binaries import HELM_VERSIONS
from tests.support.builders import INTEGER, STRING, crd, obj, widget
from tests.support.charts import write_chart
from tests.support.plane import wait_for

SMALL = obj(size=INTEGER)
WIDE = obj(size=INTEGER, colour=STRING)
WIDER = obj(size=INTEGER, colour=STRING, weight=INTEGER)
HELM_3_IS_LONG = (pytest.param(HELM_VERSIONS[0], marks=pytest.mark.long), HELM_VERSIONS[-1])
on_both_helms = pytest.mark.parametrize("helm_shop", HELM_VERSIONS, indirect=True, ids="helm{}".format)


class Shop:
    def __init__(self, sh, group, namespace):
        self.sh, self.group, self.namespace = sh, group, namespace
        self.name = f"widgets.{group}"
        self._charts = 0

    def crd(self, spec=None, **options):
        return crd(self.group, spec, **options)

    def widget(self, name="cart", spec=None, **options):
        return widget(self.group, name, spec, namespace=self.namespace, **options)

    def chart(self, **parts):
        """Each chart has a higher version than the one before."""
        self._charts += 1
        return write_chart(self.sh.home / f"chart-{self._charts}", f"{self._charts}.0.0", **parts)

    def helm(self, verb, *arguments, **options):
        return self.sh.helm(verb, "shop", *arguments, "-n", self.namespace, **options)

    def guarded(self, verb, *arguments, **options):
        return self.sh.helm_crdsafe(verb, "shop", *arguments, "-n", self.namespace, **options)

    def crdsafe(self, verb, *manifests, flags=(), **options):
        """`kubectl crdsafe VERB -f` with a JSON report."""
        yes = ["--yes"] if verb == "apply" else []
        source = self.sh.write("incoming.yaml", *manifests)
        return self.sh.crdsafe(verb, "-f", source, "-o", "json", *yes, *flags, **options)

    def revision(self):
        return self.helm("status", "-o", "json").json()["version"]

    def path(self, name="", version="v1"):
        return f"/apis/{self.group}/{version}/namespaces/{self.namespace}/widgets/{name}".rstrip("/")

    def create(self, name="cart", spec=None, *, version="v1", **metadata):
        self.sh.wait_established(self.name)
        self.sh.plane.backdate(self.name)
        manifest = self.widget(name, spec, version=version, **metadata)

        def created():
            response = self.sh.plane.request("POST", self.path(version=version), manifest)
            assert response.status in (201, 404), response.data
            return response.status == 201 and response.json()

        return wait_for(created, f"{name} to be created")

    def get(self, name="cart", version="v1"):
        response = self.sh.plane.request("GET", self.path(name, version))
        return response.json() if response.status == 200 else None

    def still_has(self, created, version="v1"):
        found = self.get(created["metadata"]["name"], version)
        live = self.live
        return bool(found and found["metadata"]["uid"] == created["metadata"]["uid"]) and (
            "deletionTimestamp" not in live["metadata"]
        )

    @property
    def live(self):
        return self.sh.crd(self.name)

    @property
    def fields(self):
        stored = next(version for version in self.live["spec"]["versions"] if version["storage"])
        return set(stored["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])

    @property
    def annotations(self):
        return self.live["metadata"].get("annotations", {})

    def wait_deleted(self):
        wait_for(lambda: self.live is None, f"{self.name} to be deleted")
