"""The roles in examples/rbac, each held by a real service account with a token of its own."""

import pytest
import yaml

from tests.support.builders import version
from tests.support.plane import CRDS, ControlPlane, wait_for
from tests.support.proxy import Proxy
from tests.support.shell import PROJECT
from tests.support.shop import SMALL, WIDE
from tests.support.stored import Objects
from tests.support.stuck import (
    CLEANUP,
    NOW,
    RBAC,
    actions,
    dead_admission,
    delete_namespace,
    exists,
    manifest,
    stick,
)


@pytest.fixture(scope="module")
def plane():
    """Not the shared one: a dead APIService holds every namespace."""
    with ControlPlane() as running:
        yield running


def account(shop, *roles, local=()):
    """The flags that log in with these roles, and with the `local` ones in the shop's namespace only."""
    plane, name = shop.sh.plane, "-".join((shop.namespace, *roles, *local))
    accounts = "/api/v1/namespaces/default/serviceaccounts"
    plane.api("POST", accounts, {"metadata": {"name": name}})
    for file in (*roles, *local):
        text = (PROJECT / "examples" / "rbac" / f"{file}.yaml").read_text()
        role = yaml.safe_load(text.replace("[example.com]", f"[{shop.group}]"))
        role["metadata"]["name"] = f"{name}.{file}"
        plane.api("POST", f"/apis/{RBAC}/v1/clusterroles", role)
        binding = {
            "metadata": role["metadata"],
            "roleRef": {"kind": "ClusterRole", **role["metadata"]},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        }
        place = f"namespaces/{shop.namespace}/rolebindings" if file in local else "clusterrolebindings"
        plane.api("POST", f"/apis/{RBAC}/v1/{place}", binding)
        wait_granted(shop, name, role["rules"][0])
    return "--token", plane.api("POST", f"{accounts}/{name}/token", {"spec": {}})["status"]["token"]


def wait_granted(shop, name, rule):
    wanted = {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0]}
    spec = {
        "user": f"system:serviceaccount:default:{name}",
        "resourceAttributes": {**wanted, "namespace": shop.namespace},
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: shop.sh.plane.api("POST", path, {"spec": spec})["status"]["allowed"], "the binding")


def test_reading(shop):
    sh, reader = shop.sh, account(shop, "read")
    service = {"namespace": shop.namespace, "name": "converter"}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
    sh.apply(
        shop.crd(WIDE),
        shop.crd(kind="Gadget", conversion={"strategy": "Webhook", "webhook": webhook}),
        manifest("v1", "Service", "converter", shop.namespace, spec={"ports": [{"port": 443}]}),
    )
    shop.create(spec={"colour": "red"})

    diff = shop.crdsafe("diff", shop.crd(SMALL), flags=reader, expect=3)
    assert (diff.findings()["field-removed"]["objectCount"], diff.json()["unchecked"]) == (1, [])
    sh.crdsafe("backup", shop.name, *reader)
    [saved] = sh.crdsafe("backup", "--list", "-o", "json").json()["backups"]
    assert (saved["objectCount"], bool(saved["cluster"]["uid"])) == (1, True)

    status = ("status", shop.name, f"gadgets.{shop.group}", "-o", "json")
    assert "secrets" in sh.crdsafe(*status, *reader).json()["unchecked"][0]["reason"]
    whole = sh.crdsafe(*status, *account(shop, "read", "read-releases"))
    assert (whole.json()["unchecked"], "has no ready endpoint" in whole.out) == ([], True)


def test_reading_one_release(shop):
    shop.helm("install", shop.chart(templates=[shop.crd(SMALL)]))
    flags = "--release", "shop", "-n", shop.namespace, *account(shop, "read", local=["read-releases"])
    report = shop.sh.crdsafe("diff", shop.chart(templates=[shop.crd(WIDE)]), *flags, "-o", "json").json()
    assert (report["verdict"], report["unchecked"]) == ("safe", [])


def test_applying(shop):
    sh, writer = shop.sh, account(shop, "read", "read-releases", "apply")
    shop.crdsafe("apply", shop.crd(WIDE), flags=writer)
    shop.create(spec={"colour": "red"})
    sh.crdsafe("protect", shop.name, "--yes", *writer)
    assert shop.annotations["helm.sh/resource-policy"] == "keep"

    shop.crdsafe("apply", shop.crd(versions=[version("v2", WIDE)]), flags=("--migrate", *writer))
    objects = Objects(sh.plane, shop.group, shop.namespace, version="v2")
    assert (objects.stored_versions(), shop.live["status"]["storedVersions"]) == ({"v2": 1}, ["v2"])

    [saved] = sh.crdsafe("backup", shop.name, "-o", "json", *writer).json()["backups"]
    objects.delete("cart")
    sh.crdsafe("restore", saved["id"], "--yes", *writer)
    assert objects.get("cart")["spec"] == {"colour": "red"}


def test_a_writing_command_lists_every_missing_permission_before_its_first_write(shop):
    shop.sh.apply(shop.crd())
    shop.create()
    reader, writes = account(shop, "read", "read-releases"), []

    def watch(request, forward):
        writes.extend([request.path] if request.writes else [])
        return forward()

    incoming = shop.crd(kind="Gadget"), shop.crd(versions=[version("v2")])
    with Proxy(shop.sh.plane, watch) as proxy:
        flags, env = ("--migrate", *reader), proxy.env(shop.sh.home)
        refused = shop.crdsafe("apply", *incoming, flags=flags, env=env, expect=1)
    assert [line.strip() for line in refused.err.splitlines() if line.startswith("  ")] == [
        "create customresourcedefinitions.apiextensions.k8s.io",
        "patch customresourcedefinitions.apiextensions.k8s.io",
        "patch customresourcedefinitions.apiextensions.k8s.io/status",
        f"patch {shop.name}",
    ]
    assert writes == []


def test_unsticking_a_namespace_and_a_crd(shop):
    sh, operator = shop.sh, account(shop, "unstick")
    sh.apply(shop.crd())
    stick(Objects(sh.plane, shop.group, shop.namespace), "cart")
    stick(Objects(sh.plane, shop.group, "default"), "search")
    path = delete_namespace(sh.plane, shop.namespace)
    report = sh.crdsafe("unstick", f"namespace/{shop.namespace}", *NOW, "-o", "json", *operator).json()
    assert (report["unchecked"], {step["status"] for step in report["steps"]}) == ([], {"done"})
    assert not exists(sh.plane, path)

    sh.plane.api("DELETE", f"{CRDS}/{shop.name}")
    sh.crdsafe("unstick", f"crd/{shop.name}", *NOW, *operator)
    assert shop.live is None


def test_unsticking_past_a_dead_webhook_and_a_dead_api_service(shop):
    sh, operator = shop.sh, account(shop, "unstick", "unstick-obstacles")
    sh.apply(shop.crd())
    widgets = Objects(sh.plane, shop.group, shop.namespace)
    widgets.apply("cart", finalizers=[CLEANUP])
    dead_admission(sh, widgets, "DELETE", "UPDATE")
    spec = {"group": "metrics.acme.io", "version": "v1", "groupPriorityMinimum": 9, "versionPriority": 9}
    spec["service"] = {"namespace": "default", "name": "uninstalled"}
    sh.apply(manifest("apiregistration.k8s.io/v1", "APIService", "v1.metrics.acme.io", spec=spec))
    path = delete_namespace(sh.plane, shop.namespace)

    allow = "--allow", "dead-webhook", "--allow", "dead-apiservice"
    result = sh.crdsafe("unstick", f"namespace/{shop.namespace}", *NOW, *allow, "-o", "json", *operator)
    done = {action.split()[0] for action in actions(result)}
    assert done == {"bypass-webhook", "remove-apiservice", "remove-finalizer", "undo-bypass"}
    assert not exists(sh.plane, path)
