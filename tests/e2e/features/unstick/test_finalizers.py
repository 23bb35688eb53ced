from datetime import UTC, datetime

from tests.support.plane import CRDS, wait_for
from tests.support.proxy import Proxy, Response
from tests.support.releases import follow
from tests.support.stored import MERGE, owned_by
from tests.support.stuck import (
    CLEANUP,
    NOW,
    access,
    actions,
    as_account,
    deploy,
    exists,
    finalizers_of,
    manifest,
    may,
    on_terminal,
    stick,
    verdicts,
    widgets_in,
)

OTHER = "backup.io/hold"


def test_a_crd_stuck_on_its_objects_goes_and_brings_none_back(sh, widgets):
    for name in "cart", "search":
        widgets.apply(name, finalizers=[CLEANUP])
    sh.plane.api("DELETE", f"{CRDS}/{widgets.crd}")
    wait_for(lambda: all("deletionTimestamp" in w["metadata"] for w in widgets.all().values()), "deletion")
    target = f"crd/{widgets.crd}"

    shown = sh.crdsafe("unstick", target, "--dry-run", "--min-age", "0", expect=3).out
    assert f"├─ widget/cart in {widgets.namespace}  deleting for" in shown
    assert f"Next: kubectl crdsafe unstick {target} --min-age 0 --yes" in shown
    assert "Add --yes" in sh.crdsafe("unstick", target, "--min-age", "0", expect=1).err
    young = sh.crdsafe("unstick", target, "--yes", "--min-age", "1h", "-o", "json", expect=3)
    assert (young.json()["verdict"], list(young.findings("block"))) == ("blocked", ["deletion-recent"])
    assert finalizers_of(widgets) == {"cart": [CLEANUP], "search": [CLEANUP]}

    assert f"Gone: {target}." in sh.crdsafe("unstick", target, *NOW).out
    assert (sh.crd(widgets.crd), widgets.in_etcd()) == (None, {})
    assert "does not exist" in sh.crdsafe("unstick", target, *NOW).out
    assert widgets_in(sh, widgets.group, widgets.namespace).all() == {}


def test_a_live_object_and_a_second_finalizer_are_left_alone(sh, widgets):
    live = widgets.apply("live", finalizers=[CLEANUP])
    stick(widgets, "twice", OTHER, CLEANUP)
    scope = ("-n", widgets.namespace, *NOW)
    assert "is not being deleted" in sh.crdsafe("unstick", f"{widgets.crd}/live", *scope).out
    sh.crdsafe("unstick", *scope, "--finalizer", CLEANUP, expect=3)
    assert finalizers_of(widgets) == {"live": [CLEANUP], "twice": [OTHER]}
    assert widgets.get("live") == live


def test_an_object_made_again_between_plan_and_patch_is_left_alone(sh, widgets):
    stick(widgets, "cart")

    def replace_first(request, forward):
        if request.method == "PATCH" and request.writes:
            widgets.patch("cart", {"metadata": {"finalizers": None}})
            stick(widgets, "cart")
        return forward()

    with Proxy(sh.plane, replace_first) as proxy:
        command = ("unstick", f"{widgets.crd}/cart", "-n", widgets.namespace, *NOW, "-o", "json")
        assert actions(sh.crdsafe(*command, env=proxy.env(sh.home))) == []
    assert finalizers_of(widgets) == {"cart": [CLEANUP]}


def test_one_failure_does_not_stop_the_others_but_a_failed_backup_does(sh, widgets):
    for name in "a", "b", "c":
        stick(widgets, name)
    command = ("unstick", "-n", widgets.namespace, *NOW, "-o", "json")
    sh.crdsafe(*command, "--backup-dir", sh.write("a-file", "text"), expect=1)
    assert len(widgets.all()) == 3

    def refuse_b(request, forward):
        refused = request.writes and "/widgets/b?" in request.path
        return Response(400, b'{"message": "not this one"}') if refused else forward()

    with Proxy(sh.plane, refuse_b) as proxy:
        result = sh.crdsafe(*command, env=proxy.env(sh.home), expect=3)
    assert actions(result, "failed") == [f"remove-finalizer {widgets.crd}/{widgets.namespace}/b"]
    assert "not this one" in result.findings("block")["write-refused"]["message"]
    assert list(widgets.all()) == ["b"]


def test_a_foreground_deletion_is_followed_to_the_dependent_that_blocks_it(sh, widgets):
    owner = {"metadata": {"name": "owner"}}
    owner = sh.plane.api("POST", f"/api/v1/namespaces/{widgets.namespace}/configmaps", owner)
    dependent = manifest("v1", "Secret", "dependent", widgets.namespace, [CLEANUP])
    dependent["metadata"]["ownerReferences"] = [owned_by(owner, blockOwnerDeletion=True)]
    sh.apply(dependent)
    stick(widgets, "unrelated")
    sh.kubectl("delete", "cm/owner", "-n", widgets.namespace, "--cascade=foreground", "--wait=false")
    result = sh.crdsafe("unstick", "cm/owner", "-n", widgets.namespace, *NOW, "-o", "json")
    assert actions(result) == [f"remove-finalizer secrets/{widgets.namespace}/dependent"]
    assert list(widgets.all()) == ["unrelated"]


def test_a_release_is_found_after_its_record_has_gone(sh, widgets):
    sh.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "shop", "version": "1.0.0"})
    sh.write("chart/templates/cart.yaml", widgets.manifest("cart", finalizers=[CLEANUP]))
    stick(widgets, "unrelated")
    sh.helm("install", "shop", "chart", "-n", widgets.namespace)
    stick(widgets, "made-by-cart", ownerReferences=[owned_by(widgets.get("cart"))])
    sh.helm("uninstall", "shop", "-n", widgets.namespace)
    result = sh.helm_crdsafe("unstick", "--release", "shop", "-n", widgets.namespace, *NOW, "-o", "json")
    assert [action.rpartition("/")[2] for action in actions(result)] == ["made-by-cart", "cart"]
    assert list(widgets.all()) == ["unrelated"]


def test_a_finalizer_that_guards_cloud_resources_needs_its_waiver(sh, widgets):
    stick(widgets, "bucket", "finalizer.managedresource.crossplane.io")
    command = ("unstick", "-n", widgets.namespace, *NOW)
    assert "may leak or lose the cloud resources" in sh.crdsafe(*command, expect=3).out
    assert "may leak or lose the cloud resources" in sh.crdsafe(*command, "--allow", "external-resource").out
    assert widgets.all() == {}


def test_the_verdict_follows_the_evidence_in_the_cluster(sh, widgets):
    widgets.apply("cart", manager="janitor", finalizers=[CLEANUP])
    widgets.delete("cart")
    namespace = widgets.namespace

    def verdict(*flags):
        return verdicts(sh.crdsafe("unstick", "-n", namespace, "--dry-run", "-o", "json", *flags, expect=3))

    sh.apply(*access(namespace, f"{namespace}/keeper", [may("get list patch", widgets.group, "widgets")]))
    assert verdict() == {CLEANUP: "absent"}
    assert verdict(*as_account(f"{namespace}/keeper")) == {CLEANUP: "unknown"}

    deploy(sh, f"{namespace}/keeper", ready=0)
    failing = sh.crdsafe("unstick", "-n", namespace, *NOW, expect=3).out
    assert f"Fix the controller first: kubectl -n {namespace} describe deployment/keeper" in failing
    sh.kubectl("delete", "deployment/keeper", "-n", namespace)

    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "laptop_1", "leaseDurationSeconds": 3600, "renewTime": renewed}
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    sh.plane.api("POST", f"{leases}?fieldManager=janitor", {"metadata": {"name": "lock"}, "spec": spec})
    assert verdict() == {CLEANUP: "running"}
    sh.plane.api("DELETE", f"{leases}/lock")


def test_a_terminal_is_asked_about_each_finalizer(sh, widgets):
    stick(widgets, "cart")
    stick(widgets, "search", OTHER)
    command = ["unstick", "-n", widgets.namespace]

    code, screen = on_terminal(sh, command, lambda question: "n")
    assert (code, screen.count("[y/N]"), len(widgets.all())) == (1, 2, 2)
    assert screen.index("controller absent") < screen.index("[y/N]")

    code, screen = on_terminal(sh, command, lambda question: "y" if CLEANUP in question else "")
    assert f"Remove {OTHER} from 1 object (controller absent)?" in screen
    assert (code, screen.count("[y/N]"), finalizers_of(widgets)) == (3, 2, {"search": [OTHER]})


def test_a_controller_that_returns_during_the_question_keeps_its_finalizer(sh, widgets):
    stick(widgets, "cart")
    account = f"{widgets.namespace}/keeper"

    def reinstall_then_agree(question):
        sh.apply(*access("keeper", account, [may("update", widgets.group, "widgets")], widgets.namespace))
        deploy(sh, account)
        return "y"

    code, screen = on_terminal(
        sh, ["unstick", "-n", widgets.namespace, "--timeout", "0"], reinstall_then_agree
    )
    assert (code, finalizers_of(widgets)) == (3, {"cart": [CLEANUP]})
    assert "its controller is running" in screen


def test_nothing_stuck_is_success_and_bad_input_is_one_error(sh, namespace):
    assert sh.crdsafe("unstick", "-n", namespace).out.endswith("Nothing is stuck.\n")
    for arguments, said in [
        (["shop"], "is not TYPE/NAME"),
        (["namspace/shop"], "Did you mean namespaces?"),
        (["ns/shop", "-A"], "only one of them"),
        (["--min-age", "soon"], "is not a duration"),
        (["--finalizer", "customresourcecleanup.apiextensions.k8s.io"], "is never removed"),
        (["-A", "--as", "nobody"], "forbidden"),
    ]:
        assert said in sh.crdsafe("unstick", *arguments, expect=1).err


def test_a_pod_is_not_stuck_until_its_grace_period_is_over(sh, namespace):
    pods = f"/api/v1/namespaces/{namespace}/pods"
    spec = {"nodeName": "node", "containers": [{"name": "main", "image": "images.invalid/web:1"}]}
    wait_for(
        lambda: exists(sh.plane, f"/api/v1/namespaces/{namespace}/serviceaccounts/default"), "an account"
    )
    sh.plane.api("POST", pods, {"metadata": {"name": "web"}, "spec": spec})
    command = ("unstick", "-n", namespace, "--dry-run")

    sh.plane.api("DELETE", f"{pods}/web?gracePeriodSeconds=600")
    assert sh.crdsafe(*command).out.endswith("Nothing is stuck.\n")

    sh.plane.api("DELETE", f"{pods}/web?gracePeriodSeconds=1")
    overdue = wait_for(lambda: (result := sh.crdsafe(*command, expect=None)).code and result, "its end")
    assert (overdue.code, "Stuck: pod/web" in overdue.out) == (3, True)


def test_the_one_undo_brings_back_a_crd_that_a_finalizer_held(sh, widgets):
    widgets.apply("cart", {"size": 7}, finalizers=[CLEANUP])
    path = f"{CRDS}/{widgets.crd}"
    # Under its own name: the test's client wrote the status just now, as a live controller would.
    sh.plane.api("PATCH", f"{path}?fieldManager=keeper", {"metadata": {"finalizers": [CLEANUP]}}, MERGE)
    sh.plane.api("DELETE", path)

    done = sh.crdsafe("unstick", f"crd/{widgets.crd}", *NOW)

    assert sh.crd(widgets.crd) is None
    assert (done.out + done.err).count("To undo") == 1
    follow(sh, done.out, "restore")
    assert widgets.get("cart")["spec"] == {"size": 7}
    widgets.patch("cart", {"metadata": {"finalizers": None}})
    sh.plane.api("PATCH", path, {"metadata": {"finalizers": None}}, MERGE)
