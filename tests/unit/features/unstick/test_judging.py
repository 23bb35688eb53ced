import pytest

from kubectl_crdsafe.core.controllers import judge, live_leases, workload_of
from kubectl_crdsafe.kube.objects import SECRETS, Resource
from tests.support.stuck import CLEANUP, access, may
from tests.support.stuck_models import NOW, WIDGETS, ago, around, running, stuck, wrote

KEEPER = "ops/keeper"
ON_WIDGETS = may("update", WIDGETS.group, "widgets")
EVERYTHING = may("*", "*", "*")


def verdict(surroundings, found=None):
    found = found or stuck()
    return judge(found.finalizers[0], [found], surroundings).controller


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (ON_WIDGETS, "running"),
        (may("patch", WIDGETS.group, "widgets/finalizers"), "running"),
        (may("update", WIDGETS.group, "widgets/status"), "running"),
        (may("*", WIDGETS.group, "*"), "running"),
        (may("update", "*", "widgets"), "running"),
        (ON_WIDGETS | {"resourceNames": ["cart"]}, "running"),
        (ON_WIDGETS | {"resourceNames": ["another"]}, "absent"),
        (may("get list watch delete", WIDGETS.group, "widgets"), "absent"),
        (may("update", "other.io", "widgets"), "absent"),
        (EVERYTHING, "absent"),
        ({"nonResourceURLs": ["*"], "verbs": ["*"]}, "absent"),
    ],
)
def test_only_a_right_specific_to_the_kind_marks_an_unrelated_workload(rule, expected):
    assert verdict(around(access("role", KEEPER, [rule]), running(KEEPER))) == expected


@pytest.mark.parametrize(
    "subject",
    [
        {"kind": "User", "name": "system:serviceaccount:ops:keeper"},
        {"kind": "Group", "name": "system:serviceaccounts:ops"},
        {"kind": "Group", "name": "system:serviceaccounts"},
        {"kind": "Group", "name": "system:authenticated"},
    ],
)
def test_every_way_to_bind_a_service_account_counts(subject):
    role, binding = access("role", KEEPER, [ON_WIDGETS])
    assert verdict(around([role, binding | {"subjects": [subject]}], running(KEEPER))) == "running"


def test_a_binding_that_no_workload_uses_is_only_evidence():
    judgement = judge(CLEANUP, [stuck()], around(access("role", KEEPER, [ON_WIDGETS]), running("ops/other")))
    assert judgement.controller == "absent"
    assert "service account ops/keeper may update them, but no workload runs as it" in judgement.evidence


@pytest.mark.parametrize("state", [{"ready": 0}, {"ready": 0, "replicas": 0}])
def test_a_controller_that_is_not_ready_or_is_paused_is_failing(state):
    assert verdict(around(access("role", KEEPER, [ON_WIDGETS]), running(KEEPER, **state))) == "failing"


def test_a_bare_pod_and_a_cron_job_are_workloads_too():
    metadata, pod = {"namespace": "ops", "name": "x"}, {"spec": {"serviceAccountName": "keeper"}}
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    for workload in (
        workload_of("Pod", {"metadata": metadata, **pod, "status": ready}),
        workload_of("CronJob", {"metadata": metadata, "spec": {"jobTemplate": {"spec": {"template": pod}}}}),
    ):
        assert verdict(around(access("role", KEEPER, [ON_WIDGETS]), workload)) == "running"


def test_a_right_in_another_namespace_matters_only_if_this_one_is_losing_its_bindings():
    rbac = access("role", KEEPER, [ON_WIDGETS], "elsewhere")
    assert verdict(around(rbac, running(KEEPER))) == "absent"
    assert verdict(around(rbac, running(KEEPER), terminating_namespaces={"shop"})) == "unknown"


@pytest.mark.parametrize(
    ("finalizer", "manager", "workload", "expected"),
    [
        ("finalizers.fluxcd.io", "kubectl", running("flux-system/source"), "running"),
        ("controller.cattle.io/auth", "kubectl", running("cattle-system/rancher"), "running"),
        ("finalizer.crossplane.io", "helm", running("infra/x", image="r.invalid/crossplane/core"), "running"),
        ("x.io/hold", "janitor", running("ops/janitor"), "running"),
        ("x.io/hold", "manager", running("ops/thing", command=["/manager"]), "running"),
        ("x.io/hold", "kubectl", running("ops/widget-operator"), "running"),
        ("x.io/hold", "helm", running("flux-system/helm-controller"), "absent"),
        ("x.io/hold", "foo-controller", running("kube-system/kube-controller-manager"), "absent"),
        ("x.io/cleanup", "kubectl", running("velero/velero", image="acme.io/cleanup"), "absent"),
    ],
)
def test_a_wildcard_role_counts_only_with_a_resemblance(finalizer, manager, workload, expected):
    found = stuck(finalizers=[finalizer], managedFields=[wrote(manager, 900, finalizer)])
    assert verdict(around(access("role", str(workload.account), [EVERYTHING]), workload), found) == expected


def test_a_crd_under_k8s_io_is_a_custom_kind():
    routes = Resource("gateway.networking.k8s.io", "v1", "httproutes", "HTTPRoute", True)
    rbac = access("role", KEEPER, [may("*", routes.group, "*")])
    assert verdict(around(rbac, running(KEEPER)), stuck(resource=routes)) == "running"


def test_a_workload_with_a_related_name_and_no_rights_is_no_controller():
    assert verdict(around((), running("shop/acme-widget"))) == "absent"


def test_a_stranger_that_may_update_a_built_in_kind_is_a_doubt_but_not_the_controller():
    rbac = access("role", KEEPER, [may("update", "", "secrets")])
    assert verdict(around(rbac, running(KEEPER)), stuck(resource=SECRETS)) == "unknown"


@pytest.mark.parametrize(("user", "expected"), [("cloud:acme-syncer", "unknown"), ("kim@acme.io", "absent")])
def test_a_user_may_be_a_controller_outside_the_cluster(user, expected):
    role, binding = access("role", KEEPER, [ON_WIDGETS])
    assert verdict(around([role, binding | {"subjects": [{"kind": "User", "name": user}]}])) == expected


@pytest.mark.parametrize(
    ("name", "writer", "holder", "age", "expected"),
    [
        ("lock", "janitor", "host_1", 5, "running"),
        ("1a2b.acme.io", "other", "host_1", 5, "unknown"),
        ("lock", "janitor", "host_1", 300, "absent"),
        ("lock", "janitor", "", 5, "absent"),
        ("kube-scheduler", "kube-scheduler", "host_1", 5, "absent"),
    ],
)
def test_a_live_lease_speaks_for_its_manager(name, writer, holder, age, expected):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": ago(age)}
    lease = {
        "metadata": {"name": name, "namespace": "ops", "managedFields": [wrote(writer, age)]},
        "spec": spec,
    }
    found = stuck(managedFields=[wrote("janitor", 900, CLEANUP)])
    assert verdict(around(leases=tuple(live_leases([lease], NOW))), found) == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([wrote("janitor", 599, CLEANUP)], "unknown"),
        ([wrote("janitor", 600, CLEANUP)], "absent"),
        ([wrote("helm", 900, CLEANUP), wrote("janitor", 600, subresource="status")], "unknown"),
        ([wrote("helm", 900, CLEANUP), wrote("janitor", 601, subresource="status")], "absent"),
        ([wrote("kubectl-edit", 5, CLEANUP), wrote("labeller", 5)], "absent"),
    ],
)
def test_a_write_since_the_deletion_began_is_a_doubt(entries, expected):
    assert verdict(around(), stuck(age=600, managedFields=entries)) == expected


def test_evidence_that_cannot_be_read_is_a_doubt():
    assert verdict(around(unread=("leases (forbidden)",))) == "unknown"


@pytest.mark.parametrize(
    ("finalizer", "expected"),
    [
        ("orphan", "unknown"),
        ("foregroundDeletion", "unknown"),
        ("kubernetes.io/pvc-protection", "unknown"),
        ("batch.kubernetes.io/job-tracking", "unknown"),
        ("networking.k8s.io/service-cidr-finalizer", "unknown"),
        ("gateway-exists-finalizer.gateway.networking.k8s.io", "absent"),
        ("kubernetes", "absent"),
        ("kueue.x-k8s.io/managed", "absent"),
    ],
)
def test_kubernetes_own_finalizers_are_never_absent(finalizer, expected):
    assert verdict(around(), stuck(finalizers=[finalizer])) == expected


@pytest.mark.parametrize(
    ("manager", "account", "own"),
    [
        ("argocd-controller", "argocd/argocd-application-controller", "argocd.argoproj.io/hook-finalizer"),
        ("kustomize-controller", "gitops/kustomize-controller", "finalizers.fluxcd.io"),
        ("helm-controller", "gitops/helm-controller", "wrangler.cattle.io/on-helm-chart-remove"),
    ],
)
def test_a_deployer_is_the_controller_of_its_own_finalizers_only(manager, account, own):
    rbac, deployer = access("deployer", account, [EVERYTHING]), running(account)
    applied, its_own = (stuck(finalizers=[f], managedFields=[wrote(manager, 900, f)]) for f in (CLEANUP, own))
    assert verdict(around(rbac, deployer), its_own) == "running"
    assert verdict(around(rbac, deployer), applied) == "absent"
    rbac += access("role", KEEPER, [ON_WIDGETS])
    assert verdict(around(rbac, deployer, running(KEEPER, ready=0)), applied) == "failing"
