"""Restoring where lists fail, where a rule refuses the values, and after a deletion that cascaded."""

import shlex

from kubectl_crdsafe.cli.terminal import Terminal
from kubectl_crdsafe.core.backup import SaveBackup
from kubectl_crdsafe.core.invocation import Invocation
from kubectl_crdsafe.core.plan import Heading, Plan
from kubectl_crdsafe.core.runner import execute
from kubectl_crdsafe.core.steps import Scope
from kubectl_crdsafe.features.restore.built_ins import SERVICE_ACCOUNTS
from kubectl_crdsafe.kube.connection import Connection
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.live_object import LiveObject
from kubectl_crdsafe.kube.objects import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICES, Resource
from tests.support.builders import INTEGER, STRING, crd, obj, version
from tests.support.conversion import ConversionWebhook
from tests.support.faults import answering
from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Proxy, run_until_write
from tests.support.stored import MERGE, Objects, owned_by, two_versions

RESTORE = ("kubectl", "crdsafe", "restore", "latest", "--yes")
WIDE, SPEC = obj(size=INTEGER, note=STRING), {"size": 1, "note": "precious"}
RULES = "x-kubernetes-validations"


def fails_to_list(objects):
    wait_for(lambda: objects.plane.request("GET", objects.path).status >= 400, "the list to fail")


def test_a_version_that_etcd_still_holds_comes_back_and_then_the_objects(sh, plane, group, widgets):
    sh.apply(crd(group, versions=[version("v0", WIDE)]))
    widgets.at("v0").apply("old", SPEC)
    sh.apply(crd(group, versions=[version("v0", WIDE, storage=False), version("v1", WIDE)]))
    widgets.apply("deleted", SPEC)
    sh.crdsafe("backup", widgets.crd)
    widgets.delete("deleted")
    plane.api("PATCH", f"{CRDS}/{widgets.crd}/status", {"status": {"storedVersions": ["v1"]}}, MERGE)
    sh.apply(crd(group, obj(size=INTEGER, added=STRING)))
    fails_to_list(widgets)

    report = sh.run(*RESTORE, "-o", "json").json()

    assert {name: item["spec"] for name, item in widgets.all().items()} == {"old": SPEC, "deleted": SPEC}
    assert [step["action"] for step in report["steps"] if step["status"] == "done"].count("apply-crd") == 2


def test_a_dead_converter_is_switched_off_again(sh, group, widgets):
    sh.apply(two_versions(group, "v1"))
    widgets.apply("cart")
    sh.crdsafe("backup", widgets.crd)
    with ConversionWebhook() as dead:
        pass
    sh.apply(two_versions(group, "v2", conversion=dead.conversion))
    fails_to_list(widgets.at("v2"))

    sh.run(*RESTORE)

    assert list(widgets.at("v2").all()) == ["cart"]
    assert sh.crd(widgets.crd)["spec"]["conversion"] == {"strategy": "None"}


def test_an_immutability_rule_is_lifted_for_the_write_and_always_returns(sh, group, widgets):
    rules = [{"rule": "self == oldSelf"}, {"rule": "self.size >= oldSelf.size"}]
    sh.apply(crd(group, {**WIDE, RULES: rules}))
    widgets.apply("cart", SPEC)
    sh.crdsafe("backup", widgets.crd)
    sh.apply(crd(group, {**obj(size=INTEGER), RULES: rules}))
    wait_for(lambda: "note" not in widgets.get("cart")["spec"], "the new schema")
    widgets.patch("cart", {"metadata": {"labels": {"written": "since"}}})

    def state():
        live = Crd(sh.crd(widgets.crd))
        return live.schema("v1")["properties"]["spec"][RULES], "crdsafe/rules-lifted" in live.annotations

    def refuse_objects(request, forward):
        is_object = request.writes and "/widgets/" in request.path
        return answering(403, "no")(request, forward) if is_object else forward()

    with Proxy(sh.plane, refuse_objects) as proxy:
        assert "rule-lifted" in sh.run(*RESTORE, env=proxy.env(sh.home), expect=1).out
    assert state() == (rules, False)

    assert run_until_write(sh, 1, *RESTORE)
    assert state() == (rules[1:], True)
    risks = sh.crdsafe("status", widgets.crd, "-o", "json").json()["findings"]
    assert [risk["rule"] for risk in risks] == ["rule-lifted"]

    sh.run(*RESTORE)
    assert (state(), widgets.in_etcd()["cart"]["spec"]) == ((rules, False), SPEC)


def test_all_that_a_deletion_cascaded_to_comes_back(own_sh, own_plane):
    sh, plane, home = own_sh, own_plane, "/api/v1/namespaces/shop"
    widgets = Objects(plane, "example.com", "shop")
    sh.apply(crd(kind="Blueprint", scope="Cluster"))
    blueprints = "/apis/example.com/v1/blueprints"
    owner = plane.api(
        "POST", blueprints, {"apiVersion": "example.com/v1", "kind": "Blueprint", "metadata": {"name": "b"}}
    )
    owned = {"ownerReferences": [owned_by(owner, controller=True)]}
    sh.apply(crd(metadata=owned))
    namespace = plane.api("POST", "/api/v1/namespaces", {"metadata": {"name": "shop", **owned}})
    widgets.apply("cart")
    wait_for(lambda: plane.request("GET", f"{home}/serviceaccounts/default").status == 200, "the account")
    pull = {"imagePullSecrets": [{"name": "registry"}]}
    account = plane.api("PATCH", f"{home}/serviceaccounts/default", pull, MERGE)
    saved = [(Crd(sh.crd("blueprints.example.com")).resource("v1"), owner), (NAMESPACES, namespace)]
    saved.append((SERVICE_ACCOUNTS, account))

    def make(resource, name, metadata=(), namespace="shop", **body):
        root = "/apis" if resource.group else "/api"
        path = f"{root}/{resource.api_version}/namespaces/{namespace}/{resource.plural}"
        made = plane.api("POST", path, {"metadata": {"name": name, **dict(metadata)}, **body})
        saved.extend([(resource, made)] if namespace == "shop" else [])
        return made

    robot = make(SERVICE_ACCOUNTS, "robot")["metadata"]["uid"]
    marks = {"kubernetes.io/service-account.name": "robot", "kubernetes.io/service-account.uid": robot}
    make(
        SECRETS,
        "token",
        {"annotations": marks},
        type="kubernetes.io/service-account-token",
        data={"token": "dg=="},
    )
    make(SECRETS, "key", data={"k": "dg=="}, immutable=True)
    make(CONFIG_MAPS, "kube-root-ca.crt", data={"ca.crt": "x"})
    ports = {"type": "NodePort", "ports": [{"port": 80}]}
    free, taken = (make(SERVICES, name, spec=ports)["spec"] for name in ("free", "taken"))
    pod = {
        "containers": [{"name": "c", "image": "i"}],
        "restartPolicy": "Never",
        "serviceAccountName": "robot",
    }
    make(Resource("", "v1", "pods", "Pod", True), "pod", spec=pod)
    make(Resource("batch", "v1", "jobs", "Job", True), "job", spec={"template": {"spec": pod}})
    make(
        Resource("", "v1", "resourcequotas", "ResourceQuota", True), "quota", spec={"hard": {"secrets": "9"}}
    )
    connection = Connection(kubeconfig=str(plane.kubeconfig))
    invocation = Invocation(
        "kubectl crdsafe", "uninstall", connection, Terminal(), backup_dir=sh.home / "saved"
    )
    step = SaveBackup(Scope(at_risk=(widgets.crd,), patched=tuple(LiveObject.of(*pair) for pair in saved)))
    [backup] = execute(Plan(Heading(), steps=(step,)), invocation.start_run()).backups
    plane.restart_controllers()
    plane.api("DELETE", f"{blueprints}/b")
    wait_for(lambda: plane.request("GET", home).status == 404 and not sh.crd(widgets.crd), "the cascade")
    make(SERVICES, "squatter", namespace="default", spec=taken)

    result = sh.run(*shlex.split(backup.undo_command), "--yes", "-o", "json")

    assert set(result.findings()) == {"object-restored"}
    new_owner = [owned_by(plane.api("GET", f"{blueprints}/b"), controller=True)]
    for dependent in sh.crd(widgets.crd), plane.api("GET", home):
        assert dependent["metadata"]["ownerReferences"] == new_owner
    assert list(widgets.all()) == ["cart"]
    assert plane.api("GET", f"{home}/serviceaccounts/default")["imagePullSecrets"] == pull["imagePullSecrets"]
    assert plane.api("GET", f"{home}/secrets/key")["data"] == {"k": "dg=="}
    token = plane.api("GET", f"{home}/secrets/token")
    assert (robot in str(token), token.get("data")) == (False, None)
    assert plane.api("GET", f"{home}/services/free")["spec"] == free
    assert "Service shop/taken cannot have its old" in result.err
    assert "Nothing to change" in sh.run(*shlex.split(backup.undo_command)).out
