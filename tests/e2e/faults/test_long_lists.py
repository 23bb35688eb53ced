"""A list that is read a namespace at a time still gives each object once, whatever goes wrong."""

import time

import urllib3

from kubectl_crdsafe.clients import long_lists, paging
from kubectl_crdsafe.clients.cluster import Cluster
from kubectl_crdsafe.clients.long_lists import every_object
from kubectl_crdsafe.model.connection import Connection
from kubectl_crdsafe.model.objects import ObjectName, Resource
from tests.support.builders import crd
from tests.support.faults import answering, in_turn, passing
from tests.support.plane import CRDS
from tests.support.proxy import Proxy
from tests.support.stored import Objects

WIDGETS = Resource("example.com", "v1", "widgets", "Widget", True)
# In etcd's order, which is not that of the bare names. The first page ends inside `a`.
SIZES = {"a-b": 60, "a": 900, "a0": 5, "empty": 0, "m": 700, "z": 500}


def whole(request):
    return request.path.startswith("/apis/example.com/v1/widgets")


def test_every_object_comes_once(own_plane, tmp_path, monkeypatch):
    # So that the larger namespaces take several pages.
    monkeypatch.setattr(paging, "_LARGEST_PAGE", 400)
    own_plane.api("POST", CRDS, crd("example.com"))
    widgets = Objects(own_plane, "example.com")
    widgets.apply("pattern")
    pattern = widgets.in_etcd()["pattern"]
    widgets.delete("pattern")
    for namespace in SIZES:
        own_plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    names = [ObjectName(place, f"w{n:03}") for place, size in SIZES.items() for n in range(size)]
    widgets.copy_in_etcd(pattern, names)

    def read(hook=passing):
        """The names, and whether the plain list had to go past its first page."""
        plain = []

        def counting(request, forward):
            plain.extend([request] * whole(request))
            return hook(request, forward)

        with Proxy(own_plane, counting) as proxy:
            cluster = Cluster(Connection(kubeconfig=proxy.env(tmp_path)["KUBECONFIG"]))
            return [ObjectName.of(item) for item in every_object(cluster, WIDGETS)], len(plain) > 1

    def on(words, *hooks):
        return in_turn(*hooks, where=lambda request: words in request.path)

    def far_away(request, forward):
        time.sleep(0.5)
        return forward()

    # The bounds are set so that this machine's speed decides nothing.
    monkeypatch.setattr(long_lists, "_SLOW_SERVER_SECONDS", -100)
    assert read(on("/version", far_away)) == (names, True)
    monkeypatch.setattr(long_lists, "_CHECK_SECONDS", 1)
    with monkeypatch.context() as quick_server:
        quick_server.setattr(long_lists, "_SLOW_SERVER_SECONDS", 100)
        assert read() == (names, True)
    assert read() == (names, False)
    assert read(on("/api/v1/namespaces?", answering(403, "forbidden"))) == (names, True)
    too_old = answering(410, "too old")
    assert read(on("/m/widgets", too_old)) == (names, True)
    assert read(on("/m/widgets", passing, too_old))[0] == names

    def after(action):
        def hook(request, forward):
            action()
            return forward()

        return on("/api/v1/namespaces?", hook)

    # One comes and one goes, so the count would not show that the parts are of different moments.
    def swap():
        Objects(own_plane, "example.com", "m").delete("w000")
        widgets.copy_in_etcd(pattern, [ObjectName("z", "late")])

    assert read(after(swap)) == (names, False)
    names = [*(name for name in names if name != ObjectName("m", "w000")), ObjectName("z", "late")]

    # Objects outlive a namespace whose finalizer was forced off.
    orphans = [ObjectName("gone", f"w{n}") for n in range(3)]
    widgets.copy_in_etcd(pattern, orphans)
    assert sorted(read()[0]) == sorted(names + orphans)

    def compact():
        latest = own_plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": "new"}})
        body = {"revision": latest["metadata"]["resourceVersion"], "physical": True}
        assert urllib3.request("POST", f"{own_plane.etcd_url}/v3/kv/compaction", json=body).status == 200

    assert sorted(read(after(compact))[0]) == sorted(names + orphans)
