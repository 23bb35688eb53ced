import json
import secrets
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from tests.support import binaries
from tests.support.chart_repository import ChartRepository
from tests.support.plane import CRDS, ControlPlane, free_port, tied, wait_for
from tests.support.shell import Shell
from tests.support.shop import HELM_3_IS_LONG, Shop
from tests.support.stored import Objects


def pytest_collection_modifyitems(items):
    # Whoever needs the release waits for the worker that builds it.
    items.sort(key=lambda item: not (item.get_closest_marker("early") or "dist" in item.fixturenames))


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts a background job with these ignored, and the commands under test would inherit that."""
    for number in signal.SIGINT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def plane():
    """Shared by many tests: keep to your own `group` and `namespace`."""
    with ControlPlane() as running:
        yield running


@pytest.fixture(scope="module")
def old_plane():
    """Only for as long as a module, so that a worker mostly has one control plane alive."""
    with ControlPlane(binaries.OLD_KUBERNETES) as running:
        yield running


@pytest.fixture
def own_plane():
    """For a test that needs fixed names, or that breaks something cluster-wide."""
    with ControlPlane() as running:
        yield running


@pytest.fixture
def sh(plane, tmp_path):
    return Shell(plane, tmp_path)


@pytest.fixture
def own_sh(own_plane, tmp_path):
    return Shell(own_plane, tmp_path)


@pytest.fixture
def group(plane):
    """An API group for this test alone. Its CRDs go afterwards, so that the server stays quick."""
    name = f"t{secrets.token_hex(4)}.example.com"
    yield name
    for service in plane.api("GET", "/apis")["groups"]:
        if service["name"] == name:
            found = plane.request("GET", f"/apis/{service['preferredVersion']['groupVersion']}")
            for resource in found.json()["resources"] if found.status == 200 else []:
                if "/" not in resource["name"]:
                    plane.request("DELETE", f"{CRDS}/{resource['name']}.{name}")


@pytest.fixture
def namespace(plane):
    name = f"t{secrets.token_hex(4)}"
    plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    return name


@pytest.fixture
def shop(sh, group, namespace):
    return Shop(sh, group, namespace)


@pytest.fixture(params=HELM_3_IS_LONG, ids="helm{}".format)
def helm_shop(request, plane, tmp_path, group, namespace):
    """Runs the test on each Helm. Helm 3 is left to `make long`: if they differ, add `on_both_helms`."""
    return Shop(Shell(plane, tmp_path, request.param), group, namespace)


@pytest.fixture
def charts(sh):
    with ChartRepository(sh) as served:
        yield served


@pytest.fixture
def widgets(plane, group, namespace):
    return Objects(plane, group, namespace)


@pytest.fixture
def gadgets(plane, group, namespace):
    return Objects(plane, group, namespace, "Gadget")


@pytest.fixture
def registry(tmp_path):
    if not (program := shutil.which("docker-registry")):
        pytest.skip("needs Debian's docker-registry")
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "blobs")}}
    config = tmp_path / "registry.yml"
    config.write_text(
        json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}})
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(tied(program, "serve", config), stdout=sys.stderr) as process:
        try:
            wait_for(listening, "the registry")
            yield f"oci://127.0.0.1:{port}/charts"
        finally:
            process.kill()
