"""Requests overlap, and replies stay small. Both are counted, not timed."""

import threading

import pytest

from kubectl_crdsafe.clients import cluster, lists
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName
from tests.support.builders import INTEGER, STRING, crd, obj
from tests.support.proxy import Proxy


def test_each_stage_of_an_apply_works_on_all_crds_at_once(sh, group):
    kinds = "Widget", "Gadget", "Gizmo"
    sh.apply(*(crd(group, kind=kind) for kind in kinds))
    new = sh.write("new.yaml", *(crd(group, obj(size={**INTEGER, "minimum": 0}), kind=k) for k in kinds))
    together, met = threading.Barrier(len(kinds)), []

    def meet(request, forward):
        # A request that went alone would wait here in vain, and fail the command.
        if group in request.path and together.wait(30) == 0:
            met.append("write" if request.writes else "crd" if "definitions" in request.path else "objects")
        return forward()

    with Proxy(sh.plane, meet) as proxy:
        sh.crdsafe("apply", "-f", new, "--yes", env=proxy.env(sh.home))
    assert not together.broken
    # The check, the trial of a backup, the backup and the watch.
    assert met.count("objects") == 4
    assert "write" in met


@pytest.mark.long
def test_many_watched_writes_fit_the_open_files_that_macos_allows(sh, group):
    kinds = [f"Kind{number}" for number in range(140)]
    sh.apply(*(crd(group, kind=kind) for kind in kinds))
    new = sh.write("new.yaml", *(crd(group, obj(size={**INTEGER, "minimum": 0}), kind=k) for k in kinds))
    limited = "sh", "-c", 'ulimit -n 256; exec "$@"', "sh"

    report = sh.run(*limited, "kubectl-crdsafe", "apply", "-f", new, "--yes", "-o", "json").json()

    assert [step["status"] for step in report["steps"] if step["action"] == "apply-crd"] == ["done"] * 140


def test_a_page_that_is_too_large_is_asked_for_again_in_smaller_ones(sh, group, widgets, monkeypatch):
    definition = crd(group, obj(note=STRING))
    sh.apply(definition)
    # The small ones come first, so that they mislead about the rest.
    sizes = {f"w{number:02}": 1 if number < 4 else 20_000 for number in range(12)} | {"w12": 90_000}
    for name, size in sizes.items():
        widgets.apply(name, {"note": "x" * size})
    monkeypatch.setattr(cluster, "LARGEST_REPLY", 50_000)
    monkeypatch.setattr(cluster, "FIRST_PAGE", 4)
    taken, fit = [], lists.fitting_page_size
    monkeypatch.setattr(lists, "fitting_page_size", lambda items: taken.append(len(items)) or fit(items))
    listed = cluster.Cluster(Connection(kubeconfig=str(sh.plane.kubeconfig))).list(
        Crd(definition).resource("v1")
    )
    assert [(item["metadata"]["name"], len(item["spec"]["note"])) for item in listed] == list(sizes.items())
    assert taken[0] == 4
    assert max(taken[1:]) <= 2


@pytest.mark.parametrize(
    ("others", "list_fails", "single_reads"), [(0, False, 0), (0, True, 5), (20, False, 5)]
)
def test_many_objects_come_from_a_list_unless_it_fails_or_is_mostly_others(
    sh, group, widgets, monkeypatch, others, list_fails, single_reads
):
    sh.apply(crd(group))
    names = [f"w{number}" for number in range(4)]
    for name in *names, *(f"other-{number}" for number in range(others)):
        widgets.apply(name)
    monkeypatch.setattr(cluster, "AT_ONCE", 2)
    client, single = cluster.Cluster(Connection(kubeconfig=str(sh.plane.kubeconfig))), []
    get = client.get
    monkeypatch.setattr(client, "get", lambda *which: single.append(which) or get(*which))
    wanted = [ObjectName(widgets.namespace, name) for name in (*names, "absent")]

    found = client.get_each(Crd(crd(group)).resource("v1"), wanted, labels="not a selector" * list_fails)

    assert sorted(item["metadata"]["name"] for item in found) == names
    assert len(single) == single_reads
