"""`--migrate` as part of a plan."""

import itertools

import pytest

from tests.support.builders import crd
from tests.support.corpus import corpus_file
from tests.support.proxy import run_until_write
from tests.support.stored import Objects, with_status

GATEWAY_API = "gateway.networking.k8s.io"


def essence(objects):
    return {name: (item["metadata"]["uid"], item["spec"]) for name, item in objects.all().items()}


@pytest.mark.long
def test_gateway_api_drops_the_version_that_grpc_routes_are_stored_at(tmp_path, request):
    old, new = (corpus_file(f"gateway-api/{v}-experimental.crds", tmp_path) for v in ("1.0.0", "1.2.1"))
    sh = request.getfixturevalue("own_sh")
    routes = Objects(sh.plane, GATEWAY_API, kind="GRPCRoute", version="v1alpha2")
    spec = {"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": [{"name": "cart", "port": 80}]}]}
    sh.crdsafe("apply", "-f", old, "--yes")
    for name in "a", "b", "c":
        routes.apply(name, spec)
    before = essence(routes)

    blocked = sh.crdsafe("apply", "-f", new, "--yes", "-o", "json", expect=3).findings("block")
    assert "--migrate" in blocked["stored-version-removed"]["remedy"]
    steps = sh.crdsafe("apply", "-f", new, "--migrate", "--yes", "-o", "json").json()["steps"]

    assert {step["action"] for step in steps if step["irreversible"]} == {"migrate"}
    assert essence(routes.at("v1")) == before
    assert routes.stored_versions() == {"v1": 3}
    assert sh.crd(routes.crd)["status"]["storedVersions"] == ["v1"]
    assert routes.at("v1").apply("a", {**spec, "hostnames": ["a.example.com"]})["spec"]["hostnames"]


@pytest.mark.long
def test_apply_killed_at_each_write_and_run_again(sh, plane, group, namespace):
    for writes in itertools.count():
        objects = Objects(plane, group, namespace, f"Kind{writes}")
        sh.apply(crd(group, kind=objects.kind, versions=[with_status("v1")]))
        for name in "a", "b":
            objects.apply(name)
        before = essence(objects)
        source = sh.write("crd.json", crd(group, kind=objects.kind, versions=[with_status("v2")]))
        command = ("kubectl", "crdsafe", "apply", "-f", source, "--migrate", "--yes")

        if killed := run_until_write(sh, writes, *command):
            assert essence(objects) == before
            sh.run(*command)

        after = sh.crd(objects.crd)
        assert [version["name"] for version in after["spec"]["versions"]] == ["v2"]
        assert after["status"]["storedVersions"] == ["v2"]
        assert (essence(objects.at("v2")), objects.stored_versions()) == (before, {"v2": 2})
        assert objects.at("v2").apply("a", {"size": 2})["spec"] == {"size": 2}
        if not killed:
            break
    assert writes >= 5
