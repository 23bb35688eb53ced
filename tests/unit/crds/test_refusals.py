"""Who applies a CRD decides what an unknown key means, and only what changes is judged."""

import pytest

from kubectl_crdsafe.core.plan import Heading
from kubectl_crdsafe.core.policy import Policy
from kubectl_crdsafe.crds.harm import Assessment
from kubectl_crdsafe.kube.crd import Crd, Placement
from kubectl_crdsafe.releases.source import Source
from kubectl_crdsafe.releases.survey import HelmPart, Survey, crd_plan
from tests.support.builders import INTEGER, STRING, crd, obj
from tests.support.planning import compared

BROKEN = {**STRING, "x-kubernetes-validations": [{"rule": "self.nope"}]}
MISSPELT = {**STRING, "descripton": "x"}


def refusals(old, new, policy=None, **options):
    assessment = Assessment(compared(old, new, policy=policy))
    survey = Survey(Source((Crd(new, Placement.FILE),)), None, (assessment,), **options)
    plan = crd_plan(Heading(), survey, policy or Policy(), HelmPart(), migrate=False)
    return [(found.severity, found.path) for found in plan.findings if found.predicted]


@pytest.mark.parametrize(("strict", "severity"), [(None, "block"), (True, "block"), (False, "warn")])
def test_an_unknown_key_only_warns_if_the_deployer_drops_it(strict, severity):
    assert refusals(crd(), crd(spec=obj(a=MISSPELT)), deployer_is_strict=strict) == [(severity, "")]


@pytest.mark.parametrize(
    "new", [crd(spec=obj(size={**INTEGER, "lagged": False})), crd(metadata={"label": 1})]
)
def test_a_deployer_sends_a_crd_that_crdsafe_would_leave_alone(new):
    assert refusals(crd(), new) == []
    assert refusals(crd(), new, deployer_is_strict=True) == [("block", "")]
    assert refusals(crd(), new, Policy(exclude=("*",)), deployer_is_strict=True) == []


@pytest.mark.parametrize("odd", [BROKEN, MISSPELT, {"description": "no type"}])
def test_what_the_server_already_holds_is_not_blamed(odd):
    assert len(refusals(crd(), crd(spec=obj(a=odd)))) == 1
    assert refusals(crd(spec=obj(a=odd)), crd(spec=obj(a=odd, b=STRING))) == []


def test_a_rule_is_judged_again_when_its_field_goes():
    rules = {"x-kubernetes-validations": [{"rule": "has(self.a)"}]}

    assert refusals(crd(spec=obj(a=STRING) | rules), crd(spec=obj(b=STRING) | rules)) == [("block", ".spec")]


def test_nothing_is_predicted_before_a_dry_run():
    assert refusals(crd(), crd(spec=obj(a=BROKEN, b=MISSPELT)), dry_run_follows=True) == []
