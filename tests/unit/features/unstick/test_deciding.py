import pytest

from kubectl_crdsafe.clients.discovery import Discovery
from kubectl_crdsafe.core.findings import Unchecked
from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.policy import Policy, Waiver
from kubectl_crdsafe.core.report.style import Style
from kubectl_crdsafe.features.unstick.assess import assess, comes_of_age, in_order, unexplained, worth_waiting
from kubectl_crdsafe.features.unstick.decisions import Consent
from kubectl_crdsafe.features.unstick.diagnose import resolve_type
from kubectl_crdsafe.features.unstick.finalizers import what_may_leak
from kubectl_crdsafe.features.unstick.report import assessment_text
from kubectl_crdsafe.features.unstick.stuck import Diagnosis
from kubectl_crdsafe.kube.live_object import CRD_CLEANUP
from kubectl_crdsafe.kube.objects import CRDS, SECRETS, Resource
from tests.support.stuck import CLEANUP, RBAC, access, may
from tests.support.stuck_models import NOW, WIDGETS, around, diagnosis, running, stuck, terminating

RUNNING = around(access("role", "ops/keeper", [may("*", WIDGETS.group, "*")], "shop"), running("ops/keeper"))
PV_PROTECTION = "kubernetes.io/pv-protection"


def steps(found, **consent):
    return [step for decision in assess(found, Consent(**consent)).decisions for step in decision.steps]


def test_each_namespace_has_its_own_verdict():
    found = diagnosis(stuck("served"), stuck("abandoned", namespace="old"), surroundings=RUNNING)
    assert [step.subject.uid for step in steps(found)] == ["abandoned"]


def test_age_protects_even_a_named_finalizer():
    found = diagnosis(stuck("old", age=60), stuck("young", age=59), surroundings=RUNNING)
    assert [step.subject.uid for step in steps(found, finalizers=(CLEANUP,), min_age=60)] == ["old"]


def test_a_crd_keeps_its_own_finalizer_and_a_live_object_all_of_its():
    found = diagnosis(stuck(age=None), under=stuck("crd", [CRD_CLEANUP], CRDS))
    assert steps(found, finalizers=(CLEANUP, CRD_CLEANUP)) == []


@pytest.mark.parametrize(
    ("named", "subject", "removed"),
    [
        (True, None, 1),
        (True, PV_PROTECTION, 1),
        (True, "widgets.shop.acme.io", 1),
        (True, "x", 0),
        (False, None, 0),
    ],
)
def test_a_volume_needs_both_its_name_and_a_waiver(named, subject, removed):
    policy, found = (
        Policy((Waiver("external-resource", subject),)),
        diagnosis(stuck(finalizers=[PV_PROTECTION])),
    )
    assert len(steps(found, policy=policy, finalizers=(PV_PROTECTION,) * named)) == removed


@pytest.mark.parametrize(
    ("finalizer", "group", "leak"),
    [
        ("external-provisioner.volume.kubernetes.io/finalizer", "", "volume"),
        ("ingress.k8s.aws/resources", "networking.k8s.io", "load balancer"),
        ("finalizers.s3.services.k8s.aws/Bucket", "s3.services.k8s.aws", "AWS"),
        ("cnrm.cloud.google.com/finalizer", "", "Config Connector"),
        ("machine.cluster.x-k8s.io", "", "Cluster API"),
        ("karpenter.sh/termination", "", "instances"),
        ("karpenter.k8s.aws/termination", "", "instances"),
        ("cephcluster.ceph.rook.io", "", "Ceph"),
        ("resources-finalizer.argocd.argoproj.io/background", "", "Argo CD"),
        ("finalizers.fluxcd.io", "kustomize.toolkit.fluxcd.io", "deployed"),
    ],
)
def test_known_guards_say_what_may_leak(finalizer, group, leak):
    assert leak in what_may_leak(finalizer, group)


def test_other_finalizers_guard_nothing_known():
    assert what_may_leak("finalizers.fluxcd.io", "source.toolkit.fluxcd.io") is None
    assert what_may_leak("actions.github.com/cleanup-protection", "") is None


def test_the_backup_comes_first_then_dependents_then_owners_then_rbac():
    role = stuck(
        "a-role", resource=Resource(RBAC, "v1", "roles", "Role", True), ownerReferences=[{"uid": "d"}]
    )
    chain = stuck("b"), stuck("c", ownerReferences=[{"uid": "b"}]), stuck("d", ownerReferences=[{"uid": "c"}])
    found = diagnosis(role, *chain, under=terminating())
    backup, *rest = in_order(steps(found), found)
    assert {found.uid for found in backup.of.singles} == {"d", "c", "b", "a-role"}
    assert [step.subject.uid for step in rest] == ["d", "c", "b", "a-role", "shop"]


@pytest.mark.parametrize(
    ("found", "changed_at", "expected"),
    [
        (diagnosis(under=terminating()), None, True),
        (diagnosis(stuck(age=None), under=terminating()), None, True),
        (diagnosis(under=terminating(), unchecked=(Unchecked("secrets", "forbidden"),)), None, False),
        (diagnosis(stuck(age=2), surroundings=RUNNING), None, True),
        (diagnosis(stuck(), under=terminating(), surroundings=RUNNING), None, False),
        (diagnosis(stuck(), surroundings=RUNNING), NOW - 2, True),
        (diagnosis(stuck(finalizers=["x.rook.io"], age=2), under=terminating()), NOW, False),
        (diagnosis(under=terminating(), refusals={terminating(): "no"}), NOW, False),
        (diagnosis(stuck(finalizers=[], resource=Resource("", "v1", "pods", "Pod", True))), None, False),
    ],
)
def test_it_waits_only_for_what_can_clear_by_itself(found, changed_at, expected):
    assert worth_waiting(assess(found, Consent()), given_up=set(), changed_at=changed_at) is expected


@pytest.mark.parametrize(("within", "expected"), [(120, True), (30, False)])
def test_it_waits_for_an_object_to_come_of_age_only_if_there_is_time(within, expected):
    young = stuck(age=1)
    assessment = assess(diagnosis(young), Consent(min_age=60))
    assert comes_of_age(assessment, among={young}, min_age=60, within=within) is expected


@pytest.mark.parametrize(
    "spelled", ["widgets", "Widget", "wd", "wd.shop", "widget.shop.acme.io", "widgets.v1.shop.acme.io"]
)
def test_a_type_is_spelled_as_for_kubectl(spelled):
    widgets = Resource(WIDGETS.group, "v1", "widgets", "Widget", True, "widget", ("wd",))
    namesake = Resource("other.io", "v1", "widgets", "Widget", True)
    assert resolve_type(Discovery((SECRETS, widgets, namesake), ()), spelled) == widgets


def test_the_tree_folds_what_is_alike_survives_a_cycle_and_is_safe_to_print():
    many = [stuck(f"w{n}", ["x.io/\x1b[2J"]) for n in range(10)]
    one, other = stuck("one", ["foregroundDeletion"]), stuck("other", ["foregroundDeletion"])
    waits_for = {**diagnosis(*many, under=terminating()).waits_for, one: (other,), other: (one,)}
    text = assessment_text(assess(Diagnosis(NOW, waits_for), Consent()), Heading("prod", "1.34"), Style())
    assert "├─ widget/w2  deleting for 10m  held by x.io/\\x1b[2J\n└─ 7 more widgets" in text
    assert "held by foregroundDeletion\n└─ widget/other" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("kind", ["PersistentVolumeClaim", "PersistentVolume"])
def test_any_finalizer_on_a_volume_needs_the_waiver(kind):
    volumes = Resource("", "v1", f"{kind.lower()}s", kind, kind.endswith("Claim"))
    found = diagnosis(stuck(finalizers=["acme.io/do-not-delete"], resource=volumes))
    assert steps(found) == []
    assert len(steps(found, policy=Policy((Waiver("external-resource"),)))) == 1


def test_a_finalizer_whose_controller_runs_is_left_to_it():
    findings = assess(diagnosis(stuck(), surroundings=RUNNING), Consent()).findings
    assert [(f.rule.id, f.crd) for f in findings if f.blocks] == [("finalizer-held", CLEANUP)]


def test_an_object_that_nothing_holds_is_named_and_not_its_namespace():
    findings = unexplained(diagnosis(stuck(finalizers=()), under=terminating()), held=False)
    assert [(f.rule.id, f.objects[0].name.name) for f in findings] == [("still-deleting", "cart")]
