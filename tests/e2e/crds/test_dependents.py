"""The garbage collector looks an owner up at the version that its dependent names."""

import itertools

import pytest

from tests.support.builders import crd, version
from tests.support.faults import answering, passing
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Proxy, run_until_write
from tests.support.stored import MERGE, Objects, owned_by


class Owned:
    """A Secret that an object owns at v1, and a file in which v1 is no longer served."""

    def __init__(self, sh, group, namespace, versions, kind="Widget"):
        self.sh, self.objects = sh, Objects(sh.plane, group, namespace, kind)
        sh.apply(crd(group, kind=kind, versions=[version("v1")]))
        owners = [owned_by(self.objects.apply("cart"), controller=True)]
        secrets = f"/api/v1/namespaces/{namespace}/secrets"
        metadata = {"name": kind.lower(), "ownerReferences": owners}
        self.before = sh.plane.api("POST", secrets, {"metadata": metadata, "data": {"key": "c2VjcmV0"}})
        self.path = f"{secrets}/{kind.lower()}"
        self.source = sh.write("crd.json", crd(group, kind=kind, versions=versions))

    def check_points_at(self, name):
        now = self.sh.plane.api("GET", self.path)
        owner = self.objects.at(name).get("cart")
        assert now["metadata"]["ownerReferences"] == [owned_by(owner, controller=True)]
        assert (now["metadata"]["uid"], now["data"]) == (self.before["metadata"]["uid"], self.before["data"])


REMOVED = [version("v2")]
UNSERVED = [version("v1", served=False, storage=False), version("v2")]


@pytest.mark.parametrize("versions", [REMOVED, UNSERVED], ids=["removed", "unserved"])
def test_migrate_repoints_dependents_while_the_old_version_is_still_served(sh, group, namespace, versions):
    owned, served = Owned(sh, group, namespace, versions), []

    def watching(request, forward):
        if request.writes and request.path.startswith(owned.path):
            served.append({v["name"] for v in sh.crd(owned.objects.crd)["spec"]["versions"] if v["served"]})
        return forward()

    with Proxy(sh.plane, watching) as proxy:
        sh.crdsafe("apply", "-f", owned.source, "--migrate", "--yes", env=proxy.env(sh.home))

    assert served == [{"v1", "v2"}]
    owned.check_points_at("v2")

    # Undoing the upgrade must not undo what the controller has done since.
    owned.before = sh.plane.api("PATCH", owned.path, {"data": {"key": None, "next": "bmV3"}}, MERGE)
    sh.crdsafe("restore", "latest", "--migrate", "--yes")
    owned.check_points_at("v1")


def test_a_repointed_dependent_still_goes_with_its_owner(own_sh):
    owned = Owned(own_sh, "example.com", "default", REMOVED)
    own_sh.crdsafe("apply", "-f", owned.source, "--migrate", "--yes")
    own_sh.plane.restart_controllers()

    owned.objects.at("v2").delete("cart")

    wait_for(lambda: own_sh.plane.request("GET", owned.path).status == 404, "the dependent to be collected")


def test_dependents_are_repointed_with_no_flag(sh, group, namespace):
    owned = Owned(sh, group, namespace, UNSERVED)

    done = sh.crdsafe("apply", "-f", owned.source, "--yes", "-o", "json")

    assert f"1 object: secret/widget in {namespace}" in done.findings("warn")["owner-uses-version"]["message"]
    owned.check_points_at("v2")


def refusing(method):
    def hook(request, forward):
        refused = request.method == method and "/secrets" in request.path
        return (answering(403, "forbidden") if refused else passing)(request, forward)

    return hook


def test_a_kind_that_cannot_be_searched_is_mentioned_and_stops_nothing(sh, group, namespace):
    owned = Owned(sh, group, namespace, REMOVED)

    with Proxy(sh.plane, refusing("GET")) as proxy:
        done = sh.crdsafe("apply", "-f", owned.source, "--migrate", "--yes", env=proxy.env(sh.home))

    assert "1 kind that cannot be listed" in done.out
    assert sh.plane.api("GET", f"{CRDS}/{owned.objects.crd}")["status"]["storedVersions"] == ["v2"]


def test_a_version_stays_served_while_a_dependent_cannot_be_repointed(sh, group, namespace):
    owned = Owned(sh, group, namespace, REMOVED)
    command = ("apply", "-f", owned.source, "--migrate", "--yes")

    with Proxy(sh.plane, refusing("PATCH")) as proxy:
        stopped = sh.crdsafe(*command, env=proxy.env(sh.home), expect=1)
        owned.check_points_at("v1")
        assert f"--allow owner-uses-version:{owned.objects.crd}" in stopped.err
        sh.crdsafe(*command, "--allow", "owner-uses-version", env=proxy.env(sh.home))

    assert [v["name"] for v in sh.crd(owned.objects.crd)["spec"]["versions"]] == ["v2"]


def test_killed_at_each_write_and_run_again(sh, group, namespace):
    for writes in itertools.count():
        owned = Owned(sh, group, namespace, REMOVED, f"Kind{writes}")
        command = ("kubectl", "crdsafe", "apply", "-f", owned.source, "--migrate", "--yes")

        if killed := run_until_write(sh, writes, *command):
            sh.run(*command)

        owned.check_points_at("v2")
        if not killed:
            break
    assert writes >= 5
