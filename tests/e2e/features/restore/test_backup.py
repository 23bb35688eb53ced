import json
from pathlib import Path

import pytest

from kubectl_crdsafe.clients.backups.store import read_index
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.conversion import ConversionWebhook
from tests.support.faults import answering
from tests.support.plane import wait_for
from tests.support.proxy import Proxy
from tests.support.shop import WIDE
from tests.support.stored import two_versions
from tests.support.stuck import NOW, stick

# The largest file that the command may write, in blocks: the nearest thing to a full disk that needs no root.
# Python would leave its own cache files cut short.
FULL_DISK = ("env", "PYTHONDONTWRITEBYTECODE=1", "sh", "-c", 'ulimit -f 8; exec "$@"', "sh")


def test_a_backup_is_plain_manifests_that_kubectl_applies(sh, plane, group, widgets):
    sh.apply(crd(group))
    for size in 1, 2:
        widgets.apply(f"w{size}", {"size": size})

    result = sh.crdsafe("backup", widgets.crd, "--token", plane.token, "-o", "json")

    [saved] = result.json()["backups"]
    folder = Path(saved["path"])
    assert folder.parent == sh.home / ".local/state/crdsafe/backups"
    assert f"kubectl crdsafe restore {saved['id']}" == saved["undo"]
    assert saved["undo"] in result.err
    assert plane.token not in "".join(path.read_text() for path in folder.rglob("*.json"))
    [listed] = sh.crdsafe("backup", "--list", "-o", "json", env={"KUBECONFIG": "/dev/null"}).json()["backups"]
    assert (listed["id"], listed["crdCount"], listed["objectCount"]) == (saved["id"], 1, 2)
    assert saved["id"] in sh.crdsafe("backup", "--list").out

    plane.api("DELETE", widgets.path)
    sh.kubectl("apply", "-f", folder / "objects")
    assert {name: item["spec"] for name, item in widgets.all().items()} == {
        "w1": {"size": 1},
        "w2": {"size": 2},
    }


def test_a_release_is_its_templated_crds_and_its_crds_folder(sh, group, namespace):
    sh.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "shop", "version": "1.0.0"})
    sh.write("chart/crds/widgets.yaml", crd(group))
    sh.write("chart/templates/gadgets.yaml", json.dumps(crd(group, kind="Gadget"), indent=1))
    sh.apply(crd(group, kind="Other"))
    sh.helm("install", "shop", "./chart", "-n", namespace)

    report = sh.helm_crdsafe("backup", "--release", "shop", "-n", namespace, "-o", "json").json()

    assert [entry["name"] for entry in report["crds"]] == [f"gadgets.{group}", f"widgets.{group}"]
    assert report["backups"][0]["undo"].startswith("helm crdsafe restore ")


def test_what_unstick_lets_go_is_saved_with_the_values_that_its_preferred_version_lacks(sh, group, widgets):
    sh.apply(crd(group, versions=[version("v1"), version("v2", obj(), storage=False)]))
    stick(widgets, "cart")

    result = sh.crdsafe("unstick", f"{widgets.crd}/cart", "-n", widgets.namespace, *NOW, "-o", "json")

    assert not widgets.all()
    [saved] = Path(result.json()["backups"][0]["path"]).glob("objects/*")
    assert json.loads(saved.read_text())["spec"] == {"size": 1}


def test_objects_that_cannot_be_read_fail_the_backup(sh, plane, group, widgets):
    sh.apply(two_versions(group, "v1"))
    widgets.apply("cart")
    with ConversionWebhook() as dead:
        pass
    sh.apply(two_versions(group, "v2", conversion=dead.conversion))
    wait_for(lambda: plane.request("GET", widgets.at("v2").path).status >= 400, "the list to fail")
    sh.apply(crd(group, kind="Gadget", versions=[version(served=False)]))

    assert "cannot back up the objects" in sh.crdsafe("backup", widgets.crd, expect=1).err
    assert "serves no version" in sh.crdsafe("backup", f"gadgets.{group}", expect=1).err
    assert not list((sh.home / ".local/state/crdsafe/backups").iterdir())
    sh.apply(two_versions(group, "v1", conversion={"strategy": "None"}))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["backup"], "Give one of"),
        (["backup", "no.example.com"], "there is no CRD named"),
        (["backup", "--release", "none"], "there is no release default/none"),
        (["restore", "latest"], "there is no backup of this cluster"),
        (["restore", "../elsewhere"], "there is no backup ../elsewhere"),
    ],
)
def test_bad_input(sh, arguments, words):
    assert words in sh.crdsafe(*arguments, expect=1).err


@pytest.mark.parametrize(("wrapper", "folder"), [(FULL_DISK, "backups"), ((), "a-file/backups")])
def test_nothing_changes_if_the_backup_cannot_be_written(sh, group, widgets, wrapper, folder):
    sh.apply(crd(group))
    widgets.apply("cart", annotations={"padding": "x" * 20_000})
    before = sh.crd(widgets.crd), widgets.in_etcd()
    sh.write("a-file", "")
    narrower = sh.write("crd.json", crd(group, obj()))

    waived = ("--allow", "field-removed", "--yes", "--backup-dir", folder)
    result = sh.run(*wrapper, "kubectl", "crdsafe", "apply", "-f", narrower, *waived, expect=1)

    assert f"cannot write a backup in {sh.home / folder}" in result.err
    assert (sh.crd(widgets.crd), widgets.in_etcd()) == before
    assert not list(sh.home.glob("backups/*"))


def test_a_precaution_that_fails_only_warns_and_keeps_what_was_read(sh, group, widgets, gadgets):
    kinds = "Widget", "Gadget", "Other"

    def crds(spec):
        return [crd(group, kind=k, versions=[version(spec=spec, served=k != "Other")]) for k in kinds]

    sh.apply(*crds(obj(size=INTEGER)))
    for name in "ab":
        widgets.apply(name)
    gadgets.apply("hidden")

    def refuse_lists(request, forward):
        path, _, query = request.path.partition("?")
        if path.endswith("/v1/gadgets") or (path.endswith("/v1/widgets") and "continue=" in query):
            return answering(403, "forbidden")(request, forward)
        if path.endswith("/v1/widgets"):
            request.path = f"{path}?limit=1"
        return forward()

    wider = sh.write("crds.yaml", *crds(obj(size=INTEGER, more=INTEGER)))
    with Proxy(sh.plane, refuse_lists) as proxy:
        result = sh.crdsafe("apply", "-f", wider, "--yes", "-o", "json", env=proxy.env(sh.home) | {"CI": "1"})

    warned = {f["crd"] for f in result.json()["findings"] if f["rule"] == "objects-not-saved"}
    assert warned == {f"{kind.lower()}s.{group}" for kind in kinds}
    assert result.err.count("warning: cannot back up") == 3
    backup = read_index(Path(result.json()["backups"][0]["path"]))
    assert [(f.resource.kind, f.holds, f.count) for f in backup.object_files] == [
        ("Widget", "some-objects", 1)
    ]
    assert f"{backup.folder.parent}, which may not outlive" in result.err


def test_a_comparison_names_what_has_gone_or_changed_since(shop):
    shop.sh.apply(shop.crd(WIDE))
    for name in "edited", "emptied", "deleted", "untouched":
        shop.create(name, {"size": 1, "colour": "red"})
    shop.sh.crdsafe("backup", shop.name)

    def compare(expect):
        found = shop.sh.crdsafe("backup", "--compare", "latest", "-o", "json", expect=expect).json()[
            "findings"
        ]
        return {(f["severity"], f["path"], *(each["name"] for each in f["objects"])) for f in found}

    def patch(name, **spec):
        shop.sh.plane.api("PATCH", shop.path(name), {"spec": spec}, "application/merge-patch+json")

    def conclusion(expect):
        said = shop.sh.crdsafe("backup", "--compare", "latest", expect=expect).out
        return said.partition("Compared 4 objects with the backup: ")[2].partition("\n")[0]

    assert compare(0) == set()
    assert conclusion(0) == "nothing is gone."
    patch("edited", size=2)
    assert conclusion(0) == "nothing is gone, but values have changed."
    assert compare(0) == {("warn", ".spec.size", "edited")}
    patch("emptied", colour=None)
    shop.sh.plane.api("DELETE", shop.path("deleted"))
    assert compare(3) == {
        ("warn", ".spec.size", "edited"),
        ("block", ".spec.colour", "emptied"),
        ("block", "", "deleted"),
    }
    assert conclusion(3) == "objects or values are gone."
    assert len(shop.sh.crdsafe("backup", "--list", "-o", "json").json()["backups"]) == 1


def test_a_version_that_is_no_longer_served_cannot_be_compared(shop):
    shop.sh.apply(shop.crd())
    shop.create()
    shop.sh.crdsafe("backup", shop.name)
    shop.sh.apply(shop.crd(versions=[version(served=False, storage=False), version("v2")]))

    assert "no longer serves v1" in shop.sh.crdsafe("backup", "--compare", "latest", expect=1).err


def test_a_comparison_takes_a_default_for_a_loss_and_a_dropped_zero_for_none(shop):
    routes = {"type": "array", "items": obj(name=STRING, port=INTEGER)}
    shop.sh.apply(shop.crd(obj(size=INTEGER, policy=STRING | {"default": "Delete"}, routes=routes)))
    shop.create(spec={"size": 0, "policy": "Retain", "routes": [{"name": "a", "port": 1}]})
    shop.sh.crdsafe("backup", shop.name)
    shop.sh.plane.api(
        "PUT", shop.path("cart"), shop.get() | {"spec": {"routes": [{"name": "a"}, {"name": "b"}]}}
    )

    found = shop.sh.crdsafe("backup", "--compare", "latest", "-o", "json", expect=3).json()["findings"]

    assert {(f["severity"], f["path"]) for f in found} == {
        ("block", ".spec.policy"),
        ("block", ".spec.routes[*].port"),
    }
