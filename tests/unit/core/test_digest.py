from dataclasses import replace

from kubectl_crdsafe.core.findings import AffectedObject, Finding, Severity, rule_named
from kubectl_crdsafe.core.plan import Heading, Plan, spec_digest
from kubectl_crdsafe.kube.crd import Crd
from kubectl_crdsafe.kube.objects import ObjectName
from tests.support.builders import crd

PROD = Heading("prod", "1.34", cluster="uid-1")


def hurting(*names, count=None):
    objects = tuple(AffectedObject(ObjectName("shop", name)) for name in names)
    found = Finding(rule_named("field-removed"), Severity.BLOCK, "a.io", "", objects=objects)
    return Plan(PROD, findings=(replace(found, object_count=count or len(names)),)).digest


def test_it_goes_by_the_cluster_and_not_by_its_name_in_a_kubeconfig():
    assert Plan(PROD).digest == Plan(replace(PROD, context="ci")).digest
    assert Plan(PROD).digest != Plan(replace(PROD, cluster="uid-2")).digest


def test_it_goes_by_the_objects_and_not_by_the_order_in_which_they_were_read():
    assert hurting("a", "b") == hurting("b", "a") != hurting("a", "c")
    assert hurting("a", count=2000) == hurting("b", count=2000) != hurting("a", count=2001)


def test_a_new_ca_is_no_change_and_a_new_address_is():
    def converted(**config):
        return spec_digest(Crd(crd(conversion={"strategy": "Webhook", "webhook": {"clientConfig": config}})))

    assert converted(url="a", caBundle="1") == converted(url="a", caBundle="2") != converted(url="b")
